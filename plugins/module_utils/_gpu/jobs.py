"""The refusal of a change that would end the jobs on a node's GPUs."""

from __future__ import annotations

from collections.abc import Sequence

from .._base.errors import GpuNodeError
from .._base.prose import listing
from .._host import processes
from .._host.processes import Process
from . import gpu_users, smi, state


def require_none(harm: str, daemons: Sequence[str]) -> None:
    """What only watches the GPUs does not count, and nor do the processes of these units."""
    if not state.is_live():
        return
    found = dict.fromkeys([*gpu_users.confined_containers(), *_computing()])
    users = [each for each in found if not gpu_users.is_device_plugin(each) and not gpu_users.is_of(each, daemons)]
    if users:
        raise GpuNodeError(
            f"{harm} The GPUs are in use by {listing(map(gpu_users.describe, users))}, so nothing was changed. "
            "Drain the node and end these, then run again."
        )


def _computing() -> list[Process]:
    try:
        pids = {pid for gpu in smi.gpus() for pid in gpu.pids}
    except GpuNodeError:  # as while a reboot is due for the driver
        return gpu_users.holders()
    return [process for process in processes.running() if str(process.pid) in pids]
