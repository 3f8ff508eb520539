"""What a row of the table can say and do. Each member has an empty default.

The boot gate waits for every row to be imported, so a row imports package code only inside the members that need it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from .._base.findings import Check
from .._base.plan import Plan
from .._host import systemd
from .._host.boot_unit import BootUnit
from .departure import Departure, Removal

if TYPE_CHECKING:  # the publisher needs only the facts, and starts beside the kubelet
    from .machine import Machine

Wanted = Mapping[str, Any]  # one row's options, validated
Result = Mapping[str, Any]  # what `Plan.result` makes of one row's plan

STATE_OPTION = {"type": "str", "choices": ["present", "absent"], "default": "present"}


@dataclass(frozen=True)
class Remedy:
    """Starts what is installed, and destroys nothing."""

    summary: str
    is_due: Callable[[], bool]
    apply: Callable[[], object]
    changes_devices: bool = False  # those after it may become due, and a device plugin has to look again
    needs_refresh: bool = False  # no boot unit follows it by itself


class Gauge(NamedTuple):
    name: str  # without `gpunode_`
    meaning: str
    samples: Sequence[tuple[Mapping[str, str], float]]  # each with its labels


@dataclass(frozen=True)
class Facts:
    versions: Mapping[str, str] = field(default_factory=dict)  # for the report
    labels: Mapping[str, str] = field(default_factory=dict)  # for the Node, without their prefix
    metrics: Sequence[Gauge] = ()


def starting(*units: str) -> list[Remedy]:
    """For those that are enabled and have stopped."""

    def is_down(unit: str) -> bool:
        return not systemd.is_active(unit)

    return [
        Remedy(f"start {unit}", partial(is_down, unit), partial(systemd.start, unit)) for unit in systemd.stopped(units)
    ]


class Component:
    name: str
    boot_unit: BootUnit | None = None
    daemons: tuple[str, ...] = ()  # units that keep a GPU open
    checks: tuple[Check[Machine], ...] = ()
    made_with: tuple[str, ...] = ()  # the parts of an upgrade whose change calls for its `refresh`

    def options(self) -> dict[str, Any]:
        """The argument spec of what is wanted of it."""
        return {}

    def plan(self, walk: Walk, wanted: Wanted) -> Plan:
        return Plan()

    def notes(self, result: Result) -> list[str]:
        """What the operator is told on each run, whether or not anything changes."""
        return []

    def up(self, machine: Machine) -> list[Remedy]:
        """Only what the node brings up at each boot."""
        return []

    def refresh(self, *, has_devices: bool) -> None:
        """Catch up with devices that have changed. Some GPU has none while its MIG mode waits for a reboot."""

    def kept(self) -> Wanted | None:
        """What the node was last asked to have of it, if its plan has to be applied again after a reload."""
        return None

    def rollback_files(self) -> list[Path]:
        """Ours, which an upgrade saves before it changes anything, and puts back as they were."""
        return []

    def require_driver(self, driver: Mapping[str, str], kernel: str, *, peermem: bool) -> None:
        """Refuse, before anything is staged, an upgrade to a driver or kernel that it could not work with."""

    def follow_driver(self, releases: Sequence[str], timeout: float) -> None:
        """Build for these kernels against the driver that an upgrade, or its rollback, has put on the disk."""

    def pause(self) -> None:
        """Keep off the GPUs during an upgrade, reboots included, what is no daemon and stays after a drain."""

    def resume(self) -> None:
        """Also if it was not paused."""

    def facts(self, machine: Machine) -> Facts:
        return Facts()

    def require_removable(self, departure: Departure) -> None:
        """Asked before any change, and again once no pod can get a GPU."""

    def withdraw(self, departure: Departure) -> Removal:
        """What has to end before the controller takes its edits back."""
        return Removal()

    def remove(self, departure: Departure) -> Removal:
        return Removal()

    def goes(self, departure: Departure) -> bool:
        """Whether remove takes its packages. Those that were there before us stay."""
        return False


def daemons_of(rows: Sequence[Component]) -> tuple[str, ...]:
    """In the order in which they are stopped."""
    return tuple(unit for row in reversed(rows) for unit in row.daemons)


@dataclass
class Walk:
    """One pass over the table, as its rows see it."""

    rows: Sequence[Component]
    stack: ExitStack  # keeps scratch files until the plans are applied
    wanted: Mapping[str, Wanted] = field(default_factory=dict)
    is_forecast: bool = False  # every row is planned before any is applied
    is_dry: bool = False
    forecast: dict[str, Result] = field(default_factory=dict)
    done: dict[str, Result] = field(default_factory=dict)

    def foresee(self, name: str) -> Result:
        """What a row's plan was before anything changed. Empty for one that is not wanted."""
        if self.is_forecast and name in self.wanted and name not in self.forecast:
            plan = self.row(name).plan(self, self.wanted[name])
            self.forecast[name] = {**plan.result(with_diff=False), "warnings": list(plan.warnings)}
        return self.forecast.get(name, {})

    def row(self, name: str) -> Component:
        return next(row for row in self.rows if row.name == name)

    def is_pending(self, name: str) -> bool:
        """Whether a row has steps that this walk does not take, so that the node lacks what they bring."""
        return (self.is_forecast or self.is_dry) and bool(self.foresee(name).get("steps"))

    @property
    def awaits_reboot(self) -> bool:
        return any(result.get("reboot_required") for result in self.done.values())

    @property
    def daemons(self) -> tuple[str, ...]:
        return daemons_of(self.rows)

    def refresh(self, has_devices: bool = True) -> None:
        for row in self.rows:
            row.refresh(has_devices=has_devices)
