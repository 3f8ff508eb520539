"""The controller dies, or the node does. The same command finishes the job."""

import pytest

from tests.lab.host import LabError
from tests.support.upgrades import NEW, await_workload, loaded_driver, start_serving

OPTIONS = {"nvidia_driver_module_options": {"nvidia": {"NVreg_EnableStreamMemOPs": 1}}, "gpunode_always_reboot": True}
IN_DPKG = "timeout 100 sh -c 'until dpkg-query -Wf \\${Version} libcuda1 | grep -q 595; do sleep 0.2; done'"

pytestmark = pytest.mark.exhaustive


def assert_finished(node, upgrades):
    assert upgrades.leftovers() == []
    assert not node.host.file("/var/lib/gpunode/maintenance.json").exists
    assert node.sh("dpkg --audit") == ""


def test_one_upgrade_is_killed_in_each_phase_in_turn(node, upgrades):
    start_serving(node.lab, 1)
    upgrades.run(nvidia_driver_version="595", kill_at="gpu1: downloading")
    for phase in ("stage", "drain", "pause", "switch", "validate", "uncordon", "finish"):
        line = f"{node.name}: {'slot taken' if phase == 'stage' else phase}"
        wait = {line: lambda: node.sh(IN_DPKG)} if phase == "switch" else {}
        upgrades.run(nvidia_driver_version="595", on=wait, kill_at=line)
        assert upgrades.leftovers(), f"nothing was left in phase {phase}"
    upgrades.run(nvidia_driver_version="595").succeeded()
    assert loaded_driver(node) == NEW
    assert_finished(node, upgrades)
    await_workload(node.lab, "Deployment", "serving")


def test_a_run_that_is_killed_in_a_reboot_waits_for_the_node_and_does_not_reboot_it_again(node, upgrades):
    boots = int(node.sh("journalctl --list-boots | wc -l"))
    upgrades.run(**OPTIONS, kill_at=f"{node.name}: reboot")
    with pytest.raises(LabError):
        node.sh("sleep 120")  # until the node goes down
    run = upgrades.run(**OPTIONS).succeeded()
    assert "waiting for it to come back" in run.output
    assert int(node.sh("journalctl --list-boots | wc -l")) == boots + 1
    assert "EnableStreamMemOPs: 1" in node.sh("cat /proc/driver/nvidia/params")
    assert_finished(node, upgrades)


def test_a_node_that_does_not_return_stays_cordoned_and_halts_the_rollout(node, upgrades):
    upgrades.run(**OPTIONS, gpunode_reboot_timeout=5).failed_with("did not come back from its reboot in 5 s", "halted")
    assert upgrades.outcomes() == {node.name: ("failed", "reboot")}
    assert f"{node.name} unschedulable" in upgrades.leftovers()
    node.vm.wait_for_ssh()
    upgrades.run(**OPTIONS).failed_with("gpunode_clear_halt")
    upgrades.run(**OPTIONS, gpunode_clear_halt=True).succeeded()
    assert_finished(node, upgrades)


def test_a_power_cut_in_the_package_transaction_is_outlived(node, upgrades):
    def cut():
        node.sh(IN_DPKG)
        node.lab.reset()

    upgrades.run(nvidia_driver_version="595", on={f"{node.name}: switch": cut}).succeeded()
    assert loaded_driver(node) == NEW
    assert_finished(node, upgrades)
