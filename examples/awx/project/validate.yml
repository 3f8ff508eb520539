---
- name: Run gpunode.stack.validate
  ansible.builtin.import_playbook: gpunode.stack.validate
