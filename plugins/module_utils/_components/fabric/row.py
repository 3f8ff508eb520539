"""The fabric manager of NVSwitch systems: running and ready before workloads, now and at every boot."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ..._base.errors import GpuNodeError
from ..._base.files import HEADER, read_verbatim
from ..._base.findings import Check, Finding, fail, ok, warn
from ..._base.plan import Plan, Step, remove_file, write_file
from ..._gpu import fabric
from ..._gpu.fabric import SERVICE
from ..._host import boot_unit, systemd
from ..._host.boot_program import BootProgram
from ..._host.boot_unit import BootUnit, Installed
from ..component import STATE_OPTION, Component, Remedy, Walk, Wanted
from ..departure import Departure, Removal
from ..machine import Machine
from . import starting

PROGRAM = BootProgram("fabric", starting)
# Not ordered after the fabric manager, whose own deadlines would then add to ours.
UNIT = BootUnit(
    stem="gpunode-fabric",
    description="Wait for the NVLink fabric",
    after="systemd-modules-load.service",
    before=f"{boot_unit.WORKLOADS} {boot_unit.EMBEDDED_KUBELETS}",
    service=f"ExecStart={PROGRAM.command} await\n",
    timeout=starting.BOOT_TIMEOUT + 90,
    rule_number=70,
)
DROP_IN = boot_unit.UNITS / f"{SERVICE}.d/gpunode.conf"
DROP_IN_TEXT = f"""{HEADER}[Service]
# It fails on a machine without NVSwitches. Only a clear answer skips it, and never a fault of this test.
ExecCondition=+/bin/sh -c '"$$@"; [ $$? -ne {starting.NOT_NEEDED} ]' sh {PROGRAM.command} prepare
"""
_UNIT_DIRECTORIES = (boot_unit.UNITS, Path("/usr/lib/systemd/system"), Path("/lib/systemd/system"))


def fabric_ready(machine: Machine) -> Finding:
    gpus, asked_again = machine.working_gpus, False

    def look() -> fabric.Fault | None:
        nonlocal gpus, asked_again
        gpus, asked_again = machine.look_again() if asked_again else gpus, True
        local = fabric.manager_fault(machine.fabric_manager()) if machine.needs_fabric_manager else None
        return local or fabric.registration_fault(gpus)

    fault = fabric.settle(look, machine.expected.timeout)
    if fault:
        # In a virtual machine or a rack, the fabric manager runs elsewhere, and we cannot tell that CUDA needs it.
        report = fail if machine.needs_fabric_manager else warn
        waited = f" after {machine.expected.timeout:g} s" if fault.may_pass else ""
        remedy = fault.remedy if report is fail else "none"
        named = [] if fault.may_pass else fault.gpus  # no reset of theirs would help
        return report(fault.evidence + waited, cause=fault.cause, fix=fault.fix, gpus=named, remedy=remedy)
    if not machine.needs_fabric_manager:
        return ok("no NVSwitch, so no fabric manager is needed")
    joined = sum(gpu.fabric_state == "Completed" for gpu in gpus)
    return ok(f"{SERVICE} is active" + (f", and {joined} GPUs have joined the fabric" if joined else ""))


class Fabric(Component):
    name = "fabric"
    boot_unit = UNIT
    daemons = (SERVICE,)
    checks = (Check("driver.fabric", fabric_ready, ("driver.responds",), at_gate=True),)

    def options(self) -> dict[str, Any]:
        return {
            "state": STATE_OPTION,
            "start": {"type": "bool", "default": True},
            "timeout": {"type": "int", "default": 300},
        }

    def plan(self, walk: Walk, wanted: Wanted) -> Plan:
        present, start = wanted["state"] == "present", wanted["start"] and not walk.awaits_reboot
        return plan(observe(), present=present, start=start, timeout=wanted["timeout"])

    def kept(self) -> Wanted | None:
        wanted = {"state": "present", "start": True, "timeout": starting.BOOT_TIMEOUT}
        return wanted if UNIT.observe().enabled else None

    def up(self, machine: Machine) -> list[Remedy]:
        if not (machine.needs_fabric_manager and systemd.stopped([SERVICE])):
            return []
        start = partial(starting.bring_up, machine.expected.timeout)
        return [Remedy(f"start {SERVICE}", lambda: not systemd.is_active(SERVICE), start)]

    def remove(self, departure: Departure) -> Removal:
        leaving = plan(observe(), present=False, start=False, timeout=0)
        return Removal(down=leaving.steps, directories=[DROP_IN.parent])


@dataclass(frozen=True)
class Observed:
    program: bytes
    unit: Installed
    drop_in: str
    masked: bool
    enabled: bool
    needed: bool
    active: bool


def observe() -> Observed:
    boot_unit.await_units(UNIT.name, timeout=UNIT.timeout + 30)  # a boot or a driver load may have just started it
    return Observed(
        program=PROGRAM.observe(),
        unit=UNIT.observe(),
        drop_in=read_verbatim(DROP_IN),
        masked=os.path.realpath(boot_unit.UNITS / SERVICE) == os.devnull,
        enabled=(boot_unit.WANTED / SERVICE).exists(),
        needed=systemd.is_booted() and fabric.is_needed(),
        active=systemd.is_active(SERVICE),
    )


def plan(seen: Observed, *, present: bool, start: bool, timeout: int) -> Plan:
    facts = {"needed": seen.needed}
    if not present:
        steps = UNIT.removal_steps(seen.unit) + remove_file(DROP_IN, seen.drop_in)
        return Plan(steps + PROGRAM.removal_steps(seen.program), facts)
    if seen.masked:
        raise GpuNodeError(
            f"{SERVICE} is masked, so it cannot start, and CUDA needs it on NVSwitch systems. Run `systemctl unmask "
            f"{SERVICE}`, or set nvidia_driver_fabric_manager to never."
        )
    steps = [] if seen.enabled else [Step(f"enable {SERVICE}", _enable)]
    steps += PROGRAM.install_steps(seen.program) + write_file(DROP_IN, seen.drop_in, DROP_IN_TEXT)
    steps += UNIT.install_steps(seen.unit)
    if start and seen.needed and not seen.active:
        steps.append(Step(f"start {SERVICE} and wait for the fabric", partial(starting.bring_up, timeout)))
    return Plan(steps, facts)


def _enable() -> None:
    # Looked for only now: in check mode, the package that brings the unit may be still to come.
    unit = next((path for directory in _UNIT_DIRECTORIES if (path := directory / SERVICE).exists()), None)
    if unit is None:
        raise GpuNodeError(
            f"{SERVICE} is not installed, and CUDA needs it on NVSwitch systems. "
            "Install the fabric manager at exactly the driver's version, then run again."
        )
    boot_unit.enable(unit)
