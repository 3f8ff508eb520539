"""Run MPS's control daemon as NVIDIA's device plugin expects to find it. Its unit runs this too."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..._base import records, versions
from ..._base.errors import GpuNodeError, exits_on_error
from ..._base.files import read_text
from ..._gpu import mps, smi, state
from ..._host import commands

CONTROL = "nvidia-cuda-mps-control"
SELINUX = Path("/sys/fs/selinux/enforce")
_MOST_CLIENTS_BEFORE_VOLTA = 16
# The plugin gives pods this directory for their /dev/shm, through which they talk to the daemon's servers.
_WITH_SHM = ("unshare", "--mount", "--propagation", "slave", "sh", "-c", 'mount --bind "$0" /dev/shm && exec "$@"')


@dataclass(frozen=True)
class Sharing:
    replicas: int
    rename: bool

    @property
    def directory(self) -> Path:
        return mps.ROOT / f"{mps.RESOURCE}{'.shared' * self.rename}"

    @property
    def environment(self) -> dict[str, str]:
        return {
            "CUDA_MPS_PIPE_DIRECTORY": str(self.directory / "pipe"),
            "CUDA_MPS_LOG_DIRECTORY": str(self.directory / "log"),
        }

    @property
    def thread_percentage(self) -> int:
        return 100 // self.replicas


@dataclass(frozen=True)
class Card:
    uuid: str
    mib: int


def stored() -> Sharing | None:
    def build(fields: records.Fields) -> Sharing:
        return Sharing(max(1, int(fields["replicas"])), bool(fields["rename"]))

    return records.read_unless_damaged(mps.SETTINGS, build, so="it is not known how MPS shares the GPUs")


def required() -> Sharing:
    sharing = stored()
    if sharing is None:
        raise GpuNodeError(f"{mps.SETTINGS} is missing or damaged. Run gpunode.stack.bootstrap, which writes it.")
    return sharing


def cards(sharing: Sharing, *, mig_goes: bool = False) -> list[Card]:
    """Refuses those that cannot be shared so."""
    gpus, found = {gpu.uuid: gpu for gpu in smi.gpus()}, []
    table = smi.ask("--query-gpu=uuid,memory.total,compute_cap", "--format=csv,noheader,nounits")
    rows = [line.split(", ") for line in table.splitlines()]
    for uuid, mib, capability in (row for row in rows if len(row) == 3 and row[0] in gpus):
        if gpus[uuid].mig and not mig_goes:
            raise GpuNodeError(
                f"GPU {gpus[uuid].address} has MIG on, and the device plugin shares no MIG device through MPS. Turn "
                "MIG off in nvidia_driver_mig_layout, or use k8s_gpu_stack_device_plugin_time_slicing."
            )
        if () < versions.numbers(capability) < (7,) and sharing.replicas > _MOST_CLIENTS_BEFORE_VOLTA:
            raise GpuNodeError(
                f"GPU {gpus[uuid].address} ({gpus[uuid].name}) is older than Volta, so MPS cannot serve "
                f"{sharing.replicas} pods on it. Give {_MOST_CLIENTS_BEFORE_VOLTA} replicas at most in "
                "k8s_gpu_stack_device_plugin_mps."
            )
        found.append(Card(uuid, int(mib) if mib.isdecimal() else 0))
    return found


def tell(sharing: Sharing, *orders: str) -> commands.Result:
    """It exits with 0 whenever it reaches the daemon, also for an order that it does not take."""
    return commands.run(["sh", "-c", 'printf "%s\\n" "$@" | "$0"', CONTROL, *orders], env=sharing.environment)


def served_percentage(sharing: Sharing) -> int | None:
    """None if the daemon does not answer. The plugin asks the same."""
    answer = tell(sharing, "get_default_active_thread_percentage")
    return next(iter(versions.numbers(answer.stdout)), None) if answer.ok else None


def start(sharing: Sharing) -> None:
    shared = cards(sharing)
    _make_directories(sharing)
    uuids = [card.uuid for card in shared]
    _taken_list().write_text(" ".join(uuids))
    _set_compute_mode(uuids, "EXCLUSIVE_PROCESS")
    # Its servers keep off the GPUs that are withheld from Kubernetes, and number the others in this order.
    environment = {**sharing.environment, "CUDA_VISIBLE_DEVICES": ",".join(uuids)}
    commands.output([*_WITH_SHM, str(mps.SHM), CONTROL, "-d"], env=environment)
    limits = {index: card.mib // sharing.replicas for index, card in enumerate(shared) if card.mib}
    told = tell(
        sharing,
        *(f"set_default_device_pinned_mem_limit {index} {mib}M" for index, mib in limits.items()),
        f"set_default_active_thread_percentage {sharing.thread_percentage}",
    )
    if served_percentage(sharing) != sharing.thread_percentage:
        raise GpuNodeError(f"{CONTROL} did not take its limits, so one pod could have a whole GPU: {told.tail()}")


def _make_directories(sharing: Sharing) -> None:
    for path in (sharing.directory / "pipe", sharing.directory / "log", mps.SHM):
        path.mkdir(parents=True, exist_ok=True)
    if not os.path.ismount(mps.SHM):  # it outlasts the daemon, since the plugin's pod has it
        commands.output(["mount", "-t", "tmpfs", "-o", "nosuid,nodev,noexec,size=50%", "shm", str(mps.SHM)])
    if SELINUX.exists():
        commands.output(["chcon", "-R", "system_u:object_r:container_file_t:s0", str(mps.ROOT)])


def _set_compute_mode(uuids: Sequence[str], mode: str) -> None:
    """One sick GPU must not keep the others in the former mode."""
    for result in [smi.run("-i", uuid, "-c", mode) for uuid in uuids]:
        smi.printed(result)


def _taken_list() -> Path:
    return mps.ROOT / "gpunode-gpus"


def taken() -> list[str]:
    """The GPUs that it was started with."""
    return read_text(_taken_list()).split()


def release() -> None:
    if state.is_live():  # or nvidia-smi would load the driver
        _set_compute_mode(taken(), "DEFAULT")
    _taken_list().unlink(missing_ok=True)


@exits_on_error
def main(arguments: Sequence[str]) -> int:
    """`start`, `quit`, and `release`, which runs however the daemon has ended."""
    if arguments[0] == "release":
        release()
    elif arguments[0] == "start":
        start(required())
    else:
        tell(required(), "quit -t 10")
    return 0
