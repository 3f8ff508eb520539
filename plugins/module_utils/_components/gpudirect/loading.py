"""Load GPUDirect's modules and make their device files. It is also the program that each boot and driver load runs."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Collection, Sequence
from pathlib import Path

from ..._base.errors import GpuNodeError, exits_on_error
from ..._base.files import read_text
from ..._gpu import state
from ..._host import commands
from . import features
from .features import GDRCOPY, RDMA, Addition

DEV = Path("/dev")
MAJORS = Path("/proc/devices")
_RDMA_MODULES = ("ib_uverbs", "rdma_ucm")  # their device files are what a pod is given


def fault(addition: Addition) -> str:
    device = DEV / addition.device
    if addition.module not in state.loaded_modules():
        return f"{addition.module} is not loaded"
    if not device.is_char_device() or os.major(device.stat().st_rdev) != _major(addition):
        return f"{device} is missing or outdated"
    return "" if _link(device).resolve() == device else f"{device} has no /dev/char link"


def _major(addition: Addition) -> int:
    """It is whichever was free when the module loaded."""
    found = re.search(rf"(?m)^\s*(\d+) {addition.name}$", read_text(MAJORS))
    return int(found[1]) if found else 0


def _link(device: Path) -> Path:
    number = device.stat().st_rdev
    return DEV / f"char/{os.major(number)}:{os.minor(number)}"


def has_rdma_device() -> bool:
    return any(DEV.glob("infiniband/uverbs*"))


def load(addition: Addition) -> None:
    result = commands.run(["modprobe", addition.module], timeout=300)
    if addition.module not in state.loaded_modules():
        raise GpuNodeError(
            f"Could not load {addition.module}, so {addition.title} does not work: {result.tail()}\n"
            f"See `dmesg`. Install a release of {addition.name} that supports this driver and kernel, then run again."
        )
    if addition is GDRCOPY and fault(addition):  # it tells neither the kernel nor udev of its device
        remove_device()
        device = DEV / addition.device
        os.mknod(device, stat.S_IFCHR, os.makedev(_major(addition), 0))
        device.chmod(0o666)
        _link(device).parent.mkdir(exist_ok=True)
        _link(device).unlink(missing_ok=True)
        _link(device).symlink_to(f"../{device.name}")
    elif fault(addition):
        commands.run(["udevadm", "settle", "--timeout=30"])


def remove_device() -> None:
    device = DEV / GDRCOPY.device
    if device.exists():
        if _link(device).resolve() == device:
            _link(device).unlink()
        device.unlink()


def load_rdma() -> None:
    """A node without such a network card may not have them. The check says so."""
    commands.run(["modprobe", "--all", *_RDMA_MODULES], timeout=300)


def bring_up(wanted: Collection[str]) -> None:
    """One that fails must not keep the other away."""
    if RDMA in wanted:
        load_rdma()
    failures = []
    for addition in filter(fault, features.additions(wanted)):
        try:
            load(addition)
        except GpuNodeError as error:
            failures.append(str(error))
    if failures:
        raise GpuNodeError("\n".join(failures))


@exits_on_error
def main(_: Sequence[str]) -> int:
    bring_up(features.recorded())
    return 0
