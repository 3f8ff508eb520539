---
- name: Sum up once for all hosts
  run_once: true # noqa: run-once[task] (under another strategy, it is only said more than once)
  become: false
  block:
    - name: Count the hosts
      gpunode.stack._sum_up:
        playbook: "{{ __gpunode_playbook }}"
        after: "{{ __gpunode_after }}"
      register: __gpunode_summary

    - name: Show the summary
      ansible.builtin.debug:
        msg: "{{ __gpunode_summary.lines }}"
      when: __gpunode_summary.lines | length > 0
