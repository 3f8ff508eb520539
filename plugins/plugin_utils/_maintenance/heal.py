"""Healing as a job: the first try is the finding's remedy, and each next one is a rung higher."""

import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ...module_utils._base.errors import GpuNodeError
from ...module_utils._kubelet import cordon
from ...module_utils._stack.healing import history, replacement
from ...module_utils._stack.healing.history import History, Try
from ...module_utils._stack.maintenance import HEALING
from ...module_utils._stack.upgrade.outage import Outage
from ...module_utils._stack.upgrade.replies import Progress, Survey
from .._components.device_plugin import device_plugin, dra_pause
from .._kube import cordons
from . import approach, fitness, labels
from .approach import Approach
from .heal_policy import Policy
from .job import Work
from .ladder import Fault, Ladder
from .result import Outcome, Result
from .settings import BY as UPGRADE
from .visit import Visit
from .whereabouts import versions_in

_LOOK_SECONDS = 30
_BOOT_SECONDS = 900  # after a boot, the fabric and the plugin get as long as in a validation
_REPAIR_WINDOW = 86400  # a repair disturbs no job
_OUTAGES = {"repair": Outage.NONE, "reset": Outage.DRAIN, "reboot": Outage.REBOOT, "replace": Outage.DRAIN}
_DUE = {"state": {"from": "unfit", "to": "fit"}}
_NOBODY_AT_WORK = {None, *cordons.OF_THE_NODE, HEALING}


@dataclass
class HealResult(Result):
    cause: str = ""  # of its being unfit
    remedies: list[str] = field(default_factory=list)  # tried in this run, or in a plan the first

    @property
    def change(self) -> str:
        if self.remedies:
            return f"{', then '.join(self.remedies)}, because {self.cause}"
        without_remedy = {Outcome.PLANNED: "finish what an earlier run left", Outcome.HEALED: "it is fit again"}
        return without_remedy.get(self.outcome, "")

    def facts(self) -> dict[str, Any]:
        return {**super().facts(), "changes": {}, "method": ", ".join(self.remedies)}


def _attempt(remedy: str, fault: Fault) -> dict[str, Any]:
    found = fault.finding
    return {
        "remedy": remedy,
        "finding": found.id,
        "cause": found.cause,
        "evidence": found.evidence,
        "gpus": found.gpus,
        "of_hardware": fault.is_of_hardware,
    }


