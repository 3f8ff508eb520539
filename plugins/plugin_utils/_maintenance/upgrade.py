"""The upgrade as a job: the first try is the change, and the next is the way back."""

import time
from dataclasses import replace

from ...module_utils._base.errors import GpuNodeError
from ...module_utils._stack.upgrade.journal import REVERTING
from ...module_utils._stack.upgrade.outage import Outage
from ...module_utils._stack.upgrade.replies import Progress
from . import approach, fitness
from .approach import Approach
from .job import Work
from .result import Outcome
from .visit import Visit
from .whereabouts import versions_in

_HOLDERS_SECONDS = 120
_PREFLIGHT_SECONDS = 30


class Upgrade:
    must_cordon = True

    def __init__(self, visit: Visit) -> None:
        self._visit, self._result, self._settings = visit, visit.result, visit.settings
        self._approach = Approach(Outage.NONE)
        self.step = "switch"
        self._cause: str | None = None  # of going back
        self._is_back = False
        self._starts_anew = False  # once an earlier run's change is undone

    def stage(self) -> Work:
        # Hours may have passed since it was staged, and another run may have done it.
        survey = self._survey = self._visit.host.survey("stage")
        work = Work(survey.changes, survey.refusal, bool(survey.phase), survey.has_leftovers)
        if survey.is_anothers:
            return replace(work, left_as=Outcome.BLOCKED, is_anothers=True)
        if self._starts_anew:
            self.step, self._cause, self._is_back, self._starts_anew = "switch", None, False, False
            return work
        where = self._visit.where
        where.saw(versions_in(survey))
        where.first_driver = survey.changes.get("driver", {}).get("from", where.driver)
        if survey.phase != REVERTING and not survey.is_other:
            return work
        self._starts_anew = survey.is_other or self._settings.tries_again
        return replace(work, failure=survey.cause or "An earlier run was interrupted on its way to another target.")

    def approach(self) -> Approach:
        found = self._approach = approach.choose(self._visit.member, self._survey, self._settings)
        self._result.method = found.outage.word
        if not (self._result.interrupted or found.refusals or found.obstacles):
            self._visit.look("check", probe=False, timeout=_PREFLIGHT_SECONDS)
            found.obstacles += fitness.incurable(self._visit.check, self._survey.changes, found.outage)
        return found

    def switch(self, allowed: Outage) -> Progress:
        visit, goes_back, began = self._visit, self._cause is not None, time.monotonic()
        if not goes_back:
            visit.check = {}  # it was of the node before the change
        patience = 0 if self._approach.stubborn and allowed is Outage.REBOOT else _HOLDERS_SECONDS
        cause = {"cause": self._cause} if goes_back else {}
        progress = visit.host.advance(self.step, outage=allowed.word, patience=patience, **visit.lock, **cause)
        for phase, seconds in progress.seconds.items():
            self._result.spend(self.step if goes_back else phase, seconds)
        self._result.spend("calls", time.monotonic() - began - sum(progress.seconds.values()))
        self._is_back = goes_back and not (progress.needs or progress.rebooting)
        return progress

    def next_try(self, cause: str) -> Approach | None:
        if self._cause is not None:
            self._result.message += f"\nGoing back failed too: {cause}"
            return None
        self.step, self._cause, self._result.message = "revert", cause, cause
        self._visit.enter(self.step, self._settings.install)
        self._visit.record("UpgradeFailed", cause, warning=True)
        if not self._settings.rollback:
            self._result.message += "\nThe node was not put back, because gpunode_rollback is false."
            return None
        self._visit.say(f"going back, because: {cause}")
        return replace(self._approach, outage=Outage.NONE)  # the node says what it needs

    def accept(self) -> None:
        """A change is kept only once the node serves again."""

    def finish(self) -> bool:
        result, cause = self._result, self._cause
        try:
            self._end("kept")
        except GpuNodeError as error:
            how = "has its change" if cause is None else "is as it was"
            raise GpuNodeError(
                f"{result.node} {how} and is back in service, but preparing its next boot failed: "
                f"{str(error).rstrip('.')}. A reboot could start the wrong kernel or driver. "
                "Fix the cause, then run gpunode.stack.upgrade again."
            ) from None
        if cause is None:
            result.outcome = result.outcome_when_done
            self._visit.record(result.outcome.capitalize(), result.change)
        else:
            result.outcome = Outcome.ROLLED_BACK
            result.message = f"{cause}\nThe node was put back as it was, and is fit."
            self._visit.record("RolledBack", cause, warning=True)
        return self._starts_anew

    def reopen(self) -> None:
        self._end("open")

    def give_up(self) -> None:
        # A later run goes on with an open change. After one that is dropped, it starts from what it finds.
        self._end("dropped" if self._is_back or not self._settings.rollback else "open")

    def _end(self, ending: str) -> None:
        self._visit.enter("finish", self._settings.install)
        self._visit.host.finish(ending=ending, **self._visit.lock)
