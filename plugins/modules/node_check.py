#!/usr/bin/python
# GNU General Public License v3.0 or later (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
module: node_check
short_description: Check a GPU node from the PCI bus up to a pod
version_added: 0.1.0
author: The gpunode.stack contributors
description:
  - Runs the host's checks in one remote call, then the cluster's from the controller.
  - A check whose prerequisite failed is skipped, so one cause gives one failure.
  - The task succeeds for a node that is not fit. See RV(fit).
  - Where the gate or the watch is installed, the node sets its C(GPUHealthy) condition and its metrics to the verdict,
    except in check mode. That does not count as a change.
  - Nor does it count that the Node's C(nvidia.com) labels are brought up to date, or that a fit node loses its startup
    taint.
extends_documentation_fragment:
  - gpunode.stack.attributes.read_only
  - gpunode.stack.shared.cluster
options:
  gpu_count:
    description: How many GPUs the node must have at least. Defaults to the count that bootstrap recorded.
    type: int
  runtime_handler:
    description: The runtime, and RuntimeClass, that gives pods their GPUs. Defaults to the recorded one, or V(nvidia).
    type: str
  device_plugin:
    description: Whether a device plugin should be running by now.
    type: bool
    default: true
  timeout:
    description: Seconds to wait for each of the fabric, MIG instances, the plugin, and the Node to show its GPUs.
    type: int
    default: 120
  compute:
    description:
      - Whether to run a CUDA kernel on each GPU that no job has. Never in check mode.
      - V(after_failure) runs it only if it failed last time. V(never) drops that failure, and the probe's kernel too.
    type: str
    choices: [always, after_failure, never]
    default: always
    version_added: 0.4.0
  dcgm_level:
    description: Run C(dcgmi diag) at this level if every GPU is idle, or not for V(0). Never in check mode.
    type: int
    choices: [0, 1, 2, 3, 4]
    default: 0
    version_added: 0.4.0
  probe:
    description: Run a pod that opens a GPU, and delete it, with those that a killed run has left on the Node.
      Never in check mode, or when every GPU is allocated.
    type: bool
    default: true
  probe_required:
    description:
      - Wait O(timeout) for a free GPU, and fail where the probe would be skipped. It runs on a cordoned Node too.
      - Has no effect in check mode, or with O(probe=false).
    type: bool
    default: false
    version_added: 0.2.0
  fail_on_broken_pods:
    description:
      - Left out, a running pod that has lost its GPUs fails the node, and pods that died of C(UnexpectedAdmissionError)
        only warn. V(true) fails for both, and V(false) for neither.
    type: bool
    version_added: 0.2.0
  failed_probe:
    description:
      - For a node whose last probe in this boot has failed, and which is therefore not C(GPUHealthy).
      - V(keep) leaves it so until a probe passes. V(repeat) runs one even with O(probe=false). V(forget) drops it.
    type: str
    choices: [keep, repeat, forget]
    default: keep
    version_added: 0.4.0
  probe_image:
    description: The probe's image. Any with glibc will do, since the runtime brings C(nvidia-smi). The CUDA kernel runs
      in one that has C(sh), C(base64), C(chmod) and C(od), as the default does.
    type: str
    default: nvcr.io/nvidia/k8s-device-plugin:v0.20.0
  probe_pull_secrets:
    description: The names of Secrets that the probe's image is pulled with, in the namespace where it runs.
    type: list
    elements: str
    default: []
    version_added: 0.2.0
  probe_timeout:
    description: Seconds that the probe may take, pulling its image included.
    type: int
    default: 300
  namespace:
    description:
      - Where the probe runs if the namespace C(gpunode-probe) is missing or refuses it.
      - With O(probe_pull_secrets), this one is tried first.
    type: str
    default: kube-system
"""

EXAMPLES = r"""
- name: Stop at a node that is not fit
  gpunode.stack.node_check:
  register: check
  failed_when: not check.fit
"""

RETURN = r"""
fit:
  description: Whether no check failed. See RV(not_checked) for what that leaves open.
  returned: success
  type: bool
