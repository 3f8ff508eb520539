"""What the rest of the collection needs from a package manager, and what apt and dnf share in implementing it."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from .._base import waiting
from .._base.errors import GpuNodeError
from .._base.files import read_text
from .._gpu import gpu_users
from .._host import commands, locks, processes
from . import advice

RUN_AGAIN = "Remove the cause and run again: the next run finishes what is left."
_NO_DOWNLOAD = "Check the repository and the node's network, then run again."
_NO_SOURCE = "Give the node a source for what is missing, or ask for another version."


class UnresolvableError(GpuNodeError):
    """The package manager finds no way to do what was asked."""

    def __init__(self, manager: str, specs: Sequence[str], reasons: str, fix: str = "") -> None:
        super().__init__(
            f"{manager} cannot install {' '.join(specs)}:\n{reasons.rstrip()}\n"
            f"Nothing was installed. {fix or _NO_SOURCE}"
        )


def failure(what: str, result: commands.Result, lines: int = 25) -> GpuNodeError:
    fix = advice.on(f"{result.stdout}\n{result.stderr}", RUN_AGAIN)
    return GpuNodeError(f"{what}:\n{result.tail(lines)}\n{fix}")


def failed_download(manager: str, result: commands.Result) -> GpuNodeError:
    fix = advice.on(result.tail(), _NO_DOWNLOAD)
    return GpuNodeError(f"{manager} could not download every package:\n{result.tail()}\nNothing was installed. {fix}")


@dataclass(frozen=True)
class Package:
    version: str
    held: bool = False
    configured: bool = True  # False where a transaction stopped part of the way through it


@dataclass(frozen=True)
class Offer:
    version: str
    in_archive: bool  # from the distribution, as opposed to NVIDIA
    pinned_by: str = ""  # a setting of the operator's that asks for this version
    barred_by: str = ""  # one that forbids it


@dataclass(frozen=True)
class Change:
    name: str
    before: str | None
    after: str | None


class Build(NamedTuple):
    name: str
    version: str


@dataclass(frozen=True)
class Request:
    """One transaction."""

    exact: Mapping[str, str]  # name to version
    others: tuple[str, ...] = ()  # at any version
    remove: tuple[str, ...] = ()
    family: tuple[str, ...] = ()  # patterns of the dependencies that should have the version of the first exact one
    repair: bool = False  # an interrupted transaction may have left dependencies unmet


@dataclass(frozen=True)
class Deadlines:
    work: int
    lock: int


Installed = Mapping[str, Package]
Offers = Mapping[str, Sequence[Offer]]


class Database(Protocol):
    """The node's installed packages. Nothing here contacts a repository."""

    release_advice: str  # how an operator lifts a hold

    def installed(self) -> Installed: ...

    def owners(self, paths: Sequence[Path]) -> dict[Path, str]:
        """The package of each file that has one."""

    def prerequisites(self) -> tuple[str, ...]:
        """Packages without which holds have no effect."""

    def wait_until_free(self) -> None: ...

    def unfinished(self, names: Sequence[str]) -> bool:
        """Whether an interrupted transaction stands in the way of changing these packages."""

    def finish(self, names: Sequence[str]) -> None: ...

    def hold(self, names: Sequence[str]) -> None: ...

    def release(self, names: Sequence[str]) -> None: ...

    def removal(self, names: Sequence[str]) -> list[str]:
        """These packages, and all that would have to go with them."""

    def remove(self, names: Sequence[str]) -> None: ...

    def files_in(self, directory: Path) -> dict[Build, Path]:
        """The package files there."""

    def unpack(self, file: Path, directory: Path) -> None:
        """Runs none of its scripts."""

    def install_files(self, files: Sequence[Path], remove: Sequence[Build]) -> None:
        """One transaction, whatever is held."""


class Catalogue(Protocol):
    """The repositories, on a private copy of the node's sources and indexes.

    Planning has to see a repository before the node is told about it, and must not change the node. The install then
    runs on the same copy, so it does what was planned.
    """

    problems: str  # someone else's broken source is no reason to stop, but it may explain a later failure
    downloads: Path

    def offers(self, patterns: Sequence[str]) -> Offers: ...

    def dependencies(self, patterns: Sequence[str]) -> Mapping[Build, str]:
        """Each build that is on offer or installed, with its Depends field if it has one."""

    def lacks(self, name: str) -> bool: ...

    def simulate(self, request: Request) -> list[Change]: ...

    def sizes(self, changes: Sequence[Change]) -> tuple[int, int]:
        """Bytes to download, and bytes once unpacked."""

    def install(self, request: Request) -> None:
        """Downloads and verifies every package before it touches an installed one."""

    def download(self, builds: Sequence[Build], directory: Path) -> None:
        """Verified, as for an install."""


def owned(paths: Sequence[Path], listed: Iterable[tuple[str, str]]) -> dict[Path, str]:
    """`listed`: packages and their files, which may be named through a link such as /lib."""

    def settled(path: Path) -> Path:
        return path.parent.resolve() / path.name

    names = {path.name for path in paths}
    packages = {settled(Path(file)): package for package, file in listed if Path(file).name in names}
    return {path: packages[settled(path)] for path in paths if settled(path) in packages}


def scratch_directory(stack: ExitStack) -> Path:
    directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gpunode-", dir="/var/tmp")))
    directory.chmod(0o755)  # apt downloads as another user
    return directory


def copy_indexes(source: Path, target: Path, *ignored: str) -> None:
    """A head start for the refresh that follows, which fetches whatever is missing."""
    try:
        shutil.copytree(source, target, ignore=shutil.ignore_patterns(*ignored))
    except OSError:
        shutil.rmtree(target, ignore_errors=True)


def wait_for_locks(paths: Sequence[Path], timeout: float) -> None:
    """A lock is never taken away."""
    taken = waiting.poll(
        lambda: [(path, pid) for path in paths if (pid := _holder(path)) is not None],
        lambda found: not found,
        timeout=timeout,
    )
    if taken:
        path, pid = taken[0]
        # Not its arguments, which may hold a password.
        found = (gpu_users.describe(process) for process in processes.running() if process.pid == pid)
        holder = next(found, "a process in another PID namespace")
        raise GpuNodeError(
            f"Waited {timeout:g} s for the package lock {path}, which is owned by {holder}. Two package managers "
            "cannot work at once. Let it finish and run again, or raise nvidia_driver_lock_timeout or "
            "container_toolkit_lock_timeout. Do not delete the lock."
        )


def _holder(path: Path) -> int | None:
    """dnf writes its process id into a file. apt, dpkg and rpm take a record lock."""
    if path.suffix == ".pid":
        pid = read_text(path).strip()
        return int(pid) if pid.isdigit() and (processes.PROC / pid).exists() else None
    return locks.owner(path)
