"""Follow the kernel's log, look at the hardware when there is cause, and keep new pods from a GPU with a fault.

It stays in memory, so nothing here opens a GPU. What a boot does not need is imported later.
"""

from __future__ import annotations

import math
import os
import signal
import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from .._base.errors import GpuNodeError
from .._base.files import stamps, write_atomically
from .._base.findings import Finding, ok, worst
from .._gpu import pci, xid
from .._host import commands, kernel_log, locks
from .._stack import guard
from . import health, reports, settings, standing
from .reports import Report
from .settings import Settings

if TYPE_CHECKING:
    from .._kubelet.own_node import OwnNode
    from .confinement import SoundDevices

# What one run of nvidia-smi can tell. The timer's verdicts bring the other checks.
QUICK = (health.PRESENT, "driver.loaded", "driver.versions", health.XID, health.RESPONDS, "gpu.memory", health.NVSWITCH)
_COMPUTE = "gpu.compute"  # only a validation runs it, so its fault lasts as long as that failure stands
_LOOK_TIMEOUT = 80  # nvidia-smi's own comes first
CPU_SHARE = 0.002  # of a core, for the looks at a sound node
_IDLE_TICK, _BUSY_TICK = 3, 1
_OPEN_TICK = 0.25  # less than a plugin takes to start again
_PAUSE = 5  # the least between two looks, and after someone else's work
_SICK_PAUSE = 30  # the most between two looks at a fault, and the time that a driver gets to say what it needs
_BOOT = 120  # seconds of uptime
_FIRST_RETRY, _LONGEST_RETRY = 1, 300


def run(wanted: Settings) -> None:
    """Ends when its program or its settings are replaced, and systemd then starts it anew."""
    sources = (Path(sys.argv[0]), settings.PATH)
    started_with, log = stamps(sources), kernel_log.Follower()
    if log.problem:
        print(f"{log.problem} Faults are found only by polling.", flush=True)
    sentry = Sentry(wanted, log)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        while stamps(sources) == started_with:
            sentry.step()
            log.wait(sentry.tick)
    finally:
        sentry.leave()


