"""NVIDIA's DRA plugin on a Node, the pods that have claims from it, and what it offers."""

from collections.abc import Iterable

from ....module_utils._kubelet import slices
from ....module_utils._kubelet.claims import DRIVER
from ..._drain import gpu_pods
from ..._kube.api import Api, Object, tolerating
from ..._kube.nodes import Member
from ..._kube.permissions import Permission

LIST_SLICES = Permission("list", "resourceslices", "resource.k8s.io")
_GPU_PROGRAM = "gpu-kubelet-plugin"
_DOMAIN_PROGRAM = "compute-domain-kubelet-plugin"  # the chart runs it in the same pod


def offers_gpus(pod: Object) -> bool:
    return _runs(pod, _GPU_PROGRAM)


def is_plugin(pod: Object) -> bool:
    """Also one for ComputeDomains alone, which may run beside a device plugin."""
    return offers_gpus(pod) or _runs(pod, _DOMAIN_PROGRAM)


def _runs(pod: Object, program: str) -> bool:
    """Each installer has names and labels of its own."""
    paths = [volume.get("hostPath", {}).get("path", "") for volume in pod["spec"].get("volumes", [])]
    words = [word for each in pod["spec"]["containers"] for word in (*each.get("command", ()), *each.get("args", ()))]
    return any("plugins_registry" in path for path in paths) and any(program in word for word in words)


def is_ready(pod: Object) -> bool:
    return any((each["type"], each["status"]) == ("Ready", "True") for each in pod["status"].get("conditions", []))


def holders(api: Api, running: Iterable[Object]) -> list[Object]:
    """The kubelet cannot end these without the plugin."""
    return [pod for pod in running if gpu_pods.claims_gpu(api, pod)]


def devices_of(api: Api, pod: Object) -> list[str]:
    """The names of the GPUs and MIG devices that its claims keep from other pods."""
    return [
        result["device"]
        for allocation in gpu_pods.allocations(api, pod)
        for result in allocation or ()
        if result["driver"] == DRIVER and not result.get("adminAccess")
    ]


def offered(member: Member) -> list[slices.Device]:
    for version in slices.API_VERSIONS:
        with tolerating(404):
            path = f"/apis/resource.k8s.io/{version}/resourceslices"
            return slices.offered(member.api.list(path, field_selector=slices.selector(member.name)))
    return []


def free_class(member: Member, running: Iterable[Object]) -> str | None:
    """The DeviceClass of a device that no pod has. A MIG device proves more than a whole GPU does."""
    taken = {device for pod in running for device in devices_of(member.api, pod)}
    devices = offered(member)
    busy = {device.uuid or device.parent for device in devices if device.name in taken}
    kinds = {device.kind for device in devices if device.uuid and device.uuid not in busy and not device.is_tainted}
    return next((f"{kind}.nvidia.com" for kind in ("mig", "gpu") if kind in kinds), None)


def lacks_chart(api: Api) -> bool:
    """Not in doubt."""
    with tolerating(403):
        return not any(api.get(f"/apis/resource.k8s.io/{each}/deviceclasses/{DRIVER}") for each in slices.API_VERSIONS)
    return False
