"""The shipped cloud-config, given to Debian's own cloud-init."""

import pytest

from tests.support.instance import URL
from tests.support.pods import start_gpu_pod
from tests.support.unattended import COMMAND, EXAMPLES, VARIABLES, filled_in

# It needs a cluster that kubeadm has made, so this does what the real one ends with.
KUBEADM = """#!/bin/sh -e
[ "$1 $2" = "join --config" ] && grep -q JoinConfiguration "$3"
mv /root/kubelet.conf /etc/kubernetes/
systemctl restart kubelet
"""
CONSOLE = """[Unit]
ConditionPathExists=/dev/dri/card0
[Service]
ExecStart=sh -c 'exec sleep inf </dev/dri/card0'
"""


def prepare_to_join(instance):
    instance.forget_cluster()
    instance.node.write("/usr/local/bin/kubeadm", KUBEADM)
    instance.sh("chmod +x /usr/local/bin/kubeadm")


def require_quiet_boot(instance):
    def files():
        return {line for line in instance.node.files() if not line.startswith(("/var/lib/cloud/", "/var/lib/systemd/"))}

    instance.sh("systemctl disable lab-files")
    before = files()
    instance.lab.reboot()
    instance.require_fit()
    journal = instance.journal("--boot")
    assert "the node is only checked" in journal
    assert "TASK" not in journal
    assert instance.node.containerd_starts() == 1
    assert len(instance.times("kubelet", "Started kubelet.service")) == 1
    assert files() ^ before == set()


def test_broken_variables_fail_the_unit_and_keep_the_node_out(instance):
    instance.node.remove_plugin()
    prepare_to_join(instance)
    instance.preinstall_environment()
    instance.boot(filled_in("cloud-init/user-data", URL, {**instance.variables, "nvidia_driver_flavour": "a: b"}))

    assert instance.ended() == "failed"
    assert f"{VARIABLES} is not valid YAML at line 5: mapping values are not" in instance.journal("--priority=err")
    assert "NoCloud" in instance.sh("cloud-init status --long")
    assert not instance.node.host.file("/etc/kubernetes/kubelet.conf").exists, "it has joined"
    instance.sh("cp /root/kubelet.conf /etc/kubernetes/ && systemctl start kubelet && rm /etc/kubernetes/kubelet.conf")
    assert instance.state("kubelet") == "inactive"

    instance.sh(f"sed -i 's/flavour: a: b/flavor: open/' {VARIABLES} && {COMMAND} start")
    assert instance.ended() == "failed"
    assert "Did you mean nvidia_driver_flavour?" in instance.journal("--priority=err")

    instance.sh(f"{COMMAND} remove && cp /root/kubelet.conf /etc/kubernetes/ && systemctl start kubelet")
    assert instance.state("kubelet") == "active"
    assert instance.sh("ls -d /opt/gpunode /etc/systemd/system/*/gpunode-unattended.* 2>/dev/null || true") == ""


@pytest.mark.exhaustive
def test_a_bare_machine_becomes_a_fit_node_through_a_reboot(bare_instance):
    instance = bare_instance
    prepare_to_join(instance)
    instance.enable("lab-console.service", CONSOLE)
    instance.lab.kubectl("apply", "--validate=false", f"--filename={EXAMPLES}/cloud-init/runtime-class.yml")
    instance.boot(filled_in("cloud-init/user-data", URL, instance.variables))
    assert instance.state() == "activating", "cloud-init has waited for the unit"
    first_boot = instance.node.boot_id()

    instance.require_fit()
    assert instance.node.boot_id() != first_boot
    assert instance.journal().count("Rebooting, because nouveau is in use") == 1
    assert "Started kubelet.service" not in instance.journal("--boot=-1", unit="kubelet.service")
    instance.await_gpus()
    assert (
        min(instance.times("kubelet.service", "Started kubelet.service"))
        > instance.times("gpunode-unattended", "is fit")[0]
    )
    start_gpu_pod(instance.lab, "work", "nvidia-smi -L")
    assert "H100" in instance.lab.kubectl("logs", "work")

    require_quiet_boot(instance)
