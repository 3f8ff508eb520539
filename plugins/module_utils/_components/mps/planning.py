"""The steps to MPS as it is wanted. The daemon stops before its settings change, so none runs with former ones."""

from __future__ import annotations

import contextlib
import os
import shutil
from dataclasses import asdict
from functools import partial

from ..._base import records
from ..._base.errors import GpuNodeError
from ..._base.files import read_verbatim
from ..._base.plan import Plan, Step, write_file
from ..._gpu import jobs, mps, smi, state
from ..._host import boot_unit, commands, systemd
from ..._host.boot_program import BootProgram
from ..._host.boot_unit import BootUnit
from ..component import Walk
from ..departure import removing
from . import daemon
from .daemon import CONTROL, Sharing

PROGRAM = BootProgram("mps", daemon)
_HARM = "A change of MPS would end the jobs that use it, and change the GPUs' compute mode under any others."


def plan(unit: BootUnit, wanted: Sharing, walk: Walk, *, start: bool) -> Plan:
    live = start and systemd.is_booted()
    if live:
        boot_unit.await_units(unit.name, timeout=unit.timeout + 30)
    if wanted.replicas == 1:
        jobs.require_none(_HARM, walk.daemons)
        down, steps = removal_steps(unit, live=live)
        return Plan([*down, *steps])
    has_driver = not (walk.is_pending("driver") or walk.awaits_reboot)
    if has_driver and not commands.find(CONTROL):
        raise GpuNodeError(
            f"{CONTROL} is not installed, so MPS cannot run. Install it at the driver's version, then run again. "
            "Debian's own driver has it in nvidia-cuda-mps."
        )
    is_new, is_up = daemon.stored() != wanted, live and systemd.is_up(unit.name)
    serves = is_up and not is_new and daemon.served_percentage(wanted) == wanted.thread_percentage
    can_start = live and has_driver and state.is_live()
    if serves and can_start:
        serves = daemon.taken() == [gpu.uuid for gpu in smi.gpus()]
    if can_start and not serves:
        _require_possible(unit, wanted, walk, is_up=is_up)
    if live and not serves and (is_new or systemd.is_active(unit.name)):
        jobs.require_none(_HARM, walk.daemons)
    text = records.as_text(asdict(wanted))
    steps = _stopping(unit) if is_up and not serves else []
    steps += write_file(mps.SETTINGS, read_verbatim(mps.SETTINGS), text) if is_new else []
    steps += PROGRAM.install_steps(PROGRAM.observe()) + unit.install_steps(unit.observe())
    if can_start and not serves:
        steps.append(Step(f"start {unit.name}", partial(systemd.start, unit.name)))
    return Plan(steps)


def _require_possible(unit: BootUnit, wanted: Sharing, walk: Walk, *, is_up: bool) -> None:
    daemon.cards(wanted, mig_goes=walk.is_pending("mig"))
    if not is_up and daemon.served_percentage(wanted) is not None:
        raise GpuNodeError(
            f"Another MPS daemon than {unit.name} answers in {wanted.directory}, and two would fight over the GPUs. "
            "Take NVIDIA's mps-control-daemon DaemonSet off this Node, then run again."
        )


def _stopping(unit: BootUnit) -> list[Step]:
    return [Step(f"stop {unit.name}", partial(systemd.stop, unit.name))]


def removal_steps(unit: BootUnit, *, live: bool) -> tuple[list[Step], list[Step]]:
    """Those that need the driver, and the rest. Without our settings, the directory is another daemon's."""
    down = []
    if live and mps.SETTINGS.exists():
        down = _stopping(unit) if systemd.is_up(unit.name) else []
        down += [Step(f"remove {mps.ROOT}", _clear)] if mps.ROOT.exists() else []
    steps = unit.removal_steps(unit.observe()) + PROGRAM.removal_steps(PROGRAM.observe())
    return down, steps + removing([mps.SETTINGS])


def _clear() -> None:
    if os.path.ismount(mps.SHM):
        commands.output(["umount", "--lazy", str(mps.SHM)])
    shutil.rmtree(mps.ROOT)
    with contextlib.suppress(OSError):  # others use it too
        mps.ROOT.parent.rmdir()
