"""The node after one bootstrap: it works, and stays untouched by another run and by a reboot."""

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._base import waiting
from tests.support import hardware
from tests.support.ansible_runs import ROOT
from tests.support.node import statuses
from tests.support.pods import start_gpu_pod

MOST_REMOTE_CALLS = 4


def test_the_driver_has_the_gpus_and_a_second_run_touches_nothing_in_few_calls(node):
    assert " 2." in node.sh("containerd --version")
    assert {"nvidia", "nvidia_uvm"} <= node.modules()
    assert "nouveau" not in node.modules()
    assert node.sh("nvidia-smi --query-gpu=driver_version --format=csv,noheader").split() == ["580.95.05"] * 2
    assert node.host.service("nvidia-persistenced").is_running
    assert node.host.package("nvidia-kernel-open-dkms").is_installed
    assert "0 upgraded" in node.sh("apt-get update >&2 && apt-get --simulate dist-upgrade")
    assert "595.71.05" in node.sh("apt-cache policy libcuda1"), "there was nothing to upgrade to"

    labels = node.gpu_labels()
    names = ("gpu.count", "gpu.memory", "gpu.family", "cuda.driver-version.full", "cuda.runtime-version.full")
    assert [labels.get(name) for name in names] == ["2", "81559", "hopper", "580.95.05", "13.0"], labels
    assert "gpu.present" not in labels

    before = (node.pids(), node.files(), node.cluster_objects())
    run = node.bootstrap("-vvv").succeeded()
    assert run.total("changed") == 0
    assert run.was_quiet(most_skipped=4).summary[0] == "bootstrap on 1 host: 1 fit", run.output
    assert (node.pids(), node.files(), node.cluster_objects()) == before
    print(f"remote calls: {run.remote_calls}")
    assert 0 < run.remote_calls <= MOST_REMOTE_CALLS
    found = statuses(run)
    assert found.pop("cluster.probe") == "skipped"
    assert set(found.values()) == {"ok"}


def test_a_reboot_builds_installs_and_restarts_nothing(node):
    boot_id, files = node.boot_id(), node.files()
    node.lab.reboot()
    assert node.boot_id() != boot_id, "the node never rebooted"

    run = node.validate().succeeded().was_quiet(most_skipped=4)
    assert (run.summary[0], run.summary[-1]) == ("validate on 1 host: 1 fit", "Next: nothing."), run.output
    assert set(statuses(run).values()) == {"ok"}
    assert "a CUDA kernel is right on 2 of 2 GPUs" in run.output
    assert "a pod sees exactly one GPU, and a CUDA kernel is right there" in run.output
    assert "gpunode-probe" not in node.lab.kubectl("get", "pods", "-A")
    assert node.bootstrap().succeeded().total("changed") == 0
    assert node.containerd_starts() == 1
    assert "nouveau" not in node.modules()
    # systemd itself stores a new random seed at each boot.
    assert {line for line in node.files() ^ files if not line.startswith("/var/lib/systemd/")} == set()

    product = {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}
    start_gpu_pod(node.lab, "after-reboot", "nvidia-smi -L", runtime_class=None, selects=product)
    assert node.lab.kubectl("logs", "after-reboot").count("NVIDIA H100") == 1


@pytest.mark.exhaustive
def test_a_node_that_registers_with_the_startup_taint_labels_itself_and_lifts_it(node):
    lab, taint = node.lab, "startup-taint.cluster-autoscaler.kubernetes.io/gpunode"
    for part in ("policy", "rbac"):
        lab.kubectl("apply", "--validate=false", f"--filename={ROOT}/examples/startup-taint-{part}.yml")
    node.sh("systemctl stop gpunode-watch.timer gpunode-watch gpunode-publish")
    lab.kubectl("taint", "node", node.name, f"{taint}:NoSchedule")
    lab.kubectl("label", "node", node.name, *(f"nvidia.com/{name}-" for name in node.gpu_labels()))
    lab.reboot()

    def state():
        return lab.kubectl("get", "node", node.name, "--output=jsonpath={.spec.taints}")

    waiting.poll(state, lambda taints: taint not in taints, timeout=240)
    assert taint not in state(), node.sh("journalctl --boot -u gpunode-publish")
    assert node.gpu_labels().get("gpu.product") == "NVIDIA-H100-80GB-HBM3", node.gpu_labels()


@pytest.mark.exhaustive
def test_drift_is_seen_and_mended(node):
    """No record stands in for looking: each of these leaves every file of ours in place."""
    node.sh("systemctl stop nvidia-persistenced && apt-mark unhold libcuda1 && rm /dev/char/195:0 && rmmod nvidia_uvm")
    node.lab.kubectl("delete", "runtimeclass", "nvidia")
    pids = node.pids()
    assert set(statuses(node.bootstrap().succeeded()).values()) == {"ok"}
    assert "libcuda1" in node.sh("apt-mark showhold")
    assert node.pids() == pids


@pytest.mark.exhaustive
def test_a_running_pod_keeps_its_gpus(node):
    start_gpu_pod(node.lab, "busy", "exec sleep 3600", gpus=2, until="Running")
    found = statuses(node.validate().succeeded())
    assert (found["gpu.compute"], found["cluster.probe"]) == ("skipped", "skipped")
    node.sh("systemctl daemon-reload")
    assert node.lab.kubectl("exec", "busy", "--", "nvidia-smi", "-L").count("NVIDIA H100") == 2


@pytest.mark.exhaustive
def test_without_the_links_a_running_pod_loses_its_gpus(node):
    node.sh("rm /dev/char/195:*")
    start_gpu_pod(node.lab, "busy", "exec sleep 3600", until="Running")
    node.sh("systemctl daemon-reload")
    assert "Unknown Error" in node.lab.kubectl("exec", "busy", "--", "sh", "-c", "nvidia-smi -L || true")


@pytest.mark.exhaustive
def test_links_come_back_when_the_driver_is_reloaded(node):
    node.sh("journalctl --lines=1 --cursor-file=/tmp/cursor")
    node.sh("rmmod nvidia_uvm && rm /dev/nvidia-uvm* /dev/char/195:* && modprobe nvidia_uvm")
    node.sh("timeout 60 sh -c 'until test -e /dev/char/195:0 -a -e /dev/nvidia-uvm; do sleep 1; done'")
    assert node.host.file("/dev/char/195:0").linked_to == "/dev/nvidia0"
    hardware.settle(node)
    # Side by side, both would make the device files, and the loser would give up.
    events = node.sh("journalctl --output=cat --cursor-file=/tmp/cursor _PID=1")
    assert events.index("Finished gpunode-devices") < events.index("Starting gpunode-cdi")
