#!/usr/bin/python
# GNU General Public License v3.0 or later (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
module: kernel_modules
short_description: Keep nouveau off the GPUs and NVIDIA's modules loaded
version_added: 0.1.0
author: The gpunode.stack contributors
description:
  - Blocks nouveau and nova, in the initramfs too, and has C(nvidia) and C(nvidia_uvm) loaded at each boot.
  - Rebuilds an initramfs that is older than the module or its settings, for the running kernel and the next.
  - Never reboots, and never ends a process. Where only a reboot helps, it says so in RV(reboot_required).
extends_documentation_fragment:
  - gpunode.stack.attributes
options:
  state:
    description:
      - V(unloaded) stops persistenced and the fabric manager, and unloads the driver and what depends on it. It
        changes no file, and reads no other option.
      - If anything else uses the driver, that fails with each user's process, unit or pod, and changes nothing.
    type: str
    choices: [present, unloaded]
    default: present
  load:
    description: Also unload rivals and load the modules now. Never where there is no GPU or no running systemd.
    type: bool
    default: true
  replace_loaded:
    description: Reload the driver if the installed one or O(options) differ from what is loaded, and only
      nvidia-persistenced and the fabric manager use it. Those are started again, and the modules that depend on the
      driver, such as C(nvidia_fs), are loaded again.
    type: bool
    default: false
  options:
    description: Options by module, for C(nvidia), C(nvidia_uvm), C(nvidia_modeset), C(nvidia_drm) and
      C(nvidia_peermem). They replace those that were given before. Left out, those stay.
    type: dict
  peermem:
    description: Whether C(nvidia_peermem), for GPUDirect RDMA, is loaded at each boot. V(true) also loads it now.
      Left out, that stays as it is.
    type: bool
  managed:
    description: V(false) is for a driver that came with the image. It has to be there, and gets no block list.
    type: bool
    default: true
"""

EXAMPLES = r"""
- name: Load the driver
  gpunode.stack.kernel_modules:
  register: modules

- name: Let every user read performance counters, and turn on GPUDirect RDMA
  gpunode.stack.kernel_modules:
    options:
      nvidia:
        NVreg_RestrictProfilingToAdminUsers: 0
    peermem: true
"""

RETURN = r"""
steps:
  description: What was done, or in check mode would be.
  returned: success
  type: list
  elements: str
reboot_required:
  description: Whether the installed driver can only be loaded by a reboot. Read from the kernel on each run.
  returned: success
  type: bool
reboot_reason:
  description: Why, or empty.
  returned: success
  type: str
next_boot_problem:
  description: Why the GPUs would not work after a reboot, or empty. Do not reboot while there is one.
  returned: success
  type: str
"""

from ..module_utils._components import table
from ..module_utils._components.modules.row import Modules
from ..module_utils._stack.module import run_row

if __name__ == "__main__":
    run_row(Modules(), table.ROWS)
