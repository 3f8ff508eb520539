"""Load and unload kernel modules, and say what stands in the way. Every reload is `down`, then `up`."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from ..._base.errors import GpuNodeError
from ..._gpu import signing_keys, state, vgpu
from ..._gpu.driver_users import PEERMEM, REQUIRED, unloading_order
from ..._host import commands, systemd

_ADVICE = {
    "not found in directory": (
        "No module is built for this kernel. Install the driver packages first, as gpunode.stack.bootstrap does."
    ),
    "No such device": (
        "The module found no GPU that it supports and that no other driver has taken. Check nvidia_driver_version and "
        "nvidia_driver_flavour against `lspci -nnk -d 10de:`."
    ),
}
_PEERMEM_ADVICE = (
    "It needs the InfiniBand drivers of MLNX_OFED or DOCA, installed before the NVIDIA driver was built. Install those "
    "and build the module again, or set nvidia_driver_peermem to false."
)


class Taken(NamedTuple):
    """Each in the order in which they went."""

    modules: Sequence[str]
    daemons: Sequence[str]


def load(name: str) -> None:
    earlier = set(_driver_log())
    result = commands.run(["modprobe", name], timeout=300)
    if name in state.loaded_modules():
        return
    log = _driver_log()
    logged = [line.partition("] ")[2] for line in log if line not in earlier]
    harm = "so no GPU works" if name in REQUIRED else "so network cards cannot reach the GPUs' memory"
    is_slice = any(vgpu.REJECTED in line for line in log)
    advice = f"The GPU is a slice of one (a vGPU). {vgpu.ADVICE}" if is_slice else _advice(name, result.stderr)
    lines = [f"Could not load {name}, {harm}: {result.tail()}", *logged[-6:], advice]
    raise GpuNodeError("\n".join(lines))


def _driver_log() -> list[str]:
    """With the time, so that a line of this try differs from the same one of an earlier driver."""
    return [line for line in commands.run(["dmesg"]).stdout.splitlines() if "NVRM" in line]


def _advice(name: str, printed: str) -> str:
    if "Key was rejected" in printed or "Required key not available" in printed:
        remedy = (
            signing_keys.rejection(signing_keys.dkms_pair())
            or "Build it again with `dkms build --force`, and install it."
        )
        return f"Secure Boot does not trust the module. {remedy}"
    if name == PEERMEM:
        return _PEERMEM_ADVICE
    return next((text for sign, text in _ADVICE.items() if sign in printed), "See `dmesg` on the node.")


def unload(name: str) -> None:
    for module in unloading_order(name):
        result = commands.run(["rmmod", module], timeout=120)
        if module in state.loaded_modules():
            raise GpuNodeError(
                f"Could not unload {module}: {result.tail()}\n"
                "It keeps the GPUs until the node restarts. Drain and reboot the node, then run again."
            )


def down(daemons: Sequence[str]) -> Taken:
    """Stop the daemons and unload the driver. If a module stays, all is put back."""
    taken = Taken(unloading_order("nvidia"), running(daemons))
    try:
        stop(taken.daemons)
        unload("nvidia")
    except GpuNodeError:
        up(taken)
        raise
    return taken


def up(taken: Taken) -> None:
    """One that does not come back must not keep the others away. Whoever cannot do without a module loads it first."""
    if taken.modules:
        commands.run(["modprobe", "--all", *reversed(taken.modules)], timeout=300)
    for unit in reversed(taken.daemons):
        with contextlib.suppress(commands.CommandTimeoutError):  # IMEX may wait for other nodes
            commands.run(["systemctl", "start", unit], timeout=300)


def running(units: Sequence[str]) -> list[str]:
    states = commands.run(["systemctl", "is-active", "--", *units]).stdout.split() if systemd.is_booted() else []
    return [unit for unit, found in zip(units, states) if found in ("active", "activating", "reloading")]


def stop(units: Sequence[str]) -> None:
    for unit in units:
        systemd.stop(unit)
