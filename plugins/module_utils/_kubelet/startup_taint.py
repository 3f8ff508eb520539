"""The taint that a kubelet can register with, to keep pods off its Node until the GPUs work."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

# By its prefix, Cluster Autoscaler takes the Node for one that is still starting, and adds no other in its place.
KEY = "startup-taint.cluster-autoscaler.kubernetes.io/gpunode"
# NodeRestriction lets no kubelet change a taint. A cluster can let kubelets act as this user, who may lift ours.
LIFTER = "gpunode:startup-taint"
TOLERATION = {"key": KEY, "operator": "Exists"}


def is_on(node: Mapping[str, Any]) -> bool:
    return any(taint["key"] == KEY for taint in node.get("spec", {}).get("taints") or ())


def lift_patch(node: Mapping[str, Any]) -> dict[str, Any] | None:
    """It replaces the whole list, so the server has to refuse it if the Node has changed since it was read."""
    if not is_on(node):
        return None
    others = [taint for taint in node["spec"]["taints"] if taint["key"] != KEY]
    return {"metadata": {"resourceVersion": node["metadata"]["resourceVersion"]}, "spec": {"taints": others or None}}
