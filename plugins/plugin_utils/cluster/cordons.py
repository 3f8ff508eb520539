"""Set and lift a cordon of ours. module_utils/cordon.py decides whose a cordon is."""

from __future__ import annotations

from ...module_utils import cordon as ownership
from . import events
from .api import Object
from .nodes import Member


def holder(node: Object) -> str:
    """Our owner's name, `other`, or empty for a Node that is not cordoned."""
    return (ownership.owner(node) or "other") if ownership.is_cordoned(node) else ""


def cordon(member: Member, by: str) -> bool:
    """Whether this call cordoned it. `member.node` is brought up to date."""
    before = holder(member.change(lambda node: ownership.cordon_patch(node, by)))
    if made := before != by == holder(member.node):
        events.record(member.api, member.name, "Cordoned", f"Cordoned by gpunode.stack ({by})")
    return made


def uncordon(member: Member, by: str) -> bool:
    """Whether this call lifted a cordon. `member.node` is brought up to date."""
    before = holder(member.change(lambda node: ownership.uncordon_patch(node, by)))
    if lifted := before == by and not holder(member.node):
        events.record(member.api, member.name, "Uncordoned", f"Uncordoned by gpunode.stack ({by})")
    return lifted


def take_over(member: Member, by: str, former: str) -> None:
    """From another part of the collection, which would lift its cordon too early."""
    member.change(lambda node: ownership.claim_patch(node, by) if ownership.owner(node) == former else None)
