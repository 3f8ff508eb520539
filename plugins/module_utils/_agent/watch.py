"""Check a running node. It reports, and never cordons."""

from __future__ import annotations

import contextlib
import time
from functools import partial

from .._base import waiting
from .._base.errors import GpuNodeError
from .._components import table
from .._components.machine import Machine
from .._host import commands, locks
from .._stack import guard, maintenance
from . import examination, facts, gate, holds, labelling, reports, standing, survival
from .reports import Report
from .settings import Settings

TIMEOUT = 240
_BRIEF = 20  # a module that soon ends is not to cost the watch a round
_PATIENCE = 30  # a plugin that is registering again after a kubelet restart is no fault


class MaintenanceError(GpuNodeError):
    """Opening a GPU now could keep the driver from being unloaded."""


def check(settings: Settings, timeout: float, *, is_timed: bool = False) -> Report:
    """The timer's run gives way to anyone, and gathers the facts. Any other gives way only to an upgrade."""
    at_work = guard.other if is_timed else maintenance.holder
    if not examination.has_gpus():
        return Report([])
    # Held to less than a validation was, the node would be called fit again with nothing mended.
    subject = partial(
        examination.this_node,
        patience=_PATIENCE if is_timed else 0,
        fail_on_broken_pods=settings.fail_on_broken_pods,
        least_gpus=standing.read().gpu_count,
        keeps_counters=is_timed,
    )
    afterwards = _gather if is_timed else None
    deadline = time.monotonic() + timeout
    try:
        with examination.turn(timeout / 2):
            left = deadline - time.monotonic()
            seen = examination.examine(
                table.CHECKS, subject, left, give_way=lambda: bool(at_work()), afterwards=afterwards
            )
    except locks.BusyError:
        raise MaintenanceError(
            f"another check is still at the GPUs after {timeout / 2:g} s. Run this again in a minute. If that check "
            "stays, look for NVRM lines in `dmesg`."
        ) from None
    if seen is None:
        raise MaintenanceError(f"{at_work() or 'another run'} is working on the GPUs. Check again after it.")
    return Report(seen.findings)


def _gather(machine: Machine) -> None:
    facts.store(table.facts(machine))
    labelling.gather_if_heard(machine)


def share(settings: Settings, report: Report) -> None:
    """A monitor may run `gpunode check` every few seconds, so only news reaches the API server."""
    # While the gate is against the node, its own verdict is the one that is out.
    if not (settings.publishes and report.findings) or locks.UNFIT.exists():
        return
    with contextlib.suppress(GpuNodeError, OSError):  # a full /run must not cost the caller its answer
        last = reports.load(reports.WATCH)
        if not (last and last is reports.current(reports.load(reports.GATE), last) and last.gist == report.gist):
            reports.store(reports.WATCH, report)
            commands.run(["systemctl", "restart", "--no-block", gate.ANNOUNCER])


def run(settings: Settings) -> None:
    survival.lift_leftover()
    if not locks.UNFIT.exists():  # or the gate's recovery is checking already, unless an operator has paused it
        holds.release()  # what an earlier boot left, if this one had no gate
        waiting.poll(guard.other, lambda who: not who, timeout=_BRIEF)
        facts.PATH.unlink(missing_ok=True)  # or a run that hangs would pass the last one's off as new
        try:
            report = check(settings, TIMEOUT, is_timed=True)
            reports.store(reports.WATCH, report)
            print(report.summary)
        except MaintenanceError as error:
            print(error)
    commands.output(["systemctl", "restart", "--no-block", gate.PUBLISHER])
