"""The controller's half of _converge. Each task registers its result, and hands it to the next as `earlier`."""

from collections.abc import Mapping
from typing import Any, ClassVar

from ansible.utils.display import Display

from ..module_utils._agent.row import ROWS
from ..module_utils._base.plan import Plan
from ..plugin_utils._action import progress
from ..plugin_utils._components.table import HALVES
from ..plugin_utils._converging import reboots
from ..plugin_utils._converging.walk import Stage, Walk
from ..plugin_utils._kube import api
from ..plugin_utils._toml.action import RuntimeAction

# The node validates the options of its own rows.
_WANTED = {row.name: {"type": "dict"} for row in ROWS} | {
    name: {"type": "dict", "options": half.options} for name, half in HALVES.items()
}


class ActionModule(RuntimeAction):
    argument_spec: ClassVar[dict[str, Any]] = {
        **api.OPTIONS,
        **reboots.OPTIONS,
        "stage": {"type": "str", "choices": [stage.value for stage in Stage], "required": True},
        "wanted": {"type": "dict", "options": _WANTED, "required": True},
        "node": {"type": "dict", "required": True},
        "live": {"type": "bool", "default": True},
        "earlier": {"type": "dict", "default": {}},
    }
    _walk: Walk | None = None

    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        # A role gives null for a row that it leaves alone, and for an option that the operator has not set.
        self._named = self._task.args["wanted"]
        self._task.args["wanted"] = {
            name: {key: value for key, value in options.items() if value is not None}
            for name, options in self._named.items()
            if options is not None
        }
        result = super().run(tmp, task_vars)
        if self._walk is None:
            return result
        walk, outcome = self._walk, self._walk.outcome
        for warning in outcome.warnings:
            Display().warning(self.printable(warning))
        for_later = {"changed_rows": walk.changed_rows, "forecast": walk.forecast, "done": walk.done}
        return result | {
            "changed": bool(outcome.steps),
            "steps": outcome.steps,
            "diff": outcome.diff if self.shows_diff else [],
            "notes": outcome.notes,
            "failed_row": outcome.failed_row,
            "awaits_restart": outcome.awaits_restart,
            **({} if result.get("failed") else for_later),
        }

    def make_plan(self, params: Mapping[str, Any]) -> Plan:
        """Each row is planned only once those before it are applied."""
        self._walk = Walk(
            self, {**params, "named": self._named, "only_checks": self.task_vars["ansible_check_mode"]}, self._say
        )
        self._walk.run()
        return Plan()

    def _say(self, text: str) -> None:
        progress.show(f"{self.host_name}: {text}")
