---
- name: Report once for all hosts
  run_once: true # noqa: run-once[task] (the plays that import this are linear)
  become: false
  block:
    - name: Write the report
      gpunode.stack.fleet_report:
        playbook: "{{ __gpunode_playbook }}"
        directory: "{{ gpunode_report_dir | default(omit, true) }}"
        filter: "{{ gpunode_report_filter | default(omit, true) }}"
        finished: "{{ __gpunode_finished }}"
      register: __gpunode_report
      check_mode: false # a plan gets a report too
      changed_when: false
      diff: false

    - name: Hand its summary to AWX
      ansible.builtin.set_stats:
        data: "{{ __gpunode_report.stats }}"
        aggregate: false
