"""Pause other people's DaemonSets through the Node labels that the operator names."""

import json
import re
from collections.abc import Mapping

from ...module_utils._base import records
from ...module_utils._base.errors import GpuNodeError
from .._kube.api import MERGE_PATCH, ApiError, Object
from .._kube.names import LABEL_KEY, LABEL_VALUE, PLUGIN_LABEL
from .._kube.nodes import Member

# The values to go back to. It changes in the same patch as the labels, so that any controller can restore them.
FORMER = "gpunode.stack/paused-labels"
Labels = Mapping[str, str | None]  # None: the Node has no such label


def parse(given: Mapping[str, object]) -> Labels:
    labels: dict[str, str | None] = {}
    for key, value in given.items():
        text = None if value is None else str(value).lower() if isinstance(value, bool) else str(value)
        is_valid = re.fullmatch(LABEL_KEY, str(key), re.ASCII) and key != PLUGIN_LABEL
        if not (is_valid and re.fullmatch(f"({LABEL_VALUE})?", text or "", re.ASCII)):
            raise GpuNodeError(
                f"gpunode_pause_labels has {key}: {value!r}, which cannot be set on a Node. Give the label that the "
                "DaemonSet selects Nodes by, with a value that it does not select, or null to take the label off."
            )
        labels[str(key)] = text
    return labels


def during_pause(node: Object, labels: Labels) -> dict[str, str]:
    return {key: value for key, value in {**node["metadata"].get("labels", {}), **labels}.items() if value is not None}


def selects(pod_spec: Object, labels: Mapping[str, str]) -> bool:
    """Whether a DaemonSet with this template wants a pod on a Node with these labels."""
    affinity = pod_spec.get("affinity", {}).get("nodeAffinity", {})
    terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms") or [{}]
    return pod_spec.get("nodeSelector", {}).items() <= labels.items() and any(
        all(_holds(expression, labels) for expression in term.get("matchExpressions", [])) for term in terms
    )


def _holds(expression: Object, labels: Mapping[str, str]) -> bool:
    value, operator, values = labels.get(expression["key"]), expression["operator"], expression.get("values", [])
    if operator in ("Gt", "Lt"):
        difference = int(value) - int(values[0]) if value and re.fullmatch(r"-?[0-9]+", value) else 0
        return difference > 0 if operator == "Gt" else difference < 0
    has = value is not None
    return {"In": value in values, "NotIn": value not in values, "Exists": has, "DoesNotExist": not has}[operator]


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
