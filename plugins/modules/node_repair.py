#!/usr/bin/python
# GNU General Public License v3.0 or later (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
module: node_repair
short_description: Restore what a GPU node has lost, and replace its broken pods
version_added: 0.2.0
author: The gpunode.stack contributors
description:
  - Loads missing kernel modules, starts enabled services that have stopped, and makes the declared MIG instances, the
    device files, their links and the CDI spec. It installs, unloads, resets and destroys nothing.
  - Then evicts the pods that have lost their GPUs or died of C(UnexpectedAdmissionError), if they have a controller,
    and the device plugin's pod if the devices have changed. Disruption budgets apply. Other pods are only reported.
  - Does nothing during an upgrade of the node, or while another run keeps the node's lock for five minutes.
  - What it cannot mend, it leaves for M(gpunode.stack.node_check) to name.
extends_documentation_fragment:
  - gpunode.stack.attributes
  - gpunode.stack.shared.cluster
options:
  timeout:
    description: Seconds to wait for each of the fabric, and the evicted pods to go.
    type: int
    default: 120
"""

EXAMPLES = r"""
- name: Repair the node
  gpunode.stack.node_repair:
  register: repair
  failed_when: repair is failed or repair.left | length > 0
"""

RETURN = r"""
steps:
  description: What was done, or in check mode would be.
  returned: success
  type: list
  elements: str
left:
  description: The broken pods that are still there, each with its C(pod) and the C(reason).
  returned: success
  type: list
  elements: dict
held_by:
  description: Who is at work on the node, so that nothing was done. Empty otherwise.
  returned: success
  type: str
"""

from contextlib import ExitStack

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._base.errors import GpuNodeError
from ..module_utils._base.plan import Plan
from ..module_utils._components.machine import Expected
from ..module_utils._host import systemd
from ..module_utils._kubelet import kubelet
from ..module_utils._stack import guard, maintenance, options, repair
from ..module_utils._stack.module import Params, run, under_guard


def make_plan(params: Params, _: ExitStack) -> Plan:
    if not systemd.is_booted():
        raise GpuNodeError("This system is not running under systemd, so there is nothing to repair. Boot it first.")
    holder = maintenance.holder()
    if holder:  # check mode asks no guard
        return Plan(facts={"held_by": holder})
    agent = kubelet.observe()
    facts = {"held_by": "", "joined": agent.joined, "identity": kubelet.identity(agent)}
    return repair.plan(repair.due(Expected(timeout=params["timeout"])), facts)


def main() -> None:
    module = AnsibleModule(argument_spec=options.REPAIR_OPTIONS, supports_check_mode=True)

    def giving_way(params: Params, scratch: ExitStack) -> Plan:
        try:
            return under_guard(module, make_plan, configures=False)(params, scratch)
        except guard.AtWorkError as error:
            return Plan(facts={"held_by": error.who})

    run(module, giving_way)


if __name__ == "__main__":
    main()
