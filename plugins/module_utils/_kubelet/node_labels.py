"""Put labels on a Node beside those of others. One is ours while it has the value that our annotation gives it."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from .._base import records

OURS = "gpunode.stack/labels"
_OF_NFD = "nfd.node.kubernetes.io/feature-labels"  # an instance of NFD with a name puts that in front
_DRIVER = "nvidia.com/cuda.driver-version.full"


def patch(node: Mapping[str, Any], wanted: Mapping[str, str]) -> dict[str, Any] | None:
    """A merge patch, which the server refuses (409) if anyone has changed the Node since it was read."""
    labels, before, of_nfd = node["metadata"].get("labels") or {}, _recorded(node), _of_nfd(node)
    if _has_gfd(node):
        wanted = {key: value for key, value in wanted.items() if key.endswith(("/pci-10de.present", "/gpu.present"))}
    changes: dict[str, str | None] = {}
    after = {}
    for key in sorted({*before, *wanted} - of_nfd):
        if key in labels and labels[key] != before.get(key):
            if key in before and key in wanted:  # it is ours again once it is put back, as after a pause
                after[key] = before[key]
            continue
        if key in wanted:
            after[key] = wanted[key]
        if labels.get(key) != wanted.get(key):
            changes[key] = wanted.get(key)
    if not changes and after == before:
        return None
    record = json.dumps({"format": records.FORMAT, "labels": after}) if after else None
    version = node["metadata"]["resourceVersion"]
    return {"metadata": {"resourceVersion": version, "labels": changes, "annotations": {OURS: record}}}


def contradictions(node: Mapping[str, Any], wanted: Mapping[str, str]) -> list[str]:
    """Others' labels that are wrong. GFD may have other settings than ours, but one that runs knows the driver."""
    labels, ours = node["metadata"].get("labels") or {}, _recorded(node)
    return [
        f"{key} is {labels[key]!r}, not {value!r}"
        for key, value in sorted(wanted.items())
        if labels.get(key) not in (None, value, ours.get(key)) and (key == _DRIVER or not _has_gfd(node))
    ]


def _has_gfd(node: Mapping[str, Any]) -> bool:
    """It can be told to leave its timestamp out."""
    return "nvidia.com/gfd.timestamp" in (node["metadata"].get("labels") or {}) or _DRIVER in _of_nfd(node)


def _of_nfd(node: Mapping[str, Any]) -> set[str]:
    lists = [text for key, text in (node["metadata"].get("annotations") or {}).items() if key.endswith(_OF_NFD)]
    return {key if "/" in key else f"feature.node.kubernetes.io/{key}" for text in lists for key in text.split(",")}


def _recorded(node: Mapping[str, Any]) -> dict[str, str]:
    text, so = (node["metadata"].get("annotations") or {}).get(OURS, ""), "no label is known to be ours"
    return records.unless_damaged(text, lambda it: dict(it["labels"]), f"The annotation {OURS}", so=so) or {}