class Sentry:
    def __init__(self, wanted: Settings, log: kernel_log.Follower) -> None:
        now = time.monotonic()
        self._settings, self._log, self._health = wanted, log, health.read()
        self._addresses = [gpu.address for gpu in pci.scan().gpus]
        self._silent: set[str] = set()  # on the bus, at the last step
        self._lost: set[str] = set()
        self._verdicts: list[int] = []
        self._fatal: list[xid.Event] = []  # read, and not yet acted on
        self._look_at, self._not_before = now + wanted.watch_interval / 2, 0.0
        self._is_stale = bool(self._health.troubles)  # then a fault may have been cured since it was found
        self._was_mute = self._has_looked = False
        self._kept = kernel_log.kept()
        self._own: OwnNode | None = None
        self._sound: SoundDevices | None = None  # while the others may serve beside a sick GPU
        self._is_open = False  # the Node may be without a cordon for their sake
        self._why_not = ""
        self._tell_at, self._retry, self._complaint = max(now, _BOOT), _FIRST_RETRY, ""
        backlog = log.read()
        self._keep_fatal_lines(backlog)
        # A reset leaves no line, so only the driver can say what has become of an old Xid.
        if any(map(_calls_for_a_look, xid.outstanding([*self._kept, *backlog]))) or self._is_stale:
            self._look_at = now

    @property
    def tick(self) -> float:
        is_busy = self._faults or self._silent - self._lost or self._look_at <= time.monotonic() + _IDLE_TICK
        return _OPEN_TICK if self._is_open else _BUSY_TICK if is_busy else _IDLE_TICK

    @property
    def _faults(self) -> list[Finding]:
        return health.faults(self._health.troubles)

    def step(self) -> None:
        self._read_log()
        self._read_bus()
        self._read_offer()
        now, verdicts = time.monotonic(), stamps((reports.GATE, reports.WATCH, standing.PATH))
        if not (self._fatal or self._faults or verdicts != self._verdicts or now >= min(self._look_at, self._tell_at)):
            return
        if guard.other():
            self._stand_by()
            return
        is_gated = locks.UNFIT.exists()  # then the gate's policy is in force, and its recovery does the looking
        if is_gated:
            self._stand_by()
        elif self._fatal:
            self._take_the_logs_word()
        if verdicts != self._verdicts:
            self._verdicts = verdicts
            self._read_verdict(is_gated=is_gated)
        if now >= self._tell_at:
            self._tell(may_cordon=not (is_gated or self._is_stale))
        if now >= max(self._look_at, self._not_before) and not is_gated:
            self._look()

    def leave(self) -> None:
        """Nobody would see the plugin start again."""
        self._sound = None
        if self._is_open:
            self._tell(may_cordon=True)

    def _read_offer(self) -> None:
        """Also while someone else is at work, who may well restart the plugin."""
        if self._sound and (self._fatal or not self._sound.alone_on_offer()):
            self._sound, self._tell_at = None, 0
        if self._is_open and not self._sound and time.monotonic() >= self._tell_at:
            self._tell(may_cordon=True)

    def _stand_by(self) -> None:
        if self._fatal or self._faults:
            self._is_stale, self._look_at = True, 0
        self._fatal, self._not_before = [], time.monotonic() + _PAUSE

    def _read_log(self) -> None:
        lines = self._log.read()
        if self._log.has_missed_some():
            self._look_at = 0
        if not lines:
            return
        self._keep_fatal_lines(lines)
        if self._health.troubles and any(map(xid.ends_errors, lines)):
            self._is_stale, self._look_at, self._not_before = True, 0, 0
        events = xid.outstanding(lines)
        self._fatal += [event for event in events if event.is_fatal]
        if any(map(_calls_for_a_look, events)):
            self._look_at = 0

    def _keep_fatal_lines(self, lines: Sequence[str]) -> None:
        """Such a line can be the only witness of its fault, which must not end when the log wraps."""
        kept = [event.line for event in xid.outstanding([*self._kept, *lines]) if event.is_fatal and not event.at_probe]
        if kept != self._kept:
            self._kept = kept
            try:
                write_atomically(kernel_log.KEPT, "".join(f"{line}\n" for line in kept).encode())
            except OSError as error:
                print(f"The kernel's errors were not stored: {error}", flush=True)

    def _read_bus(self) -> None:
        """A GPU that is being reset is silent for a moment too."""
        silent = {address for address in self._addresses if not pci.answers(address)}
        lost = silent & self._silent
        if lost - self._lost:
            self._look_at = 0
        self._silent, self._lost = silent, lost

    def _take_the_logs_word(self) -> None:
        """Without asking nvidia-smi, which can hang for a minute on such a GPU."""
        from .._components.hardware import xid_check

        events, self._fatal = self._fatal, []
        addresses = dict.fromkeys(f"{event.slot}.0" for event in events if not event.of_switch)
        logged = {health.XID: xid_check.of_gpus(addresses, events, []), health.NVSWITCH: xid_check.of_switches(events)}
        held, found = {fault.id: fault for fault in self._faults}, []
        for new in health.faults(replace(finding, id=name) for name, finding in logged.items()):
            old = held.get(new.id)
            if old is None or not set(new.gpus) <= set(old.gpus):
                found.append(worst(filter(None, (old, new))) or new)
        self._is_stale, self._look_at, self._not_before = False, 0, time.monotonic() + _SICK_PAUSE
        self._learn(found)
        if found:
            self._tell(may_cordon=True)
            self._amend_verdict(found, {finding.id for finding in found})

    def _read_verdict(self, *, is_gated: bool) -> None:
        """Another's look can be older than ours, or expect more GPUs than the node has ever had."""
        wrong_results = [failure for failure in standing.read().failures if failure.id == _COMPUTE]
        found = [*(_verdict() or Report([])).findings, *(wrong_results or [replace(ok(""), id=_COMPUTE)])]
        if self._learn([finding for finding in found if is_gated or finding.id not in QUICK]):
            self._announce()
        if health.gist(health.after(self._health.troubles, found)) != health.gist(self._health.troubles):
            self._look_at = 0

    def _look(self) -> None:
        began, self._look_at = sum(os.times()[:4]), math.inf  # what is logged from here on gets a look of its own
        known = self._faults
        found = self._examine()
        now, cost = time.monotonic(), sum(os.times()[:4]) - began
        self._not_before = now + _PAUSE
        if found is None:
            self._look_at = now
            return
        # On a loaded node, nvidia-smi can fail once.
        is_mute = any(map(_is_unanswered, health.faults(found)))
        is_in_doubt, self._was_mute = is_mute and not self._was_mute, is_mute
        doubted = (health.RESPONDS, health.XID) if is_in_doubt else ()
        confined = next((finding for finding in found if finding.id not in QUICK), None)
        found = [self._named(finding) for finding in found if finding.id in QUICK and finding.id not in doubted]
        self._has_looked |= not is_in_doubt
        before, was_stale, self._is_stale = self._health.troubles, self._is_stale, False
        has_news = self._learn(found)
        # A new fault always cordons, so that the driver has the time until the next look to ask for more.
        is_settled = health.gist(known) == health.gist(self._faults) and not self._fatal
        has_turned = self._spare(confined if is_settled else None)
        if has_news or was_stale or has_turned:
            self._tell(may_cordon=True)
        if not self._amend_verdict(found, {each.id for each in (*before, *self._health.troubles)}) and has_news:
            self._announce()
        if was_stale and any(fault.id not in QUICK for fault in self._faults):
            _systemctl("start", reports.WATCH_UNIT)
        at_rest = cost / CPU_SHARE if found else self._settings.watch_interval
        pause = 0 if is_in_doubt else _SICK_PAUSE if self._faults else at_rest
        self._look_at = min(self._look_at, now + pause)

    def _spare(self, confined: Finding | None) -> bool:
        """Whether that has changed the need for a cordon."""
        before, self._sound = self._sound, None
        if confined:
            from .confinement import SoundDevices

            sound = SoundDevices(confined.gpus) if confined.status == "ok" else None
            self._sound = sound if sound and sound.alone_on_offer() else None
            why_not = "the kubelet is offered the sick GPU too, or none" if sound else confined.evidence
            if not self._sound and why_not != self._why_not:
                print(f"No GPU gets new pods: {why_not}", flush=True)
            self._why_not = "" if self._sound else why_not
        return bool(before) != bool(self._sound)

    def _examine(self) -> Sequence[Finding] | None:
        """None if it gave way."""
        from .._components import table
        from . import examination, gate

        def must_end() -> bool:
            self._read_log()
            self._read_offer()
            return bool(self._fatal or guard.other())

        if gate.someone_is_installing():
            return None
        if not examination.has_gpus():
            return []
        checks = [check for check in table.CHECKS if check.id in QUICK]
        if self._faults and self._settings.contain:
            from . import confinement

            checks.append(confinement.check(self._faults))
        subject = partial(examination.this_node, patience=0, with_runtime=False)
        try:
            with examination.turn(0):
                seen = examination.examine(checks, subject, _LOOK_TIMEOUT, give_way=must_end)
        except locks.BusyError:
            return None
        return seen.findings if seen else None

    def _named(self, finding: Finding) -> Finding:
        if finding.id != health.PRESENT:
            return finding
        on_bus = [gpu.address for gpu in pci.scan().gpus]
        if finding.status == "ok":
            self._addresses = on_bus
        missing = [address for address in self._addresses if address not in on_bus]
        return replace(finding, gpus=finding.gpus or missing)

    def _learn(self, found: Iterable[Finding]) -> bool:
        """Whether that was news."""
        troubles = health.after(self._health.troubles, found)
        is_news = health.gist(troubles) != health.gist(self._health.troubles)
        if health.gist(health.faults(troubles)) != health.gist(self._faults):
            self._sound = None
        if is_news:
            self._keep(replace(self._health, troubles=troubles))
            self._tell_at = 0
        return is_news

    def _keep(self, known: health.Health) -> None:
        self._health = known
        try:
            health.store(known)
        except OSError as error:  # a full disk must not cost the cordon
            print(f"The GPUs' health was not stored: {error}", flush=True)

    def _amend_verdict(self, found: Sequence[Finding], ids: set[str]) -> bool:
        """So that the condition names the troubles with these ids, or no longer does. Whether that took a change."""
        verdict = _verdict() or Report([])
        old = {finding.id: finding for finding in verdict.findings}
        new = {finding.id: finding for finding in found if not finding.is_unchecked}
        ids = ids & new.keys()
        if health.gist(old[name] for name in ids & old.keys()) == health.gist(new[name] for name in ids):
            return False
        old |= {name: each for name, each in new.items() if name in ids or name not in old or old[name].is_unchecked}
        left_out = [name for name in verdict.left_out if name not in old]
        try:
            reports.store(reports.WATCH, Report(list(old.values()), left_out=left_out))
        except OSError as error:
            print(f"The verdict was not stored: {error}", flush=True)
        self._announce()
        return True

    def _announce(self) -> None:
        _systemctl("restart", reports.ANNOUNCER_UNIT)

    def _tell(self, *, may_cordon: bool) -> None:
        """The Node is read again while a fault stands, since a cordon that was there before ours can be lifted."""
        from .._components.hardware import xid_check  # noqa: F401  so that the first fault need not wait for it
        from .._kubelet.own_node import OwnNode
        from . import notices

        try:
            own = self._own = self._own or OwnNode.connect()
            faults = self._faults if self._settings.contain else []
            may_lift = self._has_looked or not self._settings.contain  # the record of the fault may have been lost
            spared = self._sound.alone_on_offer() if self._sound else {}
            self._is_open |= may_cordon and bool(spared)  # an error does not prove that no patch was made
            is_settled = may_cordon and notices.set_cordon(own, faults, spared, may_lift=may_lift)
            self._is_open &= bool(spared) or not may_cordon
            if may_cordon and not (is_settled or may_lift):
                self._is_stale, self._look_at = True, 0
            for told in notices.send_events(own, self._health, self._addresses):
                self._keep(replace(self._health, told=told))
        except (GpuNodeError, OSError) as error:
            if str(error) != self._complaint:
                print(f"Trying again until this passes: {error}", flush=True)
            self._own, self._complaint = None, str(error)  # the credentials may have been renewed
            self._tell_at = time.monotonic() + min(self._retry, _PAUSE if self._faults else _LONGEST_RETRY)
            self._retry = min(self._retry * 2, _LONGEST_RETRY)
        else:
            self._retry, self._complaint = _FIRST_RETRY, ""
            self._tell_at = math.inf if is_settled and not faults else time.monotonic() + _PAUSE


def _calls_for_a_look(event: xid.Event) -> bool:
    return not event.is_harmless or event.code in xid.MAY_LEAVE_A_REMAP


def _is_unanswered(fault: Finding) -> bool:
    """Without nvidia-smi, the log brings back an Xid that the driver has dismissed."""
    return fault.kind == "log_only" or (fault.id == health.RESPONDS and not fault.gpus)


def _verdict() -> Report | None:
    return reports.current(reports.load(reports.GATE), reports.load(reports.WATCH))


def _systemctl(verb: str, unit: str) -> None:
    try:
        commands.output(["systemctl", verb, "--no-block", unit], timeout=_PAUSE)
    except GpuNodeError as error:
        print(error, flush=True)
