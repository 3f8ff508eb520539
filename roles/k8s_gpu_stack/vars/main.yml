---
__k8s_gpu_stack_runtime_class: "{{ container_toolkit_handler | default(gpunode_node.record.runtime_handler | default('nvidia')) }}"
__k8s_gpu_stack_image: >-
  {{ k8s_gpu_stack_device_plugin_image if not k8s_gpu_stack_device_plugin_registry
     else k8s_gpu_stack_device_plugin_registry.rstrip('/') ~ '/' ~ __k8s_gpu_stack_image_path }}
__k8s_gpu_stack_image_path: "{{ k8s_gpu_stack_device_plugin_image | regex_replace('^([^/]*[.:][^/]*|localhost)/', '') }}"
__k8s_gpu_stack_runtime_version: "{{ __container_toolkit_runtime_plan.version | default(none) }}"
__k8s_gpu_stack_mig_profiles: >-
  {{ gpunode_node.mig_profiles if nvidia_driver_mig_layout | default(none) is none
     else nvidia_driver_mig_layout | map(attribute='profiles', default={}) | map('list') | flatten | unique }}
