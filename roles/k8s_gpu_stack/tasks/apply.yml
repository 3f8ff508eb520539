---
- name: Keep the device links that containers depend on
  gpunode.stack.cgroup_compat:
  register: __k8s_gpu_stack_links

- name: Keep the gate and the watch
  ansible.builtin.import_tasks: agent.yml

# The plugin offers whatever NVML lists, also GPUs that no pod could use.
- name: Check the host before its GPUs are offered
  gpunode.stack.node_check:
    gpu_count: "{{ gpunode_gpu_count | default(none) }}"
    device_plugin: false
  register: __k8s_gpu_stack_host
  when:
    - __k8s_gpu_stack_plan.steps | default([]) | length > 0
    - not ansible_check_mode

- name: Deploy the device plugin and the RuntimeClass
  gpunode.stack.device_plugin:
    node: "{{ gpunode_node }}"
    kubeconfig: "{{ gpunode_kubeconfig | default(omit, true) }}"
    context: "{{ gpunode_context | default(omit, true) }}"
    mode: "{{ k8s_gpu_stack_device_plugin }}"
    pool: "{{ k8s_gpu_stack_device_plugin_pool }}"
    namespace: "{{ k8s_gpu_stack_namespace }}"
    image: "{{ k8s_gpu_stack_device_plugin_image }}"
    mig_strategy: "{{ k8s_gpu_stack_device_plugin_mig_strategy }}"
    runtime_class: "{{ __k8s_gpu_stack_runtime_class }}"
  register: __k8s_gpu_stack_plugin
  when:
    - __k8s_gpu_stack_plan.steps | default([]) | length > 0
    - __k8s_gpu_stack_host.fit | default(true)

- name: Publish what changed, and what is left
  ansible.builtin.set_fact:
    k8s_gpu_stack_changed: "{{ __k8s_gpu_stack_links is changed or __k8s_gpu_stack_plugin is changed }}"
    k8s_gpu_stack_remaining: >-
      {{ __k8s_gpu_stack_plan.remaining | default('') if __k8s_gpu_stack_host.fit | default(true)
         else 'The device plugin is left to do, because the node is ' ~ __k8s_gpu_stack_host.summary }}

- name: Say what is left
  ansible.builtin.debug:
    msg: "{{ k8s_gpu_stack_remaining }}"
  when: k8s_gpu_stack_remaining | length > 0
