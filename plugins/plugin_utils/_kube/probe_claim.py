"""The ResourceClaim through which the probe gets its GPU on a DRA node."""

from collections.abc import Iterator
from contextlib import contextmanager

from ...module_utils._kubelet.slices import API_VERSIONS
from .api import Api, Object, tolerating
from .permissions import Permission

_GROUP = "resource.k8s.io"


def needs(namespace: str) -> list[Permission]:
    return [Permission(verb, "resourceclaims", _GROUP, namespace) for verb in ("create", "delete")]


def pod_fields(name: str, node: str) -> Object:
    """Only the scheduler allocates a claim, so the pod cannot name its Node. The claim has the pod's name."""
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    return {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}},
        "resourceClaims": [{"name": "gpu", "resourceClaimName": name}],
    }


@contextmanager
def granted(api: Api, pod_path: str, device_class: str) -> Iterator[None]:
    """The pod owns it, so that it goes with the pod of a run that was killed."""
    pod = api.request("GET", pod_path)["metadata"]
    version = next((each for each in API_VERSIONS if api.get(f"/apis/{_GROUP}/{each}")), API_VERSIONS[0])
    wish = {"deviceClassName": device_class}
    owner = {"apiVersion": "v1", "kind": "Pod", "name": pod["name"], "uid": pod["uid"]}
    claim = {
        "metadata": {"name": pod["name"], "labels": pod["labels"], "ownerReferences": [owner]},
        "spec": {"devices": {"requests": [{"name": "gpu", **(wish if version == "v1beta1" else {"exactly": wish})}]}},
    }
    path = f"/apis/{_GROUP}/{version}/namespaces/{pod['namespace']}/resourceclaims"
    with tolerating(409):  # the reply to the first try was lost
        api.text("POST", path, claim)
    try:
        yield
    finally:
        with tolerating(404):  # a finalizer keeps it for as long as a pod uses it
            api.text("DELETE", f"{path}/{pod['name']}")
