---
- name: Reach the hosts
  hosts: "{{ gpunode_hosts | default('all') }}"
  gather_facts: false
  strategy: linear
  tasks:
    - name: Start the report
      ansible.builtin.import_role: { name: gpunode.stack.gpunode, tasks_from: report_start }
      vars: { __gpunode_playbook: validate }

- name: Check GPU nodes from the PCI bus up to a pod
  hosts: "{{ gpunode_hosts | default('all') }}"
  gather_facts: false
  become: true
  vars:
    ansible_pipelining: "{{ gpunode_pipelining | default(true) }}"
    __gpunode_rescues: true
  tasks:
    - name: Pass over a host that has stopped
      ansible.builtin.meta: end_host
      when: __gpunode_stopped | default(false) is truthy

    - name: Check the node
      block:
        - name: Look at the node
          ansible.builtin.import_role: { name: gpunode.stack.gpunode }

        - name: Repair on request, and validate
          when: __gpunode_selected
          block:
            - name: Repair
              ansible.builtin.include_role: { name: gpunode.stack.k8s_gpu_stack, tasks_from: repair }
              when: gpunode_repair | gpunode.stack._is_true
          always:
            - name: Validate
              ansible.builtin.import_role: { name: gpunode.stack.k8s_gpu_stack, tasks_from: validate }
      rescue:
        - name: Keep the failure for the report
          ansible.builtin.import_role: { name: gpunode.stack.gpunode, tasks_from: report_failure }

- name: Report
  hosts: "{{ gpunode_hosts | default('all') }}"
  gather_facts: false
  strategy: linear
  tasks:
    - name: Report
      ansible.builtin.import_role: { name: gpunode.stack.gpunode, tasks_from: report }
      vars: { __gpunode_playbook: validate }
