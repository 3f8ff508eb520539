"""When the publisher opens the GPUs for their labels, and when it must not."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._agent import (
    examination,
    labelling,
    reports,
    standing,
    untainting,
    watch,
)
from ansible_collections.gpunode.stack.plugins.module_utils._agent.settings import Settings
from ansible_collections.gpunode.stack.plugins.module_utils._base import findings
from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.module_utils._components.labels import discovery, wish
from ansible_collections.gpunode.stack.plugins.module_utils._gpu import gpu_users, state
from ansible_collections.gpunode.stack.plugins.module_utils._host import locks, processes
from ansible_collections.gpunode.stack.plugins.module_utils._kubelet import node_labels, startup_taint
from ansible_collections.gpunode.stack.plugins.module_utils._stack import guard, maintenance

LABELS = {"nvidia.com/gpu.count": "2"}


def published(**metadata):
    patches = []
    node = {"metadata": {"resourceVersion": "1", **metadata}}
    own = SimpleNamespace(get=lambda: node, change=lambda patch_for, found: patches.append(patch_for(found)))
    labelling.gather_first()
    labelling.publish(own)
    return [patch["metadata"]["labels"] for patch in patches if patch]


@pytest.fixture(autouse=True)
def _booted(machine, monkeypatch):
    wish.PATH.parent.mkdir(parents=True)
    wish.PATH.touch()
    monkeypatch.setattr(state, "loaded", lambda: state.Module("580.95.05", "open"))
    monkeypatch.setattr(wish, "read", wish.LabelWish)
    monkeypatch.setattr(examination, "this_node", lambda **_: SimpleNamespace(working_gpus=[]))
    monkeypatch.setattr(discovery, "labels", lambda *_: LABELS)


def test_the_first_publisher_of_a_boot_looks_and_later_ones_do_not(monkeypatch):
    assert published() == [LABELS]
    monkeypatch.setattr(discovery, "labels", lambda *_: {"nvidia.com/gpu.count": "1"})
    assert published() == [LABELS]
    monkeypatch.setattr(maintenance, "holder", lambda: "an upgrade")
    assert published() == [], "a job may have paused a label"


def test_it_stays_off_gpus_that_are_unfit_or_being_worked_on(monkeypatch):
    with monkeypatch.context() as busy:
        busy.setattr(guard, "other", lambda: "a module")
        assert published() == []
    locks.UNFIT.parent.mkdir(exist_ok=True)
    locks.UNFIT.touch()
    assert published() == []


def test_it_does_not_load_the_driver(monkeypatch):
    monkeypatch.setattr(state, "loaded", lambda: None)
    assert published() == []


def test_labels_that_are_turned_off_go_without_a_look_at_the_gpus():
    assert published() == [LABELS]
    ours = node_labels.patch({"metadata": {"resourceVersion": "1"}}, LABELS)["metadata"]
    wish.PATH.unlink()
    assert published(**ours) == [dict.fromkeys(LABELS)]
    assert published() == []


def test_the_publishers_look_is_waited_for_and_is_no_user_of_the_gpus(monkeypatch):
    looking = SimpleNamespace(cgroups=lambda: f"0::/system.slice/{reports.PUBLISHER_UNIT}\n")
    scans = [[], [looking]]
    monkeypatch.setattr(gpu_users, "_holders", scans.pop)
    monkeypatch.setattr(processes.Process, "cgroups", lambda _: "0::/user.slice\n")
    assert gpu_users.holders() == []


def test_the_taint_stays_while_the_offer_cannot_be_checked(monkeypatch):
    node, lifts = {"spec": {"taints": [{"key": startup_taint.KEY}]}}, []
    own = SimpleNamespace(get=lambda: node, change=lambda *_, **__: lifts.append(1), record_event=lambda *_: None)
    report = reports.Report([replace(findings.skipped("the node has not joined"), id="plugin.registered")])
    monkeypatch.setattr(standing, "verdict", lambda: report)
    monkeypatch.setattr(watch, "check", lambda *_, **__: report)
    with pytest.raises(GpuNodeError, match="has not joined"):
        untainting.lift_if_fit(own, Settings())
    assert not lifts
    report = reports.Report([])  # a machine without GPUs has nothing to wait for
    untainting.lift_if_fit(own, Settings())
    assert lifts
