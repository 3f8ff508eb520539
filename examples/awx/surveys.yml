---
# An answer overrides the inventory, even an empty one. With `min: 1`, AWX passes nothing for a text that is left empty.
validate_survey:
  name: Validate GPU nodes
  description: ""
  spec:
    - variable: gpunode_repair
      question_name: Repair what is broken?
      question_description: Restores what is missing, and evicts broken GPU pods that have a controller.
      type: multiplechoice
      choices: ["false", "true"]
      default: "false"
      required: true
    - variable: gpunode_report_filter
      question_name: Report only on
      question_description: "JMESPath, such as [?state!='fit']. Empty for all hosts."
      type: text
      min: 1
      max: 1000
      required: false

upgrade_survey:
  name: Upgrade GPU nodes
  description: ""
  spec:
    - variable: nvidia_driver_version
      question_name: Driver version
      question_description: A branch (580) or a release (580.95.05). Empty for the inventory's.
      type: text
      min: 1
      max: 32
      required: false
    - variable: container_toolkit_version
      question_name: Container toolkit version
      question_description: A series (1.20) or a release (1.20.0). Empty for the inventory's.
      type: text
      min: 1
      max: 32
      required: false
    - variable: gpunode_max_unavailable
      question_name: How many nodes may be out of service at once?
      question_description: A number (2) or a share (10%). Nodes that are already down count.
      type: text
      min: 1
      max: 8
      default: "1"
      required: true
    - variable: nvidia_driver_reboot_ok
      question_name: May nodes be rebooted?
      type: multiplechoice
      choices: ["false", "true"]
      default: "false"
      required: true
    - variable: gpunode_clear_halt
      question_name: Go on after a rollout that halted?
      type: multiplechoice
      choices: ["false", "true"]
      default: "false"
      required: true
