"""What broken pods mean for a verdict, from the caller's option to the node's check and back."""

from contextlib import nullcontext
from dataclasses import asdict, replace
from types import SimpleNamespace

import pytest
import yaml

from ansible_collections.gpunode.stack.plugins.action.node_check import ActionModule
from ansible_collections.gpunode.stack.plugins.module_utils._components.device_plugin import checks as pods
from ansible_collections.gpunode.stack.plugins.module_utils._gpu import gpu_users
from ansible_collections.gpunode.stack.plugins.module_utils._stack import options
from tests.support.ansible_runs import ROOT
from tests.support.fleets import finding

ROLE = yaml.safe_load((ROOT / "roles/k8s_gpu_stack/defaults/main.yml").read_text())


def defaults(spec):
    return {name: option.get("default") for name, option in spec.items()}


def node_with_a_lost_container(_, **given):
    expected = options.expected(defaults(options.HOST_OPTIONS) | given, {"record": {}, "runtime": "containerd"})
    found = pods.devices_kept(SimpleNamespace(expected=expected, lost_containers=["ml/trainer"]))
    findings = [finding("plugin.registered", "skipped"), asdict(replace(found, id="pods.devices"))]
    return {"findings": findings, "node": {"joined": False}, "runtime_handler": "", "offered": {}, "versions": {}}


@pytest.mark.parametrize(
    ("given", "fit"),
    [
        ({}, False),
        ({"fail_on_broken_pods": ROLE["k8s_gpu_stack_fail_on_broken_pods"]}, False),
        ({"fail_on_broken_pods": True}, False),
        ({"fail_on_broken_pods": False}, True),
    ],
)
def test_a_node_whose_pod_has_lost_its_gpus_is_fit_only_on_request(monkeypatch, given, fit):
    monkeypatch.setattr(gpu_users, "describe", str)
    action = SimpleNamespace(
        on_node=node_with_a_lost_container, waiting_for=nullcontext, _task=SimpleNamespace(check_mode=False)
    )
    facts = ActionModule.make_plan(action, defaults(ActionModule.argument_spec) | given).facts
    assert facts["fit"] is fit
    assert {"id": "cluster.probe", "reason": "as expected"} in facts["not_checked"]
