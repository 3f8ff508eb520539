#!/usr/bin/python
# GNU General Public License v3.0 or later (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
module: cgroup_compat
short_description: Keep the /dev/char links that let containers keep their GPUs
version_added: 0.1.0
author: The gpunode.stack contributors
description:
  - systemd knows a container's devices by their links in C(/dev/char), and the NVIDIA driver makes none. A container
    can then lose its GPUs at C(systemctl daemon-reload).
  - Installs a unit and a udev rule that make the device files and links at each boot, before the runtime starts, and
    each time the driver loads. Makes them now if the driver is loaded. Needs the container toolkit.
  - Does not reload systemd.
extends_documentation_fragment:
  - gpunode.stack.attributes
"""

EXAMPLES = r"""
- name: Keep the device links
  gpunode.stack.cgroup_compat:
"""

RETURN = r"""
steps:
  description: What was done, or in check mode would be.
  returned: success
  type: list
  elements: str
"""

from ..module_utils._components.devices.row import Devices
from ..module_utils._stack.module import run_row

if __name__ == "__main__":
    run_row(Devices())
