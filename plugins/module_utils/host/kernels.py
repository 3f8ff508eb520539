"""The kernels installed on this machine."""

from __future__ import annotations

import os
from pathlib import Path

from .. import versions
from . import bootloader, systemd

MODULES = Path("/lib/modules")


def running() -> str:
    return os.uname().release


def installed() -> list[str]:
    # Headers alone make a directory here too; only an image brings `kernel`.
    return [directory.parent.name for directory in MODULES.glob("*/kernel")]


def upcoming() -> list[str]:
    """The kernel that boots next comes first. Where the boot loader does not say, it is taken to be the newest."""
    present = installed()
    # An image builder often makes the boot loader's menu last.
    chosen = [release for release in bootloader.upcoming() if release in present] if systemd.is_booted() else []
    return chosen or ([newest()] if present else [])


def newest() -> str:
    return max(installed(), key=lambda release: (versions.numbers(release), release == running()), default=running())


def in_use() -> list[str]:
    """The running kernel and the upcoming ones. In a chroot the running one is the builder's, and is left out."""
    return sorted({*upcoming(), *({running()} & set(installed()))})


def has_headers(release: str) -> bool:
    return (MODULES / release / "build" / "Makefile").exists()
