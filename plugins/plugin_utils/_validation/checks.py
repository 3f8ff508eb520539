"""The checks that need the API server. They come after the host's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ...module_utils._base import findings, waiting
from ...module_utils._base.errors import GpuNodeError
from ...module_utils._base.findings import Check, Finding, fail, ok, skipped, warn
from ...module_utils._base.prose import listing
from ...module_utils._components.device_plugin.checks import NOT_JOINED, describe_resources
from ...module_utils._kubelet import slices
from .._components.device_plugin import device_plugin, dra_pods, plugin_label, pod_security
from .._kube import nodes, permissions, pods, probe
from .._kube.api import ApiError, Object, connect
from .._kube.nodes import Member, NoClusterError
from .._kube.permissions import Permission
from .._kube.pods import allocatable
from . import broken_pods
from .probe_verdict import ALL_ALLOCATED, judge_probe

_ACCESS, _ADMISSION = "cluster.access", "pods.admission"
_LIST_PODS = Permission("list", "pods")


@dataclass
class Subject:
    params: Mapping[str, Any]
    host: Mapping[str, Any]  # as node_info describes it
    runtime_class: str
    offered: Mapping[str, int]  # by the device plugin to the kubelet, which the host's checks have found right
    may_compute: bool = True  # in the probe
    dra: slices.Present | None = None  # where the DRA plugin answers
    denial: Finding | None = None  # the permissions that a check was found to lack

    @cached_property
    def member(self) -> Member:
        return nodes.connect(self.params, self.host["identity"])

    @property
    def probe_pod(self) -> probe.Probe:
        """A claim brings its GPU through CDI, under any handler."""
        return replace(probe.Probe.of(self.params, "" if self.dra else self.runtime_class), claims=bool(self.dra))

    def await_node(self, judge: Callable[[Object], Finding]) -> Finding:
        def look() -> Finding:
            self.member = replace(self.member, node=self.member.api.request("GET", self.member.path))
            return judge(self.member.node)

        first = judge(self.member.node)
        if first.status == "ok":
            return first
        timeout = self.params["timeout"]
        return waiting.poll(look, lambda finding: finding.status == "ok", timeout=timeout, interval=2, eager=True)


def judge_ready(node: Object, boot_id: str) -> Finding:
    name, status = node["metadata"]["name"], node["status"]
    ready: Object = next((entry for entry in status.get("conditions", []) if entry["type"] == "Ready"), {})
    fix = "See `journalctl -u kubelet` on the node."
    if status["nodeInfo"]["bootID"] != boot_id:
        stale = ", so its Ready predates this boot" if ready.get("status") == "True" else ""
        return fail(
            f"Node {name} has an earlier boot id{stale}",
            cause="the kubelet has not reported since this boot",
            fix=f"{fix} Check that it can reach the API server.",
        )
    if ready.get("status") != "True":
        return fail(
            f"Node {name}: {ready.get('message', 'no Ready condition')}", cause="the Node is not Ready", fix=fix
        )
    return ok(f"Node {name} is Ready in this boot")


def judge_allocatable(node: Object, offered: Mapping[str, int]) -> Finding:
    """By resource: after a change of the MIG layout, the Node shows the old ones for a while."""
    counts = allocatable(node)
    evidence = f"{describe_resources(counts)}, while the kubelet has {describe_resources(dict(offered))}"
    fix = "See `journalctl -u kubelet` on the node, and the log of the device plugin's pod."
    if any(counts.get(name, 0) < count for name, count in offered.items()):
        return fail(evidence, cause="the scheduler is offered too few GPUs", fix=fix)
    if any(counts.get(name, 0) > count for name, count in offered.items()):
        return warn(evidence, cause="the scheduler is offered too many GPUs, so the kubelet may reject pods", fix=fix)
    return ok(describe_resources(counts))


def _node_ready(subject: Subject) -> Finding:
    if not subject.host["joined"]:
        return skipped(NOT_JOINED)
    try:
        return subject.await_node(lambda node: judge_ready(node, subject.host["identity"]["boot_id"]))
    except NoClusterError as reason:
        return skipped(str(reason))


def _gpus_allocatable(subject: Subject) -> Finding:
    if present := subject.dra:
        return subject.await_node(lambda _: slices.judge(dra_pods.offered(subject.member), present))
    return subject.await_node(lambda node: judge_allocatable(node, subject.offered))


def _free_resource(node: Object, running: Sequence[Object], offered: Mapping[str, int]) -> str | None:
    free = (
        name
        for name, count in allocatable(node).items()
        if name in offered and sum(pods.requested(pod, name) for pod in running) < count
    )
    # A MIG device takes more to hand to a pod than a whole GPU does, so it proves more.
    return min(free, key=lambda name: "/mig-" not in name, default=None)


def _probe(subject: Subject) -> Finding:
    params, member = subject.params, subject.member
    if not params["probe"]:
        return skipped("no probe pod in this run")

    def free_in(running: Sequence[Object]) -> str | None:
        if subject.dra:
            return dra_pods.free_class(member, running)
        return _free_resource(member.node, running, subject.offered)

    def is_settled(running: Sequence[Object]) -> bool:
        """Another run's probe gives its GPU back in a moment."""
        return bool(free_in(running)) or not (params["probe_required"] or any(map(probe.is_probe, running)))

    probe.sweep(member, unscheduled=bool(subject.dra))
    resource = free_in(waiting.poll(member.pods, is_settled, timeout=params["timeout"], interval=2, eager=True))
    if resource is None:
        return skipped(ALL_ALLOCATED)
    architecture = member.node["status"]["nodeInfo"].get("architecture", "") if subject.may_compute else ""
    wanted = replace(subject.probe_pod, computes_on=architecture)
    pod = probe.run(member, wanted, resource)
    if subject.dra and not pod["spec"].get("nodeName") and not free_in(member.pods()):
        return skipped(ALL_ALLOCATED)  # another pod took the last one first
    return judge_probe(pod, wanted.timeout)


