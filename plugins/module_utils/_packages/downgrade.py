"""Going to an older release takes consent: an inventory that lags behind its nodes asks for one by accident."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from .._base import versions
from .._base.errors import GpuNodeError

OPTIONS = {"allow_downgrade": {"type": "bool", "default": False}}


@dataclass(frozen=True)
class Downgrade:
    part: str
    present: str
    wanted: str


def of(part: str, present: str | None, wanted: str | None) -> list[Downgrade]:
    """The one that this move is, or none."""
    if not (present and wanted and versions.order(wanted) < versions.order(present)):
        return []
    return [Downgrade(part, versions.upstream(present), versions.upstream(wanted))]


def refuse(found: Sequence[Downgrade], *, consent: bool) -> None:
    if found and not consent:
        moves = " and ".join(f"the {each.part} from {each.present} to {each.wanted}" for each in found)
        kept = " and ".join(f"{versions.VARIABLES[each.part]}={each.present}" for each in found)
        raise GpuNodeError(
            f"This would downgrade {moves}. The inventory may be older than the node, so nothing was changed. Ask for "
            f"what the node has, with {kept}. To go down on purpose, set gpunode_allow_downgrade=true (a module's "
            "allow_downgrade)."
        )
