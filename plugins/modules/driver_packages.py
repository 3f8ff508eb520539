#!/usr/bin/python
# GNU General Public License v3.0 or later (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
module: driver_packages
short_description: Install and hold one consistent set of NVIDIA driver packages
version_added: 0.1.0
author: The gpunode.stack contributors
description:
  - Installs the kernel module, libraries and tools for a machine with no display, all at one version, and holds them.
  - Makes sure that the running kernel and the one that boots next have the module, and that later kernels come with
    their headers or their precompiled module.
  - Loads nothing, and needs no GPU, so it also works in a chroot or an image builder.
extends_documentation_fragment:
  - gpunode.stack.attributes
  - gpunode.stack.shared.source
  - gpunode.stack.shared.packages
options:
  version:
    description:
      - A branch (V(580)) or a release (V(580.95.05)). Quote one that has a single dot, or YAML reads it as a number.
      - An installed driver that fits is kept. Left out, any installed driver is kept, and a bare node gets the newest
        of branch 580, or else the newest that runs all of its GPUs.
    type: raw
  cuda:
    description: The oldest CUDA version that the driver has to run, such as V("12.8"). An installed driver that runs
      it is kept.
    type: raw
  flavour:
    description: Which kernel modules. V(auto) keeps the installed ones, and prefers open where every GPU takes them.
    type: str
    choices: [auto, open, proprietary]
    default: auto
  build:
    description:
      - Whether DKMS builds the module on the node, or it comes precompiled and signed.
      - V(auto) keeps what is installed. A bare node gets precompiled modules where the kernel wants signed ones, the
        source has them in the chosen flavour, and no O(signing_key) is given. Otherwise it gets DKMS.
    type: str
    choices: [auto, dkms, precompiled]
    default: auto
  fabric_manager:
    description:
      - Whether to install the fabric manager and NSCQ, at the driver's version. V(auto) does where the node has
        NVSwitches, and adds the subnet manager for NVLink 5.
      - V(always) is for image builds, and adds the subnet manager if the source has it.
      - V(never) installs none. One that is already there still moves with the driver.
    type: str
    choices: [auto, always, never]
    default: auto
  imex:
    description: Whether to install IMEX, at the driver's version. One that is there already moves with it anyway.
    type: bool
    default: false
  signing_key:
    description: Path on the node of the private key that DKMS is to sign the module with.
    type: str
  signing_certificate:
    description: Path on the node of that key's certificate.
    type: str
  state:
    description:
      - V(absent) lifts this module's holds and removes the NVIDIA packages that it added. DKMS, compilers and headers
        stay. It is refused while the driver is in use.
    type: str
    choices: [present, absent]
    default: present
  allow_downgrade:
    description: Allow replacing the installed driver by an older release.
    type: bool
    default: false
  replace_runfile:
    description: Replace a driver from NVIDIA's C(.run) installer. Its uninstaller is run, and its other libraries,
      programs and modules are moved to C(/var/backups/gpunode). A loaded driver also needs O(replace_loaded).
    type: bool
    default: false
  replace_loaded:
    description: Allow installing a driver other than the loaded one. New GPU processes then fail until it is
      reloaded, so it is still refused while anything but the driver's own daemons has a GPU open.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Install the newest driver of branch 580
  gpunode.stack.driver_packages:
    version: 580

- name: Install Debian's own driver
  gpunode.stack.driver_packages:
    source: distribution
    flavour: proprietary

- name: Install Ubuntu's signed modules
  gpunode.stack.driver_packages:
    build: precompiled
"""

RETURN = r"""
steps:
  description: What was done, or in check mode would be.
  returned: success
  type: list
  elements: str
version:
  description: The driver's version.
  returned: success
  type: str
flavour:
  description: V(open) or V(proprietary).
  returned: success
  type: str
source:
  description: V(nvidia) or V(distribution).
  returned: when O(state=present)
  type: str
build:
  description: V(dkms) or V(precompiled).
  returned: when O(state=present)
  type: str
fabric_manager:
  description: Whether the fabric manager is one of the packages asked for.
  returned: when O(state=present)
  type: bool
reason:
  description: Why this version and this flavour.
  returned: when O(state=present)
  type: str
packages:
  description: The packages that are held.
  returned: success
  type: list
  elements: str
kernels:
  description: The kernels that have the module.
  returned: success
  type: list
  elements: str
"""

from ..module_utils._components import table
from ..module_utils._components.driver.row import Driver
from ..module_utils._stack.module import run_row

ARGUMENTS = Driver().options()

if __name__ == "__main__":
    run_row(Driver(), table.ROWS)
