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

    - name: Leave a host without GPUs alone
      ansible.builtin.meta: end_host
      when: not __gpunode_selected

    - name: Refuse a node whose GPUs are in use
      gpunode.stack._remove_from_node:
        operation: inspect

    - name: Refuse a MIG layout that cannot be undone
      gpunode.stack.mig_layout:
        state: absent
        repartition: true
        live: "{{ not __gpunode_image_build }}"
        kubeconfig: "{{ gpunode_kubeconfig | default(omit, true) }}"
        context: "{{ gpunode_context | default(omit, true) }}"
      check_mode: true
      changed_when: false

    # `serial` counts every host of a play, so the canary could be one that is left alone.
    - name: Queue the node
      ansible.builtin.group_by:
        key: gpunode_removal_queue
      changed_when: false

- name: Take the GPU stack away, on one canary and then in batches
  hosts: "{{ groups.gpunode_removal_queue | default('!all') }}"
  serial: [1, "{{ gpunode_restart_batch | default('25%') }}"]
  any_errors_fatal: true
  gather_facts: false
  become: true
  vars: *connection
  tasks:
    - name: Stop offering the GPUs
      ansible.builtin.import_role: { name: gpunode.stack.k8s_gpu_stack, tasks_from: remove }
    - name: Undo the runtime's and the toolkit's settings
      ansible.builtin.import_role: { name: gpunode.stack.container_toolkit, tasks_from: remove }
    - name: Remove the packages, and all that is left
      ansible.builtin.import_role: { name: gpunode.stack.nvidia_driver, tasks_from: remove }
