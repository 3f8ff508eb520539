---
# A rescue that rescues nobody. Ansible plays nothing more once no host is left, so the summary has to come first.
# With any_errors_fatal, the hosts that have not failed come here too.
- name: Keep the failure
  ansible.builtin.import_tasks: report_failure.yml
  when: ansible_failed_result is defined

- name: Sum up, if the run ends here
  ansible.builtin.import_tasks: summary.yml

- name: Fail the hosts that stopped
  gpunode.stack._stop_host:
    msg: "{{ __gpunode_stopped.msg }}"
    unreachable: "{{ __gpunode_stopped.unreachable }}"
  when: __gpunode_stopped | default(false) is truthy
