"""One node's roll against a real API server. The node's answers are scripted."""

import time
from dataclasses import asdict, replace

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.module_utils._base.findings import Finding
from ansible_collections.gpunode.stack.plugins.module_utils._stack.upgrade.replies import Progress, Survey
from ansible_collections.gpunode.stack.plugins.plugin_utils._budget import rollout
from ansible_collections.gpunode.stack.plugins.plugin_utils._components.device_plugin import device_plugin
from ansible_collections.gpunode.stack.plugins.plugin_utils._drain import drain
from ansible_collections.gpunode.stack.plugins.plugin_utils._kube import cordons, nodes
from ansible_collections.gpunode.stack.plugins.plugin_utils._kube.transport import Transport
from ansible_collections.gpunode.stack.plugins.plugin_utils._maintenance.host import DisconnectedError, Host
from ansible_collections.gpunode.stack.plugins.plugin_utils._maintenance.roll import Roll
from ansible_collections.gpunode.stack.plugins.plugin_utils._maintenance.settings import Settings
from ansible_collections.gpunode.stack.plugins.plugin_utils._maintenance.upgrade import Upgrade
from ansible_collections.gpunode.stack.plugins.plugin_utils._maintenance.visit import Visit
from tests.support.control_plane import GPU

RELOAD = Survey({}, {"driver": {"from": "580", "to": "595"}}, "reload", "driver")
SETTINGS = Settings(drain.Options(owner="upgrade", pods="gpu", timeout=20, uncordon_on_failure=False), "kube-system")
HELD = Progress(needs="reboot", why="the GPUs are in use by late (pid 7)")
UNFIT = [Finding("fail", "", "no GPU", "", "plugin.registered")]
STARTING = [Finding("fail", "", "containerd does not answer", "", "runtime.live")]
MISMATCH = [Finding("fail", "", "library and module versions differ", "", "driver.versions")]
BROKEN = GpuNodeError("Could not load nvidia")


class Script:
    """Each operation has its replies in turn, and then succeeds. `calls` notes what the cluster was like at each."""

    def __init__(self, plane, survey, replies):
        self._plane, self._survey, self._replies, self.calls = plane, survey, replies, []
        self.answers = True

    def _next(self, operation, default):
        self.calls.append((operation, bool(self._plane.cordoned()), sorted(self._plane.pods())))
        reply = (self._replies.get(operation) or [default]).pop(0)
        reply = reply() if callable(reply) else reply
        if isinstance(reply, Exception):
            raise reply
        return reply

    def call(self, operation, ending="", **_):
        reply = self._next(
            f"{operation} {ending}".strip(), self._survey if operation in ("stage", "plan") else Progress()
        )
        return {"survey": asdict(reply), "progress": asdict(reply)}

    def check(self, *, probe=True, probe_required=False, **_):
        failures = self._next("probe" if probe_required else "check" if probe else "preflight", [])
        findings = list(map(asdict, failures))
        return {"fit": not failures, "summary": "not fit: no GPU", "findings": findings, "versions": {"os": "any"}}

    def boot_id(self):
        return "new" if self.answers else None

    @property
    def operations(self):
        return [operation for operation, *_ in self.calls]


@pytest.fixture
def roll(plane, api):
    plane.add_node("n", labels={"exporter": "true"})
    plane.add_pod("training", "n", container=GPU)
    plane.add_pod("web", "n")
    budget = rollout.Rollout(api, rollout.Settings(target="595", canary=0, max_failures=9, host="h"))

    def run(survey=RELOAD, replies=None, answers=True, **settings):
        script = Script(plane, survey, replies or {})
        script.answers = answers
        visit = Visit(Host("h", script, timeout=1), nodes.named(api, "n"), budget, replace(SETTINGS, **settings), print)
        return Roll(visit, Upgrade(visit)).run(), script

    run.budget = budget
    return run


