---
- name: Bootstrap the node
  ansible.builtin.import_playbook: gpunode.stack.bootstrap
