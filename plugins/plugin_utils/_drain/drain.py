"""Cordon a Node and see its pods go."""

import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from threading import Event

from ...module_utils._base.errors import GpuNodeError
from ...module_utils._kubelet import cordon as ownership
from .._action.progress import duration
from .._kube import cordons, events, process
from .._kube.api import ApiError, Object
from .._kube.nodes import Member
from .._kube.pods import controller_of, label
from .._report.text import counted
from . import drain_rules as rules
from . import eviction
from .blockers import Blocker, Kind
from .drain_rules import Options as Options
from .drain_rules import Verdict
from .drain_survey import Judged, Survey, having, may_not_cordon
from .drain_survey import Report as Report
from .drain_view import PodView

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 5
_PROGRESS_SECONDS = 30
_MOST_RETURNS = 3
_CLEAN_UP_SECONDS = 15


class DrainError(GpuNodeError):
    """`report` has the pods that were evicted before it came to this."""

    def __init__(self, cause: str, report: Report, cordon: str = "") -> None:
        super().__init__(f"{cause} {cordon}".strip())
        self.cause, self.report = cause, report


class Undrainable(DrainError):
    """Pods, or a missing permission, are in the way."""

    def __init__(self, summary: str, report: Report, cordon: str = "") -> None:
        super().__init__(_with_blockers(summary, report), report, cordon)
        self.summary = summary

    def worded(self, prefix: str) -> str:
        return _with_blockers(self.summary, self.report, prefix)


class DeletedError(DrainError):
    """The Node is gone, and its cordon with it."""


def forecast(member: Member, options: Options) -> Report:
    """Changes nothing."""
    return _look(member, Survey(member.api.patient(min(options.timeout, 60)), member.name, options), ask_budgets=True)


def run(member: Member, options: Options, progress: Callable[[str], object] = lambda _: None) -> Report:
    member = replace(member, api=member.api.patient(options.timeout))
    survey = Survey(member.api, member.name, options)
    # No budget is asked: one that says no now may say yes before the deadline.
    first = _look(member, survey, ask_budgets=False)
    if first.blockers:
        first.pods = []
        raise Undrainable(f"Node {member.name} cannot be drained, and was left as it is.", first)
    process.controller().require_alive()
    had_marks = ownership.has_marks(member.node, options.owner)
    # Under someone else's cordon, what is ours to take back is only what keeps autoscalers off.
    ours = cordons.cordon(member, options.owner) or not (had_marks or cordons.holder(member.node) == options.owner)
    drain = _Drain(member, survey, progress)
    try:
        report = drain.finish()
        if (report.pods or report.waited_for) and not report.blockers:  # time has passed
            cordons.refresh(member, patient=True)
    except cordons.NodeDeletedError as error:
        raise DeletedError(str(error), drain.so_far()) from error
    except ApiError as error:
        raise DrainError(str(error), drain.so_far(), _give_up(member, options, ours)) from error
    except GpuNodeError as error:  # this run has ended, or has no credentials left
        raise DrainError(str(error), drain.so_far(), "It stays cordoned.") from error
    if report.blockers:
        summary = f"Node {member.name} was not drained in {drain.seconds:.0f} s."
        events.record(member.api, member.name, "DrainFailed", _with_blockers(summary, report), warning=True)
        raise Undrainable(summary, report, _give_up(member, options, ours))
    if not cordons.holder(member.node):
        report.blockers.append(Blocker(Kind.REFUSED, "", "someone lifted its cordon meanwhile, so new pods can come"))
        raise Undrainable(f"Node {member.name} was not drained.", report)
    if report.pods:
        events.record(member.api, member.name, "Drained", f"{len(report.pods)} pods went in {drain.seconds:.0f} s")
    return report


def _look(member: Member, survey: Survey, *, ask_budgets: bool) -> Report:
    report = survey.report(ask_budgets=ask_budgets)
    # A real run finds out by trying, which is the first change that it makes.
    if (ask_budgets or report.blockers) and ownership.cordon_patch(member.node, survey.options.owner):
        report.blockers += may_not_cordon(survey.api, member.name)
    return report


def _with_blockers(summary: str, report: Report, prefix: str = "") -> str:
    return f"{summary} In the way: {'; '.join(blocker.worded(prefix).rstrip('.') for blocker in report.blockers)}."


