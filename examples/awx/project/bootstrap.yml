---
- name: Run gpunode.stack.bootstrap
  ansible.builtin.import_playbook: gpunode.stack.bootstrap
