"""The probe and the plugin's pod under real Pod Security admission. The kubelets are simulated."""

import itertools
from contextlib import contextmanager

import pytest

from ansible_collections.gpunode.stack.plugins.action.node_check import ActionModule
from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.module_utils._base.findings import Finding
from ansible_collections.gpunode.stack.plugins.plugin_utils._components.device_plugin import plugin_modes
from ansible_collections.gpunode.stack.plugins.plugin_utils._kube import nodes, probe
from ansible_collections.gpunode.stack.plugins.plugin_utils._kube.api import MERGE_PATCH, Api, ApiError
from ansible_collections.gpunode.stack.plugins.plugin_utils._validation import checks
from tests.integration.cluster.test_upgrade_plan import DRIVER, Fleet
from tests.support import rbac
from tests.support.ansible_runs import ROOT
from tests.support.control_plane import GPU, eventually
from tests.support.kubelets import path_of
from tests.support.plugin_options import plugin
from tests.support.scripted_hosts import scripted_hosts

DEFAULTS = {name: spec.get("default") for name, spec in ActionModule.argument_spec.items()}
ENFORCE = "pod-security.kubernetes.io/enforce"
_names = (f"own-{number}" for number in itertools.count())


@pytest.fixture
def node(plane):
    plane.add_node("a", boot_id="now")


@pytest.fixture
def created(monkeypatch):
    """The namespace of each pod that the server has taken."""
    namespaces, reply = [], Api._reply

    @contextmanager
    def noting(self, method, path, *rest):
        with reply(self, method, path, *rest) as answer:
            namespaces.extend(path.split("/")[4:5] if method == "POST" and path.endswith("/pods") else [])
            yield answer

    monkeypatch.setattr(Api, "_reply", noting)
    return namespaces


def check(kubeconfig, plugin_status="ok", **options):
    params = DEFAULTS | {"kubeconfig": str(kubeconfig), "timeout": 5} | options
    host = {"joined": True, "identity": {"boot_id": "now", "system_uuid": "", "hostname": "a"}}
    on_host = [Finding(plugin_status, "", id="plugin.registered")]
    return {found.id: found for found in checks.run(checks.Subject(params, host, "", {"nvidia.com/gpu": 2}), on_host)}


def namespace(plane, level):
    name = next(_names)
    plane.api.text("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": {ENFORCE: level}}})
    eventually(lambda: plane.api.get(f"/api/v1/namespaces/{name}/serviceaccounts/default"), "its account")
    return name


def account(plane, directory, pods_in=None):
    """With the example's ClusterRole, and the right to pods in one namespace of its own choice."""
    name = next(_names)
    rbac_api = "/apis/rbac.authorization.k8s.io/v1"

    def bind(path, kind, role):
        subject = {"kind": "ServiceAccount", "name": name, "namespace": "default"}
        binding = {"metadata": {"name": name}, "roleRef": {"kind": kind, "name": role}, "subjects": [subject]}
        plane.api.text("POST", path, binding)

    plane.api.text("POST", "/api/v1/namespaces/default/serviceaccounts", {"metadata": {"name": name}})
    bind(f"{rbac_api}/clusterrolebindings", "ClusterRole", "gpunode")
    if pods_in:
        rule = {"apiGroups": [""], "resources": ["pods"], "verbs": ["create", "get", "delete"]}
        plane.api.text("POST", f"{rbac_api}/namespaces/{pods_in}/roles", {"metadata": {"name": name}, "rules": [rule]})
        bind(f"{rbac_api}/namespaces/{pods_in}/rolebindings", "Role", name)
    return rbac.kubeconfig_with(plane.cluster, rbac.token_of(plane.cluster, name, "default"), directory / name)


def other_probe(plane, name, phase, deadline):
    labels = {"gpunode.stack/probe": "true", "app.kubernetes.io/managed-by": "gpunode.stack"}
    given = {"labels": labels, "activeDeadlineSeconds": deadline, "container": GPU, "restartPolicy": "Never"}
    path = path_of(plane.add_pod(name, "a", namespace="kube-system", owner=None, wait=False, **given))
    eventually(lambda: plane.api.get(path)["status"]["phase"] == "Succeeded", "the kubelet")
    plane.api.text("PATCH", f"{path}/status", {"status": {"phase": phase}}, content_type=MERGE_PATCH)
    return path


def test_the_probe_runs_in_its_own_namespace_and_goes(plane, node, kubeconfig, created):
    assert {found.status for found in check(kubeconfig).values()} == {"ok"}
    assert (created, plane.pods()) == (["gpunode-probe"], {})


def test_credentials_for_the_plugins_namespace_alone_still_probe(plane, node, kubeconfig, created, tmp_path):
    theirs = namespace(plane, "restricted")
    assert check(account(plane, tmp_path, pods_in=theirs), namespace=theirs)["cluster.probe"].status == "ok"
    assert (created, plane.pods()) == ([theirs], {})


def test_a_cluster_without_the_namespace_is_probed_too(plane, node, created, monkeypatch):
    monkeypatch.setattr(probe, "NAMESPACE", "not-made-yet")
    assert (check(plane.kubeconfig)["cluster.probe"].status, created) == ("ok", ["kube-system"])


def test_the_probe_goes_where_its_pull_secrets_are_if_it_may(plane, node, kubeconfig, created):
    for credentials in (plane.kubeconfig, kubeconfig):
        assert check(credentials, probe_pull_secrets=["login"])["cluster.probe"].status == "ok"
    assert created == ["kube-system", "gpunode-probe"]


