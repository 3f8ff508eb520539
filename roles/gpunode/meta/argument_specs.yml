---
argument_specs:
  main:
    short_description: Look at a node, and keep the settings that the roles share
    description: Refuses misspelt variables, and publishes what the node is as gpunode_node. The other roles import it.
    options:
      gpunode_hosts:
        description: The hosts that the playbooks run on. Give it with -e.
        type: raw
        default: all
      gpunode_kubeconfig:
        description: Path of a kubeconfig on the controller. Without one, K8S_AUTH_KUBECONFIG is used, or else
          kubectl's own if the node is found in its cluster.
        type: str
      gpunode_context:
        description: A context of that kubeconfig.
        type: str
      gpunode_gpu_count:
        description: How many GPUs the node must have at least. Defaults to what bootstrap last saw.
        type: int
      gpunode_ignored_gpus:
        description: GPUs that are kept from Kubernetes, by PCI address or device id (10de:128b), in quotes. Defaults to what
          bootstrap last recorded.
        type: list
        elements: str
      gpunode_image_build:
        description: Install and configure with no GPU. Loads, restarts, deploys and validates nothing.
        type: bool
        default: false
      gpunode_restart_batch:
        description: How many joined nodes restart their runtime at once, after one canary. Give it with -e.
        type: raw
        default: 25%
      gpunode_pipelining:
        description: Have the playbooks use SSH pipelining. Turn it off where sudo needs a terminal.
        type: bool
        default: true
      gpunode_foreign_variables:
        description: Variables of other roles that look like misspellings of ours.
        type: list
        default: []
        elements: str
      gpunode_repair:
        description: Have validate restore what is missing, and evict broken GPU pods that have a controller.
        type: bool
        default: false
      gpunode_report_dir:
        description: A directory on the controller. validate, upgrade and heal write their report there as JSON, JUnit and HTML.
        type: str
      gpunode_report_filter:
        description: A JMESPath expression on the list of nodes, which chooses those that the report shows. It does not
          change the exit status.
        type: str
      gpunode_kernel:
        description: The kernel that upgrade takes a node to, as `uname -r` prints it, or `newest` for the newest that is
          installed. Unset, the node keeps the running one.
        type: str
      gpunode_allow_downgrade:
        description: Let bootstrap and upgrade move a node to an older driver, toolkit or kernel. Give it with -e, for one
          run. A rollback does not need it.
        type: bool
        default: false
      gpunode_max_unavailable:
        description: How many nodes may be down at once in upgrade and heal, as a number or a share (10%). Nodes that
          are cordoned or not Ready count, but heal can always take one unfit node.
        type: raw
        default: 1
      gpunode_canary:
        description: How many nodes must be upgraded, one at a time, before the others start.
        type: int
        default: 1
      gpunode_max_failures:
        description: The rollout halts at this many failed nodes. A failed canary always halts it.
        type: int
        default: 1
      gpunode_clear_halt:
        description: Go on with a rollout that an earlier run halted. Give it with -e.
        type: bool
        default: false
      gpunode_undrainable:
        description: Whether the rollout goes on past a node that cannot be drained, or halts. The run fails either way.
        type: str
        choices: [skip, fatal]
        default: skip
      gpunode_rollout_name:
        description: Rollouts with different names have separate budgets and halts.
        type: str
        default: default
      gpunode_rollout_selector:
        description: >-
          A label selector for the Nodes that the budget counts. Unset, those with our DaemonSet's or our DRA label.
          Set it with a static or external device plugin.
        type: str
      gpunode_rollout_topology:
        description: A Node label, such as nvidia.com/gpu.clique. Nodes that share its value count as one in the budget
          of an upgrade or healing, and go down together.
        type: str
      gpunode_slot_timeout:
        description: Seconds that a node waits for its turn while no node is being worked on.
        type: int
        default: 600
      gpunode_drain_pods:
        description: Which pods go before a reload or a MIG change. Before a reboot, all do.
        type: str
        choices: [gpu, all]
        default: gpu
      gpunode_drain_gpu_resources:
        description: More resources that stand for an NVIDIA GPU, as names or patterns (example.com/*). Those with gpu,
          cuda or nvidia in their name are known.
        type: list
        elements: str
        default: []
      gpunode_drain_timeout:
        description: Seconds that evicting a node's pods may take.
        type: int
        default: 600
      gpunode_drain_force:
        description: Also evict pods that no controller would start again.
        type: bool
        default: false
      gpunode_drain_delete_emptydir_data:
        description: Also evict pods with an emptyDir volume on disk, whose data is lost. One in memory never blocks.
        type: bool
        default: false
      gpunode_drain_wait_for:
        description: Label selectors for pods that are left to finish on the cordoned node.
        type: raw
        default: []
      gpunode_drain_wait_for_jobs:
        description: Leave the pods of Jobs to finish, where the drain would evict them.
        type: bool
        default: true
      gpunode_drain_wait_for_protected:
        description: Leave pods to finish that are annotated do-not-disrupt, or as not safe to evict.
        type: bool
        default: true
      gpunode_drain_wait_timeout:
        description: Seconds to wait for pods that are left to finish. Then the node is uncordoned and skipped.
        type: int
        default: 3600
      gpunode_pause_labels:
        description: Node labels that take other DaemonSets off a drained node, each with the value to set, or null to
          remove it. They are restored.
        type: dict
        default: {}
      gpunode_stop_services:
        description: Units that use the GPUs, to stop for a reload and start again. NVIDIA's own are known.
        type: list
        elements: str
        default: []
      gpunode_always_reboot:
        description: Reboot every node that upgrade drains, even where a reload would do. This is consent to reboot.
        type: bool
        default: false
      gpunode_reboot_timeout:
        description: Seconds that a node may take to answer again after a reboot, in bootstrap, upgrade and heal.
        type: int
        default: 1800
      gpunode_rollback:
        description: Put a node that fails its upgrade back as it was. That needs the installed packages' files.
        type: bool
        default: true
      gpunode_prebuild:
        description: Compile the new module before the drain.
        type: bool
        default: true
      gpunode_heal_max_tries:
        description: How often heal may try each remedy on one node within gpunode_heal_window.
        type: int
        default: 3
      gpunode_heal_window:
        description: Seconds for which a try counts.
        type: int
        default: 604800
      gpunode_heal_max_sick:
        description: How many GPU Nodes may look sick before heal stops, as a number or a share. One always may.
        type: raw
        default: 30%
      gpunode_heal_cloud_condition:
        description: A Node condition that a request for replacement also sets to False, such as AcceleratedHardwareReady.
          Karpenter may then terminate the machine by force.
        type: str
