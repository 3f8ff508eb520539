"""The kernel modules: who holds them, their options, and a kernel that wants them signed."""

import pytest

from tests.lab.packages import DRIVER
from tests.support.gpus import REMAP_PENDING
from tests.support.node import statuses
from tests.support.pods import start_gpu_pod

OPTIONS = {"nvidia": {"NVreg_RestrictProfilingToAdminUsers": 0}}
DKMS_CERTIFICATE = "/var/lib/dkms/mok.pub"

pytestmark = pytest.mark.exhaustive


def test_a_busy_driver_is_refused_with_its_holders_names(node):
    node.sh("systemd-run --unit=trainer sh -c 'exec sleep 3600 </dev/nvidia0'")
    before = (node.modules(), node.sh("pidof nvidia-persistenced"))
    node.attempt("kernel_modules", state="unloaded").failed_with(
        "sleep (pid", "trainer.service", "pod kube-system/gpunode-device-plugin"
    )
    assert (node.modules(), node.sh("pidof nvidia-persistenced")) == before


def test_an_idle_driver_unloads_and_a_bound_nouveau_gives_way_to_it(node):
    node.remove_plugin()
    assert node.attempt("kernel_modules", peermem=True).result["changed"]
    assert node.attempt("kernel_modules", state="unloaded").result["changed"]
    assert not {name for name in node.modules() if "nvidia" in name}

    node.sh("modprobe nouveau modeset=1")
    assert node.sh("lspci -k -d 10de:").count("in use: nouveau") == 2
    assert "unload nouveau" in node.attempt("kernel_modules").result["steps"]
    assert node.sh("lspci -k -d 10de:").count("in use: nvidia") == 2


def test_options_wait_for_a_reboot_on_a_joined_node(node):
    variables = {"nvidia_driver_module_options": OPTIONS, "nvidia_driver_peermem": True}
    start_gpu_pod(node.lab, "busy", "exec sleep 3600 </dev/nvidiactl", until="Running")
    printed = node.bootstrap(**variables).succeeded().output
    assert "A reboot is due: the driver is loaded with NVreg_RestrictProfilingToAdminUsers=1" in printed
    assert "pod default/busy" in printed
    assert node.attempt("kernel_modules", options=OPTIONS).result["reboot_required"]

    node.lab.reboot()
    assert "RmProfilingAdminOnly: 0" in node.sh("cat /proc/driver/nvidia/params")
    assert "nvidia_peermem" in node.modules()
    result = node.attempt("kernel_modules", options=OPTIONS, peermem=True).result
    assert (result["changed"], result["reboot_required"]) == (False, False)


def test_options_apply_by_a_reload_and_bad_ones_are_taken_back(node):
    node.remove_plugin()
    node.attempt("kernel_modules", options={"nvidia": {"NVreg_EnableStreamMemOps": 1}}).failed_with("Did you mean")
    bad = {"nvidia": {"NVreg_EnableStreamMemOPs": 2**40}}
    node.attempt("kernel_modules", options=bad, replace_loaded=True).failed_with("former options were put back")
    assert {"nvidia", "nvidia_uvm"} <= node.modules()
    assert not node.host.file("/etc/modprobe.d/zzz-gpunode-options.conf").exists

    assert not node.attempt("kernel_modules", options=OPTIONS, replace_loaded=True).result["reboot_required"]
    assert "RmProfilingAdminOnly: 0" in node.sh("cat /proc/driver/nvidia/params")
    assert node.host.service("nvidia-persistenced").is_running


def test_a_kernel_that_wants_signatures_stops_the_run_and_says_what_to_enrol(node):
    """Secure Boot makes the kernel enforce signatures. This switch does the same without firmware."""
    node.remove_plugin()
    node.sh("echo 1 >/sys/module/module/parameters/sig_enforce")
    before = node.files()
    run = node.bootstrap(nvidia_driver_version=595, nvidia_driver_replace_loaded=True)
    run.failed_with("loads only signed modules", f"mokutil --import {DKMS_CERTIFICATE}")
    assert node.files() == before
    assert "Secure Boot will reject" in node.attempt("kernel_modules", state="unloaded").result["next_boot_problem"]
    node.attempt("kernel_modules").failed_with("Key was rejected", f"mokutil --import {DKMS_CERTIFICATE}")


def test_a_driver_from_the_image_is_left_alone_and_validated(node):
    node.sh(
        "apt-mark unhold libcuda1 && rm /etc/apt/sources.list.d/gpunode-driver.sources /etc/modprobe.d/gpunode.conf"
    )
    before = node.files()
    run = node.bootstrap(nvidia_driver_managed=False).succeeded()
    assert statuses(run)["driver.responds"] == "ok"
    assert {line.split()[0] for line in node.files() ^ before} == {"/etc/gpunode/node.json"}


def test_an_upgrade_of_the_system_leaves_the_held_set_whole(node):
    names = ("libcuda1", "nvidia-kernel-open-dkms", "nvidia-driver-cuda", "nvidia-persistenced")
    node.sh("apt-get update && apt-get upgrade --yes && apt-get dist-upgrade --yes")
    assert {node.host.package(name).version for name in names} == {"580.95.05-1"}
    node.sh("apt-mark unhold $(apt-mark showhold)")
    assert "Inst libcuda1" in node.sh("apt-get --simulate upgrade")


def test_ubuntus_unit_of_persistenced_keeps_persistence_on_after_a_reboot(node):
    unit = "nvidia-persistenced.service"
    node.sh(f"systemctl disable --now {unit}")
    node.write(f"/lib/systemd/system/{unit}", (DRIVER / "ubuntu" / unit).read_text())
    node.sh("systemctl daemon-reload")
    assert statuses(node.bootstrap().succeeded())["driver.persistence"] == "ok"
    assert node.bootstrap().succeeded().total("changed") == 0
    node.lab.reboot()
    assert statuses(node.validate().succeeded())["driver.persistence"] == "ok"


def test_a_card_that_is_not_for_compute_is_left_out_also_after_a_reboot(node):
    run = node.bootstrap(gpunode_ignored_gpus=["0001:00:01.0"]).succeeded()
    assert (statuses(run)["gpu.present"], statuses(run)["gpu.withheld"]) == ("ok", "ok")
    node.write("/etc/lab-gpu-fault-1", REMAP_PENDING)
    node.lab.reboot()
    assert "kept from Kubernetes: 0001:00:01.0" in node.validate().succeeded().output
