"""What the kernel has logged in this boot."""

from __future__ import annotations

import os
import re
import select
import time
from pathlib import Path

from .._base.errors import GpuNodeError
from .._base.files import read_text
from .._base.limits import RefusedInputError
from . import commands

KMSG = Path("/dev/kmsg")
KEPT = Path("/run/gpunode/kernel-errors")  # lines that must not be lost, since a journal drops old ones too
_LONGEST_RECORD = 8192
# A firewall alone can log gigabytes.
_WANTED = re.compile(rb"NVRM|Xid|GPU|nvidia|NVIDIA|module")
_BREATH = 0.2  # so that a flood is read in batches


def messages() -> list[str]:
    """Oldest first, one line each. Where the journal has to help, the newest come twice."""
    try:
        records = _records()
    except OSError as error:
        journal = _journal()
        if not journal:
            raise GpuNodeError(
                f"Neither {KMSG} ({error.strerror}) nor the journal gives the kernel's log. See whether `dmesg` works "
                "as root."
            ) from None
        return journal
    found = [parse_record(record) for record in records]
    # A busy node's buffer wraps within days.
    is_whole = [number for number, _ in found] == list(range(len(found)))
    return ([] if is_whole else [*kept(), *_journal()]) + [line for _, text in found for line in text.splitlines()]


def kept() -> list[str]:
    try:
        return read_text(KEPT).splitlines()
    except RefusedInputError:
        return []


class Follower:
    """Gives each message once, from the oldest that the kernel still has."""

    def __init__(self) -> None:
        self.problem, self._has_missed = "", False
        self._handles: list[int] = []
        try:
            self._handles.append(os.open(KMSG, os.O_RDONLY | os.O_NONBLOCK))
        except OSError as error:
            self.problem = f"{KMSG} cannot be read: {error.strerror}."

    def wait(self, seconds: float) -> None:
        if select.select(self._handles, [], [], seconds)[0]:
            time.sleep(_BREATH)

    def read(self) -> list[str]:
        lines: list[str] = []
        while self._handles:
            try:
                record = os.read(self._handles[0], _LONGEST_RECORD)
            except BrokenPipeError:
                self._has_missed = True
                continue
            except BlockingIOError:
                break
            if record:
                lines += parse_record(record.decode(errors="replace"))[1].splitlines()
            else:  # a container's stand-in for the device
                os.close(self._handles.pop())
        return lines

    def has_missed_some(self) -> bool:
        """Since this was last asked: they were overwritten before they were read."""
        missed, self._has_missed = self._has_missed, False
        return missed


def parse_record(record: str) -> tuple[int, str]:
    """Its sequence number and its text."""
    head, _, body = record.partition(";")
    return int(head.split(",")[1]), body.partition("\n")[0].replace(r"\x0a", "\n")


def _records() -> list[str]:
    records: list[str] = []
    handle = os.open(KMSG, os.O_RDONLY | os.O_NONBLOCK)
    try:
        while True:
            try:
                record = os.read(handle, _LONGEST_RECORD)
            except BrokenPipeError:  # overwritten while we read, and the next read goes on after the gap
                continue
            except BlockingIOError:
                return records
            if not record:  # a container's stand-in for the device
                raise OSError(0, "it is empty")
            records.append(record.decode(errors="replace"))
    finally:
        os.close(handle)


def _journal() -> list[str]:
    argv = ["journalctl", "--dmesg", "--boot", "--quiet", "--no-pager", "--output=cat"]
    return [line.strip() for line in commands.log_lines(argv, _WANTED)]