def test_a_reload_takes_gpu_pods_only_and_is_validated_under_the_cordon(roll, plane):
    result, script = roll()
    assert (result.outcome, result.method, result.pods) == ("upgraded", "reload", ["default/training"])
    assert script.calls[2:] == [("switch", True, ["web"]), ("probe", True, ["web"]), ("finish kept", False, ["web"])]


def test_a_token_that_has_run_low_by_the_nodes_turn_drains_nothing(roll, plane, monkeypatch):
    monkeypatch.setattr(Transport, "fixed_expiry", time.time() + 600)
    result, script = roll()
    assert (result.outcome, script.operations, plane.cordoned()) == ("skipped", ["stage", "preflight"], set())
    assert "nothing renews it" in result.message
    assert set(plane.pods()) == {"training", "web"}


def test_a_holder_that_turns_up_late_costs_a_full_drain_before_the_reboot(roll):
    result, script = roll(replies={"switch": [HELD, Progress(rebooting="old")]}, may_reboot=True)
    assert (result.outcome, result.method) == ("upgraded", "reboot")
    assert [pods for operation, _, pods in script.calls if operation == "switch"] == [["web"], [], []]


@pytest.mark.parametrize(
    ("replies", "settings", "outcome", "operations", "cause"),
    [
        ({"switch": [HELD]}, {}, "rolled_back", "switch, revert, probe, finish kept", "nvidia_driver_reboot_ok"),
        ({"switch": [Progress("drain")]}, {}, "rolled_back", "switch, revert, probe, finish kept", "keeps asking"),
        ({"switch": [BROKEN]}, {}, "rolled_back", "switch, revert, probe, finish kept", "Could not load"),
        ({"probe": [UNFIT]}, {}, "rolled_back", "switch, probe, revert, probe, finish kept", "no GPU"),
        ({"probe": [UNFIT, UNFIT]}, {}, "failed", "switch, probe, revert, probe, finish dropped", "failed too"),
        ({"switch": [BROKEN], "revert": [BROKEN]}, {}, "failed", "switch, revert, finish open, plan", "failed too"),
        ({"switch": [BROKEN]}, {"rollback": False}, "failed", "switch, finish dropped, plan", "gpunode_rollback"),
        ({"switch": [DisconnectedError()]}, {}, "upgraded", "switch, switch, probe, finish kept", ""),
        ({"probe": [STARTING]}, {}, "upgraded", "switch, probe, probe, finish kept", ""),
        ({"preflight": [MISMATCH]}, {}, "upgraded", "switch, probe, finish kept", ""),
        ({"finish kept": [BROKEN]}, {}, "failed", "switch, probe, finish kept", "next boot failed"),
        ({"switch": [Progress(rebooting="old")]}, {"answers": False}, "failed", "switch", "did not come back"),
    ],
)
def test_only_a_node_that_was_seen_fit_is_uncordoned(roll, plane, replies, settings, outcome, operations, cause):
    result, script = roll(replies=replies, **settings)
    assert (result.outcome, ", ".join(script.operations[2:])) == (outcome, operations)
    assert cause in result.message
    assert bool(plane.cordoned()) != operations.endswith("kept")
    assert list(roll.budget.finish()["failures"]) == ([] if outcome == "upgraded" else ["n"])


@pytest.mark.parametrize("fatal", [False, True])
def test_a_budget_that_never_yields_leaves_the_node_untouched_and_uncordoned(roll, plane, fatal):
    plane.add_pod("guarded", "n", container=GPU, labels={"app": "guarded"})
    plane.add_budget("guard", {"app": "guarded"}, 1)
    result, script = roll(drain=replace(SETTINGS.drain, timeout=2), undrainable_is_fatal=fatal)
    assert (result.outcome, script.operations, plane.cordoned()) == (
        "blocked" if fatal else "skipped",
        ["stage", "preflight"],
        set(),
    )
    assert "default/guarded" in result.blockers[0]
    assert bool(roll.budget.finish()["halted"]) == fatal


