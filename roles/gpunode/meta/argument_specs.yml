---
argument_specs:
  main:
    short_description: Look at a node, and hold the settings that the roles share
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
        description: A directory on the controller. validate and upgrade write their report there as JSON, JUnit and HTML.
        type: str
      gpunode_report_filter:
        description: A JMESPath expression on the list of nodes, which chooses those that the report shows. It does not
          change the exit status.
        type: str
