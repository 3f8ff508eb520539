#!/usr/bin/python
# GNU General Public License v3.0 or later (see LICENSE)
"""The node's half of healing."""

from __future__ import annotations

DOCUMENTATION = r"""
module: _heal_node
short_description: Private helper of the heal playbook
description:
  - Stores and makes remedies on the node for C(gpunode.stack.heal). Use that. This interface changes without notice.
author: The gpunode.stack contributors
options: {}
"""

EXAMPLES = r"""
# Not for use in playbooks.
"""

from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._base.errors import GpuNodeError
from ..module_utils._stack.attempt import explain
from ..module_utils._stack.healing.operations import OPERATIONS, READERS, perform

ARGUMENTS: dict[str, Any] = {
    "operation": {"type": "str", "required": True, "choices": list(OPERATIONS)},
    "attempt": {"type": "dict"},
    **{name: {"type": "list", "elements": "str", "default": []} for name in ("gpus", "stop_services")},
    **{name: {"type": "str", "default": ""} for name in ("holder", "cloud_condition", "result", "error")},
    **{name: {"type": "int"} for name in ("duration", "window", "reboot_timeout")},
    **{name: {"type": "bool", "default": False} for name in ("restart_plugin", "is_fit")},
}


def main() -> None:
    module = AnsibleModule(argument_spec=ARGUMENTS, supports_check_mode=True)
    if module.check_mode and module.params["operation"] not in READERS:
        module.fail_json(msg=f"Only the operations {' and '.join(READERS)} run in check mode.")
    try:
        reply = perform(module.params)
    except (GpuNodeError, OSError) as error:
        module.fail_json(msg=explain(error))
    module.exit_json(changed=False, **reply)


if __name__ == "__main__":
    main()
