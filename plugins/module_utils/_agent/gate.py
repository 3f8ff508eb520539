"""Keep the kubelet waiting until the GPUs work, and let a node back in once they do."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from .._base.errors import GpuNodeError
from .._base.findings import Finding
from .._components import table
from .._host import boot_unit, commands, locks, processes
from .._stack import guard, maintenance, preparation
from . import examination, holds, reports, survival
from .examination import Examination
from .reports import Report
from .settings import Settings

UNIT = reports.GATE_UNIT
ANNOUNCER = reports.ANNOUNCER_UNIT
PUBLISHER = reports.PUBLISHER_UNIT
RECOVERY = "gpunode-recover.service"
_PAUSE = 3
_RECOVERY_PAUSE = 20
_RECOVERY_TIMEOUT = 180
_LONGEST_PREPARATION = 60  # then the checks say what it is waiting for
_HANG = 20  # a check that the deadline cut off sooner was only unlucky
_INSTALLERS = ("apt", "apt-get", "dpkg", "dnf", "dnf5", "yum", "rpm", "dkms")
_BEYOND_SETTING_UP = ("gpu.present", "driver.versions", "driver.xid", "driver.responds", "gpu.memory", "gpu.nvswitch")
_BUSY = "gate.units"
_UNFINISHED = Finding(
    "fail",
    "it was stopped before its first checks had ended",
    "the gate has not finished",
    f"See `journalctl -u {UNIT}`.",
    "gate.finished",
)


def at_boot(settings: Settings) -> Report:
    """The policy applies from the start, so a gate that is killed lets no GPU work through."""
    if not settings.gate:  # it was turned off, and systemd still has its unit
        return Report([])
    began = time.monotonic()
    with _exclusively(settings.gate_timeout):
        if not examination.has_gpus():
            print("This machine has no NVIDIA GPU, and never had one.")
            holds.release()
            return _store(Report([]))
        # Pods may be running by now, and it is not for the gate to take their plugin away.
        late = holds.kubelet_is_up()
        policy = "warn" if late else settings.gate_policy
        _store(Report([_UNFINISHED], policy=policy))
        try:
            holds.impose(policy)
        except OSError as error:
            print(f"The device plugin cannot be kept from offering the GPUs: {error}", flush=True)
        report = _try_until(began + settings.gate_timeout, policy)
        report = _store(replace(report, seconds=round(time.monotonic() - began, 1)))
        if report.failures:
            preparation.stop_waiting()
        else:
            _open()
            if settings.survive_reset and not late:
                survival.request()
        return report


def by_hand(settings: Settings) -> Report:
    """A gate that has passed stays passed until the next boot. One that has failed is tried again."""
    permit = partial(guard.permit, "gpunode gate", patience=settings.gate_timeout)
    if not settings.gate:
        with permit():
            seen = _attempt(settings.gate_timeout, again=False) if examination.has_gpus() else None
        return Report(seen.findings if seen else [])
    if reports.load(reports.GATE):
        deadline = time.monotonic() + settings.gate_timeout
        with permit() if locks.UNFIT.exists() else contextlib.nullcontext(), _exclusively(settings.gate_timeout):
            report = reports.load(reports.GATE) or Report([])
            if report.failures:
                report = _store(replace(_try_until(deadline, report.policy), seconds=report.seconds))
            if locks.UNFIT.exists() and not report.failures:
                _reopen()
    else:
        report = at_boot(settings)
    commands.run(["systemctl", "restart", "--no-block", PUBLISHER, *([RECOVERY] if report.failures else [])])
    return report


def recover() -> None:
    """Runs for as long as the gate's verdict is against the node. Each try has a deadline."""
    while locks.UNFIT.exists():
        if not (someone_is_installing() or preparation.workloads_are_starting()):
            with contextlib.suppress(locks.BusyError), guard.permit("The gate's recovery", patience=0), _exclusively(0):
                _try_recovery()
        if locks.UNFIT.exists():
            time.sleep(_RECOVERY_PAUSE)


