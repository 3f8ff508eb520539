"""Pools, pauses and changes of mode, against a real control plane. Kubelets are simulated, and so is the static pod."""

import pytest
import yaml

from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.plugin_utils._components.device_plugin import device_plugin, plugin_modes
from ansible_collections.gpunode.stack.plugins.plugin_utils._components.device_plugin.manifests import PLUGIN_IMAGE
from ansible_collections.gpunode.stack.plugins.plugin_utils._kube.api import Api
from ansible_collections.gpunode.stack.plugins.plugin_utils._kube.names import PLUGIN_LABEL
from ansible_collections.gpunode.stack.plugins.plugin_utils._kube.nodes import Member
from tests.support.ansible_runs import playbook
from tests.support.control_plane import GPU, eventually
from tests.support.plugin_options import plugin

DAEMON_SETS = "/apis/apps/v1/namespaces/kube-system/daemonsets"


def member(plane, name="a"):
    return Member(Api(str(plane.kubeconfig), None), plane.node(name))


def plan(plane, mode="daemonset", name="a", **options):
    found = member(plane, name)
    site = plugin_modes.Site(pytest.fail, {"joined": True}, found.api, found, record=pytest.fail)
    return plugin_modes.plan(site, mode, plugin(**options), {})


def label(plane, name="a"):
    return plane.node(name)["metadata"].get("labels", {}).get(PLUGIN_LABEL)


def pools(plane, name="a"):
    return [pod["metadata"]["labels"][PLUGIN_LABEL] for pod in device_plugin.daemon_set_pods(member(plane, name))]


@pytest.fixture
def serving(plane):
    plane.add_node("a", labels={"kubernetes.io/hostname": "a"})
    plan(plane).apply()
    eventually(lambda: pools(plane), "the plugin's pod")
    return plane


def test_a_shaped_daemon_set_is_accepted_once_and_can_be_made_plain_again(serving):
    plain = serving.api.get(f"{DAEMON_SETS}/gpunode-device-plugin-default")["spec"]
    shape = {
        "pull_secrets": ["login"],
        "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
        "node_selector": {"gpu": True},
        "time_slicing": {"gpu": 4},
        "flags": {"device-list-strategy": "cdi-cri"},
        "resources": {"requests": {"cpu": 0.05}},
    }
    first = plan(serving, **shape)
    assert "lacks gpu=true" in first.warnings[0]
    first.apply()
    assert not plan(serving, **shape).steps
    eventually(lambda: not pools(serving), "the selector to take the pod away")

    serving.patch_node("a", metadata={"labels": {"gpu": "true"}})
    (pod,) = eventually(lambda: device_plugin.daemon_set_pods(member(serving)), "the shaped pod")
    assert pod["spec"]["imagePullSecrets"] == [{"name": "login"}]
    assert "startup-taint.cluster-autoscaler.kubernetes.io/gpunode" in [it["key"] for it in pod["spec"]["tolerations"]]

    plan(serving).apply()
    assert serving.api.get(f"{DAEMON_SETS}/gpunode-device-plugin-default")["spec"] == plain


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tolerations": [{"operator": "Always"}]}, "Unsupported value"),
        ({"tolerations": [{"kye": "a"}]}, "kye"),
        ({"namespace": "default"}, "two plugins on each Node"),
    ],
)
def test_bad_input_is_found_by_planning(serving, options, cause):
    with pytest.raises(GpuNodeError, match=cause):
        plan(serving, **options)


def test_a_node_leaves_one_pool_before_it_joins_another(serving):
    *first, join = plan(serving, pool="shared", time_slicing={"gpu": 2}).steps
    for step in first:
        step.apply()
    assert pools(serving) == []
    join.apply()
    assert eventually(lambda: pools(serving), "the new pod") == ["shared"]


@pytest.mark.parametrize("pool", ["default", "shared"])
def test_time_slicing_does_not_change_under_a_pod_that_has_a_gpu(serving, pool):
    serving.add_pod("training", "a", container=GPU)
    assert plan(serving, pool=pool, flags={"fail-on-init-error": False}).steps
    with pytest.raises(GpuNodeError, match=r"sharing of Node a would change .*default/training"):
        plan(serving, pool=pool, time_slicing={"gpu": 2})


