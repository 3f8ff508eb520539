"""Whether a pod can have a GPU open. In doubt it can: a pod that is missed keeps the driver from unloading."""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from ...module_utils._kubelet.slices import API_VERSIONS
from .._kube.api import Api, Object, tolerating

_DRA_DRIVER_SUFFIX = ".nvidia.com"  # gpu.nvidia.com, and compute-domain.nvidia.com, which opens the driver too
# Other plugins name theirs as they like: volcano.sh/vgpu-number, aliyun.com/gpu-mem, tencent.com/vcuda-core.
_GPU_WORD = re.compile(r"gpu|cuda|nvidia|tesla|rtx|(?<![a-z])(mig|[abhv][12]00|l40?s?|t4)(?![a-z0-9])", re.IGNORECASE)
_OTHER_MAKER = re.compile(r"([^/]+\.)?(amd|intel)\.com/")
_DEVICE_MOUNTS = "/var/run/nvidia-container-devices"  # NVIDIA's runtime reads a mount in there as a request


def uses_gpu(api: Api, pod: Object, resources: Sequence[str] = ()) -> bool:
    """`resources` are the operator's patterns for more that stand for a GPU."""
    return shows_gpu(pod, resources) or claims_gpu(api, pod)


def claims_gpu(api: Api, pod: Object) -> bool:
    return any(
        results is None or any(result["driver"].endswith(_DRA_DRIVER_SUFFIX) for result in results)
        for results in allocations(api, pod)
    )


def is_privileged(pod: Object) -> bool:
    """Such a pod could open a GPU, but most are storage or network agents. Only the node sees which one does."""
    return any(container.get("securityContext", {}).get("privileged") for container in _containers(pod))


def shows_gpu(pod: Object, resources: Sequence[str] = ()) -> bool:
    """By the pod's own spec."""
    spec = pod["spec"]
    annotations = pod["metadata"].get("annotations", {})
    return (
        any(_container_shows_gpu(container, resources) for container in _containers(pod))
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


def _containers(pod: Object) -> Iterator[Object]:
    for kind in ("containers", "initContainers", "ephemeralContainers"):
        yield from pod["spec"].get(kind, [])


def _is_gpu_resource(name: str, patterns: Sequence[str]) -> bool:
    is_known = bool(_GPU_WORD.search(name)) and not _OTHER_MAKER.match(name)
    return is_known or any(fnmatchcase(name, pattern) for pattern in patterns)


def _container_shows_gpu(container: Object, resources: Sequence[str]) -> bool:
    limits = container.get("resources", {}).get("limits", {})
    visible = [entry for entry in container.get("env", []) if entry["name"] == "NVIDIA_VISIBLE_DEVICES"]
    return (
        any(_is_gpu_resource(name, resources) and count != "0" for name, count in limits.items())
        or any("valueFrom" in entry or entry.get("value", "") not in ("", "void") for entry in visible[-1:])
        or any(mount["mountPath"].startswith(_DEVICE_MOUNTS) for mount in container.get("volumeMounts", []))
    )


def allocations(api: Api, pod: Object) -> Iterator[list[Object] | None]:
    """The devices of each of its claims. None for one that has none yet, or cannot be read."""
    for name in claim_names(pod):
        path = f"namespaces/{pod['metadata']['namespace']}/resourceclaims/{name}"
        claim = None
        with tolerating(403):
            paths = (f"/apis/resource.k8s.io/{version}/{path}" for version in API_VERSIONS)
            claim = next(filter(None, map(api.get, paths)), None) if name else None
        allocation = (claim or {}).get("status", {}).get("allocation")
        yield None if allocation is None else allocation["devices"].get("results", [])
