"""Read what a pod asks for, and why it is not running."""

from ...module_utils._kubelet.pod_resources import GPU_RESOURCE_PREFIX
from .api import Object

PODS = "/api/v1/pods"
_MIRROR = "kubernetes.io/config.mirror"


def label(pod: Object) -> str:
    return f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"


def uid_on_node(pod: Object) -> str:
    """The API server has only a mirror of a static pod, with a UID of its own."""
    return str(pod["metadata"].get("annotations", {}).get(_MIRROR) or pod["metadata"]["uid"])


def is_static(pod: Object) -> bool:
    return _MIRROR in pod["metadata"].get("annotations", {})


def has_ended(pod: Object) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def controller_of(pod: Object) -> Object:
    return next((owner for owner in pod["metadata"].get("ownerReferences", []) if owner.get("controller")), {})


def why_not_replaced(pod: Object) -> str:
    """Empty for a pod that a controller makes anew."""
    if is_static(pod):
        return "is a static pod, which an eviction does not end. Stop its container with `crictl stop`."
    if not controller_of(pod):
        return "has no controller, so nothing would make it anew. Delete it and create it again."
    return ""


def requested(pod: Object, resource: str) -> int:
    """As the scheduler counts: init containers run one at a time, and sidecars stay."""

    def amount(container: Object) -> int:
        return quantity(container.get("resources", {}).get("limits", {}).get(resource, "0"))

    staying = peak = 0
    for container in pod["spec"].get("initContainers", []):
        peak = max(peak, staying + amount(container))
        staying += amount(container) if container.get("restartPolicy") == "Always" else 0
    return max(peak, staying + sum(map(amount, pod["spec"]["containers"])))


def quantity(text: str) -> int:
    if text.isdigit():
        return int(text)
    from kubernetes.utils import parse_quantity  # imported late: it takes a second

    return int(parse_quantity(text))


def condition(pod: Object) -> str:
    """The pod's phase, with whatever the kubelet says is wrong."""
    status = pod.get("status", {})
    reports = [status, *(each for each in status.get("conditions", []) if each.get("reason") == "Unschedulable")]
    for container in status.get("containerStatuses", []):
        reports += [*container.get("state", {}).values(), *container.get("lastState", {}).values()]
    reasons = [
        " ".join(f"{report['reason']} {report.get('message', '')}".split()) for report in reports if "reason" in report
    ]
    phase = f"pod {label(pod)} is {status.get('phase', 'Pending')}"
    return "; ".join([phase, *(reason[:400] for reason in dict.fromkeys(reasons))])


def allocatable(node: Object) -> dict[str, int]:
    listed = node["status"].get("allocatable", {}).items()
    return {name: quantity(count) for name, count in listed if name.startswith(GPU_RESOURCE_PREFIX) and count != "0"}
