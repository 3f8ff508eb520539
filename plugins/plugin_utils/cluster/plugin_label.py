"""The Node label that puts a Node into a pool. During a pause it holds the pool's name, and whose pause it is."""

from __future__ import annotations

from collections.abc import Callable

from ...module_utils.cordon import FIELD_MANAGER
from ...module_utils.errors import GpuNodeError
from .api import MERGE_PATCH, ApiError, Object
from .manifests import PLUGIN_LABEL
from .nodes import Member

_PAUSED = ".paused-by-"  # no pool has a dot in its name, so no DaemonSet selects this
_ATTEMPTS = 10


def value(node: Object) -> str | None:
    found: str | None = node["metadata"].get("labels", {}).get(PLUGIN_LABEL)
    return found


def pool(label: str | None) -> str | None:
    return label and label.partition(_PAUSED)[0]


def holder(label: str | None) -> str | None:
    return (label or "").partition(_PAUSED)[2] or None


def paused(label: str, by: str) -> str:
    return f"{pool(label)}{_PAUSED}{by}"


def update(member: Member, change: Callable[[str | None], str | None]) -> str | None:
    """Change it from what it is now, whatever another run has done since the Node was read. Returns what it was."""
    for _ in range(_ATTEMPTS):
        node = member.api.request("GET", member.path)
        before = value(node)
        after = change(before)
        if after == before:
            return before
        patch = {"metadata": {"resourceVersion": node["metadata"]["resourceVersion"], "labels": {PLUGIN_LABEL: after}}}
        try:
            member.api.request("PATCH", member.path, patch, content_type=MERGE_PATCH, field_manager=FIELD_MANAGER)
            return before
        except ApiError as error:
            if error.status != 409:
                raise
    raise GpuNodeError(
        f"Node {member.name} changed under each of {_ATTEMPTS} attempts to set its label {PLUGIN_LABEL}. "
        "Find what keeps rewriting it, then run again."
    )
