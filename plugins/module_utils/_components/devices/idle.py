"""Which GPUs no job has, and how to use them without getting in the way of one that comes."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ..._base.errors import GpuNodeError
from ..._gpu.smi_report import Gpu
from ..._kubelet import allocations, claims, pod_resources
from ..machine import Machine

ALLOCATED = "allocated to a pod"
_LOOK_SECONDS = 0.2
_STOP_SECONDS = 5


@dataclass(frozen=True)
class Job:
    argv: Sequence[str]
    devices: Collection[str]  # by UUID
    env: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Ending:
    how: Literal["finished", "gave_way", "overdue"]
    printed: str = ""


def devices_by_gpu(gpus: Sequence[Gpu], uuids: Sequence[str]) -> dict[str, list[str]]:
    """By address, what CUDA can be pointed at. In `uuids`, a GPU's MIG devices follow it."""
    parents = allocations.parents(uuids)
    return {
        gpu.address: [uuid for uuid in uuids if uuid != gpu.uuid == parents[uuid]] if gpu.mig else [gpu.uuid]
        for gpu in gpus
    }


def allocated(machine: Machine, known: Collection[str]) -> set[str]:
    """The UUIDs that pods have. A device of another name could be any of them."""
    root = Path(machine.kubelet.root_dir)
    if not (machine.kubelet.running or (root / pod_resources.SOCKET).exists()):
        return set()
    ids = {each.device for each in allocations.read(root, timeout=5)}
    ids.update(claims.prepared(root).values())  # the kubelet leaves out those of init containers
    return ids if ids <= set(known) else set(known)


def run(jobs: Sequence[Job], taken: Callable[[], set[str]], timeout: float) -> list[Ending]:
    """All at once. The kubelet allocates a GPU before it starts the pod, so a job that is stopped then is in time."""
    deadline, endings = time.monotonic() + timeout, {}
    with contextlib.ExitStack() as stack:
        running = {index: _start(job, stack) for index, job in enumerate(jobs)}
        while running:
            for index, process in running.items():
                with contextlib.suppress(subprocess.TimeoutExpired):
                    endings[index] = Ending("finished", process.communicate(timeout=_LOOK_SECONDS / len(running))[0])
            running = {index: process for index, process in running.items() if index not in endings}
            wanted_by_pods = taken() if running else set()
            for index in list(running):
                gives_way = not wanted_by_pods.isdisjoint(jobs[index].devices)
                if gives_way or time.monotonic() >= deadline:
                    running.pop(index).terminate()
                    endings[index] = Ending("gave_way" if gives_way else "overdue")
    return [endings[index] for index in range(len(jobs))]


def _start(job: Job, stack: contextlib.ExitStack) -> subprocess.Popen[str]:
    try:
        process = subprocess.Popen(
            job.argv,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            env={**os.environ, "LC_ALL": "C", **job.env},
        )
    except OSError as error:
        raise GpuNodeError(f"{job.argv[0]}: {error.strerror}") from None
    stack.callback(_stop, process)
    return process


def _stop(process: subprocess.Popen[str]) -> None:
    """On SIGTERM, dcgmi has its daemon stop too. A process that is stuck in the driver ends on neither signal."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        if process.returncode is None:
            process.send_signal(number)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=_STOP_SECONDS)
