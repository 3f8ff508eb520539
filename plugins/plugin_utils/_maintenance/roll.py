"""Take one node through a job: each phase does its work here, and transitions.py says which comes next."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from ...module_utils._base.errors import GpuNodeError
from ...module_utils._stack.upgrade.outage import Outage
from .._action.progress import waiting
from .._budget.ledger import Refusal
from .._components.device_plugin import device_plugin, dra_pause, dra_pods
from .._drain import drain
from .._kube import cordons
from . import labels
from .approach import CONSENT, Approach
from .host import GoneError
from .job import Job, Work
from .result import GOOD, Outcome, Result
from .settings import DRAIN_PREFIX
from .transitions import ENDS, Answer, Came, Course, Objection, Phase, State, follow
from .visit import SlotLostError, Visit
from .whereabouts import is_marked

_ON_THE_HOST = (Phase.SWITCH, Phase.REBOOT, Phase.NEXT_TRY)
_PLUGIN_SECONDS = 30
_STUCK_SECONDS = 30  # past its grace period
_PAUSE_SECONDS = 300
_OBJECTIONS = {
    Objection.NO_CONSENT: f"Only a reboot would finish the work on {{node}}, because {{why}}. To allow one, {CONSENT}.",
    Objection.NO_HEADWAY: (
        "{node} keeps asking for a drain or a reboot that it has had, so it gets no other. "
        "Run `journalctl --boot --grep nvidia` on the node to see why."
    ),
}


def _cause_of(error: Exception) -> str:
    """Without what it says of the cordon, which may be lifted before the roll ends."""
    return str(error.cause if isinstance(error, drain.DrainError | cordons.UnconfirmedError) else error)


class Roll:
    def __init__(self, visit: Visit, job: Job) -> None:
        self._visit, self._job, self._result, self._where = visit, job, visit.result, visit.where
        self._member, self._settings, self._by = visit.member, visit.settings, visit.settings.owner
        self._state = State(visit.settings.may_reboot)
        self._work = Work({})
        self._approach = Approach(Outage.NONE)
        self._error: Exception = GpuNodeError()  # the last
        self._blockers: list[str] = []
        self._ending_boot = ""
        self._down_since: float | None = None
        self._had_slot = self._is_fatal = self._was_drained = self._has_switched = self._is_on_host = False

    def run(self, on_slot: Callable[[], object] = lambda: None) -> Result:
        visit, result = self._visit, self._result
        try:
            self._had_slot = bool(visit.rollout.hold(self._member.name, visit.at, self._settings.install)["taken_from"])
        except Refusal as refusal:
            result.outcome, result.message = Outcome.HALTED, str(refusal)
            return result
        on_slot()
        while self._state.phase not in ENDS:
            self._state = follow(self._state, self._do(self._state.phase))
        if self._state.phase is not Phase.ENDED:
            self._fail()
        self._stop_clock()
        if self._state.phase is not Phase.OUSTED:
            self._release()
        self._conclude()
        visit.say(result.closing_line())
        return result

    def _do(self, phase: Phase) -> Answer:
        phases: dict[Phase, Callable[[], Answer | None]] = {
            Phase.STAGE: self._stage,
            Phase.CHECK: self._check,
            Phase.DRAIN: self._drain,
            Phase.PAUSE: self._pause,
            Phase.SWITCH: self._switch,
            Phase.REBOOT: self._reboot,
            Phase.VALIDATE: self._validate,
            Phase.UNCORDON: self._uncordon,
            Phase.FINISH: self._finish,
            Phase.LEAVE: self._leave,
            Phase.ASSESS: self._assess,
            Phase.NEXT_TRY: self._next_try,
            Phase.GIVE_UP: self._give_up,
        }
        if phase is not Phase.ASSESS:
            self._is_on_host = phase in _ON_THE_HOST
        try:
            return phases[phase]() or Answer()
        except (GpuNodeError, SlotLostError) as error:
            self._error = error
            return Answer(Came.SLOT_LOST if isinstance(error, SlotLostError) else Came.FAILED)

    def _stage(self) -> Answer:
        result = self._result
        result.message = ""
        work = self._work = self._job.stage()
        self._has_switched |= work.is_halfway
        cordons.refresh(self._member, patient=True)
        is_marked_by_us = is_marked(self._member.node, self._by)
        result.interrupted |= self._had_slot or is_marked_by_us or work.is_halfway or work.has_leftovers
        self._down_since = time.monotonic() if cordons.holder(self._member.node) == self._by else None
        self._was_drained = work.is_halfway and self._down_since is not None
        result.changes, self._error = work.changes, GpuNodeError(work.failure)
        came = Came.FAILED_BEFORE if work.failure else Came.DONE if work.changes else Came.NOTHING
        return Answer(came, is_interrupted=result.interrupted)

    def _check(self) -> Answer:
        found = self._approach = self._job.approach()
        if found.refusals or found.obstacles:
            return self._blocked(" ".join(found.blockers), found.blockers)
        if not self._state.is_suspect:  # the wait for a slot can have used up the token
            try:
                self._member.api.require_lasting_token()
            except GpuNodeError as error:
                return self._blocked(str(error), [str(error)])
        return Answer(Came.NEEDS, found.outage)

    def _blocked(self, message: str, blockers: list[str]) -> Answer:
        self._error, self._blockers = GpuNodeError(message), blockers
        return Answer(Came.BLOCKED)

    def _drain(self) -> Answer | None:
        result, outage = self._result, self._state.needed
        if self._state.course is Course.TRYING:
            self._visit.say(f"it takes a {outage.word}, because {self._approach.why}")
        result.method = max(outage, Outage.of(result.method)).word
        options = self._approach.drain_for(outage, self._settings.drain)
        with self._timed("drain", options.wait_timeout + options.timeout):
            self._down_since = self._down_since or time.monotonic()
            if any(dra_pods.is_plugin(pod) and not dra_pods.is_ready(pod) for pod in self._member.pods()):
                # Without the plugin, a pod with a claim is Terminating for ever, though its containers have ended.
                options = replace(options, skip_terminating_after=options.skip_terminating_after or _STUCK_SECONDS)
            try:
                result.pods += drain.run(self._member, options, self._visit.show).pods
            except drain.DrainError as error:
                result.pods += sorted({*error.report.pods, *error.report.evicted})
                if not isinstance(error, drain.Undrainable):
                    raise
                blockers = [blocker.worded(DRAIN_PREFIX) for blocker in error.report.blockers]
                return self._blocked(error.worded(DRAIN_PREFIX), blockers)
        return None

    def _pause(self) -> None:
        with self._timed("pause", _PAUSE_SECONDS), waiting(self._member.name, "the paused DaemonSets' pods to end"):
            cordons.take_over(self._member, self._by, *cordons.OF_THE_NODE)
            given = self._settings.pause_labels or {}
            labels.pause(self._member, early := dra_pause.sparing_plugin(self._member, given))
            if dra_pause.pause(self._member, self._by, given) and early != given:
                labels.pause(self._member, given)
            # Only a kubelet confirms a pod's end, and it may be down. The node itself sees who uses its GPUs.
            with suppress(device_plugin.StillThereError):
                device_plugin.pause(self._member, self._by, _PLUGIN_SECONDS)
        self._was_drained = True

    def _switch(self) -> Answer:
        self._visit.enter(self._job.step, self._settings.install)
        self._has_switched = self._where.is_switched = True
        progress = self._job.switch(self._state.prepared)
        self._approach, self._ending_boot = replace(self._approach, why=progress.why), progress.rebooting
        if progress.needs:
            return Answer(Came.NEEDS, Outage.of(progress.needs))
        return Answer(Came.REBOOTING if progress.rebooting else Came.DONE)

    def _reboot(self) -> None:
        with self._timed("reboot", self._settings.reboot):
            self._visit.host.await_answer(after_boot=self._ending_boot)

    def _validate(self) -> None:
        with self._timed("validate", self._settings.validation), waiting(self._member.name, "the node to be fit"):
            labels.resume(self._member)
            device_plugin.resume(self._member, self._by)
            # Only a node that was drained is sure to have a GPU free for the probe.
            self._visit.look("validate", probe_required=self._was_drained)
        if not self._visit.check["fit"]:
            raise GpuNodeError(f"Node {self._member.name} is {self._visit.check['summary']}")
        self._job.accept()

    def _uncordon(self) -> None:
        self._visit.enter("" if self._down_since is None else "uncordon", _PAUSE_SECONDS)
        cordons.uncordon(self._member, self._by)
        self._where.is_unconfirmed = False
        self._stop_clock()

    def _finish(self) -> Answer:
        return Answer(Came.MORE if self._job.finish() else Came.DONE)

    def _leave(self) -> Answer:
        result, work = self._result, self._work
        if work.changes:
            result.blockers, result.message = self._blockers, str(self._error)
            self._is_fatal = self._settings.undrainable_is_fatal
            result.outcome = Outcome.BLOCKED if self._approach.refusals or self._is_fatal else Outcome.SKIPPED
            if work.is_halfway:
                raise GpuNodeError(
                    f"{result.node} is halfway through its change, and stays as it is. "
                    f"Remove what is in the way, then run the playbook again."
                )
        else:
            result.outcome, result.message = Outcome.BLOCKED if work.refusal else Outcome.UNCHANGED, work.refusal
        result.outcome = work.left_as or result.outcome
        if self._state.is_suspect and not work.is_anothers:
            self._job.reopen()
        return Answer(Came.BLOCKED if work.left_as else Came.DONE)

    def _assess(self) -> Answer:
        """Without its host or its Node, nothing can be switched and validated."""
        if self._state.objection:
            objection = _OBJECTIONS[self._state.objection]
            self._error = GpuNodeError(objection.format(node=self._member.name, why=self._approach.why))
        self._note_failure()
        return Answer(Came.NOTHING if self._where.is_silent or self._where.is_deleted else Came.DONE)

    def _next_try(self) -> Answer:
        self._result.outcome = Outcome.FAILED
        found = self._job.next_try(_cause_of(self._error))
        self._approach = found or self._approach
        return Answer(Came.NEEDS, found.outage) if found else Answer(Came.NOTHING)

    def _give_up(self) -> None:
        self._visit.enter("cordon", _PAUSE_SECONDS)
        if self._job.must_cordon:
            cordons.cordon(self._member, self._by)
            cordons.take_over(self._member, self._by, *cordons.OF_THE_NODE)
        self._job.give_up()

    def _note_failure(self) -> None:
        self._result.phase = self._result.phase or self._visit.at
        self._where.is_silent |= isinstance(self._error, GoneError)
        self._where.is_unconfirmed |= isinstance(self._error, cordons.UnconfirmedError)
        self._where.look_in_cluster()

    def _fail(self) -> None:
        result, where = self._result, self._where
        self._note_failure()
        # Before the switch, the change cannot be why a Node was deleted, so the rollout goes on.
        result.outcome = Outcome.SKIPPED if where.is_deleted and not self._has_switched else Outcome.FAILED
        # An error of the cluster's is only how the deletion showed, which `_conclude` tells.
        if not where.is_deleted or self._is_on_host:
            result.message = f"{result.message} {_cause_of(self._error)}".strip()

    def _release(self) -> None:
        result = self._result
        reason = self._where.sentences() if self._where.is_deleted else result.message
        try:
            self._visit.rollout.release(result.node, "fatal" if self._is_fatal else result.for_budget, reason)
        except GpuNodeError as error:
            result.phase = result.phase or "finish"
            said = f"Its slot was not freed, and the next run frees it: {error}"
            result.outcome, result.message = Outcome.FAILED, f"{result.message} {said}".strip()

    def _conclude(self) -> None:
        """The result and the versions are all that the report has, so they must be true whatever went wrong."""
        result, where = self._result, self._where
        where.look_on_host()
        result.cordoned = where.is_cordoned
        self._visit.check = {**self._visit.check, "versions": where.versions}
        if result.outcome in GOOD:
            result.phase = ""
        elif result.outcome is Outcome.FAILED or where.is_deleted:
            result.message = f"{result.message}\n{where.sentences()}".strip()

    @contextmanager
    def _timed(self, phase: str, seconds: int) -> Iterator[None]:
        self._visit.enter(phase, seconds)
        began = time.monotonic()
        try:
            yield
        finally:
            self._result.spend(phase, time.monotonic() - began)

    def _stop_clock(self) -> None:
        if self._down_since is not None:
            self._result.seconds += round(time.monotonic() - self._down_since, 1)
        self._down_since = None
