import time
from contextlib import suppress
from dataclasses import asdict

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._base import findings
from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.plugin_utils._kube import placement
from ansible_collections.gpunode.stack.plugins.plugin_utils._kube.names import PLUGIN_LABEL
from ansible_collections.gpunode.stack.plugins.plugin_utils._maintenance import approach, fitness, host, labels


def affinity(*terms):
    listed = [{"matchExpressions": [{"key": "a", "operator": each[0], "values": each[1:]}]} for each in terms]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": listed}}
    return {"affinity": {"nodeAffinity": required}}


@pytest.mark.parametrize(
    ("spec", "node", "stays"),
    [
        ({}, {}, True),
        ({"nodeSelector": {"a": "true"}}, {"a": "true", "b": "1"}, True),
        ({"nodeSelector": {"a": "true"}}, {"a": "false"}, False),
        (affinity(("In", "x", "y")), {"a": "y"}, True),
        (affinity(("NotIn", "x")), {}, True),
        (affinity(("Exists",)), {}, False),
        (affinity(("Gt", "0")), {"a": "paused"}, False),
        (affinity(("In", "x"), ("DoesNotExist",)), {}, True),
    ],
)
def test_whether_a_daemon_set_stays(spec, node, stays):
    assert placement.selects(spec, node) == stays


def test_labels_are_taken_as_yaml_gives_them():
    assert labels.parse({"nvidia.com/a": False, "b": 0, "c": None}) == {"nvidia.com/a": "false", "b": "0", "c": None}
    for bad in ({"a": "x y"}, {"a": ["x"]}, {"": "x"}, {PLUGIN_LABEL: "off"}):
        with pytest.raises(GpuNodeError, match="cannot be set on a Node"):
            labels.parse(bad)


@pytest.mark.parametrize(("strategy", "most"), [(None, 0), ("single", 1), ("mixed", 2)])
def test_how_many_profiles_the_running_plugin_can_offer(strategy, most):
    container = {"env": [{"name": "MIG_STRATEGY", "value": strategy}]} if strategy else {}
    pod = {"metadata": {"labels": {PLUGIN_LABEL: "default"}}, "spec": {"containers": [container]}}
    for count in range(3):
        layout = [{"profiles": dict.fromkeys(["1g.10gb", "3g.40gb"][:count], 1)}]
        assert bool(approach.mig_strategy_fault([pod], layout)) == (count > most)


def test_a_call_that_never_returns_ends_at_its_deadline():
    with pytest.raises(host.GoneError, match="may have crashed"), host.deadline(0.01, "It"), suppress(Exception):
        time.sleep(30)


def test_a_check_that_could_not_run_is_no_verdict():
    def away(_):
        raise GpuNodeError("The API server does not answer")

    unanswered = findings.run([findings.Check("cluster.ready", away)], None)
    broken = findings.Finding("fail", "", "the Node is not Ready", "", "cluster.ready")
    verdicts = [fitness.is_conclusive({"findings": list(map(asdict, each))}) for each in (unanswered, [broken], [])]
    assert verdicts == [False, True, True]
