"""The three versions of the driver that have to agree: loaded, on disk, and in the libraries."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from .._base.files import read_text
from .._host import commands, systemd

SYS_MODULES = Path("/sys/module")
LIBRARIES = ("libnvidia-ml.so.1", "libcuda.so.1")
# Debian renames the module's file, and maps `nvidia` to it with modprobe rules.
_FILE_NAMES = ("nvidia", "nvidia-current", "nvidia-current-open")


@dataclass(frozen=True)
class Module:
    version: str
    flavour: str

    def __str__(self) -> str:
        return f"{self.version} ({self.flavour})"


@dataclass(frozen=True)
class ModuleFile:
    module: Module
    path: Path
    signer: int | None  # the serial number of the certificate

    @property
    def name(self) -> str:
        return self.path.name.partition(".")[0]


def loaded() -> Module | None:
    return parse_loaded(read_text(Path("/proc/driver/nvidia/version")))


def parse_loaded(text: str) -> Module | None:
    found = re.search(r"(?m)^NVRM version:(.*?)\s([0-9]{3,}(?:\.[0-9]+)+)\s", text)
    return Module(found[2], "open" if "Open Kernel" in found[1] else "proprietary") if found else None


def on_disk(kernel: str) -> Module | None:
    found = module_file(kernel)
    return found.module if found else None


def module_file(kernel: str) -> ModuleFile | None:
    found = (parse_modinfo(commands.run(["modinfo", "-k", kernel, name]).stdout) for name in _FILE_NAMES)
    return next(filter(None, found), None)


def parse_modinfo(printed: str) -> ModuleFile | None:
    # A long sig_key goes on in an indented line.
    fields = dict(re.findall(r"(?m)^(\w+):[ \t]*(.*(?:\n\t.*)*)", printed))
    if not fields.get("version"):
        return None
    flavour = "proprietary" if fields.get("license", "").startswith("NVIDIA") else "open"
    key = "".join(re.findall(r"[0-9A-Fa-f]", fields.get("sig_key", "")))
    return ModuleFile(
        Module(fields["version"].strip(), flavour), Path(fields.get("filename", "")), int(key, 16) if key else None
    )


def libraries() -> dict[str, str]:
    """The version of each driver library that the dynamic linker would hand to a program."""
    return {name: path.rpartition(".so.")[2] for name, path in library_files(LIBRARIES).items()}


def library_files(names: tuple[str, ...]) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, kind, path in re.findall(r"(?m)^[ \t]*(\S+) \((.*?)\) => (.+)", commands.output(["ldconfig", "-p"])):
        if name in names and "64" in kind and os.path.exists(path):
            found.setdefault(name, os.path.realpath(path))
    return found


def loaded_modules() -> frozenset[str]:
    return frozenset(line.split()[0] for line in read_text(Path("/proc/modules")).splitlines())


def is_live() -> bool:
    """Whether this system, and not the builder of a chroot, has the whole driver loaded."""
    return systemd.is_booted() and "nvidia_uvm" in loaded_modules()


def dependents(module: str) -> list[str]:
    return sorted(holder.name for holder in (SYS_MODULES / module / "holders").glob("*"))


def is_in_use(module: str) -> bool:
    """Whether something other than a module uses it."""
    return int(read_text(SYS_MODULES / module / "refcnt") or 0) > len(dependents(module))
