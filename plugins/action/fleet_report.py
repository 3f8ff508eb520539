"""The controller's half of fleet_report, which is all of it."""

from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, ClassVar

from ..module_utils._base.errors import GpuNodeError
from ..module_utils._base.plan import Plan
from ..plugin_utils._action.action import PlannedAction
from ..plugin_utils._report import files, hosts, selection, terminal
from ..plugin_utils._report.fleet import Fleet, in_natural_order


class ActionModule(PlannedAction):
    argument_spec: ClassVar[dict[str, Any]] = {
        "playbook": {"type": "str", "default": "validate", "choices": ["validate", "upgrade", "heal"]},
        "directory": {"type": "path"},
        "filter": {"type": "str", "default": ""},
        "finished": {"type": "bool", "default": True},
    }
    _requires_connection = False

    def make_plan(self, params: Mapping[str, Any]) -> Plan:
        playbook, finished, expression = params["playbook"], params["finished"], params["filter"].strip()
        in_play, facts = set(self.task_vars["ansible_play_hosts"]), self.task_vars["hostvars"]
        everyone = [
            hosts.read(name, facts[name], playbook=playbook, in_play=name in in_play, finished=finished)
            for name in in_natural_order(self.task_vars["ansible_play_hosts_all"])
        ]
        warnings = []
        try:
            shown = selection.select(expression, everyone)
        except GpuNodeError as error:
            if not finished:
                raise
            # The work is done by now, and its report must not be lost.
            shown, expression, warnings = everyone, "", [f"The report shows every host. {error}"]
        fleet = Fleet(
            playbook=playbook,
            everyone=everyone,
            shown=shown if finished else everyone,
            time=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
            filter=expression if finished else "",
            check_mode=bool(self.task_vars.get("ansible_check_mode")),
            finished=finished,
            job=str(self.task_vars.get("awx_job_id") or self.task_vars.get("tower_job_id") or ""),
        )
        directory = Path(params["directory"]).absolute() if params["directory"] else None
        paths = files.paths(fleet, directory) if directory else {}
        closing = f"The whole report: {paths['html']}" if paths else "Set gpunode_report_dir for HTML, JSON and JUnit."
        return Plan(
            steps=files.plan(fleet, directory) if directory else [],
            facts={
                "ok": fleet.ok,
                "table": [*terminal.lines(fleet), "", closing, terminal.next_step(fleet)],
                "files": {kind: str(path) for kind, path in paths.items()},
                "stats": {f"gpunode_result_{fleet.name}": fleet.artifact()},
            },
            warnings=warnings,
        )
