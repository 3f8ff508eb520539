"""The steps to IMEX as it is wanted. The daemon stops before its peers change, so none runs with former ones."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from ..._base import records, versions, waiting
from ..._base.errors import GpuNodeError
from ..._base.files import read_verbatim, same_file, write_atomically
from ..._base.plan import Plan, Step, write_file
from ..._gpu import exposure, jobs, state
from ..._host import boot_unit, commands, config_files, systemd
from ..._host.boot_program import BootProgram
from ..._host.boot_unit import BootUnit
from ..component import Walk
from ..departure import removing
from . import config, starting
from .config import Record
from .starting import CHANNEL, SERVICE

PROGRAM = BootProgram("imex", starting)
PACKAGED = (Path("/usr/lib/systemd/system"), Path("/lib/systemd/system"))
_FIRST_FOR_COMPUTE_DOMAINS = "570.158.01"
_START_SECONDS = 30


def plan(unit: BootUnit, mode: str, given: Sequence[str], walk: Walk, *, start: bool) -> Plan:
    live, former = start and systemd.is_booted(), config.stored()
    if live:
        boot_unit.await_units(unit.name, timeout=unit.timeout + 30)
    if mode == "none":
        down, steps = removal_steps(unit, live=live)
        _require_idle([*down, *_closing(unit, live=live)], walk)
        return Plan([*down, *steps])
    has_driver = not (walk.is_pending("driver") or walk.awaits_reboot)
    if has_driver and not commands.find("nvidia-imex"):
        raise GpuNodeError("nvidia-imex is not installed. Install it at exactly the driver's version, then run again.")
    record = (
        replace(former, mode=mode) if former else Record(mode, _is_enabled() and bool(config.peers()), _is_masked())
    )
    if mode == "compute_domains":
        return Plan(_for_compute_domains(unit, record, walk, live=live))
    return Plan(_for_service(unit, record, config.parse_peers(given), walk, live=live, has_driver=has_driver))


def _for_service(
    unit: BootUnit, record: Record, peers: list[str], walk: Walk, *, live: bool, has_driver: bool
) -> list[Step]:
    path, present, listing = config.peers_file(), config.peers(), []
    if not (peers or present):
        raise GpuNodeError(
            f"IMEX has no peers in {path}, so it would not start. "
            "Set nvidia_driver_imex_peers to the addresses of all nodes of the domain."
        )
    if peers and peers != present:
        if live:
            config.require_own_address(peers)
        if record.peers_file != str(path):
            record = replace(record, peers_file=str(path), former_peers=config_files.read(str(path)))
        listing = write_file(path, read_verbatim(path), "".join(f"{peer}\n" for peer in peers))
    stopping = _stopping(live=live) if listing else []
    _require_idle(stopping, walk)
    steps = [*_recording(record), *stopping, *listing, *_state_steps(enabled=True, masked=False, live=live)]
    steps += PROGRAM.install_steps(PROGRAM.observe()) + unit.install_steps(unit.observe())
    if live and has_driver and state.is_live():
        steps += [] if starting.has_channel() else [Step(f"make {CHANNEL}", starting.make_channel)]
        steps += [Step(f"start {SERVICE}", start_daemon)] if stopping or not is_running() else []
    return steps


def _for_compute_domains(unit: BootUnit, record: Record, walk: Walk, *, live: bool) -> list[Step]:
    loaded = state.loaded() if live else None
    require_compute_domains(walk.foresee("driver").get("version") or (loaded.version if loaded else ""))
    stopping = _stopping(live=live)
    _require_idle([*stopping, *_closing(unit, live=live)], walk)
    masking = _state_steps(enabled=False, masked=True, live=live)
    return [*_recording(record), *stopping, *_without_channel(unit, live=live), *masking]


def require_compute_domains(driver: str) -> None:
    if driver and versions.numbers(driver) < versions.numbers(_FIRST_FOR_COMPUTE_DOMAINS):
        raise GpuNodeError(
            f"ComputeDomains need driver {_FIRST_FOR_COMPUTE_DOMAINS} or later, and would not work on {driver}. "
            "Choose a later driver in nvidia_driver_version, or set nvidia_driver_imex to service."
        )


def removal_steps(unit: BootUnit, *, live: bool, driver_stays: bool = True) -> tuple[list[Step], list[Step]]:
    """The daemon's stop, and the rest. A daemon that was enabled before us goes on, with its former peers."""
    record, steps = config.stored(), _without_channel(unit, live=live)
    if record is None:
        return [], steps
    path, peers = Path(record.peers_file), record.former_peers
    listing = []
    if record.peers_file and config_files.read(record.peers_file) != peers:
        put_back = Step(f"put {path} back", partial(write_atomically, path, config_files.encoded(peers or "")))
        listing = removing([path]) if peers is None else [put_back]
    down = _stopping(live=live) if listing or not record.was_enabled else []
    steps += listing + _state_steps(enabled=record.was_enabled, masked=record.was_masked, live=live)
    if live and driver_stays and record.was_enabled and (down or not is_running()):
        steps.append(Step(f"start {SERVICE}", starting.ask_to_start))
    return down, steps + removing([config.RECORD])


