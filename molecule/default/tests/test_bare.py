"""Runs that start from the bare VM."""

import pytest

from tests.support.ansible_runs import playbook
from tests.support.node import failures, statuses

HOLD_NOUVEAU = "systemd-run --unit=display sh -c 'exec sleep 3600 </dev/dri/card0'"


@pytest.mark.exhaustive
def test_check_mode_shows_the_changes_and_makes_none(bare):
    files, before = bare.files(), (bare.pids(), bare.modules(), bare.cluster_objects())
    output = bare.bootstrap("--check", "--diff").succeeded().output
    assert bare.files() ^ files == set()
    assert (bare.pids(), bare.modules(), bare.cluster_objects()) == before
    for shown in (
        "+Signed-By: /etc/apt/keyrings/gpunode-driver.gpg",
        "+nvidia-kernel-open-dkms 580.95.05-1",
        "+blacklist nouveau",
        "* unload nouveau",
        "+nvidia-container-toolkit 1.20.0-1",
        'BinaryName = "/usr/bin/nvidia-container-runtime"',
        "+kind: DaemonSet",
        "* label Node worker-1",
    ):
        assert shown in output


@pytest.mark.exhaustive
def test_a_node_is_prepared_before_it_joins(bare):
    bare.sh("cp /etc/kubernetes/kubelet.conf /root/")
    bare.leave_cluster()
    objects = bare.cluster_objects()
    run = bare.bootstrap(gpunode_kubeconfig="").succeeded()
    assert "left to do, because the node has not joined a cluster" in run.output
    assert (statuses(run)["runtime.live"], statuses(run)["plugin.registered"]) == ("ok", "skipped")
    assert bare.cluster_objects().keys() == objects.keys()

    bare.sh("cp /root/kubelet.conf /etc/kubernetes/ && systemctl start kubelet")
    pids = bare.pids()
    assert set(statuses(bare.bootstrap().succeeded()).values()) == {"ok"}
    assert bare.pids() == pids


@pytest.mark.exhaustive
def test_a_reboot_needs_consent_and_a_node_outside_any_cluster(bare):
    bare.sh(HOLD_NOUVEAU)
    boot_id = bare.boot_id()
    run = bare.bootstrap(nvidia_driver_reboot_ok=True)
    run.failed_with("A reboot is due: nouveau is in use", "Run gpunode.stack.upgrade, or drain and reboot")
    assert failures(run) == ["driver.loaded"]
    assert "gpunode.stack/device-plugin" not in str(bare.cluster_objects()), "an unfit node was given the plugin"
    bare.leave_cluster()
    bare.bootstrap().failed_with("A reboot is due", "nvidia_driver_reboot_ok=true")
    assert bare.boot_id() == boot_id

    assert statuses(bare.bootstrap(nvidia_driver_reboot_ok=True).succeeded())["driver.responds"] == "ok"
    assert bare.boot_id() != boot_id


@pytest.mark.exhaustive
def test_the_roles_work_in_a_playbook_of_ones_own(bare, tmp_path):
    site = tmp_path / "site.yml"
    site.write_text(
        "- hosts: gpu_nodes\n  become: true\n  gather_facts: false\n  roles:\n"
        "    - {role: gpunode.stack.nvidia_driver, nvidia_driver_version: 595}\n"
        "    - {role: gpunode.stack.container_toolkit, container_toolkit_runtime_name: gpu}\n"
        "    - gpunode.stack.k8s_gpu_stack\n"
    )
    playbook(site, bare.lab.inventory).succeeded()
    run = bare.validate().succeeded()
    assert set(statuses(run).values()) == {"ok"}
    assert "module and libraries are 595.71.05" in run.output
    assert "gpu runs /usr/bin/nvidia-container-runtime" in run.output
