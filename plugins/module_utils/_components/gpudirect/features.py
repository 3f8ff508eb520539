"""The kinds of GPUDirect, what each needs, and what it cannot work with."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ..._base import versions
from ..._base.errors import GpuNodeError
from ..._host import kernels, record

KEY = "gpudirect"
RDMA = "rdma"
_DMA_BUF_SINCE = (5, 12)
_STORAGE_OPEN_SINCE = "2.17.5"
_TAKE_OPEN = "Set nvidia_driver_flavour to open, which Turing and later GPUs take"


class Addition(NamedTuple):
    """A module that is built against the driver."""

    feature: str
    title: str
    name: str  # as DKMS knows it
    packages: tuple[str, ...]  # any one of them
    device: str  # in /dev

    @property
    def module(self) -> str:
        return self.name.replace("-", "_")


STORAGE = Addition("storage", "GPUDirect Storage", "nvidia-fs", ("nvidia-fs-dkms",), "nvidia-fs0")
GDRCOPY = Addition("gdrcopy", "GDRCopy", "gdrdrv", ("gdrdrv-dkms", "gdrcopy-kmod"), "gdrdrv")


def additions(features: Collection[str]) -> list[Addition]:
    return [each for each in (STORAGE, GDRCOPY) if each.feature in features]


def recorded() -> list[str]:
    return list(record.read().get(KEY, []))


def dma_buf_obstacle(flavour: str, release: str) -> str:
    if flavour == "proprietary":
        return "DMA-BUF needs the open kernel modules"
    if kernels.order(release) < _DMA_BUF_SINCE:
        return f"DMA-BUF needs kernel 5.12 or later, not {release}"
    return ""


def require_rdma(flavour: str, releases: Sequence[str]) -> None:
    """For a node without nvidia_peermem."""
    for obstacle in filter(None, (dma_buf_obstacle(flavour, release) for release in releases)):
        raise GpuNodeError(
            f"{obstacle}, so GPUDirect RDMA would not work. {_TAKE_OPEN}, on such a kernel. Or install MLNX_OFED or "
            "DOCA before the driver, and set nvidia_driver_peermem."
        )


def require_storage(flavour: str, version: str) -> None:
    """`version` is that of nvidia-fs. One that is still to be chosen is the newest."""
    is_older = version and versions.order(version) < versions.order(_STORAGE_OPEN_SINCE)
    if flavour == "proprietary" and not is_older:
        raise GpuNodeError(
            f"From {_STORAGE_OPEN_SINCE} on, nvidia-fs works only with the open kernel modules, and this driver is "
            f"proprietary. {_TAKE_OPEN}, or take storage out of nvidia_driver_gpudirect."
        )


def require_capable(names: Collection[str]) -> None:
    for name in (name for name in names if "GeForce" in name or "TITAN" in name):
        raise GpuNodeError(
            f"This node has an {name}, and GPUDirect works only on data center and workstation GPUs. Empty "
            "nvidia_driver_gpudirect for this node, or name the card in gpunode_ignored_gpus."
        )
