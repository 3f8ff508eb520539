"""Pause other people's DaemonSets through the Node labels that the operator names."""

import json
import re
from collections.abc import Mapping

from ...module_utils._base import records
from ...module_utils._base.errors import GpuNodeError
from .._kube.api import MERGE_PATCH, ApiError, Object
from .._kube.names import DRA_LABEL, LABEL_KEY, LABEL_VALUE, PLUGIN_LABEL
from .._kube.nodes import Member

# The values to go back to. It changes in the same patch as the labels, so that any controller can restore them.
FORMER = "gpunode.stack/paused-labels"
Labels = Mapping[str, str | None]  # None: the Node has no such label


def parse(given: Mapping[str, object]) -> Labels:
    labels: dict[str, str | None] = {}
    for key, value in given.items():
        text = None if value is None else str(value).lower() if isinstance(value, bool) else str(value)
        is_valid = re.fullmatch(LABEL_KEY, str(key), re.ASCII) and key not in (PLUGIN_LABEL, DRA_LABEL)
        if not (is_valid and re.fullmatch(f"({LABEL_VALUE})?", text or "", re.ASCII)):
            raise GpuNodeError(
                f"gpunode_pause_labels has {key}: {value!r}, which cannot be set on a Node. Give the label that the "
                "DaemonSet selects Nodes by, with a value that it does not select, or null to take the label off."
            )
        labels[str(key)] = text
    return labels


def is_paused(node: Object) -> bool:
    return FORMER in node["metadata"].get("annotations", {})


def obstacle(member: Member, labels: Labels) -> str:
    """Why the cluster would not take the labels, or nothing. They are set only once the pods have gone."""
    try:
        member.api.text("PATCH", member.path, {"metadata": {"labels": labels}}, content_type=MERGE_PATCH, dry_run="All")
    except ApiError as error:
        if error.status not in (400, 403, 422):
            raise
        return f"The cluster refuses gpunode_pause_labels: {error.said}. Choose other labels, or allow these."
    return ""


def pause(member: Member, labels: Labels) -> None:
    if labels:
        node = member.api.request("GET", member.path)
        former = {key: node["metadata"].get("labels", {}).get(key) for key in labels} | _former(node)
        _patch(member, labels, json.dumps({"format": records.FORMAT, "labels": former}))


def resume(member: Member) -> None:
    node = member.api.request("GET", member.path)
    if is_paused(node):
        _patch(member, _former(node), None)


def _former(node: Object) -> dict[str, str | None]:
    if not is_paused(node):
        return {}
    return records.parse(
        node["metadata"]["annotations"][FORMER],
        lambda stored: dict(stored["labels"]),
        f"The annotation {FORMER} of Node {node['metadata']['name']}",
        so="its labels cannot be restored",
        remedy="Restore them yourself, delete the annotation, and run again.",
    )


def _patch(member: Member, labels: Labels, former: str | None) -> None:
    patch = {"metadata": {"labels": dict(labels), "annotations": {FORMER: former}}}
    member.api.request("PATCH", member.path, patch, content_type=MERGE_PATCH)
