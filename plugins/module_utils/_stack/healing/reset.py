"""Reset some GPUs: down in reverse, reset, up. No process is killed."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from pathlib import Path

from ..._base import waiting
from ..._base.errors import GpuNodeError
from ..._components import table
from ..._components.machine import Expected
from ..._components.modules import loading
from ..._gpu import driver_users, fabric, gpu_users, pci, smi, xid
from ..._gpu.smi_report import Gpu
from ..._host import commands
from ..._host.processes import Process
from .. import guard, repair
from ..upgrade import holders, settling
from .history import History

KMSG = Path("/dev/kmsg")
_IN_USE = 255
_RESET_SECONDS = 300
_FABRIC_SECONDS = 120
_RESET_WITH_THEIR_PEERS = re.compile(r"\b[PV]100.*SXM")
_GA100 = 0x20  # how the PCI ids of the A100 and A800 begin. Behind NVSwitches, the fabric manager resets them.


def listed() -> list[Gpu]:
    """A sick GPU can keep nvidia-smi from listing any, and a reset may still work."""
    try:
        return smi.gpus()
    except GpuNodeError:
        return []


def with_peers(addresses: Sequence[str], gpus: Sequence[Gpu]) -> list[str]:
    """Before Ampere, GPUs that NVLink joins can only be reset together."""
    linked = [gpu.address for gpu in gpus if _RESET_WITH_THEIR_PEERS.search(gpu.name)]
    return sorted({*addresses, *(linked if set(linked) & set(addresses) else ())})


def users(addresses: Sequence[str], gpus: Sequence[Gpu]) -> list[Process]:
    """Of these GPUs, or of any where the driver does not say which device each has."""
    devices = [f"/dev/nvidia{gpu.minor}" for gpu in gpus if gpu.address in addresses and gpu.minor is not None]
    return [
        process
        for process in gpu_users.holders()
        if len(devices) < len(addresses)
        or not process.open_files().isdisjoint(devices)
        or any(process.maps(f"{device}\n") for device in devices)
    ]


def run(history: History, addresses: Sequence[str], stop_services: Sequence[str], patience: float) -> None:
    gpus = listed()
    addresses = with_peers(addresses, gpus)
    if not addresses:  # nvidia-smi would reset them all
        raise GpuNodeError("The finding names no GPU, so none was reset. Run `gpunode check` on the node to see it.")
    try:
        _down(history, _services(stop_services))
        _reset(addresses, gpus, patience)
    finally:
        up(history)


def _services(stop_services: Sequence[str]) -> list[str]:
    bus = pci.scan()  # nvidia-smi may list none
    needs_manager = bus.nvswitches and any(gpu.device_id >> 8 == _GA100 for gpu in bus.gpus)
    units = holders.services({"stop_services": stop_services})
    return [unit for unit in units if not (needs_manager and unit == fabric.SERVICE)]


def _down(history: History, units: Sequence[str]) -> None:
    """What an earlier reset could not bring back stays on record."""
    history.stopped = list(dict.fromkeys([*history.stopped, *loading.running(units)]))
    loaded = driver_users.to_unload_for_reset()
    history.unloaded = loaded or history.unloaded
    history.save()
    for row in reversed(table.ROWS):
        row.pause()
    settling.stop_gate()
    loading.stop(history.stopped)
    if loaded:
        loading.unload(driver_users.DRM)


def _reset(addresses: Sequence[str], gpus: Sequence[Gpu], patience: float) -> None:
    argv = ["nvidia-smi", "--gpu-reset", "-i", ",".join(addresses)]
    # A plugin that is ending, or a monitor's one look, is in the way for a moment.
    result = waiting.poll(
        lambda: commands.run(argv, timeout=_RESET_SECONDS),
        lambda tried: tried.code != _IN_USE,
        timeout=patience,
        interval=2,
    )
    if not result.ok:
        using = gpu_users.names(users(addresses, gpus)) if result.code == _IN_USE else []
        said = " ".join(result.stdout.strip().partition("\n\n")[0].split()) or result.tail(3)
        who = f" It is used by {', '.join(using)}." if using else ""
        who += driver_users.drm_obstacle() if result.code == _IN_USE else ""
        raise GpuNodeError(f"`{' '.join(argv)}` exits with {result.code}: {said.rstrip('.')}.{who}")
    for address in addresses:
        KMSG.write_text(f"{xid.reset_notice(address)}\n")


def up(history: History) -> None:
    """Also after a reset that was refused, or that a crash cut short."""
    daemons = [unit for unit in history.stopped if unit in driver_users.SERVICES]
    try:
        loading.up(loading.Taken(history.unloaded, daemons))
        # A reset takes the MIG instances. What stays broken is for the validation to name.
        with contextlib.suppress(GpuNodeError):
            guard.apply(repair.plan(repair.due(Expected(timeout=_FABRIC_SECONDS)), {}))
        loading.up(loading.Taken((), [unit for unit in history.stopped if unit not in daemons]))
    finally:
        settling.bring_back(None)
    history.stopped, history.unloaded = [], []
    history.save()
