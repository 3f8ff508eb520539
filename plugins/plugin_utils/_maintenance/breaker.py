"""Many nodes that look sick at once are more likely to share a cause, or a false alarm, than to need a remedy each."""

from ...module_utils._base.prose import listing
from ...module_utils._kubelet import cordon
from ...module_utils._kubelet.own_node import condition_of
from ...module_utils._stack.healing import replacement
from ...module_utils._stack.maintenance import HEALING
from .._budget import census
from .._budget.ledger import allowance
from .._kube import pods
from .._kube.api import Object
from .._kube.nodes import Member

_HEALTHY = "GPUHealthy"


def objection(member: Member, selector: str | None, limit: str, found_unfit: int) -> str:
    """The cluster is asked, so that job slices and --limit hide no node. `found_unfit` is this run's own count."""
    selectors = (selector,) if selector else census.selectors_for(member.node)
    size, names = census.take(member.api, selectors, [member.name]).size, []
    if found_unfit <= allowance(limit, size):  # or each of hundreds would list every Node in full
        listed = (node for each in selectors for node in member.api.list("/api/v1/nodes", label_selector=each or None))
        fleet = {node["metadata"]["name"]: node for node in listed if any(selectors) or _has_gpus(node)}
        names = sorted({member.name, *(name for name, node in fleet.items() if _looks_sick(node))})
        size = len({member.name, *fleet})
    sick = max(found_unfit, len(names))
    if sick <= allowance(limit, size):
        return ""
    which = f" ({listing(names)})" if len(names) == sick else ""
    return (
        f"The breaker has tripped: {sick} of {size} GPU Nodes look sick{which}, and gpunode_heal_max_sick is {limit}. "
        "So many may share one cause, so no remedy is tried. Look for it in the report of gpunode.stack.validate. "
        "To heal them all the same, run with a higher gpunode_heal_max_sick."
    )


def _has_gpus(node: Object) -> bool:
    return bool(pods.allocatable(node) or condition_of(node, _HEALTHY))


def _looks_sick(node: Object) -> bool:
    """A node without the watch publishes no verdict. One that waits for replacement would count for weeks."""
    if replacement.standing(node):
        return False
    verdict = condition_of(node, _HEALTHY)
    return verdict["status"] == "False" if verdict else cordon.owner(node) == HEALING
