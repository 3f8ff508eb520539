---
- name: Refuse misspelt variables
  gpunode.stack.check_variables:
    ignore: "{{ gpunode_foreign_variables }}"

# One task for both, since even a skipped one costs the controller a process for each host.
- name: Refuse a choice of hosts or a batch size that Ansible cannot use
  ansible.builtin.fail:
    msg: "{{ __gpunode_of_hosts if __gpunode_is_left_out else __gpunode_of_batch }}"
  when: __gpunode_is_left_out or gpunode_restart_batch | string is not match('[1-9][0-9]*%?$')
  vars:
    # The lookup copies the whole inventory.
    __gpunode_is_left_out: >-
      {{ gpunode_hosts not in ['all'] + group_names
         and inventory_hostname not in query('ansible.builtin.inventory_hostnames', gpunode_hosts) }}
    __gpunode_of_hosts: >-
      gpunode_hosts is {{ gpunode_hosts }}, which leaves this host out, yet the play runs on it. Ansible chooses a play's
      hosts before it reads inventory variables. Give gpunode_hosts with -e, or use --limit.
    __gpunode_of_batch: >-
      gpunode_restart_batch is {{ gpunode_restart_batch }}, which is no batch size. Give a number (10) or a share (25%).

# The first task that needs SSH, sudo and Python on the node.
- name: Look at the node
  gpunode.stack.node_info:
    gpu_count: "{{ gpunode_gpu_count }}"
    ignored_gpus: "{{ gpunode_ignored_gpus }}"
  register: __gpunode_info

- name: Publish what it is
  ansible.builtin.set_fact:
    gpunode_node: "{{ __gpunode_info.node }}"
    __gpunode_stopped: {}
    __gpunode_image_build: "{{ gpunode_image_build | gpunode.stack._is_true }}"
    __gpunode_selected: "{{ __gpunode_info.node.is_gpu_node or gpunode_image_build | gpunode.stack._is_true }}"

- name: Say that a host without GPUs is skipped
  ansible.builtin.debug:
    msg: >-
      Skipping {{ inventory_hostname }}: it has no NVIDIA GPU{{ ' outside vfio-pci' if gpunode_node.passed_through else '' }}.
      {{ gpunode_node.gpus_removed_by | default('') or 'To prepare an image without one, set gpunode_image_build=true.' }}
  when: not __gpunode_selected
