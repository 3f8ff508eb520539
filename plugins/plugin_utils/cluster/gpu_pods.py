"""Whether a pod can have a GPU open. In doubt it can: a pod that is missed keeps the driver from unloading."""

from __future__ import annotations

from ...module_utils.runtime.pod_resources import GPU_RESOURCE_PREFIX
from .api import Api, ApiError, Object

_DRA_DRIVER_SUFFIX = ".nvidia.com"  # gpu.nvidia.com, and compute-domain.nvidia.com, which opens the driver too
_DRA_VERSIONS = ("v1", "v1beta2", "v1beta1")


def uses_gpu(api: Api, pod: Object) -> bool:
    return shows_gpu(pod) or any(_claims_gpu(api, pod["metadata"]["namespace"], name) for name in claim_names(pod))


def shows_gpu(pod: Object) -> bool:
    """By the pod's own spec."""
    spec = pod["spec"]
    annotations = pod["metadata"].get("annotations", {})
    kinds = ("containers", "initContainers", "ephemeralContainers")
    return (
        any(_container_shows_gpu(container) for kind in kinds for container in spec.get(kind, []))
        # Under NVIDIA's handler, an image's own NVIDIA_VISIBLE_DEVICES counts, and the spec does not show it.
        or "nvidia" in spec.get("runtimeClassName", "")
        or any(key.startswith("cdi.k8s.io/") and "nvidia.com" in value for key, value in annotations.items())
        or any(item.get("hostPath", {}).get("path", "").startswith("/dev/nvidia") for item in spec.get("volumes", []))
    )


def claim_names(pod: Object) -> list[str]:
    """Empty for a claim whose template has given no name yet."""
    statuses = {status["name"]: status for status in pod.get("status", {}).get("resourceClaimStatuses", [])}
    names = []
    for claim in pod["spec"].get("resourceClaims", []):
        status = statuses.get(claim["name"], {"resourceClaimName": ""})
        # A status with no name says that no claim was needed.
        names.append(claim.get("resourceClaimName") or status.get("resourceClaimName"))
    extended = pod.get("status", {}).get("extendedResourceClaimStatus", {}).get("resourceClaimName")
    return [name for name in (*names, extended) if name is not None]


def _container_shows_gpu(container: Object) -> bool:
    limits = container.get("resources", {}).get("limits", {})
    visible = [entry for entry in container.get("env", []) if entry["name"] == "NVIDIA_VISIBLE_DEVICES"]
    return (
        any(name.startswith(GPU_RESOURCE_PREFIX) and count != "0" for name, count in limits.items())
        or any("valueFrom" in entry or entry.get("value", "") not in ("", "void") for entry in visible[-1:])
        or bool(container.get("securityContext", {}).get("privileged"))
    )


def _claims_gpu(api: Api, namespace: str, name: str) -> bool:
    paths = (
        f"/apis/resource.k8s.io/{version}/namespaces/{namespace}/resourceclaims/{name}" for version in _DRA_VERSIONS
    )
    try:
        claim = next(filter(None, map(api.get, paths)), None) if name else None
    except ApiError as error:
        if error.status != 403:
            raise
        return True
    allocation = (claim or {}).get("status", {}).get("allocation")
    if allocation is None:
        return True
    return any(result["driver"].endswith(_DRA_DRIVER_SUFFIX) for result in allocation["devices"].get("results", []))
