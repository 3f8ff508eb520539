"""Running processes, read from /proc."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .._base.files import read_text

PROC = Path("/proc")
_LONGEST_NAME = 64


@dataclass(frozen=True)
class Process:
    pid: int
    name: str

    @property
    def directory(self) -> Path:
        return PROC / str(self.pid)

    def arguments(self) -> list[str]:
        return read_text(self.directory / "cmdline").split("\0")[:-1]

    def environment(self) -> dict[str, str]:
        """Empty once it is ending."""
        return dict(entry.partition("=")[::2] for entry in read_text(self.directory / "environ").split("\0") if entry)

    def age(self) -> float:
        """In seconds, and 0 once it has ended."""
        after_name = read_text(self.directory / "stat").rpartition(")")[2].split()
        if not after_name:
            return 0
        return float(read_text(PROC / "uptime").split()[0]) - int(after_name[19]) / os.sysconf("SC_CLK_TCK")

    def cgroups(self) -> str:
        return read_text(self.directory / "cgroup")

    def shares_our_root(self) -> bool:
        """False for a process in a container, and for the host's processes when we are in a chroot."""
        try:
            return os.path.samefile(self.directory / "root", "/")
        except OSError:
            return False

    def open_files(self) -> set[str]:
        try:
            descriptors = list((self.directory / "fd").iterdir())
        except OSError:
            return set()
        targets = set()
        for descriptor in descriptors:
            with contextlib.suppress(OSError):  # closed since, or not ours to see
                targets.add(os.readlink(descriptor))
        return targets

    def maps(self, prefix: str) -> bool:
        try:
            return f" {prefix}" in read_text(self.directory / "maps")
        except OSError:
            return False


def running() -> Iterator[Process]:
    """Without pathlib, which would be most of the watch's cost on a node with thousands."""
    for pid in filter(str.isdecimal, os.listdir(PROC) if PROC.is_dir() else ()):
        try:
            with open(f"{PROC}/{pid}/comm", "rb", buffering=0) as comm:
                name = comm.read(_LONGEST_NAME).decode(errors="replace").strip()
        except (FileNotFoundError, ProcessLookupError):  # it has ended
            continue
        if name:
            yield Process(int(pid), name)


def on_host(*names: str) -> list[Process]:
    return [process for process in running() if process.name in names and process.shares_our_root()]


def flag_value(arguments: list[str], *flags: str) -> str | None:
    """The last value given as `--flag=value` or `--flag value`."""
    value = None
    for argument, following in zip(arguments, [*arguments[1:], None]):
        flag, equals, inline = argument.partition("=")
        if flag in flags:
            value = inline if equals else following
    return value
