"""Keep the cards that are left out from pods. The device plugin's pod hides them from the plugin as it starts."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Collection
from functools import partial
from pathlib import Path

from .._base import waiting
from .._base.errors import GpuNodeError
from .._base.plan import Step
from .._gpu import access, smi
from .._gpu.pci import Bus
from .._host.processes import Process
from . import allocations, kubelet

_EXIT_SECONDS = 60


def driven(bus: Bus) -> set[str]:
    return {card.address for card in bus.ignored if card.driver == "nvidia"}


def hidden_from(plugin: Process) -> set[str] | None:
    """None for a plugin of someone else's, or of an earlier release."""
    addresses = plugin.environment().get(access.HIDDEN)
    return None if addresses is None else set(addresses.split())


def devices(addresses: Collection[str]) -> set[str]:
    """The UUIDs of these GPUs, and of their MIG devices."""
    gpus = {gpu.uuid for gpu in smi.every_gpu() if gpu.address in addresses}
    return {uuid for uuid, parent in allocations.parents(smi.uuids()).items() if parent in gpus}


def pods_with(uuids: Collection[str], root: Path) -> list[str]:
    return sorted({each.pod for each in allocations.read(root) if each.device in uuids})


def _require_free(addresses: Collection[str], state: str) -> None:
    agent = kubelet.observe()
    root = Path(agent.root_dir)
    if addresses and agent.joined and allocations.are_stored(root) and (pods := pods_with(devices(addresses), root)):
        raise GpuNodeError(
            f"{', '.join(pods)} has been given a GPU that gpunode_ignored_gpus names, and would not start again "
            f"without it. {state} Drain the node, or delete that pod, then run again."
        )


def steps(bus: Bus, recorded: Collection[str]) -> list[Step]:
    """For after the record is written. `recorded` is what it has named so far."""
    wanted = driven(bus)
    plugins = {plugin: hidden_from(plugin) for plugin in access.plugins()}
    new = {card.address for card in bus.ignored if not card.is_among(list(recorded))}
    on_offer = {address for hidden in plugins.values() if hidden is not None for address in wanted - hidden}
    taken = wanted & (new | on_offer)
    _require_free(taken, "Nothing was changed.")
    outdated = [plugin for plugin, hidden in plugins.items() if hidden not in (None, wanted)]
    return [Step("restart the device plugin, to look again", partial(_restart, each, taken)) for each in outdated]


def _restart(plugin: Process, taken: Collection[str]) -> None:
    """It ends cleanly, and the kubelet starts it again. Running pods keep their GPUs."""
    with contextlib.suppress(ProcessLookupError):
        os.kill(plugin.pid, signal.SIGTERM)
    if waiting.poll(lambda: plugin in access.plugins(), lambda runs: not runs, timeout=_EXIT_SECONDS, interval=0.5):
        raise GpuNodeError(
            f"The device plugin (pid {plugin.pid}) has not ended in {_EXIT_SECONDS} s, and offers the GPUs that it "
            "did before. Delete its pod, then run again."
        )
    _require_free(taken, "It came just before the device plugin ended, and no other pod will get the GPU.")