class Heal:
    """`stage` and `approach` only read, so they also give the plan."""

    must_cordon = False  # a repair that has failed leaves the node no worse, and every other remedy has drained it

    def __init__(
        self, visit: Visit, result: HealResult, policy: Policy, breaker: Callable[[], str], repair: Callable[[], object]
    ) -> None:
        self._visit, self._result, self._policy, self._settings = visit, result, policy, visit.settings
        self._breaker, self._repair = breaker, repair
        self.step = ""  # the remedy
        self._approach = Approach(Outage.NONE)
        self._fault: Fault | None = None
        self._tries: list[Try] = []
        self._passed_over: set[str] = set()
        self._now = 0  # by the node's clock, as its tries are
        self._is_begun = False  # the present try

    def stage(self) -> Work:
        visit, member = self._visit, self._visit.member
        reply = self._ask("plan")
        survey, self._now = Survey(**reply["survey"]), reply["now"]
        visit.where.saw(versions_in(survey))
        visit.where.first_driver = visit.where.driver
        cordons.refresh(member, patient=True)
        if claim := survey.refusal or self._claim_on_node():
            return Work({}, claim, left_as=Outcome.SKIPPED, is_anothers=True)
        visit.awaited = next((last.finding for last in self._tries[-1:] if not last.is_past), "")
        if begun := History(self._tries).open_try:
            self.step, self._result.cause, self._result.remedies = begun.remedy, begun.cause, [begun.remedy]
            return Work(_DUE, is_halfway=True)
        is_paused = device_plugin.paused_by(member.node) == HEALING
        self._look(device_plugin=not is_paused, timeout=None if reply["uptime"] < _BOOT_SECONDS else _LOOK_SECONDS)
        has_leftovers = survey.has_leftovers or is_paused or labels.is_paused(member.node)
        if visit.check["fit"]:
            is_marked = cordon.has_marks(member.node, HEALING) or replacement.standing(member.node)
            has_leftovers = has_leftovers or bool(is_marked) or any(each.was_in_vain for each in self._recent())
            # Only a whole validation ends a request or forgives a try, so this is a try with no remedy.
            return Work(_DUE, has_leftovers=True) if has_leftovers else Work({})
        self._fault = self._fault_found()
        self._result.cause = str(self._fault or "")
        outcome, refusal = self._choose()
        return Work({} if refusal else _DUE, refusal, has_leftovers=has_leftovers, left_as=outcome)

    def _look(self, **options: object) -> None:
        """Every few minutes, a pod and a kernel on each node would be too much. So only those that failed run again."""
        failed_probe = "repeat" if self._settings.probe else "forget"
        compute = "after_failure" if self._settings.computes else "never"
        self._visit.look("check", probe=False, failed_probe=failed_probe, compute=compute, **options)
        self._visit.check = fitness.with_unresolved(self._visit.check)

    def _has_ended(self, fault: Fault) -> bool:
        """In doubt, it has not."""
        try:
            self._look(device_plugin=False, timeout=_LOOK_SECONDS)
        except GpuNodeError:
            return False
        check, self._visit.check = self._visit.check, {}
        return bool(check["fit"]) and fitness.is_checked(check, fault.finding.id)

    def _is_still_due(self, fault: Fault) -> bool:
        """A drain can take an hour. A fault that only shows under load is spared its remedy once."""
        cordons.refresh(self._visit.member, patient=True)
        if objection := self._claim_on_node() or self._breaker():
            raise GpuNodeError(objection)
        if any(each.finding == fault.finding.id for each in self._recent()):
            return True
        has_ended = self._has_ended(fault)
        self._visit.enter(self.step, self._settings.install)
        if has_ended:
            self.step, self._is_begun = "drain", True
            self._ask("note", attempt=_attempt(self.step, fault), window=self._policy.window)
        return not has_ended

    def _recent(self) -> list[Try]:
        window = self._policy.window
        seconds = {"repair": min(window, _REPAIR_WINDOW)}
        return [each for each in self._tries if each.time > self._now - seconds.get(each.remedy, window)]

    def _fault_found(self) -> Fault | None:
        """A probe pod knows its GPU only by the UUID."""
        check = self._visit.check
        addresses = {gpu["uuid"]: gpu["address"] for gpu in check.get("gpus", ())}
        failures = fitness.failures(check)
        return Fault.among([replace(each, gpus=[addresses.get(gpu, gpu) for gpu in each.gpus]) for each in failures])

    def _claim_on_node(self) -> str:
        node, name = self._visit.member.node, self._visit.member.name
        if cordon.KEEP in node["metadata"].get("annotations", {}):
            return (
                f"Its Node has the annotation {cordon.KEEP}, so someone may be working on it. "
                f"To have it healed, run `kubectl annotate node {name} {cordon.KEEP}-`."
            )
        if cordons.holder(node) == UPGRADE:
            return "An upgrade has cordoned it. If none is running, run gpunode.stack.upgrade to finish that."
        if cordon.is_cordoned(node) and not {cordons.holder(node), cordon.shielded_by(node)} <= _NOBODY_AT_WORK:
            return (
                "Someone else has cordoned or drained it, and may be working on it. "
                f"To have it healed, run `kubectl uncordon {name}`."
            )
        if (pause := device_plugin.paused_by(node)) not in (None, HEALING):
            return f"Its device plugin is paused by {pause}, which has to end first. Then run gpunode.stack.heal again."
        return ""

    def _choose(self) -> tuple[Outcome, str]:
        """Sets the next try. Returns what the node ends as without it, and why there is none."""
        fault, member = self._fault, self._visit.member
        if fault is None:
            return Outcome.BLOCKED, f"It is not known whether it is fit. It is {self._visit.check['summary']}"
        asked = replacement.standing(member.node)
        if replacement.CONDITION in asked:
            if self._policy.cloud_condition in ("", *asked):
                return Outcome.AWAITS_REPLACEMENT, f"It waits for replacement: {asked[replacement.CONDITION]}"
            fault = self._fault = replace(fault, finding=replace(fault.finding, remedy="replace"))
        rung, reasons = self._next_rung(fault)
        if not rung:
            return Outcome.BLOCKED, " ".join([f"No remedy is left, and {fault}.", *reasons, fault.finding.fix])
        if tripped := self._breaker():
            return Outcome.HALTED, tripped
        self.step, self._is_begun = rung, False
        self._approach.notes += reasons
        return Outcome.BLOCKED, ""

    def _next_rung(self, fault: Fault) -> tuple[str, list[str]]:
        settings, member = self._settings, self._visit.member
        recent = self._recent()
        seen: Mapping[str, Any] = {"repairs": [], "holders": []}
        if fault.finding.remedy not in ("reboot", "replace"):
            seen = self._ask("examine", gpus=fault.finding.gpus if fault.is_beyond_repair else [])
        ladder = Ladder(recent, self._policy.max_tries, settings.may_reboot, bool(seen["repairs"]), self._passed_over)
        rung, reasons = ladder.next_rung(fault)
        also, stubborn = approach.sort_holders(member, member.pods(), seen["holders"], settings)
        if rung == "reset" and stubborn:
            instead, _ = replace(ladder, passed_over={*self._passed_over, rung}).next_rung(fault)
            rung = "reboot" if instead == "reboot" else ""
            reasons.append(f"No GPU can be reset. {approach.used_by(stubborn)}")
            reasons += [] if rung else [approach.HOW_TO_FREE]
        if rung:
            # The machine may be ended by force once its cloud hears of the request.
            takes_all = rung == "replace" and bool(self._policy.cloud_condition)
            check = self._visit.check  # empty after a remedy that was refused
            stricken = fitness.stricken_pods(check) if check else self._approach.stricken
            self._approach = Approach(_OUTAGES[rung], str(fault), also, takes_all=takes_all, stricken=stricken)
        return rung, reasons

    def approach(self) -> Approach:
        return approach.with_forecast(self._visit.member, self._approach, self._settings)

    def switch(self, allowed: Outage) -> Progress:
        visit, fault = self._visit, self._fault
        visit.check = {}  # it was of the node before the remedy
        if fault and not self._is_begun:
            if self.step != "repair" and not self._is_still_due(fault):
                return Progress()
            self._announce(fault)
        began = time.monotonic()
        self._is_begun, restarts_plugin = True, self.step == "repair" and bool(fault and fault.restarts_plugin)
        reply = self._ask(
            "make",
            attempt=fault and _attempt(self.step, fault),
            window=self._policy.window,
            reboot_timeout=self._settings.reboot,
            restart_plugin=restarts_plugin,
            cloud_condition=self._policy.cloud_condition,
            **visit.lock,
        )
        if self.step == "repair":
            self._repair()
        if restarts_plugin:
            dra_pause.pause(visit.member, HEALING)
            device_plugin.pause(visit.member, HEALING)  # the validation brings them back
        self._result.spend(self.step, time.monotonic() - began)
        return Progress(**reply["progress"])

    def _announce(self, fault: Fault) -> None:
        self._result.remedies.append(self.step)
        self._visit.awaited = fault.finding.id
        gpus = f" GPU {', '.join(fault.finding.gpus)}" if self.step == "reset" else ""
        self._visit.say(f"trying: {self.step}{gpus}, because {fault}")
        self._visit.record("RemedyTried", f"{self.step}{gpus}, because {fault}: {fault.finding.evidence}")

    def next_try(self, cause: str) -> Approach | None:
        visit, result = self._visit, self._result
        result.message = cause
        if not self._is_begun:  # what has kept this rung from being made would stop a higher one too
            result.outcome = Outcome.BLOCKED
            return None
        visit.enter("", self._settings.install)
        self._passed_over.add(self.step)
        if was_judged := bool(visit.check):
            self._fault = self._fault_found()
        if was_judged and self._fault:
            self._close(self._fault)
        else:  # it was not made, or no check could show what came of it
            self._ask("close", result=history.REFUSED, error=cause)
        cordons.refresh(visit.member, patient=True)
        if self._fault is None or (self.step == "replace" and not was_judged):
            return None
        if not was_judged and self.step != "repair" and self._has_ended(self._fault):
            self._fault = None  # the error came after the cure
            return Approach(Outage.NONE)
        outcome, refusal = self._choose()
        if refusal:
            result.outcome = Outcome.FAILED if outcome is Outcome.BLOCKED else outcome
            result.message = refusal if was_judged else f"{cause} {refusal}"
            if outcome is not Outcome.HALTED:  # or an empty machine is paid for until a person comes
                cordons.let_autoscalers_in(visit.member, HEALING)
            return None
        # After a refusal the node still counts as drained, though only of its GPU pods. The next run drains anew.
        return None if self._approach.takes_all and not was_judged else self._approach

    def _close(self, left: Fault) -> None:
        stands = any(each.id == self._visit.awaited for each in fitness.failures(self._visit.check))
        is_cured = not (self.step == "repair" or left.is_beyond_repair or stands)
        if self.step == "reset" and left.spares(self._tries[-1].gpus):
            is_cured = True
            self._passed_over.remove(self.step)
        self._ask("close", result=history.HELPED if is_cured else history.FAILED)

    def accept(self) -> None:
        if replacement.standing(self._visit.member.node):  # before pods land on a machine that may be ended by force
            self._ask("withdraw")

    def finish(self) -> bool:
        self._end(is_fit=True)
        self._result.outcome, self._result.message = Outcome.HEALED, ""
        self._visit.record("Healed", self._result.change)
        return False

    def reopen(self) -> None:
        self._end(is_fit=False)

    def give_up(self) -> None:
        self._end(is_fit=False)
        is_asked = self._result.outcome is Outcome.AWAITS_REPLACEMENT
        self._visit.record("ReplacementRequested" if is_asked else "HealingFailed", self._result.message, warning=True)

    def _end(self, *, is_fit: bool) -> None:
        member = self._visit.member
        self._visit.enter("finish", self._settings.install)
        labels.resume(member)
        device_plugin.resume(member, HEALING)
        self._ask("finish", is_fit=is_fit)

    def _ask(self, operation: str, **arguments: Any) -> Mapping[str, Any]:
        reply = self._visit.host.ask(operation, **arguments)
        if "tries" in reply:
            self._tries = [Try(**each) for each in reply["tries"]]
        return reply

    @property
    def history(self) -> list[dict[str, Any]]:
        return list(map(asdict, self._tries))
