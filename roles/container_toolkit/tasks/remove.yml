---
- name: Give containerd its own config back
  gpunode.stack.containerd_runtime:
    state: absent
    path: "{{ container_toolkit_runtime_config | default(omit, true) }}"
    name: "{{ gpunode_node.record.runtime_handler | default(container_toolkit_runtime_name, true) }}"
    restart: "{{ not __gpunode_image_build }}"
  when: gpunode_node.record.runtime | default(__container_toolkit_runtime_kind) == 'containerd'

- name: Give CRI-O its own config back
  gpunode.stack.crio_runtime:
    state: absent
    path: "{{ container_toolkit_runtime_config | default(omit, true) }}"
    name: "{{ gpunode_node.record.runtime_handler | default(container_toolkit_runtime_name, true) }}"
    restart: "{{ not __gpunode_image_build }}"
  when: gpunode_node.record.runtime | default(__container_toolkit_runtime_kind) == 'crio'

- name: Give the toolkit its own settings back
  gpunode.stack.toolkit_config:
    state: absent

- name: Stop keeping a CDI spec
  gpunode.stack.cdi_spec:
    state: absent
