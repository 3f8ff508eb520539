"""Where this machine's kubelet reads static pods, or will once it runs."""

from __future__ import annotations

import os
from pathlib import Path

from .._base.errors import GpuNodeError
from .._host import processes
from . import kubelet, kubelet_setups, rancher

KUBEADM = Path("/etc/kubernetes/manifests")  # kops has the same
USUAL = (KUBEADM, *(rancher.usual_data_dir(name) / "agent/pod-manifests" for name in rancher.PROGRAMS))
_KUBEADM_CONFIG = "/var/lib/kubelet/config.yaml"


def directory(given: str | None) -> Path:
    setup = next(iter(kubelet_setups.find()), kubelet_setups.Setup(None, []))
    if given and not setup.running:
        return Path(given)
    if setup.unread and not setup.running:
        raise GpuNodeError(
            f"There is no telling where {setup.distribution} will read static pods. {setup.unread} Start it, or set "
            "k8s_gpu_stack_device_plugin_static_pod_directory."
        )
    if setup.running or setup.distribution:
        return of_running(setup.arguments, given)
    return _configured(setup.arguments) or _configured(["--config", _KUBEADM_CONFIG]) or KUBEADM


def of_running(arguments: list[str], given: str | None) -> Path:
    found = _configured(arguments)
    if found is None or found.is_file():
        raise GpuNodeError(
            f"The kubelet reads static pods from {f'the one file {found}' if found else 'nowhere'}, so the device "
            f"plugin cannot be one. Set staticPodPath in its config to a directory such as {KUBEADM} and restart it, "
            "or set k8s_gpu_stack_device_plugin to daemonset."
        )
    if given and os.path.realpath(given) != os.path.realpath(found):
        raise GpuNodeError(
            f"The static pod directory is given as {given}, but the running kubelet reads {found}, so it would never "
            "start the device plugin. Correct k8s_gpu_stack_device_plugin_static_pod_directory, or leave it out."
        )
    return found


def _configured(arguments: list[str]) -> Path | None:
    flag = processes.flag_value(arguments, "--pod-manifest-path")
    if flag is not None:
        return Path(flag) if flag else None
    files = kubelet.config_files(arguments)
    value = kubelet.settings(files).get("staticPodPath")
    return files[0].parent / value if value else None  # a relative one starts at the config file
