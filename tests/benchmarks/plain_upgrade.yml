---
- name: Upgrade the driver as it is commonly done
  hosts: all
  gather_facts: false
  serial: 1
  vars:
    ansible_pipelining: true
    packages: [nvidia-kernel-open-dkms, nvidia-driver-cuda]
  tasks:
    - name: Drain
      ansible.builtin.command:
        argv: "{{ kubectl + ['drain', node, '--ignore-daemonsets'] }}"
      delegate_to: localhost
      changed_when: true

    # The guest has no python3-apt.
    - name: Install # noqa: command-instead-of-module
      ansible.builtin.shell: >-
        apt-mark unhold $(apt-mark showhold) && apt-get update &&
        apt-get install --yes --no-install-recommends {{ packages | join(' ') }}
      become: true
      changed_when: true

    - name: Reboot
      ansible.builtin.reboot:
      become: true

    - name: Uncordon
      ansible.builtin.command:
        argv: "{{ kubectl + ['uncordon', node] }}"
      delegate_to: localhost
      changed_when: true
