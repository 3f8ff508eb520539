"""The controller's half of node_repair: the pods."""

from collections.abc import Mapping
from typing import Any, ClassVar

from ..module_utils._base.plan import Plan
from ..module_utils._stack.options import REPAIR_OPTIONS
from ..plugin_utils._action.action import PlannedAction
from ..plugin_utils._kube import api, nodes
from ..plugin_utils._validation import broken_pods


class ActionModule(PlannedAction):
    argument_spec: ClassVar[dict[str, Any]] = {**REPAIR_OPTIONS, **api.OPTIONS}

    def make_plan(self, params: Mapping[str, Any]) -> Plan:
        with self.waiting_for("the repairs on the node"):
            host = self.on_node("node_repair", timeout=params["timeout"])
        if host["held_by"]:
            warning = (
                f"Nothing was repaired on {self.host_name}, because {host['held_by']} is at work there. "
                "Run the playbook again after it."
            )
            return Plan(facts={"left": [], "held_by": host["held_by"]}, warnings=[warning])
        outcome, warnings = broken_pods.Outcome(), []
        try:
            if host["joined"]:
                member = nodes.connect(params, host["identity"])
                broken = broken_pods.find(member, host["lost_pods"], plugin_is_outdated=host["devices_changed"])
                with self.waiting_for("the broken pods to be replaced"):
                    outcome = broken_pods.replace(member, broken, timeout=params["timeout"], dry_run=self.is_dry)
        except nodes.NoClusterError as reason:
            warnings.append(f"No pod of {self.host_name} was looked at, because {reason}.")
        warnings += [f"Pod {entry['pod']} was left: {entry['reason']}" for entry in outcome.left]
        steps = [*host["steps"], *outcome.steps]
        diff = [{"prepared": f"* {step}\n"} for step in steps if self._task.diff]
        facts = {"changed": bool(steps), "steps": steps, "diff": diff, "left": outcome.left, "held_by": ""}
        return Plan(facts=facts, warnings=warnings)