def _try_recovery() -> None:
    before = reports.load(reports.GATE) or Report([_UNFINISHED], policy="warn")
    report = before
    if before.failures:
        attempt = partial(_attempt, _RECOVERY_TIMEOUT, recovering=True, give_way=lambda: bool(maintenance.holder()))
        # Units that hang on a sick driver would hold up any restart of the kubelet, and undo a GPU reset by hand.
        seen = attempt(again=False, look_only=True) if _driver_is_sick(before.findings) else None
        if not (seen and _driver_is_sick(seen.findings)):
            seen = attempt(again=not _was_busy(before.findings))
        if seen is None:
            return
        report = _store(replace(before, findings=seen.findings, time=time.time()))
    if not report.failures:
        _reopen()
    if not report.failures or report.gist != before.gist:
        print(f"The node is {report.summary}", flush=True)
        commands.run(["systemctl", "restart", "--no-block", PUBLISHER])


def _driver_is_sick(found: Sequence[Finding]) -> bool:
    return any(finding.status == "fail" and finding.id in _BEYOND_SETTING_UP for finding in found)


def _was_busy(found: Sequence[Finding]) -> bool:
    """Then the next try only waits. Starting slow units over would never let them end."""
    return any(finding.id == _BUSY for finding in found)


def someone_is_installing() -> bool:
    """A module that is loaded between two packages could be the old one."""
    return bool(maintenance.holder()) or any(
        process.name in _INSTALLERS and process.shares_our_root() for process in processes.running()
    )


def _try_until(deadline: float, policy: str) -> Report:
    report: Report | None = None
    while True:
        again = report is not None and not _was_busy(report.findings)
        seen = _attempt(max(deadline - time.monotonic(), 1), again=again)
        unlucky = seen is None or (seen.cut_short_after is not None and seen.cut_short_after < _HANG)
        if report and unlucky:
            return report
        before, report = report, Report(seen.findings if seen else [_UNFINISHED], policy=policy)
        if not report.failures or time.monotonic() + _PAUSE >= deadline:
            return report
        if not before or report.gist != before.gist:
            print(f"Waiting up to {deadline - time.monotonic():.0f} s. The node is {report.summary}", flush=True)
            _store(report)
            # The publisher's turn comes only after the gate.
            with contextlib.suppress(GpuNodeError):
                commands.run(["systemctl", "restart", "--no-block", ANNOUNCER], timeout=_PAUSE * 2)
        time.sleep(_PAUSE)


def _attempt(
    timeout: float,
    *,
    again: bool,
    recovering: bool = False,
    look_only: bool = False,
    give_way: Callable[[], bool] = lambda: False,
) -> Examination | None:
    deadline = time.monotonic() + timeout
    try:
        limit = min(timeout, _LONGEST_PREPARATION)
        busy = [] if look_only else preparation.prepare(limit, again=again, recovering=recovering)
    except (GpuNodeError, OSError) as error:
        print(error, flush=True)
        busy = []
    if preparation.MIG in busy[:1]:  # it may be resetting a GPU, which fails while anything has that open
        return Examination([_still_starting(busy[0])])
    subject = partial(examination.this_node, patience=0, with_runtime=False)
    seen = examination.examine(table.GATE_CHECKS, subject, max(deadline - time.monotonic(), 1), give_way=give_way)
    if seen and busy and (Report(seen.findings).failures or any(map(boot_unit.is_starting, busy))):
        return replace(seen, findings=[*seen.findings, _still_starting(busy[0])])
    return seen


def _still_starting(unit: str) -> Finding:
    fix = f"See `systemctl list-jobs` and `journalctl -u {unit}`."
    return Finding("fail", f"{unit} is still starting", "the GPUs are still being set up", fix, _BUSY)


def _store(report: Report) -> Report:
    """With what it has left out, so that the publisher need not import every row while the kubelet starts."""
    seen = {finding.id for finding in report.findings}
    report = replace(report, left_out=tuple(check.id for check in table.CHECKS if check.id not in seen))
    reports.store(reports.GATE, report)
    return report


def _open() -> None:
    holds.release()
    locks.UNFIT.unlink(missing_ok=True)


def _reopen() -> None:
    holds.restart_blocked_plugin()
    holds.release()
    holds.start_refused_kubelets()
    commands.run(["systemctl", "reset-failed", UNIT])
    locks.UNFIT.unlink(missing_ok=True)


def _exclusively(timeout: float) -> contextlib.AbstractContextManager[None]:
    return locks.held(reports.DIRECTORY / "gate.lock", timeout)
