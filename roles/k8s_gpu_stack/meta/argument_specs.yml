---
argument_specs:
  main:
    short_description: Keep device links, deploy the device plugin, and validate
    description: Offers the GPUs of a node that has a driver and a toolkit to Kubernetes.
    options: &options
      k8s_gpu_stack_gpu_access:
        description: How a pod gets its GPUs, for both the toolkit and the plugin. With cdi and mounts, it gets only those
          that it asked for. With open, any pod can take them all. auto is cdi where the versions allow it, and else
          mounts. With an external plugin, auto leaves the node as it is.
        type: str
        default: auto
        choices:
          - auto
          - cdi
          - mounts
          - open
      k8s_gpu_stack_device_plugin:
        description: >-
          How the GPUs are offered. static is the device plugin as a static pod. external leaves the plugin to someone
          else, and only checks it. dra is NVIDIA's DRA plugin. auto is dra on a node that has that, and else daemonset.
        type: str
        default: auto
        choices:
          - auto
          - daemonset
          - static
          - external
          - dra
      k8s_gpu_stack_device_plugin_image:
        description: The plugin's image.
        type: str
        default: nvcr.io/nvidia/k8s-device-plugin:v0.20.0
      k8s_gpu_stack_device_plugin_mig_strategy:
        description: How MIG devices are offered. single needs one profile on all of a node's GPUs.
        type: str
        default: none
        choices:
          - none
          - single
          - mixed
      k8s_gpu_stack_device_plugin_pool:
        description: Nodes of one pool share a DaemonSet, and so must share the plugin's settings and the runtime name.
        type: str
        default: default
      k8s_gpu_stack_device_plugin_registry:
        description: A mirror to take the image from, such as mirror.example/nvcr. It replaces the image's own registry.
        type: str
      k8s_gpu_stack_device_plugin_registry_username:
        description: To pull a static pod's image with, since it can use no pull secret.
        type: str
      k8s_gpu_stack_device_plugin_registry_password:
        description: To pull a static pod's image with. It is not stored on the node.
        type: str
        no_log: true
      k8s_gpu_stack_device_plugin_pull_secrets:
        description: Secrets in the namespace that the DaemonSet pulls its image with.
        type: list
        elements: str
        default: []
      k8s_gpu_stack_device_plugin_tolerations:
        description: The DaemonSet's tolerations.
        type: list
        elements: dict
        default: [{ operator: Exists }]
      k8s_gpu_stack_device_plugin_node_selector:
        description: Labels that a Node needs for the DaemonSet to run there, besides that of its pool.
        type: dict
        default: {}
      k8s_gpu_stack_device_plugin_time_slicing:
        description: By resource, such as nvidia.com/gpu, how many pods may share each of its devices.
        type: dict
        default: {}
      k8s_gpu_stack_device_plugin_time_slicing_rename:
        description: Offer shared devices as RESOURCE.shared.
        type: bool
        default: false
      k8s_gpu_stack_device_plugin_time_slicing_limit_one:
        description: Fail a container that asks for more than one share, which would get it no more GPU time.
        type: bool
        default: false
      k8s_gpu_stack_device_plugin_mps:
        description: For nvidia.com/gpu, how many pods may share each GPU through MPS. Each gets an equal part of its memory
          and threads.
        type: dict
        default: {}
      k8s_gpu_stack_device_plugin_mps_rename:
        description: Offer the shares of MPS as nvidia.com/gpu.shared.
        type: bool
        default: false
      k8s_gpu_stack_device_plugin_mps_limit_one:
        description: Fail a container that asks for more than one share of MPS, which would get it no more of a GPU.
        type: bool
        default: true
      k8s_gpu_stack_device_plugin_flags:
        description: The plugin's flags, by name and without the dashes.
        type: dict
        default: {}
      k8s_gpu_stack_device_plugin_env:
        description: More environment variables for the plugin.
        type: dict
        default: {}
      k8s_gpu_stack_device_plugin_resources:
        description: The requests and limits of the plugin's container.
        type: dict
        default: {}
      k8s_gpu_stack_device_plugin_static_pod_directory:
        description: Where a kubelet that is not running yet will read static pods. Found for kubeadm, kops, k3s and RKE2.
        type: str
      k8s_gpu_stack_labels:
        description: Give the Node the nvidia.com labels of GPU Feature Discovery, unless that runs there.
        type: bool
        default: true
      k8s_gpu_stack_presence_labels:
        description: Also set nvidia.com/gpu.present and feature.node.kubernetes.io/pci-10de.present. The
          DaemonSets of NVIDIA's charts go to every Node that has one of them.
        type: bool
        default: false
      k8s_gpu_stack_namespace:
        description: Where the plugin and an upgrade's Lease are. It must allow privileged pods. The probe runs here only
          if it cannot run in gpunode-probe, or needs pull secrets.
        type: str
        default: kube-system
      k8s_gpu_stack_plugin_timeout:
        description: Seconds that validation waits for the plugin to register, and likewise for the fabric and MIG.
        type: int
        default: 180
      k8s_gpu_stack_compute:
        description: Have validation run a CUDA kernel on each GPU that no job has, and in the probe if its image can.
        type: bool
        default: true
      k8s_gpu_stack_dcgm_level:
        description: Have validate and bootstrap run `dcgmi diag` at this level on an idle node that has DCGM, or not
          for 0.
        type: int
        choices: [0, 1, 2, 3, 4]
        default: 0
      k8s_gpu_stack_probe:
        description: Have validation run a pod that opens a GPU.
        type: bool
        default: true
      k8s_gpu_stack_probe_image:
        description: The probe's image. Any with glibc will do. Defaults to the plugin's, which the node already
          has.
        type: str
      k8s_gpu_stack_probe_timeout:
        description: Seconds that the probe may take, pulling its image included.
        type: int
        default: 300
      k8s_gpu_stack_fail_on_broken_pods:
        description: Left out, validation fails for a running pod that has lost its GPUs, and warns of pods that died at
          admission. True fails for both, and false for neither.
        type: bool
      k8s_gpu_stack_remove_shared:
        description: Have remove also delete the pool's DaemonSet, the RuntimeClass and the probe's namespace, once no
          other Node needs them. A pool that is scaled to zero has no Node to show that it does.
        type: bool
        default: false
      k8s_gpu_stack_gate:
        description: At each boot, keep the kubelet waiting until the GPUs work.
        type: bool
        default: true
      k8s_gpu_stack_gate_policy:
        description: What the gate does at its deadline. quarantine keeps GPU work off the node and says why,
          block_kubelet keeps the kubelet down so that the node gets replaced, and warn only says why.
        type: str
        default: quarantine
        choices:
          - quarantine
          - block_kubelet
          - warn
      k8s_gpu_stack_gate_timeout:
        description: The gate's deadline, in seconds.
        type: int
        default: 300
      k8s_gpu_stack_survive_reset:
        description: >-
          Let GPU pods survive an undrained reboot. Needs the gate, and the plugin as a static pod. `auto` does so
          wherever it can work, `true` is refused where it cannot, and `false` never does.
        type: raw
        default: auto
      k8s_gpu_stack_survive_reset_timeout:
        description: Seconds that the kubelet is kept from the API server at most, while the plugin registers.
        type: int
        default: 120
      k8s_gpu_stack_clear_rejected_pods:
        description: Have the node delete the GPU pods that its kubelet has rejected, if they have a controller.
        type: bool
        default: true
      k8s_gpu_stack_watch:
        description: Check the node on a timer, for the GPUHealthy condition and the metrics.
        type: bool
        default: true
      k8s_gpu_stack_watch_interval:
        description: Seconds between those checks.
        type: int
        default: 300
      k8s_gpu_stack_contain:
        description: Have the watch cordon the Node while its hardware has a definite fault.
        type: bool
        default: true
      k8s_gpu_stack_metrics_file:
        description: Where the watch writes Prometheus metrics, for node_exporter's textfile collector. Empty for none.
        type: str
        default: /var/lib/gpunode/metrics/gpunode.prom
      k8s_gpu_stack_gpu_metrics:
        description: Sample the GPUs under dcgm-exporter's names, into a file beside the watch's metrics.
        type: bool
        default: true
      k8s_gpu_stack_metrics_listen:
        description: The address and port on which the sampler serves all metrics, with no login. `:19400` is every
          address. Empty for none.
        type: str
        default: 127.0.0.1:19400
      k8s_gpu_stack_dcgm:
        description: Install and run DCGM on the node, and add its profiling fields to the metrics.
        type: bool
        default: false
  arguments:
    short_description: Validate the variables, and change nothing
    description: For a playbook that plans all roles at once.
    options: *options
  upgrade:
    short_description: Roll a change of driver, toolkit, kernel or MIG layout through a node that serves a cluster
    description: One node's part of the playbook gpunode.stack.upgrade.
    options: *options
  repair:
    short_description: Restore what the node has lost, and replace its broken pods
    description: What the playbook gpunode.stack.validate does first with gpunode_repair.
    options: *options
  validate:
    short_description: Check the node, and fail if it is not fit
    description: Publishes the result as k8s_gpu_stack_fit and k8s_gpu_stack_findings.
    options: *options
