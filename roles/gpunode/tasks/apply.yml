---
- name: Make the changes, stage {{ __gpunode_stage }}
  gpunode.stack._converge:
    stage: "{{ __gpunode_stage }}"
    wanted: "{{ __gpunode_only | default(__gpunode_wanted) }}"
    node: "{{ gpunode_node }}"
    live: "{{ not __gpunode_image_build }}"
    kubeconfig: "{{ gpunode_kubeconfig | default(omit, true) }}"
    context: "{{ gpunode_context | default(omit, true) }}"
    earlier: "{{ __gpunode_walk | default({}) }}"
    reboot_ok: "{{ nvidia_driver_reboot_ok | default(false) }}"
    reboot_timeout: "{{ gpunode_reboot_timeout }}"
    caller_reboots: "{{ __gpunode_caller_reboots | default(false) }}"
  register: __gpunode_walk

- name: Say what was done and chosen, and what is left
  ansible.builtin.debug:
    msg: "{{ (__gpunode_walk.steps + __gpunode_walk.notes) or 'Nothing to do.' }}"
