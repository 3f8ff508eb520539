#!/usr/bin/python
# GNU General Public License v3.0 or later (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
module: nvidia_repository
short_description: Add the signed repository of the NVIDIA driver or container toolkit
version_added: 0.1.0
author: The gpunode.stack contributors
description:
  - Trusts one key, chosen by fingerprint. Writes nothing until apt or dnf has read the repository.
  - An entry that someone else made for the same URL is used as it is.
  - Parts of the distribution's archive that the driver needs, such as C(contrib), are turned on at the mirrors that the
    node already uses.
extends_documentation_fragment:
  - gpunode.stack.attributes
  - gpunode.stack.shared.source
options:
  name:
    description: Which repository.
    type: str
    choices: [driver, toolkit]
    required: true
  url:
    description:
      - URL of a mirror. For the driver, the directory that has C(InRelease) or C(repodata). For the toolkit,
        the one that has C(gpgkey) and C(stable).
    type: str
  key_url:
    description: URL of the signing key. Defaults to where NVIDIA keeps it, under O(url).
    type: str
  key_fingerprint:
    description: Fingerprint of the signing key. Defaults to NVIDIA's.
    type: str
  proxy:
    description:
      - An HTTP proxy for this repository alone, as V(http://HOST:PORT) or V(http://USER:PASSWORD@HOST:PORT).
        Left out, the package manager's own is used.
      - It is kept on the node. With a password, only root can read that file, and it has no diff.
    type: str
  directory:
    description:
      - A directory of packages on the node, with an index from C(dpkg-scanpackages) or C(createrepo_c), to use in place
        of the repository.
      - No key checks them, so nobody but root may be able to change it.
    type: str
  lock_timeout:
    description: Seconds to wait for another process to finish refreshing the package lists.
    type: int
    default: 300
"""

EXAMPLES = r"""
- name: Take the driver from NVIDIA
  gpunode.stack.nvidia_repository:
    name: driver

- name: Take the toolkit from a mirror
  gpunode.stack.nvidia_repository:
    name: toolkit
    url: https://mirror.example.com/libnvidia-container
"""

RETURN = r"""
steps:
  description: What was done, or in check mode would be.
  returned: success
  type: list
  elements: str
url:
  description: The repository's URL, or null for the distribution's own archive.
  returned: success
  type: str
"""

from contextlib import ExitStack

from ..module_utils._base.plan import Plan
from ..module_utils._components.component import Walk
from ..module_utils._components.driver.row import DriverRepository
from ..module_utils._components.toolkit.row import ToolkitRepository
from ..module_utils._stack.module import Params, run_module

ROWS = {"driver": DriverRepository(), "toolkit": ToolkitRepository()}
ARGUMENTS = {"name": {"type": "str", "choices": list(ROWS), "required": True}, **ROWS["driver"].options()}


def make_plan(params: Params, stack: ExitStack) -> Plan:
    return ROWS[params["name"]].plan(Walk((), stack), params)


if __name__ == "__main__":
    run_module(ARGUMENTS, make_plan)
