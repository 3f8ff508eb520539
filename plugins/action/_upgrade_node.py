"""The controller's half of the upgrade."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

from ..module_utils._base.errors import GpuNodeError
from ..module_utils._base.plan import Plan
from ..module_utils._stack.upgrade import request
from ..module_utils._stack.upgrade.replies import Survey
from ..plugin_utils._action import progress
from ..plugin_utils._budget import rollout
from ..plugin_utils._budget.ledger import Refusal
from ..plugin_utils._components.toolkit_config import access_plan
from ..plugin_utils._kube import api, nodes
from ..plugin_utils._maintenance import preparation, settings
from ..plugin_utils._maintenance.action import MaintenanceAction, done, planned_for, without_none
from ..plugin_utils._maintenance.result import GOOD, Outcome, Result
from ..plugin_utils._maintenance.roll import Roll
from ..plugin_utils._maintenance.settings import Settings
from ..plugin_utils._maintenance.upgrade import Upgrade
from ..plugin_utils._maintenance.visit import Visit
from .node_check import ActionModule as NodeCheck


class ActionModule(MaintenanceAction):
    job_name = "upgrade"
    argument_spec: ClassVar[dict[str, Any]] = {
        **settings.OPTIONS,
        "node_name": {"type": "str"},
        "access": {"type": "dict", "options": access_plan.OPTIONS},
        "check": {"type": "dict", "options": NodeCheck.argument_spec, "apply_defaults": True},
    }

    def _settings_of(self, params: Mapping[str, Any]) -> Settings:
        return Settings.of(params)

    def _prepare(self) -> Plan:
        survey = self._host.survey("plan")
        try:
            member = preparation.connect(self._params, survey)
        except nodes.NoClusterError as reason:
            if survey.node["joined"] or survey.changes or survey.refusal:
                blockers = [survey.refusal or f"It cannot be drained, because {reason}."]
                return self._planned(
                    Result(Outcome.BLOCKED, changes=survey.changes, blockers=blockers), blockers, survey
                )
            return self._planned(Result(), [], survey)
        has_slot, refused = False, []
        try:
            has_slot = self._rollout(member.api).join(member.name)["interrupted"]
        except Refusal as refusal:
            refused = [str(refusal)]
        except api.ApiError as error:
            if error.status != 403:  # the plan names every permission that is missing
                raise
        result, refusals = preparation.plan(member, survey, self._settings, has_slot=has_slot)
        if refused and result.outcome is not Outcome.UNCHANGED:
            result.outcome = Outcome.HALTED
            result.blockers, refusals = [*refused, *result.blockers], [*refused, *refusals]
        plan = self._planned(result, refusals, survey)
        if result.outcome is Outcome.PLANNED and not self.is_dry:
            refusal_now = preparation.stage(self._host, survey, self._say)
            if refusal_now:
                raise GpuNodeError(refusal_now)
        return replace(plan, facts={**plan.facts, "planned_for": planned_for(member)})

    def _planned(self, result: Result, refusals: list[str], survey: Survey) -> Plan:
        self._say("\n    ".join(result.plan_lines()))
        result.message = " ".join(refusals) or result.message
        # Even a node that cannot go on may hold a cordon and a slot of ours.
        is_due = result.outcome is Outcome.PLANNED or (result.outcome is Outcome.BLOCKED and result.interrupted)
        if self.is_dry and result.blockers and result.outcome is Outcome.PLANNED:
            result.outcome = Outcome.BLOCKED
        is_good = result.outcome in GOOD or is_due or self.is_dry
        facts = {"result": result.facts(), "is_due": is_due, "is_good": is_good}
        return Plan(
            done(result.change if is_due else ""),
            {**facts, "check": {"versions": survey.versions}},
            [*survey.warnings, *self._access.warnings],
        )

    def _roll(self) -> Plan:
        if self.is_dry:
            raise GpuNodeError("The phase roll has no check mode. The phase prepare gives the plan.")
        member = self._planned_member()
        visit = Visit(self._host, member, self._rollout(member.api), self._settings, progress.show)
        result = Roll(visit, Upgrade(visit)).run(self._count_in)
        check = self._with_versions(visit.check)
        facts = {"result": result.facts(), "is_due": False, "is_good": result.outcome in GOOD, "check": check}
        return Plan(done(result.change if result.outcome == result.outcome_when_done else ""), facts)

    def _finish(self) -> Plan:
        ended = self._rollout(self._cluster()).finish()
        advice = "The rollout is halted: {}. Fix the cause, then run gpunode.stack.upgrade -e gpunode_clear_halt=true."
        return Plan(warnings=[advice.format(ended["halted"].rstrip("."))] if ended["halted"] else [])

    def _rollout(self, cluster: api.Api) -> rollout.Rollout:
        return self._rollout_of(cluster, is_dry=self.is_dry, target=request.target(self._params["request"]))

    @cached_property
    def _access(self) -> Plan:
        """It holds the toolkit's config, so it is drafted in each phase, and is in no task's result or arguments."""
        given = self._params["access"]
        if given is None:
            return Plan(facts={"change": {}})
        return access_plan.for_upgrade(*access_plan.parse(self, given))

    def call(self, operation: str, **arguments: Any) -> dict[str, Any]:
        holder = f"{self._settings.namespace}/{self._settings.pool}/"  # any run of this rollout
        given = without_none({"gpu_count": self._params["gpu_count"], "holder": holder, **arguments})
        with self._in_step(operation):
            drafted = self._access.facts["change"]
            wanted = {**without_none(self._params["request"]), "gpu_access": drafted}
            with self.unlogged() if drafted else nullcontext():
                return self.on_node("_upgrade_node", operation=operation, request=wanted, **given)
