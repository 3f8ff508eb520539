"""What this machine's kubelet is set to do."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from . import processes
from .files import read_text

# A node whose kubelet is down for a moment still belongs to its cluster, and may still run pods.
_CREDENTIALS = (
    "/etc/kubernetes/kubelet.conf",
    "/var/lib/kubelet/kubeconfig",
    "/var/lib/kubelet/pki/kubelet-client-current.pem",
    "/var/lib/rancher/k3s/agent/kubelet.kubeconfig",
    "/var/lib/rancher/rke2/agent/kubelet.kubeconfig",
    "/var/lib/k0s/kubelet.conf",
    "/var/snap/microk8s/current/credentials/kubelet.config",
)


@dataclass(frozen=True)
class Kubelet:
    running: bool
    joined: bool
    node_name: str | None = None  # only where a flag overrides the host's name
    cgroup_driver: str | None = None
    runtime_socket: str | None = None
    root_dir: str = "/var/lib/kubelet"


def observe() -> Kubelet:
    found = processes.on_host("kubelet")
    has_credentials = any(Path(path).exists() for path in _CREDENTIALS)
    if not found:
        return Kubelet(running=False, joined=has_credentials)
    return from_arguments(found[0].arguments(), has_credentials=has_credentials)


def kubeconfig() -> Path | None:
    """The kubelet's own credentials, whether or not it runs."""
    named = [processes.flag_value(process.arguments(), "--kubeconfig") for process in processes.on_host("kubelet")]
    paths = (Path(path) for path in (*named, *_CREDENTIALS) if path and not path.endswith(".pem"))
    return next((path for path in paths if path.exists()), None)


def from_arguments(arguments: list[str], *, has_credentials: bool) -> Kubelet:
    def flag(name: str) -> str | None:
        return processes.flag_value(arguments, name)

    kubeconfig = flag("--kubeconfig")
    texts = [read_text(path) for path in config_files(arguments)]
    endpoint = flag("--container-runtime-endpoint") or setting(texts, "containerRuntimeEndpoint")
    return Kubelet(
        running=True,
        joined=has_credentials or bool(kubeconfig and Path(kubeconfig).exists()),
        node_name=flag("--hostname-override"),
        cgroup_driver=flag("--cgroup-driver") or setting(texts, "cgroupDriver") or "cgroupfs",
        runtime_socket=endpoint.removeprefix("unix://") if endpoint else None,
        root_dir=flag("--root-dir") or Kubelet.root_dir,
    )


def config_files(arguments: list[str]) -> list[Path]:
    """In the order in which the kubelet reads them."""
    config, drop_ins = processes.flag_value(arguments, "--config"), processes.flag_value(arguments, "--config-dir")
    return ([Path(config)] if config else []) + (sorted(Path(drop_ins).rglob("*.conf")) if drop_ins else [])


def setting(texts: list[str], key: str) -> str | None:
    """A plain value from YAML or JSON; the last file wins. Nodes have no YAML library."""
    pattern = re.compile(rf"""(?:^\ufeff?|[{{,])[ \t]*["']?{key}["']?\s*:[ \t]*["']?([^\s"',}}#]+)""", re.MULTILINE)
    uncommented = (re.sub(r"(?m)(^|\s)#.*", "", text) for text in texts)
    values: list[str] = [value for text in uncommented for value in pattern.findall(text)]
    return values[-1] if values else None
