"""A fault after the boot, with the real kernel log, scheduler and kubelet."""

import pytest

from tests.support import boots
from tests.support.boots import until
from tests.support.containment import (
    FATAL,
    GPU,
    REMAP,
    RESET,
    UNIT,
    XID,
    events,
    registered,
    restart_plugin,
    seconds_until,
)
from tests.support.faults import log_in_kernel

METRICS = "/var/lib/gpunode/metrics/gpunode.prom"


def placed(node):
    return [pod for pod in boots.get(node, "pods")["items"] if "nodeName" in pod["spec"]]


def test_after_a_fatal_xid_only_the_other_gpu_gets_pods_and_none_once_the_plugin_has_forgotten(node):
    log_in_kernel(node, f"{XID}13, pid=8, name=python, Graphics Exception")
    sound = node.sh("nvidia-smi -L | grep '^GPU 0' | grep -o 'GPU-[0-9a-f-]*'")
    assert (boots.is_cordoned(node), events(node), len(registered(node))) == (False, [], 2)

    assert seconds_until(node, FATAL, cordoned=True) < 10
    for name in ("first", "second"):
        boots.create_pod(node, name)
    assert boots.await_condition(node, "False")["reason"] == "DriverXidFailed"
    assert f'gpunode_gpu_health{{gpu="{GPU}",status="fail"}} 1' in node.sh(f"cat {METRICS}")

    until(node, "a pod on the other GPU", lambda: boots.running_pods(node))
    running = boots.running_pods(node)
    assert (boots.is_cordoned(node), registered(node), len(placed(node))) == (False, [sound], 1)

    restart_plugin(node)
    assert (boots.is_cordoned(node), len(placed(node)), boots.running_pods(node)) == (True, 1, running)

    seconds_until(node, RESET, cordoned=False)
    until(node, "the second pod to land", lambda: len(placed(node)) == 2)
    boots.await_condition(node, "True")
    assert events(node) == ["Cordoned", "GPUUnhealthy", "Uncordoned", "Cordoned", "Uncordoned", "GPUHealthy"]
    assert boots.rejected_pods(node) == []


@pytest.mark.exhaustive
def test_running_pods_stay_and_the_cordon_is_back_when_the_service_stops_or_the_kubelet_restarts(node):
    boots.create_pod(node, "old")
    until(node, "the GPU pod", lambda: boots.running_pods(node))
    running = boots.running_pods(node)
    seconds_until(node, FATAL, cordoned=True)
    until(node, "the cordon to be lifted", lambda: not boots.is_cordoned(node))

    node.sh(f"systemctl stop {UNIT}")
    assert boots.is_cordoned(node)
    node.sh(f"systemctl start {UNIT}")
    until(node, "the cordon to be lifted again", lambda: not boots.is_cordoned(node))

    node.sh("systemctl restart kubelet")
    until(node, "both GPUs", lambda: len(registered(node)) == boots.allocatable(node) == 2)
    assert (boots.is_cordoned(node), boots.running_pods(node)) == (True, running)


@pytest.mark.exhaustive
def test_an_nvidia_smi_that_hangs_delays_nothing_and_a_reboot_ends_the_fault(node):
    node.sh("printf '#!/bin/sh\\necho >>/tmp/asked\\nexec sleep 900\\n' >/root/hang && chmod +x /root/hang")
    node.sh("systemctl stop gpunode-metrics")  # its calls would count too
    node.sh("mount --bind /root/hang /usr/bin/nvidia-smi")
    log_in_kernel(node, REMAP)
    until(node, "a look", lambda: node.host.file("/tmp/asked").exists, timeout=30)
    assert node.host.run("gpunode check --timeout 10").rc == 2
    assert seconds_until(node, FATAL, cordoned=True) < 10
    assert node.sh("wc -l </tmp/asked") == "1"
    assert "/dev/nvidia" not in node.sh(f"ls -l /proc/{boots.unit(node, UNIT, 'MainPID')}/fd")

    node.lab.reboot()
    until(node, "the cordon to be lifted", lambda: len(events(node)) == 4)
    assert (boots.is_cordoned(node), events(node)[2:]) == (False, ["Uncordoned", "GPUHealthy"])


@pytest.mark.exhaustive
def test_the_cordon_ends_with_the_setting_that_made_it(node):
    seconds_until(node, FATAL, cordoned=True)
    restart_plugin(node)
    for contain in (False, True):
        boots.configure(node, contain=contain)
        until(node, "the new setting to apply", lambda contain=contain: boots.is_cordoned(node) == contain)
    assert boots.configure(node, state="absent")["remaining"] == ""
    assert (boots.is_cordoned(node), boots.unit(node, UNIT, "MainPID")) == (False, "0")
    assert not node.host.file("/var/lib/gpunode/health.json").exists
