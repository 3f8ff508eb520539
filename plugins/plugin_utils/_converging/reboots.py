"""A reboot that bootstrap finds due. Only a node that serves no cluster gets one, and only with consent."""

from collections.abc import Callable, Mapping
from typing import Any

from ...module_utils._base.errors import GpuNodeError
from ...module_utils._components.component import Result
from .._action.action import PlannedAction

OPTIONS: dict[str, Any] = {
    "reboot_ok": {"type": "bool", "default": False},
    "reboot_timeout": {"type": "int", "default": 1800},
    "caller_reboots": {"type": "bool", "default": False},
}
# SSH answers while the boot units still hold the runtime back.
_IS_UP = "sh -c '! systemctl list-jobs | grep -q gpunode-'"


class Reboots:
    def __init__(self, action: PlannedAction, params: Mapping[str, Any], say: Callable[[str], object]) -> None:
        self._action, self._params, self._say = action, params, say
        self.are_allowed = params["reboot_ok"] and not params["node"]["joined"]

    def make(self, results: Mapping[str, Result], name: str, notes: list[str]) -> bool:
        """For the row `name`. If it makes none, it adds a note that says what to do."""
        reason, problem = results[name]["reboot_reason"], results.get("modules", {}).get("next_boot_problem", "")
        if self._action.is_dry and results.get("driver", {}).get("steps"):
            problem = ""  # the module is still to be built
        if self.are_allowed and not problem:
            timeout = self._params["reboot_timeout"]
            self._say(f"{'would reboot' if self._action.is_dry else 'rebooting'}, because {reason}")
            options = {"msg": f"gpunode.stack: {reason}", "reboot_timeout": timeout, "test_command": _IS_UP}
            with self._action.waiting_for("the node to come back from its reboot"):
                self._action.run_action("ansible.builtin.reboot", **options)
            self._action.forget_scratch()
            return True
        if self.are_allowed and name == "modules":  # the later rows would have no driver
            raise GpuNodeError(
                f"A reboot is due: {reason}. It was not made, because {problem.rstrip('.')}. The node runs as before, "
                "and its later parts are not set up. Fix that, then run gpunode.stack.bootstrap again."
            )
        if not self._params["caller_reboots"]:
            joined = self._params["node"]["joined"]
            way = (
                "Run gpunode.stack.upgrade, or drain and reboot the node"
                if joined
                else "Reboot, or set nvidia_driver_reboot_ok=true"
            )
            notes.append(
                f"A reboot is due: {reason}. {way}, then run again. {problem and f'Not yet, because {problem}'}".strip()
            )
        return False
