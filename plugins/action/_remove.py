"""The controller's half of _remove. It takes the halves in reverse, and then has the node take its rows."""

from collections.abc import Mapping
from typing import Any, ClassVar

from ansible.utils.display import Display

from ..module_utils._base.plan import Plan
from ..module_utils._components.table import ROWS
from ..module_utils._stack.removal import OPERATIONS
from ..plugin_utils._components.half import Leaving
from ..plugin_utils._components.table import HALVES
from ..plugin_utils._kube import api
from ..plugin_utils._toml.action import RuntimeAction

_HALVES = [HALVES[row.name] for row in reversed(ROWS) if row.name in HALVES]
_FOR_THE_NODE = ("operation", "live", "timeout", "lock_timeout")


class ActionModule(RuntimeAction):
    argument_spec: ClassVar[dict[str, Any]] = {
        **api.OPTIONS,
        "operation": {"type": "str", "required": True, "choices": list(OPERATIONS)},
        "node": {"type": "dict", "required": True},
        "wanted": {"type": "dict", "required": True},  # what bootstrap takes, by row
        "live": {"type": "bool", "default": True},
        "shared": {"type": "bool", "default": False},
        "withdrawn": {"type": "dict", "default": {}},  # the `rows` of the task before
        "timeout": {"type": "int", "required": True},
        "lock_timeout": {"type": "int", "required": True},
    }

    def make_plan(self, params: Mapping[str, Any]) -> Plan:
        """Each half is planned only once those before it are applied, since two edit the same file."""
        cluster = {name: params[name] for name in api.OPTIONS}
        site = Leaving(self, cluster, params["node"], params["wanted"], params["shared"], params["withdrawn"])
        arguments = {name: params[name] for name in _FOR_THE_NODE}
        if params["operation"] == "inspect":
            found = self.on_node("_remove", **arguments)["rows"]
            for half in _HALVES:
                half.require_removable(site, found[half.name])
            return Plan()
        results, rows = [], {}
        for half in _HALVES:
            plan = half.withdraw(site) if params["operation"] == "withdraw" else half.remove(site)
            self._warn(*plan.warnings)
            if not self.is_dry:
                with self.waiting_for(f"the {half.name.replace('_', ' ')} to be taken away"):
                    plan.apply()
            results.append(plan.result())
            rows[half.name] = plan.facts
        with self.waiting_for("the node to remove its services and packages"):
            reply = self.on_node("_remove", **arguments)
        self._warn(*reply["cautions"])
        steps, diff = ([each for result in (*results, reply) for each in result[key]] for key in ("steps", "diff"))
        told = {"changed": bool(steps), "steps": steps, "diff": diff if self.shows_diff else []}
        return Plan(facts={**told, "notes": reply["notes"], "rows": rows})

    def _warn(self, *warnings: str) -> None:
        for warning in warnings:
            Display().warning(self.printable(warning))
