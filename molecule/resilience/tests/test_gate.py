"""The boot gate, with a real kubelet behind it."""

import pytest

from tests.support import boots
from tests.support.boots import until

FAULT = "/etc/modprobe.d/zz-fault.conf"
LATE_DRIVER = """#!/bin/sh
now=$(cut -d. -f1 /proc/uptime)
[ -e /run/first-try ] || echo $now >/run/first-try
[ $now -ge $(($(cat /run/first-try) + 60)) ] || exit 1
modprobe --ignore-install nvidia && cut -d' ' -f1 /proc/uptime >>/run/driver-loaded
"""
# NVML works without this module, so the device plugin still finds GPUs to offer.
BROKEN_DRIVER = "install nvidia_uvm /bin/false\n"


def reset_with_a_late_driver(node):
    boots.create_deployment(node, "work")
    until(node, "the GPU pod", lambda: boots.running_pods(node))
    node.write("/etc/late-driver", LATE_DRIVER)
    node.write(FAULT, "install nvidia /bin/sh /etc/late-driver\n")
    before = boots.running_pods(node)
    boots.reset(node)
    return before


def container_starts(node):
    """Each container on this node needs the driver: the device plugin's, and the GPU pod's."""
    lines = node.sh("journalctl --boot --unit=containerd --output=short-monotonic").splitlines()
    return [float(line[1 : line.index("]")]) for line in lines if "StartContainer for" in line]


def start_over(node, kubelet="kubelet"):
    """As at a boot, without the time that one takes."""
    node.sh(f"systemctl stop {kubelet} 'gpunode-*' && rm -rf /run/gpunode && systemctl daemon-reload")
    node.sh(f"systemctl start {kubelet} || true")


def test_no_gpu_container_starts_before_a_late_driver(node):
    before = reset_with_a_late_driver(node)
    assert "delays the kubelet" in boots.await_condition(node, "False")["message"]
    assert (boots.started_at(node, "kubelet"), boots.is_cordoned(node)) == (0, False)
    boots.await_kubelet(node)
    until(node, "a new GPU container", lambda: set(boots.running_pods(node).values()) - set(before.values()))
    until(node, "the rejected pod to be cleared", lambda: not boots.rejected_pods(node), timeout=60)
    loaded = float(node.sh("head -1 /run/driver-loaded"))
    assert 60 < loaded < boots.started_at(node, "kubelet") < min(container_starts(node))
    assert boots.await_condition(node, "True")["reason"] == "ChecksPassed"
    node.sh("test -L /dev/char/195:0 && systemctl is-active nvidia-persistenced")

    kubelet, verdict = boots.unit(node, "kubelet", "MainPID"), boots.verdict(node)
    node.sh("systemctl restart gpunode-gate && systemctl stop gpunode-gate")
    assert boots.unit(node, "kubelet", "MainPID") == kubelet
    node.sh("systemctl restart kubelet")
    assert boots.verdict(node) == verdict, "the gate ran twice in one boot"


@pytest.mark.exhaustive
def test_without_the_gate_they_start_before_it(node):
    boots.configure(node, gate=False)
    reset_with_a_late_driver(node)
    until(node, "a container to be started", lambda: container_starts(node))
    assert "nvidia" not in node.modules()


def test_a_broken_driver_is_quarantined_with_the_api_server_down_and_recovers(node):
    boots.configure(node, gate_timeout=20)
    node.write(FAULT, BROKEN_DRIVER)
    boots.create_pod(node, "bound", nodeName=node.name)
    node.lab.cluster.kill()
    boots.reset(node)
    boots.await_kubelet(node)
    verdict = boots.verdict(node)
    assert boots.failed(verdict) == ["driver.loaded"]
    assert 15 <= verdict["seconds"] <= 25

    node.lab.cluster.start()
    assert boots.await_condition(node, "False")["reason"] == "DriverLoadedFailed"
    assert "the nvidia_uvm kernel module is not loaded" in node.lab.kubectl("describe", "node", node.name)
    boots.await_cordon(node)
    boots.create_pod(node, "new")
    boots.await_ready(node)
    until(node, "the bound pod to be rejected", lambda: boots.rejected_pods(node) == ["bound"])
    plugin = ("logs", "--namespace=kube-system", "--selector=gpunode.stack/device-plugin")
    until(node, "the plugin to try its socket", lambda: "nvidia-gpu.sock" in node.lab.kubectl(*plugin))
    assert boots.allocatable(node) == 0
    assert "nodeName" not in boots.get(node, "pod", "new")["spec"]

    node.sh(f"rm {FAULT}")
    until(node, "the new pod to run", lambda: boots.running_pods(node))
    boots.await_condition(node, "True")
    assert not boots.is_cordoned(node)
    node.sh("test -c /proc/$(pgrep -x nvidia-device-p)/root/dev/nvidia-uvm")


