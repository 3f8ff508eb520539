"""Which of the installed packages belong to a set, and whether it is whole."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from .._base import versions
from . import parts
from .manager import Change, Installed, Package
from .parts import Part, same

ABSENT = Package("")
# Ubuntu has a flavour of its kernel called nvidia.
_KERNEL = re.compile(r"linux-(?!(modules|objects|signatures)-nvidia-[0-9])")


@dataclass(frozen=True)
class PackageSet:
    name: str
    title: str
    parts: tuple[Part, ...]  # installed, all at one version; the first one decides which that is
    family: tuple[str, ...]  # patterns: whatever matches and has that version is held too
    companions: tuple[str, ...] = ()  # installed, at any version
    extras: tuple[str, ...] = ()  # come along with an install, and are not missed otherwise
    builds: Mapping[str, str] = field(default_factory=dict)  # of companions and extras, where only one will do
    incomplete: bool = False  # one of the extras is needed now
    replaces: tuple[str, ...] = ()  # installed packages that have to go
    expendable: tuple[str, ...] = ()  # installed packages that may
    previous: str | None = None  # the version that is being left, where no part has it
    in_archive: bool = False
    is_held: bool = True

    def includes(self, name: str) -> bool:
        return not _KERNEL.match(name) and any(fnmatchcase(name.partition(":")[0], glob) for glob in self.family)


def is_whole(wanted: PackageSet, installed: Installed, version: str) -> bool:
    members = [parts.installed_name(part, version, installed) for part in wanted.parts]
    present = all(name in installed and installed[name].configured for name in (*members, *wanted.companions) if name)
    if not (all(members) and present) or wanted.incomplete or any(name in installed for name in wanted.replaces):
        return False
    finished = all(installed[name].configured for name in own_packages(wanted, installed))
    return finished and parts.installed_version(wanted.parts[0], installed) == version


def belonging(wanted: PackageSet, packages: Mapping[str, str], version: str) -> list[str]:
    return sorted(name for name, found in packages.items() if wanted.includes(name) and same(found, version))


def own_packages(wanted: PackageSet, installed: Installed) -> set[str]:
    """What the set may replace."""
    return {*versioned(wanted, installed), *(n for n in (*wanted.replaces, *wanted.expendable) if n in installed)}


def _named(wanted: PackageSet, installed: Installed) -> list[str]:
    return parts.matching((template for part in wanted.parts for template in part), installed)


def versioned(wanted: PackageSet, installed: Installed) -> dict[str, str]:
    """A name alone does not make a package one of the set, since TensorRT's look the same. Its version does."""
    packages = versions_after(installed, [])
    present = {packages[name] for name in _named(wanted, installed)} | ({wanted.previous} if wanted.previous else set())
    return {name: packages[name] for version in present for name in belonging(wanted, packages, version)}


def retired(wanted: PackageSet, installed: Installed, version: str) -> set[str]:
    """Packages whose names tie them to the version that is being left. No upgrade would ever take them away."""
    named = _named(wanted, installed)

    def is_tied(name: str, old: str) -> bool:
        branch = versions.numbers(old)[0]
        of_branch = branch != versions.numbers(version)[0] and re.search(rf"-{branch}(-|$)", name)
        return bool(of_branch) or name in named or versions.upstream(old) in name

    return {n for n, old in versioned(wanted, installed).items() if not same(old, version) and is_tied(n, old)}


def versions_after(installed: Installed, changes: Sequence[Change]) -> dict[str, str]:
    after = {name: package.version for name, package in installed.items()}
    after.update({change.name: change.after or "" for change in changes})
    return {name: version for name, version in after.items() if version}
