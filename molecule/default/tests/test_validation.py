"""Each fault gives one failure, which names its cause."""

import json

import pytest

from tests.support import hardware
from tests.support.faults import PLUGINS_SPEC, await_pod, create_workload, findings
from tests.support.node import failures


@pytest.mark.exhaustive
def test_device_plugin_not_registered_and_then_module_not_loaded(node):
    node.remove_plugin()
    run = node.validate(k8s_gpu_stack_plugin_timeout=2).failed_with("not fit: the device plugin is not registered")
    assert failures(run) == ["plugin.registered"]
    # The node can tell by itself.
    assert "plugin is not registered" in node.host.run("gpunode check").stdout

    node.sh(f"systemctl stop nvidia-persistenced && {hardware.UNLOAD}")
    run = node.validate().failed_with("gpu1 is not fit: the nvidia kernel module is not loaded")
    assert failures(run) == ["driver.loaded"]
    assert "nvidia" not in node.modules(), "validation changed the node"


@pytest.mark.exhaustive
def test_library_and_module_versions_differ(node):
    node.sh(
        "cd /tmp && apt-get update && apt-get download libnvidia-ml1=595.71.05-1 && "
        "dpkg --install --force-all libnvidia-ml1_595*.deb"
    )
    assert "version mismatch" in node.host.run("nvidia-smi").stdout
    run = node.validate().failed_with("not fit: library and module versions differ", "580.95.05", "595.71.05")
    assert failures(run) == ["driver.versions"]


@pytest.mark.exhaustive
def test_runtime_missing_from_the_running_containerd(node):
    """The file is right and the daemon is not, as after a run that died between its write and its restart."""
    config = "/etc/containerd/config.toml"
    node.sh(f"sed -i s/runtimes.nvidia/runtimes.other/ {config} && systemctl restart containerd")
    node.sh(f"sed -i s/runtimes.other/runtimes.nvidia/ {config}")
    run = node.validate().failed_with("not fit: the nvidia runtime is missing from the running containerd")
    assert failures(run) == ["runtime.live"]
    assert node.bootstrap().succeeded().total("changed") == 1


@pytest.mark.exhaustive
def test_a_plugin_image_that_cannot_be_pulled_is_named(node):
    node.remove_plugin()
    run = node.bootstrap(k8s_gpu_stack_device_plugin_image="10.0.2.100:8080/absent:1", k8s_gpu_stack_plugin_timeout=30)
    assert failures(run) == ["plugin.registered"]
    assert "ErrImagePull" in run.output or "ImagePullBackOff" in run.output


@pytest.mark.exhaustive
def test_a_pod_that_cannot_open_its_gpu_fails_the_probe_and_is_deleted(node):
    spec = json.loads(node.sh(f"cat {PLUGINS_SPEC}"))
    spec["containerEdits"]["deviceNodes"] = []
    node.write(f"{PLUGINS_SPEC}.new", json.dumps(spec))
    node.sh(f"mv {PLUGINS_SPEC}.new {PLUGINS_SPEC}")
    run = node.validate().failed_with("a pod could not open its GPU")
    assert failures(run) == ["cluster.probe"]
    assert "gpunode-probe" not in node.lab.kubectl("get", "pods", "-A")


@pytest.mark.exhaustive
def test_a_gpu_that_computes_wrongly_fails_and_a_pods_gpu_is_left_alone(node):
    node.sh("echo 'flip 7' | tee /etc/lab-cuda-0 /etc/lab-cuda-1")
    found = findings(node, compute="always")["gpu.compute"]
    assert (found["status"], found["remedy"], len(found["gpus"])) == ("fail", "reset", 2)
    create_workload(node, "Pod", "trainer")
    await_pod(node, "trainer", "Running")
    ran, _, not_run = findings(node, compute="always")["gpu.compute"]["evidence"].partition("failed earlier")
    in_pod = node.lab.kubectl("exec", "trainer", "--", "nvidia-smi", "--query-gpu=pci.bus_id", "--format=csv,noheader")
    (taken,) = (address for address in found["gpus"] if in_pod.strip().lower().endswith(address))
    assert [address for address in found["gpus"] if address not in ran] == [taken]
    assert f"GPU {taken}: allocated to a pod" in not_run


@pytest.mark.exhaustive
def test_a_node_that_has_lost_a_gpu_fails_until_that_is_accepted(node):
    node.sh("echo 'options simgpu count=1' >/etc/modprobe.d/lost.conf")
    node.lab.reboot()
    assert failures(node.validate().failed_with("the PCI bus has 1 of 2 expected GPUs")) == ["gpu.present"]
    node.bootstrap().failed_with("1 of 2 expected GPUs", "gpunode_gpu_count=1")
    node.bootstrap(gpunode_gpu_count=1).succeeded()
    node.validate().succeeded()
