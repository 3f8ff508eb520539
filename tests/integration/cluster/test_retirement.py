"""What Nodes share is made by the first and deleted by the last, under the shipped permissions."""

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.module_utils._base.plan import Plan
from ansible_collections.gpunode.stack.plugins.plugin_utils._components.device_plugin import (
    device_plugin,
    plugin_modes,
    retirement,
)
from ansible_collections.gpunode.stack.plugins.plugin_utils._kube import nodes
from tests.support.ansible_runs import ROOT
from tests.support.plugin_options import plugin

MANIFEST = f"--filename={ROOT / 'examples/rbac-bootstrap.yml'}"


def join(api, name, pool):
    site = plugin_modes.Site(pytest.fail, {"joined": True}, api, nodes.named(api, name), record=pytest.fail)
    plugin_modes.plan(site, "daemonset", plugin(pool=pool), {}).apply()


def leave(api, name, pool):
    member = nodes.named(api, name)
    Plan(device_plugin.leaving_steps(member)).apply()
    steps = retirement.steps(member, pool, "kube-system", "nvidia")
    Plan(steps).apply()
    return [step.summary.removeprefix("delete ") for step in steps]


def test_the_last_node_takes_the_shared_objects_along(plane, api, request):
    pools = {"a": "default", "b": "default", "c": "other"}
    for name in pools:
        plane.add_node(name, gpus=0)
    with pytest.raises(GpuNodeError, match="403"):
        join(api, "a", "default")
    plane.cluster.kubectl("apply", "--validate=false", MANIFEST)
    request.addfinalizer(lambda: plane.cluster.kubectl("delete", MANIFEST))
    for name, pool in pools.items():
        join(api, name, pool)

    assert [leave(api, name, pool) for name, pool in pools.items()] == [
        [],
        ["DaemonSet gpunode-device-plugin-default"],
        ["DaemonSet gpunode-device-plugin-other", "RuntimeClass nvidia"],
    ]
    assert plane.cluster.kubectl("get", "daemonsets,runtimeclasses", "--all-namespaces", "--output=name") == ""
