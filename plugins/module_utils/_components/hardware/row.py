"""The GPUs themselves: how many the node is to have, and whether they are sound."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ..._base.errors import GpuNodeError
from ..._base.files import read_text
from ..._base.findings import Check
from ..._base.plan import Plan
from ..._gpu import pci
from ..._host import record
from ..component import Component, Walk, Wanted
from . import checks, health_checks, xid_check

_ANSWERING = ("driver.responds",)


class Hardware(Component):
    name = "hardware"
    checks = (
        Check("gpu.present", checks.gpus_present, at_gate=True),
        # Before driver.responds, because it says why nvidia-smi fails.
        Check("driver.xid", xid_check.no_fatal_xid, ("driver.versions",), optional=True, at_gate=True),
        Check("driver.responds", checks.driver_responds, ("driver.xid",), at_gate=True),
        Check("gpu.memory", health_checks.memory, _ANSWERING, at_gate=True),
        Check("gpu.nvswitch", xid_check.no_fatal_sxid, _ANSWERING, optional=True, at_gate=True),
        Check("gpu.fabric", health_checks.fabric_health, ("driver.fabric", "gpu.nvswitch"), at_gate=True),
        Check("gpu.slowdown", health_checks.slowdown, _ANSWERING, optional=True, at_gate=True),
        Check("gpu.pcie", health_checks.pcie, _ANSWERING, optional=True, at_gate=True),
        # Not at the gate: links and licences come some time after a boot, and two of these start nvidia-smi again.
        Check("gpu.nvlink", health_checks.nvlinks, ("gpu.fabric",), optional=True),
        Check("gpu.inforom", health_checks.inforom, _ANSWERING, optional=True),
        Check("gpu.licence", health_checks.licence, _ANSWERING),
        Check("gpu.infiniband", health_checks.infiniband, optional=True),
        Check("gpu.peermem", health_checks.peermem, ("driver.loaded",), optional=True),
    )

    def options(self) -> dict[str, Any]:
        return {
            "gpu_count": {"type": "int"},
            "ignored_gpus": {"type": "list", "elements": "raw"},
            "persistenced": {"type": "bool"},
            "live": {"type": "bool", "default": True},
        }

    def plan(self, walk: Walk, wanted: Wanted) -> Plan:
        """Records what validation is to expect. An image is taken at its word."""
        text = read_text(record.PATH)
        recorded, bus = record.parse(text), pci.scan() if wanted["live"] else pci.Bus()
        count = checks.recorded_count(bus, recorded) if wanted["gpu_count"] is None else wanted["gpu_count"]
        ignored = None if wanted["ignored_gpus"] is None else pci.selectors(wanted["ignored_gpus"])
        if wanted["live"]:
            if refusal := checks.shortfall(bus, count):
                raise GpuNodeError(refusal)
            count = len(bus.gpus)
        plan = record.plan(text, {"gpu_count": count, "persistenced": wanted["persistenced"], "ignored_gpus": ignored})
        if not (wanted["live"] and (ignored or "ignored_gpus" in recorded)):
            return plan
        from ..._kubelet import withholding

        return replace(plan, steps=[*plan.steps, *withholding.steps(bus, recorded.get("ignored_gpus", ()))])
