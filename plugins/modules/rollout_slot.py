#!/usr/bin/python
# GNU General Public License v3.0 or later (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
module: rollout_slot
short_description: Keep a rollout within an outage budget
version_added: 0.3.0
author: The gpunode.stack contributors
description:
  - Hands out slots, one for each node that may be down. Nodes that are cordoned or not Ready count against the budget.
  - The slots, the canary and the halt are kept in a Lease, so they apply across forks, operators and AWX job slices.
  - A slot belongs to the C(ansible-playbook) process. A small heartbeat process runs beside that, so that a dead run's
    slots can be taken over and a live run's cannot.
  - Use it in a play with C(strategy=host_pinned). Under C(linear) or C(free), a host that waits for a slot delays the
    host that has one.
  - Runs on the controller. Check mode writes nothing and does not wait.
extends_documentation_fragment:
  - gpunode.stack.attributes
  - gpunode.stack.shared.credentials
options:
  name:
    description: The Node's name. Needed by every state but V(finished).
    type: str
  state:
    description:
      - V(joined) refuses a halt or another rollout's different target, and says whether the Node was interrupted.
      - V(held) does the same, then waits for a slot, or takes over the one that a dead run owned for this Node.
      - V(renewed) starts a phase. It fails if the slot is no longer this run's.
      - V(released) frees the slot and records the O(outcome), for which no slot is needed.
      - V(finished) ends this run's part. The last run to finish deletes the Lease, unless it has a halt or an
        interrupted node. A slot that this run still owns counts as a failure.
    type: str
    choices: [joined, held, renewed, released, finished]
    default: held
  target:
    description: What is being rolled out, as text or a dictionary. Each target has its own canary.
    type: raw
  budget:
    description: How many nodes may be down at once. A number, or a percentage of the Nodes of O(selector), which is
      rounded down but to no less than one. Of several runs at once, the strictest counts.
    type: str
    default: "1"
  canary:
    description: How many nodes must end with O(outcome=done) before any others start. A canary's failure halts.
    type: int
    default: 1
  max_failures:
    description: Halt when this many nodes have failed.
    type: int
    default: 1
  clear_halt:
    description: With V(joined), clear a halt from before this run. One that this run or its job caused stays.
    type: bool
    default: false
  selector:
    description: A label selector for the Nodes that the budget is about. Left out, they are those with
      C(gpunode.stack/device-plugin) or C(gpunode.stack/dra), or else C(nvidia.com/gpu.present=true), if this Node has
      such a label. Otherwise they are all Nodes, of which a percentage is refused.
    type: str
  topology:
    description: A Node label, such as C(nvidia.com/gpu.clique). Nodes that share its value count as one in O(budget),
      and go with a canary that is among them. A Node without the label counts by itself.
    type: str
  pool:
    description: Names the Lease, C(gpunode-rollout-POOL). Pools know nothing of each other, so give each its own
      O(selector), and put no Node into two.
    type: str
    default: default
  namespace:
    description: Where the Lease is kept.
    type: str
    default: kube-system
  phase:
    description: What is about to be done, for Events and for the run that may have to take over.
    type: str
  duration:
    description: The phase's deadline in seconds. Two minutes past it, the node counts as a failure. The default is as
      long as M(gpunode.stack.node_drain) may take with its own defaults.
    type: int
    default: 3900
  outcome:
    description: For V(released). V(done) counts as a good canary, V(failed) counts toward O(max_failures), and V(fatal)
      halts at once. V(unchanged) and V(skipped) count as neither.
    type: str
    choices: [done, unchanged, skipped, failed, fatal]
    default: done
  reason:
    description: Why, for V(released).
    type: str
  timeout:
    description: Seconds to wait for a slot while no node is being worked on. Once that has run out for one host, the
      others do not wait.
    type: int
    default: 600
  takeover_after:
    description: Seconds without a heartbeat after which a run on another machine is taken for dead, 15 or more. Time
      in which the API server is away does not count. A run on the same machine is looked up by its process.
    type: int
    default: 60
  rollout:
    description: A name that runs share if they are parts of one job, so that they may have different targets.
      Defaults to AWX's workflow job, which the slices of a job have in common.
    type: str
"""

EXAMPLES = r"""
- name: Reboot a tenth of the nodes at a time
  hosts: gpu_nodes
  gather_facts: false
  strategy: host_pinned
  tasks:
    - name: Take a slot
      gpunode.stack.rollout_slot:
        name: "{{ inventory_hostname }}"
        target: firmware 2.4
        budget: 10%
        phase: drain

    - name: Drain the Node
      gpunode.stack.node_drain:
        name: "{{ inventory_hostname }}"

    - name: Check that the slot is still ours
      gpunode.stack.rollout_slot:
        name: "{{ inventory_hostname }}"
        state: renewed
        phase: reboot
        duration: 1200

    - name: Reboot
      ansible.builtin.reboot:

    - name: Uncordon the Node
      gpunode.stack.node_drain:
        name: "{{ inventory_hostname }}"
        state: uncordoned

    - name: Free the slot
      gpunode.stack.rollout_slot:
        name: "{{ inventory_hostname }}"
        state: released

- name: End the rollout
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Delete its Lease
      gpunode.stack.rollout_slot:
        state: finished
"""

RETURN = r"""
steps:
  description: What was done, or in check mode would be.
  returned: success
  type: list
  elements: str
refusal:
  description: Why the task failed, if the rollout's rules are the cause. V(halted), V(target), V(stalled), V(lost),
    V(ambiguous), or empty.
  returned: always
  type: str
holder:
  description: This run's name in the Lease.
  returned: success
  type: str
interrupted:
  description: Whether another run owns a slot for the Node, or an upgrade has left it cordoned.
  returned: O(state=joined)
  type: bool
cleared_halt:
  description: Whether this task cleared a halt.
  returned: O(state=joined)
  type: bool
previous_phase:
  description: The phase in which another run left the Node, or empty.
  returned: O(state=joined) or O(state=held)
  type: str
waiting_for:
  description: In check mode, what a real run would wait for, or empty.
  returned: O(state=joined) or O(state=held)
  type: str
taken_from:
  description: The dead run whose slot was taken over, or empty.
  returned: O(state=held)
  type: str
canary:
  description: Whether this node is a canary.
  returned: O(state=held)
  type: bool
waited:
  description: Seconds until the slot was granted. Another run may have done the node meanwhile.
  returned: O(state=held)
  type: float
halted:
  description: Why the rollout is halted, or empty.
  returned: O(state=renewed), O(state=released) or O(state=finished)
  type: str
failures:
  description: The reason for each node that has failed.
  returned: O(state=finished)
  type: dict
interrupted_nodes:
  description: Nodes that a dead run left down, and that no run has finished.
  returned: O(state=finished)
  type: list
  elements: str
"""
