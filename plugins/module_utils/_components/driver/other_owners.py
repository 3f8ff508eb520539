"""Drivers that something else has put on the node. Two owners would fight, so ours is not added beside one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from ..._base.errors import GpuNodeError
from ..._gpu import state
from ..._packages import ownership
from ..._packages.node import Node
from . import runfile

_LEAVE = "or set nvidia_driver_managed=false to keep it."
_REPLACE = "nvidia_driver_replace_runfile=true to have it replaced"
_OPERATOR_DRIVER = Path("/run/nvidia/driver/usr/bin/nvidia-smi")
# RPM Fusion's, ELRepo's, and Debian's for old GPUs.
_PACKAGES = ("akmod-nvidia*", "xorg-x11-drv-nvidia*", "nvidia-x11-drv*", "nvidia-tesla*-dkms", "nvidia-legacy*-dkms")


def refuse(
    node: Node, loaded: state.Module | None, releases: Sequence[str], params: Mapping[str, Any], *, packaged: bool
) -> None:
    """`packaged`: the node has a driver in one of the layouts that we know."""
    installed, replace_runfile = node.installed, params["replace_runfile"]
    if not replace_runfile and (program := runfile.uninstaller()):
        raise GpuNodeError(
            f"Found {program}: NVIDIA's .run installer has put a driver here, and packages would overwrite parts of "
            f"it. Run nvidia-uninstall first, set {_REPLACE}, {_LEAVE}"
        )
    if packaged:
        return
    if _OPERATOR_DRIVER.exists():
        raise GpuNodeError(
            "NVIDIA's GPU Operator runs a driver from /run/nvidia/driver on this node. Two owners would fight. Set "
            f"driver.enabled=false in the Operator and reboot, {_LEAVE}"
        )
    theirs = [name for name in installed if any(fnmatchcase(name, pattern) for pattern in _PACKAGES)]
    if theirs:
        raise GpuNodeError(
            f"Found a driver from another source: {', '.join(theirs)}. Its files would clash with ours. "
            f"Remove it and reboot, {_LEAVE}"
        )
    if any("nvidia" in name and name in installed for name in ownership.read("driver").added):
        return  # a change of ours was interrupted between one module's package and the next
    files = list(filter(None, map(state.module_file, releases)))
    owners = node.database.owners([found.path for found in files])
    if replace_runfile and not owners:
        return  # also if a run that was interrupted has left nothing of it but the loaded module
    remove = "Remove that driver"
    if owners:
        remove = f"Remove the package {', '.join(dict.fromkeys(owners.values()))}"
    elif files:
        remove = f"If a .run installer left it, set {_REPLACE}. Otherwise remove that driver"
    if loaded:
        raise GpuNodeError(
            f"Driver {loaded} is loaded, but no package that is known to bring it is installed, so something else "
            f"manages it (the GPU Operator, say). Two owners would fight. {remove} and reboot, {_LEAVE}"
        )
    for found in files:
        raise GpuNodeError(
            f"Found driver {found.module} in {found.path}, but no package that is known to bring it, so something else "
            f"manages it. Two owners would fight. {remove}, {_LEAVE}"
        )