def _give_up(member: Member, options: Options, ours: bool) -> str:
    if not (ours and options.uncordon_on_failure):
        return "It stays cordoned."
    try:
        lifted = cordons.uncordon(replace(member, api=member.api.patient(_CLEAN_UP_SECONDS)), options.owner)
    except cordons.UnconfirmedError as error:
        return f"Lifting its cordon got no answer: {error}"
    except cordons.NodeDeletedError as error:
        return str(error)
    except GpuNodeError as error:
        return f"It stays cordoned, because its cordon could not be lifted: {error}"
    return "Its cordon was lifted." if lifted else "It stays cordoned."


@dataclass
class _Eviction:
    sent: Future[eviction.Reply] | None = None
    reply: eviction.Reply | None = None
    is_ending: bool = False  # seen to, so a reply that was lost does not matter
    due: float = 0
    pause: float = _FIRST_PAUSE

    def collect(self) -> None:
        if self.sent and self.sent.done() and not self.sent.cancelled():
            self.reply, self.sent = self.sent.result(), None
            self.due = time.monotonic() + max(self.pause, self.reply.retry_after)
            self.pause = min(2 * self.pause, _LONGEST_PAUSE)

    @property
    def status(self) -> str:
        return self.reply.status if self.reply else "later"

    @property
    def has_landed(self) -> bool:
        return self.status in ("accepted", "gone") or (self.reply is not None and self.is_ending)