@pytest.mark.exhaustive
@pytest.mark.parametrize("options", [{"gate": False}, {"gate_policy": "warn", "gate_timeout": 10}], ids=["off", "warn"])
def test_without_quarantine_a_gpu_pod_lands_on_a_broken_driver(node, options):
    boots.configure(node, **options)
    node.write(FAULT, BROKEN_DRIVER)
    boots.reset(node)
    boots.await_ready(node)
    boots.create_pod(node, "new")
    until(node, "the pod to land", lambda: "nodeName" in boots.get(node, "pod", "new")["spec"])
    until(node, "GPUs to be offered", lambda: boots.allocatable(node) == 2)
    if "gate" in options:
        assert "nvidia_uvm" not in node.lab.kubectl("describe", "node", node.name)
    else:
        boots.await_condition(node, "False")
    assert not boots.is_cordoned(node)


@pytest.mark.exhaustive
def test_a_first_boot_needs_no_credentials_and_the_cause_follows_them(node):
    boots.configure(node, gate_timeout=15)
    node.write(FAULT, BROKEN_DRIVER)
    node.sh("systemctl stop kubelet && mv /etc/kubernetes/kubelet.conf /root/ && rm -r /var/lib/kubelet/device-plugins")
    node.lab.kubectl("cordon", node.name)
    boots.reset(node)
    until(node, "the gate to end", lambda: boots.unit(node, "gpunode-gate", "ActiveState") == "failed")
    assert boots.failed(boots.verdict(node)) == ["driver.loaded"]
    node.sh("mv /root/kubelet.conf /etc/kubernetes/ && systemctl start kubelet")
    boots.await_condition(node, "False")

    node.sh(f"rm {FAULT} && gpunode gate")
    boots.await_condition(node, "True")
    assert boots.is_cordoned(node), "the gate lifted an operator's cordon"


@pytest.mark.exhaustive
def test_the_gate_ends_on_time_when_nvidia_smi_hangs_and_removal_lifts_it(node):
    boots.configure(node, gate_timeout=30)
    node.sh("mv /usr/bin/nvidia-smi /root/ && printf '#!/bin/sh\\nsleep 900\\n' >/usr/bin/nvidia-smi")
    node.sh("chmod +x /usr/bin/nvidia-smi")
    boots.reset(node)
    boots.await_kubelet(node)
    assert boots.failed(boots.verdict(node))[0] == "driver.responds"
    assert boots.started_at(node, "kubelet") - boots.started_at(node, "gpunode-gate") < 30 + 20
    boots.await_condition(node, "False")
    boots.await_cordon(node)

    node.sh("mv /root/nvidia-smi /usr/bin/ && systemctl stop gpunode-recover")
    pids = node.pids()
    assert boots.configure(node, state="absent")["remaining"] == ""
    assert (boots.is_cordoned(node), boots.condition(node), node.pids()) == (False, {}, pids)
    assert node.sh(
        "find /etc /usr/local /run /var/lib/kubelet/device-plugins | grep -E 'gpunode(-(gate|watch|pub|rec|qua)|$)'"
    ) in (
        "/etc/gpunode\n/usr/local/lib/gpunode",
        "/etc/gpunode",
    )
    assert not boots.configure(node, state="absent")["changed"]


@pytest.mark.exhaustive
@pytest.mark.parametrize("kubelet", ["kubelet", "k3s-agent", "rke2-server"])
def test_block_kubelet_keeps_it_down_until_the_node_is_fit(node, kubelet):
    """k3s and RKE2 are stand-ins: only their units' names are real."""
    boots.configure(node, gate_policy="block_kubelet", gate_timeout=10)
    if kubelet != "kubelet":
        node.write(f"/etc/systemd/system/{kubelet}.service", "[Service]\nExecStart=sleep 3600\nRestart=always\n")
    node.write(FAULT, BROKEN_DRIVER)
    node.sh("systemctl stop kubelet && rmmod nvidia_uvm")
    start_over(node, kubelet)
    assert boots.failed(boots.verdict(node)) == ["driver.loaded"]
    assert node.host.run(f"systemctl start {kubelet}").failed
    assert boots.unit(node, kubelet, "MainPID") == "0"
    # While the gate waited, the condition said that it delays the kubelet.
    until(node, "the gate's last word", lambda: "keeps the kubelet down" in boots.condition(node).get("message", ""))
    assert boots.condition(node)["status"] == "False"

    node.sh(f"rm {FAULT}")
    until(node, f"{kubelet} to start", lambda: boots.unit(node, kubelet, "MainPID") != "0")
    assert kubelet == "kubelet" or boots.unit(node, "kubelet", "MainPID") == "0"


@pytest.mark.exhaustive
def test_installing_restarts_nothing_and_holds_only_a_kubelet_that_is_still_to_start(node):
    boots.configure(node, state="absent")
    node.sh("systemctl daemon-reload && journalctl --lines=1 --cursor-file=/tmp/cursor")
    pids = node.pids()
    boots.configure(node)
    assert node.pids() == pids
    assert "Reloading" not in node.sh("journalctl --output=cat --cursor-file=/tmp/cursor _PID=1")
    node.sh("systemctl daemon-reload && systemctl restart kubelet")
    assert boots.verdict(node)["findings"] == []

    boots.configure(node, state="absent")
    node.sh("systemctl stop kubelet && systemctl daemon-reload")
    boots.configure(node)
    node.sh("systemctl start kubelet")
    assert {finding["status"] for finding in boots.verdict(node)["findings"]} == {"ok"}
