"""Keep NVIDIA's DRA plugin off a Node for a while, but never while a pod there has a claim from it.

A taint does that, since the labels in the chart's own affinity are not ours. It also says whose pause this is.
"""

from collections.abc import Callable, Mapping, Sequence

from ....module_utils._base import waiting
from ....module_utils._components.device_plugin.static_plugin import MIG
from ..._drain import drain_rules, eviction
from ..._kube import placement
from ..._kube.api import MERGE_PATCH, ApiError, Object
from ..._kube.names import DRA_LABEL
from ..._kube.nodes import Member
from . import dra_pods

TAINT = "gpunode.stack/dra-paused"
Labels = Mapping[str, str | None]  # None takes a label off
_DOMAIN_LABEL = "resource.nvidia.com/computeDomain"  # it goes with the last pod of the domain, and so does its daemon
_HOLDERS_SECONDS, _PLUGIN_SECONDS = 150, 45


def paused_by(node: Object) -> str | None:
    return next((taint["value"] for taint in node.get("spec", {}).get("taints", []) if taint["key"] == TAINT), None)


def stays(member: Member, pod: Object, labels: Labels) -> bool:
    """Whether its DaemonSet would run it during a pause in which the Node has these labels too."""
    spec = placement.template_of(member.api, pod)
    if spec is None:
        return False
    if dra_pods.is_plugin(pod):
        return placement.tolerates(spec, TAINT) and _selects(member, spec, {**labels, DRA_LABEL: "paused"})
    if dra_pods.holders(member.api, [pod]):  # the pause evicts it, and it has to be kept off while the plugin runs
        early = sparing_plugin(member, labels)
        return placement.tolerates(spec, TAINT) and _selects(member, spec, {**early, _DOMAIN_LABEL: None})
    return _selects(member, spec, {**labels, _DOMAIN_LABEL: None})


def _selects(member: Member, spec: Object, labels: Labels) -> bool:
    during = {**member.node["metadata"].get("labels", {}), **labels}
    return placement.selects(spec, {key: value for key, value in during.items() if value is not None})


def sparing_plugin(member: Member, labels: Labels) -> Labels:
    """Those that can be set while pods have claims."""
    plugins = filter(dra_pods.is_plugin, member.pods() if labels else ())
    specs = list(filter(None, (placement.template_of(member.api, pod) for pod in plugins)))
    early: dict[str, str | None] = {}
    for key, value in labels.items():
        if all(_selects(member, spec, {**early, key: value}) for spec in specs):
            early[key] = value
    return early


def obstacle(member: Member) -> str:
    """Why the cluster would not take the taint, or nothing. It is set only once the pods have gone."""
    node = member.api.request("GET", member.path)
    patch = _tainted(node, "check") | {"metadata": {"resourceVersion": node["metadata"]["resourceVersion"]}}
    try:
        member.api.text("PATCH", member.path, patch, content_type=MERGE_PATCH, dry_run="All")
    except ApiError as error:
        if error.status == 409:  # it has just changed, which says nothing
            return ""
        if error.status not in (400, 403, 422):
            raise
        return f"The cluster refuses the taint that pauses the DRA plugin: {error.said}. examples/rbac.yml allows it."
    return ""


def pause(member: Member, by: str, after_drain: Labels | None = None) -> bool:
    """False if the plugin has to stay for a pod. Either way, resume(by) makes it start anew.

    Only `after_drain` does a DaemonSet's pod with a claim go, if the taint or these labels keep it off.
    """
    running = member.pods()
    plugins = list(filter(dra_pods.is_plugin, running))
    if not plugins and DRA_LABEL not in member.node["metadata"].get("labels", {}):
        return True
    member.change(lambda node: _tainted(node, by) if paused_by(node) in (None, MIG) else None)
    holders = dra_pods.holders(member.api, running)
    if after_drain is not None and any(map(dra_pods.is_ready, plugins)):  # or none of them can end
        going = [pod for pod in holders if drain_rules.daemon_set_of(pod) and not stays(member, pod, after_drain)]
        _end(member, [*going, *filter(drain_rules.is_terminating, holders)], _HOLDERS_SECONDS)
    if holders and dra_pods.holders(member.api, member.pods()):
        return False
    member.change(lambda node: _relabelled(node, "paused"))
    _end(member, plugins, _PLUGIN_SECONDS)
    return True


def resume(member: Member, by: str) -> None:
    """Someone else's pause stays."""
    if paused_by(member.api.request("GET", member.path)) == by:
        # It reads the driver and the devices only as it starts. Claims outlast that.
        _end(member, list(filter(dra_pods.is_plugin, member.pods())), _PLUGIN_SECONDS)
        member.change(lambda node: _tainted(node, None) | _relabelled(node, "true"))


def leave(member: Member) -> None:
    member.change(lambda node: {**_tainted(node, None), "metadata": {"labels": {DRA_LABEL: None}}})


def await_none(member: Member, is_awaited: Callable[[Object], bool], timeout: float) -> list[Object]:
    """Returns those that are still there."""
    return waiting.poll(
        lambda: list(filter(is_awaited, member.pods())), lambda left: not left, timeout=timeout, eager=True
    )


def _end(member: Member, going: Sequence[Object], timeout: float) -> None:
    """Only a kubelet confirms a pod's end, and it may be down. The node itself sees who uses its GPUs."""
    for pod in going:
        if not drain_rules.is_terminating(pod):
            eviction.evict(member.api, pod)
    if uids := {pod["metadata"]["uid"] for pod in going}:
        await_none(member, lambda pod: pod["metadata"]["uid"] in uids, timeout)


def _tainted(node: Object, by: str | None) -> Object:
    others = [taint for taint in node.get("spec", {}).get("taints", []) if taint["key"] != TAINT]
    ours = [{"key": TAINT, "value": by, "effect": "NoSchedule"}] if by else []
    return {"metadata": {}, "spec": {"taints": [*others, *ours]}}


def _relabelled(node: Object, value: str) -> Object:
    """Empty for a Node without our label."""
    return {"metadata": {"labels": {DRA_LABEL: value}}} if DRA_LABEL in node["metadata"].get("labels", {}) else {}
