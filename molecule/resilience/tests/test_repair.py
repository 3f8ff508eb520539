"""Repair restores what is missing, replaces the pods that a controller can make anew, and does nothing else."""

import json
import time

import pytest

from tests.support import boots, hardware
from tests.support.faults import SPEC, await_pod, create_workload, findings, troubles
from tests.support.node import statuses

LOCK = "/var/lib/gpunode/maintenance.json"


def repair(node, *arguments):
    return node.attempt("node_repair", *arguments, kubeconfig=str(node.lab.kubeconfig))


def pods(node):
    return set(node.lab.kubectl("get", "pods", "--output=jsonpath={.items[*].metadata.name}").split())


def require_healthy(node):
    found = findings(node, timeout=60)
    assert [found[name] for name in troubles(found)] == []


def lose_gpus(node, **workloads):
    """Without the links, systemd takes a container's GPUs away when it reloads. Returns the pods' names."""
    node.sh("rm /dev/char/195:*")
    for name, kind in workloads.items():
        create_workload(node, kind, name)
    names = [await_pod(node, name, "Running") for name in workloads]
    node.sh("systemctl daemon-reload")
    assert "Unknown Error" in node.lab.kubectl("exec", names[0], "--", "sh", "-c", "nvidia-smi -L || true")
    return names


def test_a_node_and_its_pods_are_repaired_on_request(node):
    boots.configure(node, clear_rejected_pods=False)  # or the watch would be first
    create_workload(node, "Job", "rejected", gpus=3)
    served, bare = lose_gpus(node, served="ReplicaSet", bare="Pod")
    rejected = await_pod(node, "rejected", "Failed")
    node.sh(f"systemctl stop nvidia-persistenced && rm {SPEC}")

    node.write(LOCK, json.dumps({"format": 1, "holder": "a rollout", "expires": time.time() + 600}))
    held = repair(node).result
    assert (held["changed"], held["held_by"]) == (False, "a rollout")
    node.sh(f"rm {LOCK}")

    assert repair(node, "--check").result["steps"] == [
        "start nvidia-persistenced.service",
        "make the device files and /dev/char links",
        f"generate {SPEC}",
        f"evict pod default/{served}, which has lost its GPUs",
        f"evict pod default/{rejected}, which died of UnexpectedAdmissionError",
    ]
    assert pods(node) == {served, bare, rejected}
    node.sh(f"test ! -e {SPEC} -a ! -e /dev/char/195:0 && ! pidof nvidia-persistenced")

    run = node.validate(gpunode_repair="true", k8s_gpu_stack_probe=False)
    run.failed_with("not fit: running containers have lost their GPUs")
    assert "Pod default/bare was left: it has lost its GPUs, but has no controller" in " ".join(run.output.split())
    not_ok = {check for check, status in statuses(run).items() if status != "ok"}
    assert not_ok - {"gpu.compute"} == {"cluster.probe", "pods.devices"}  # the evicted pod's GPU may be taken again
    assert pods(node) & {served, bare, rejected} == {bare}
    assert not node.host.file(LOCK).exists


@pytest.mark.exhaustive
def test_a_disruption_budget_holds_and_a_successor_has_its_gpu(node):
    node.lab.kubectl("create", "pdb", "served", "--selector=app=served", "--min-available=1")
    (served,) = lose_gpus(node, served="ReplicaSet")
    assert node.validate(k8s_gpu_stack_probe=False).failed_with("have lost their GPUs").total("changed") == 0
    node.validate(k8s_gpu_stack_probe=False, k8s_gpu_stack_fail_on_broken_pods=False).succeeded()

    (left,) = repair(node).result["left"]
    assert "disruption budget served" in left["reason"]
    assert pods(node) == {served}

    node.lab.kubectl("delete", "pdb", "served")
    assert repair(node).result["left"] == []
    successor = await_pod(node, "served", "Running")
    assert "NVIDIA H100" in node.lab.kubectl("exec", successor, "--", "nvidia-smi", "-L")
    assert not repair(node).result["changed"]


@pytest.mark.exhaustive
def test_modules_mig_instances_and_services_come_back(node):
    cluster = {"kubeconfig": str(node.lab.kubeconfig)}
    node.attempt("mig_layout", layout=[{"profiles": {"3g.40gb": 2}}], repartition=True, **cluster).succeeded()
    node.attempt("device_plugin", mig_strategy="mixed", **cluster).succeeded()
    require_healthy(node)

    node.sh("nvidia-smi mig -i 0 -dci && nvidia-smi mig -i 0 -dgi")
    steps = repair(node).result["steps"]
    assert steps[0] == "make the declared MIG instances"
    assert "has not seen the restored devices" in steps[-1]
    require_healthy(node)

    node.sh(
        "systemctl stop kubelet nvidia-persistenced containerd && kill -9 $(pgrep nvidia-device-p)"
        f" && sleep 2 && {hardware.UNLOAD} && rm /dev/nvidiactl /dev/nvidia-uvm"
    )
    run = node.validate(gpunode_repair=True).succeeded()
    assert set(statuses(run).values()) == {"ok"}
    assert hardware.mig_devices(node.sh("nvidia-smi -L")) == ["3g.40gb"] * 4


@pytest.mark.exhaustive
def test_a_repair_that_fails_is_followed_by_the_diagnosis(node):
    node.sh("systemctl stop nvidia-persistenced && chmod -x /usr/bin/nvidia-persistenced")
    run = node.validate(gpunode_repair=True, k8s_gpu_stack_probe=False).failed_with(
        "persistenced.service does not start"
    )
    assert statuses(run)["driver.persistence"] == "WARN"

    node.remove_plugin()
    node.sh(hardware.UNLOAD)
    node.sh("echo 1 >/sys/module/module/parameters/sig_enforce")
    node.validate(gpunode_repair=True).failed_with("Could not load nvidia", "the kernel rejects its signature")
    assert not node.host.file(LOCK).exists