def test_a_daemon_set_is_paused_by_its_label_or_refused_before_the_cordon(roll, plane):
    plane.add_workload("DaemonSet", "exporter", nodeSelector={"exporter": "true"})
    uids = {name.partition("-")[0]: pod["metadata"]["uid"] for name, pod in plane.pods().items()}
    survey = replace(
        RELOAD, holders=[{"name": name, "pod": uids[name], "fleeting": False} for name in ("exporter", "web")]
    )
    result, _ = roll(survey, pause_labels={"unrelated": "false"})
    assert (result.outcome, "Cordoned" in plane.events("n")) == ("skipped", False)
    assert "in use by exporter, which a drain leaves" in result.message

    during = []
    look = {"switch": [lambda: during.append(plane.node("n")["metadata"]["labels"]) or Progress()]}
    result, _ = roll(survey, look, pause_labels={"exporter": None, "paused": "true"})
    assert (result.outcome, result.pods) == ("upgraded", ["default/training", "default/web"])
    assert (during, plane.node("n")["metadata"]["labels"]) == ([{"paused": "true"}], {"exporter": "true"})


def test_a_change_toward_another_target_is_undone_first(roll):
    result, script = roll(replies={"stage": [replace(RELOAD, phase="switching", is_other=True)]})
    assert (result.outcome, result.message) == ("upgraded", "")
    assert [name for name in script.operations if name in ("revert", "switch")] == ["revert", "switch"]


def test_a_run_that_has_lost_its_slot_touches_nothing_more(roll, plane):
    def lose():
        roll.budget.release("n", "unchanged")
        return BROKEN

    result, script = roll(replies={"switch": [lose]})
    assert (result.outcome, result.phase, script.operations[2:]) == ("failed", "switch", ["switch", "plan"])
    assert "does not own the slot" in result.message
    assert plane.cordoned() == {"n"}


def test_a_node_that_is_unfit_for_another_reason_is_skipped_before_the_cordon(roll, plane):
    result, _ = roll(replies={"preflight": [UNFIT]})
    assert (result.outcome, "Cordoned" in plane.events("n"), roll.budget.finish()["failures"]) == ("skipped", False, {})


def test_a_plugin_pod_that_no_kubelet_ends_does_not_stop_the_switch(roll, monkeypatch, plane):
    plane.patch_node("n", metadata={"labels": {"gpunode.stack/device-plugin": "default"}})
    monkeypatch.setattr(device_plugin, "daemon_set_pods", lambda _: [plane.pods()["web"]])
    monkeypatch.setattr(f"{Roll.__module__}._PLUGIN_SECONDS", 0)
    assert roll()[0].outcome == "upgraded"


def test_the_gates_cordon_is_taken_over_so_that_it_outlasts_the_gate(roll, plane, api):
    cordons.cordon(nodes.named(api, "n"), "gate")
    roll(replies={"switch": [BROKEN]}, rollback=False)
    assert cordons.holder(plane.node("n")) == "upgrade"


def test_a_halted_run_still_tells_that_its_node_is_cordoned(roll, plane):
    plane.patch_node("n", spec={"unschedulable": True})
    roll.budget.hold("n", "switch", 60)
    roll.budget.release("n", "fatal")
    result, _ = roll()
    assert (result.outcome, result.cordoned) == ("halted", True)


def test_a_rerun_that_cannot_drain_asks_for_no_free_gpu(roll, plane, api):
    cordons.cordon(nodes.named(api, "n"), "upgrade")
    plane.add_pod("bare", "n", container=GPU, owner=None)
    result, script = roll()
    assert (result.outcome, script.operations[-1], plane.cordoned()) == ("skipped", "check", set())


@pytest.mark.parametrize(("tries_again", "outcome"), [(False, "rolled_back"), (True, "upgraded")])
def test_an_interrupted_rollback_is_a_failure_unless_the_halt_was_cleared(roll, tries_again, outcome):
    result, _ = roll(replies={"stage": [replace(RELOAD, phase="reverting", cause="why")]}, tries_again=tries_again)
    assert result.outcome == outcome
