"""Build GPUDirect's modules against the driver that is installed. DKMS does so for a new kernel, not a new driver."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from ..._base import versions
from ..._base.errors import GpuNodeError
from ..._base.files import read_text
from ..._gpu import state
from ..._host import commands, kernels
from .features import Addition

SOURCES = Path("/usr/src")
TREE = Path("/var/lib/dkms")


def source_version(addition: Addition) -> str:
    """Of the newest sources that DKMS could build, or nothing."""
    found = SOURCES.glob(f"{addition.name}-[0-9]*/dkms.conf")
    return max((path.parent.name.removeprefix(f"{addition.name}-") for path in found), key=versions.numbers, default="")


def has_driver_headers() -> bool:
    return any(any(top.rglob("nv-p2p.h")) for top in SOURCES.glob("nvidia*"))


def module_file(addition: Addition, release: str) -> state.ModuleFile | None:
    return state.parse_modinfo(commands.run(["modinfo", "-k", release, addition.module]).stdout)


def outdated(addition: Addition, releases: Iterable[str]) -> list[str]:
    """The kernels that got their driver after this module. A packaged file's mtime is that of its build."""

    def is_outdated(release: str) -> bool:
        driver, ours = state.module_file(release), module_file(addition, release)
        return bool(driver and (ours is None or os.stat(ours.path).st_ctime_ns < os.stat(driver.path).st_ctime_ns))

    return list(filter(is_outdated, filter(kernels.has_headers, releases))) if source_version(addition) else []


def catch_up(addition: Addition, releases: Iterable[str], timeout: float) -> None:
    version = source_version(addition)
    for release in outdated(addition, releases):
        target = ["-m", addition.name, "-v", version, "-k", release, "--force"]
        result = commands.run(["dkms", "build", *target], timeout=timeout)
        if result.ok:
            result = commands.run(["dkms", "install", *target], timeout=timeout)
        if not result.ok or module_file(addition, release) is None:
            log = TREE / addition.name / version / "build/make.log"
            errors = [line for line in read_text(log).splitlines() if "error" in line.lower()][:6]
            raise GpuNodeError(
                f"DKMS did not build {addition.name} {version} for kernel {release}, so {addition.title} would not "
                f"work:\n{os.linesep.join([result.tail(), *errors])}\nSee {log}. Install a release of it that supports "
                f"this driver and kernel, or take {addition.feature} out of nvidia_driver_gpudirect."
            )
