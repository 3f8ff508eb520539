"""Containers that a reload of systemd would cost their GPUs, and those that have lost them.

At a reload, systemd gives each container's cgroup the device rules that its scope unit has. A GPU that is not among
them, because the legacy hook granted it or it had no /dev/char link, is gone until the container is made anew.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from .._base.errors import GpuNodeError
from .._base.files import read_text
from .._base.prose import listing
from .._host import commands, systemd
from .._host.processes import Process
from . import gpu_users

_NEEDED = re.compile(r"nvidia(\d+|ctl|-uvm|-cap\d+)")
_CGROUPS = Path("/sys/fs/cgroup")
# A cgroup's rules cannot be read on cgroup v2, so a shell joins it and asks for access. It opens no device.
_ASK = 'echo $$ >"$0" || exit 2; for file; do [ -r "$file" ] && [ -w "$file" ] || [ ! -e "$file" ] || exit 1; done'
_PARSES_LINK_NAMES = 240  # an older systemd has to follow the link


def exposed() -> list[Process]:
    """One process of each. A container that has nothing left to lose is not among them."""
    return [process for process, is_kept in _containers() if is_kept is False and not _is_denied(process)]


def known_lost() -> list[Process]:
    """One process of each container in which a new process could not open its GPUs."""
    return [process for process, is_lost in _losses() if is_lost]


def lost() -> list[Process]:
    """For a verdict, to which none must mean that every container was examined."""
    losses = _losses()
    found = [process for process, is_lost in losses if is_lost]
    unknown = [process for process, is_lost in losses if is_lost is None and process.directory.exists()]
    if unknown and not found:
        raise GpuNodeError(
            f"The devices of {listing(map(gpu_users.describe, unknown), most=8)} could not be examined: the container "
            "is paused, or its cgroup cannot be joined. Resume or end it, then run again."
        )
    return found


def _losses() -> list[tuple[Process, bool | None]]:
    return [
        (process, _is_outdated(process) or (not is_kept and _is_denied(process))) for process, is_kept in _containers()
    ]


def require_none_exposed(action: str) -> None:
    """`action` completes "... reloads systemd"."""
    containers = exposed()
    if containers:
        raise GpuNodeError(
            f"Containers are using this node's GPUs without systemd knowing: "
            f"{', '.join(map(gpu_users.describe, containers))}. {action} reloads systemd, which would take the GPUs "
            "away from them. Drain the node first, or run gpunode.stack.upgrade, which does."
        )


def _containers() -> list[tuple[Process, bool | None]]:
    """Each with whether systemd's rules keep its GPUs, or None where systemd has no rules for it."""
    found = gpu_users.confined_containers() if systemd.is_booted() else []
    scopes = {process: scope_of(process.cgroups()) for process in found}
    names = [name for name in scopes.values() if name]
    shown = ["systemctl", "show", "--property=Id,DevicePolicy,DeviceAllow", "--", *names]
    rules = parse_rules(commands.output(shown)) if names else {}
    groups = parse_groups(read_text(Path("/proc/devices")))
    return [
        (process, covers(rules[scope], _devices(process).values(), groups, _resolve) if scope in rules else None)
        for process, scope in scopes.items()
    ]


def scope_of(cgroups: str) -> str:
    """Nothing with the cgroupfs driver. CRI-O keeps the processes one level below the scope."""
    found = re.findall(r"/([^/]+\.scope)(?=/|$)", _device_cgroup(cgroups))
    return str(found[0]) if found else ""


def parse_rules(shown: str) -> dict[str, list[str]]:
    """What each unit that restricts devices may read and write."""
    rules = {}
    for block in shown.split("\n\n"):
        unit = re.search(r"(?m)^Id=(.+)$", block)
        allowed = re.findall(r"(?m)^DeviceAllow=(\S+) (\w+)$", block)
        if unit and (allowed or "DevicePolicy=auto" not in block):
            rules[unit[1]] = [name for name, access in allowed if {"r", "w"} <= set(access)]
    return rules


def parse_groups(devices: str) -> dict[str, int]:
    """The major number behind each name that a rule can give to all of a driver's character devices."""
    listed = re.findall(r"(?m)^\s*(\d+) (\S+)$", devices.partition("Block devices")[0])
    return {f"char-{name}": int(major) for major, name in listed}


def covers(
    rules: list[str], devices: Iterable[int], groups: Mapping[str, int], resolve: Callable[[str], int | None]
) -> bool:
    majors = {major for name, major in groups.items() if any(fnmatchcase(name, rule) for rule in rules)}
    singly = {resolve(rule) for rule in rules if rule.startswith("/dev/")}
    return all(os.major(number) in majors or number in singly for number in devices)


def _resolve(path: str) -> int | None:
    try:
        return os.stat(path).st_rdev
    except OSError:
        named = re.fullmatch(r"/dev/char/(\d+):(\d+)", path)
        return os.makedev(int(named[1]), int(named[2])) if named and _systemd_version() >= _PARSES_LINK_NAMES else None


@cache
def _systemd_version() -> int:
    found = re.search(r"\d+", commands.output(["systemctl", "show", "--property=Version"]))
    return int(found[0]) if found else 0


def _devices(process: Process) -> dict[Path, int]:
    """The GPUs' device files in its container, with their numbers."""
    directory = process.directory / "root/dev"
    try:
        paths = [*directory.glob("nvidia*"), *directory.glob("nvidia-caps/*")]
        return {path: path.stat().st_rdev for path in paths if _NEEDED.fullmatch(path.name) and path.is_char_device()}
    except OSError:  # it has ended
        return {}


def _is_outdated(process: Process) -> bool:
    """nvidia_uvm may get another number each time it loads."""
    major = parse_groups(read_text(Path("/proc/devices"))).get("char-nvidia-uvm")
    numbers = [number for path, number in _devices(process).items() if path.name == "nvidia-uvm"]
    return major is not None and any(os.major(number) != major for number in numbers)


def _is_denied(process: Process) -> bool | None:
    """None if there is no telling."""
    root = _CGROUPS if (_CGROUPS / "cgroup.controllers").exists() else _CGROUPS / "devices"
    members = root / _device_cgroup(process.cgroups()).lstrip("/") / "cgroup.procs"
    try:
        answer = commands.run(["sh", "-c", _ASK, str(members), *map(str, _devices(process))], timeout=5)
    except commands.CommandTimeoutError:  # a paused container pauses whoever joins it
        return None
    return {0: False, 1: True}.get(answer.code)


def _device_cgroup(cgroups: str) -> str:
    found = re.search(r"(?m)^\d+:devices:(.+)$", cgroups) or re.search(r"(?m)^0::(.+)$", cgroups)
    return found[1] if found else ""
