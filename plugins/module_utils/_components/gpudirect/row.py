"""GPUDirect RDMA and Storage, and GDRCopy: other devices reach the GPUs' memory."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from ..._base.errors import GpuNodeError
from ..._base.findings import RUN_BOOTSTRAP, Check, Finding, fail, ok, warn, worst
from ..._base.plan import Plan
from ..._gpu import state
from ..._gpu.driver_users import PEERMEM
from ..._host import boot_program, boot_unit, record
from ..._host.boot_unit import BootUnit
from ..component import Component, Remedy, Walk, Wanted
from ..departure import Departure, Removal
from ..machine import Machine

_FEATURES = ["rdma", "storage", "gdrcopy"]
UNIT = BootUnit(
    stem="gpunode-gpudirect",
    description="Kernel modules and device files of GPUDirect",
    after="systemd-modules-load.service",
    before=f"{boot_unit.WORKLOADS} {boot_unit.EMBEDDED_KUBELETS}",
    service=f"ExecStart={boot_program.command_of('gpunode-gpudirect')}\n",
)


def gpudirect_ready(machine: Machine) -> Finding:
    """Pods are given the modules' devices. RDMA only warns: the network is not ours, and jobs can do without."""
    wanted = record.read().get(GpuDirect.name)
    if not wanted:
        return ok("GPUDirect is not asked for")
    from . import features, loading

    fix = f"{RUN_BOOTSTRAP} See `journalctl -u {UNIT.name}`."
    found = [
        fail(fault, cause=f"{addition.title} does not work", fix=fix)
        for addition in features.additions(wanted)
        if (fault := loading.fault(addition))
    ]
    if features.RDMA in wanted:
        cause, flavour = "GPUDirect RDMA does not work", machine.loaded.flavour if machine.loaded else ""
        obstacle = "" if PEERMEM in machine.modules else features.dma_buf_obstacle(flavour, machine.kernel)
        if obstacle:
            found.append(warn(f"{PEERMEM} is not loaded, and {obstacle}", cause=cause, fix=RUN_BOOTSTRAP))
        if not loading.has_rdma_device():
            fix = "Install the network card's RDMA driver, and see `dmesg`."
            found.append(warn("there is no /dev/infiniband/uverbs device", cause=cause, fix=fix))
    return worst(found) or ok(f"the host is ready for {', '.join(wanted)}")


class GpuDirect(Component):
    name = "gpudirect"
    boot_unit = UNIT
    made_with = ("driver", "kernel")
    checks = (Check("driver.gpudirect", gpudirect_ready, ("driver.versions",), optional=True),)

    def options(self) -> dict[str, Any]:
        from ..._packages import node

        return {
            "features": {"type": "list", "elements": "str", "choices": _FEATURES, "default": []},
            "peermem": {"type": "bool", "default": False},
            "live": {"type": "bool", "default": True},
            "timeout": {"type": "int", "default": 1800},
            "lock_timeout": node.LOCK_TIMEOUT_OPTION,
        }

    def plan(self, walk: Walk, wanted: Wanted) -> Plan:
        if not (wanted["features"] or UNIT.is_enabled or record.read().get(record.GPUDIRECT_BEGUN)):
            return Plan()
        from . import planning

        return Plan(planning.steps(walk, wanted, UNIT))

    def up(self, machine: Machine) -> list[Remedy]:
        if not UNIT.is_enabled:
            return []
        from . import features, loading

        def is_due(addition: features.Addition) -> bool:
            return bool(loading.fault(addition))

        return [
            Remedy(f"load {each.module}", partial(is_due, each), partial(loading.load, each), changes_devices=True)
            for each in features.additions(features.recorded())
        ]

    def refresh(self, *, has_devices: bool) -> None:
        if UNIT.is_enabled and state.is_live():
            from . import features, loading

            with contextlib.suppress(GpuNodeError):  # the check fails for it
                loading.bring_up(features.recorded())

    def require_driver(self, driver: Mapping[str, str], kernel: str, *, peermem: bool) -> None:
        if UNIT.is_enabled:
            from . import features, planning

            planning.require_possible(features.recorded(), driver, [kernel], peermem=peermem)

    def follow_driver(self, releases: Sequence[str], timeout: float) -> None:
        if UNIT.is_enabled:
            from . import building, features

            for addition in features.additions(features.recorded()):
                building.catch_up(addition, releases, timeout)

    def remove(self, departure: Departure) -> Removal:
        from . import planning

        going = record.peek(record.GPUDIRECT_BEGUN) or []
        return Removal(
            down=[*planning.unit_steps(UNIT, present=False), *planning.unloading_steps(going)],
            steps=planning.package_removal_steps(_FEATURES, departure.packages),
        )
