"""Join a VM to the cluster, leaving the files that kubeadm would."""

import contextlib
import json
from collections.abc import Iterator

import yaml

from .cluster import Cluster
from .host import LabError, progress
from .ports import port
from .vm import GUEST_ADDRESS, HOST_ADDRESS, VM

API_PORT = 6443  # as the guest sees it


def kubelet_port(vm: VM) -> int:
    """The same in the guest and on loopback, because the API server dials the port that the kubelet reports."""
    return port(vm.directory, f"{vm.name}-kubelet")


def name_of(vm: VM) -> str:
    """Not the inventory's name, which on real clusters is rarely the Node's."""
    return vm.name.replace("gpu", "worker-")


def join(vm: VM, cluster: Cluster) -> None:
    name = name_of(vm)
    progress(f"joining {vm.name} as Node {name}")
    # The lab plays the cloud provider, which gives a Node its addresses.
    addresses = {"InternalIP": GUEST_ADDRESS, "ExternalIP": "127.0.0.1", "Hostname": name}
    node = {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name},
        "status": {"addresses": [{"type": kind, "address": address} for kind, address in addresses.items()]},
    }
    cluster.kubectl("create", "--validate=false", "--filename=-", stdin=json.dumps(node))

    config = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": "/etc/kubernetes/pki/ca.crt"}},
        "cgroupDriver": "systemd",
        "staticPodPath": "/etc/kubernetes/manifests",
        "port": kubelet_port(vm),
        # The guest could not pull a collected image again, and has no use for firewall rules.
        "imageGCHighThresholdPercent": 100,
        "makeIPTablesUtilChains": False,
    }
    server = f"https://{HOST_ADDRESS}:{API_PORT}"
    files = {
        "/etc/hostname": f"{name}\n",
        "/etc/hosts": f"127.0.0.1 localhost\n{GUEST_ADDRESS} {name}\n",
        "/etc/kubernetes/pki/ca.crt": (cluster.pki / "ca.crt").read_text(),
        "/etc/kubernetes/kubelet.conf": cluster.credentials(f"system:node:{name}", "system:nodes", server),
        "/var/lib/kubelet/config.yaml": yaml.safe_dump(config),
    }
    for path, text in files.items():
        vm.ssh(f"cat >{path}", stdin=text)
    vm.ssh(f"chmod 600 /etc/kubernetes/kubelet.conf && hostname {name} && systemctl start kubelet")

    def schedulable() -> bool:
        node = json.loads(cluster.kubectl("get", "node", name, "--output=json"))
        ready = any(c["type"] == "Ready" and c["status"] == "True" for c in node["status"].get("conditions", []))
        return ready and not node["spec"].get("taints")

    journal = vm.directory / f"{vm.name}-journal.log"
    try:
        cluster.controllers.wait_for(f"Node {name} to be Ready", schedulable, timeout=180, log=journal)
    except LabError:
        journal.write_text(vm.ssh("journalctl --boot"))
        raise


@contextlib.contextmanager
def without_credentials(vm: VM) -> Iterator[None]:
    """For copying its disk: the copy's kubelet must not start as the original's Node."""
    vm.ssh("mv /etc/kubernetes/kubelet.conf /run/ && sync")
    try:
        yield
    finally:
        vm.ssh("mv /run/kubelet.conf /etc/kubernetes/ && sync")


def join_copy(vm: VM, cluster: Cluster, *, original: VM) -> None:
    vm.ssh("cd /var/lib/kubelet && rm -rf pki pods device-plugins/kubelet_internal_checkpoint")
    join(vm, cluster)
    labels = json.loads(cluster.kubectl("get", "node", name_of(original), "--output=jsonpath={.metadata.labels}"))
    added = [f"{name}={value}" for name, value in labels.items() if "kubernetes.io/" not in name]
    if added:
        cluster.kubectl("label", "node", name_of(vm), *added)


def reconnect(vm: VM) -> None:
    """Tell a restored guest that its connections to the lab are dead, rather than let it time out."""
    vm.ssh(f"ss --tcp --kill dst {HOST_ADDRESS}")
    # A snapshot may hold a kubelet that was stopped on purpose.
    connected = f"! systemctl -q is-active kubelet || ss -Ht state established dport {API_PORT} | grep -q ."
    vm.qemu.wait_for("the kubelet to reconnect", lambda: vm.ssh(connected) == "", timeout=90, log=vm.serial_log)
