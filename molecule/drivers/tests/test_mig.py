"""MIG nodes. The one short path has NVSwitches too, so that both share a reboot."""

import pytest

from tests.support import hardware
from tests.support.node import statuses
from tests.support.pods import start_gpu_pod

LAYOUT = [{"gpus": [0], "profiles": {"3g.40gb": 1, "1g.10gb": 2}}, {"profiles": {}}]
DEVICES = ["1g.10gb", "1g.10gb", "3g.40gb"]
HALVES = [{"profiles": {"3g.40gb": 2}}]
COUNT_CDI_DEVICES = """grep -c 'name: "MIG-' /var/run/cdi/nvidia.yaml"""


def test_a_node_with_mig_and_nvswitches_comes_up_after_a_reboot(node):
    cluster = {"kubeconfig": str(node.lab.kubeconfig)}
    hardware.install_fabric_manager(node)
    node.attempt("fabric_manager").succeeded()
    node.attempt("mig_layout", layout=LAYOUT, repartition=True, **cluster).succeeded()
    node.attempt("device_plugin", mig_strategy="mixed", **cluster).succeeded()
    before, boot_id = node.sh("nvidia-smi -L"), node.boot_id()
    assert hardware.mig_devices(before) == DEVICES

    hardware.fit(node, "switches=4")
    node.lab.reboot()
    assert node.boot_id() != boot_id, "the node never rebooted"
    hardware.settle(node)
    assert hardware.ended_before(node, "gpunode-fabric", "gpunode-mig", "containerd", "kubelet")
    assert hardware.ended_before(node, "gpunode-mig", "gpunode-cdi", "containerd", "kubelet")
    assert (node.sh("nvidia-smi -L"), hardware.cuda_status(node)) == (before, 0)
    assert node.sh(COUNT_CDI_DEVICES) == "3"

    run = node.validate().succeeded()
    assert set(statuses(run).values()) == {"ok"}
    assert "2 GPUs have joined the fabric" in run.output
    assert "2 nvidia.com/mig-1g.10gb" in run.output
    labels = node.gpu_labels()
    assert [labels.get(name) for name in ("mig.strategy", "mig-1g.10gb.count")] == ["mixed", "2"], labels


@pytest.mark.exhaustive
def test_bootstrap_partitions_a_serving_node_only_with_consent_and_only_once(node):
    wanted = {"nvidia_driver_mig_layout": LAYOUT, "k8s_gpu_stack_device_plugin_mig_strategy": "mixed"}
    node.attempt("mig_layout", layout=LAYOUT).failed_with("takes its present devices away")
    run = node.bootstrap(**wanted, nvidia_driver_mig_repartition=True).succeeded()
    assert set(statuses(run).values()) == {"ok"}
    assert node.gpu_labels().get("mig-3g.40gb.memory") == "40448", node.gpu_labels()

    start_gpu_pod(node.lab, "small", "exec sleep 3600", resource="nvidia.com/mig-1g.10gb", until="Running")
    run = node.bootstrap("-vvv", **wanted).succeeded()
    assert run.total("changed") == 0
    assert run.remote_calls <= 4
    node.attempt("mig_layout", layout=HALVES, repartition=True).failed_with("in use by sleep (pid", "default/small")

    node.bootstrap().failed_with("1g.10gb, 3g.40gb, which the device plugin cannot offer")

    node.sh("systemctl daemon-reload")
    assert hardware.mig_devices(node.lab.kubectl("exec", "small", "--", "nvidia-smi", "-L")) == ["1g.10gb"]


@pytest.mark.exhaustive
def test_ampere_is_reset_past_persistenced_and_restored_after_a_driver_reload(node):
    node.remove_plugin()
    hardware.fit(node, "ids=0x20b2")
    hardware.reload_driver(node)
    hardware.load_drm(node)
    assert not node.attempt("mig_layout", layout=HALVES, repartition=True).result["reboot_required"]
    assert "nvidia_drm" in node.modules()
    assert node.host.service("nvidia-persistenced").is_running

    node.sh("rm /var/run/cdi/nvidia.yaml")
    hardware.reload_driver(node)
    assert node.sh(COUNT_CDI_DEVICES) == "2"
    assert hardware.mig_devices(node.sh("nvidia-smi -L")) == ["3g.40gb"] * 2

    node.sh("touch /etc/lab-no-gpu-reset")
    assert node.attempt("mig_layout", state="absent", repartition=True).result["reboot_required"]
    assert not node.host.file("/etc/systemd/system/gpunode-mig.service").exists
