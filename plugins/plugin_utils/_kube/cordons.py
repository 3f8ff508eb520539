"""Set and lift a cordon of ours. _kubelet/cordon.py decides whose a cordon is."""

import time
from collections.abc import Callable

from ...module_utils._base.errors import GpuNodeError
from ...module_utils._kubelet import cordon as ownership
from . import events
from .api import ApiError, Object
from .nodes import Member

OF_THE_NODE = ("gate", "watch")  # owners of cordons that the node lifts by itself
_LOOK_SECONDS = 10


class NodeDeletedError(GpuNodeError):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"Node {name} was deleted from the cluster meanwhile. Take its host out of the inventory, or join it again."
        )


class UnconfirmedError(GpuNodeError):
    """A patch was sent, and the server can no longer be asked whether it landed."""

    def __init__(self, cause: GpuNodeError, name: str) -> None:
        super().__init__(f"{cause} Node {name} may be cordoned: `kubectl get node {name}` shows whether it is.")
        self.cause = cause


def holder(node: Object) -> str:
    """Our owner's name, `other`, or empty for a Node that is not cordoned."""
    return (ownership.owner(node) or "other") if ownership.is_cordoned(node) else ""


def refresh(member: Member, *, patient: bool = False) -> None:
    """Bring `member.node` up to date. Unless `patient`, it does not wait for a server that is away."""
    api = member.api if patient else member.api.patient(0).until(time.monotonic() + _LOOK_SECONDS)
    node = api.get(member.path)
    if node is None:
        raise NodeDeletedError(member.name)
    member.node.update(node)


def cordon(member: Member, by: str) -> bool:
    """Whether this call cordoned it. Either way, autoscalers are kept off. `member.node` is brought up to date."""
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


def take_over(member: Member, by: str, *former: str) -> None:
    """From another part of the collection, which would lift its cordon too early."""
    _change(member, lambda node: ownership.claim_patch(node, by) if ownership.owner(node) in former else None)


def let_autoscalers_in(member: Member, by: str) -> None:
    _change(member, lambda node: ownership.unshield_patch(node, by))


def _change(member: Member, patch_for: Callable[[Object], Object | None]) -> str:
    """Returns the holder before. An error is no proof that the patch was not made, so the Node is asked."""
    sent_for: list[str] = []

    def noting(node: Object) -> Object | None:
        if patch := patch_for(node):
            sent_for.append(holder(node))
        return patch

    try:
        return holder(member.change(noting))
    except GpuNodeError as error:
        if isinstance(error, ApiError) and error.status == 404:
            raise NodeDeletedError(member.name) from None
        if not sent_for or (isinstance(error, ApiError) and not error.may_have_landed):
            raise
        try:
            refresh(member)
        except NodeDeletedError:
            raise
        except GpuNodeError:
            raise UnconfirmedError(error, member.name) from None
        if patch_for(member.node):
            raise
        return sent_for[0]
