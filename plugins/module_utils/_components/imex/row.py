"""IMEX, through which jobs share GPU memory across the nodes of an NVLink domain. The driver's row installs it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..._base.findings import Check, Finding, ok
from ..._base.plan import Plan
from ..._host import boot_program, boot_unit
from ..._host.boot_unit import BootUnit
from ..component import Component, Remedy, Walk, Wanted
from ..departure import Departure, Removal
from ..machine import Machine

UNIT = BootUnit(
    stem="gpunode-imex",
    description="IMEX channel 0 for the NVIDIA device plugin",
    after="systemd-modules-load.service",
    before=f"{boot_unit.WORKLOADS} {boot_unit.EMBEDDED_KUBELETS}",
    service=f"ExecStart={boot_program.command_of('imex')}\n",
)


def imex_serves(machine: Machine) -> Finding:
    from . import config

    record = config.stored()
    if record is None:
        return ok("IMEX is not set up")
    from . import checks

    return checks.for_service(machine) if record.mode == "service" else checks.for_compute_domains(machine)


class Imex(Component):
    name = "imex"
    boot_unit = UNIT
    daemons = ("nvidia-imex.service",)
    checks = (Check("driver.imex", imex_serves, ("driver.responds",)),)

    def options(self) -> dict[str, Any]:
        return {
            "mode": {"type": "str", "choices": ["none", "service", "compute_domains"], "default": "none"},
            "peers": {"type": "list", "elements": "str", "default": []},
            "start": {"type": "bool", "default": True},
        }

    def plan(self, walk: Walk, wanted: Wanted) -> Plan:
        from . import config

        if wanted["mode"] == "none" and not config.RECORD.exists():
            return Plan()
        from . import planning

        return planning.plan(UNIT, wanted["mode"], wanted["peers"], walk, start=wanted["start"])

    def kept(self) -> Wanted | None:
        from . import config

        record = config.stored()
        return {"mode": record.mode, "peers": [], "start": True} if record else None

    def require_driver(self, driver: Mapping[str, str], kernel: str, *, peermem: bool) -> None:
        if (self.kept() or {}).get("mode") == "compute_domains":
            from . import planning

            planning.require_compute_domains(driver.get("version", ""))

    def up(self, machine: Machine) -> list[Remedy]:
        if not UNIT.is_enabled:
            return []
        from . import planning, starting

        return [
            Remedy(f"make {starting.CHANNEL}", lambda: not starting.has_channel(), starting.make_channel),
            Remedy(f"start {starting.SERVICE}", lambda: not planning.is_running(), planning.start_daemon),
        ]

    def remove(self, departure: Departure) -> Removal:
        from . import planning

        down, steps = planning.removal_steps(UNIT, live=departure.is_live, driver_stays=not departure.goes("driver"))
        return Removal(down=down, steps=steps)
