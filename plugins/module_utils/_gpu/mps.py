"""MPS as NVIDIA's device plugin expects it: where its control daemon listens, and which sharing it can do."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._base.errors import GpuNodeError

SETTINGS = Path("/etc/gpunode/mps.json")  # only a node that shares its GPUs so has it
ROOT = Path("/run/nvidia/mps")
SHM = ROOT / "shm"
RESOURCE = "nvidia.com/gpu"
MOST_CLIENTS = 48


def replicas(given: Mapping[Any, Any]) -> int:
    """Of the operator's setting. One means that the GPUs are not shared."""
    if [str(name).removeprefix("nvidia.com/") for name in given] not in ([], ["gpu"]):
        raise GpuNodeError(
            f"k8s_gpu_stack_device_plugin_mps names {', '.join(map(str, given))}, but the device plugin shares only "
            f"whole GPUs through MPS. Give one entry, as in `{RESOURCE}: 4`."
        )
    count = str(next(iter(given.values()), 1))
    if count not in map(str, range(1, MOST_CLIENTS + 1)):
        raise GpuNodeError(
            f"k8s_gpu_stack_device_plugin_mps gives {count} replicas, which MPS cannot serve. Give how many pods may "
            f"share a GPU, from 1 to {MOST_CLIENTS}."
        )
    return int(count)
