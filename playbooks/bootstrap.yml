---
- name: Install the GPU stack
  hosts: "{{ gpunode_hosts | default('all') }}"
  gather_facts: false
  become: true
  vars: &connection
    ansible_pipelining: "{{ gpunode_pipelining | default(true) }}"
    __gpunode_rescues: true
    __gpunode_playbook: bootstrap
    __gpunode_wanted: "{{ __nvidia_driver_wanted | combine(__container_toolkit_wanted, __k8s_gpu_stack_wanted) }}"
  tasks:
    - name: Install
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

        # Bad input leaves the node as it was.
        - name: Plan
          ansible.builtin.import_role: { name: gpunode.stack.gpunode, tasks_from: plan }
        - name: Install all that disturbs no cluster
          ansible.builtin.import_role: { name: gpunode.stack.gpunode, tasks_from: apply }
          vars: { __gpunode_stage: install }
        - name: Publish the driver's part
          ansible.builtin.import_role: { name: gpunode.stack.nvidia_driver, tasks_from: publish }

        - name: Queue a node whose runtime has to restart
          ansible.builtin.group_by:
            key: gpunode_restart_queue
          changed_when: false
          when: __gpunode_walk.awaits_restart
      rescue:
        - name: Stop the host
          ansible.builtin.import_role: { name: gpunode.stack.gpunode, tasks_from: stop }
          vars: { __gpunode_after: failure }

- name: Restart the runtime on one canary, then in batches
  # A group cannot be emptied, and this playbook may be imported more than once.
  hosts: >-
    {{ groups.gpunode_restart_queue | default([]) | map('extract', hostvars | default({}))
       | selectattr('__gpunode_walk.awaits_restart', 'defined') | selectattr('__gpunode_walk.awaits_restart')
       | map(attribute='inventory_hostname') | list or '!all' }}
  serial: [1, "{{ gpunode_restart_batch | default('25%') }}"]
  any_errors_fatal: true
  gather_facts: false
  become: true
  vars: *connection
  tasks:
    - name: Restart
      block:
        - name: Take the driver's settings
          ansible.builtin.import_role: { name: gpunode.stack.nvidia_driver, tasks_from: variables }
        - name: Take the toolkit's settings
          ansible.builtin.import_role: { name: gpunode.stack.container_toolkit, tasks_from: variables }
        - name: Take the cluster's settings
          ansible.builtin.import_role: { name: gpunode.stack.k8s_gpu_stack, tasks_from: variables }
        - name: Add the runtime
          ansible.builtin.import_role: { name: gpunode.stack.gpunode, tasks_from: apply }
          vars: { __gpunode_stage: restart }
      rescue:
        - name: Stop the run
          ansible.builtin.import_role: { name: gpunode.stack.gpunode, tasks_from: stop }
          vars: { __gpunode_after: halt }

- name: Offer the GPUs to Kubernetes, and validate
  hosts: "{{ gpunode_hosts | default('all') }}"
  gather_facts: false
  become: true
  vars: *connection
  tasks:
    - name: Offer and validate
      block:
        - name: Leave a host without GPUs alone
          ansible.builtin.meta: end_host
          when: not __gpunode_selected

        - name: Take the driver's settings
          ansible.builtin.import_role: { name: gpunode.stack.nvidia_driver, tasks_from: variables }
        - name: Offer the GPUs
          ansible.builtin.import_role: { name: gpunode.stack.gpunode, tasks_from: apply }
          vars: { __gpunode_stage: finish }

        - name: Publish the toolkit's part
          ansible.builtin.import_role: { name: gpunode.stack.container_toolkit, tasks_from: publish }
        - name: Publish the cluster's part
          ansible.builtin.import_role: { name: gpunode.stack.k8s_gpu_stack, tasks_from: publish }

        - name: Validate
          ansible.builtin.import_role: { name: gpunode.stack.k8s_gpu_stack, tasks_from: validate }
          vars:
            __k8s_gpu_stack_expect_plugin: "{{ __gpunode_walk.done.device_plugin.expected }}"
            # The gate, the watch and the labels have no part in how a pod gets its GPU.
            __k8s_gpu_stack_worth_probing: "{{ __gpunode_walk.changed_rows | reject('in', ['agent', 'labels']) is any }}"
          when:
            - not __gpunode_image_build
            - not (ansible_check_mode and __k8s_gpu_stack_worth_probing)
      rescue:
        - name: Stop the host
          ansible.builtin.import_role: { name: gpunode.stack.gpunode, tasks_from: stop }
          vars: { __gpunode_after: failure }

- name: Sum up
  hosts: "{{ gpunode_hosts | default('all') }}"
  gather_facts: false
  strategy: linear
  tasks:
    - name: Sum up
      ansible.builtin.import_role: { name: gpunode.stack.gpunode, tasks_from: summary }
      vars: { __gpunode_playbook: bootstrap, __gpunode_after: all }
