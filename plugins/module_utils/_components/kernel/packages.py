"""The packages of another kernel release, like those of the running one."""

from __future__ import annotations

import re

from ..._base import versions
from ..._base.errors import GpuNodeError
from ..._packages.manager import Change, Installed, Request, UnresolvableError
from ..._packages.node import Node

_APT_PARTS = ("linux-image", "linux-image-unsigned", "linux-modules", "linux-modules-extra", "linux-headers")
_DNF_PARTS = re.compile(r"kernel[0-9.]*(-64k|-uek)?(-core|-modules|-modules-core|-modules-extra|-devel)?")


def names(manager: str, installed: Installed, running: str, release: str) -> list[str]:
    if manager == "apt":
        parts = [part for part in _APT_PARTS if f"{part}-{running}" in installed]
        has_image = any(part.startswith("linux-image") for part in parts)
        return [f"{part}-{release}" for part in (parts if has_image else ["linux-image", *parts])]
    line = "kernel{}.{}".format(*versions.numbers(running))  # Amazon's later kernels: kernel6.12
    found = [name for name in installed if _DNF_PARTS.fullmatch(name)]
    own = [name for name in found if name.startswith(line)] or found or ["kernel"]
    return [f"{name}-{release.partition('+')[0]}" for name in own]


def changes(node: Node, running: str, release: str) -> list[Change]:
    wanted = names(node.distribution.manager, node.installed, running, release)
    try:
        found = node.catalogue.simulate(Request({}, tuple(wanted)))
    except UnresolvableError as error:
        raise GpuNodeError(
            f"Kernel {release} is not installed, and cannot be. Give gpunode_kernel as `uname -r` prints it.\n{error}"
        ) from None
    removed = [change.name for change in found if change.after is None]
    if removed:
        raise GpuNodeError(
            f"Installing kernel {release} would remove {', '.join(removed)}, which this collection does not own. "
            "Install that kernel yourself, then run again."
        )
    return found
