import time
from dataclasses import replace

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._agent import (
    examination,
    gate,
    metrics,
    publisher,
    reports,
    standing,
)
from ansible_collections.gpunode.stack.plugins.module_utils._agent.reports import Report
from ansible_collections.gpunode.stack.plugins.module_utils._agent.settings import Settings
from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.module_utils._base.findings import Finding
from ansible_collections.gpunode.stack.plugins.module_utils._components import table
from ansible_collections.gpunode.stack.plugins.module_utils._kubelet import cordon
from ansible_collections.gpunode.stack.plugins.module_utils._stack import maintenance

FIT = Report([Finding("ok", "fine", id="driver.loaded")], time=1_800_000_060)
UNFIT = Report(
    [Finding("fail", "no\nmodule", "not loaded", "Load it.", "driver.next_boot")], 1_800_000_000, 7.5, "quarantine"
)


class OwnNode:
    def __init__(self, **spec):
        self.node = {"metadata": {"uid": "u", "resourceVersion": "1"}, "spec": spec, "status": {"conditions": []}}

    def get(self):
        return self.node

    def patch(self, patch):
        if patch:
            self.node["spec"].update(patch["spec"])
            self.node["metadata"].update(patch["metadata"])

    def failed_pods(self):
        return []

    def change(self, patch_for, node):
        self.patch(patch_for(node))

    def patch_condition(self, condition):
        self.node["status"]["conditions"] = [condition]

    @property
    def state(self):
        return cordon.is_cordoned(self.node), self.node["status"]["conditions"][0]["status"]


def test_the_condition_has_the_cause_and_keeps_its_transition_time():
    first = publisher.condition(UNFIT, {})
    assert (first["status"], first["reason"]) == ("False", "DriverNextBootFailed")
    assert first["message"].endswith(
        "off the node. The node is not fit: not loaded (driver.next_boot): no module. Load it."
    )
    node = {"status": {"conditions": [first]}}
    later = publisher.condition(replace(UNFIT, time=FIT.time), node)
    assert later["lastTransitionTime"] == first["lastTransitionTime"] != later["lastHeartbeatTime"]
    assert publisher.condition(FIT, node)["lastTransitionTime"] == later["lastHeartbeatTime"]


@pytest.mark.parametrize("cordoned_before", [False, True])
def test_only_its_own_cordon_is_lifted(machine, cordoned_before):
    own = OwnNode(unschedulable=cordoned_before)
    publisher.publish(own, UNFIT, quarantined=True)
    assert own.state == (True, "False")
    publisher.publish(own, FIT, quarantined=False)
    assert own.state == (cordoned_before, "True")


def test_an_operators_uncordon_is_not_undone(machine):
    own = OwnNode()
    publisher.publish(own, UNFIT, quarantined=True)
    own.node["spec"].clear()
    publisher.publish(own, UNFIT, quarantined=True)
    assert own.state == (False, "False")


def test_the_cordon_stays_during_an_upgrade(machine, monkeypatch):
    own = OwnNode()
    publisher.publish(own, UNFIT, quarantined=True)
    monkeypatch.setattr(maintenance, "holder", lambda: "a rollout")
    with pytest.raises(GpuNodeError, match="stays while a rollout"):
        publisher.publish(own, FIT, quarantined=False)
    assert own.state == (True, "True")


@pytest.mark.parametrize(("path", "cordoned"), [("GATE", True), ("WATCH", False)])
def test_it_tries_until_the_server_answers_and_only_the_gate_cordons(machine, monkeypatch, tmp_path, path, cordoned):
    own, outages, file = OwnNode(), [1, 2, 3], tmp_path / "metrics/gpu.prom"

    def connect():
        assert "gpunode_healthy 0\n" in file.read_text(), "the metrics waited for the API server"
        if outages:
            raise GpuNodeError(f"outage {outages.pop()}")
        return own

    monkeypatch.setattr(publisher.OwnNode, "connect", connect)
    monkeypatch.setattr(time, "sleep", lambda _: None)
    reports.store(getattr(reports, path), UNFIT)
    assert publisher.run(Settings(metrics_file=str(file)))
    assert own.state == (cordoned, "False")


@pytest.mark.parametrize("policy", ["quarantine", "warn"])
def test_a_gate_that_still_waits_sets_the_condition_and_no_cordon(machine, monkeypatch, policy):
    own = OwnNode()
    monkeypatch.setattr(publisher.OwnNode, "connect", lambda: own)
    monkeypatch.setattr(publisher.kubelet, "kubeconfig", lambda: "kubelet.conf")
    monkeypatch.setattr(publisher.boot_unit, "is_starting", lambda unit: unit == "gpunode-gate.service")
    reports.store(reports.GATE, replace(UNFIT, policy=policy))
    assert publisher.keep_announcing(Settings(metrics_file=""))
    assert own.state == (False, "False")
    assert own.node["status"]["conditions"][0]["message"].startswith(
        "The boot gate delays the kubelet. The node is not"
    )


def test_a_passed_gate_says_what_it_has_not_looked_at(machine, monkeypatch):
    found = [Finding("ok", "fine", id=check.id) for check in table.GATE_CHECKS]
    monkeypatch.setattr(examination, "has_gpus", lambda: True)
    monkeypatch.setattr(examination, "examine", lambda *_, **__: examination.Examination(found))
    gate.at_boot(Settings())
    message = publisher.condition(standing.verdict(), {})["message"]
    assert message.startswith("The node is fit. Not checked: ")
    assert "plugin.registered" in message


def test_the_metrics():
    lines = metrics.render(metrics.of_verdict(FIT, UNFIT, in_maintenance=False)).splitlines()
    assert [line for line in lines if not line.startswith("#")] == [
        "gpunode_healthy 1",
        'gpunode_check_status{check="driver.loaded",status="ok"} 1',
        'gpunode_check_status{check="driver.loaded",status="warn"} 0',
        'gpunode_check_status{check="driver.loaded",status="fail"} 0',
        'gpunode_check_status{check="driver.loaded",status="skipped"} 0',
        "gpunode_last_check_timestamp_seconds 1800000060",
        "gpunode_maintenance 0",
        "gpunode_gate_passed 0",
        "gpunode_gate_duration_seconds 7.5",
    ]


@pytest.mark.parametrize(("policy", "is_kept"), [("quarantine", True), ("block_kubelet", False)])
def test_a_node_whose_kubelet_is_blocked_can_be_replaced_by_an_autoscaler(machine, policy, is_kept):
    own = OwnNode()
    publisher.publish(own, replace(UNFIT, policy=policy), quarantined=True)
    assert cordon.owner(own.node) == "gate"
    assert ("cluster-autoscaler.kubernetes.io/scale-down-disabled" in own.node["metadata"]["annotations"]) == is_kept
    publisher.publish(own, FIT, quarantined=False)
    assert own.state == (False, "True")
