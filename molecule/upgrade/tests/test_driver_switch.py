"""The one path through a change of driver that every run of the tests takes."""

import pytest

from tests.lab.packages import TOOLKIT
from tests.support.upgrades import (
    NEW,
    OLD,
    loaded_driver,
    refuse_to_load,
    served_by,
    start_tutorial_deployment,
    watching,
)

PACKAGES = "dpkg-query -Wf '${db:Status-Abbrev} ${Package} ${Version}\\n' '*nvidia*' 'libcuda*'"
GPU = "NVIDIA H100 80GB HBM3"


def test_a_driver_that_will_not_load_is_rolled_back_and_one_that_will_is_switched_to(node, upgrades):
    lab, boot_id, packages = node.lab, node.boot_id(), node.sh(PACKAGES)
    start_tutorial_deployment(lab)
    refuse_to_load(node, f'[ "$(modinfo -F version nvidia)" = {NEW} ]')

    run = upgrades.run(nvidia_driver_version="595")
    run.failed_with("Could not load nvidia", "No such device", "was put back as it was", "gpunode_clear_halt")
    assert upgrades.outcomes()[node.name][0] == "rolled_back"
    assert (loaded_driver(node), node.sh(PACKAGES)) == (OLD, packages)
    assert [left for left in upgrades.leftovers() if not left.startswith("lease")] == [], "only the halt is to be left"
    assert served_by(lab) == f"{GPU}, {OLD}"
    assert node.gpu_labels().get("cuda.driver-version.full") == OLD, node.gpu_labels()

    node.sh("rm /etc/modprobe.d/refusal.conf")
    state = "{.spec.unschedulable}/{.metadata.labels.nvidia\\.com/cuda\\.driver-version\\.full}"
    with watching(lab, f"node/{node.name}", state) as seen:
        run = upgrades.run(nvidia_driver_version="595", gpunode_clear_halt=True).succeeded()
    assert run.was_quiet(most_skipped=6).summary[0] == "upgrade on 1 host: 1 upgraded", run.output
    assert "upgrade: 1 done, 0 in work, 0 left" in run.output
    assert f"true/{NEW}" in seen.values(), f"the labels are to change before the uncordon: {seen}"
    assert upgrades.outcomes() == {node.name: ("upgraded", "reload")}
    assert (loaded_driver(node), node.boot_id(), upgrades.leftovers()) == (NEW, boot_id, [])
    assert {"Cordoned", "Drained", "Upgraded", "Uncordoned"} <= set(lab.kubectl("get", "events").split())
    assert served_by(lab) == f"{GPU}, {NEW}"


@pytest.mark.exhaustive
def test_the_toolkits_refresh_does_not_load_the_driver_in_a_switch(node, upgrades):
    for unit in TOOLKIT.glob("nvidia-cdi-refresh.*"):
        node.write(f"/etc/systemd/system/{unit.name}", unit.read_text())
    # As the toolkit's package script does.
    start = "systemctl daemon-reload; systemctl start nvidia-cdi-refresh.service; true"
    node.write("/etc/apt/apt.conf.d/99refresh", f'DPkg::Post-Invoke {{ "{start}"; }};\n')
    node.sh("systemctl enable --now nvidia-cdi-refresh.path")
    upgrades.run(nvidia_driver_version="595").succeeded()
    assert upgrades.outcomes() == {node.name: ("upgraded", "reload")}
    assert not node.host.file("/run/lab-loaded-by-toolkit").exists
    node.sh("systemctl is-active nvidia-cdi-refresh.path && test ! -e /run/systemd/system/nvidia-cdi-refresh.service.d")
