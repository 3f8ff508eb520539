"""NVIDIA's DRA plugin for GPUs, as its node sees it. The one for ComputeDomains has other sockets."""

from __future__ import annotations

import contextlib
from pathlib import Path

from .._base import versions
from .._base.errors import GpuNodeError
from .._formats import grpc
from .._gpu.access import DRA_DRIVER, DRA_SOCKET

LEAST_DRIVER = 565
SMI_DIRECTORIES = tuple(map(Path, ("/opt/bin", "/usr/bin", "/usr/sbin", "/bin", "/sbin")))
_METHOD = "/pluginregistration.Registration/GetInfo"


def answers(kubelet_root: Path) -> bool:
    """A plugin that is killed leaves its socket."""
    if (kubelet_root / DRA_SOCKET).is_socket():
        with contextlib.suppress(GpuNodeError):
            return grpc.strings(grpc.call(kubelet_root / DRA_SOCKET, _METHOD, b""), 2) == [DRA_DRIVER.encode()]
    return False


def driver_obstacle(version: str) -> str:
    if not version or versions.numbers(version) >= (LEAST_DRIVER,):
        return ""
    return (
        f"NVIDIA's DRA plugin needs driver {LEAST_DRIVER} or later, and this is {version}. Upgrade the driver: set "
        "nvidia_driver_version, and run gpunode.stack.upgrade."
    )


def smi_obstacle() -> str:
    found = [path for path in (directory / "nvidia-smi" for directory in SMI_DIRECTORIES) if path.exists()]
    if not found or not all(path.is_symlink() for path in found):
        return ""
    return (
        f"{found[0]} is a link, and the pod of NVIDIA's DRA plugin waits for a plain file. Install a driver whose "
        "packages have one there, or stay with the device plugin."
    )
