"""The static device plugin in an image build: a chroot with no kubelet, no running runtime and no cluster."""

import pytest
import yaml

from tests.support.ansible_runs import playbook

MANIFEST = "/var/lib/rancher/k3s/agent/pod-manifests/gpunode-device-plugin.yaml"


@pytest.mark.exhaustive
def test_an_image_gets_the_static_pod_once_and_loses_it_with_the_mode(blank, tmp_path):
    blank.sh("mkdir -p /var/lib/rancher/k3s/agent")
    role = {"ansible.builtin.import_role": {"name": "gpunode.stack.k8s_gpu_stack"}}
    (tmp_path / "play.yml").write_text(yaml.safe_dump([{"hosts": "all", "gather_facts": False, "tasks": [role]}]))

    def build(mode):
        settings = {"registry": "mirror.example/nvcr/", "registry_username": "robot", "registry_password": "hunter2"}
        return playbook(
            tmp_path / "play.yml",
            blank.inventory,
            "-vvv",
            "--diff",
            gpunode_image_build=True,
            k8s_gpu_stack_device_plugin=mode,
            **{f"k8s_gpu_stack_device_plugin_{name}": value for name, value in settings.items()},
        ).succeeded()

    first = build("static")
    (container,) = yaml.safe_load(blank.sh(f"cat {MANIFEST}"))["spec"]["containers"]
    assert container["image"] == "mirror.example/nvcr/nvidia/k8s-device-plugin:v0.20.0"
    assert "cannot be pulled now" in first.output
    assert "hunter2" not in first.output + blank.sh(f"cat {MANIFEST} /var/lib/gpunode/device-plugin.json")
    assert build("static").total("changed") == 0

    build("daemonset")
    assert blank.sh("find /etc /var/lib -name '*device-plugin*'").strip() == ""
