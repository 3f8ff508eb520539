#!/usr/bin/python
# GNU General Public License v3.0 or later (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
module: fabric_manager
short_description: Have NVIDIA's fabric manager ready before workloads
version_added: 0.2.0
author: The gpunode.stack contributors
description:
  - Enables C(nvidia-fabricmanager.service), which has to be installed, and has it skipped where there is no NVSwitch.
  - Installs a unit that starts it at each boot and driver load. At boot, that unit delays the container runtime and the
    kubelet until the GPUs have joined the fabric, for five minutes at most.
  - Never restarts a running fabric manager, and never reloads systemd.
extends_documentation_fragment:
  - gpunode.stack.attributes
options:
  state:
    description: V(absent) removes what this module wrote, and leaves the service running and enabled.
    type: str
    choices: [present, absent]
    default: present
  start:
    description: Also start it now, and wait for the fabric. Never where there is no NVSwitch or no running systemd.
    type: bool
    default: true
  timeout:
    description: Seconds to wait for the fabric after starting it now.
    type: int
    default: 300
"""

EXAMPLES = r"""
- name: Bring the NVLink fabric up
  gpunode.stack.fabric_manager:
"""

RETURN = r"""
steps:
  description: What was done, or in check mode would be.
  returned: success
  type: list
  elements: str
needed:
  description: Whether this machine has NVSwitches. False where there is no running systemd.
  returned: success
  type: bool
"""

from ..module_utils._components.fabric.row import Fabric
from ..module_utils._stack.module import run_row

if __name__ == "__main__":
    run_row(Fabric())
