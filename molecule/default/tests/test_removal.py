"""remove takes away what bootstrap added, and only that."""

import json

import pytest

from tests.support.ansible_runs import playbook
from tests.support.node import statuses
from tests.support.pods import start_gpu_pod

# The package managers' records.
KEPT = ("/var/lib/apt/", "/var/lib/dpkg/", "/var/lib/systemd/", "/var/cache/")
COMPILED = ("/var/lib/dkms/mok.", "/usr/lib/python3")


def remove(node, *arguments, **variables):
    return playbook("gpunode.stack.remove", node.lab.inventory, *arguments, **variables)


def names(node):
    paths = (line.rsplit(" ", 3)[0] for line in node.files())
    # Other file systems, and what `files` passes over. systemd and udev have their own notes on units and devices.
    places = "/dev /run /etc /var/lib/gpunode /var/lib/kubelet/device-plugins /usr/local"
    named = "-name '*nvidia*' -o -name '*gpunode*' -o -lname '*nvidia*'"
    theirs = "-path /run/systemd -o -path /run/udev -o -path /run/containerd -o -path /run/nvidia-persistenced"
    ours = node.sh(rf"find {places} \( {theirs} \) -prune -o \( {named} \) -print 2>/dev/null || true")
    return {path for path in paths if not path.startswith(KEPT + COMPILED)} | set(ours.splitlines())


@pytest.mark.exhaustive
def test_a_gpu_in_use_is_refused_and_nothing_changes(node):
    start_gpu_pod(node.lab, "idle", "exec sleep 3600", until="Running")
    node.sh("systemd-run --unit=trainer sh -c 'exec sleep 3600 </dev/nvidia1'")
    files, objects = node.files(), node.cluster_objects()
    remove(node).failed_with("in use by", "pod default/idle", "trainer.service")
    assert (node.files(), node.cluster_objects()) == (files, objects)


@pytest.mark.exhaustive
def test_a_pod_without_a_gpu_that_runs_through_the_toolkit_is_refused(node):
    start_gpu_pod(node.lab, "proxy", "exec sleep 3600", gpus=0, until="Running")
    remove(node).failed_with("default/proxy")


@pytest.mark.exhaustive
def test_bootstrap_remove_bootstrap(bare):
    node = bare
    before, config, objects = names(node), node.sh("containerd config dump"), node.cluster_objects()
    node.lab.restore("converged")
    node.write("/etc/modprobe.d/gpunode-operators-own.conf", "# not ours\n")
    converged = node.files()
    assert remove(node, "--check").succeeded().total("changed") > 0
    assert node.files() == converged

    assert "gpu.product" in node.gpu_labels()
    remove(node).succeeded()
    assert node.gpu_labels() == {}
    assert {"DaemonSet/gpunode-device-plugin-default", "RuntimeClass/nvidia"} < node.cluster_objects().keys()
    assert node.sh("containerd config dump") == config
    assert names(node) ^ before == {"/etc/modprobe.d/gpunode-operators-own.conf"}
    remove(node, k8s_gpu_stack_remove_shared=True).succeeded()
    assert node.cluster_objects() == objects
    assert "nvidia" not in node.modules()
    assert node.sh("apt-mark showhold") == ""
    assert "gpunode.conf" not in node.sh("lsinitramfs /boot/initrd.img-*")
    assert "GPUHealthy" not in node.lab.kubectl("describe", "node", node.name).partition("Addresses")[0]
    assert remove(node).succeeded().total("changed") == 0

    assert set(statuses(node.bootstrap().succeeded()).values()) <= {"ok", "skipped"}
    start_gpu_pod(node.lab, "again", "nvidia-smi -L")


@pytest.mark.exhaustive
def test_the_gates_cordon_outlasts_a_removal_that_fails(node):
    patch = {"metadata": {"annotations": {"gpunode.stack/cordoned-by": "gate"}}, "spec": {"unschedulable": True}}
    node.sh("systemctl stop gpunode-watch.timer gpunode-watch gpunode-publish")  # or they would lift it
    node.lab.kubectl("patch", "node", node.name, "--field-manager=gpunode.stack", "--patch", json.dumps(patch))
    late = "/etc/modules-load.d/gpunode.conf"
    node.sh(f"mount --bind {late} {late}")  # so that it cannot be deleted
    remove(node).failed_with(late)
    assert "SchedulingDisabled" in node.lab.kubectl("get", "node", node.name)

    node.sh(f"umount {late}")
    remove(node).succeeded()
    assert "SchedulingDisabled" not in node.lab.kubectl("get", "node", node.name)
