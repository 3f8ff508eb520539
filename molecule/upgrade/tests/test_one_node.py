"""The plan, each kind of change, and each kind of holder, on one node."""

import pytest

from tests.lab.kernel import offer_kernel_update
from tests.support import hardware
from tests.support.upgrades import (
    NEW,
    OLD,
    await_workload,
    create,
    loaded_driver,
    pod_spec,
    refuse_to_load,
    start_serving,
    start_workload,
    watching,
)

OPTIONS = {"nvidia": {"NVreg_EnableStreamMemOPs": 1}}
MENU, PIN = "/boot/grub/grub.cfg", "/etc/default/grub.d/zz-gpunode-kernel.cfg"
HOLDER = "[Service]\nExecStart=sh -c 'exec sleep inf </dev/nvidiactl'\n"

pytestmark = pytest.mark.exhaustive


def serving_pods(lab):
    return lab.kubectl("get", "pods", "--selector=app=serving", "--output=name")


def test_the_plan_names_what_is_in_the_way_and_a_toolkit_change_needs_no_drain(node, upgrades):
    lab = node.lab
    start_serving(lab, 1, at_least=1)
    pods, files = serving_pods(lab), node.files()
    plan = upgrades.run("--check", nvidia_driver_version="595").succeeded().output
    assert f"driver {OLD} (open) -> {NEW} (open), by reload" in plan
    assert f"pods that would go: default/{pods.strip().removeprefix('pod/')}" in plan
    assert "disruption budget" in plan.partition("in the way: ")[2].splitlines()[0]
    assert (node.files(), upgrades.leftovers()) == (files, [])

    lab.kubectl("cordon", node.name)
    upgrades.run(container_toolkit_version="1.19.1", gpunode_allow_downgrade=True).succeeded()
    assert upgrades.outcomes() == {node.name: ("downgraded", "none")}
    assert node.host.package("nvidia-container-toolkit-base").version == "1.19.1-1"
    assert "nvidia-container-toolkit-base" in node.sh("apt-mark showhold")
    assert serving_pods(lab) == pods
    assert "NVIDIA H100" in lab.kubectl("exec", "deployment/serving", "--", "nvidia-smi", "-L")
    assert upgrades.leftovers() == [f"{node.name} unschedulable"]


def test_holders_are_stopped_paused_or_refused(node, upgrades):
    lab, wanted = node.lab, {"nvidia_driver_module_options": OPTIONS}
    for unit in ("nvidia-dcgm", "theirs"):
        node.write(f"/etc/systemd/system/{unit}.service", HOLDER)
    node.sh("systemctl start nvidia-dcgm theirs")
    lab.kubectl("label", "node", node.name, "example.com/exporter=true")
    exporter = pod_spec("exec sleep 86400 </dev/nvidiactl", nodeSelector={"example.com/exporter": "true"})
    start_workload(lab, "DaemonSet", "exporter", exporter)
    create(lab, "Pod", "bare", pod_spec("exec sleep 86400"))

    with watching(lab, "nodes", "{.spec.unschedulable}") as cordons:
        run = upgrades.run(**wanted).failed_with("theirs.service", "pod default/exporter-", "gpunode_drain_force")
    assert "nvidia-dcgm" not in run.output
    assert "true" not in cordons.values()
    assert (upgrades.outcomes()[node.name][0], upgrades.leftovers()) == ("skipped", [])

    lab.kubectl("cordon", node.name)
    consent = {"gpunode_pause_labels": {"example.com/exporter": False}, "gpunode_stop_services": "theirs"}
    upgrades.run(**wanted, **consent, gpunode_drain_force="yes").succeeded()
    assert upgrades.outcomes() == {node.name: ("upgraded", "reload")}
    assert "EnableStreamMemOPs: 1" in node.sh("cat /proc/driver/nvidia/params")
    node.sh("for unit in nvidia-dcgm theirs nvidia-persistenced; do systemctl is-active $unit || exit; done")
    assert node.name in lab.kubectl("get", "nodes", "--selector=example.com/exporter=true")
    await_workload(lab, "DaemonSet", "exporter")
    assert upgrades.leftovers() == [f"{node.name} unschedulable"], "the cordon was not ours to lift"


