"""The first module of each run, and so the one for which Ansible looks for the node's Python."""

from typing import Any

from ansible.constants import config
from ansible.errors import AnsibleConnectionFailure
from ansible.plugins.action import normal

from ..plugin_utils._action import progress
from ..plugin_utils._action.action import as_lost


class ActionModule(normal.ActionModule):
    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> Any:
        variables = task_vars or {}
        _, origin = config.get_config_value_and_origin("INTERPRETER_PYTHON", variables=variables)
        if origin == "default":
            # Ansible would warn that it may find another Python one day. Our modules run the same on any that it takes.
            variables = {**variables, "ansible_python_interpreter": "auto_silent"}
        try:
            with progress.waiting(variables.get("inventory_hostname", ""), "the node's first answer"):
                return super().run(tmp, variables)  # type: ignore[no-untyped-call]
        except AnsibleConnectionFailure as error:
            return as_lost(error, variables)
