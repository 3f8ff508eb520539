"""Check a running node. It reports, and never cordons."""

from __future__ import annotations

from functools import partial

from ..checks import host
from ..errors import GpuNodeError
from ..host import commands, maintenance
from . import examination, gate, holds, reports, survival
from .reports import Report

TIMEOUT = 240
_PATIENCE = 30  # a plugin that is registering again after a kubelet restart is no fault


class MaintenanceError(GpuNodeError):
    """Opening a GPU now could keep the driver from being unloaded."""


def check(timeout: float, patience: int = 0) -> Report:
    if not examination.has_gpus():
        return Report([])
    subject = partial(examination.this_node, patience=patience)
    seen = examination.examine(host.CHECKS, subject, timeout, give_way=lambda: bool(maintenance.holder()))
    if seen is None:
        raise MaintenanceError(f"{maintenance.holder() or 'an upgrade'} is working on the GPUs. Check again after it.")
    return Report(seen.findings)


def run() -> None:
    survival.lift_leftover()
    if not holds.UNFIT.exists():  # or the gate's recovery is checking already, unless an operator has paused it
        holds.release()  # what an earlier boot left, if this one had no gate
        try:
            report = check(TIMEOUT, _PATIENCE)
            reports.store(reports.WATCH, report)
            print(report.summary)
        except MaintenanceError as error:
            print(error)
    commands.output(["systemctl", "restart", "--no-block", gate.PUBLISHER])
