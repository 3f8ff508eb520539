"""Host DCGM with real apt and dpkg, and stand-ins that have the names and dependencies of its packages."""

import pytest

from tests.support.ansible_runs import playbook

PACKAGES = [f"datacenter-gpu-manager-4-{part}" for part in ("core", "cuda13", "proprietary")]


@pytest.mark.exhaustive
def test_it_comes_for_the_drivers_cuda_level_and_goes_with_remove(sealed):
    def run(name):
        variables = {"gpunode_image_build": True, "k8s_gpu_stack_dcgm": True}
        return playbook(f"gpunode.stack.{name}", sealed.inventory, **variables).succeeded()

    run("bootstrap")
    assert [name for name in sealed.held() if name.startswith("datacenter")] == PACKAGES
    assert sealed.sh("systemctl is-enabled nvidia-dcgm") == "enabled"
    assert '"dcgm": true' in sealed.sh("cat /etc/gpunode/agent.json")
    assert run("bootstrap").total("changed") == 0

    run("remove")
    assert sealed.sh("dpkg --get-selections 'datacenter*' 2>/dev/null") == ""
    assert sealed.sh("find /etc /usr/bin /var/lib -name '*dcgm*' -o -name '*gpunode*'") == ""
