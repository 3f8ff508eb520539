---
- name: Find what stands in the way
  hosts: "{{ gpunode_hosts | default('all') }}"
  gather_facts: false
  become: true
  vars: &connection
    ansible_pipelining: "{{ gpunode_pipelining | default(true) }}"
  tasks:
    - name: Look at the node
      ansible.builtin.import_role: { name: gpunode.stack.gpunode }

    - name: Refuse a node whose GPUs are in use
      gpunode.stack._remove_from_node:
        operation: inspect
      when: __gpunode_selected

- name: Take the GPU stack away, on one canary and then in batches
  hosts: "{{ gpunode_hosts | default('all') }}"
  serial: [1, "{{ gpunode_restart_batch | default('25%') }}"]
  any_errors_fatal: true
  gather_facts: false
  become: true
  vars: *connection
  tasks:
    - name: Leave a host without GPUs alone
      ansible.builtin.meta: end_host
      when: not __gpunode_selected

    - name: Stop offering the GPUs
      ansible.builtin.import_role: { name: gpunode.stack.k8s_gpu_stack, tasks_from: remove }
    - name: Undo the runtime's and the toolkit's settings
      ansible.builtin.import_role: { name: gpunode.stack.container_toolkit, tasks_from: remove }
    - name: Remove the packages, and all that is left
      ansible.builtin.import_role: { name: gpunode.stack.nvidia_driver, tasks_from: remove }