def test_a_drained_node_does_not_change_the_time_slicing_of_a_busy_pool(serving):
    plan(serving, time_slicing={"gpu": 2}).apply()
    serving.add_node("b", labels={PLUGIN_LABEL: "default"})
    serving.add_pod("training", "b", container=GPU)
    assert plan(serving, time_slicing={"gpu": 2}, time_slicing_limit_one=True).steps
    with pytest.raises(GpuNodeError, match="sharing of Node b would change"):
        plan(serving)


def test_an_upgrades_pause_outlasts_its_controller_and_a_bootstrap(serving):
    planned_earlier = plan(serving, pool="other")
    for _ in range(2):
        assert device_plugin.pause(member(serving), "upgrade")
        assert pools(serving) == []
    with pytest.raises(GpuNodeError, match="An upgrade has just paused"):
        planned_earlier.apply()
    for mode in ("daemonset", "static", "external"):
        later = plan(serving, mode)
        assert (later.steps, later.facts["expected"]) == ([], False)
        assert "an upgrade has paused it" in later.facts["remaining"]
    with device_plugin.taken_off(member(serving)):
        pass
    assert device_plugin.paused_by(serving.node("a")) == "upgrade"

    assert device_plugin.resume(member(serving), "upgrade")
    assert eventually(lambda: pools(serving), "the pod to come back") == ["default"]


def test_a_mig_change_puts_the_plugin_back_or_else_the_next_bootstrap_does(serving):
    with pytest.raises(GpuNodeError, match="the change failed"), device_plugin.taken_off(member(serving)):
        raise GpuNodeError(f"the change failed beside {pools(serving)}")
    assert label(serving) == "default"

    device_plugin.pause(member(serving), "mig")
    plan(serving).apply()
    assert label(serving) == "default"


def test_a_plugin_that_does_not_end_is_named_and_put_back(serving):
    serving.add_pod("stuck", "a", labels={PLUGIN_LABEL: "default"})
    with pytest.raises(GpuNodeError, match="still uses the GPUs"), device_plugin.taken_off(member(serving), 0):
        pytest.fail("the GPUs were changed under it")
    assert label(serving) == "default"


def test_external_leaves_the_pools_plugin_until_another_is_there(serving):
    assert not plan(serving, "external").steps
    volumes = [{"name": "sockets", "hostPath": {"path": "/var/lib/kubelet/device-plugins"}}]
    serving.add_pod("theirs", "a", container={"image": PLUGIN_IMAGE}, volumes=volumes)
    plan(serving, "external").apply()
    assert label(serving) is None
    assert not device_plugin.pause(member(serving), "upgrade")
    for mode in ("daemonset", "static"):
        with pytest.raises(GpuNodeError, match="default/theirs already runs a device plugin"):
            plan(serving, mode)


def test_the_role_stops_the_host_that_disagrees_with_its_pool(serving, tmp_path):
    def host(name, **variables):
        node = serving.node(name) if name == "a" else serving.add_node(name)
        identity = {"boot_id": node["status"]["nodeInfo"]["bootID"], "system_uuid": "", "hostname": name}
        described = {"joined": True, "identity": identity, "record": {}, "driver": {}, "mig_profiles": []}
        return {"gpunode_node": described, "ansible_connection": "local", **variables}

    shared = {"k8s_gpu_stack_device_plugin_time_slicing": {"gpu": 2}}
    hosts = {"a": host("a"), "b": host("b", **shared), "c": host("c", **shared, k8s_gpu_stack_device_plugin_pool="c")}
    parts = {"k8s_gpu_stack": "variables", "gpunode": "plan"}
    tasks = [{"import_role": {"name": f"gpunode.stack.{role}", "tasks_from": part}} for role, part in parts.items()]
    (tmp_path / "hosts.yml").write_text(yaml.safe_dump({"all": {"hosts": hosts}}))
    (tmp_path / "play.yml").write_text(yaml.safe_dump([{"hosts": "all", "gather_facts": False, "tasks": tasks}]))
    variables = {"gpunode_kubeconfig": str(serving.kubeconfig), "__gpunode_image_build": False}
    variables["__gpunode_wanted"] = {"device_plugin": "{{ __k8s_gpu_stack_wanted.device_plugin }}"}
    run = playbook(tmp_path / "play.yml", tmp_path / "hosts.yml", **variables)
    run.failed_with("b has other device plugin settings than a,", "a pool of their own")
    assert run.total("failed") == 1
