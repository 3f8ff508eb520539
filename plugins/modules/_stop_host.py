#!/usr/bin/python
# GNU General Public License v3.0 or later (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
module: _stop_host
short_description: Private to the playbooks; fail a host, or mark it as unreachable
version_added: 0.3.0
author: The gpunode.stack contributors
description:
  - A playbook ends once all of its hosts have failed, so failures are held back until the report is written.
    This then gives each its effect on the recap and the exit status.
options:
  msg:
    description: What had gone wrong.
    type: str
  unreachable:
    description: Whether that was the connection.
    type: bool
"""

EXAMPLES = r"""
- name: Fail after the report
  gpunode.stack._stop_host:
    msg: gpu1 is not fit
"""

RETURN = r"""
"""
