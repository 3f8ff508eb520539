"""Power limits and locked clocks. A GPU forgets them at each boot, driver load and reset."""

from __future__ import annotations

import contextlib
from typing import Any

from ..._base.errors import GpuNodeError
from ..._base.findings import Check, Finding, ok, warn
from ..._base.plan import Plan
from ..._gpu import state
from ..._gpu.driver_users import PERSISTENCED
from ..._host import boot_program, boot_unit, record
from ..._host.boot_unit import BootUnit
from ..component import Component, Remedy, Walk, Wanted
from ..departure import Departure, Removal
from ..machine import Machine

UNIT = BootUnit(
    stem="gpunode-limits",
    description="Power limits and clocks of the NVIDIA GPUs",
    after=f"systemd-modules-load.service {PERSISTENCED} gpunode-mig.service",
    before=f"{boot_unit.WORKLOADS} {boot_unit.EMBEDDED_KUBELETS}",
    service=f"ExecStart={boot_program.command_of('gpunode-limits')}\n",
)
_RESETTING_ROWS = ("modules", "persistence", "mig")


def limits_in_place(_: Machine) -> Finding:
    """Only a warning: the GPU computes all the same."""
    if not record.read().get(GpuLimits.name):
        return ok("no limit is asked for")
    from . import keeping

    drift = keeping.drift()
    if not drift:
        return ok("no GPU differs from its declared limits")
    return warn(
        "; ".join(drift),
        cause="a GPU does not have its declared power limit or clocks",
        fix="Run gpunode.stack.validate with gpunode_repair=true, or run gpunode.stack.bootstrap. See `journalctl -u "
        f"{UNIT.name}`.",
        remedy="repair",
    )


class GpuLimits(Component):
    name = "gpu_limits"
    boot_unit = UNIT
    checks = (Check("gpu.limits", limits_in_place, ("driver.responds",), optional=True),)

    def options(self) -> dict[str, Any]:
        entry = {
            "gpus": {"type": "list", "elements": "raw", "default": ["all"]},
            "power_limit": {"type": "float"},
            **{name: {"type": "int"} for name in ("min_clock", "max_clock", "memory_clock")},
        }
        return {
            "limits": {"type": "list", "elements": "dict", "options": entry, "default": []},
            "live": {"type": "bool", "default": True},
        }

    def plan(self, walk: Walk, wanted: Wanted) -> Plan:
        if not (wanted["limits"] or UNIT.is_enabled or record.read().get(self.name)):
            return Plan()
        from . import declaration, planning

        declared = declaration.parse(wanted["limits"])
        # Until the driver answers, the limits are only stored. The boot's program checks them too.
        is_live = wanted["live"] and state.is_live() and not (walk.awaits_reboot or walk.is_pending("driver"))
        were_reset = any(walk.done.get(name, {}).get("changed") for name in _RESETTING_ROWS)
        setting = planning.setting_steps(declared, were_reset=were_reset) if is_live else []
        return Plan([*setting, *planning.keeping_steps(UNIT, declared)])

    def up(self, machine: Machine) -> list[Remedy]:
        if not UNIT.is_enabled:
            return []
        from . import keeping

        return [Remedy("give the GPUs their power limits and clocks", lambda: bool(keeping.drift()), keeping.restore)]

    def refresh(self, *, has_devices: bool) -> None:
        # A limit that a GPU refuses is for the check to name. It must not fail someone else's change.
        if UNIT.is_enabled:
            from . import keeping

            with contextlib.suppress(GpuNodeError):
                keeping.restore()

    def resume(self) -> None:
        """After a reset, a lost lock does not show."""
        if UNIT.is_enabled and state.is_live():
            self.refresh(has_devices=True)

    def remove(self, departure: Departure) -> Removal:
        from . import planning

        resetting, warnings = [], []
        try:
            resetting = planning.setting_steps(()) if record.peek(self.name) and state.is_live() else []
        except GpuNodeError as error:
            warnings = [f"The GPUs keep their power limits and clocks until the next boot: {error}"]
        steps = [*resetting, *planning.keeping_steps(UNIT, ())]
        return Removal(down=steps, warnings=warnings, directories=[boot_unit.UNITS / f"{PERSISTENCED}.wants"])