def _no_rejected_pods(subject: Subject) -> Finding:
    try:
        dead = broken_pods.rejected(subject.member)
    except ApiError as error:
        if error.status != 403:
            raise
        return skipped(f"needs the permission to {_LIST_PODS}", kind="not_permitted")
    if not dead:
        return ok("no GPU pod has died of UnexpectedAdmissionError")
    return (fail if subject.params["fail_on_broken_pods"] else warn)(
        listing((pods.label(pod) + (" (no controller)" if pods.why_not_replaced(pod) else "") for pod in dead), most=8),
        cause="GPU pods died of UnexpectedAdmissionError: the kubelet had no healthy GPU for them, as after a reset",
        fix="The node's watch clears those that have a controller, as does gpunode.stack.validate with "
        "gpunode_repair=true. Delete the others and create them again. Drain before a reboot, and see "
        "k8s_gpu_stack_survive_reset.",
    )


def _minding_access(look: Callable[[Subject], Finding]) -> Callable[[Subject], Finding]:
    """Permissions are reviewed only after a refusal, so one that this run does without cannot fail it."""

    def guarded(subject: Subject) -> Finding:
        try:
            return look(subject)
        except ApiError as error:
            # An admission rule or a quota refuses with 403 too.
            lacking = _lacking(subject) if error.status == 403 else []
            if not lacking:
                raise
            subject.denial = fail(
                str(error),
                cause=f"the cluster credentials lack the permission to {'; '.join(map(str, lacking))}",
                fix="Grant them to the kubeconfig's user. examples/rbac.yml has a role with all that is needed."
                + (f" {probe.WITHOUT}" if any(permission.namespace for permission in lacking) else ""),
            )
            return skipped(f"needs {_ACCESS}")

    return guarded


def _lacking(subject: Subject) -> list[Permission]:
    params = subject.params
    needed = [_LIST_PODS] if params["probe"] else []
    needed += [dra_pods.LIST_SLICES] if subject.dra else []
    try:
        try:
            api = subject.member.api
        except ApiError:
            api, needed = connect(params), [Permission("get", "nodes"), Permission("list", "nodes"), *needed]
        of_probe = probe.missing_permissions(api, subject.probe_pod) if params["probe"] else []
        return [*permissions.missing(api, needed), *of_probe]
    except GpuNodeError:
        return []  # the refusal itself is then all that can be told


