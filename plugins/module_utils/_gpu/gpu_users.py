"""Who would notice if the GPUs were taken away."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path

from .._base import waiting
from .._host import processes
from .._host.processes import Process

PLUGIN_SOCKETS = Path("/var/lib/kubelet/device-plugins")  # fixed in the kubelet, whatever its root directory
_PLUGIN = "nvidia-device-p"  # the kernel keeps 15 characters of a program's name
_DRA_PLUGIN = "gpu-kubelet-plu"


def describe(process: Process) -> str:
    cgroups = process.cgroups()
    pod = pod_uid(process)
    unit = re.search(r"/([^/\n]+\.(?:service|scope))$", cgroups, re.MULTILINE)
    owner = f", pod {pod_name(pod)}" if pod else f", {unit[1]}" if unit else ""
    return f"{process.name} (pid {process.pid}{owner})"


def names(found: Iterable[Process]) -> list[str]:
    return sorted(set(map(describe, found)))


def is_of(process: Process, units: Iterable[str]) -> bool:
    """Whether stopping one of these ends it. A container or a user may have a unit of the same name."""
    own = re.findall(r"(?m)^[^:]*:[^:]*:/(?:[^/\n]+\.slice/|\.\./)*([^/\n]+)", process.cgroups())
    return not set(own).isdisjoint(units)


def pod_uid(process: Process) -> str:
    """A static pod's is a hash, without hyphens."""
    found = re.search(r"pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})", process.cgroups())
    return found[1].replace("_", "-") if found else ""


def serves_the_node(process: Process, mount: Path, source: Path) -> bool:
    """False in a pod that lacks this directory of the kubelet: a job can run any program, or a cluster of its own."""
    if not pod_uid(process):
        return True
    root, inside = process.directory / "root", mount.relative_to("/")
    try:
        # A link in the container would be followed from our root.
        is_linked = any((root / part).is_symlink() for part in (inside, *inside.parents) if part.name)
        return not is_linked and os.path.samefile(root / inside, source)
    except OSError:
        return False


def is_device_plugin(process: Process) -> bool:
    """One that is ending has no root left to tell by, and is no job either."""
    return process.name == _PLUGIN and (
        serves_the_node(process, PLUGIN_SOCKETS, PLUGIN_SOCKETS) or not os.path.exists(process.directory / "root")
    )


def is_any_plugin(process: Process) -> bool:
    return process.name == _DRA_PLUGIN or is_device_plugin(process)


def pod_name(uid: str, logs: Path = Path("/var/log/pods")) -> str:
    """The kubelet names a pod's log directory NAMESPACE_NAME_UID, so this needs no credentials."""
    return next(("/".join(path.name.split("_")[:2]) for path in logs.glob(f"*_{uid}")), uid)


def holders() -> list[Process]:
    """Processes that have a GPU device open, or mapped: that outlasts closing it."""
    # Our own checks open the GPUs for a moment now and then, which is no reason to refuse anything.
    return waiting.poll(_holders, lambda found: not any(map(_is_checking, found)), timeout=30)


def _is_checking(process: Process) -> bool:
    ours = re.search(r"(?m)/gpunode-(gate|recover|watch|contain|metrics|publish)\.service$", process.cgroups())
    return bool(ours) and process.cgroups() != Process(os.getpid(), "").cgroups()


def _holders() -> list[Process]:
    return [
        process
        for process in processes.running()
        if any(path.startswith("/dev/nvidia") for path in process.open_files()) or process.maps("/dev/nvidia")
    ]


def confined_containers() -> list[Process]:
    """One process of each container that has GPUs under device rules, which a systemd reload can revoke."""
    found: dict[str, Process] = {}
    for process in processes.running():
        devices = f"{processes.PROC}/{process.pid}/root/dev"  # as text, for the speed
        # Only the host and privileged containers see /dev/kmsg, and no rule confines them.
        if os.path.exists(f"{devices}/nvidiactl") and not os.path.exists(f"{devices}/kmsg"):
            found.setdefault(process.cgroups(), process)
    return list(found.values())
