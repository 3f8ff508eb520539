"""Delete what the Nodes of a cluster share, once no other one needs it. Only the operator knows of empty pools."""

from functools import partial

from ....module_utils._base.plan import Step
from ..._kube import names, pods, probe
from ..._kube.api import Api, ApiError, Object
from ..._kube.nodes import Member
from . import manifests, plugin_label

_PROBES = f"/api/v1/namespaces/{probe.NAMESPACE}"


def steps(member: Member, pool: str, namespace: str, handler: str) -> list[Step]:
    """It stops at the first Node that needs both, so a large fleet does not list every Node for each host."""
    names.check_name("k8s_gpu_stack_device_plugin_pool", pool)
    needs_runtime = False
    for node in member.api.list("/api/v1/nodes"):
        if node["metadata"]["name"] != member.name:
            if plugin_label.pool(plugin_label.value(node)) == pool:
                return []
            needs_runtime = needs_runtime or _serves_gpus(node)
    paths = [f"/apis/apps/v1/namespaces/{namespace}/daemonsets/gpunode-device-plugin-{pool}"]
    if handler and not needs_runtime:
        paths.append(f"{manifests.RUNTIME_CLASSES}/{handler}")
    found = {path: member.api.get(path) for path in paths}
    if not needs_runtime:
        found[_PROBES] = _probe_namespace(member.api)
    return [
        Step(f"delete {each['kind']} {each['metadata']['name']}", partial(_delete, member.api, path, each))
        for path, each in found.items()
        if each and each["metadata"].get("labels", {}).get("app.kubernetes.io/managed-by") == "gpunode.stack"
    ]


def _probe_namespace(api: Api) -> Object | None:
    try:
        found = api.get(_PROBES)
    except ApiError as error:
        if error.status != 403:  # an account that may not see it has not made it
            raise
        return None
    return None if found and found["metadata"].get("deletionTimestamp") else found


def _serves_gpus(node: Object) -> bool:
    """Also one that is down or in quarantine, and offers none just now."""
    watched = any(condition["type"] == "GPUHealthy" for condition in node["status"].get("conditions", []))
    return bool(watched or plugin_label.value(node) or pods.allocatable(node))


def _delete(api: Api, path: str, found: Object) -> None:
    try:
        api.text("DELETE", path, {"preconditions": {"uid": found["metadata"]["uid"]}})
    except ApiError as error:
        if error.status != 404:  # another host of the batch was first
            raise
