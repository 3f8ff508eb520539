"""What keeps GPU work off an unfit node without any help from the cluster."""

from __future__ import annotations

import contextlib
import os
import re
import signal
from pathlib import Path

from .._base.errors import GpuNodeError
from .._base.files import read_text, write_atomically
from .._base.limits import RefusedInputError
from .._gpu import access, gpu_users, mig_declaration
from .._host import boot_unit, commands, locks, processes, record, systemd
from .._kubelet import kubelet
from . import reports

KUBELETS = ("kubelet.service", *boot_unit.EMBEDDED_KUBELETS.split())
SOCKETS, CHECKPOINT = gpu_users.PLUGIN_SOCKETS, access.CHECKPOINT.name
KUBELET_BLOCKED = reports.DIRECTORY / "kubelet-blocked"  # units test for it
_NOTE = "gpunode-quarantine"
_NOTE_TEXT = b"This directory keeps the device plugin from offering GPUs until the node is fit. See `gpunode check`.\n"


def impose(policy: str) -> None:
    write_atomically(locks.UNFIT, b"")
    if policy == "block_kubelet":
        write_atomically(KUBELET_BLOCKED, b"")
    if policy != "warn":
        block_sockets()


def block_sockets() -> None:
    """A plugin replaces a file in its socket's place, and a starting kubelet deletes one. Both leave a directory."""
    SOCKETS.mkdir(mode=0o750, parents=True, exist_ok=True)
    for path in (*(SOCKETS / name for name in _socket_names()), *_dra_sockets()):
        if not path.is_dir():
            path.unlink(missing_ok=True)
            path.mkdir(mode=0o750, parents=True)
        (path / _NOTE).write_bytes(_NOTE_TEXT)


def checkpoint() -> str:
    """It is only a hint, so the gate can do without."""
    try:
        return read_text(SOCKETS / CHECKPOINT)
    except RefusedInputError:
        return ""


def _socket_names() -> set[str]:
    """NVIDIA's plugin has one for each resource: those that the node had, and those that it is to have."""
    resources = {"gpu", *re.findall(r'"nvidia\.com/([\w.-]+)"', checkpoint())}
    with contextlib.suppress(GpuNodeError):  # the checks report a damaged layout
        resources |= {f"mig-{name.replace('+', '.')}" for entry in mig_declaration.read() for name in entry.profiles}
    whole = {resource.removesuffix(".shared") for resource in resources}
    named = {f"nvidia-{resource}{suffix}.sock" for resource in whole for suffix in ("", ".shared")}
    return named | {path.name for path in SOCKETS.glob("nvidia-*.sock")}


def _dra_sockets() -> list[Path]:
    """Without that plugin the kubelet offers no slice, and after a boot it starts no pod that has a claim."""
    roots = {SOCKETS.parent} if (SOCKETS.parent / access.DRA_DIRECTORY).exists() else set()
    with contextlib.suppress(GpuNodeError):  # the checks report a damaged record
        if record.read().get("dra"):
            roots.add(Path(kubelet.observe().root_dir))
    return [root / access.DRA_SOCKET for root in roots]


def blocked_sockets() -> list[Path]:
    sockets = {*SOCKETS.glob("nvidia-*.sock"), SOCKETS.parent / access.DRA_SOCKET, *_dra_sockets()}
    return sorted(filter(Path.is_dir, sockets))


def release() -> None:
    for path in blocked_sockets():
        (path / _NOTE).unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # once it is empty, the plugin may take its place at any moment
            path.rmdir()
    KUBELET_BLOCKED.unlink(missing_ok=True)


def restart_blocked_plugin() -> None:
    """Its container has the device files of an unfit node, and it would leave the missing ones out of its pods."""
    if blocked_sockets():
        for process in processes.running():
            if gpu_users.is_device_plugin(process) and "kubepods" in process.cgroups():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process.pid, signal.SIGTERM)


def start_refused_kubelets() -> None:
    """Only those that someone has tried to start."""
    seen = systemd.properties_of(KUBELETS, "AssertResult", "AssertTimestampMonotonic")
    for unit, found in seen.items():
        if found.get("AssertResult") == "no" and found.get("AssertTimestampMonotonic", "0") != "0":
            commands.run(["systemctl", "start", "--no-block", "--", unit])


def kubelet_is_up() -> bool:
    """k3s runs pods for a while before it calls itself active."""
    seen = systemd.properties_of(KUBELETS, "MainPID")
    return any(found.get("MainPID", "0") != "0" for found in seen.values())