CHECKS: tuple[Check[Subject], ...] = (
    Check("cluster.ready", _minding_access(_node_ready), ("plugin.registered",)),
    Check("cluster.allocatable", _minding_access(_gpus_allocatable), ("cluster.ready",)),
    Check("cluster.probe", _minding_access(_probe), ("cluster.allocatable",)),
    Check(_ADMISSION, _no_rejected_pods, ("cluster.ready",)),
)


def run(subject: Subject, on_host: Sequence[Finding]) -> list[Finding]:
    found = {finding.id: finding for finding in on_host}
    plugin, checks = found["plugin.registered"], CHECKS
    if plugin.status == "fail":
        unheard = _unheard_since_boot(subject)
        if unheard and plugin.kind != "kubelet_down":
            # A kubelet that cannot reach the API server is told of no pod, and so starts no plugin.
            found[plugin.id] = replace(skipped("needs cluster.ready"), id=plugin.id)
            checks = (Check("cluster.ready", lambda _: unheard), *CHECKS[1:])
        else:
            seen = [unheard.evidence] if unheard else _plugin_pods(subject)
            found[plugin.id] = replace(plugin, evidence="; ".join([plugin.evidence, *seen]))
    found = {finding.id: finding for finding in findings.run(checks, subject, list(found.values()))}
    stopped = [name for name, finding in found.items() if name.startswith("cluster.") and finding.could_not_run]
    if stopped and found[_ADMISSION].could_not_run:  # one outage, one failure
        found[_ADMISSION] = replace(skipped(f"needs {stopped[0]}"), id=_ADMISSION)
    (access,) = findings.run([Check(_ACCESS, lambda _: subject.denial or _judge_access(subject, found))], subject)
    ordered = [*list(found.values())[: len(on_host)], access, *(found[check.id] for check in checks)]
    # What is wrong with old pods is never the reason for another finding, so it comes last.
    ordered.sort(key=lambda finding: finding.id.startswith("pods."))
    return _with_probe_required(ordered) if subject.params["probe"] and subject.params["probe_required"] else ordered


def _judge_access(subject: Subject, found: Mapping[str, Finding]) -> Finding:
    ready, plugin = found["cluster.ready"], found["plugin.registered"]
    if ready.could_not_run:
        return skipped("needs cluster.ready")
    if ready.status != "skipped":
        partly = found[_ADMISSION].kind == "not_permitted"
        return ok("the credentials may read the Node" if partly else "no check was stopped for want of a permission")
    is_fit = all(finding.status != "fail" for finding in found.values())
    if is_fit and plugin.status == "skipped" and subject.host["joined"] and subject.params["kubeconfig"]:
        # No other check has used them, and they must not fail unseen.
        return ok(f"the credentials may read Node {subject.member.name}")
    return skipped(ready.evidence)


def _with_probe_required(found: list[Finding]) -> list[Finding]:
    if any(finding.status == "fail" and not finding.id.startswith("pods.") for finding in found):
        return found
    unproven = fail(
        "",
        cause="no probe pod could run, so nothing shows that a pod can open a GPU",
        fix="Free one GPU on the Node, give credentials for its cluster, and have a device plugin running.",
    )
    return [
        replace(unproven, id=finding.id, evidence=finding.evidence)
        if (finding.id, finding.status) == ("cluster.probe", "skipped")
        else finding
        for finding in found
    ]


def _unheard_since_boot(subject: Subject) -> Finding | None:
    boot_id = subject.host["identity"]["boot_id"]
    try:
        node = subject.member.node
    except GpuNodeError:
        return None
    return None if node["status"]["nodeInfo"]["bootID"] == boot_id else judge_ready(node, boot_id)


def _plugin_pods(subject: Subject) -> list[str]:
    """The node knows that no plugin came. Only the cluster knows why."""
    try:
        pause = device_plugin.paused_by(subject.member.node)
        seen = [pods.condition(pod) for pod in device_plugin.plugin_pods(subject.member)]
        seen += [pods.condition(pod) for pod in subject.member.pods() if dra_pods.offers_gpus(pod)]
    except GpuNodeError as error:
        return [f"its pod was not looked at: {error}"]
    paused = [f"the plugin is paused by {pause}"] if pause else []
    absent = "no device plugin pod is on this Node"
    if plugin_label.value(subject.member.node) and not pause:
        absent += f" (under Pod Security, its DaemonSet's namespace needs the label {pod_security.PRIVILEGED})"
    return (seen or [absent]) + paused
