"""gpunode.stack.heal on a node that serves, under the example's RBAC."""

import json
import tarfile

import pytest

from tests.support import boots, hardware
from tests.support.ansible_runs import playbook
from tests.support.faults import log_in_kernel
from tests.support.gpus import REMAP_PENDING
from tests.support.upgrades import Upgrades, await_workload, served_by, start_serving

SICK = "0001:00:01.0"
REQUEST, KARPENTERS = "GPUReplacementNeeded", "AcceleratedHardwareReady"


@pytest.fixture
def runs(node, tmp_path):
    return Upgrades(node.lab, tmp_path, playbook="heal")


def reported(directory, name="heal"):
    return json.loads((directory / f"{name}.json").read_text())["nodes"][0]


def history(directory):
    return [(made["remedy"], made["result"]) for made in reported(directory)["remedies"]]


def test_a_fatal_xid_is_contained_and_healed_and_a_second_run_changes_nothing(node, runs, tmp_path):
    start_serving(node.lab, 1)
    boot_id, before = node.boot_id(), boots.running_pods(node)
    # Each file lasts until its GPU is reset.
    node.sh("touch /run/lab-gpu-fault-0 /run/lab-gpu-fault-1")
    log_in_kernel(node, "NVRM: Xid (PCI:0001:00:01): 119, pid=1, name=trainer, Timeout after 6s of waiting for RPC")
    boots.await_cordon(node)
    assert boots.running_pods(node) == before

    run = runs.run().succeeded()
    assert run.summary[0] == "heal on 1 host: 1 healed", run.output
    assert (reported(tmp_path)["heal"]["outcome"], history(tmp_path)) == ("healed", [("reset", "helped")])
    assert (node.sh("ls /run/lab-gpu-fault-*"), node.boot_id()) == ("/run/lab-gpu-fault-0", boot_id)
    await_workload(node.lab, "Deployment", "serving")
    assert "H100" in served_by(node.lab)

    pods = boots.running_pods(node)
    assert runs.run().succeeded().total("changed") == 0
    assert (boots.running_pods(node), runs.leftovers(), history(tmp_path)) == (pods, [], [("reset", "helped")])
    gpus = [(gpu["model"], gpu["uuid"][:4], gpu["health"]) for gpu in reported(tmp_path)["devices"]]
    assert gpus == [("NVIDIA H100 80GB HBM3", "GPU-", "ok")] * 2


@pytest.mark.exhaustive
def test_a_fault_that_outlives_reset_and_reboot_ends_as_a_request_for_replacement(node, runs, tmp_path):
    boots.configure(node, gate_timeout=20)
    boot_id = node.boot_id()
    node.write("/etc/lab-gpu-fault-1", REMAP_PENDING)
    options = {
        "nvidia_driver_reboot_ok": True,
        "gpunode_heal_cloud_condition": KARPENTERS,
        "k8s_gpu_stack_plugin_timeout": 20,
        "k8s_gpu_stack_probe": False,
    }
    climbed = [("reset", "failed"), ("reboot", "failed"), ("replace", "asked")]

    runs.run(**options).failed_with("awaits replacement")
    assert (history(tmp_path), boots.is_cordoned(node)) == (climbed, True)
    assert (boots.condition(node, REQUEST)["status"], boots.condition(node, KARPENTERS)["status"]) == ("True", "False")
    assert all(part in boots.condition(node, REQUEST)["message"] for part in (SICK, "serial 16", "remap is pending"))
    with tarfile.open(tmp_path / f"evidence-{node.name}.tar.gz") as evidence:
        assert any("kernel-log" in name for name in evidence.getnames())
    rebooted = node.boot_id()
    assert rebooted != boot_id

    assert runs.run(**options).failed_with("awaits replacement").total("changed") == 0
    assert (history(tmp_path), node.boot_id()) == (climbed, rebooted)


@pytest.mark.exhaustive
def test_the_plan_names_the_pod_on_a_worn_gpu_and_remove_takes_the_request_back(node, runs, tmp_path):
    start_serving(node.lab, 2)
    node.write(
        "/etc/lab-gpu-fault-1", "<remapped_rows><remapped_row_failure>Yes</remapped_row_failure></remapped_rows>"
    )
    assert "replace, because a GPU's memory is beyond repair" in runs.run("--check").succeeded().output
    gpus = [(gpu["health"], len(gpu["pods"])) for gpu in reported(tmp_path, "heal_plan")["devices"]]
    assert gpus == [("ok", 0), ("sick", 1)]

    runs.run(k8s_gpu_stack_probe=False).failed_with("awaits replacement")
    assert boots.condition(node, REQUEST) and not boots.condition(node, KARPENTERS)
    node.lab.kubectl("delete", "deployment", "serving")
    playbook("gpunode.stack.remove", node.lab.inventory).succeeded()
    assert (boots.condition(node, REQUEST), runs.leftovers()) == ({}, [])
    assert not node.host.file("/var/lib/gpunode").exists


@pytest.mark.exhaustive
def test_a_reset_brings_back_mig_instances_the_fabric_manager_and_the_static_plugin(node, runs, tmp_path):
    cluster = {"kubeconfig": str(node.lab.kubeconfig)}
    hardware.install_fabric_manager(node)
    node.attempt("fabric_manager").succeeded()
    node.attempt("mig_layout", layout=[{"profiles": {"3g.40gb": 2}}], repartition=True, **cluster).succeeded()
    described = node.attempt("node_info").result["node"]
    node.attempt("device_plugin", node=described, mode="static", mig_strategy="mixed", **cluster).succeeded()
    hardware.fit(node, "switches=4")
    node.lab.reboot()
    hardware.settle(node)
    node.validate().succeeded()
    boot_id, manager = node.boot_id(), hardware.unit_property(node, "nvidia-fabricmanager", "InvocationID")
    node.sh("touch /run/lab-gpu-fault-0 /run/lab-gpu-fault-1")
    log_in_kernel(node, "NVRM: Xid (PCI:0001:00:01): 119, pid=1, name=trainer, Timeout after 6s of waiting for RPC")

    runs.run().succeeded()
    assert (history(tmp_path), runs.leftovers()) == ([("reset", "helped")], [])
    assert (node.sh("ls /run/lab-gpu-fault-*"), node.boot_id()) == ("/run/lab-gpu-fault-0", boot_id)
    assert hardware.mig_devices(node.sh("nvidia-smi -L")) == ["3g.40gb"] * 4
    assert hardware.unit_property(node, "nvidia-fabricmanager", "InvocationID") not in ("", manager)
    assert node.host.file("/etc/kubernetes/manifests/gpunode-device-plugin.yaml").exists
    seen = node.validate().succeeded().output
    assert "2 GPUs have joined the fabric" in seen and "4 nvidia.com/mig-3g.40gb" in seen
