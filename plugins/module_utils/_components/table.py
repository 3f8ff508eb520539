"""The components, in the one order that every walk takes. Ansible and the zipapp ship only what is imported by name."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from dataclasses import replace

from .._base.errors import GpuNodeError
from .._base.findings import Check, bearing_refusals
from .cdi.row import Cdi
from .component import Component, Facts, daemons_of
from .dcgm.row import Dcgm
from .device_plugin.row import DevicePlugin
from .devices.row import Devices
from .driver.row import Driver, DriverRepository
from .fabric.row import Fabric
from .gpu_limits.row import GpuLimits
from .gpudirect.row import GpuDirect
from .hardware.row import Hardware
from .imex.row import Imex
from .kernel.row import Kernel
from .labels.row import Labels
from .machine import Machine
from .mig.row import Mig
from .modules.row import Modules
from .mps.row import Mps
from .persistence.row import Persistence
from .runtime.row import Runtime
from .toolkit.row import Toolkit, ToolkitRepository
from .toolkit_config.row import GpuAccess, ToolkitConfig

ROWS: tuple[Component, ...] = (
    Kernel(),
    DriverRepository(),
    Driver(),
    Modules(),
    Persistence(),
    Fabric(),
    Imex(),
    Hardware(),
    Mig(),
    GpuLimits(),
    GpuDirect(),
    ToolkitRepository(),
    Toolkit(),
    ToolkitConfig(),
    Devices(),
    Cdi(),
    Mps(),
    Dcgm(),
    GpuAccess(),
    Runtime(),
    Labels(),
    DevicePlugin(),
)


def in_order(rows: Iterable[Component]) -> tuple[Check[Machine], ...]:
    """Each after its prerequisites. The gate's come first, since the first failure is named as the cause."""
    by_id = {check.id: check for row in rows for check in row.checks}
    ordered: dict[str, Check[Machine]] = {}

    def add(check: Check[Machine]) -> None:
        for name in check.needs:
            add(by_id[name])
        ordered.setdefault(check.id, check)

    for check in sorted(by_id.values(), key=lambda check: not check.at_gate):
        add(check)
    return tuple(ordered.values())


CHECKS = in_order(ROWS)
GATE_CHECKS = tuple(
    replace(check, look=bearing_refusals(check.before_pods or check.look)) for check in CHECKS if check.at_gate
)
BOOT_UNITS = tuple(row.boot_unit.name for row in ROWS if row.boot_unit)
DAEMONS = daemons_of(ROWS)


def facts(machine: Machine) -> Facts:
    """A row that will not say is left out: the checks are what judge it."""
    found = []
    for row in ROWS:
        with contextlib.suppress(GpuNodeError, OSError):
            found.append(row.facts(machine))
    return Facts(
        versions={part: version for each in found for part, version in each.versions.items() if version},
        labels={name: value for each in found for name, value in each.labels.items()},
        metrics=[gauge for each in found for gauge in each.metrics],
    )


def refresh(has_devices: bool = True) -> None:
    for row in ROWS:
        row.refresh(has_devices=has_devices)
