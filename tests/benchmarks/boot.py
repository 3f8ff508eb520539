"""What the gate adds to a healthy boot, from power-on to a Ready that the kubelet has reported in that boot."""

import statistics
import time

from tests.benchmarks._lab import converged
from tests.support import boots
from tests.support.node import Node

ROUNDS = 3
# What the kubelet waits for in any case.
OTHERS = "containerd network-online.target"


def boot(node: Node) -> tuple[float, float]:
    """The time to Ready, and the part of it in which the kubelet waited for the gate alone."""
    node.vm.power_off()
    began = time.monotonic()
    node.vm.start()
    node.vm.wait_for_ssh()
    boots.await_ready(node)
    ready = time.monotonic() - began
    others = max(map(int, boots.unit(node, OTHERS, "ActiveEnterTimestampMonotonic").split()))
    gate = int(boots.unit(node, "gpunode-gate", "ActiveEnterTimestampMonotonic"))
    return ready, max(gate - others, 0) / 1e6


def main() -> None:
    times: dict[bool, list[tuple[float, float]]] = {True: [], False: []}
    with converged() as lab:
        node = Node(lab)
        for _ in range(ROUNDS):
            for gate in times:  # in turns, so that a busy spell of the host hits both
                boots.configure(node, gate=gate)
                times[gate].append(boot(node))
                assert not gate or not boots.failed(boots.verdict(node)), "the boot was not healthy"
    on, off = (statistics.median(ready for ready, _ in times[gate]) for gate in (True, False))
    print(f"Power-on to Ready, median of {ROUNDS} boots")
    for gate, name, median in ((False, "gate off", off), (True, "gate on", on)):
        print(f"  {name:<9}{median:6.1f} s   ({', '.join(f'{ready:.1f}' for ready, _ in times[gate])})")
    print(f"  the gate adds {on / off - 1:+.1%} (goal: under 5%)")
    waited = statistics.median(wait for _, wait in times[True])
    print(f"  the kubelet waited for the gate alone for {waited:.1f} s, or {waited / on:.1%} of the boot")


if __name__ == "__main__":
    main()
