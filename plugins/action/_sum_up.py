"""The controller's half of _sum_up, which is all of it."""

from collections.abc import Mapping
from typing import Any, ClassVar

from ..module_utils._base.plan import Plan
from ..plugin_utils._action.action import PlannedAction
from ..plugin_utils._report import summary
from ..plugin_utils._report.fleet import in_natural_order


class ActionModule(PlannedAction):
    argument_spec: ClassVar[dict[str, Any]] = {
        "playbook": {"type": "str", "required": True, "choices": ["bootstrap", "remove"]},
        # After a failure, the run ends only if no host is left. After a halt, it always does.
        "after": {"type": "str", "required": True, "choices": ["all", "failure", "halt"]},
    }
    _requires_connection = False

    def make_plan(self, params: Mapping[str, Any]) -> Plan:
        playbook, after, hostvars = params["playbook"], params["after"], self.task_vars["hostvars"]
        # A play in batches has only some of the run's hosts.
        names = hostvars if after == "halt" else self.task_vars["ansible_play_hosts_all"]
        facts = {name: hostvars[name] for name in in_natural_order(list(names))}
        live = set(self.task_vars["ansible_play_hosts"])
        if after == "halt":
            facts = {name: known for name, known in facts.items() if "__gpunode_stopped" in known}
            live = set(facts)
        elif after == "failure":
            # One without GPUs has left this play, and is back in the next.
            live |= {name for name, known in facts.items() if known.get("__gpunode_selected") is False}
            if not all(facts[name].get("__gpunode_stopped") for name in live):
                return Plan(facts={"lines": []})
        is_dry = bool(self.task_vars["ansible_check_mode"])
        endings = [
            summary.read(name, known, playbook=playbook, in_play=name in live, is_halted=after == "halt", is_dry=is_dry)
            for name, known in facts.items()
        ]
        return Plan(facts={"lines": summary.lines(playbook, endings, is_dry=is_dry)})
