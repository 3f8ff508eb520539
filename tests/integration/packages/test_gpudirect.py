"""GPUDirect's modules in an image, with real apt, dpkg and DKMS."""

import json

import pytest

from tests.support.ansible_runs import playbook

OURS = "find /etc /usr /var/lib -name '*gpudirect*' -o -name '*nvidia-fs*' -o -name '*gdrdrv*'"


@pytest.mark.exhaustive
def test_they_are_built_against_each_driver_and_go_when_unset_or_removed(sealed, tmp_path):
    site = tmp_path / "site.json"
    site.write_text(json.dumps([{"hosts": "all", "gather_facts": False, "roles": ["gpunode.stack.nvidia_driver"]}]))

    def run(*features, **variables):
        return playbook(site, sealed.inventory, gpunode_image_build=True, nvidia_driver_gpudirect=features, **variables)

    def built_against():
        return sealed.sh("modinfo -F built_against /lib/modules/*/updates/dkms/gdrdrv.ko* /lib/modules/*/*/*/*-fs.ko*")

    run("storage", nvidia_driver_flavour="proprietary").failed_with("only with the open kernel modules")
    assert sealed.sh("find /etc /usr/local -name '*gpunode*'") == ""

    run("rdma", "storage", "gdrcopy").succeeded()
    assert built_against().split() == ["580.95.05"] * 2
    assert not {"nvidia-fs-dkms", "gdrdrv-dkms"} & set(sealed.held())
    assert sealed.sh("systemctl is-enabled gpunode-gpudirect") == "enabled"
    assert run("gdrcopy", "storage", "rdma").succeeded().total("changed") == 0

    run("storage", "gdrcopy", nvidia_driver_version=595).succeeded()
    assert built_against().split() == ["595.71.05"] * 2

    run("storage").succeeded()
    assert "gdrdrv" not in sealed.sh(OURS)
    playbook("gpunode.stack.remove", sealed.inventory, gpunode_image_build=True).succeeded()
    assert sealed.sh(OURS) == ""
