---
- name: Give up the Lease
  ansible.builtin.import_tasks: upgrade_step.yml
  vars: { __k8s_gpu_stack_phase: finish }
  run_once: true # noqa: run-once[task] (the play that imports this is linear)
  when: not ansible_check_mode
