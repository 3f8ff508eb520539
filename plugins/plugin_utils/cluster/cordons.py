"""Set and lift a cordon of ours. module_utils/cordon.py decides whose a cordon is."""

from __future__ import annotations

from collections.abc import Callable

from ...module_utils import cordon as ownership
from ...module_utils.errors import GpuNodeError
from . import events
from .api import MERGE_PATCH, ApiError, Object
from .nodes import Member

_TRIES = 20


def holder(node: Object) -> str:
    """Our owner's name, `other`, or empty for a Node that is not cordoned."""
    return (ownership.owner(node) or "other") if ownership.is_cordoned(node) else ""


def cordon(member: Member, by: str) -> bool:
    """Whether this call cordoned it. `member.node` is brought up to date."""
    before = _change(member, lambda node: ownership.cordon_patch(node, by))
    if made := before != by == holder(member.node):
        events.record(member.api, member.name, "Cordoned", f"Cordoned by gpunode.stack ({by})")
    return made


def uncordon(member: Member, by: str) -> bool:
    """Whether this call lifted a cordon. `member.node` is brought up to date."""
    before = _change(member, lambda node: ownership.uncordon_patch(node, by))
    if lifted := before == by and not holder(member.node):
        events.record(member.api, member.name, "Uncordoned", f"Uncordoned by gpunode.stack ({by})")
    return lifted


def take_over(member: Member, by: str, former: str) -> None:
    """From another part of the collection, which would lift its cordon too early."""
    _change(member, lambda node: ownership.claim_patch(node, by) if ownership.owner(node) == former else None)


def _change(member: Member, patch_for: Callable[[Object], Object | None]) -> str:
    """Returns who held the Node before."""
    holders = []
    for _ in range(_TRIES):
        node = member.api.request("GET", member.path)
        holders.append(holder(node))
        try:
            if patch := patch_for(node):
                node = member.api.request(
                    "PATCH", member.path, patch, content_type=MERGE_PATCH, field_manager=ownership.FIELD_MANAGER
                )
        except ApiError as error:
            if error.status != 409:
                raise
        else:
            member.node.clear()
            member.node.update(node)
            return holders[0]
    raise GpuNodeError(
        f"Node {member.name} changed {_TRIES} times between being read and being patched, so its cordon is as it "
        "was. See what writes to it with `kubectl get node --watch`, then run again."
    )
