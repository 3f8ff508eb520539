---
- name: Run gpunode.stack.upgrade
  ansible.builtin.import_playbook: gpunode.stack.upgrade
