#!/usr/bin/python
# GNU General Public License v3.0 or later (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
module: node_agent
short_description: Install the gpunode command, the boot gate and the watch
version_added: 0.2.0
author: The gpunode.stack contributors
description:
  - Installs C(/usr/local/bin/gpunode), and the systemd units that run it before the kubelet and on a timer.
  - Restarts neither the kubelet nor the runtime. On a node whose kubelet runs, the gate first acts at the next boot.
  - Reloads systemd only for a new O(watch_interval), or for a kubelet that is still to start in this boot, and never
    if that would cost a container its GPU.
extends_documentation_fragment:
  - gpunode.stack.attributes
options:
  state:
    description: V(absent) also lifts the gate's holds and its cordon, and deletes the C(GPUHealthy) condition.
    type: str
    choices: [present, absent]
    default: present
  gate:
    description: At each boot, keep the kubelet waiting until the GPUs work.
    type: bool
    default: true
  gate_policy:
    description:
      - What the gate does at its deadline. V(quarantine) keeps GPU work off the node and says why, V(block_kubelet)
        keeps the kubelet down, and V(warn) only says why.
      - A change to V(warn) applies at once, and any other from the next boot.
    type: str
    choices: [quarantine, block_kubelet, warn]
    default: quarantine
  gate_timeout:
    description: The gate's deadline, in seconds.
    type: int
    default: 300
  survive_reset:
    description:
      - After a boot, keep the kubelet from the API server until the device plugin has registered.
      - Refused, with the reason, where it cannot work.
    type: bool
    default: false
  survive_reset_timeout:
    description: Seconds that this hold lasts at most.
    type: int
    default: 120
  static_plugin:
    description: Whether the device plugin is, or is about to be, a static pod. O(survive_reset) needs that.
    type: bool
    default: false
  watch:
    description: Check the node on a timer, for the C(GPUHealthy) condition and the metrics.
    type: bool
    default: true
  watch_interval:
    description: Seconds between those checks.
    type: int
    default: 300
  metrics_file:
    description: Where the watch writes Prometheus metrics. Empty for none.
    type: str
    default: /var/lib/gpunode/metrics/gpunode.prom
  start:
    description: V(false) only writes files, as an image build needs. So does a system whose systemd is not running.
    type: bool
    default: true
"""

EXAMPLES = r"""
- name: Have a node replaced if its GPUs do not work ten minutes after a boot
  gpunode.stack.node_agent:
    gate_policy: block_kubelet
    gate_timeout: 600
"""

RETURN = r"""
steps:
  description: What was done, or in check mode would be.
  returned: success
  type: list
  elements: str
remaining:
  description: What could not be done now, and why. Usually empty.
  returned: success
  type: str
"""

from contextlib import ExitStack
from dataclasses import fields
from typing import Any

from ..module_utils.agent import installation, survival_limits
from ..module_utils.agent.settings import POLICIES, Settings
from ..module_utils.host import systemd
from ..module_utils.module import STATE_OPTION, Params, run_module
from ..module_utils.plan import Plan

ARGUMENTS: dict[str, Any] = {
    "state": STATE_OPTION,
    **{field.name: {"type": type(field.default).__name__, "default": field.default} for field in fields(Settings)},
    "gate_policy": {"type": "str", "choices": list(POLICIES), "default": Settings.gate_policy},
    "static_plugin": {"type": "bool", "default": False},
    "start": {"type": "bool", "default": True},
}


def make_plan(params: Params, _: ExitStack) -> Plan:
    live = params["start"] and systemd.is_booted()
    seen = installation.observe(live=live)
    if params["state"] == "absent":
        return installation.plan(seen, None)
    given = {**params, "metrics_file": params["metrics_file"] or ""}
    wanted = Settings(**{field.name: given[field.name] for field in fields(Settings)})
    if wanted.survive_reset:
        is_new = not (seen.stored and seen.stored.survive_reset)
        circumstances = survival_limits.observe(live=live, probe=is_new)
        survival_limits.require_possible(circumstances, gate=wanted.gate, static_plugin=params["static_plugin"])
    return installation.plan(seen, wanted)


def main() -> None:
    run_module(ARGUMENTS, make_plan)


if __name__ == "__main__":
    main()
