"""The controller's half of node_check: the cluster's checks, and the table."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, ClassVar

from ..module_utils._base.findings import Finding
from ..module_utils._base.plan import Plan
from ..module_utils._kubelet.slices import Present
from ..module_utils._stack.options import COMPUTE_OPTIONS, HOST_OPTIONS
from ..plugin_utils._action.action import PlannedAction
from ..plugin_utils._components.device_plugin import manifests
from ..plugin_utils._kube import api, names
from ..plugin_utils._report import node as report
from ..plugin_utils._validation import checks, marks, publication


class ActionModule(PlannedAction):
    argument_spec: ClassVar[dict[str, Any]] = {
        **HOST_OPTIONS,
        **COMPUTE_OPTIONS,
        **api.OPTIONS,
        **publication.OPTIONS,
        "fail_on_broken_pods": {"type": "bool"},
        "probe": {"type": "bool", "default": True},
        "probe_required": {"type": "bool", "default": False},
        "probe_image": {"type": "str", "default": manifests.PLUGIN_IMAGE},
        "probe_pull_secrets": {"type": "list", "elements": "str", "default": [], "no_log": False},
        "probe_timeout": {"type": "int", "default": 300},
        "namespace": {"type": "str", "default": "kube-system"},
    }

    def make_plan(self, params: Mapping[str, Any]) -> Plan:
        names.check_name("namespace", params["namespace"])
        given = {name: params[name] for name in HOST_OPTIONS if params[name] is not None}
        # The node's half judges pods that run. Those that died at admission fail only on request.
        given.setdefault("fail_on_broken_pods", True)
        given |= {"compute": "never"} if self._task.check_mode else {name: params[name] for name in COMPUTE_OPTIONS}
        with self.waiting_for("the node's own checks, which wait for the device plugin and try the GPUs"):
            seen = self.on_node("node_check", publish=not self._task.check_mode, **given)
        probe = (params["probe"] or publication.repeats_probe(params, seen)) and not self._task.check_mode
        subject = checks.Subject({**params, "probe": probe}, seen["node"], seen["runtime_handler"], seen["offered"])
        # The replica of a shared GPU that the probe gets may be beside a job that needs all the memory.
        subject.may_compute = params["compute"] != "never" and not seen.get("shares_gpus")
        subject.dra = Present(**seen["dra"]) if seen.get("dra") else None
        with self.waiting_for(f"the Node to be Ready and offer its GPUs{', and for the probe pod' * bool(probe)}"):
            findings = checks.run(subject, [Finding(**finding) for finding in seen["findings"]])
        unresolved = publication.unresolved(seen, findings, is_dry=self._task.check_mode)
        warnings = [*publication.complete(self.on_node, params, seen, findings), *marks.label(subject, seen)]
        may_lift = report.is_fit(findings) and not (unresolved or self._task.check_mode)
        for finding in marks.untaint(subject, seen, findings, may_lift=may_lift):
            findings.append(finding)
            warnings += (
                [f"On {seen['node']['identity']['hostname']}, {finding.cause}. {finding.fix}"] if finding.cause else []
            )
        return Plan(
            facts={
                "fit": report.is_fit(findings),
                "summary": report.summary(findings),
                "not_checked": report.not_checked(findings),
                "table": report.table(findings),
                "versions": seen["versions"],
                "gpus": seen.get("gpus", []),
                "remedies": seen.get("remedies", []),
                "unresolved": list(map(asdict, unresolved)),
                "findings": [asdict(finding) for finding in findings],
            },
            warnings=warnings,
        )
