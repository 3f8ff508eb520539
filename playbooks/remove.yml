---
- name: Find what stands in the way
  hosts: "{{ gpunode_hosts | default('all') }}"
  gather_facts: false
  become: true
  vars: &connection
    ansible_pipelining: "{{ gpunode_pipelining | default(true) }}"
    __gpunode_rescues: true
    __gpunode_playbook: remove
  tasks:
    - name: Inspect
      block:
        - name: Look at the node
          ansible.builtin.import_role: { name: gpunode.stack.gpunode }

        - name: Leave a host without GPUs alone
          ansible.builtin.meta: end_host
          when: not __gpunode_selected

        - name: Take the driver's settings
          ansible.builtin.import_role: { name: gpunode.stack.nvidia_driver, tasks_from: arguments }
        - name: Take the toolkit's settings
          ansible.builtin.import_role: { name: gpunode.stack.container_toolkit, tasks_from: arguments }
        - name: Take the cluster's settings
          ansible.builtin.import_role: { name: gpunode.stack.k8s_gpu_stack, tasks_from: arguments }

        - name: Stop at any refusal
          gpunode.stack._remove:
            operation: inspect
          args: &removal
            node: "{{ gpunode_node }}"
            wanted: "{{ __container_toolkit_wanted | combine(__k8s_gpu_stack_wanted) }}"
            live: "{{ not __gpunode_image_build }}"
            shared: "{{ k8s_gpu_stack_remove_shared | gpunode.stack._is_true }}"
            timeout: "{{ nvidia_driver_install_timeout }}"
            lock_timeout: "{{ nvidia_driver_lock_timeout }}"
            kubeconfig: "{{ gpunode_kubeconfig | default(omit, true) }}"
            context: "{{ gpunode_context | default(omit, true) }}"

        # `serial` counts every host of a play, so the canary could be one that is left alone.
        - name: Queue the node
          ansible.builtin.group_by:
            key: gpunode_removal_queue
          changed_when: false
      rescue:
        - name: Stop the host
          ansible.builtin.import_role: { name: gpunode.stack.gpunode, tasks_from: stop }
          vars: { __gpunode_after: failure }

- name: Take the GPU stack away, on one canary and then in batches
  hosts: "{{ groups.gpunode_removal_queue | default('!all') }}"
  serial: [1, "{{ gpunode_restart_batch | default('25%') }}"]
  any_errors_fatal: true
  gather_facts: false
  become: true
  vars: *connection
  tasks:
    - name: Remove
      block:
        - name: Take the common settings
          ansible.builtin.import_role: { name: gpunode.stack.gpunode, tasks_from: variables }
        - name: Take the driver's settings
          ansible.builtin.import_role: { name: gpunode.stack.nvidia_driver, tasks_from: variables }
        - name: Take the toolkit's settings
          ansible.builtin.import_role: { name: gpunode.stack.container_toolkit, tasks_from: variables }
        - name: Take the cluster's settings
          ansible.builtin.import_role: { name: gpunode.stack.k8s_gpu_stack, tasks_from: variables }

        # A task of its own: the whole batch has left its pools before a host asks whether any Node needs what they share.
        - name: Stop offering the GPUs
          gpunode.stack._remove:
            operation: withdraw
          args: *removal
          register: __gpunode_withdrawn

        - name: Take every component away, and then the gate's cordon
          gpunode.stack._remove:
            operation: finish
            withdrawn: "{{ __gpunode_withdrawn.rows }}"
          args: *removal
          register: __gpunode_removed

        - name: Say what is left
          ansible.builtin.debug:
            msg: "{{ __gpunode_withdrawn.notes + __gpunode_removed.notes }}"
          when: (__gpunode_withdrawn.notes + __gpunode_removed.notes) | length > 0
      rescue:
        - name: Stop the run
          ansible.builtin.import_role: { name: gpunode.stack.gpunode, tasks_from: stop }
          vars: { __gpunode_after: halt }

- name: Sum up
  hosts: "{{ gpunode_hosts | default('all') }}"
  gather_facts: false
  strategy: linear
  tasks:
    - name: Sum up
      ansible.builtin.import_role: { name: gpunode.stack.gpunode, tasks_from: summary }
      vars: { __gpunode_playbook: remove, __gpunode_after: all }
