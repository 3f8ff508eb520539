"""The real upgrade playbook over simulated hosts, with fewer forks than hosts."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from ansible_collections.gpunode.stack.plugins.plugin_utils._kube.names import PLUGIN_LABEL
from tests.support import ansible_runs
from tests.support.control_plane import GPU, eventually
from tests.support.kubelets import path_of
from tests.support.outage_watch import OutageWatch

OLD, NEW = "570.1.1", "580.2.2"
HOSTS = [f"gpu{number:02}" for number in range(20)]
PLUGINS = {"ANSIBLE_CONNECTION_PLUGINS": str(ansible_runs.ROOT / "tests/support/connection")}


def node_of(host):
    return host.replace("gpu", "worker-")


class Fleet:
    def __init__(self, plane, kubeconfig, directory):
        self._kubeconfig, self.directory = kubeconfig, directory
        for host in HOSTS:
            plane.add_node(node_of(host), boot_id=f"boot-{host}", labels={PLUGIN_LABEL: "default"})
            identity = {"hostname": host, "boot_id": f"boot-{host}", "system_uuid": ""}
            state = {"identity": identity, "driver": OLD, "staged": None, "phase": "", "switches": 0}
            (directory / f"{host}.json").write_text(json.dumps(state))
        self.list_hosts(HOSTS)

    def list_hosts(self, hosts):
        variables = {
            "ansible_connection": "simulated",
            "ansible_python_interpreter": "/usr/bin/python3",
            "simulated_state": f"{self.directory}/{{{{ inventory_hostname }}}}.json",
        }
        inventory = {"all": {"hosts": dict.fromkeys(hosts), "vars": variables}}
        (self.directory / "inventory.yml").write_text(json.dumps(inventory))

    def command(self, *more):
        variables = f"nvidia_driver_version={NEW} gpunode_max_unavailable=20% gpunode_kubeconfig={self._kubeconfig}"
        inventory = f"--inventory={self.directory / 'inventory.yml'}"
        return ["ansible-playbook", "gpunode.stack.upgrade", inventory, "--forks=3", "-e", variables, *more]

    def assert_each_was_upgraded_once(self):
        states = {host: json.loads((self.directory / f"{host}.json").read_text()) for host in HOSTS}
        ends = {host: (state["driver"], state["phase"], state["switches"]) for host, state in states.items()}
        assert ends == dict.fromkeys(HOSTS, (NEW, "", 1))


@pytest.fixture
def fleet(plane, kubeconfig, tmp_path):
    return Fleet(plane, kubeconfig, tmp_path)


def test_the_same_command_finishes_a_run_that_was_killed_with_three_nodes_in_three_phases(plane, fleet, tmp_path):
    plane.patch_node("worker-10", spec={"unschedulable": True})
    slow = plane.add_pod("slow", "worker-03", container=GPU, stop_seconds=900, terminationGracePeriodSeconds=900)
    plane.add_pod("quick", "worker-15", container=GPU)
    hangs = [tmp_path / "gpu04.switch", tmp_path / "gpu05.node_check"]
    for hang in hangs:
        hang.touch()

    with OutageWatch(plane) as watch, (tmp_path / "first.log").open("w") as log:
        first = subprocess.Popen(
            fleet.command(), stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=ansible_runs.environment(**PLUGINS)
        )

        def is_stuck():
            assert first.poll() is None, (tmp_path / "first.log").read_text()
            return all(hang.read_text() for hang in hangs) and "deletionTimestamp" in plane.pods()["slow"]["metadata"]

        try:
            eventually(is_stuck, "three nodes to be under way", timeout=600)
        finally:
            first.kill()  # its workers live on, as they do when an operator kills it
            first.wait()
            for hang in hangs:
                hang.unlink()
        assert plane.cordoned() == {"worker-03", "worker-04", "worker-05", "worker-10"} and plane.leases()
        plane.api.text("DELETE", path_of(slow), {"gracePeriodSeconds": 0})

        # The whole budget is with the three, and every fork would go to a host that waits for it.
        fleet.list_hosts(reversed(HOSTS))
        second = ansible_runs.run(*fleet.command(), **PLUGINS).succeeded()

    assert second.output.count("slot taken over from") == 3
    assert " to go\n" in second.output and " done, 0 in work, 0 left\n" in second.output, second.output
    fleet.assert_each_was_upgraded_once()
    assert watch.most == 4
    assert [watch.outages(node_of(host)) for host in HOSTS] == [1] * len(HOSTS)
    assert plane.cordoned() == {"worker-10"} and not plane.leases() and not plane.pods()
    assert {plane.node(node_of(host))["metadata"]["labels"][PLUGIN_LABEL] for host in HOSTS} == {"default"}


def test_closing_a_node_shows_nothing_of_its_toolkits_config(fleet, tmp_path):
    path = tmp_path / "gpu00.json"
    config = '[nvidia-container-cli]\nenvironment = ["LICENCE=Hush"]\n'
    path.write_text(json.dumps({**json.loads(path.read_text()), "toolkit_config": config}))
    fleet.list_hosts(["gpu00"])
    run = ansible_runs.run(*fleet.command("-vvv", "--diff"), **PLUGINS).succeeded()
    state = json.loads(path.read_text())
    assert config in [file["before"] for file in state["drafted"]["files"]]
    assert "Hush" not in run.output + state["logged"]


@pytest.mark.exhaustive
@pytest.mark.parametrize("sliced", [True, False], ids=["two slices of a job", "two operators"])
def test_two_playbooks_at_once_share_the_budget_and_the_canary(plane, fleet, sliced):
    slices = [("-e", "awx_workflow_job_id=7", f"--limit={','.join(HOSTS[start::2])}") for start in (0, 1)]
    for host in HOSTS:
        plane.add_pod(host, node_of(host), container=GPU, stop_seconds=3)
    with OutageWatch(plane) as watch, ThreadPoolExecutor() as pool:
        runs = pool.map(lambda more: ansible_runs.run(*fleet.command(*more), **PLUGINS), slices if sliced else [(), ()])
        output = "".join(run.succeeded().output for run in runs)
    fleet.assert_each_was_upgraded_once()
    assert watch.most <= 4 and watch.history[1] == set()
    assert output.count("slot taken as a canary") == 1
    assert not plane.cordoned() and not plane.leases()
