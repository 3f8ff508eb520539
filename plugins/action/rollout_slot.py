"""The controller's half of rollout_slot, which is all of it."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from ..module_utils._base.errors import GpuNodeError
from ..module_utils._base.plan import Plan, Step
from ..plugin_utils._action import progress
from ..plugin_utils._action.action import PlannedAction
from ..plugin_utils._budget import ledger, rollout
from ..plugin_utils._kube import api, nodes

_STATES = ["joined", "held", "renewed", "released", "finished"]


class ActionModule(PlannedAction):
    argument_spec: ClassVar[dict[str, Any]] = {
        **api.OPTIONS,
        "name": {"type": "str"},
        "state": {"type": "str", "choices": _STATES, "default": "held"},
        "target": {"type": "raw"},
        "budget": {"type": "str", "default": "1"},
        "canary": {"type": "int", "default": 1},
        "max_failures": {"type": "int", "default": 1},
        "clear_halt": {"type": "bool", "default": False},
        "selector": {"type": "str"},
        "topology": {"type": "str"},
        "pool": {"type": "str", "default": "default"},
        "namespace": {"type": "str", "default": "kube-system"},
        "phase": {"type": "str"},
        "duration": {"type": "int", "default": 3900},
        "outcome": {"type": "str", "choices": list(rollout.OUTCOMES), "default": "done"},
        "reason": {"type": "str"},
        "timeout": {"type": "int", "default": 600},
        "takeover_after": {"type": "int", "default": 60},
        "rollout": {"type": "str"},
    }
    _requires_connection = False

    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        self._refusal = ""
        return super().run(tmp, task_vars) | {"refusal": self._refusal}

    def make_plan(self, params: Mapping[str, Any]) -> Plan:
        """Deciding and writing are one compare-and-swap, so the step has been taken by the time that it is known."""
        state, name = params["state"], params["name"]
        if state != "finished":
            if not name:
                raise GpuNodeError(f"State {state} is about one Node. Give its name.")
            nodes.path_of(name)
        settings = rollout.Settings.of(params, self.task_vars)
        ours = rollout.Rollout(api.connect(params), settings, progress.show, check_mode=self._task.check_mode)
        phase, duration = params["phase"] or "", params["duration"]
        calls: dict[str, tuple[Callable[[], dict[str, Any]], str]] = {
            "joined": (lambda: ours.join(name), ""),
            "held": (lambda: ours.hold(name, phase or "start", duration), f"take a slot for Node {name}"),
            "renewed": (lambda: ours.renew(name, phase, duration), ""),
            "released": (
                lambda: ours.release(name, params["outcome"], params["reason"] or ""),
                f"release the slot for Node {name}",
            ),
            "finished": (ours.finish, ""),
        }
        call, summary = calls[state]
        try:
            facts = call()
        except ledger.Refusal as refusal:
            self._refusal = refusal.kind
            raise
        summary = "clear the halt" if facts.get("cleared_halt") else summary
        return Plan([Step(summary, lambda: None)] if summary else [], facts)
