"""The time from a fault to the Node's cordon, and what the watch costs at rest.

With the argument `native`, it measures only the cost on this machine's own CPU, and starts no VM.
"""

import statistics
import sys
import time

from ansible_collections.gpunode.stack.plugins.module_utils._agent.containment import CPU_SHARE
from ansible_collections.gpunode.stack.plugins.module_utils._agent.settings import Settings
from tests.benchmarks import _native
from tests.benchmarks._lab import converged
from tests.support import boots
from tests.support.containment import FATAL, REMAP, RESET, UNIT, restart_plugin, seconds_until
from tests.support.gpus import REMAP_PENDING
from tests.support.node import Node

ROUNDS = 3
REST = 60  # seconds
SETTLE = 15  # for a look and its announcement to end
FAULT = "/run/lab-gpu-fault-1"
# What the timer's units run. systemd forgets the CPU time of a unit that has ended.
ROUND = """python3 -c 'import os; os.system("(gpunode watch; gpunode publish) >&2"); print(sum(os.times()[2:4]))'"""


def cpu_seconds(node: Node, unit: str) -> float:
    """With all that it has started."""
    return int(boots.unit(node, unit, "CPUUsageNSec")) / 1e9


def episode(node: Node, line: str, shown: str = "") -> tuple[float, float]:
    """The time to the cordon, and from the reset to its end. `shown` is what nvidia-smi says of the GPU meanwhile."""
    node.write(FAULT, shown)
    contained = seconds_until(node, line, cordoned=True)
    boots.await_condition(node, "False")
    node.sh(f"rm {FAULT}")
    lifted = seconds_until(node, RESET, cordoned=False)
    boots.await_condition(node, "True")
    time.sleep(SETTLE / 2)
    return contained, lifted


def show(what: str, times: list[float]) -> None:
    print(f"  {what:<48}{statistics.median(times):5.1f} s   ({', '.join(f'{each:.1f}' for each in times)})")


def show_rest(where: str, following: float, memory: float, timer: float) -> None:
    of_timer = timer / Settings.watch_interval
    print(f"At rest, {where} (goal: under 0.5% of a core and 40 MiB)")
    print(f"  in all: {following + CPU_SHARE + of_timer:.2%} of a core, {memory:.1f} MiB resident")
    print(f"    {UNIT}, following the log and the bus: {following:.2%} over {REST} s")
    print(f"    its looks, which it spaces by their cost: {CPU_SHARE:.2%}")
    print(f"    the timer's full check: {timer:.2f} s of CPU, which is {of_timer:.2%}")


def at_rest(node: Node) -> None:
    timer = float(node.sh(ROUND))
    time.sleep(SETTLE)
    before, began = cpu_seconds(node, UNIT), time.monotonic()
    time.sleep(REST)
    following = (cpu_seconds(node, UNIT) - before) / (time.monotonic() - began)
    memory = int(node.sh(f"awk '/^VmRSS/ {{print $2}}' /proc/{boots.unit(node, UNIT, 'MainPID')}/status")) / 1024
    show_rest("in the emulated VM", following, memory, timer)


def natively() -> None:
    cost = _native.measure(REST)
    left_out = {each["id"]: each["evidence"] for each in cost["findings"] if each["status"] in ("fail", "skipped")}
    assert left_out.keys() <= {"driver.next_boot"}, f"these checks did not do their whole work: {left_out}"
    where = f"on this CPU, with {_native.GPUS} GPUs and {_native.PROCESSES} processes"
    show_rest(where, cost["following"], cost["memory"], statistics.median(cost["rounds"]))
    print("  the metrics' sampler adds {:.2%} of a core and {:.1f} MiB".format(*cost["sampling"]))


def in_the_vm() -> None:
    with converged() as lab:
        node = Node(lab)
        node.sh("systemctl stop gpunode-watch.timer")
        fatal = [episode(node, FATAL) for _ in range(ROUNDS)]
        remaps = [episode(node, REMAP, REMAP_PENDING) for _ in range(ROUNDS)]
        print(f"Median of {ROUNDS} (goal: a cordon within 10 s)")
        show("fatal Xid to cordon", [contained for contained, _ in fatal])
        show("pending remap, which takes a look, to cordon", [contained for contained, _ in remaps])
        show("reset to the cordon's end", [lifted for _, lifted in fatal + remaps])
        restart_plugin(node)
        at_rest(node)


if __name__ == "__main__":
    natively()
    if sys.argv[1:] != ["native"]:
        in_the_vm()
