"""Bring a node from whichever device plugin it has to the wanted one. The old one ends before the new one starts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ....module_utils._base.errors import GpuNodeError
from ....module_utils._base.plan import Diff, Plan, Step
from ....module_utils._components.device_plugin.static_plugin import UPGRADE, digest
from ..._kube import pods, probe
from ..._kube.api import Api
from ..._kube.names import DRA_LABEL, PLUGIN_LABEL
from ..._kube.nodes import Member
from . import device_plugin, dra_moves, dra_pods, manifests, plugin_label, plugin_slicing, pod_security
from .manifests import Plugin

_AGAIN = "Once the node has joined, run gpunode.stack.bootstrap again with gpunode_kubeconfig set."
_PAUSED = (
    "The device plugin is left to do, because an upgrade has paused it. If none is running, run "
    "gpunode.stack.upgrade again to finish that one."
)


@dataclass(frozen=True)
class Site:
    """What can be reached from here."""

    on_node: Callable[..., Mapping[str, Any]]  # calls the node's half
    node: Mapping[str, Any]  # as node_info describes it; empty if there is none
    cluster: Api | None = None
    member: Member | None = None
    unreachable: str = ""  # why there is no cluster
    planning: bool = False  # nothing will be applied, so `node` is recent enough to go by
    record: Callable[..., object] = field(kw_only=True)  # stores what validation is to expect of the node

    @property
    def has_dra(self) -> bool:
        return bool(self.node.get("dra", {}).get("answers"))

    @property
    def expects_dra(self) -> bool:
        return bool(self.node.get("record", {}).get("dra"))

    @property
    def shows_dra(self) -> bool:
        """By what is known without another request."""
        return self.has_dra or self.expects_dra or bool(self.member and dra_moves.is_labelled(self.member.node))

    @property
    def has_own_plugin(self) -> bool:
        return self.has_static_pod or bool(self.member and plugin_label.value(self.member.node))

    @property
    def has_static_pod(self) -> bool:
        return bool(self.node.get("static_plugin", {}).get("installed"))


@dataclass
class _Work:
    """For this node alone."""

    steps: list[Step] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    paused: bool = False
    remaining: str = ""


def resolve(site: Site, mode: str) -> str:
    """A node keeps DRA until another mode is named, since its plugin may be away for a moment."""
    if mode != "auto":
        return mode
    member = site.member
    if site.has_own_plugin:
        if site.has_dra:
            raise dra_moves.both(f"Node {member.name}" if member else "This node")
        return "daemonset"
    return "dra" if site.shows_dra or (member and dra_moves.shows_plugin(member)) else "daemonset"


def plan(site: Site, mode: str, plugin: Plugin, static_options: Mapping[str, Any]) -> Plan:
    mode = resolve(site, mode)
    shared, own, is_ours = _shared_plan(site, mode, plugin), _Work(), mode in ("static", "daemonset")
    if site.member and device_plugin.paused_by(site.member.node) == UPGRADE:
        own.paused = True
    elif mode == "dra":
        _to_dra(own, site)
    elif mode == "static":
        _from_dra(own, site)
        _to_static(own, site, plugin, static_options)
    elif mode == "daemonset":
        _from_dra(own, site)
        _to_daemon_set(own, site, plugin)
    else:
        _to_external(own, site)
    if site.member and own.steps and not own.paused and is_ours:
        plugin_slicing.require_idle_node(site.member, plugin)
    remaining = _PAUSED if own.paused else own.remaining or _remaining(site, mode, plugin)
    has_part = site.cluster is not None and (is_ours or bool(plugin.runtime_class))
    return Plan(
        [*shared.steps, *([] if own.paused else own.steps)],
        {
            "deployed": has_part,
            "remaining": remaining,
            "expected": not own.paused and (mode == "static" or not remaining or (mode == "dra" and site.has_dra)),
            "mode": mode,
            **shared.facts,
        },
        [*shared.warnings, *own.warnings, *(plugin.settings.warnings if is_ours else [])],
    )


def _shared_plan(site: Site, mode: str, plugin: Plugin) -> Plan:
    """What this node shares with the others."""
    if site.cluster is None:
        return Plan()
    steps = device_plugin.runtime_class_steps(site.cluster, plugin.runtime_class) if plugin.runtime_class else []
    steps += probe.namespace_steps(site.cluster)
    if mode != "daemonset":
        return Plan(steps)
    applying, pool = device_plugin.daemon_set_plan(site.cluster, plugin)
    label = plugin_label.value(site.member.node) if site.member else None
    facts = {"pool": {**pool, "member": plugin_label.pool(label) == plugin.pool}}
    return Plan(steps + applying, facts, pod_security.review(site.cluster, plugin))


def _to_static(work: _Work, site: Site, plugin: Plugin, options: Mapping[str, Any]) -> None:
    leaving: list[Step] = []
    if site.member and (plugin_label.value(site.member.node) or not site.has_static_pod):
        device_plugin.refuse_foreign(site.member)
        leaving = _out_of_pool(site.member)
    if plugin.pull_secrets and not options.get("username"):
        work.warnings.append(
            "A static pod can use no pull secret. If the registry wants a login, set "
            "k8s_gpu_stack_device_plugin_registry_username and k8s_gpu_stack_device_plugin_registry_password."
        )
    manifest = device_plugin.to_yaml(manifests.static_pod(plugin))
    wanted = {**options, "manifest": manifest, "config": plugin.settings.config, "image": plugin.image}
    settled = site.node.get("static_plugin", {}).get("settled") == digest(manifest, plugin.settings.config)
    if site.planning and settled and not leaving and "directory" not in options:
        return
    image, pod = _node_steps(work, site, wanted, replaces_another=bool(leaving))
    work.steps += image + leaving + pod  # a failed pull leaves the node with the plugin that it has


def _out_of_pool(member: Member) -> list[Step]:
    leaving = device_plugin.leaving_steps(member)
    if not leaving and device_plugin.daemon_set_pods(member):
        return [Step("wait for the DaemonSet's pod to end", partial(device_plugin.await_exit, member))]
    return leaving


def _to_daemon_set(work: _Work, site: Site, plugin: Plugin) -> None:
    if site.member is None and site.node.get("joined"):
        return  # a static pod goes on serving until something can take its place
    joining = site.member and plugin_label.value(site.member.node) != plugin.pool
    _remove_static_pod(work, site, seen=bool(site.member and joining and device_plugin.has_mirror_pod(site.member)))
    if site.member:
        work.steps += device_plugin.membership_steps(site.member, plugin)
        labels = site.member.node["metadata"].get("labels", {})
        lacking = [f"{name}={value}" for name, value in plugin.node_selector.items() if labels.get(name) != value]
        if lacking:
            work.warnings.append(
                f"Node {site.member.name} lacks {', '.join(lacking)}, which k8s_gpu_stack_device_plugin_node_selector "
                "asks for. It has no device plugin until something gives it those labels."
            )


def _to_dra(work: _Work, site: Site) -> None:
    member, recording = site.member, Step("record that the node uses DRA", partial(site.record, dra=True))
    if not site.node:
        return
    if member is None:
        if site.unreachable:
            work.remaining = f"The label {DRA_LABEL}=true is left to do, because {site.unreachable}. {_AGAIN}"
        if not site.node.get("joined"):
            _remove_static_pod(work, site, seen=False)
        elif site.has_static_pod or not site.has_dra:
            return  # a device plugin goes on serving until it is known that no pod has a GPU from it
    else:
        _leave_for_dra(work, site, member)
    work.steps += [] if site.expects_dra else [recording]
    work.steps += dra_moves.joining_steps(member) if member else []


def _leave_for_dra(work: _Work, site: Site, member: Member) -> None:
    for pod in device_plugin.foreign_pods(member):
        raise GpuNodeError(
            f"Pod {pods.label(pod)} runs a device plugin on {member.name}, and beside DRA two pods can get the same "
            "GPU. Drain the Node, take that plugin off it, and run again."
        )
    leaving = _out_of_pool(member)
    serves = bool(leaving) or site.has_static_pod
    if not (site.has_dra or dra_moves.plugin_pods(member)):
        no_chart = "The cluster has no DeviceClass gpu.nvidia.com. " * dra_pods.lacks_chart(member.api)
        obstacle = dra_moves.kubelet_obstacle(member) or site.node.get("dra", {}).get("obstacle")
        if obstacle or (no_chart and serves):
            why = obstacle or no_chart + dra_moves.INSTALL
            raise GpuNodeError(f"Node {member.name} was not moved to DRA, and would offer no GPU there. {why}")
        work.remaining = no_chart and f"The DRA plugin is left to do. {no_chart}{dra_moves.INSTALL}"
    if serves:
        dra_moves.require_no_plugin_users(member)
    _remove_static_pod(work, site, seen=False)
    work.steps += leaving


def _from_dra(work: _Work, site: Site) -> None:
    member = site.member
    if site.has_own_plugin and not site.shows_dra:
        return
    if member is None:
        if site.shows_dra and site.node["joined"]:
            raise GpuNodeError(
                f"This node uses DRA, and stays with it because {site.unreachable}. Set gpunode_kubeconfig to move it."
            )
    elif dra_moves.would_stay(member):
        raise dra_moves.both(f"Node {member.name}")
    else:
        work.steps += dra_moves.leaving_steps(member)
        dra_moves.require_no_gpu_claims(member)
    if site.expects_dra:
        work.steps.append(Step("record that the node uses a device plugin", partial(site.record, dra=False)))


def _to_external(work: _Work, site: Site) -> None:
    member = site.member
    _remove_static_pod(work, site, seen=bool(member and not site.planning and device_plugin.has_mirror_pod(member)))
    if member is None or plugin_label.value(member.node) is None:
        return
    if device_plugin.foreign_pods(member):  # until then, the pool's DaemonSet is the plugin that is left alone
        work.steps += device_plugin.leaving_steps(member)


def _remove_static_pod(work: _Work, site: Site, *, seen: bool) -> None:
    """`seen` is what the cluster says, since `node` may be older than the pod."""
    if seen or site.has_static_pod:
        image, pod = _node_steps(work, site, {}, replaces_another=False)
        work.steps += image + pod  # the pod's state goes last, since it tells the next run that work is left


def _node_steps(
    work: _Work, site: Site, wanted: Mapping[str, Any], *, replaces_another: bool
) -> tuple[list[Step], list[Step]]:
    planned = site.on_node(operation="plan", replaces_another=replaces_another, **wanted)
    holders = planned["pod"]["paused_by"]
    work.paused = UPGRADE in holders
    work.warnings += [*planned["pod"]["notes"], *planned["image"]["notes"]]
    if wanted and holders and not work.paused:
        work.warnings.append(f"The static device plugin stays paused by: {', '.join(holders)}.")
    return (
        _mirrored(planned["image"], partial(site.on_node, operation="image", **wanted)),
        _mirrored(planned["pod"], partial(site.on_node, operation="pod", **wanted)),
    )


def _mirrored(planned: Mapping[str, Any], apply: Callable[[], object]) -> list[Step]:
    """The node's steps as ours. It takes them all in one call, which the first of them makes."""
    steps: list[Step] = []
    for summary, shown in zip(planned["steps"], planned["diff"], strict=True):
        diff = Diff(shown["before_header"], shown["before"], shown["after"]) if "before" in shown else None
        steps.append(Step(summary, (lambda: None) if steps else apply, diff))
    return steps


def _remaining(site: Site, mode: str, plugin: Plugin) -> str:
    if site.cluster or not site.unreachable:
        return ""
    if mode != "daemonset":
        return f"The RuntimeClass is left to do, because {site.unreachable}. {_AGAIN}" if plugin.runtime_class else ""
    if site.has_static_pod and site.node["joined"]:
        return f"The static pod stays in place of the DaemonSet, because {site.unreachable}. {_AGAIN}"
    return (
        f"The device plugin and the RuntimeClass are left to do, because {site.unreachable}. {_AGAIN} If the cluster "
        f"has them already, it is enough to label the Node with {PLUGIN_LABEL}={plugin.pool}."
    )
