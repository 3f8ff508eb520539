"""Restore what a node was given and has lost. Nothing is installed, unloaded, reset or destroyed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from .._base.errors import GpuNodeError
from .._base.plan import Plan, Step
from .._components import table
from .._components.component import Remedy, starting
from .._components.hardware import checks
from .._components.hardware import xid_check as xid
from .._components.machine import Expected, Machine
from .._gpu import driver_users, exposure, gpu_users, state
from .._host import boot_unit, commands, locks

_GATE_SECONDS = 60
_KUBERNETES = (*boot_unit.WORKLOADS.split(), *boot_unit.EMBEDDED_KUBELETS.split())


def due(expected: Expected) -> list[Remedy]:
    """In the order of a boot. A driver that loading cannot mend is left to the checks to name."""
    node = Machine(expected)
    on_the_gpus = [remedy for row in table.ROWS for remedy in row.up(node)] if _can_work(node) else []
    # Until the gate has passed, it keeps the plugin back, and may refuse to let the kubelet start.
    gate = select([Remedy("run the boot gate again", locks.UNFIT.exists, _pass_gate)])
    return select(on_the_gpus) + gate + starting(*_KUBERNETES)


def select(remedies: Sequence[Remedy]) -> list[Remedy]:
    """After one that changes the devices, nothing can be judged before it has run."""
    chosen: list[Remedy] = []
    for remedy in remedies:
        if any(earlier.changes_devices for earlier in chosen) or remedy.is_due():
            chosen.append(remedy)
    return chosen


def plan(remedies: Sequence[Remedy], facts: Mapping[str, Any]) -> Plan:
    found = {**facts, "devices_changed": any(remedy.changes_devices for remedy in remedies), "lost_pods": _lost_pods()}

    def apply(remedy: Remedy) -> None:
        if remedy.is_due():  # a module that loads starts the boot units, which may have done it by now
            remedy.apply()
            if remedy.needs_refresh:
                table.refresh()
        if remedy.changes_devices:  # nvidia_uvm may have come back with another number
            found["lost_pods"] = _lost_pods()

    return Plan([Step(remedy.summary, partial(apply, remedy)) for remedy in remedies], found)


def _lost_pods() -> list[str]:
    return sorted(set(filter(None, map(gpu_users.pod_uid, exposure.known_lost()))))


def _can_work(node: Machine) -> bool:
    module = node.loaded or node.on_disk
    if not (module and node.bus.gpus and all(gpu.driver in (None, "nvidia") for gpu in node.bus.gpus)):
        return False
    if node.libraries != dict.fromkeys(state.LIBRARIES, module.version):
        return False
    if not node.modules.issuperset(driver_users.REQUIRED):
        return module == node.on_disk
    # Asked only now, since nvidia-smi loads a module that is missing.
    return checks.driver_responds(node).status == "ok" and not _has_fatal_xid(node)


def _has_fatal_xid(node: Machine) -> bool:
    return bool(node.kernel_log_if_any) and xid.no_fatal_xid(node).status == "fail"


def _pass_gate() -> None:
    result = commands.run(["gpunode", "gate", "--timeout", str(_GATE_SECONDS)], timeout=5 * _GATE_SECONDS)
    if not result.ok:
        raise GpuNodeError(
            f"The boot gate still keeps GPU work off this node:\n{result.tail()}\nRun `gpunode check` on the node for "
            "the cause and its fix."
        )
