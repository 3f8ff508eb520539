"""The node's half of the modules that edit TOML on the controller."""

from __future__ import annotations

DOCUMENTATION = r"""
module: _runtime_node
short_description: Private helper of the runtime modules
description:
  - Reads, verifies and writes files on the node for M(gpunode.stack.containerd_runtime),
    M(gpunode.stack.crio_runtime) and M(gpunode.stack.toolkit_config). Use those. This interface changes without notice.
author: The gpunode.stack contributors
options: {}
"""

EXAMPLES = r"""
# Not for use in playbooks.
"""

import json
from contextlib import nullcontext

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._base.errors import GpuNodeError
from ..module_utils._stack import guard
from ..module_utils._stack.attempt import explain
from ..module_utils._stack.config_calls import OPERATIONS, READERS


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "operation": {"type": "str", "required": True, "choices": list(OPERATIONS)},
            # Ansible logs arguments to the journal, and a config can hold registry passwords.
            "request": {"type": "str", "required": True, "no_log": True},
        },
        supports_check_mode=True,
    )
    operation = module.params["operation"]
    only_reads = operation in READERS
    if module.check_mode and not only_reads:
        module.fail_json(msg=f"{operation} changes the node, so it cannot run in check mode.")
    try:
        # What the controller has read without the lock, a write compares again under it.
        with nullcontext() if only_reads else guard.permit(f"The step {operation}", configures=True):
            reply = OPERATIONS[operation](**json.loads(module.params["request"]))
    except (GpuNodeError, OSError) as error:
        module.fail_json(msg=explain(error))
    # As ASCII JSON, a file's bytes arrive unchanged even where they are not UTF-8.
    module.exit_json(changed=False, reply=json.dumps(reply))


if __name__ == "__main__":
    main()
