"""What the roles and the cluster checks need to know about a node."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Any

from .._components import table
from .._components.device_plugin import static_plugin
from .._components.hardware.checks import recorded_count, removed_by, shortfall
from .._components.machine import Machine
from .._gpu import access, fabric, mig_declaration, pci, state
from .._host import record, system, systemd
from .._kubelet import dra_plugin, kubelet
from .._kubelet.kubelet import identity
from .._runtimes import detection


def describe(gpu_count: int | None) -> dict[str, Any]:
    bus, recorded, agent, loaded = pci.scan(), record.read(), kubelet.observe(), state.loaded()
    expected = recorded_count(bus, recorded) if gpu_count is None else gpu_count
    return {
        "system": asdict(system.observe()),
        "identity": identity(agent),
        "gpus": [_device(gpu) for gpu in bus.gpus],
        "passed_through": [_device(gpu) for gpu in bus.passed_through],
        "nvswitches": [_device(switch) for switch in bus.nvswitches],
        "needs_fabric_manager": systemd.is_booted() and fabric.is_needed(),  # a chroot sees the builder's bus
        "mig_profiles": sorted({name for entry in mig_declaration.read() for name in entry.profiles}),
        "is_gpu_node": bool(bus.gpus or expected),
        "gpu_shortfall": shortfall(bus, expected),
        "gpus_removed_by": removed_by(bus),
        "driver": asdict(loaded) if loaded else None,
        "joined": agent.joined,
        "pins_cpus": agent.pins_cpus,
        "runtime": detection.observe(),
        "gpu_access": asdict(access.observe()),
        "record": recorded,
        "static_plugin": static_plugin.describe(),
        "dra": {"answers": dra_plugin.answers(Path(agent.root_dir)), "obstacle": dra_plugin.smi_obstacle()},
    }


def versions(machine: Machine) -> dict[str, str]:
    """For the fleet report."""
    name = system.observe().name
    return {**table.facts(machine).versions, **({"os": name} if name else {})}


def _device(device: pci.Device) -> dict[str, Any]:
    return {"address": device.address, "device_id": f"{device.device_id:04x}", "driver": device.driver}
