#!/usr/bin/python
# GNU General Public License v3.0 or later (see LICENSE)
"""The node's half of the upgrade."""

from __future__ import annotations

DOCUMENTATION = r"""
module: _upgrade_node
short_description: Private helper of the upgrade playbook
description:
  - Plans, stages and switches on the node for C(gpunode.stack.upgrade). Use that. This interface changes without
    notice.
author: The gpunode.stack contributors
options: {}
"""

EXAMPLES = r"""
# Not for use in playbooks.
"""

from contextlib import ExitStack
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._base.errors import GpuNodeError
from ..module_utils._stack.attempt import explain
from ..module_utils._stack.upgrade import request
from ..module_utils._stack.upgrade.operations import OPERATIONS, perform

ARGUMENTS: dict[str, Any] = {
    "operation": {"type": "str", "required": True, "choices": list(OPERATIONS)},
    "request": {"type": "dict", "options": request.OPTIONS, "apply_defaults": True},
    **{name: {"type": "str"} for name in ("holder", "outage", "cause", "ending")},
    **{name: {"type": "int"} for name in ("gpu_count", "duration", "patience")},
}


def main() -> None:
    module = AnsibleModule(argument_spec=ARGUMENTS, supports_check_mode=True)
    if module.check_mode and module.params["operation"] != "plan":
        module.fail_json(msg="Only the operation plan runs in check mode.")
    try:
        with ExitStack() as stack:
            reply = perform(module.params, stack, check_mode=module.check_mode)
    except (GpuNodeError, OSError) as error:
        module.fail_json(msg=explain(error))
    module.exit_json(changed=False, **reply)


if __name__ == "__main__":
    main()
