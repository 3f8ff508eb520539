"""With no variable set, a real Prometheus learns what a pod does with its GPU."""

import contextlib

import pytest

from tests.lab.daemon import Daemon
from tests.lab.host import LabError
from tests.support import boots, prometheus
from tests.support.ansible_runs import playbook
from tests.support.pods import start_gpu_pod

FILE = "/var/lib/gpunode/metrics/gpunode-gpus.prom"
STATE = f"cat {FILE}; systemctl status gpunode-metrics --lines=20; ls -l /proc/$(pgrep -xf 'sleep 3600')/fd; true"


@contextlib.contextmanager
def scraping(node, directory):
    """Through SSH, since the port is on the node's loopback."""
    tunnel, port = Daemon(directory, "tunnel"), prometheus.free_port()
    tunnel.start(*node.vm.ssh_command("-S", "none", "-N", "-L", f"127.0.0.1:{port}:127.0.0.1:19400"))
    try:
        with prometheus.scraping(directory, port) as server:
            yield server
    except LabError as error:
        raise AssertionError(f"{error}\n{tunnel.log.read_text()}\n{node.sh(STATE)}") from None
    finally:
        tunnel.kill()


def test_a_query_by_a_pods_name_gives_the_use_of_its_gpu(node, tmp_path):
    with scraping(node, tmp_path) as server:
        # The stand-in's GPU is at full load while a process has it open.
        work = "nvidia-smi -L; set -- /dev/nvidia[0-9]; exec sleep 3600 <$1"
        start_gpu_pod(node.lab, "trainer", work, until="Running")
        ((labels, _),) = server.await_answer('DCGM_FI_DEV_GPU_UTIL{pod="trainer"} == 100')
        assert (labels["namespace"], labels["container"], labels["hostname"]) == ("default", "main", node.name)
        assert labels["UUID"] in node.lab.kubectl("logs", "trainer")
        for name in prometheus.PLOTTED:
            assert len(server.await_answer(f"DCGM_FI_DEV_{name}")) == 2, node.sh(STATE)
        server.await_answer("gpunode_healthy == 1")
    assert 'pod="trainer"' in node.sh(f"cat {FILE}")

    node.sh("systemctl stop gpunode-contain")
    boots.until(node, "the sampler to end with it", lambda: not node.host.file(FILE).exists, timeout=30)
    node.sh("systemctl start gpunode-contain")
    assert boots.unit(node, "gpunode-metrics", "ActiveState") in ("active", "activating"), node.sh(STATE)


@pytest.mark.exhaustive
def test_dcgm_adds_the_profiling_fields_follows_the_driver_and_is_removed(node):
    def await_profile(driver):
        found = f"grep 'PROF_PIPE_TENSOR_ACTIVE.*{driver}' {FILE} || true"
        boots.until(node, f"the profiling fields of driver {driver}", lambda: node.sh(found))

    node.bootstrap(k8s_gpu_stack_dcgm=True).succeeded()
    await_profile("580.95.05")
    moved = {"nvidia_driver_version": "595.71.05", "k8s_gpu_stack_dcgm": True}
    playbook("gpunode.stack.upgrade", node.lab.inventory, **moved).succeeded()
    assert node.host.service("nvidia-dcgm").is_running
    await_profile("595.71.05")
    playbook("gpunode.stack.remove", node.lab.inventory).succeeded()
    assert node.sh("find /etc /usr/bin /var/lib/gpunode -name '*dcgm*' -o -name '*.prom' 2>/dev/null; true") == ""
    assert "nvidia" not in node.modules()
