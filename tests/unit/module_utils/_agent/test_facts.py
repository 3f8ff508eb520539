"""A row's labels and metrics are published with no other edit."""

import time
from pathlib import Path

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._agent import (
    examination,
    facts,
    publisher,
    reports,
    settings,
    validation,
    watch,
)
from ansible_collections.gpunode.stack.plugins.module_utils._base import findings
from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.module_utils._components import table
from ansible_collections.gpunode.stack.plugins.module_utils._components.component import Component, Facts, Gauge
from ansible_collections.gpunode.stack.plugins.module_utils._components.machine import Expected, Machine
from ansible_collections.gpunode.stack.plugins.module_utils._host import systemd
from ansible_collections.gpunode.stack.plugins.module_utils._kubelet import kubelet
from ansible_collections.gpunode.stack.plugins.module_utils._stack import inventory

THEIRS = {"gpunode.stack/device-plugin": "default"}
WITH_OURS = {**THEIRS, "facts.gpunode.stack/cooling": "liquid"}
CHECKS = (findings.Check("pump.runs", lambda _: findings.ok("fine")),)


class Pump(Component):
    def facts(self, machine):
        flow = Gauge("pump_litres", "The flow.", [({"loop": 'a "b"\\'}, 2.5)])
        return Facts({"pump": "1.2"}, {"cooling": "liquid"}, [flow])


class Mute(Component):
    def facts(self, machine):
        raise GpuNodeError("no answer")


class Hung(Component):
    def facts(self, machine):
        time.sleep(60)


class OwnNode:
    def __init__(self):
        self.labels, self.conditions = dict(THEIRS), []

    def get(self):
        return {"metadata": {"labels": self.labels}, "spec": {}, "status": {"conditions": self.conditions}}

    def patch(self, patch):
        if patch:
            merged = {**self.labels, **patch["metadata"]["labels"]}
            self.labels = {key: value for key, value in merged.items() if value is not None}

    def change(self, patch_for, node):
        self.patch(patch_for(node))

    def patch_condition(self, condition):
        self.conditions = [condition]


@pytest.fixture
def own(machine, monkeypatch, tmp_path):
    node = OwnNode()
    monkeypatch.setattr(publisher.OwnNode, "connect", lambda: node)
    monkeypatch.setattr(kubelet, "kubeconfig", lambda: "kubelet.conf")
    monkeypatch.setattr(systemd, "is_booted", lambda: True)
    monkeypatch.setattr(examination, "has_gpus", lambda: True)
    monkeypatch.setattr(examination, "this_node", lambda **_: Machine(Expected()))
    monkeypatch.setattr(table, "CHECKS", CHECKS)
    settings.PATH.parent.mkdir(parents=True)
    wanted = settings.Settings(metrics_file=str(tmp_path / "gpu.prom"), clear_rejected_pods=False)
    settings.PATH.write_text(wanted.as_text())
    return node


def by_the_watch():
    watch.run(settings.read())
    assert publisher.run(settings.read())
    return Path(settings.read().metrics_file).read_text()


def by_a_validation():
    machine = Machine(Expected())
    assert validation.publish_host(findings.run(CHECKS, machine), machine)["problem"] == ""
    return Path(settings.read().metrics_file).read_text()


@pytest.mark.parametrize("publish", [by_the_watch, by_a_validation])
def test_a_new_rows_label_and_metric_come_and_go_with_it(own, monkeypatch, publish):
    with monkeypatch.context() as added:
        added.setattr(table, "ROWS", (*table.ROWS, Mute(), Pump()))
        assert publish().splitlines()[-3:] == [
            "# HELP gpunode_pump_litres The flow.",
            "# TYPE gpunode_pump_litres gauge",
            r'gpunode_pump_litres{loop="a \"b\"\\"} 2.5',
        ]
        assert own.labels == WITH_OURS
        assert inventory.versions(Machine(Expected()))["pump"] == "1.2"
    assert "pump_litres" not in publish()
    assert own.labels == THEIRS


def test_a_row_that_hangs_costs_neither_the_verdict_nor_the_labels_and_leaves_no_old_metric(own, monkeypatch):
    monkeypatch.setattr(table, "ROWS", (Pump(),))
    by_the_watch()
    monkeypatch.setattr(table, "ROWS", (Pump(), Hung()))
    monkeypatch.setattr(watch, "TIMEOUT", 2)
    assert "pump_litres" not in by_the_watch()
    assert (reports.load(reports.WATCH).fit, facts.load(), own.labels) == (True, None, WITH_OURS)


def test_the_labels_leave_with_the_agent(own, monkeypatch):
    monkeypatch.setattr(table, "ROWS", (Pump(),))
    by_the_watch()
    publisher.withdraw(own, keep_condition=False)
    assert own.labels == THEIRS
