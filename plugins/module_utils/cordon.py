"""Whose cordon a Node has, so that each part of the collection lifts only its own.

The patches are JSON merge patches, to be sent as FIELD_MANAGER. They hold the Node's resource version, so the server
refuses them (409) if anyone has changed it since it was read.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

FIELD_MANAGER = "gpunode.stack"
OWNER = "gpunode.stack/cordoned-by"
# A second cordon on top of ours changes nothing in the Node, so this is how an operator says that it is to stay.
KEEP = "gpunode.stack/keep-cordoned"


def is_cordoned(node: Mapping[str, Any]) -> bool:
    return bool(node.get("spec", {}).get("unschedulable"))


def owner(node: Mapping[str, Any]) -> str | None:
    """None unless the Node is cordoned, and by us."""
    # `kubectl uncordon` leaves our annotation behind, but the server knows who cordoned the Node after that.
    managers = {
        entry.get("manager")
        for entry in node["metadata"].get("managedFields", [])
        if "f:unschedulable" in entry.get("fieldsV1", {}).get("f:spec", {})
    }
    if not is_cordoned(node) or managers - {FIELD_MANAGER}:
        return None
    return _annotations(node).get(OWNER)


def cordon_patch(node: Mapping[str, Any], by: str) -> dict[str, Any] | None:
    """None for a Node that is cordoned already: that cordon stays its owner's."""
    return None if is_cordoned(node) else _patch(node, by, {"unschedulable": True})


def claim_patch(node: Mapping[str, Any], by: str) -> dict[str, Any]:
    return _patch(node, by, {})


def uncordon_patch(node: Mapping[str, Any], by: str) -> dict[str, Any] | None:
    """None if `by` has nothing on the Node. A cordon that is to stay only loses our claim to it."""
    if _annotations(node).get(OWNER) != by:
        return None
    lift = owner(node) == by and KEEP not in _annotations(node)
    return _patch(node, None, {"unschedulable": None} if lift else {})


def _annotations(node: Mapping[str, Any]) -> Mapping[str, str]:
    return node["metadata"].get("annotations") or {}


def _patch(node: Mapping[str, Any], by: str | None, spec: dict[str, Any]) -> dict[str, Any]:
    metadata = {"resourceVersion": node["metadata"]["resourceVersion"], "annotations": {OWNER: by}}
    return {"metadata": metadata, "spec": spec}
