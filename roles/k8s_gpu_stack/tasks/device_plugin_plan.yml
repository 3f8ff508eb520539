---
- name: Plan the device plugin
  gpunode.stack.device_plugin:
    node: "{{ gpunode_node }}"
    kubeconfig: "{{ gpunode_kubeconfig | default(omit, true) }}"
    context: "{{ gpunode_context | default(omit, true) }}"
    image_build: "{{ __gpunode_image_build }}"
    mode: "{{ k8s_gpu_stack_device_plugin }}"
    namespace: "{{ k8s_gpu_stack_namespace }}"
    image: "{{ __k8s_gpu_stack_image }}"
    runtime_class: "{{ __k8s_gpu_stack_runtime_class }}"
    pool: "{{ k8s_gpu_stack_device_plugin_pool }}"
    mig_strategy: "{{ k8s_gpu_stack_device_plugin_mig_strategy }}"
    registry_username: "{{ k8s_gpu_stack_device_plugin_registry_username }}"
    registry_password: "{{ k8s_gpu_stack_device_plugin_registry_password }}"
    pull_secrets: "{{ k8s_gpu_stack_device_plugin_pull_secrets }}"
    tolerations: "{{ k8s_gpu_stack_device_plugin_tolerations }}"
    node_selector: "{{ k8s_gpu_stack_device_plugin_node_selector }}"
    time_slicing: "{{ k8s_gpu_stack_device_plugin_time_slicing }}"
    time_slicing_rename: "{{ k8s_gpu_stack_device_plugin_time_slicing_rename }}"
    time_slicing_limit_one: "{{ k8s_gpu_stack_device_plugin_time_slicing_limit_one }}"
    flags: "{{ k8s_gpu_stack_device_plugin_flags }}"
    env: "{{ k8s_gpu_stack_device_plugin_env }}"
    resources: "{{ k8s_gpu_stack_device_plugin_resources }}"
    static_pod_directory: "{{ k8s_gpu_stack_device_plugin_static_pod_directory }}"
  check_mode: true
  diff: false
  register: __k8s_gpu_stack_plan
  changed_when: false

- name: Refuse to change a DaemonSet against the other hosts of its pool
  gpunode.stack._check_pool:
    registered: __k8s_gpu_stack_plan
  when: __k8s_gpu_stack_plan.pool.changes | default(false)
