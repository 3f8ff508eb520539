---
- name: Keep the failure for the report
  ansible.builtin.set_fact:
    __gpunode_stopped:
      msg: "{{ ansible_failed_result.msg | default('A task failed with no message.', true) }}"
      unreachable: "{{ ansible_failed_result.is_lost | default(false) }}"
