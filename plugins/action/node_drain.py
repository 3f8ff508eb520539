"""The controller's half of node_drain, which is all of it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar

from ..module_utils._base.errors import GpuNodeError
from ..module_utils._base.plan import Plan, Step
from ..module_utils._kubelet import cordon
from ..plugin_utils._action import progress
from ..plugin_utils._action.action import PlannedAction
from ..plugin_utils._drain import drain
from ..plugin_utils._kube import api, cordons, nodes

_FIRST_CONTACT_SECONDS = 60  # a server that has never answered may just have the wrong address


class ActionModule(PlannedAction):
    argument_spec: ClassVar[dict[str, Any]] = {
        **api.OPTIONS,
        "name": {"type": "str"},
        "node": {"type": "dict"},
        "state": {"type": "str", "choices": ["drained", "cordoned", "uncordoned"], "default": "drained"},
        "owner": {"type": "str", "choices": ["drain", "upgrade"], "default": "drain"},
        "timeout": {"type": "int", "default": 300},
        "pods": {"type": "str", "choices": ["all", "gpu"], "default": "all"},
        "gpu_resources": {"type": "list", "elements": "str", "default": []},
        "force": {"type": "bool", "default": False},
        "delete_emptydir_data": {"type": "bool", "default": False},
        "grace_period": {"type": "int"},
        "skip_terminating_after": {"type": "int"},
        "wait_for": {"type": "list", "elements": "str", "default": []},
        "wait_for_jobs": {"type": "bool", "default": True},
        "wait_for_protected": {"type": "bool", "default": True},
        "wait_timeout": {"type": "int", "default": 3600},
        "concurrency": {"type": "int", "default": 16},
        "uncordon_on_failure": {"type": "bool", "default": True},
    }
    _requires_connection = False

    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        self._facts: dict[str, Any] = drain.Report().facts()
        result = super().run(tmp, task_vars)
        return {**self._facts, **result, "changed": result["changed"] or bool(self._facts.get("changed"))}

    def make_plan(self, params: Mapping[str, Any]) -> Plan:
        self._facts["drainable"] = False
        options = drain.Options.of(params)
        member = _member(params, options)
        self._note(member)
        if params["state"] == "drained":
            return self._drain_plan(member, options)
        del self._facts["drainable"]
        if params["state"] == "cordoned":
            return Plan(self._cordon_steps(member, options.owner))
        return self._uncordon_plan(member, options.owner)

    def _note(self, member: nodes.Member, expected: str | None = None) -> None:
        holder = cordons.holder(member.node) if expected is None else expected
        self._facts |= {"name": member.name, "cordoned": bool(holder), "cordoned_by": holder}

    def _apply(self, change: Callable[[nodes.Member, str], bool], member: nodes.Member, by: str) -> None:
        with self._noting(member, by):
            change(member, by)

    @contextmanager
    def _noting(self, member: nodes.Member, by: str) -> Iterator[None]:
        """Also after a failure, the result says what has become of the cordon."""
        before, holder = cordons.holder(member.node), None
        try:
            yield
        except cordons.UnconfirmedError:
            holder, self._facts["changed"] = before or by, True
            raise
        except (cordons.NodeDeletedError, drain.DeletedError):
            holder = ""
            raise
        finally:
            self._note(member, holder)
            if self._facts["pods"] or self._facts["cordoned_by"] != before:
                self._facts["changed"] = True

    def _cordon_steps(self, member: nodes.Member, by: str) -> list[Step]:
        if not cordon.cordon_patch(member.node, by):
            return []
        holder = cordons.holder(member.node)
        self._note(member, (holder or by) if self._task.check_mode else None)
        summary = f"keep autoscalers off Node {member.name}" if holder else f"cordon Node {member.name}"
        return [Step(summary, partial(self._apply, cordons.cordon, member, by))]

    def _uncordon_plan(self, member: nodes.Member, by: str) -> Plan:
        patch, holder = cordon.uncordon_patch(member.node, by), cordons.holder(member.node)
        lifts = bool(patch and patch["spec"])
        warnings = []
        if holder and not lifts:
            whose = {by: f"it has the annotation {cordon.KEEP}", "other": "someone else cordoned it"}
            warnings.append(f"Node {member.name} stays cordoned: {whose.get(holder, f'the {holder} cordoned it')}.")
        if patch is None:
            return Plan(warnings=warnings)
        if self._task.check_mode:
            self._note(member, "" if lifts else "other" if holder == by else holder)
        summary = f"uncordon Node {member.name}" if lifts else f"give up the claim to Node {member.name}'s cordon"
        return Plan([Step(summary, partial(self._apply, cordons.uncordon, member, by))], warnings=warnings)

    def _drain_plan(self, member: nodes.Member, options: drain.Options) -> Plan:
        """Pods come and go while a drain runs, so a real run's steps are known only afterwards."""
        steps = [step.summary for step in self._cordon_steps(member, options.owner)]
        report = drain.forecast(member, options) if self._task.check_mode else self._drain(member, options)
        self._facts |= report.facts()
        steps += [f"wait for pod {name} to finish" for name in report.waited_for]
        steps += [f"evict pod {name}" for name in report.pods]
        warnings = [f"In the way of a drain of Node {member.name}: {blocker}" for blocker in report.blockers]
        return Plan([Step(summary, lambda: None) for summary in steps], warnings=warnings)

    def _drain(self, member: nodes.Member, options: drain.Options) -> drain.Report:
        with self._noting(member, options.owner):
            try:
                return drain.run(member, options, progress.show)
            except drain.DrainError as error:
                self._facts |= {**error.report.facts(), "drainable": False, "changed": bool(error.report.evicted)}
                raise


def _member(params: Mapping[str, Any], options: drain.Options) -> nodes.Member:
    name, node = params["name"], params["node"]
    if bool(name) == bool(node):
        raise GpuNodeError("Say which Node is meant with either name, or node as node_info returns it.")
    if node and "identity" not in node:
        raise GpuNodeError("node does not say which machine this is. Give it the `node` that node_info returns.")
    cluster = api.connect(params)
    first = cluster.patient(min(options.timeout, _FIRST_CONTACT_SECONDS))
    found = nodes.named(first, name).node if name else nodes.find(first, node["identity"])
    return nodes.Member(cluster.patient(options.timeout), found)
