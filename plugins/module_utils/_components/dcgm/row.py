"""NVIDIA's DCGM on the host, which alone has the profiling fields of the metrics."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..._base.errors import GpuNodeError
from ..._base.files import STATE_DIRECTORY
from ..._base.plan import Plan, Step
from ..._gpu import compatibility, state
from ..._host import boot_unit, commands, kernels, systemd
from ..component import Component, Remedy, Walk, Wanted, starting
from ..departure import Departure, Removal, removing
from ..machine import Machine

if TYPE_CHECKING:
    from ..._packages.membership import PackageSet

SERVICE = "nvidia-dcgm.service"
_STEM = "datacenter-gpu-manager-4"
_CORE = f"{_STEM}-core"
_NEWEST_CUDA = 13  # that DCGM 4 has a package for. A later driver runs it too.
_RECORD = STATE_DIRECTORY / "packages/dcgm.json"
_UNIT_DIRECTORIES = (Path("/usr/lib/systemd/system"), Path("/lib/systemd/system"))


def packages(driver: str = "") -> PackageSet:
    """Without the proprietary part, no GPU before Hopper can be profiled."""
    from ..._packages.membership import PackageSet

    cuda = [f"{_STEM}-cuda{min(int(float(compatibility.branch(driver).cuda)), _NEWEST_CUDA)}"] if driver else []
    return PackageSet(
        "dcgm", "DCGM", tuple((name,) for name in (_CORE, f"{_STEM}-proprietary", *cuda)), (f"{_STEM}-*",)
    )


class Dcgm(Component):
    name = "dcgm"
    daemons = (SERVICE,)

    def options(self) -> dict[str, Any]:
        from ..._packages import held_set

        return {"start": {"type": "bool", "default": True}} | {
            name: held_set.OPTIONS[name] for name in ("timeout", "lock_timeout")
        }

    def plan(self, walk: Walk, wanted: Wanted) -> Plan:
        from ..._packages import held_set, parts
        from ..._packages.node import Node

        if (boot_unit.UNITS / SERVICE).is_char_device():
            raise GpuNodeError(
                f"{SERVICE} is masked, so it cannot start. Run `systemctl unmask {SERVICE}`, or turn "
                "k8s_gpu_stack_dcgm off."
            )
        node = Node(wanted, walk.stack)
        version = parts.installed_version((_CORE,), node.installed)
        if not version and walk.is_pending("driver_repository"):  # which is where it comes from
            return Plan([Step("install DCGM", lambda: None)])
        chosen = packages(_driver(walk))
        version = version or parts.choose(chosen.title, held_set.candidates(chosen.title, chosen.parts, node), None)
        steps = held_set.plan(chosen, version, node).steps
        if not (boot_unit.WANTED / SERVICE).exists():
            steps.append(Step(f"enable {SERVICE}", _enable))
        # Without the driver it would end at once.
        if wanted["start"] and not walk.awaits_reboot and state.is_live() and not systemd.is_active(SERVICE):
            steps.append(Step(f"start {SERVICE}", partial(systemd.start, SERVICE)))
        return Plan(steps)

    def up(self, machine: Machine) -> list[Remedy]:
        return starting(SERVICE) if _RECORD.exists() and not machine.is_starting(SERVICE) else []

    def goes(self, departure: Departure) -> bool:
        from ..._packages import ownership

        return _CORE in ownership.read(self.name).added

    def remove(self, departure: Departure) -> Removal:
        from ..._packages import held_set

        if not _RECORD.exists():
            return Removal()
        down = []
        if self.goes(departure):  # its packages have no script that would do this
            stop = Step(f"stop {SERVICE}", partial(commands.output, ["systemctl", "stop", SERVICE], timeout=300))
            down = [stop] * systemd.is_active(SERVICE) + removing([boot_unit.WANTED / SERVICE])
        return Removal(down=down, steps=held_set.plan_removal(packages(), departure.packages))


def _driver(walk: Walk) -> str:
    present = state.loaded() or state.on_disk(kernels.running())
    version = walk.foresee("driver").get("version") or (present and present.version)
    if not version:
        raise GpuNodeError(
            "Found no NVIDIA driver, and DCGM's packages depend on its version. Run gpunode.stack.bootstrap, which "
            "installs the driver first."
        )
    return str(version)


def _enable() -> None:
    boot_unit.enable(next(path for directory in _UNIT_DIRECTORIES if (path := directory / SERVICE).exists()))
