"""MPS and IMEX on one node, from their bootstrap through an upgrade and a reboot to their removal."""

import pytest

from tests.support import hardware
from tests.support.ansible_runs import playbook
from tests.support.node import statuses
from tests.support.upgrades import NEW, await_workload, loaded_driver, pod_spec, start_workload

PEERS = ["127.0.0.1", "127.0.0.2"]  # the second stands for a node that is down
WANTED = {
    "k8s_gpu_stack_device_plugin_mps": {"nvidia.com/gpu": 4},
    "nvidia_driver_imex": "service",
    "nvidia_driver_imex_peers": PEERS,
}
CHANNEL = "/dev/nvidia-caps-imex-channels/channel0"
SHM = "/run/nvidia/mps/shm"
CLIENT = (
    f'test -S "$CUDA_MPS_PIPE_DIRECTORY/control" && true <{CHANNEL} && '
    "nvidia-smi --query-gpu=driver_version --format=csv,noheader >/dev/shm/client && exec sleep 86400 </dev/nvidiactl"
)
UNITS = "gpunode-mps gpunode-imex nvidia-imex"
OURS = r"find /etc /usr/local/lib /run/nvidia /dev/nvidia* \( -name '*mps*' -o -path '*imex*' \) ! -type d || true"


def ask(node, order):
    return node.sh(
        f"echo {order} | CUDA_MPS_PIPE_DIRECTORY=/run/nvidia/mps/nvidia.com/gpu/pipe nvidia-cuda-mps-control"
    )


def state(node):
    logs = " ".join(f"--unit={unit}" for unit in UNITS.split())
    shown = node.sh(
        f"systemctl status --lines=0 {UNITS}; journalctl --boot --lines=40 {logs}; ls -l {SHM} {CHANNEL}; true"
    )
    return f"{shown}\n{node.lab.kubectl('get', 'pods', '-A')}"


def assert_serving(node, driver):
    await_workload(node.lab, "Deployment", "serving")
    assert node.sh("systemctl is-active gpunode-mps nvidia-imex || true").split() == ["active"] * 2, state(node)
    assert set(node.sh("nvidia-smi --query-gpu=compute_mode --format=csv,noheader").split()) == {"Exclusive_Process"}
    assert ask(node, "get_default_active_thread_percentage") == "25.0"
    assert ask(node, "get_default_device_pinned_mem_limit 0") == "19G"
    # The pod writes its driver into the daemon's shared memory, once it has found the pipe and the channel.
    wait = f"for _ in $(seq 100); do grep -qsx {driver} {SHM}/client && break; sleep 1; done"
    assert node.sh(f"{wait}; cat {SHM}/client || true") == driver, state(node)


@pytest.mark.exhaustive
def test_they_are_bootstrapped_upgraded_and_removed_together(node, upgrades):
    lab, before = node.lab, set(node.sh(OURS).split())
    found = statuses(node.bootstrap(**WANTED).succeeded())
    assert (found["driver.mps"], found["driver.imex"], found["gpu.compute"]) == ("ok", "WARN", "ok"), state(node)
    assert node.sh("cat /etc/nvidia-imex/nodes_config.cfg").split() == PEERS
    lab.kubectl("rollout", "status", "-n", "kube-system", "daemonset/gpunode-device-plugin-default", "--timeout=200s")
    start_workload(lab, "Deployment", "serving", pod_spec(CLIENT), replicas=1)
    assert_serving(node, loaded_driver(node))

    ask(node, "start_server -uid 0")  # a server keeps the driver open after its last client
    upgrades.run(nvidia_driver_version="595", gpunode_rollout_topology="nvidia.com/gpu.clique", **WANTED).succeeded()
    assert (upgrades.outcomes(), upgrades.leftovers()) == ({node.name: ("upgraded", "reload")}, [])
    assert node.sh("dpkg-query -Wf '${Version}' nvidia-imex") == f"{NEW}-1"
    assert_serving(node, NEW)

    lab.kubectl("delete", "deployment/serving", "--cascade=foreground", "--timeout=100s")
    lab.reboot()
    hardware.settle(node)
    started = node.sh("systemctl show --value --property=ActiveEnterTimestampMonotonic gpunode-mps kubelet").split()
    assert 0 < int(started[0]) < int(started[1]), state(node)
    found = statuses(node.validate().succeeded())
    assert (found["driver.mps"], found["driver.imex"], found["plugin.registered"]) == ("ok", "WARN", "ok"), state(node)

    ask(node, "start_server -uid 0")
    playbook("gpunode.stack.remove", lab.inventory).succeeded()
    left = set(node.sh(OURS).split()) - before - {"/etc/nvidia-imex/config.cfg"}  # the package's, if it is not purged
    assert (left, "nvidia" in node.modules()) == (set(), False), state(node)
    assert node.sh("ls /run/lab-exclusive-* /run/nvidia/mps 2>/dev/null || true") == "", state(node)
