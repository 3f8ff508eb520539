"""What a drain and a roll say when the API server fails them halfway, or their Node is deleted."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._stack.upgrade.replies import Progress
from ansible_collections.gpunode.stack.plugins.plugin_utils._budget import rollout
from ansible_collections.gpunode.stack.plugins.plugin_utils._drain import drain
from ansible_collections.gpunode.stack.plugins.plugin_utils._kube import cordons, nodes
from ansible_collections.gpunode.stack.plugins.plugin_utils._kube.api import Api
from ansible_collections.gpunode.stack.plugins.plugin_utils._maintenance.host import Host
from ansible_collections.gpunode.stack.plugins.plugin_utils._maintenance.roll import Roll
from ansible_collections.gpunode.stack.plugins.plugin_utils._maintenance.upgrade import Upgrade
from ansible_collections.gpunode.stack.plugins.plugin_utils._maintenance.visit import Visit
from tests.integration.cluster.test_drain import node_drain
from tests.integration.cluster.test_roll import RELOAD, SETTINGS, Script
from tests.integration.cluster.test_upgrade_plan import DRIVER, Fleet
from tests.support.control_plane import GPU, eventually
from tests.support.faulty_front import faulty_front
from tests.support.scripted_hosts import scripted_hosts

OLD, NEW = "580 (open)", "595 (open)"
DELETED = "Node n was deleted from the cluster meanwhile. Take its host out of the inventory, or join it again."


def evicts(request):
    return "/eviction" in request and "dryRun" not in request


def begins_validation(request):
    return "/leases/" in request and "validate" in request


def cordons_it(request):
    return '"unschedulable": true' in request


def uncordons_it(request):
    return '"unschedulable": null' in request


@pytest.fixture
def front(plane, kubeconfig, tmp_path, monkeypatch):
    monkeypatch.setattr(f"{drain.PodView.__module__}._FIRST_PAUSE", 0.2)
    plane.add_node("n")
    with faulty_front(plane.cluster, tmp_path) as front:
        yield front


def member(front):
    return nodes.named(Api(front.kubeconfig, None), "n")


class Machine(Script):
    """Its driver follows its switch."""

    def call(self, operation, **arguments):
        reply = super().call(operation, **arguments)
        reply["survey"]["versions"] = self._versions()
        return reply

    def check(self, **options):
        return {**super().check(**options), "versions": self._versions()}

    def _versions(self):
        return {"driver": NEW if "switch" in self.operations else OLD}


def roll(plane, front, replies=None):
    """As the canary, whose failure halts the rollout."""
    target = member(front)
    budget = rollout.Rollout(target.api, rollout.Settings(target="595", host="h"))
    machine = Machine(plane, replace(RELOAD, changes={"driver": {"from": OLD, "to": NEW}}), replies or {})
    visit = Visit(Host("h", machine, timeout=1), target, budget, SETTINGS, print)
    return Roll(visit, Upgrade(visit)).run(), visit.check["versions"]["driver"], machine.operations, budget


def test_a_silent_watch_does_not_hide_that_pods_have_gone(plane, front):
    plane.add_pod("web", "n", stop_seconds=1)
    assert drain.run(member(front), drain.Options(timeout=60)).pods == ["default/web"]
    assert plane.cordoned() == {"n"}


@pytest.mark.parametrize("labels", [{}, {"kind": "training"}])
def test_a_list_has_the_last_word_at_the_deadline(plane, front, monkeypatch, labels):
    monkeypatch.setattr(f"{drain.PodView.__module__}._FIRST_PAUSE", 3600)
    plane.add_pod("web", "n", labels=labels, stop_seconds=300)

    monkeypatch.setattr(drain, "_PROGRESS_SECONDS", 0)

    def end_it(_):
        if plane.pods():
            plane.api.text("DELETE", "/api/v1/namespaces/default/pods/web", {"gracePeriodSeconds": 0})

    report = drain.run(member(front), drain.Options(timeout=1, wait_for=["kind=training"], wait_timeout=1), end_it)
    assert (report.waited_for if labels else report.pods) == ["default/web"]


def test_a_refused_watch_is_named_while_it_waits(plane, front, monkeypatch):
    monkeypatch.setattr(drain, "_PROGRESS_SECONDS", 0)
    plane.add_pod("web", "n", stop_seconds=300)
    front.watch_status, lines = 401, []
    with ThreadPoolExecutor() as pool:
        draining = pool.submit(drain.run, member(front), drain.Options(timeout=60), lines.append)
        eventually(lambda: any("(401)" in line and "default/web" in line for line in lines), "the watch's error")
        plane.api.text("DELETE", "/api/v1/namespaces/default/pods/web", {"gracePeriodSeconds": 0})
    assert not draining.result().blockers


def test_a_cordon_whose_reply_is_lost_counts_once_it_is_seen(plane, front):
    front.lose_reply_to = lambda request: request.startswith("PATCH")
    target = member(front)
    assert cordons.cordon(target, "drain") and plane.cordoned()
    assert cordons.uncordon(target, "drain") and not plane.cordoned()


def test_a_cordon_that_cannot_be_confirmed_is_not_denied(plane, front):
    front.lose_reply_to = front.expire_after = cordons_it
    node_drain(name="n", kubeconfig=front.kubeconfig).failed_with(
        "Node n may be cordoned", '"cordoned": true', '"changed": true'
    )
    assert plane.cordoned() == {"n"}


def test_a_drain_that_loses_the_api_names_its_pods_and_its_cordon(plane, front):
    plane.add_pod("web", "n")
    front.expire_after = evicts
    with pytest.raises(drain.DrainError, match=r"\(401\).*stays cordoned") as raised:
        drain.run(member(front), drain.Options())
    assert raised.value.report.pods == ["default/web"]


@pytest.mark.parametrize(
    ("fault", "phase", "cordoned", "driver", "said"),
    [
        ({"expire_after": evicts}, "drain", True, OLD, "stays cordoned"),
        ({"expire_at": begins_validation}, "validate", True, NEW, "stays cordoned"),
        ({"expire_at": uncordons_it}, "uncordon", True, NEW, "stays cordoned"),
        ({"expire_after": uncordons_it}, "finish", False, NEW, "is not cordoned"),
        ({"expire_after": cordons_it, "lose_reply_to": cordons_it}, "drain", True, OLD, "may be cordoned"),
    ],
)
def test_a_roll_that_loses_the_api_tells_the_cordon_and_the_driver(plane, front, fault, phase, cordoned, driver, said):
    plane.add_pod("training", "n", container=GPU)
    vars(front).update(fault)
    result, reported, operations, _ = roll(plane, front)
    assert (result.outcome, result.phase, result.cordoned, reported) == ("failed", phase, cordoned, driver)
    assert bool(plane.cordoned()) == cordoned and "revert" not in operations
    assert result.pods == ([] if "lose_reply_to" in fault else ["default/training"])
    assert "(401)" in result.message and driver in result.message
    assert (f"Node n {said}" in result.message, result.message.count("cordoned")) == (True, 1)


def test_a_slot_that_cannot_be_freed_does_not_hide_the_new_driver(plane, front):
    result, driver, *_ = roll(plane, front, {"finish kept": [lambda: setattr(front, "is_expired", True) or Progress()]})
    assert (result.outcome, result.cordoned, driver) == ("failed", False, NEW)
    assert "slot was not freed" in result.message


@pytest.mark.exhaustive
def test_the_report_of_a_run_that_lost_the_api_has_the_cordon(plane, front, tmp_path):
    front.expire_at = uncordons_it
    with scripted_hosts(tmp_path) as hosts:
        fleet = Fleet(hosts, plane, front.kubeconfig)
        fleet.add("one", **DRIVER)
        plane.add_pod("training", "node-one", container=GPU)
        fleet.upgrade().failed_with("Node node-one stays cordoned", "1 Node cordoned: node-one")
    (node,) = json.loads((tmp_path / "report/upgrade.json").read_text())["nodes"]
    told = [node["upgrade"][key] for key in ("outcome", "phase", "cordoned", "pods")]
    assert (told, node["versions"]["driver"]) == (
        ["failed", "uncordon", True, ["default/training"]],
        "580.95.05 (open)",
    )


def delete_node_at_eviction(plane, front):
    front.expire_after = lambda request: evicts(request) and not plane.api.text("DELETE", "/api/v1/nodes/n")


def test_a_deleted_node_is_not_called_cordoned(plane, front):
    plane.add_pod("web", "n")
    delete_node_at_eviction(plane, front)
    run = node_drain(name="n", kubeconfig=front.kubeconfig).failed_with("was deleted", '"cordoned": false')
    assert "404" not in run.output and "stays cordoned" not in run.output


@pytest.mark.parametrize("stop_seconds", [0, 300])
def test_a_node_that_is_deleted_in_its_drain_halts_nothing(plane, front, stop_seconds):
    plane.add_pod("training", "n", container=GPU, stop_seconds=stop_seconds)
    delete_node_at_eviction(plane, front)
    result, _, operations, budget = roll(plane, front)
    assert (result.outcome, result.cordoned, operations) == ("skipped", False, ["stage", "preflight"])
    assert result.message == f"{DELETED} Its driver is unchanged: {OLD}."
    assert not budget.finish()["halted"]


def test_a_node_that_is_deleted_after_its_switch_is_a_failure_and_is_not_rolled_back(plane, front):
    def delete():
        plane.api.text("DELETE", "/api/v1/nodes/n")
        return Progress()

    result, _, operations, _ = roll(plane, front, {"switch": [delete]})
    assert (result.outcome, "revert" in operations) == ("failed", False)
    assert result.message == f"{DELETED} It now runs driver {NEW}."
