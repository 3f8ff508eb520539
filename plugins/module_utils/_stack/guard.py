"""Every change to a node asks here, before it observes: is someone else at work, and is an upgrade half done?

The lock is a record lock: it dies with its process, and no child or daemon inherits it. An upgrade, which spans many
calls and reboots, also keeps others out through `maintenance`. The gate's run at boot takes no lock, since whoever owns
it may be waiting for that run.
"""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from .._base import waiting
from .._base.errors import GpuNodeError
from .._base.files import read_text
from .._base.plan import Plan
from .._host import locks, systemd
from . import maintenance

PATH = Path("/run/gpunode.lock")
PATIENCE = 300  # longer than a try of the gate's recovery
_SAMPLE = 10  # seconds that a sample of the metrics may keep a caller waiting
# Closing any handle of the file would free the lock, so its owner must not open it again.
_owned: set[Path] = set()
_permits: list[str] = []  # who has one in this process


class AtWorkError(locks.BusyError):
    def __init__(self, who: str, advice: str) -> None:
        super().__init__(f"{who} is at work on this node, and two at once could break its GPUs. {advice}")
        self.who = who


class UnderMaintenanceError(AtWorkError):
    """Waiting would not help: a job can take hours."""

    def __init__(self, who: str) -> None:
        super().__init__(
            who,
            "Run this again once that has ended. If it is an upgrade that was interrupted, run gpunode.stack.upgrade "
            f"again to finish it. Its lock, {maintenance.PATH}, also expires by itself.",
        )


class LockedError(AtWorkError):
    def __init__(self, who: str, seconds: float) -> None:
        advice = f"It has not ended in {seconds:g} s. Run this again once it has: its lock, {PATH}, ends with it."
        super().__init__(who, advice)


class HalfDoneError(GpuNodeError):
    def __init__(self) -> None:
        super().__init__(
            "An upgrade of this node is half done, and any other change could break its way on or back. Run "
            "gpunode.stack.upgrade again to finish it. If that keeps failing, add `-e gpunode_rollback=false`, which "
            "gives the change up at its next failure. If the upgrade is blocked by what you cannot lift, or has no "
            f"cluster, delete {maintenance.JOURNAL}: the node's present state then counts as the one to go back to."
        )


@contextmanager
def permit(who: str, *, job: str = "", patience: float | None = None, configures: bool = False) -> Iterator[None]:
    """Waits for a short caller, and gives way at once to an upgrade, unless that is the caller's own `job`.

    A caller that `configures` the stack, and does not only start what is installed, needs every upgrade to have ended.
    """
    with ExitStack() as stack:
        # Hardened nodes give root 077, and node_exporter and apt read what we make as other users.
        stack.callback(os.umask, os.umask(0o022))
        if not (PATH in _owned or _is_lent()):
            require_no_upgrade(job)
            stack.enter_context(turn(who, patience))
            require_no_upgrade(job)  # the last owner may have begun one
        if configures:
            require_nothing_half_done()
        _permits.append(who)
        stack.callback(_permits.pop)
        yield


def apply(plan: Plan) -> None:
    """It takes no permit itself, since what the plan has observed must still hold."""
    if plan.steps and not _permits:
        raise RuntimeError(f"The step `{plan.steps[0].summary}` has no permit. Take one before observing.")
    plan.apply()


def require_no_upgrade(job: str = "") -> None:
    claim = maintenance.read()
    if claim is maintenance.OF_A_LATER_RELEASE:
        raise AtWorkError(claim.holder, f"Upgrade gpunode.stack, or delete {maintenance.PATH} once that has ended.")
    if claim and not (job and claim.job == job):
        raise UnderMaintenanceError(claim.holder)


def require_nothing_half_done() -> None:
    if systemd.is_booted() and maintenance.is_half_done():  # in a chroot, no upgrade could finish it
        raise HalfDoneError


@contextmanager
def turn(who: str, patience: float | None = None) -> Iterator[None]:
    """The file lock alone, for a look that must not see half of someone's step."""
    if os.geteuid():  # another user can change only files of their own
        yield
        return
    seconds = PATIENCE if patience is None else patience
    handle = waiting.poll(_take, lambda taken: taken is not None, timeout=seconds, interval=0.2)
    if handle is None:
        raise LockedError(_owner() or "Another run", seconds)
    _owned.add(PATH)
    try:
        os.ftruncate(handle, 0)
        os.write(handle, who.encode())
        # No sample begins from here on. One that hangs is left to those who ask what uses the GPUs.
        waiting.poll(lambda: locks.owner(locks.SAMPLING), lambda pid: pid is None, timeout=_SAMPLE, interval=0.05)
        yield
    finally:
        _owned.discard(PATH)
        PATH.unlink(missing_ok=True)
        os.close(handle)


def other() -> str | None:
    """Who else is at work. Asking takes no lock and makes no file."""
    return maintenance.holder() or _owner()


def _take() -> int | None:
    handle = os.open(PATH, os.O_WRONLY | os.O_CREAT, 0o600)
    # The last owner may have deleted the file since it was opened.
    if locks.acquire(fcntl.lockf, handle, timeout=0, interval=0) and os.fstat(handle).st_nlink:
        return handle
    os.close(handle)
    return None


def _owner_pid() -> int | None:
    return None if os.geteuid() or PATH in _owned else locks.owner(PATH)


def _owner() -> str | None:
    pid = _owner_pid()
    return None if pid is None else f"{read_text(PATH) or 'Another run'} (process {pid})"


def _is_lent() -> bool:
    """Repair and upgrade run `gpunode gate`, and wait for it."""
    pid = _owner_pid()
    return bool(pid) and pid == os.getppid()  # both are 0 for a process outside of our PID namespace
