"""Where this machine's kubelet reads static pods, or will once it runs."""

from __future__ import annotations

import os
from pathlib import Path

from ..errors import GpuNodeError
from ..host import commands, kubelet, processes
from ..host.files import read_text
from .owners import RANCHER

KUBEADM = Path("/etc/kubernetes/manifests")  # kops has the same
_RANCHER = {name: Path(f"/var/lib/rancher/{name}/agent/pod-manifests") for name in RANCHER}
USUAL = (KUBEADM, *_RANCHER.values())
_KUBEADM_CONFIG = "/var/lib/kubelet/config.yaml"


def directory(given: str | None) -> Path:
    running = processes.on_host("kubelet")  # k3s has its kubelet inside
    if running:
        return of_running(running[0].arguments(), given)
    if given:
        return Path(given)
    for name, path in _RANCHER.items():
        if path.parent.is_dir() or commands.find(name):
            return path
    return _configured(["--config", _KUBEADM_CONFIG]) or KUBEADM


def of_running(arguments: list[str], given: str | None) -> Path:
    found = _configured(arguments)
    if found is None or found.is_file():
        raise GpuNodeError(
            f"The kubelet reads static pods from {f'the one file {found}' if found else 'nowhere'}, so the device "
            f"plugin cannot be one. Set staticPodPath in its config to a directory such as {KUBEADM} and restart it, "
            "or run the plugin as a DaemonSet."
        )
    if given and os.path.realpath(given) != os.path.realpath(found):
        raise GpuNodeError(
            f"The static pod directory is given as {given}, but the running kubelet reads {found}, so it would never "
            "start the device plugin. Correct the setting, or leave it out."
        )
    return found


def _configured(arguments: list[str]) -> Path | None:
    flag = processes.flag_value(arguments, "--pod-manifest-path")
    if flag is not None:
        return Path(flag) if flag else None
    files = kubelet.config_files(arguments)
    value = kubelet.setting([read_text(path) for path in files], "staticPodPath")
    return files[0].parent / value if value else None  # a relative one starts at the config file