def test_an_account_with_no_probe_is_told_so_before_a_drain_and_validates_without(plane, node, api, tmp_path):
    credentials, wanted = account(plane, tmp_path), probe.Probe.of(DEFAULTS)
    access = check(credentials)["cluster.access"]
    assert "create pods in namespace gpunode-probe" in access.cause
    assert (access.status, "k8s_gpu_stack_probe=false" in access.fix) == ("fail", True)
    assert [name for name, found in check(credentials, probe=False).items() if found.status != "ok"] == [
        "cluster.probe"
    ]
    assert "k8s_gpu_stack_probe=false" in probe.obstacle(nodes.named(Api(str(credentials), None), "a"), wanted)
    assert (probe.obstacle(nodes.named(api, "a"), wanted), plane.pods()) == ("", {})


@pytest.mark.parametrize("plugin_status", ["ok", "skipped"])
def test_a_token_that_is_refused_is_never_fit(plane, node, tmp_path, plugin_status):
    found = check(rbac.kubeconfig_with(plane.cluster, "expired", tmp_path / "config"), plugin_status)
    (failure,) = [each for each in found.values() if each.status == "fail"]
    assert "(401)" in failure.evidence


@pytest.mark.parametrize(("later", "status"), [(None, "ok"), (401, "fail")])
def test_a_lost_reply_leaves_no_pod(plane, node, kubeconfig, monkeypatch, later, status):
    reply, posts = Api._reply, []

    @contextmanager
    def losing(self, method, path, *rest):
        is_pod = method == "POST" and path.endswith("/pods")
        if is_pod and posts and later:
            raise ApiError("refused", later)
        with reply(self, method, path, *rest) as answer:
            if is_pod:
                posts.append(path)
                raise ApiError("the reply was lost", 504)
            yield answer

    monkeypatch.setattr(Api, "_reply", losing)
    found = check(kubeconfig)["cluster.probe"]
    eventually(lambda: not plane.pods(), "the probe to go", timeout=10)
    assert (found.status, len(posts)) == (status, 1)


def test_a_killed_runs_probes_go_and_a_live_ones_stays(plane, node, monkeypatch):
    monkeypatch.setattr(probe, "COLLECTION_SECONDS", 1)
    overdue = other_probe(plane, "overdue", "Pending", deadline=1)
    other_probe(plane, "uncollected", "Succeeded", deadline=600)
    other_probe(plane, "live", "Running", deadline=600)
    plane.add_pod("bystander", "a", owner=None, activeDeadlineSeconds=1)
    eventually(lambda: probe.is_overdue(plane.api.get(overdue), plane.api.now()), "its deadline")
    assert check(plane.kubeconfig, timeout=30)["cluster.probe"].status == "ok"
    assert set(plane.pods()) == {"live", "bystander"}


def plan(api, **options):
    site = plugin_modes.Site(pytest.fail, {"joined": True}, api, nodes.named(api, "a"), record=pytest.fail)
    return plugin_modes.plan(site, "daemonset", plugin(**options), {})


def test_a_namespace_that_would_refuse_the_plugins_pod_is_refused_by_planning(plane, node):
    strict = namespace(plane, "baseline")
    with pytest.raises(GpuNodeError, match=f"kubectl label --overwrite namespace {strict} {ENFORCE}=privileged"):
        plan(plane.api, namespace=strict, runtime_class="not-made-yet")
    assert plan(plane.api, namespace=namespace(plane, "privileged"), runtime_class="not-made-yet").warnings == []
    assert plane.pods() == {}


def test_bootstraps_account_makes_the_namespace_once(plane, node, api, request):
    manifest, path = f"--filename={ROOT / 'examples/rbac-bootstrap.yml'}", "/api/v1/namespaces/gpunode-probe"
    request.addfinalizer(lambda: rbac.apply_example(plane.cluster))
    plane.cluster.kubectl("delete", "namespace", "gpunode-probe")
    assert probe.namespace_steps(api) == []  # it may not

    plane.cluster.kubectl("apply", "--validate=false", manifest)
    request.addfinalizer(lambda: plane.cluster.kubectl("delete", manifest))
    eventually(lambda: probe.namespace_steps(api), "the right")
    first = plan(api)
    (step,) = [step for step in first.steps if "Namespace" in step.summary]
    step.apply()
    assert (plane.api.get(path)["metadata"]["labels"][ENFORCE], first.warnings) == ("restricted", [])
    assert probe.namespace_steps(api) == []


@pytest.mark.exhaustive
def test_a_probe_that_the_cluster_would_refuse_stops_the_node_before_its_drain(plane, kubeconfig, tmp_path):
    ranges = "/api/v1/namespaces/gpunode-probe/limitranges"
    limit = {"metadata": {"name": "odd"}, "spec": {"limits": [{"type": "Pod", "min": {"cpu": "1"}}]}}
    plane.api.text("POST", ranges, limit)
    try:
        with scripted_hosts(tmp_path) as hosts:
            fleet = Fleet(hosts, plane, kubeconfig)
            fleet.add("one", **DRIVER)
            fleet.upgrade(k8s_gpu_stack_probe=True).failed_with("refuses the probe pod", "minimum cpu")
    finally:
        plane.api.text("DELETE", f"{ranges}/odd")
    assert "Cordoned" not in plane.events("node-one")
