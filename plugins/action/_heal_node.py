"""The controller's half of healing."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar

from ..module_utils._base.errors import GpuNodeError
from ..module_utils._base.plan import Plan
from ..module_utils._stack.healing import replacement
from ..module_utils._stack.upgrade import request
from ..plugin_utils._action import progress
from ..plugin_utils._budget import ledger, rollout
from ..plugin_utils._kube import api, nodes
from ..plugin_utils._kube.nodes import Member
from ..plugin_utils._maintenance import approach, breaker, heal_policy, preparation, settings
from ..plugin_utils._maintenance.action import MaintenanceAction, done, planned_for, without_none
from ..plugin_utils._maintenance.heal import Heal, HealResult
from ..plugin_utils._maintenance.result import GOOD, Outcome
from ..plugin_utils._maintenance.roll import Roll
from ..plugin_utils._maintenance.settings import Settings
from ..plugin_utils._maintenance.visit import Visit
from .node_check import ActionModule as NodeCheck


class ActionModule(MaintenanceAction):
    job_name = "heal"
    argument_spec: ClassVar[dict[str, Any]] = {
        **settings.SHARED_OPTIONS,
        "node_name": {"type": "str"},
        "is_interrupted": {"type": "bool", "default": False},
        "gpu_count": {"type": "int"},
        "found_unfit": {"type": "int", "default": 0},
        "stop_services": request.OPTIONS["stop_services"],
        "policy": {"type": "dict", "options": heal_policy.OPTIONS, "apply_defaults": True},
        "check": {"type": "dict", "options": NodeCheck.argument_spec, "apply_defaults": True},
    }

    def _settings_of(self, params: Mapping[str, Any]) -> Settings:
        request.check_services(params["stop_services"])
        self._policy = heal_policy.Policy.of(params["policy"])
        return heal_policy.settings_of(params)

    def _is_worth_waiting_for(self, slot: ledger.Slot) -> bool:
        return slot.host == self._name and slot.target == ledger.HEALING and slot.until > time.time()

    def _prepare(self) -> Plan:
        survey = self._host.survey("plan")
        if not survey.node["joined"]:
            return self._told(HealResult(Outcome.SKIPPED, message="It has not joined a cluster."), {})
        try:
            member = preparation.connect(self._params, survey)
        except nodes.NoClusterError as reason:
            raise GpuNodeError(
                f"{self._name} could not be drained, because {reason}. It was left as it is. "
                "Set gpunode_kubeconfig, then run gpunode.stack.heal again."
            ) from None
        visit, result, job = self._job(member, str, is_dry=True)
        slot = self._ledger(member.api).slots.get(member.name)
        # Whoever has the slot may be resetting a GPU, and a look would be in the way.
        if slot and slot.target == ledger.HEALING:
            result.outcome, result.interrupted = Outcome.PLANNED, True
        else:
            self._plan(member, result, job)
        self._say("\n    ".join(result.plan_lines()))
        is_due = result.outcome is Outcome.PLANNED or result.interrupted
        plan = self._told(result, {**visit.check, "remedies": job.history or None}, is_due=is_due)
        is_unfit = not (visit.check.get("fit", True) or replacement.standing(member.node))
        return Plan(plan.steps, {**plan.facts, "is_unfit": is_unfit, "planned_for": planned_for(member)})

    def _plan(self, member: Member, result: HealResult, job: Heal) -> None:
        work = job.stage()
        result.interrupted, result.message = work.is_halfway or work.has_leftovers, work.refusal
        if work.refusal:
            result.outcome = work.left_as or Outcome.BLOCKED
        elif work.changes or result.interrupted:
            found = job.approach()
            refusals = [*found.refusals, *found.obstacles, *approach.missing_permissions(member, self._settings)]
            result.outcome = Outcome.BLOCKED if refusals else Outcome.PLANNED
            result.remedies, result.pods = [job.step] if job.step else [], found.pods
            result.blockers, result.message = [*refusals, *found.delays], " ".join(refusals or found.notes)

    def _roll(self) -> Plan:
        member = self._planned_member()
        limit, selector = self._policy.max_sick, self._params["rollout"]["selector"]
        ask_breaker = partial(breaker.objection, member, selector, limit, self._params["found_unfit"])
        visit, result, job = self._job(member, ask_breaker, is_dry=self.is_dry)
        # An interrupted node is brought back all the same, and gets no further remedy.
        if not self._params["is_interrupted"] and (tripped := ask_breaker()):
            self._say(tripped)
            result.outcome, result.message = Outcome.HALTED, tripped
            return self._told(result, {})
        if self.is_dry:
            return Plan(facts={"is_due": False, "is_good": True})
        Roll(visit, job).run(self._count_in)
        return self._told(result, {**self._with_versions(visit.check), "remedies": job.history or None})

    def _finish(self) -> Plan:
        """On a fit fleet, no Lease is made, and that of an upgrade is not touched."""
        cluster = self._cluster()
        controllers = self._ledger(cluster).controllers
        has_dead = any(ledger.HEALING in each.targets and not each.process.is_alive() for each in controllers.values())
        if has_dead or self._controller.id in controllers:
            self._rollout(cluster, is_dry=self.is_dry).finish()
        return Plan()

    def _job(self, member: Member, ask_breaker: Callable[[], str], *, is_dry: bool) -> tuple[Visit, HealResult, Heal]:
        result = HealResult()
        budget = self._rollout(member.api, is_dry=is_dry)
        visit = Visit(self._host, member, budget, self._settings, progress.show, result)
        return visit, result, Heal(visit, result, self._policy, ask_breaker, self._repair)

    def _rollout(self, cluster: api.Api, *, is_dry: bool) -> rollout.Rollout:
        return self._rollout_of(cluster, is_dry=is_dry, target=ledger.HEALING, canary=0, clear_halt=False)

    def _told(self, result: HealResult, check: Mapping[str, Any], *, is_due: bool = False) -> Plan:
        is_good = result.outcome in (*GOOD, Outcome.SKIPPED) or is_due or self.is_dry
        has_asked = result.outcome is Outcome.AWAITS_REPLACEMENT and "replace" in result.remedies
        facts = {
            "result": result.facts(),
            "check": without_none(dict(check)),
            "is_due": is_due,
            "is_good": is_good,
            "evidence": str(replacement.EVIDENCE) if has_asked else "",
        }
        is_change = is_due or result.outcome is Outcome.HEALED or (result.remedies and self._params["phase"] == "roll")
        return Plan(done((result.change or "end an earlier run's pause") if is_change else ""), facts)

    def _repair(self) -> None:
        cluster = without_none({name: self._params[name] for name in api.OPTIONS})
        with self._linked(self._settings.install, f"The repair of {self._name}"):
            self.run_action("gpunode.stack.node_repair", timeout=self._params["check"]["timeout"], **cluster)

    def call(self, operation: str, **arguments: Any) -> dict[str, Any]:
        given = without_none({**arguments, "stop_services": self._params["stop_services"]})
        if "holder" in given:
            given["holder"] = f"{ledger.HEALING} ({self._controller.id})"
        with self._in_step(operation):
            return self.on_node("_heal_node", operation=operation, **given)
