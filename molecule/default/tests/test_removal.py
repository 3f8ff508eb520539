"""remove takes away what bootstrap added, and only that."""

import pytest

from tests.support.ansible_runs import playbook
from tests.support.node import statuses
from tests.support.pods import start_gpu_pod

# The packages' own configuration, which dpkg keeps, and the package managers' records.
KEPT = ("/etc/nvidia-container-runtime/", "/var/lib/apt/", "/var/lib/dpkg/", "/var/lib/systemd/", "/var/cache/")
COMPILED = ("/var/lib/dkms/mok.", "/usr/lib/python3")


def remove(node, *arguments, **variables):
    return playbook("gpunode.stack.remove", node.lab.inventory, *arguments, **variables)


def names(node):
    paths = (line.rsplit(" ", 3)[0] for line in node.files())
    return {path for path in paths if not path.startswith(KEPT + COMPILED)}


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

    remove(node).succeeded()
    assert node.sh("containerd config dump") == config
    assert names(node) ^ before == {"/etc/modprobe.d/gpunode-operators-own.conf"}
    assert node.cluster_objects() == objects
    assert "nvidia" not in node.modules()
    assert node.sh("apt-mark showhold") == ""
    assert "gpunode.conf" not in node.sh("lsinitramfs /boot/initrd.img-*")
    assert "GPUHealthy" not in node.lab.kubectl("describe", "node", node.name).partition("Addresses")[0]
    assert remove(node).succeeded().total("changed") == 0

    assert set(statuses(node.bootstrap().succeeded()).values()) <= {"ok", "skipped"}
    start_gpu_pod(node.lab, "again", "nvidia-smi -L")