not_checked:
  description: The C(id) and C(reason) of each check that was skipped, could not run or could not tell.
  returned: success
  type: list
  elements: dict
  version_added: 0.4.0
unresolved:
  description: The findings of earlier validations in this boot that failed, and that this one could not check again.
  returned: success
  type: list
  elements: dict
  version_added: 0.4.0
summary:
  description: One line, with cause and fix for a node that is not fit, and what was not checked.
  returned: success
  type: str
table:
  description: The findings as lines of text.
  returned: success
  type: list
  elements: str
versions:
  description: Of the C(driver), C(toolkit), C(kernel), C(runtime) and C(os), as far as the node has them.
  returned: success
  type: dict
  version_added: 0.2.0
gpus:
  description: Each GPU's C(address), C(model), C(uuid), C(health) (V(ok), V(warning), V(sick) or V(unknown)), the
    ids of its C(findings), and the C(pods) on a sick one.
  returned: success
  type: list
  elements: dict
  version_added: 0.4.0
remedies:
  description: What C(gpunode.stack.heal) has tried, oldest first, with C(time), C(remedy), C(finding), C(gpus)
    and C(result).
  returned: success
  type: list
  elements: dict
  version_added: 0.4.0
findings:
  description:
    - Each check's C(id), C(status) (V(ok), V(warn), V(fail) or V(skipped)), C(evidence), C(cause) and C(fix).
    - Its C(kind) is V(could_not_run), V(too_busy), V(kubelet_down) or V(not_permitted) if that stopped the check.
    - It is V(log_only) for a fatal Xid on which C(nvidia-smi) could not be heard.
    - A fault of the hardware has its C(gpus), and a C(remedy) of V(none), V(repair), V(reset), V(reboot) or V(replace).
  returned: success
  type: list
  elements: dict
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial

from ..module_utils._agent import labelling, standing, validation
from ..module_utils._base import findings
from ..module_utils._base.plan import Plan
from ..module_utils._components import table
from ..module_utils._components.device_plugin import dra_check
from ..module_utils._components.devices import compute_check, dcgm_check
from ..module_utils._components.machine import Machine
from ..module_utils._kubelet import pod_resources
from ..module_utils._stack import gpu_table, inventory, options
from ..module_utils._stack.healing import history
from ..module_utils._stack.module import Params, run_reader


def _computing(params: Params, earlier: Sequence[findings.Finding]) -> list[findings.Check[Machine]]:
    checks = [dcgm_check.check(params["dcgm_level"])] if params["dcgm_level"] else []
    failures = [failure for failure in earlier if failure.id == compute_check.CHECK.id]
    if params["compute"] == "never" or (params["compute"] == "after_failure" and not failures):
        return checks
    look = partial(compute_check.gpus_compute, suspects=[gpu for failure in failures for gpu in failure.gpus])
    return [replace(compute_check.CHECK, look=look), *checks]


def make_plan(params: Params, _: ExitStack) -> Plan:
    described = inventory.describe(params["gpu_count"])
    expected = options.expected(params, described)
    node = Machine(expected)
    found = findings.run(table.CHECKS, node)
    earlier = standing.read().failures
    with_load = findings.run(_computing(params, earlier), node, found)
    facts = {
        "findings": [asdict(finding) for finding in with_load],
        "shares_gpus": any("::" in device for devices in node.offered.values() for device in devices),
        "dra": asdict(dra_check.present(node)) if node.has_dra else None,
        "standing": [asdict(finding) for finding in earlier],
        "node": described,
        "gpus": gpu_table.describe(node, with_load),
        "remedies": history.for_the_report(),
        "runtime_handler": expected.runtime_handler,
        "marks": labelling.after_validation(node) if params["publish"] else None,
        "published": validation.publish_host(found, node) if params["publish"] else None,
    }
    versions = inventory.versions(node)
    return Plan(facts={**facts, "offered": pod_resources.counts(node.offered), "versions": versions})


def main() -> None:
    run_reader(
        {**options.HOST_OPTIONS, **options.COMPUTE_OPTIONS, "publish": {"type": "bool", "default": False}}, make_plan
    )


if __name__ == "__main__":
    main()
