"""Where delaying the kubelet through its network would not work, or would do harm."""

from __future__ import annotations

import contextlib
import ipaddress
import socket
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from .._base.errors import GpuNodeError
from .._host import boot_program, commands, processes
from .._kubelet import kubeconfig, kubelet
from .._runtimes import daemon
from . import survival

_EMBEDDED = ("k3s", "rke2")
_CGROUP2 = ("/sys/fs/cgroup/cgroup.controllers", "/sys/fs/cgroup/unified/cgroup.controllers")
_FILTERED = 77
# Sends a datagram to its own socket. systemd only logs it when it cannot set a filter.
_PROBE = f"""import socket, sys
own = socket.socket(type=socket.SOCK_DGRAM)
own.bind(("127.0.0.1", 0))
try: own.sendto(b"", own.getsockname())
except PermissionError: sys.exit({_FILTERED})
"""


@dataclass(frozen=True)
class Circumstances:
    embedded: str = ""  # the distribution that has the kubelet inside
    loopback: str = ""  # the address by which the kubelet reaches the API server, if it is on this machine
    kubelet_unit: str | None = survival.KUBELET
    has_own_filter: bool = False
    can_filter: bool = True


def observe(*, live: bool, probe: bool) -> Circumstances:
    """`live` is false in an image build, where the machine is not the one that will boot."""
    distribution = kubelet.observe().distribution or ""
    embedded = distribution if distribution in _EMBEDDED else ""
    if distribution and not embedded:
        return Circumstances(kubelet_unit=f"a unit of {distribution}")
    if not live:
        return Circumstances(embedded, _loopback([]))
    running = processes.on_host("kubelet")
    return Circumstances(
        embedded=embedded,
        loopback=_loopback(running),
        kubelet_unit=daemon.unit_of(running[0].cgroups()) if running else survival.KUBELET,
        has_own_filter=survival.has_own_filter(),
        can_filter=any(map(Path.exists, map(Path, _CGROUP2))) and (not probe or _filter_works()),
    )


def _loopback(running: list[processes.Process]) -> str:
    path, addresses = kubelet.kubeconfig(), []
    if path:
        config = kubeconfig.read(path)
        addresses += [config.server, config.proxy]
    for variables in (process.environment() for process in running):
        addresses += [variables.get("HTTPS_PROXY") or variables.get("https_proxy", "")]
    hosts = (urlsplit(address if "//" in address else f"//{address}").hostname for address in addresses)
    return next((host for host in hosts if host and is_loopback(host)), "")


def is_loopback(host: str) -> bool:
    try:
        addresses = [ipaddress.ip_address(host)]
    except ValueError:
        addresses = []
        with contextlib.suppress(OSError, ValueError):
            addresses = [ipaddress.ip_address(found[4][0]) for found in socket.getaddrinfo(host, None)]
    return any(address.is_loopback or address.is_unspecified for address in addresses)


def _filter_works() -> bool:
    run = ["systemd-run", "--quiet", "--wait", "--collect", "--property=IPAddressDeny=any"]
    return commands.run([*run, boot_program.python(), "-I", "-S", "-c", _PROBE]).code == _FILTERED


def obstacle(seen: Circumstances, *, gate: bool, static_plugin: bool) -> str:
    """Empty where GPU pods can survive a reset."""
    obstacles = {
        "the gate is off, so the plugin could start before the driver. Set k8s_gpu_stack_gate to true": not gate,
        "the device plugin is not a static pod, and any other starts only once the kubelet has rejected the GPU pods. "
        "Set k8s_gpu_stack_device_plugin to static": not static_plugin,
        f"{seen.embedded} reaches its API server through a proxy on loopback, so the kubelet cannot be delayed. Drain "
        "such a node before it restarts": bool(seen.embedded),
        f"the kubelet reaches its API server through {seen.loopback}, on loopback, so it cannot be delayed. Give the "
        "kubelet an address outside this machine": bool(seen.loopback),
        f"the kubelet runs in {seen.kubelet_unit or 'a cgroup of its own'}, and only {survival.KUBELET} can be "
        "delayed. Run it in that unit, without kubeletCgroups": seen.kubelet_unit != survival.KUBELET,
        f"{survival.KUBELET} has IPAddressAllow or IPAddressDeny already, and delaying the kubelet would replace "
        "them. Move those rules to a firewall": seen.has_own_filter,
        "systemd cannot filter a unit's addresses here. That takes cgroup v2, or the hybrid layout, and a kernel with "
        "CONFIG_CGROUP_BPF": not seen.can_filter,
    }
    return next((text for text, applies in obstacles.items() if applies), "")


def decide(
    wish: bool | None, look: Callable[[], Circumstances], *, gate: bool, static_plugin: bool
) -> tuple[bool, str]:
    """Whether to delay the kubelet, and else the limit to tell of. With no wish, it is delayed wherever that works."""
    if wish is False:
        return False, ""
    find = partial(obstacle, gate=gate, static_plugin=static_plugin)
    try:
        reason = find(Circumstances()) or find(look())
    except GpuNodeError as error:
        reason = f"it is not known whether the kubelet can be delayed. {str(error).rstrip('.')}"
    limit = f"GPU pods cannot survive a reset on this node: {reason}." if reason else ""
    if wish and limit:
        raise GpuNodeError(f"{limit} Or turn k8s_gpu_stack_survive_reset off.")
    return not limit, limit
