"""What the account of examples/rbac.yml cannot do, asked of a real API server with dry runs."""

import json

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.plugin_utils._kube.api import MERGE_PATCH, Api, ApiError
from tests.support import rbac
from tests.support.ansible_runs import ROOT
from tests.support.control_plane import eventually, pod_spec

EXAMPLE = f"--filename={ROOT / 'examples/rbac.yml'}"
CONFINED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
CLAIM = {"accessModes": ["ReadWriteOnce"], "volumeName": "any", "resources": {"requests": {"storage": "1"}}}
EVERYWHERE = {
    *(f"{verb} nodes" for verb in ("get", "list", "patch")),
    *("list pods", "watch pods", "create pods/eviction"),
    *("get daemonsets", "list poddisruptionbudgets", "get resourceclaims", "list resourceslices"),
}
LEASES = {f"{verb} leases" for verb in ("create", "get", "list", "watch", "update", "delete")}
PODS = {f"{verb} pods" for verb in ("create", "get", "delete")} | {"create resourceclaims", "delete resourceclaims"}


def refusal(api, method, path, body, **options):
    try:
        api.text(method, path, body, dry_run="All", **options)
    except ApiError as error:
        return error.said
    return ""


def pod_refusal(api, namespace, security=CONFINED, **spec):
    pod = {"metadata": {"name": "any"}, "spec": pod_spec({"securityContext": security}, **spec)}
    return refusal(api, "POST", f"/api/v1/namespaces/{namespace}/pods", pod)


def rights(api, namespace):
    """Beyond what every user has, which is to ask about itself."""
    review = {"spec": {"namespace": namespace}}
    rules = api.request("POST", "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", review)["status"]
    return {
        f"{verb} {resource}"
        for rule in rules["resourceRules"]
        for verb in rule["verbs"]
        for resource in rule["resources"]
        if not resource.startswith("selfsubject")
    }


def test_these_are_all_its_rights(running, api):
    own = {"kube-system": LEASES, "default": {"create events"}, "gpunode-probe": PODS, "kube-public": set()}
    assert {name: rights(api, name) for name in own} == {name: EVERYWHERE | more for name, more in own.items()}


@pytest.mark.parametrize(
    ("spec", "guard"),
    [
        ({"security": {"privileged": True}}, "PodSecurity"),
        ({"security": {**CONFINED, "runAsUser": 0}}, "PodSecurity"),
        ({"hostPID": True}, "PodSecurity"),
        ({"hostNetwork": True}, "PodSecurity"),
        ({"volumes": [{"name": "v", "hostPath": {"path": "/"}}]}, "PodSecurity"),
        ({"volumes": [{"name": "v", "ephemeral": {"volumeClaimTemplate": {"spec": CLAIM}}}]}, "no storage"),
        ({"volumes": [{"name": "v", "csi": {"driver": "any"}}]}, "no storage"),
        ({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "any"}}]}, "no storage"),
    ],
)
def test_a_pod_in_the_probes_namespace_cannot_reach_its_node(api, spec, guard):
    assert pod_refusal(api, "gpunode-probe") == ""
    assert guard in eventually(lambda: pod_refusal(api, "gpunode-probe", **spec), "the refusal", timeout=15)


def test_it_changes_no_more_of_a_node_than_an_upgrade_does(plane, api):
    plane.add_node("a", labels={"node-role.kubernetes.io/control-plane": "", "example.com/exporter": "true"})
    plane.patch_node("a", spec={"taints": [{"key": "reserved", "effect": "NoSchedule"}]})

    def patch_refusal(patch):
        return refusal(api, "PATCH", "/api/v1/nodes/a", patch, content_type=MERGE_PATCH)

    beyond = [
        {"spec": {"taints": None}},
        {"spec": {"podCIDR": "10.0.0.0/24"}},
        {"spec": {"providerID": "any"}},
        {"metadata": {"labels": {"node-role.kubernetes.io/control-plane": None}}},
        {"metadata": {"labels": {"team.node-restriction.kubernetes.io/trusted": "true"}}},
        {"metadata": {"annotations": {"agent.example.com/desired-config": "any"}}},
        {"metadata": {"ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": "b", "uid": "b"}]}},
    ]
    eventually(lambda: patch_refusal(beyond[0]), "the policy to be loaded", timeout=15)
    assert [patch for patch in beyond if "gpunode-nodes" not in patch_refusal(patch)] == []

    labels = {"gpunode.stack/device-plugin": "default", "example.com/exporter": None}
    annotations = {"gpunode.stack/cordoned-by": "upgrade", "karpenter.sh/do-not-disrupt": "true"}
    ours = {"spec": {"unschedulable": True}, "metadata": {"labels": labels, "annotations": annotations}}
    assert patch_refusal(ours) == ""


def test_applying_it_takes_back_an_earlier_right_to_pods_in_kube_system(running, api):
    rule = {"apiGroups": [""], "resources": ["pods"], "verbs": ["create", "get", "delete"]}
    where = {"name": "gpunode-probe", "namespace": "kube-system"}
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": where, "rules": [rule]}
    kubectl = running.cluster.kubectl
    kubectl("apply", "--validate=false", "--filename=-", stdin=json.dumps(role))
    binding = ("rolebinding", "earlier", "--namespace=kube-system")
    kubectl("create", *binding, "--role=gpunode-probe", "--serviceaccount=kube-system:gpunode")
    eventually(lambda: not pod_refusal(api, "kube-system", {"privileged": True}), "the earlier right")

    kubectl("apply", "--validate=false", EXAMPLE)
    eventually(lambda: "cannot create" in pod_refusal(api, "kube-system"), "the right to go", timeout=15)
    kubectl("delete", *binding)


def test_without_the_probes_part_it_can_create_no_pod(running, api, request):
    kubectl = running.cluster.kubectl
    request.addfinalizer(lambda: eventually(lambda: not pod_refusal(api, "gpunode-probe"), "the right to be back"))
    request.addfinalizer(lambda: kubectl("apply", "--validate=false", EXAMPLE))
    kubectl("delete", "rolebindings,roles", "--namespace=gpunode-probe", "gpunode-probe")
    applied = kubectl("apply", "--validate=false", EXAMPLE, "--selector=gpunode.stack/part!=probe", "--output=name")
    assert "namespace/" not in applied
    eventually(lambda: rights(api, "gpunode-probe") == EVERYWHERE, "the right to go", timeout=15)
    assert rights(api, "kube-system") == EVERYWHERE | LEASES


def test_a_token_of_a_day_will_do_and_one_of_minutes_will_not(running, api, tmp_path):
    def client(duration):
        token = running.cluster.kubectl("create", "token", "gpunode", "-n", "kube-system", f"--duration={duration}")
        return Api(str(rbac.kubeconfig_with(running.cluster, token.strip(), tmp_path / "kubeconfig")), None)

    running.cluster.kubectl("apply", "--dry-run=server", f"--filename={ROOT / 'examples/rbac-token.yml'}")
    client("24h").require_lasting_token()
    with pytest.raises(GpuNodeError, match="nothing renews it"):
        client("10m").require_lasting_token()
