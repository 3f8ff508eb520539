"""Roll 100 simulated nodes with uneven drain times under ansible-playbook: by slots, and by `serial` batches."""

import heapq
import json
import random

from tests.benchmarks import _cluster
from tests.support import ansible_runs
from tests.support.control_plane import eventually
from tests.support.outage_watch import OutageWatch

NODES, BUDGET = 100, 10
FORKS = 12  # more than the budget, so that it is the Lease that limits the window
NAME = {"name": "{{ inventory_hostname }}"}
WORK = [{"gpunode.stack.node_drain": NAME}, {"gpunode.stack.node_drain": {**NAME, "state": "uncordoned"}}]
BY_BATCHES = [{"hosts": "all", "gather_facts": False, "serial": BUDGET, "tasks": WORK}]
BY_SLOTS = [
    {
        "hosts": "all",
        "gather_facts": False,
        "strategy": "host_pinned",
        "tasks": [
            {"gpunode.stack.rollout_slot": {**NAME, "budget": BUDGET, "canary": 0}},
            *WORK,
            {"gpunode.stack.rollout_slot": {**NAME, "state": "released"}},
        ],
    },
    {"hosts": "all[0]", "gather_facts": False, "tasks": [{"gpunode.stack.rollout_slot": {"state": "finished"}}]},
]


def drain_times():
    """Most are short and a few are long."""
    seeded = random.Random(1)
    return {f"n{number:03}": round(min(20, seeded.lognormvariate(1.5, 0.7)), 1) for number in range(NODES)}


def in_order(times):
    """A sliding window with no overhead, which does not know the times beforehand."""
    slots = [0.0] * BUDGET
    for seconds in times:
        heapq.heapreplace(slots, slots[0] + seconds)
    return max(slots)


def roll(plane, plays, times):
    _cluster.for_each(lambda name: plane.add_pod(name, name, stop_seconds=times[name], wait=False), times)
    eventually(lambda: all(pod["status"]["phase"] == "Running" for pod in plane.pods().values()), "the pods to run")
    directory = plane.cluster.directory
    (directory / "plays.yml").write_text(json.dumps(plays))
    arguments = (directory / "plays.yml", _cluster.inventory(directory, times), f"--forks={FORKS}")
    credentials = {"K8S_AUTH_KUBECONFIG": str(plane.kubeconfig)}
    with OutageWatch(plane) as watch:
        seconds = _cluster.seconds_for(lambda: ansible_runs.playbook(*arguments, env=credentials).succeeded())
    assert not (plane.pods() or plane.cordoned() or plane.leases()) and watch.most <= BUDGET
    return seconds, watch.most


def main():
    times = drain_times()
    listed = list(times.values())
    ideal = max(sum(listed) / BUDGET, *listed)
    with _cluster.running() as plane:
        _cluster.for_each(plane.add_node, times)
        rows = {
            "ideal: the sum of the drain times over the budget": (ideal, BUDGET),
            "a sliding window in inventory order, computed with no overhead": (in_order(listed), BUDGET),
            "rollout_slot, measured": roll(plane, BY_SLOTS, times),
            "`serial`, computed with no overhead": (
                sum(max(listed[at : at + BUDGET]) for at in range(0, NODES, BUDGET)),
                BUDGET,
            ),
            "`serial`, measured": roll(plane, BY_BATCHES, times),
        }
    _cluster.print_table(
        f"Rollout over {NODES} nodes, {BUDGET} at a time, whose drains take {min(listed)} to {max(listed)} s",
        ["Schedule", "Seconds", "Over the ideal", "Most nodes down"],
        *([name, f"{seconds:.1f}", f"{seconds / ideal:.2f}", most] for name, (seconds, most) in rows.items()),
    )


if __name__ == "__main__":
    main()
