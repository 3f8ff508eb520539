#!/usr/bin/python
# GNU General Public License v3.0 or later (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
module: node_record
short_description: Record what a node was asked to be
version_added: 0.1.0
author: The gpunode.stack contributors
description:
  - Keeps C(/etc/gpunode/node.json), which tells validation what to expect. Options that are left out keep their value.
extends_documentation_fragment:
  - gpunode.stack.attributes
options:
  gpu_count:
    description: How many GPUs the node has. With fewer, it fails validation.
    type: int
  persistenced:
    description: Whether nvidia-persistenced should be running.
    type: bool
  runtime:
    description: The container runtime, for when no kubelet says which.
    type: str
    choices: [containerd, crio]
  runtime_handler:
    description: The runtime's handler that gives pods their GPUs. Empty where CDI alone does.
    type: str
  dra:
    description: Whether the node offers its GPUs through NVIDIA's DRA plugin, and not through a device plugin.
    type: bool
"""

EXAMPLES = r"""
- name: Expect eight GPUs from now on
  gpunode.stack.node_record:
    gpu_count: 8
"""

RETURN = r"""
steps:
  description: What was done, or in check mode would be.
  returned: success
  type: list
  elements: str
record:
  description: The whole record.
  returned: success
  type: dict
"""

from ..module_utils._base import files
from ..module_utils._host import record
from ..module_utils._stack.module import run_module

ARGUMENTS = {
    "gpu_count": {"type": "int"},
    "persistenced": {"type": "bool"},
    "runtime": {"type": "str", "choices": ["containerd", "crio"]},
    "runtime_handler": {"type": "str"},
    "dra": {"type": "bool"},
}

if __name__ == "__main__":
    run_module(ARGUMENTS, lambda params, _: record.plan(files.read_text(record.PATH), params))
