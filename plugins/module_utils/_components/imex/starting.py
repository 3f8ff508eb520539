"""Make IMEX channel 0, and start the daemon. A boot and each load of the driver run this too.

The driver makes the channel only for a module option, which would take a reload.
"""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Sequence
from pathlib import Path

from ..._base.errors import GpuNodeError, exits_on_error
from ..._base.files import read_text
from ..._gpu import state
from ..._host import commands

SERVICE = "nvidia-imex.service"
CHANNEL = Path("/dev/nvidia-caps-imex-channels/channel0")
LINKS = Path("/dev/char")
DRIVERS = Path("/proc/devices")


def _major() -> int | None:
    """It can be another after each load."""
    rows = map(str.split, read_text(DRIVERS).splitlines())
    return next((int(row[0]) for row in rows if row[1:] == [CHANNEL.parent.name]), None)


def has_channel() -> bool:
    """With its link, or a reload of systemd takes it from running pods."""
    major = _major()
    is_right = major is not None and CHANNEL.is_char_device() and CHANNEL.stat().st_rdev == os.makedev(major, 0)
    return is_right and (LINKS / f"{major}:0").resolve() == CHANNEL


def make_channel() -> None:
    major = _major()
    if major is None:
        raise GpuNodeError(
            f"The loaded driver, {state.loaded()}, has no IMEX channels, so pods cannot use IMEX. Set "
            "nvidia_driver_version to 550 or later and run gpunode.stack.upgrade, or set nvidia_driver_imex to none."
        )
    if has_channel():
        return
    remove_channel()
    for directory in (CHANNEL.parent, LINKS):
        directory.mkdir(exist_ok=True)
    os.mknod(CHANNEL, stat.S_IFCHR, os.makedev(major, 0))
    CHANNEL.chmod(0o666)
    (LINKS / f"{major}:0").unlink(missing_ok=True)
    (LINKS / f"{major}:0").symlink_to(os.path.relpath(CHANNEL, LINKS))


def remove_channel() -> None:
    for path in [*(link for link in LINKS.glob("*:0") if link.resolve() == CHANNEL), CHANNEL]:
        path.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # other channels are the operator's
        CHANNEL.parent.rmdir()


def ask_to_start() -> None:
    """After a crash, its start lasts until the peers that had imported memory are back."""
    commands.run(["systemctl", "reset-failed", SERVICE])
    commands.output(["systemctl", "start", "--no-block", SERVICE])


@exits_on_error
def main(_arguments: Sequence[str]) -> int:
    make_channel()
    ask_to_start()
    return 0
