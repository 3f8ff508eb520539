---
# Values for NVIDIA's chart dra-driver-nvidia-gpu. Its plugin then runs only on the Nodes that
# k8s_gpu_stack_device_plugin=dra has labelled, and so never beside a device plugin. See docs/dra.md.
nvidiaDriverRoot: /
gpuResourcesEnabledOverride: true
resources:
  gpus: { enabled: true }
  computeDomains: { enabled: false }
kubeletPlugin:
  affinity: null
  nodeSelector:
    gpunode.stack/dra: "true"
  # A node is not fit without the plugin, so the plugin must not wait for a taint to be lifted.
  tolerations:
    - operator: Exists
