---
- name: Restore what is missing, and replace broken pods
  gpunode.stack.node_repair:
    kubeconfig: "{{ gpunode_kubeconfig | default(omit, true) }}"
    context: "{{ gpunode_context | default(omit, true) }}"
    timeout: "{{ k8s_gpu_stack_plugin_timeout }}"
  register: __k8s_gpu_stack_repair

- name: Show the repairs
  ansible.builtin.debug:
    msg: "{{ __k8s_gpu_stack_repair.steps }}"
  when: __k8s_gpu_stack_repair.steps | length > 0
