---
__k8s_gpu_stack_runtime_class: "{{ container_toolkit_handler | default(gpunode_node.record.runtime_handler | default('nvidia')) }}"
__k8s_gpu_stack_image: >-
  {{ k8s_gpu_stack_device_plugin_image if not k8s_gpu_stack_device_plugin_registry
     else k8s_gpu_stack_device_plugin_registry.rstrip('/') ~ '/' ~ __k8s_gpu_stack_image_path }}
__k8s_gpu_stack_image_path: "{{ k8s_gpu_stack_device_plugin_image | regex_replace('^([^/]*[.:][^/]*|localhost)/', '') }}"
__k8s_gpu_stack_access:
  mode: "{{ k8s_gpu_stack_gpu_access }}"
  known: "{{ gpunode_node.gpu_access | default({}) }}"
  has_handler: "{{ __k8s_gpu_stack_runtime_class | length > 0 }}"
  toolkit_version: "{{ container_toolkit_version | default(none) }}"
  toolkit_settings: "{{ container_toolkit_settings | default({}, true) }}"
  plugin: "{{ k8s_gpu_stack_device_plugin }}"
  plugin_image: "{{ __k8s_gpu_stack_image }}"
  plugin_flags: "{{ k8s_gpu_stack_device_plugin_flags }}"
  plugin_env: "{{ k8s_gpu_stack_device_plugin_env }}"

# What upgrade and heal share.
__k8s_gpu_stack_drain:
  pods: "{{ gpunode_drain_pods }}"
  timeout: "{{ gpunode_drain_timeout }}"
  force: "{{ gpunode_drain_force }}"
  delete_emptydir_data: "{{ gpunode_drain_delete_emptydir_data }}"
  wait_for: "{{ ([gpunode_drain_wait_for] if gpunode_drain_wait_for is string else gpunode_drain_wait_for) | select }}"
  gpu_resources: "{{ gpunode_drain_gpu_resources or [] }}"
  wait_for_jobs: "{{ gpunode_drain_wait_for_jobs }}"
  wait_for_protected: "{{ gpunode_drain_wait_for_protected }}"
  wait_timeout: "{{ gpunode_drain_wait_timeout }}"
__k8s_gpu_stack_rollout:
  budget: "{{ gpunode_max_unavailable | string }}"
  canary: "{{ gpunode_canary }}"
  max_failures: "{{ gpunode_max_failures }}"
  clear_halt: "{{ gpunode_clear_halt }}"
  pool: "{{ gpunode_rollout_name }}"
  selector: "{{ gpunode_rollout_selector }}"
  timeout: "{{ gpunode_slot_timeout }}"
  namespace: "{{ k8s_gpu_stack_namespace }}"
__k8s_gpu_stack_validation:
  timeout: "{{ k8s_gpu_stack_plugin_timeout }}"
  compute: "{{ 'always' if k8s_gpu_stack_compute | gpunode.stack._is_true else 'never' }}"
  probe: "{{ k8s_gpu_stack_probe }}"
  probe_image: "{{ k8s_gpu_stack_probe_image or __k8s_gpu_stack_image }}"
  probe_pull_secrets: "{{ k8s_gpu_stack_device_plugin_pull_secrets }}"
  fail_on_broken_pods: false
  probe_timeout: "{{ k8s_gpu_stack_probe_timeout }}"
  namespace: "{{ k8s_gpu_stack_namespace }}"

# By component.
__k8s_gpu_stack_wanted:
  devices: {}
  gpu_access: "{{ __k8s_gpu_stack_access }}"
  agent:
    gate: "{{ k8s_gpu_stack_gate }}"
    gate_policy: "{{ k8s_gpu_stack_gate_policy }}"
    gate_timeout: "{{ k8s_gpu_stack_gate_timeout }}"
    survive_reset: "{{ k8s_gpu_stack_survive_reset }}"
    survive_reset_timeout: "{{ k8s_gpu_stack_survive_reset_timeout }}"
    static_plugin: "{{ k8s_gpu_stack_device_plugin == 'static' }}"
    clear_rejected_pods: "{{ k8s_gpu_stack_clear_rejected_pods }}"
    fail_on_broken_pods: "{{ k8s_gpu_stack_fail_on_broken_pods }}"
    watch: "{{ k8s_gpu_stack_watch }}"
    watch_interval: "{{ k8s_gpu_stack_watch_interval }}"
    contain: "{{ k8s_gpu_stack_contain }}"
    metrics_file: "{{ k8s_gpu_stack_metrics_file or '' }}"
    start: "{{ not __gpunode_image_build }}"
  device_plugin:
    gpu_count: "{{ gpunode_gpu_count }}"
    mig_layout: "{{ nvidia_driver_mig_layout | default(none) }}"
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
    mps: "{{ k8s_gpu_stack_device_plugin_mps }}"
    mps_rename: "{{ k8s_gpu_stack_device_plugin_mps_rename }}"
    mps_limit_one: "{{ k8s_gpu_stack_device_plugin_mps_limit_one }}"
    flags: "{{ k8s_gpu_stack_device_plugin_flags }}"
    env: "{{ k8s_gpu_stack_device_plugin_env }}"
    resources: "{{ k8s_gpu_stack_device_plugin_resources }}"
    static_pod_directory: "{{ k8s_gpu_stack_device_plugin_static_pod_directory }}"
