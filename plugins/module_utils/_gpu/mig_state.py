"""How each GPU is partitioned now, and who would notice a change."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from .._host import processes
from .._host.processes import Process
from . import gpu_users, mig_smi
from .mig_declaration import Counts, Layout, describe, resolve
from .mig_smi import Instance
from .smi_report import Gpu

# The kernel keeps 15 characters of a program's name.
_DAEMONS = ("nvidia-persiste", "nv-fabricmanage")


@dataclass(frozen=True)
class Partitioning:
    gpu: Gpu
    instances: tuple[Instance, ...] = ()

    @property
    def label(self) -> str:
        return f"GPU {self.gpu.address} ({self.gpu.name})"

    @property
    def counts(self) -> Counts:
        return Counter(instance.name for instance in self.instances)

    def has(self, wanted: Counts) -> bool:
        is_whole = all(instance.is_whole for instance in self.instances)
        return bool(self.gpu.mig) == bool(wanted) and dict(self.counts) == dict(wanted) and is_whole

    @property
    def is_pending(self) -> bool:
        return self.gpu.mig_pending not in (None, self.gpu.mig)

    def awaits_reset(self, wanted: Counts) -> bool:
        return self.is_pending and self.gpu.mig_pending == bool(wanted)

    def __str__(self) -> str:
        text = "MIG on, no instances" if self.gpu.mig and not self.instances else describe(self.counts)
        if not all(instance.is_whole for instance in self.instances):
            text += ", not each with one whole compute instance"
        return f"{text}, pending MIG {'on' if self.gpu.mig_pending else 'off'}" if self.is_pending else text


def observe(gpu: Gpu) -> Partitioning:
    return Partitioning(gpu, tuple(mig_smi.instances(gpu.uuid)) if gpu.mig else ())


def awaits_a_manager(gpus: Sequence[Gpu], layout: Layout) -> bool:
    """Whether a GPU that we do not manage has MIG on and no devices. A pod may be what makes them."""
    empty = [gpu for gpu in gpus if gpu.mig and not gpu.mig_devices]
    declared = resolve(layout, gpus) if empty else {}
    return any(gpu.uuid not in declared for gpu in empty)


def users(gpu: Gpu | None = None) -> list[Process]:
    """Of one GPU, or of any. Not the driver's own daemons, which we can stop, nor a device plugin."""
    node = _device_file(gpu)
    holding = [
        process
        for process in gpu_users.holders()
        if node is None or node in process.open_files() or process.maps(f"{node}\n")
    ]
    return _others(holding + _containers(node))


def workloads(gpu: Gpu) -> list[str]:
    """Leaves out what only watches the GPU, as monitoring agents do from early in a boot."""
    return [f"pid {pid}" for pid in gpu.pids] + gpu_users.names(_others(_containers(_device_file(gpu))))


def _device_file(gpu: Gpu | None) -> str | None:
    return None if gpu is None or gpu.minor is None else f"/dev/nvidia{gpu.minor}"


def _containers(node: str | None) -> list[Process]:
    """A container that was given the GPU may open it at any moment."""
    found = gpu_users.confined_containers()
    return [process for process in found if node is None or os.path.exists(f"{process.directory}/root{node}")]


def _others(found: list[Process]) -> list[Process]:
    return [process for process in found if process.name not in _DAEMONS and not gpu_users.is_any_plugin(process)]


def device_plugins() -> list[str]:
    """They keep the GPUs open, and look for devices only when they start."""
    return [gpu_users.describe(process) for process in processes.running() if gpu_users.is_any_plugin(process)]
