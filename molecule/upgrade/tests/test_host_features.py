"""GPUDirect, limits and a GPU that is kept from Kubernetes: set up together, upgraded under, and removed."""

import pytest

from tests.support.ansible_runs import playbook
from tests.support.node import statuses
from tests.support.upgrades import NEW, OLD, loaded_driver, served_by, start_tutorial_deployment

WITHHELD = "0001:00:01.0"
FEATURES = {
    "nvidia_driver_gpudirect": ["storage", "gdrcopy"],
    "nvidia_driver_gpu_limits": [{"power_limit": 400, "max_clock": 1200}],
    "gpunode_ignored_gpus": [WITHHELD],
}
CHECKS = ("driver.gpudirect", "gpu.limits", "gpu.withheld", "gpu.slowdown", "plugin.registered")
LIMITS = "nvidia-smi --query-gpu=power.limit,clocks.current.graphics --format=csv,noheader,nounits"
STATE = "dkms status; lsmod | grep -e nvidia -e gdr; ls -l /dev/nvidia* /dev/gdr*; journalctl -b -n 40 -u 'gpunode-*'"
TRACES = (
    "find /etc /usr/local /usr/src /dev /var/lib/dkms | grep -E 'gpunode-limits|gpudirect|gdrdrv|nvidia-fs' || true"
)


def assert_in_place(node, driver):
    built = node.sh("modinfo -F built_against nvidia_fs gdrdrv || true").split()
    devices = node.sh("stat -c %F /dev/nvidia-fs0 /dev/gdrdrv || true").splitlines()
    found = (loaded_driver(node), built, devices, {"nvidia_fs", "gdrdrv"} <= node.modules(), node.sh(LIMITS))
    wanted = (driver, [driver] * 2, ["character special file"] * 2, True, "400.00, 1200\n700.00, 1980")
    assert found == wanted, node.sh(f"{STATE}; true")

    kubectl = node.lab.kubectl
    served_by(node.lab)
    offered = kubectl("get", "node", node.name, r"--output=jsonpath={.status.allocatable.nvidia\.com/gpu}")
    given = kubectl("exec", "deployment/serving", "--", "nvidia-smi", "--query-gpu=pci.bus_id", "--format=csv,noheader")
    assert (offered.strip(), given.split()) == ("1", ["00000001:00:00.0"]), kubectl("get", "pods", "-A")


@pytest.mark.exhaustive
def test_they_outlive_an_upgrade_by_reboot_and_go_with_remove(node, upgrades):
    run = node.bootstrap(**FEATURES).succeeded()
    assert {check: statuses(run)[check] for check in CHECKS} == dict.fromkeys(CHECKS, "ok"), run.output
    start_tutorial_deployment(node.lab)
    assert_in_place(node, OLD)

    upgrades.run(nvidia_driver_version="595", gpunode_always_reboot=True, nvidia_driver_reboot_ok=True).succeeded()
    assert upgrades.outcomes() == {node.name: ("upgraded", "reboot")}
    assert_in_place(node, NEW)
    again = node.bootstrap(**FEATURES).succeeded()
    assert again.total("changed") == 0, again.output

    node.lab.kubectl("delete", "deployment/serving", "--cascade=foreground", "--timeout=120s")
    playbook("gpunode.stack.remove", node.lab.inventory).succeeded()
    left = (node.sh(TRACES), {"nvidia", "nvidia_fs", "gdrdrv"} & node.modules())
    assert left == ("", set()), node.sh(f"{STATE}; true")
