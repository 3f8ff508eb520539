"""The record by which an upgrade keeps everyone else away from the GPUs between its calls. See `guard`.

It outlives a reboot, and ends by itself so that a dead controller does not leave the node unwatched.
"""

from __future__ import annotations

import re
import time
from pathlib import Path
from typing import NamedTuple

from .._base import records
from .._base.files import STATE_DIRECTORY, read_text, write_atomically
from .._host import processes

PATH = STATE_DIRECTORY / "maintenance.json"
JOURNAL = STATE_DIRECTORY / "upgrade/journal.json"  # unlike the record, it never expires
UNDER_WAY = ("switching", "reverting")  # of its phases
HEALING = "heal"  # its job, and the owner of its cordons and pauses
_REPAIR = re.compile(r"A repair \(pid (\d+)\)")  # as releases before 0.4.0 stored one


class Claim(NamedTuple):
    holder: str
    job: str = ""  # its later runs go on where this one was interrupted


OF_A_LATER_RELEASE = Claim("A later release of gpunode.stack")


def read(path: Path | None = None) -> Claim | None:
    """None if it is damaged too: nobody can be relying on it."""
    path = path or PATH
    try:
        return records.read_unless_damaged(path, _unless_over, so="its owner is unknown")
    except records.LaterFormatError:
        return OF_A_LATER_RELEASE


def _unless_over(stored: records.Fields) -> Claim | None:
    name = str(stored["holder"])
    repair = _REPAIR.fullmatch(name)
    if time.time() >= stored["expires"] or (repair and not (processes.PROC / repair[1]).exists()):
        return None
    return Claim(name, stored.get("job") or rollout_of(name))  # releases before 0.4.0 stored no job


def holder(path: Path | None = None) -> str | None:
    claim = read(path)
    return claim.holder if claim else None


def is_half_done() -> bool:
    """Whether an upgrade has begun to switch, and has neither kept nor given up its change."""
    text, so = read_text(JOURNAL), "it is not known whether an upgrade is half done"
    remedy = "Restore it, or delete the file to accept the node as it is."
    return (
        bool(text) and records.parse(text, lambda stored: stored["phase"], JOURNAL, so=so, remedy=remedy) in UNDER_WAY
    )


def rollout_of(run: str) -> str:
    """An upgrade calls its run ROLLOUT/RUN. A rollout gives a node's slot to one run at a time."""
    return run.rpartition("/")[0]


def take(by: str, seconds: float, job: str = "") -> None:
    """Take or renew it, under the guard's permit."""
    write_atomically(PATH, records.as_text({"holder": by, "job": job, "expires": time.time() + seconds}).encode())


def release() -> None:
    """Under the guard's permit."""
    PATH.unlink(missing_ok=True)
