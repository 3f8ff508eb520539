"""The device plugin in each of its modes, under a real kubelet. The plugin itself is a stand-in."""

import json
import time

import pytest

from tests.lab import PLUGIN_IMAGE
from tests.lab.crio import LOW_LEVEL_RUNTIME, start_crio, switch_to_crio
from tests.support import upstream
from tests.support.node import statuses
from tests.support.pods import start_gpu_pod

MANIFEST = "/etc/kubernetes/manifests/gpunode-device-plugin.yaml"
LABEL = "gpunode.stack/device-plugin"
LIBRARIES = "/usr/lib/x86_64-linux-gnu"
STATIC = {"k8s_gpu_stack_device_plugin": "static"}
COUNT_PLUGINS = "grep -lsx nvidia-device-p /proc/[0-9]*/comm | wc -l"


def configure(node, *arguments, credentials=True, **options):
    cluster = {"kubeconfig": str(node.lab.kubeconfig)} if credentials else {}
    return node.attempt(
        "device_plugin", *arguments, node=node.attempt("node_info").result["node"], **cluster, **options
    )


def eventually(look, wanted, timeout=120):
    deadline = time.monotonic() + timeout
    while (seen := look()) != wanted and time.monotonic() < deadline:
        time.sleep(1)
    assert seen == wanted


def described(node):
    return json.loads(node.lab.kubectl("get", "node", node.name, "--output=json"))


def await_offer(node, wanted):
    def offer():
        listed = described(node)["status"]["allocatable"].items()
        return {name: int(count) for name, count in listed if name.startswith("nvidia.com/") and count != "0"}

    eventually(offer, wanted)


def pinned(node):
    return node.sh("""ctr --namespace k8s.io images list --quiet 'labels."io.cri-containerd.pinned"==pinned'""").split()


@pytest.mark.exhaustive
def test_a_static_pod_takes_the_daemon_sets_place_and_gives_it_back(node):
    node.write("/run/count", f"while sleep 1; do {COUNT_PLUGINS}; done >/run/counts\n")
    node.sh("systemd-run sh /run/count")
    its_own = pinned(node)  # containerd pins its sandbox image
    assert PLUGIN_IMAGE not in its_own

    configure(node, mode="static", time_slicing={"nvidia.com/gpu": "3"}, time_slicing_rename=True).succeeded()
    await_offer(node, {"nvidia.com/gpu.shared": 6})
    assert LABEL not in described(node)["metadata"]["labels"]
    assert PLUGIN_IMAGE in pinned(node)

    configure(node, time_slicing={"nvidia.com/gpu": 2}).succeeded()
    await_offer(node, {"nvidia.com/gpu": 4})
    start_gpu_pod(node.lab, "share", "nvidia-smi -L")
    assert node.lab.kubectl("logs", "share").count("NVIDIA H100") == 1
    assert not node.host.file(MANIFEST).exists
    assert pinned(node) == its_own
    assert set(node.sh("cat /run/counts").split()) == {"0", "1"}


@pytest.mark.exhaustive
def test_bootstrap_keeps_a_static_pod_without_credentials_and_external_removes_it(node):
    assert set(statuses(node.bootstrap(**STATIC).succeeded()).values()) == {"ok"}
    run = node.bootstrap("-vvv", **STATIC, gpunode_kubeconfig="").succeeded()
    assert (run.total("changed"), statuses(run)["plugin.registered"]) == (0, "ok")
    assert run.remote_calls <= 4

    assert "static pod stays" in configure(node, credentials=False).result["remaining"]
    configure(node, mode="external").succeeded()
    assert node.sh(COUNT_PLUGINS) == "0"
    assert node.sh("find /etc/gpunode /etc/kubernetes /var/lib/gpunode -type f -path '*device-plugin*'") == ""


@pytest.mark.exhaustive
def test_without_credentials_or_the_image_the_node_keeps_its_daemon_set(node):
    configure(node, credentials=False, mode="static").failed_with("Another device plugin runs", "credentials")
    configure(node, mode="static", image="10.0.2.100:8080/absent:1").failed_with("could not pull")
    assert described(node)["metadata"]["labels"][LABEL] == "default"
    assert node.sh(COUNT_PLUGINS) == "1"
    assert not node.host.file(MANIFEST).exists


@pytest.mark.exhaustive
def test_the_static_pod_finds_the_libraries_where_debian_has_them_and_fails_without(node):
    node.sh(
        f"cd {LIBRARIES} && mkdir -p nvidia/elsewhere && mv libnvidia-ml.so.* nvidia/elsewhere"
        " && ln -s $PWD/nvidia/elsewhere/libnvidia-ml.so.1 /etc/alternatives/nvml"
        " && ln -s /etc/alternatives/nvml libnvidia-ml.so.1"
    )
    configure(node, mode="static").succeeded()
    log = "cat /var/log/pods/kube-system_gpunode-device-plugin-*/*/*.log || true"
    eventually(lambda: "ERROR_LIBRARY_NOT_FOUND" in node.sh(log), True)
    await_offer(node, {})

    node.sh(
        f"cd {LIBRARIES} && mv nvidia/elsewhere nvidia/current"
        " && ln -sf $PWD/nvidia/current/libnvidia-ml.so.1 /etc/alternatives/nvml"
    )
    await_offer(node, {"nvidia.com/gpu": 2})


@pytest.mark.exhaustive
def test_a_change_of_the_mig_layout_pauses_the_static_pod_without_credentials(node):
    configure(node, mode="static", mig_strategy="mixed").succeeded()
    eventually(lambda: node.sh(COUNT_PLUGINS), "1")
    result = node.attempt("mig_layout", layout=[{"profiles": {"3g.40gb": 2}}], repartition=True).result
    assert result["steps"][0] == "take the device plugin off the node"
    await_offer(node, {"nvidia.com/mig-3g.40gb": 4})

    planned = configure(node, "--check", "-vvv", credentials=False, mode="static", mig_strategy="mixed")
    assert (planned.succeeded().remote_calls, '"steps": []' in planned.output) == (0, True)


@pytest.mark.exhaustive
def test_crio_runs_the_static_pod_and_tells_the_kubelet_to_keep_its_image(node):
    switch_to_crio(node.lab, upstream.crio())
    node.attempt("crio_runtime").succeeded()
    node.attempt("toolkit_config", low_level_runtime=LOW_LEVEL_RUNTIME).succeeded()
    start_crio(node.lab)
    daemon = node.sh("pgrep --exact crio")

    configure(node, mode="static", time_slicing={"gpu": 2}).succeeded()
    await_offer(node, {"nvidia.com/gpu": 4})
    assert f'pinned_images = ["{PLUGIN_IMAGE}"]' in node.sh("crio status config")
    assert not configure(node, mode="static", time_slicing={"gpu": 2}).result["changed"]
    assert not node.attempt("crio_runtime").result["changed"]

    configure(node, mode="external").succeeded()
    assert PLUGIN_IMAGE not in node.sh("crio status config")
    assert node.sh("pgrep --exact crio") == daemon
