"""Whether a node's other GPUs may take new pods beside a sick one.

Only the device plugin can withdraw a GPU, and NVIDIA's forgets that when it starts again. So the kubelet is asked.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from .._base.errors import GpuNodeError
from .._base.findings import Check, Finding, ok, skipped
from .._components import table
from .._components.machine import Machine
from .._gpu import xid
from .._kubelet import allocations, dra_plugin, kubelet, pod_resources
from . import health

ID = "gpu.confined"  # for the containment alone, and in no verdict
_OF_ONE_GPU = (health.XID, "gpu.memory", "gpu.compute")
# A failure before these has them skipped, and so says nothing of the other GPUs.
_OF_THE_OTHERS = (health.RESPONDS, "gpu.memory", health.NVSWITCH, "driver.fabric", "gpu.fabric", "gpu.nvlink")
_KUBELET_SECONDS = 5


def check(faults: Sequence[Finding]) -> Check[Machine]:
    """If it is ok, its `gpus` are the UUIDs of the sound GPUs and of their MIG devices."""
    return Check(ID, partial(_sound_devices, faults), ("driver.versions",))


def _sound_devices(faults: Sequence[Finding], machine: Machine) -> Finding:
    sick = {address for fault in faults for address in fault.gpus}
    if reason := _beyond_one_gpu(faults, machine) or _against_the_others(sick, machine):
        return skipped(reason)
    sound = {gpu.uuid for gpu in machine.working_gpus if sick.isdisjoint((gpu.address, gpu.uuid))}
    devices = [device for device, gpu in allocations.parents(machine.device_uuids).items() if gpu in sound]
    return replace(ok("the fault is confined"), gpus=devices)


def _beyond_one_gpu(faults: Sequence[Finding], machine: Machine) -> str:
    """A finding has only its strongest remedy, and `replace` can hide a reboot."""
    for fault in faults:
        if fault.id not in _OF_ONE_GPU or fault.remedy == "reboot":
            return fault.cause
    for event in xid.outstanding(machine.kernel_log):
        if event.is_fatal and (event.remedy == "reboot" or event.is_of_a_link):
            return event.line
    for gpu in machine.working_gpus:
        if "Reboot" in gpu.recovery_action or gpu.recovery_action == xid.DRAIN_P2P:
            return f"GPU {gpu.address} has the recovery action {gpu.recovery_action}"
    return ""


def _against_the_others(sick: set[str], machine: Machine) -> str:
    for each in (each for each in table.CHECKS if each.id in _OF_THE_OTHERS):
        found = each.look(machine)
        is_known = each.id in _OF_ONE_GPU and set(found.gpus) <= sick
        if found.is_unchecked or (found.status == "fail" and not is_known):
            return f"{found.evidence} ({each.id})"
    return ""


class SoundDevices:
    def __init__(self, uuids: Collection[str]) -> None:
        self._uuids, self._kubelet_root = set(uuids), Path(kubelet.observe().root_dir)

    def alone_on_offer(self) -> dict[str, int]:
        """Their number by resource. Nothing if another device is offered too, or the plugin or the kubelet is away."""
        try:
            offered = pod_resources.allocatable_devices(self._kubelet_root, _KUBELET_SECONDS)
        except (GpuNodeError, OSError):
            return {}
        are_sound = all(pod_resources.uuid_of(device) in self._uuids for ids in offered.values() for device in ids)
        # The DRA plugin goes on offering the sick GPU, also beside a device plugin that does not.
        return pod_resources.counts(offered) if are_sound and not dra_plugin.answers(self._kubelet_root) else {}