def _closing(unit: BootUnit, *, live: bool) -> list[Step]:
    """A container that was given the channel would not start again without it."""
    is_ours = live and unit.is_enabled and CHANNEL.exists()
    return [Step(f"remove {CHANNEL}", starting.remove_channel)] if is_ours else []


def _without_channel(unit: BootUnit, *, live: bool) -> list[Step]:
    return _closing(unit, live=live) + unit.removal_steps(unit.observe()) + PROGRAM.removal_steps(PROGRAM.observe())


def _recording(record: Record) -> list[Step]:
    text = records.as_text(asdict(record))
    return [] if record == config.stored() else write_file(config.RECORD, read_verbatim(config.RECORD), text)


def _stopping(*, live: bool) -> list[Step]:
    return [Step(f"stop {SERVICE}", partial(systemd.stop, SERVICE))] if live and systemd.is_up(SERVICE) else []


def _require_idle(stopping: Sequence[Step], walk: Walk) -> None:
    if stopping:
        jobs.require_none("Stopping IMEX would end the jobs that share memory with other nodes.", walk.daemons)


def _is_enabled() -> bool:
    return (boot_unit.WANTED / SERVICE).is_symlink()


def _is_masked() -> bool:
    return same_file(boot_unit.UNITS / SERVICE, os.devnull)


def _state_steps(*, enabled: bool, masked: bool, live: bool) -> list[Step]:
    """Without systemctl, whose reload can cost running containers their GPUs."""
    own, steps = boot_unit.UNITS / SERVICE, []
    if masked != _is_masked():
        if masked and os.path.lexists(own):
            raise GpuNodeError(f"{own} is a unit of your own, so {SERVICE} cannot be masked. Move it, then run again.")
        steps.append(
            Step(f"mask {SERVICE}", partial(own.symlink_to, os.devnull))
            if masked
            else Step(f"unmask {SERVICE}", own.unlink)
        )
        if live and not exposure.exposed():
            steps.append(Step("reload systemd", partial(commands.output, ["systemctl", "daemon-reload"], timeout=120)))
    if enabled != _is_enabled():
        steps += [Step(f"enable {SERVICE}", _enable)] if enabled else removing([boot_unit.WANTED / SERVICE])
    return steps


def _enable() -> None:
    # Looked for only now: the package that brings it may have been still to come.
    for directory in (boot_unit.UNITS, *PACKAGED):
        if (directory / SERVICE).is_file():
            return boot_unit.enable(directory / SERVICE)
    raise GpuNodeError(f"{SERVICE} is not installed. Install nvidia-imex at the driver's version, then run again.")


def is_running() -> bool:
    """Or on its way."""
    return boot_unit.is_starting(SERVICE) or systemd.is_active(SERVICE)


def start_daemon() -> None:
    """One that is still starting at the end waits for its peers, which is no fault of this node."""
    starting.ask_to_start()
    waiting.poll(partial(boot_unit.is_starting, SERVICE), lambda busy: not busy, timeout=_START_SECONDS, eager=True)
    if not is_running():
        raise GpuNodeError(
            f"{SERVICE} does not start: {systemd.last_log_lines(SERVICE)}\n"
            "It needs the driver's own version, and this node's address among its peers. See /var/log/nvidia-imex.log."
        )
