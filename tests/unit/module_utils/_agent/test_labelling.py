"""When the publisher opens the GPUs for their labels, and when it must not."""

from types import SimpleNamespace

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._agent import examination, labelling
from ansible_collections.gpunode.stack.plugins.module_utils._components.labels import discovery, wish
from ansible_collections.gpunode.stack.plugins.module_utils._host import locks
from ansible_collections.gpunode.stack.plugins.module_utils._stack import guard, maintenance

LABELS = {"nvidia.com/gpu.count": "2"}


def published():
    patches = []
    node = {"metadata": {"resourceVersion": "1"}}
    own = SimpleNamespace(get=lambda: node, change=lambda patch_for, found: patches.append(patch_for(found)))
    labelling.gather_first()
    labelling.publish(own)
    return [patch["metadata"]["labels"] for patch in patches]


@pytest.fixture(autouse=True)
def _booted(machine, monkeypatch):
    wish.PATH.parent.mkdir(parents=True)
    wish.PATH.touch()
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
