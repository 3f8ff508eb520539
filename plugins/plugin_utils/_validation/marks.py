"""What a validation changes on the Node besides its condition: the GPUs' labels, and the startup taint."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ...module_utils._base.errors import GpuNodeError
from ...module_utils._base.findings import Finding, ok, skipped, warn
from ...module_utils._base.prose import listing
from ...module_utils._kubelet import node_labels, startup_taint
from .checks import Subject

_TAINT = "cluster.taint"


def label(subject: Subject, seen: Mapping[str, Any]) -> list[str]:
    """Returns warnings. The node sets its labels by itself, so our credentials are only for one that could not."""
    told = seen.get("marks")
    if not told:
        return []
    problem, host = told.get("problem"), subject.host["identity"]["hostname"]
    if problem and told["labels"] is not None:
        try:
            subject.member.change(partial(node_labels.patch, wanted=told["labels"]))
            problem = ""
        except GpuNodeError as error:
            problem = f"{problem} Nor could the controller set them: {error}"
    warnings = [f"The nvidia.com labels of {host} may be missing or out of date: {problem}"] if problem else []
    if told.get("contradictions"):
        warnings.append(
            f"The Node of {host} has labels that others have set and that do not fit its GPUs: "
            f"{listing(told['contradictions'])}. They are left alone. If GPU Feature Discovery no longer runs, delete "
            "its labels and nvidia.com/gfd.timestamp."
        )
    return warnings


def untaint(subject: Subject, seen: Mapping[str, Any], found: Sequence[Finding], *, may_lift: bool) -> list[Finding]:
    """No finding for a Node without the taint. One that stays only warns, or an upgrade would be rolled back for it."""
    status = {finding.id: finding.status for finding in found}
    has_node = status.get("cluster.ready") == "ok"
    if not (startup_taint.is_on(subject.member.node) if has_node else (seen.get("marks") or {}).get("is_tainted")):
        return []
    finding = skipped("the startup taint stays until a validation finds the node fit")
    if may_lift and status.get("plugin.registered") != "skipped":
        try:
            subject.member.change(startup_taint.lift_patch)
            finding = ok("the startup taint is lifted")
        except GpuNodeError as error:
            finding = warn(
                str(error),
                cause=f"the node is fit, but its taint {startup_taint.KEY} still keeps pods away",
                fix="Run gpunode.stack.validate with credentials that may lift it, such as those of examples/rbac.yml.",
            )
    return [replace(finding, id=_TAINT)]
