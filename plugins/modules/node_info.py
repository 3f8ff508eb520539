#!/usr/bin/python
# GNU General Public License v3.0 or later (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
module: node_info
short_description: Describe a GPU node in one call
version_added: 0.1.0
author: The gpunode.stack contributors
description:
  - Reads the PCI bus, the loaded driver, the kubelet and what bootstrap recorded. Needs no driver.
extends_documentation_fragment:
  - gpunode.stack.attributes.read_only
options:
  gpu_count:
    description: How many GPUs the node must have at least. Defaults to the count that bootstrap recorded.
    type: int
  ignored_gpus:
    description: GPUs that are kept from Kubernetes, by PCI address or device id. Defaults to what bootstrap recorded.
    type: list
    elements: raw
"""

EXAMPLES = r"""
- name: Look at the node
  gpunode.stack.node_info:
  register: info

- name: Show its GPUs
  ansible.builtin.debug:
    var: info.node.gpus
"""

RETURN = r"""
node:
  description: The node.
  returned: success
  type: dict
  contains:
    system:
      description: The operating system's C(id), C(version), C(name) and C(architecture).
      type: dict
    identity:
      description: C(boot_id), C(system_uuid), C(machine_id), C(hostname), and C(node_name) where the kubelet
        overrides it.
      type: dict
    gpus:
      description: Each NVIDIA GPU's C(address), C(device_id) and bound C(driver).
      type: list
      elements: dict
    passed_through:
      description: Likewise, the GPUs that vfio-pci, pci-stub or pciback has. They are left alone.
      type: list
      elements: dict
    nvswitches:
      description: Likewise, the NVSwitches on the PCI bus. Those of NVLink 5 are not on it.
      type: list
      elements: dict
    needs_fabric_manager:
      description: Whether it has NVSwitches, of any generation.
      type: bool
    mig_profiles:
      description: The profiles of the MIG layout that is stored on it.
      type: list
      elements: str
    is_gpu_node:
      description: Whether it has a GPU, or is expected to.
      type: bool
    gpu_shortfall:
      description: Empty, or what to tell the operator about missing GPUs.
      type: str
    gpus_removed_by:
      description: Empty, or the udev rules that may be why it shows no GPU.
      type: str
    driver:
      description: The loaded driver's C(version) and C(flavour), or null.
      type: dict
    joined:
      description: Whether its kubelet has credentials for a cluster.
      type: bool
    pins_cpus:
      description: Whether its kubelet's CPU manager has the static policy.
      type: bool
    runtime:
      description: The kubelet's container runtime (V(containerd), V(crio) or V(docker)). Null if there is none, or if
        there are two and no kubelet has chosen.
      type: str
    record:
      description: What M(gpunode.stack.node_record) stored.
      type: dict
    dra:
      description: Whether NVIDIA's DRA plugin for GPUs C(answers), and any C(obstacle) to it among the driver's files.
      type: dict
    static_plugin:
      description: Whether the device plugin is C(installed) as a static pod, and whom it is C(paused_by). C(settled)
        is for M(gpunode.stack.device_plugin).
      type: dict
"""

from ..module_utils._base.plan import Plan
from ..module_utils._gpu import pci
from ..module_utils._stack import inventory
from ..module_utils._stack.module import Params, run_reader

ARGUMENTS = {"gpu_count": {"type": "int"}, "ignored_gpus": {"type": "list", "elements": "raw"}}


def describe(params: Params, _: object) -> Plan:
    with pci.ignoring(params["ignored_gpus"]):
        return Plan(facts={"node": inventory.describe(params["gpu_count"])})


def main() -> None:
    run_reader(ARGUMENTS, describe)


if __name__ == "__main__":
    main()
