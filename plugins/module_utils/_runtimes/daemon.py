"""Which containerd serves this node, and how it was started."""

from __future__ import annotations

import os
import re
import socket
import struct
from dataclasses import dataclass, replace
from pathlib import Path

from .._base.errors import GpuNodeError
from .._base.files import read_text, same_file
from .._host import processes, systemd
from .._kubelet import kubelet, rancher

DEFAULT_CONFIG = "/etc/containerd/config.toml"
DEFAULT_UNIT = "containerd.service"


@dataclass(frozen=True)
class Daemon:
    pid: int
    started: float  # seconds since the epoch
    identity: str  # no other start of it, in any boot, has the same
    executable: str
    config: str
    socket: str | None  # only where it does not come from the config
    unit: str | None


def running() -> list[Daemon]:
    found = (_describe(process) for process in processes.on_host("containerd"))
    return [daemon for daemon in found if daemon]


def for_config(config: str) -> Daemon | None:
    return next((daemon for daemon in running() if same_file(daemon.config, config)), None)


def for_kubernetes() -> Daemon | None:
    """The one that the kubelet uses, or will use. Docker and k3s each bring their own."""
    daemons = [daemon for daemon in running() if "/docker/" not in daemon.config]
    agent = kubelet.observe()
    endpoint = agent.runtime_socket
    if agent.bundled_containerd:  # while that is stopped, the machine's other one is no substitute
        daemons = [daemon for daemon in daemons if daemon.config != DEFAULT_CONFIG]
    if endpoint and re.search(r"crio|cri-dockerd", endpoint):
        raise GpuNodeError(
            f"The kubelet uses {endpoint}, which is not containerd, so no pod would see a handler added to "
            "containerd. Configure that runtime instead, or set container_toolkit_runtime_config (the module's "
            "`path`) to edit a containerd config all the same."
        )
    listener = _listener(endpoint) if endpoint and len(daemons) > 1 else None
    # A distribution that runs a containerd of its own points its kubelet there.
    daemons.sort(key=lambda daemon: (daemon.pid != listener, daemon.unit == DEFAULT_UNIT, daemon.started))
    return daemons[0] if daemons else None


def unit_command(unit: str = DEFAULT_UNIT) -> list[str]:
    """What the unit would run."""
    if not systemd.is_booted():
        return []
    found = re.search(r"argv\[\]=(.*?) ; ", systemd.properties(unit, "ExecStart").get("ExecStart", ""))
    return found[1].split() if found else []


def is_failing(unit: str) -> bool:
    return systemd.state(unit) in ("failed", "activating")


def has_own_unit(running: Daemon, usual: str) -> bool:
    """One that was started by hand sits in the unit of sshd or cloud-init, which must not be restarted for it."""
    if not running.unit or not systemd.is_booted():
        return False
    return running.unit == usual or systemd.properties(running.unit, "MainPID").get("MainPID") == str(running.pid)


def config_flag(arguments: list[str]) -> str | None:
    return processes.flag_value(arguments, "--config", "-config", "-c")


def unit_of(cgroups: str) -> str | None:
    units = re.findall(r"^\d+:(?:name=systemd)?:/(?:[^/\n]+\.slice/)*([^/\n]+\.service)\b", cgroups, re.MULTILINE)
    return units[0] if units and not units[0].startswith("user@") else None


def describe(process: processes.Process, config: str) -> Daemon | None:
    """None if it has gone. `config` may be relative to its working directory."""
    try:
        # After a package upgrade the path holds the binary that a restart would run.
        executable = os.readlink(process.directory / "exe").removesuffix(" (deleted)")
        directory = os.readlink(process.directory / "cwd")
        ticks = int(read_text(process.directory / "stat").rpartition(")")[2].split()[19])
    except (OSError, IndexError):
        return None
    booted = int(read_text(processes.PROC / "stat").partition("\nbtime ")[2].split()[0])
    boot_id = read_text(Path(processes.PROC, "sys/kernel/random/boot_id")).strip()
    return Daemon(
        pid=process.pid,
        started=booted + ticks / os.sysconf("SC_CLK_TCK"),
        identity=f"{boot_id}/{process.pid}/{ticks}",
        executable=executable,
        config=os.path.normpath(os.path.join(directory, config)),
        socket=None,
        unit=unit_of(process.cgroups()),
    )


def _describe(process: processes.Process) -> Daemon | None:
    arguments = process.arguments()
    config = config_flag(arguments)
    found = describe(process, config or DEFAULT_CONFIG)
    if not found or "config" in arguments:  # someone's `containerd config dump`
        return None
    data_dir = rancher.data_dir_of(found.executable)
    if data_dir and not config:  # k3s blanks its containerd's command line
        return replace(found, config=str(data_dir / rancher.CONTAINERD_CONFIG), socket=rancher.SOCKET)
    return replace(found, socket=processes.flag_value(arguments, "--address", "-address", "-a"))


def _listener(path: str) -> int | None:
    with socket.socket(socket.AF_UNIX) as stream:
        stream.settimeout(2)
        try:
            stream.connect(path)
        except OSError:
            return None
        credentials = stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
    return int(struct.unpack("3i", credentials)[0])
