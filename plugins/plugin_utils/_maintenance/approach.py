"""How a node's change can be made: with which outage, at the cost of which pods, and what would stop it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ...module_utils._stack.upgrade.outage import Outage
from ...module_utils._stack.upgrade.replies import Survey
from .._budget.ledger_lease import name_for
from .._components import plugin_settings
from .._components.device_plugin import dra_pause, dra_pods
from .._components.device_plugin.manifests import shares_through_mps
from .._drain import drain
from .._drain.blockers import Kind
from .._kube import permissions, probe
from .._kube.api import Object, tolerating
from .._kube.names import PLUGIN_LABEL
from .._kube.nodes import Member
from .._kube.permissions import Permission
from .._kube.pods import is_static, uid_on_node
from . import labels
from .settings import DRAIN_PREFIX, Settings

_LEASES = "coordination.k8s.io"
CONSENT = "set nvidia_driver_reboot_ok=true"
HOW_TO_FREE = (
    f"Name a DaemonSet's Node label in gpunode_pause_labels, or a service in gpunode_stop_services, or {CONSENT}."
)


@dataclass
class Approach:
    outage: Outage
    why: str = ""  # a reboot
    also: tuple[str, ...] = ()  # the uids of pods that use a GPU, whether or not they asked for one
    stubborn: list[str] = field(default_factory=list)  # holders that no drain or pause takes away
    pods: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)  # the operator has to act
    obstacles: list[str] = field(default_factory=list)  # they may be gone when its turn comes
    delays: list[str] = field(default_factory=list)  # a drain waits for these
    takes_all: bool = False  # every pod has to go, although nothing reboots
    stricken: tuple[str, ...] = ()  # the names of the pods on a GPU with a definite fault

    @property
    def blockers(self) -> list[str]:
        return [*self.refusals, *self.obstacles, *self.delays]

    def drain_for(self, outage: Outage, given: drain.Options) -> drain.Options:
        pods = "all" if self.takes_all or outage == Outage.REBOOT else given.pods
        return replace(given, pods=pods, holders=self.also, stricken=self.stricken)


def choose(member: Member, survey: Survey, settings: Settings) -> Approach:
    approach = Approach(Outage.of(survey.outage))
    pods = member.pods() if approach.outage or "mig" in survey.changes else []
    approach.also, approach.stubborn = sort_holders(member, pods, survey.holders, settings)
    if approach.outage == Outage.REBOOT:
        approach.why = f"The reboot is for the {survey.reason}."
        if not settings.may_reboot:
            approach.refusals.append(f"The change of the {survey.reason} takes a reboot. To allow one, {CONSENT}.")
    elif approach.stubborn:
        used = used_by(approach.stubborn)
        if settings.may_reboot:
            approach.outage, approach.why = Outage.REBOOT, used
        else:
            approach.obstacles.append(f"{used} {HOW_TO_FREE}")
    if "mig" in survey.changes and (fault := mig_strategy_fault(pods, settings.mig_layout or [])):
        approach.refusals.append(fault)
    return with_forecast(member, approach, settings)


def used_by(stubborn: Sequence[str]) -> str:
    return f"The GPUs are in use by {', '.join(stubborn)}, which a drain leaves."


def with_forecast(member: Member, approach: Approach, settings: Settings) -> Approach:
    """Of the drain and the pause."""
    if approach.outage and settings.pause_labels and (refused := labels.obstacle(member, settings.pause_labels)):
        approach.refusals.append(refused)
    if approach.outage:
        if any(map(dra_pods.is_plugin, _pods_if_allowed(member))) and (refused := dra_pause.obstacle(member)):
            approach.refusals.append(refused)
        _add_forecast(approach, drain.forecast(member, approach.drain_for(approach.outage, settings.drain)))
    return approach


def missing_permissions(member: Member, settings: Settings) -> list[str]:
    has_dra = any(map(dra_pods.offers_gpus, _pods_if_allowed(member)))
    needed = [*for_upgrade(settings.namespace, settings.pool), *([dra_pods.LIST_SLICES] if has_dra else [])]
    lacking = permissions.missing(member.api, needed)
    text = f"The cluster credentials may not {', '.join(map(str, lacking))}. examples/rbac.yml grants that."
    no_probe = probe.obstacle(member, replace(settings.probe, claims=has_dra)) if settings.probe else ""
    return [*([text] if lacking else []), *([no_probe] if no_probe else [])]


def _pods_if_allowed(member: Member) -> list[Object]:
    with tolerating(403):  # the permission is named elsewhere
        return member.pods()
    return []


def _add_forecast(approach: Approach, report: drain.Report) -> None:
    approach.pods = [*report.pods, *(f"{name} (left to finish)" for name in report.waited_for)]
    approach.notes += report.notes
    lists = {Kind.PERMISSION: approach.refusals, Kind.BARE_POD: approach.obstacles, Kind.LOCAL_DATA: approach.obstacles}
    for blocker in report.blockers:
        lists.get(blocker.kind, approach.delays).append(blocker.worded(DRAIN_PREFIX))


def sort_holders(
    member: Member, pods: Sequence[Object], holders: Sequence[Object], settings: Settings
) -> tuple[tuple[str, ...], list[str]]:
    by_uid = {uid_on_node(pod): pod for pod in pods}
    evictable, stubborn = [], []
    for holder in holders:
        pod = by_uid.get(holder["pod"])
        if holder["fleeting"] or (pod and PLUGIN_LABEL in pod["metadata"].get("labels", {})):
            continue
        if not holder["pod"] or (pod and _stays(member, pod, settings)):
            stubborn.append(holder["name"])
        elif pod:  # else it has ended since
            evictable.append(holder["pod"])
    return tuple(dict.fromkeys(evictable)), stubborn


def _stays(member: Member, pod: Object, settings: Settings) -> bool:
    return is_static(pod) or dra_pause.stays(member, pod, settings.pause_labels or {})


def mig_strategy_fault(pods: Sequence[Object], layout: Sequence[Object]) -> str:
    """The plugin's settings are its pool's, so they are not changed one node at a time."""
    profiles = plugin_settings.mig_profiles(layout)
    for pod in (pod for pod in pods if PLUGIN_LABEL in pod["metadata"].get("labels", {})):
        settings = {each["name"]: each.get("value") for each in pod["spec"]["containers"][0].get("env", [])}
        strategy = settings.get("MIG_STRATEGY") or "none"
        if profiles and shares_through_mps(pod):
            return plugin_settings.mps_fault(profiles)
        if not plugin_settings.can_offer(strategy, profiles):
            return (
                f"The device plugin runs with the MIG strategy {strategy}, and could not offer {', '.join(profiles)}. "
                "First run gpunode.stack.bootstrap with k8s_gpu_stack_device_plugin_mig_strategy=mixed and the "
                "present layout, which disturbs no pod."
            )
    return ""


def for_upgrade(namespace: str, pool: str = "default") -> list[Permission]:
    """What a rollout cannot do without, if its Lease is in this namespace. The probe asks for itself."""
    return [
        *(Permission(verb, "nodes") for verb in ("get", "list", "patch")),
        Permission("list", "pods"),
        Permission("create", "pods/eviction"),
        Permission("create", "leases", _LEASES, namespace),
        *(
            Permission(verb, "leases", _LEASES, namespace, name_for(pool))
            for verb in ("get", "list", "update", "delete")
        ),
    ]
