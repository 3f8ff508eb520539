"""Move a Node between a device plugin and DRA. Neither knows what the other has handed out, so no pod may have a GPU.

NVIDIA's chart deploys the DRA plugin. With examples/dra-values.yml, it goes where our label is.
"""

from collections.abc import Sequence
from functools import partial

from ....module_utils._base import versions
from ....module_utils._base.errors import GpuNodeError
from ....module_utils._base.plan import Step
from ....module_utils._base.prose import listing
from ....module_utils._components.device_plugin.dra_check import CHOOSE
from ....module_utils._kubelet.pod_resources import GPU_RESOURCE_PREFIX
from ..._kube import placement, pods
from ..._kube.api import Object, tolerating
from ..._kube.names import DRA_LABEL
from ..._kube.nodes import Member
from . import dra_pause, dra_pods

INSTALL = "Install NVIDIA's DRA chart with examples/dra-values.yml, then run gpunode.stack.bootstrap again."
_LEAST_KUBELET = "1.34.2"
_EXIT_SECONDS = 180
_FROM_DRA = "DRA, and could not end without its plugin"


def is_labelled(node: Object) -> bool:
    return DRA_LABEL in node["metadata"].get("labels", {})


def plugin_pods(member: Member) -> list[Object]:
    return list(filter(dra_pods.offers_gpus, member.pods()))


def shows_plugin(member: Member) -> bool:
    """Its slices outlast a restart of its pod."""
    if dra_pause.paused_by(member.node) or plugin_pods(member):
        return True
    with tolerating(403):
        return bool(dra_pods.offered(member))
    return False


def both(name: str) -> GpuNodeError:
    return GpuNodeError(
        f"{name} has NVIDIA's DRA plugin for GPUs, and beside a device plugin two pods can get the same GPU. {CHOOSE}"
    )


def kubelet_obstacle(member: Member) -> str:
    version = member.node["status"]["nodeInfo"].get("kubeletVersion", "")
    if not version or versions.numbers(version)[:3] >= versions.numbers(_LEAST_KUBELET):
        return ""
    return f"NVIDIA's DRA plugin needs Kubernetes {_LEAST_KUBELET} or later, and the kubelet is {version}. Upgrade it."


def joining_steps(member: Member) -> list[Step]:
    """For when the device plugin has gone. A pod may have come while it did."""

    def join() -> None:
        if not plugin_pods(member):
            require_no_plugin_users(member)
        _label(member)

    steps = _ending_pause(member)
    if member.node["metadata"].get("labels", {}).get(DRA_LABEL) != "true":
        steps.append(Step(f"label Node {member.name} with {DRA_LABEL}=true", join))
    return steps


def _label(member: Member) -> None:
    member.change(lambda node: {"metadata": {"labels": {DRA_LABEL: "paused" if dra_pause.paused_by(node) else "true"}}})


def _ending_pause(member: Member) -> list[Step]:
    """That of a run which was killed."""
    holder = dra_pause.paused_by(member.node)
    return (
        [Step(f"end the DRA plugin's pause by {holder}", partial(dra_pause.resume, member, holder))] if holder else []
    )


def leaving_steps(member: Member) -> list[Step]:
    def leave() -> None:
        require_no_claims(member)
        dra_pause.leave(member)
        if left := dra_pause.await_none(member, partial(_follows_label, member), _EXIT_SECONDS):
            raise GpuNodeError(
                f"The DRA plugin is still on Node {member.name} {_EXIT_SECONDS} s after it lost its label: "
                f"{pods.condition(left[0])}. See `journalctl -u kubelet` on the node, then run again."
            )
        if late := dra_pods.holders(member.api, member.pods()):
            _label(member)  # its plugin has to come back for it
            _refuse(member, late, _FROM_DRA)

    follows = any(_follows_label(member, pod) for pod in member.pods())  # after a run that did not see it end
    if not (is_labelled(member.node) or dra_pause.paused_by(member.node) or follows):
        return []
    require_no_claims(member)
    return [Step(f"take {DRA_LABEL} off Node {member.name}, and wait for the DRA plugin to end", leave)]


def would_stay(member: Member) -> bool:
    """During a pause, nothing shows where its DaemonSet wants it."""
    return bool(dra_pause.paused_by(member.node)) or any(not _follows_label(member, pod) for pod in plugin_pods(member))


def _follows_label(member: Member, pod: Object) -> bool:
    if not dra_pods.offers_gpus(pod):
        return False
    spec = placement.template_of(member.api, pod)
    without = {key: value for key, value in member.node["metadata"].get("labels", {}).items() if key != DRA_LABEL}
    return spec is not None and not placement.selects(spec, without)


def require_no_claims(member: Member) -> None:
    _refuse(member, dra_pods.holders(member.api, member.pods()), _FROM_DRA)


def require_no_gpu_claims(member: Member) -> None:
    """Also where the plugin has gone from under them. A ComputeDomain's channel is no GPU."""
    users = [pod for pod in member.pods() if dra_pods.devices_of(member.api, pod)]
    _refuse(member, users, "DRA, and a device plugin would offer those to other pods as free")


def require_no_plugin_users(member: Member) -> None:
    def has_limit(pod: Object) -> bool:
        containers = (*pod["spec"]["containers"], *pod["spec"].get("initContainers", ()))
        names = {name for each in containers for name in each.get("resources", {}).get("limits", {})}
        return any(pods.requested(pod, name) for name in names if name.startswith(GPU_RESOURCE_PREFIX))

    users = [pod for pod in member.pods() if has_limit(pod) and not pod["status"].get("extendedResourceClaimStatus")]
    _refuse(member, users, "a device plugin, and DRA would offer those to other pods as free")


def _refuse(member: Member, users: Sequence[Object], source: str) -> None:
    if users:
        raise GpuNodeError(
            f"Pods on Node {member.name} have GPUs from {source}: {listing(map(pods.label, users))}. "
            "Drain the Node, take off any DaemonSet among these, and run again."
        )
