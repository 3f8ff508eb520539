"""What keeps hold of the GPUs after a drain, and the services among that which we stop and bring back."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..driver import loading
from ..host import commands, gpu_users, systemd
from ..host.processes import Process
from ..runtime import static_plugin
from .request import Request

# Each before what it talks to.
_MONITORS = ("dcgm-exporter", "nvidia-dcgm-exporter", "nvsm", "nvidia-dcgm", "dcgm", "nvidia-imex")


@dataclass(frozen=True, order=True)
class Holder:
    name: str
    pod: str = ""  # its uid
    fleeting: bool = False  # it should be gone after the drain, so only the switch waits for it


def services(request: Request) -> list[str]:
    """In the order in which they are stopped."""
    names = [*request["stop_services"], *_MONITORS, *loading.SERVICES]
    has_suffix = (".service", ".socket", ".timer")
    return list(dict.fromkeys(name if name.endswith(has_suffix) else f"{name}.service" for name in names))


def active(units: Sequence[str]) -> list[str]:
    states = commands.run(["systemctl", "is-active", "--", *units]).stdout.split() if systemd.is_booted() else []
    return [unit for unit, state in zip(units, states) if state in ("active", "activating", "reloading")]


def stop(units: Sequence[str]) -> None:
    for unit in units:
        commands.output(["systemctl", "stop", "--", unit], timeout=300)


def among(processes: Iterable[Process], request: Request) -> list[Holder]:
    """Without those that the switch itself stops."""
    units, has_static_pod = services(request), static_plugin.is_installed()
    return sorted(
        {
            Holder(gpu_users.describe(process), gpu_users.pod_uid(process), _is_fleeting(process))
            for process in processes
            if not any(f"/{unit}" in process.cgroups() for unit in units)
            and not (has_static_pod and process.name == gpu_users.PLUGIN)
        }
    )


def _is_fleeting(process: Process) -> bool:
    is_one_look = process.name == "nvidia-smi" and not {"-l", "-lms", "dmon", "pmon"} & set(process.arguments())
    return is_one_look or "/system.slice/gpunode-" in process.cgroups()


def users() -> list[Process]:
    """An idle container has no device open, yet it would be left with libraries that match no module."""
    return [*gpu_users.holders(), *gpu_users.confined_containers()]