class _Drain:
    """One loop decides, woken by the watch and by replies. The pool's threads only send."""

    def __init__(self, member: Member, survey: Survey, progress: Callable[[str], object]) -> None:
        self._survey, self._options, self._progress = survey, survey.options, progress
        self._api = survey.api
        self._controller = process.controller()
        self._wake = Event()
        self._view = PodView(member, self._wake.set)
        self._started = self._told = time.monotonic()
        self._evictions: dict[str, _Eviction] = {}
        self._going: dict[str, str] = {}  # names by UID
        self._waited: dict[str, str] = {}
        self._why_waiting: dict[str, Verdict] = {}
        self._known: set[str] = set()
        self._returns: Counter[str] = Counter()  # by the UID of their controller
        self._overrides: dict[str, Verdict] = {}
        self._deadline = 0.0

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def finish(self) -> Report:
        pool = ThreadPoolExecutor(self._options.concurrency)
        with self._view:
            self._known = set(self._view.pods())
            try:
                judged = self._await_jobs(pool)
                if not having(judged, "wait", "block"):
                    judged = self._evict(pool)
            finally:
                pool.shutdown(cancel_futures=True)
            return self._report(judged)

    def so_far(self) -> Report:
        """For a drain that was cut short, and cannot see which of its pods have ended."""
        return Report(pods=self._evicted(), waited_for=sorted(self._waited.values()), evicted=self._evicted())

    def _evicted(self) -> list[str]:
        for state in self._evictions.values():
            state.collect()
        return sorted({self._going[uid] for uid, state in self._evictions.items() if state.has_landed})

    def _await_jobs(self, pool: ThreadPoolExecutor) -> Judged:
        self._allow(self._options.wait_timeout)
        while True:
            judged = self._judge(self._view.pods())
            running = having(judged, "wait")
            if not running or having(judged, "block"):
                return judged
            for pod in having(judged, "evict"):
                if label(pod) in self._options.stricken:  # its peers on sound GPUs may be waiting for it
                    self._send(pod, pool)
            if not self._pause("to finish", running):
                return self._last_look()

    def _evict(self, pool: ThreadPoolExecutor) -> Judged:
        self._allow(self._options.timeout)
        while True:
            judged = self._judge(self._view.pods())
            if not having(judged, "evict", "wait"):
                # The watch may be behind, so a list has the last word.
                judged = self._judge(self._view.relist(self._survey.api))
            for pod in having(judged, "evict"):
                self._send(pod, pool)
            hopeful = [pod for pod in having(judged, "evict", "wait") if not self._was_refused(pod)]
            if not having(judged, "evict", "wait") or having(judged, "block"):
                return judged
            if not hopeful or not self._pause("to go", hopeful):
                judged = self._last_look()
                for pod in having(judged, "evict"):  # one that only this list has shown is in the way too
                    self._going[pod["metadata"]["uid"]] = label(pod)
                return judged

    def _last_look(self) -> Judged:
        self._view.check()
        return self._judge(self._view.pods())

    def _allow(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds
        self._survey.api = self._api.until(self._deadline)

    def _judge(self, pods: dict[str, Object]) -> Judged:
        judged = []
        for pod, verdict in self._survey.judge(pods.values()):
            uid = pod["metadata"]["uid"]
            if uid not in self._known and verdict.action in ("evict", "block"):
                self._meet_newcomer(pod)
            self._known.add(uid)
            judged.append((pod, self._overrides.get(uid, verdict)))
            if verdict.action == "wait":
                self._waited[uid], self._why_waiting[uid] = label(pod), verdict
        return judged

    def _meet_newcomer(self, pod: Object) -> None:
        """Evicting a pod whose replacement lands here again would never end."""
        uid, owner = pod["metadata"]["uid"], controller_of(pod).get("uid", "")
        # A pod that the scheduler placed without a toleration was on its way before the cordon.
        if rules.was_scheduled(pod) and not rules.tolerates_cordon(pod):
            return
        if not self._survey.uses_gpu(pod):
            self._overrides[uid] = Verdict("leave", "it came after the cordon, which does not keep it away")
            return
        self._returns[owner] += 1
        if self._returns[owner] >= _MOST_RETURNS:
            reason = "its controller keeps putting GPU pods here despite the cordon, by a toleration or by nodeName"
            self._overrides[uid] = Verdict("block", reason, Kind.RETURNS)

    def _send(self, pod: Object, pool: ThreadPoolExecutor) -> None:
        uid = pod["metadata"]["uid"]
        self._going[uid] = label(pod)
        state = self._evictions.setdefault(uid, _Eviction())
        state.collect()
        state.is_ending = rules.is_terminating(pod)
        if state.sent or state.status != "later" or state.is_ending or time.monotonic() < state.due:
            return
        state.sent = pool.submit(eviction.evict, self._survey.api, pod, grace_period=self._options.grace_period)
        state.sent.add_done_callback(lambda _: self._wake.set())

    def _was_refused(self, pod: Object) -> bool:
        state = self._evictions.get(pod["metadata"]["uid"])
        return state is not None and state.status == "refused" and not rules.is_terminating(pod)

    def _pause(self, purpose: str, pods: list[Object]) -> bool:
        """False at the deadline."""
        self._controller.require_alive()
        now = time.monotonic()
        if now >= self._told + _PROGRESS_SECONDS:
            self._told = now
            example = self._obstacle(pods[0])
            what = f"{counted(len(pods), 'pod')} {purpose} ({duration(self.seconds)} so far)"
            line = f"{self._survey.node_name}: waiting for {what}: {example}"
            self._progress(f"{line}. {self._view.trouble}" if self._view.trouble else line)
        if now >= self._deadline:
            return False
        time.sleep(min(0.05, 0.001 * len(pods)))  # their events come in bursts, and each round looks at every pod
        self._wake.wait(min(0.25, self._deadline - now))
        self._wake.clear()
        return True

    def _obstacle(self, pod: Object) -> Blocker:
        name, uid = label(pod), pod["metadata"]["uid"]
        if rules.is_terminating(pod):
            return Blocker(Kind.TERMINATING, name, rules.why_terminating(pod))
        if uid not in self._evictions:
            if uid not in self._why_waiting:
                return Blocker(Kind.REFUSED, name, "it came too late to be evicted")
            why = self._why_waiting[uid]
            return Blocker(Kind.RUNNING, name, f"{why.reason}, and it has not finished", why.option)
        state = self._evictions[uid]
        state.collect()
        if state.reply and state.reply.kind:
            return Blocker(state.reply.kind, name, state.reply.reason)
        if state.reply:
            return Blocker(Kind.TERMINATING, name, "it was evicted, and its end has not been seen")
        return Blocker(Kind.REFUSED, name, "its eviction has had no answer")

    def _report(self, judged: Judged) -> Report:
        present = {pod["metadata"]["uid"] for pod in having(judged, "evict", "wait", "block", "leave")}
        report = self._survey.unmoved(judged)
        report.pods = sorted({name for uid, name in self._going.items() if uid not in present})
        report.waited_for, report.evicted = sorted(self._waited.values()), self._evicted()
        going = [pod for pod in having(judged, "evict") if pod["metadata"]["uid"] in self._going]
        report.blockers += map(self._obstacle, [*having(judged, "wait"), *going])
        if report.blockers and (trouble := self._view.trouble):
            report.blockers.append(Blocker(Kind.REFUSED, "", trouble))
        return report
