"""The real heal playbook over simulated hosts."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from ansible_collections.gpunode.stack.plugins.plugin_utils._kube.names import PLUGIN_LABEL
from tests.integration.cluster.test_resume import NEW, OLD, PLUGINS
from tests.support import ansible_runs
from tests.support.ailing import Ailing
from tests.support.control_plane import GPU, eventually
from tests.support.kubelets import path_of
from tests.support.outage_watch import OutageWatch

ENVIRONMENT = {**PLUGINS, "PYTHONPATH": str(ansible_runs.ROOT)}


class Fleet:
    def __init__(self, plane, kubeconfig, directory):
        self._plane, self._kubeconfig, self._directory, self.hosts = plane, kubeconfig, directory, []

    def add(self, name, fault="", **sickness):
        self._plane.add_node(name, boot_id=f"{name}-boot", labels={PLUGIN_LABEL: "default"})
        node = Ailing.new(name, self._directory / name, self._plane.kubeconfig)
        node.sicken(fault, driver=OLD, staged=None, phase="", switches=0, **sickness)
        (self._directory / f"{name}.json").write_text(json.dumps(node.state))
        self.hosts.append(name)
        variables = {
            "ansible_connection": "simulated",
            "ansible_python_interpreter": "/usr/bin/python3",
            "simulated_state": f"{self._directory}/{{{{ inventory_hostname }}}}.json",
            "gpunode_kubeconfig": self._kubeconfig,
            "gpunode_report_dir": str(self._directory / "reports"),
        }
        inventory = {"all": {"hosts": dict.fromkeys(self.hosts), "vars": variables}}
        (self._directory / "inventory.yml").write_text(json.dumps(inventory))

    def node(self, name):
        return Ailing(json.loads((self._directory / f"{name}.json").read_text()))

    def command(self, *more, playbook="heal"):
        return ["ansible-playbook", f"gpunode.stack.{playbook}", f"--inventory={self._directory}/inventory.yml", *more]

    def run(self, *more, playbook="heal"):
        return ansible_runs.run(*self.command(*more, playbook=playbook), **ENVIRONMENT)

    def report(self, name="heal"):
        return {
            host["host"]: host for host in json.loads((self._directory / f"reports/{name}.json").read_text())["nodes"]
        }

    def versions(self):
        """It changes with any write to a Node, and with any to a Lease or an Event of ours."""
        events = [self._plane.events(name) for name in self.hosts]
        return (
            [self._plane.node(name)["metadata"]["resourceVersion"] for name in self.hosts],
            events,
            self._plane.leases(),
        )


@pytest.fixture
def fleet(plane, kubeconfig, tmp_path):
    return Fleet(plane, kubeconfig, tmp_path)


def test_the_same_command_finishes_a_run_that_was_killed_with_a_node_in_each_phase(plane, fleet, tmp_path):
    # A marker makes the host's step of that name hang once it is done.
    markers = {"reset": "make", "reboot": "boot", "validate": "node_check", "finish": "finish"}
    for name in ("drain", *markers):
        fleet.add(name, "xid", cured_by="reboot" if name == "reboot" else "reset")
    slow = plane.add_pod("slow", "drain", container=GPU, stop_seconds=900, terminationGracePeriodSeconds=900)
    hangs = [tmp_path / f"{name}.{step}" for name, step in markers.items()]
    for hang in hangs:
        hang.touch()
    options = ("-e", "gpunode_max_unavailable=5 gpunode_heal_max_sick=100% nvidia_driver_reboot_ok=true")

    with (tmp_path / "first.log").open("w") as log:
        environment = ansible_runs.environment(**ENVIRONMENT)
        first = subprocess.Popen(
            fleet.command(*options), stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment
        )

    def is_stuck():
        assert first.poll() is None, (tmp_path / "first.log").read_text()
        return all(hang.read_text() for hang in hangs) and "deletionTimestamp" in plane.pods()["slow"]["metadata"]

    try:
        eventually(is_stuck, "each node to be in its phase", timeout=300)
    finally:
        first.kill()
        first.wait()
        for hang in hangs:
            hang.unlink()
    assert plane.cordoned() == set(fleet.hosts) - {"finish"} and plane.leases()
    plane.api.text("DELETE", path_of(slow), {"gracePeriodSeconds": 0})

    fleet.run(*options).succeeded()
    made = {name: fleet.node(name).state["made"] for name in fleet.hosts}
    assert made == {**{name: ["reset"] for name in fleet.hosts}, "reboot": ["reset", "reboot"]}
    assert not (plane.cordoned() or plane.leases() or any(fleet.node(name).is_locked for name in fleet.hosts))
    assert {plane.node(name)["metadata"]["labels"][PLUGIN_LABEL] for name in fleet.hosts} == {"default"}
    history = [(made["remedy"], made["result"]) for made in fleet.report()["reboot"]["remedies"]]
    assert history == [("reset", "failed"), ("reboot", "helped")]


def test_with_half_the_fleet_sick_the_breaker_trips_although_the_limit_hides_one(fleet):
    for name, fault in {"a": "xid", "b": "xid", "c": "", "d": ""}.items():
        fleet.add(name, fault)
    before = fleet.versions()
    run = fleet.run("--limit=a,c").failed_with("The breaker has tripped: 2 of 4 GPU Nodes look sick (a, b)")
    assert (run.total("changed"), fleet.versions(), fleet.node("a").tries) == (1, before, [])
    assert {name: host["heal"]["outcome"] for name, host in fleet.report().items()} == {"a": "halted", "c": "unchanged"}


def test_a_pod_that_cannot_end_blocks_no_remedy_and_each_look_has_the_gpu_count(plane, fleet):
    fleet.add("only", "xid", cured_by="reboot")
    plane.add_pod("stuck", "only", container=GPU, finalizers=["example.com/never"], terminationGracePeriodSeconds=1)
    run = fleet.run("-e", "gpunode_drain_timeout=10 nvidia_driver_reboot_ok=true gpunode_gpu_count=8").succeeded()
    assert (run.summary[0], "heal: 1 done, 0 in work, 0 left" in run.output) == ("heal on 1 host: 1 healed", True)
    state = fleet.node("only").state
    assert (state["made"], set(state["gpu_counts"]), plane.cordoned()) == (["reset", "reboot"], {8}, set())


@pytest.mark.exhaustive
def test_check_mode_prints_the_plan_and_one_node_is_healed_and_then_left_alone(plane, fleet):
    fleet.add("only", "xid")
    plane.add_pod("training", "only", container=GPU)
    before = fleet.versions()
    plan = fleet.run("--check").succeeded().output
    assert "reset, because a GPU had a fatal Xid" in plan and "pods that would go: default/training" in plan
    assert (fleet.versions(), fleet.report("heal_plan")["only"]["heal"]["outcome"]) == (before, "planned")
    fleet.run().succeeded()
    after = fleet.versions()
    assert (fleet.run().succeeded().total("changed"), fleet.versions()) == (0, after)
    assert fleet.node("only").state["made"] == ["reset"]


@pytest.mark.exhaustive
def test_heal_beside_an_upgrade_stays_within_one_budget(plane, fleet):
    for number in range(8):
        fleet.add(f"n{number}", "xid" if number > 5 else "")
        plane.add_pod(f"p{number}", f"n{number}", container=GPU, stop_seconds=5)
    # It keeps a node of the upgrade down for all of the healing, however slowly that starts.
    slow = plane.add_pod("slow", "n3", container=GPU, stop_seconds=900, terminationGracePeriodSeconds=900)
    budget = ("-e", f"gpunode_max_unavailable=2 nvidia_driver_version={NEW}")
    with OutageWatch(plane) as watch, ThreadPoolExecutor() as pool:
        upgrade = pool.submit(fleet.run, *budget, "--limit=!n6,!n7", playbook="upgrade")
        try:
            eventually(lambda: "n3" in watch.down, "the upgrade to drain n3", timeout=300)
            healing = fleet.run(*budget).succeeded()
        finally:
            plane.api.text("DELETE", path_of(slow), {"gracePeriodSeconds": 0})
        upgrade.result().succeeded()
    assert watch.most == 2 and "n7: slot taken" in healing.output
    assert any(down & {"n6", "n7"} and down - {"n6", "n7"} for down in watch.history), "they never overlapped"
    ends = [(fleet.node(name).state["driver"], fleet.node(name).state["made"]) for name in fleet.hosts]
    assert ends == [(NEW, [])] * 6 + [(OLD, ["reset"])] * 2
    assert not plane.cordoned() and not plane.leases()


@pytest.mark.exhaustive
def test_a_node_that_waits_for_replacement_keeps_no_other_from_being_healed(plane, fleet):
    fleet.add("worn", "worn")
    options = ("-e", "gpunode_slot_timeout=2")
    fleet.run(*options).failed_with("awaits replacement")
    fleet.add("later", "xid")
    fleet.run(*options).failed_with("awaits replacement")
    assert (fleet.node("later").tries, fleet.node("worn").tries) == ([("reset", "helped")], [("replace", "asked")])
    assert plane.cordoned() == {"worn"} and not plane.leases()
