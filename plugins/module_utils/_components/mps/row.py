"""MPS's control daemon, for a device plugin that shares the GPUs through it."""

from __future__ import annotations

from typing import Any

from ..._base import waiting
from ..._base.findings import Check, Finding, fail, ok
from ..._base.plan import Plan
from ..._host import boot_program, boot_unit, systemd
from ..._host.boot_unit import BootUnit
from ..component import Component, Remedy, Walk, Wanted, starting
from ..departure import Departure, Removal
from ..machine import Machine

_PROGRAM = boot_program.command_of("mps")
UNIT = BootUnit(
    stem="gpunode-mps",
    description="MPS control daemon for the NVIDIA device plugin",
    # Without persistence, an idle GPU forgets its compute mode.
    after="systemd-modules-load.service nvidia-persistenced.service gpunode-mig.service gpunode-devices.service",
    before=f"{boot_unit.WORKLOADS} {boot_unit.EMBEDDED_KUBELETS}",
    kind="forking",
    service=f"""ExecStart={_PROGRAM} start
ExecStop=-{_PROGRAM} quit
ExecStopPost=-{_PROGRAM} release
Restart=always
RestartSec=5
# Each try on a GPU that hangs would leave a process behind.
StartLimitInterval=600
StartLimitBurst=5
LimitNOFILE=65536
""",
    rule_number=72,
)


def daemon_serves(machine: Machine) -> Finding:
    if not UNIT.is_enabled:
        return ok("MPS is not set up")
    from . import daemon

    sharing = daemon.required()
    waiting.poll(lambda: machine.is_starting(UNIT.name), lambda busy: not busy, timeout=machine.expected.timeout)
    served = daemon.served_percentage(sharing)
    if served == sharing.thread_percentage:
        return ok(f"MPS shares each GPU among {sharing.replicas} pods")
    fix = f"See `journalctl -u {UNIT.name}`. Drain the node, and run gpunode.stack.bootstrap."
    if served is not None:
        evidence = f"a client of MPS gets {served}% of a GPU's threads, and not {sharing.thread_percentage}%"
        return fail(evidence, cause="MPS gives pods other shares than the device plugin offers", fix=fix)
    return fail(
        f"no MPS daemon answers in {sharing.directory}. {systemd.last_log_lines(UNIT.name, 1)}".strip(),
        cause="the MPS daemon is down, so pods cannot share the GPUs",
        fix=fix,
        remedy="repair",
    )


class Mps(Component):
    name = "mps"
    boot_unit = UNIT
    daemons = (UNIT.name,)
    checks = (Check("driver.mps", daemon_serves, ("driver.responds",)),)

    def options(self) -> dict[str, Any]:
        return {
            "replicas": {"type": "dict", "default": {}},
            "rename": {"type": "bool", "default": False},
            "start": {"type": "bool", "default": True},
        }

    def plan(self, walk: Walk, wanted: Wanted) -> Plan:
        from ..._gpu import mps

        replicas = mps.replicas(wanted["replicas"])
        if replicas == 1 and not mps.SETTINGS.exists():
            return Plan()
        from . import daemon, planning

        return planning.plan(UNIT, daemon.Sharing(replicas, wanted["rename"]), walk, start=wanted["start"])

    def kept(self) -> Wanted | None:
        if not UNIT.is_enabled:
            return None
        from . import daemon

        sharing = daemon.stored()
        return {"replicas": {"gpu": sharing.replicas}, "rename": sharing.rename, "start": True} if sharing else None

    def up(self, machine: Machine) -> list[Remedy]:
        return starting(UNIT.name) if UNIT.is_enabled else []

    def remove(self, departure: Departure) -> Removal:
        from . import planning

        down, steps = planning.removal_steps(UNIT, live=departure.is_live)
        return Removal(down=down, steps=steps)
