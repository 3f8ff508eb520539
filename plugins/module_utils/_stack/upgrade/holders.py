"""What still uses the GPUs after a drain, and the services among that which we stop and bring back."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from ..._components import table
from ..._components.device_plugin import static_plugin
from ..._gpu import gpu_users
from ..._host.processes import Process
from .request import Request

# Each before what it talks to.
_MONITORS = ("dcgm-exporter", "nvidia-dcgm-exporter", "nvsm", "nvidia-dcgm", "dcgm")
# The ways in which nvidia-smi runs until it is stopped.
_SMI_LOOP = re.compile(r"-l(ms)?=?[0-9]*|--?loop(-ms)?(=.*)?")
_SMI_MONITORS = ("daemon", "dmon", "pmon", "replay", "stats")
_SMI_VGPU_MONITORS = frozenset(
    ("-u", "--utilization", "-p", "--pmon", "-es", "--encodersessions", "-fs", "--fbcsessions")
)
_ONE_LOOK_SECONDS = 60


@dataclass(frozen=True, order=True)
class Holder:
    name: str
    pod: str = ""  # its uid
    fleeting: bool = False  # it should be gone after the drain, so only the switch waits for it


def services(request: Request) -> list[str]:
    """In the order in which they are stopped."""
    names = [*request["stop_services"], *_MONITORS, *table.DAEMONS]
    has_suffix = (".service", ".socket", ".timer", ".path")
    return list(dict.fromkeys(name if name.endswith(has_suffix) else f"{name}.service" for name in names))


def among(found: Iterable[Process], request: Request) -> list[Holder]:
    """Without those that the switch itself stops."""
    units, has_static_pod = services(request), static_plugin.is_installed()
    return sorted(
        {
            Holder(gpu_users.describe(process), gpu_users.pod_uid(process), _is_fleeting(process))
            for process in found
            if not gpu_users.is_of(process, units) and not (has_static_pod and gpu_users.is_device_plugin(process))
        }
    )


def _is_fleeting(process: Process) -> bool:
    return "/system.slice/gpunode-" in process.cgroups() or (process.name == "nvidia-smi" and _is_one_look(process))


def _is_one_look(smi: Process) -> bool:
    """Its age tells of one that hangs, or that runs on in a way which is not listed here."""
    command, *_ = arguments = smi.arguments()[1:] or [""]
    # Under these commands, -l chooses a link or begins the name of a list.
    loops = command not in ("nvlink", "mig") and any(map(_SMI_LOOP.fullmatch, arguments))
    monitors_vgpus = command == "vgpu" and not _SMI_VGPU_MONITORS.isdisjoint(arguments)
    return not (loops or monitors_vgpus or command in _SMI_MONITORS) and smi.age() < _ONE_LOOK_SECONDS


def users() -> list[Process]:
    """An idle container has no device open, yet it would be left with libraries that match no module."""
    return [*gpu_users.holders(), *gpu_users.confined_containers()]