def test_a_driver_that_was_installed_behind_our_back_is_loaded(node, upgrades):
    node.vm.ssh("apt-mark unhold $(apt-mark showhold) && apt-get update && apt-get upgrade --yes", timeout=600)
    assert "Run gpunode.stack.upgrade" in node.sh("gpunode check || true")
    upgrades.run().succeeded()
    assert (upgrades.outcomes(), loaded_driver(node)) == ({node.name: ("upgraded", "reload")}, NEW)
    assert "libcuda1" in node.sh("apt-mark showhold")


def offer_mig_devices(node):
    node.attempt("device_plugin", mig_strategy="mixed", kubeconfig=str(node.lab.kubeconfig)).succeeded()


def test_a_mig_layout_is_rolled(node, upgrades):
    offer_mig_devices(node)
    upgrades.run(nvidia_driver_mig_layout=[{"gpus": [0], "profiles": {"3g.40gb": 2}}]).succeeded()
    assert upgrades.outcomes() == {node.name: ("upgraded", "drain")}
    assert hardware.mig_devices(node.sh("nvidia-smi -L")) == ["3g.40gb"] * 2
    assert "nvidia.com/mig-3g.40gb: " in node.lab.kubectl("describe", "node", node.name)
    assert node.gpu_labels().get("mig-3g.40gb.count") == "2", node.gpu_labels()
    assert upgrades.leftovers() == []


def test_a_mig_layout_is_undone_and_a_node_that_still_fails_stays_cordoned(node, upgrades):
    offer_mig_devices(node)
    no_probe = {"k8s_gpu_stack_probe_image": "registry.invalid/none:1", "k8s_gpu_stack_probe_timeout": 5}
    run = upgrades.run(nvidia_driver_mig_layout=[{"profiles": {"1g.10gb": 2}}], **no_probe)
    run.failed_with("probe pod did not finish", "Going back failed too", "stays cordoned")
    assert hardware.mig_devices(node.sh("nvidia-smi -L")) == []
    assert not node.host.file("/etc/gpunode/mig.json").exists
    assert f"{node.name} unschedulable" in upgrades.leftovers()
    upgrades.run(gpunode_clear_halt=True).succeeded()
    assert upgrades.leftovers() == []


def test_a_new_kernel_becomes_the_default_only_after_validation(node, upgrades):
    old, new = node.sh("uname -r"), offer_kernel_update(node.vm)
    on_trial = []
    look = {f"{node.name}: validate": lambda: on_trial.append(node.sh(f"uname -r; grep 'set default=' {MENU}"))}
    upgrades.run(gpunode_kernel=new, nvidia_driver_reboot_ok=True, on=look).succeeded()
    running, defaults = on_trial[0].split("\n", 1)
    assert (running, old in defaults) == (new, True)
    assert (upgrades.outcomes(), upgrades.leftovers()) == ({node.name: ("upgraded", "reboot")}, [])
    assert not node.host.file(PIN).exists
    node.lab.reboot()
    assert node.sh("uname -r") == new


def test_a_kernel_under_which_the_driver_fails_is_left_again(node, upgrades):
    old, new = node.sh("uname -r"), offer_kernel_update(node.vm)
    refuse_to_load(node, f'[ "$(uname -r)" = {new} ]')
    run = upgrades.run(gpunode_kernel=new, nvidia_driver_reboot_ok=True)
    run.failed_with("Could not load nvidia", "was put back as it was")
    assert (node.sh("uname -r"), loaded_driver(node)) == (old, OLD)
    assert old in node.sh(f"cat {PIN}")


def test_leftovers_are_mended_in_a_drain_with_no_new_version(node, upgrades):
    stray = "/usr/lib/x86_64-linux-gnu/libcuda.so.610.43.02"
    start_serving(node.lab, 1)
    pods = serving_pods(node.lab)
    node.sh("sed -i '/^Package: nvidia-kernel-open-dkms$/,/^$/s/ok installed/ok half-configured/' /var/lib/dpkg/status")
    node.write(stray, "")
    upgrades.run().failed_with(stray, "nvidia_driver_replace_runfile=true")
    assert serving_pods(node.lab) == pods

    upgrades.run(nvidia_driver_replace_runfile=True).succeeded()
    assert upgrades.outcomes() == {node.name: ("upgraded", "reload")}
    assert (node.sh("dpkg --audit"), loaded_driver(node), node.host.file(stray).exists) == ("", OLD, False)
    await_workload(node.lab, "Deployment", "serving")
    assert upgrades.leftovers() == []
