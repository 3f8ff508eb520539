#!/usr/bin/python
# GNU General Public License v3.0 or later (see LICENSE)

DOCUMENTATION = r"""
module: device_plugin
short_description: Deploy NVIDIA's device plugin and its RuntimeClass
version_added: 0.1.0
author: The gpunode.stack contributors
description:
  - Applies a RuntimeClass, and runs the plugin as one DaemonSet for each pool, with a label on the host's Node, or as a
    static pod. When the mode changes, the old plugin ends before the new one starts.
  - Runs on the controller. A static pod needs root on the node and no cluster credentials. Where the node has not
    joined, or there are no credentials, the cluster's part is named in RV(remaining).
  - A plugin that an upgrade has paused stays paused.
extends_documentation_fragment:
  - gpunode.stack.attributes
  - gpunode.stack.shared.cluster
options:
  node:
    description:
      - The C(node) that M(gpunode.stack.node_info) returns. Its Node is found by boot id or system UUID, not by name.
      - Left out, no Node is labelled, and O(kubeconfig) is required.
    type: dict
  mode:
    description:
      - V(static) needs O(node). It pulls and pins the image, and ignores O(pool), O(tolerations) and O(node_selector).
      - V(external) leaves the plugin to someone else. It makes sure of the RuntimeClass and removes our static pod.
        The Node leaves its pool once another plugin is on it.
      - V(dra) takes our plugin off, and gives the Node the label C(gpunode.stack/dra=true) for NVIDIA's DRA chart.
        V(auto) is V(dra) for a node that has that plugin or label, and else V(daemonset).
    type: str
    choices: [auto, daemonset, static, external, dra]
    default: auto
  pool:
    description: Nodes of one pool share a DaemonSet, and so must share these settings. The value of the Node label
      C(gpunode.stack/device-plugin).
    type: str
    default: default
  namespace:
    description: Where the plugin runs. It must exist and allow privileged pods.
    type: str
    default: kube-system
  image:
    description: The plugin's image.
    type: str
    default: nvcr.io/nvidia/k8s-device-plugin:v0.20.0
  runtime_class:
    description: The name of the RuntimeClass, and of its handler on the nodes. Empty where CDI alone gives pods their
      GPUs. The plugin then hands them over as CDI devices.
    type: str
    default: nvidia
  mig_strategy:
    description: How MIG devices are offered. V(single) offers them as C(nvidia.com/gpu), and needs one profile on all
      of a node's GPUs. V(mixed) offers them as C(nvidia.com/mig-PROFILE). V(none) is for pools without MIG.
    type: str
    choices: [none, single, mixed]
    default: none
  time_slicing:
    description: By resource, how many pods may share each of its devices.
    type: dict
    default: {}
  time_slicing_rename:
    description: Offer shared devices as C(RESOURCE.shared).
    type: bool
    default: false
  time_slicing_limit_one:
    description: Fail a container that asks for more than one share, which would get it no more GPU time.
    type: bool
    default: false
  mps:
    description: For C(nvidia.com/gpu), how many pods may share each GPU through MPS. The plugin waits for the node's
      control daemon, which the role k8s_gpu_stack sets up.
    type: dict
    default: {}
  mps_rename:
    description: Offer the shares of MPS as C(nvidia.com/gpu.shared).
    type: bool
    default: false
  mps_limit_one:
    description: Fail a container that asks for more than one share of MPS, which would get it no more of a GPU.
    type: bool
    default: true
  gpudirect:
    description: Which devices of GPUDirect each GPU pod is given too. A flag in O(flags) overrides this.
    type: list
    elements: str
    choices: [rdma, storage, gdrcopy]
    default: []
  imex:
    description: Give each GPU pod IMEX channel 0. On a node without that, the plugin exits.
    type: bool
    default: false
  flags:
    description: The plugin's flags, by name and without the dashes. A list is joined with commas.
    type: dict
    default: {}
  env:
    description: More environment variables for the plugin.
    type: dict
    default: {}
  resources:
    description: The C(requests) and C(limits) of the plugin's container.
    type: dict
    default: {}
  pull_secrets:
    description: Secrets in O(namespace) that the DaemonSet pulls its image with.
    type: list
    elements: str
    default: []
  tolerations:
    description: The DaemonSet's tolerations.
    type: list
    elements: dict
    default: [{operator: Exists}]
  node_selector:
    description: Labels that a Node needs for the DaemonSet to run there, besides that of the pool.
    type: dict
    default: {}
  registry_username:
    description: To pull the static pod's image with.
    type: str
  registry_password:
    description: To pull the static pod's image with. It is not stored on the node.
    type: str
  static_pod_directory:
    description: Where a kubelet that is not running yet will read static pods. Found for kubeadm, kops, k3s and RKE2.
    type: str
  image_build:
    description: The host is an image, so no cluster is looked for and only a static pod is installed or removed.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Look at the node
  gpunode.stack.node_info:
  register: info

- name: Run the device plugin on it
  gpunode.stack.device_plugin:
    node: "{{ info.node }}"
    kubeconfig: ~/.kube/gpu-cluster

- name: Run it as a static pod, and let four pods share each GPU
  gpunode.stack.device_plugin:
    node: "{{ info.node }}"
    mode: static
    time_slicing:
      nvidia.com/gpu: 4
  become: true
"""

RETURN = r"""
mode:
  description: O(mode), with V(auto) resolved.
  returned: success
  type: str
steps:
  description: What was done, or in check mode would be.
  returned: success
  type: list
  elements: str
deployed:
  description: Whether the cluster has its part, or in check mode would.
  returned: success
  type: bool
remaining:
  description: What is left to do, or empty.
  returned: success
  type: str
expected:
  description: Whether a device plugin should now be running on the node.
  returned: success
  type: bool
pool:
  description: The DaemonSet's pool by C(name) and C(server), a digest of its C(settings), whether this run C(changes)
    it, how many C(nodes) it had, and whether this one was a C(member).
  returned: when the DaemonSet was applied or planned
  type: dict
"""
