---
- name: Reach the hosts
  hosts: "{{ gpunode_hosts | default('all') }}"
  gather_facts: false
  strategy: linear
  tasks:
    - name: Start the report
      ansible.builtin.import_role: { name: gpunode.stack.gpunode, tasks_from: report_start }
      vars: { __gpunode_playbook: heal }

- name: Find the unfit nodes, and the remedy for each
  hosts: "{{ gpunode_hosts | default('all') }}"
  gather_facts: false
  become: true
  strategy: host_pinned
  vars: &connection
    ansible_pipelining: "{{ gpunode_pipelining | default(true) }}"
    __gpunode_rescues: true
  tasks:
    - name: Look at the node
      block:
        - name: Wait for a host that an interrupted run was rebooting
          ansible.builtin.include_role: { name: gpunode.stack.k8s_gpu_stack, tasks_from: heal_await }
          when: __gpunode_stopped.unreachable | default(false)

        - name: Pass over a host that has stopped
          ansible.builtin.meta: end_host
          when: __gpunode_stopped | default(false) is truthy

        - name: Look at the node
          ansible.builtin.import_role: { name: gpunode.stack.gpunode }

        - name: Leave a host without GPUs alone
          ansible.builtin.meta: end_host
          when: not __gpunode_selected

        - name: Check the driver's settings
          ansible.builtin.import_role: { name: gpunode.stack.nvidia_driver, tasks_from: arguments }
        - name: Check the cluster's settings
          ansible.builtin.import_role: { name: gpunode.stack.k8s_gpu_stack, tasks_from: arguments }

        - name: Plan
          ansible.builtin.import_role: { name: gpunode.stack.k8s_gpu_stack, tasks_from: heal_node }
          vars: { __k8s_gpu_stack_phase: prepare }
      rescue: &keep_the_failure
        - name: Keep the failure for the report
          ansible.builtin.import_role: { name: gpunode.stack.gpunode, tasks_from: report_failure }

# These use the budget already, and hosts that wait for it could take every fork.
- name: Heal the nodes that are out of service
  hosts: "{{ gpunode_hosts | default('all') }}"
  gather_facts: false
  become: true
  strategy: host_pinned
  vars: *connection
  tasks:
    - name: Pass over the others
      ansible.builtin.meta: end_host
      when: not (__k8s_gpu_stack_to_heal | default(false) and (gpunode_heal_result.interrupted or gpunode_heal_result.cordoned))

    - &heal
      name: Heal the node
      block:
        - name: Heal
          ansible.builtin.import_role: { name: gpunode.stack.k8s_gpu_stack, tasks_from: heal_node }
          vars: { __k8s_gpu_stack_phase: roll }
      rescue: *keep_the_failure

- name: Heal the rest
  hosts: "{{ gpunode_hosts | default('all') }}"
  gather_facts: false
  become: true
  strategy: host_pinned
  vars: *connection
  tasks:
    - name: Pass over a host that has nothing left to do
      ansible.builtin.meta: end_host
      when: not __k8s_gpu_stack_to_heal | default(false) or __gpunode_stopped is truthy

    - *heal

- name: Leave the budget
  # Any one member will do. A group of them would cost time that grows with the square of the fleet.
  hosts: >-
    {{ '!all' if ansible_check_mode else
       query('ansible.builtin.inventory_hostnames', gpunode_hosts | default('all')) | map('extract', hostvars | default({}))
       | selectattr('__k8s_gpu_stack_step', 'defined') | selectattr('gpunode_node.joined', 'defined') | selectattr('gpunode_node.joined')
       | map(attribute='inventory_hostname') | first | default('!all') }}
  gather_facts: false
  tasks:
    - name: Leave the budget
      block:
        - name: Give up the Lease, if there is one
          ansible.builtin.import_role: { name: gpunode.stack.k8s_gpu_stack, tasks_from: heal_step }
          vars: { __k8s_gpu_stack_phase: finish }
      rescue:
        - name: Say that the Lease may be left
          ansible.builtin.debug:
            msg: "The next run takes the Lease over, if there is one. {{ ansible_failed_result.msg }}"

- name: Report
  hosts: "{{ gpunode_hosts | default('all') }}"
  gather_facts: false
  strategy: linear
  tasks:
    - name: Report
      ansible.builtin.import_role: { name: gpunode.stack.gpunode, tasks_from: report }
      vars: { __gpunode_playbook: heal }
