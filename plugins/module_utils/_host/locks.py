"""Locks between our own programs on a node. The kernel frees them when their holder ends."""

from __future__ import annotations

import contextlib
import fcntl
import os
import struct
from collections.abc import Callable, Iterator
from pathlib import Path

from .._base import waiting
from .._base.errors import GpuNodeError

# The gate's recovery runs only while this exists.
UNFIT = Path("/run/gpunode/unfit")
SAMPLING = Path("/run/gpunode/sample.lock")  # the metrics have the GPUs open
_LONGEST_EDIT = 600
_FLOCK = struct.Struct("hhqqi4x")  # struct flock on 64-bit Linux


class BusyError(GpuNodeError):
    """Someone else has the lock."""


def acquire(lock: Callable[[int, int], None], handle: int, *, timeout: float, interval: float) -> bool:
    """`lock` is fcntl's flock or lockf. False if someone else still has the file at the deadline."""

    def take() -> bool:
        with contextlib.suppress(BlockingIOError, PermissionError):  # only lockf says so with the second
            lock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        return False

    return waiting.poll(take, bool, timeout=timeout, interval=interval)


def owner(path: Path) -> int | None:
    """The process that has a record lock on it, or 0 for one in another PID namespace."""
    try:
        handle = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return None
    try:
        answer = fcntl.fcntl(handle, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0))
    finally:
        os.close(handle)
    kind, *_, owner = _FLOCK.unpack(answer)
    return None if kind == fcntl.F_UNLCK else int(owner)


@contextlib.contextmanager
def holding(
    lock: Callable[[int, int], None], handle: int, *, timeout: float, interval: float, busy: str
) -> Iterator[None]:
    """Closes the handle afterwards. `busy` is the error at the deadline."""
    try:
        if not acquire(lock, handle, timeout=timeout, interval=interval):
            raise BusyError(busy)
        yield
    finally:
        os.close(handle)


@contextlib.contextmanager
def held(path: Path, timeout: float) -> Iterator[None]:
    """A record lock, because a forked child that never ends must not inherit it."""
    path.parent.mkdir(mode=0o755, exist_ok=True)
    busy = (
        f"The boot gate or its recovery is still at work on the GPUs after {timeout:g} s. "
        "See `journalctl -t gpunode`, then try again."
    )
    with holding(fcntl.lockf, os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), timeout=timeout, interval=0.5, busy=busy):
        yield


@contextlib.contextmanager
def editing(directory: Path) -> Iterator[None]:
    """For reading a file in it and writing that back."""
    directory.mkdir(mode=0o755, parents=True, exist_ok=True)
    busy = (
        f"Another process has had {directory} locked for {_LONGEST_EDIT} s, so nothing in it was changed. "
        "`lslocks` names it. Run again once it has ended."
    )
    with holding(fcntl.flock, os.open(directory, os.O_RDONLY), timeout=_LONGEST_EDIT, interval=0.05, busy=busy):
        yield
