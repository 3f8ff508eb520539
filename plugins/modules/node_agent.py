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
    description: V(absent) also lifts the node's own quarantine and cordons, and deletes the C(GPUHealthy) condition.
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
      - V(auto) does so wherever that can work. V(true) is refused, with the reason, where it cannot.
    type: raw
    default: auto
  survive_reset_timeout:
    description: Seconds that the kubelet is delayed at most.
    type: int
    default: 120
  static_plugin:
    description: Whether the device plugin is, or is about to be, a static pod. O(survive_reset) needs that.
    type: bool
    default: false
  clear_rejected_pods:
    description: Delete the GPU pods that the kubelet has rejected and that have a controller, once the plugin is back.
    type: bool
    default: true
    version_added: 0.4.0
  fail_on_broken_pods:
    description: Whether the watch and C(gpunode check) fail, and not only warn, for pods that have lost their GPUs.
    type: bool
    default: true
    version_added: 0.4.0
  watch:
    description: Check the node on a timer, for the C(GPUHealthy) condition and the metrics.
    type: bool
    default: true
  watch_interval:
    description: Seconds between those checks.
    type: int
    default: 300
  contain:
    description: Have the watch cordon the Node while its hardware has a definite fault.
    type: bool
    default: true
    version_added: 0.4.0
  metrics_file:
    description: Where the watch writes Prometheus metrics. Empty for none.
    type: str
    default: /var/lib/gpunode/metrics/gpunode.prom
  gpu_metrics:
    description: Sample the GPUs under dcgm-exporter's names, into a file beside O(metrics_file). It takes O(watch).
    type: bool
    default: true
    version_added: 0.4.0
  metrics_listen:
    description: The address and port on which the sampler serves all metrics, with no login. Empty for none.
    type: str
    default: 127.0.0.1:19400
    version_added: 0.4.0
  dcgm:
    description: Have the sampler ask the node's DCGM for the profiling fields.
    type: bool
    default: false
    version_added: 0.4.0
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
survival_limit:
  description: Why O(survive_reset=auto) is off on this node, and what becomes of its GPU pods. Otherwise empty.
  returned: success, with O(state=present)
  type: str
  version_added: 0.4.0
"""

from ..module_utils._agent.row import Agent
from ..module_utils._stack.module import run_row

ARGUMENTS = Agent().options()

if __name__ == "__main__":
    run_row(Agent())
