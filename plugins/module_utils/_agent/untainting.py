"""Lift the startup taint where no controller comes by, as on a node that an autoscaler has started."""

from __future__ import annotations

from .._base.errors import GpuNodeError
from .._kubelet import startup_taint
from .._kubelet.api import RefusedError
from .._kubelet.own_node import OwnNode
from .._stack import maintenance
from . import labelling, standing
from .reports import Report
from .settings import Settings

_LOOK = 120


def lift_if_fit(own: OwnNode, settings: Settings) -> None:
    """Raises while it is worth trying again soon. After a failure, the next verdict brings the next try."""
    node, verdict = own.get(), standing.verdict()
    if not startup_taint.is_on(node) or verdict is None or verdict.failures or maintenance.holder():
        return
    if not _has_seen_the_offer(verdict):
        from . import watch

        # The gate runs before there is a plugin. A failure of this look is not published, since that is just starting.
        report = watch.check(settings, _LOOK, is_timed=True)
        if report.failures or (report.findings and not _has_seen_the_offer(report)):  # without GPUs there are none
            raise GpuNodeError(f"The taint {startup_taint.KEY} stays while the node is {report.summary}")
        labelling.publish(own)
    try:
        own.change(startup_taint.lift_patch, node, as_user=startup_taint.LIFTER)
    except RefusedError as error:
        if error.status not in (403, 422):  # by RBAC, or by an admission policy
            raise
        message = (
            f"The node is fit, but may not lift its taint {startup_taint.KEY}, so no pod comes. Apply the examples "
            f"startup-taint-policy.yml and startup-taint-rbac.yml, or run gpunode.stack.validate. {error}"
        )
        print(message, flush=True)
        own.record_event("StartupTaintStays", message, warning=True)
    else:
        own.record_event("StartupTaintLifted", "The node is fit.")


def _has_seen_the_offer(verdict: Report) -> bool:
    return any(finding.id == "plugin.registered" and not finding.is_unchecked for finding in verdict.findings)
