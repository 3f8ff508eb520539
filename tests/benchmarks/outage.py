"""How long a driver upgrade keeps a node out of service: gpunode.stack.upgrade, and a plain playbook.

Each starts from the same snapshot, with one GPU pod. A watch on the API server times both alike, from the cordon until
that pod's replacement is ready on the same node.
"""

import tempfile
import time
from pathlib import Path

from tests.benchmarks._lab import converged
from tests.support.node import Node
from tests.support.streamed_runs import streamed
from tests.support.upgrades import NEW, Upgrades, await_workload, loaded_driver, start_serving, watching

GOAL = 1 / 3
PLAIN = Path(__file__).with_name("plain_upgrade.yml")
PLAIN_PHASES = ("Drain", "Install", "Reboot", "Uncordon")
# What these time is the lab's: tiny packages and modules, a plugin in Python, a machine with no firmware to start.
STAND_INS = ("pause", "unload", "install", "load", "reboot", "validate", "pod start")


def measure(lab, upgrade):
    """The seconds in all, and by phase."""
    lab.restore("outage")
    with (
        watching(lab, f"node/{lab.node_name}", "{.spec.unschedulable}") as cordons,
        watching(lab, "deployment/serving", "{.status.readyReplicas}") as ready,
    ):
        phases = upgrade(lab)
        await_workload(lab, "Deployment", "serving")
        time.sleep(1)
    assert loaded_driver(Node(lab)) == NEW
    began = next(moment for moment, flag in cordons.items() if flag)
    lifted = next(moment for moment, flag in cordons.items() if moment > began and not flag)
    ended = next(moment for moment, count in ready.items() if moment > lifted and count == "1")
    return ended - began, {**phases, "pod start": ended - lifted}


def ours(lab):
    with tempfile.TemporaryDirectory() as directory:
        upgrades = Upgrades(lab, Path(directory))
        upgrades.run(nvidia_driver_version=NEW).succeeded()
        return {phase["name"]: phase["seconds"] for phase in upgrades.results()[lab.node_name]["phases"]}


def plain(lab):
    moments = []
    marks = [*(f"TASK [{phase}]" for phase in PLAIN_PHASES), "PLAY RECAP"]
    on = dict.fromkeys(marks, lambda: moments.append(time.monotonic()))
    streamed(PLAIN, lab.inventory, on=on, kubectl=lab.cluster.kubectl_command(), node=lab.node_name).succeeded()
    return {phase.lower(): end - start for phase, start, end in zip(PLAIN_PHASES, moments, moments[1:], strict=False)}


def main():
    with converged() as lab:
        start_serving(lab, 1)
        lab.save("outage")
        (our_total, our_phases), (their_total, their_phases) = measure(lab, ours), measure(lab, plain)
    print(f"\nOut of service for a driver upgrade, in seconds (* times a stand-in)\n{'':14}{'upgrade':>9}{'plain':>9}")
    for phase in sorted({**our_phases, **their_phases}, key=lambda name: name == "pod start"):
        cells = (f"{side[phase]:9.1f}" if phase in side else f"{'-':>9}" for side in (our_phases, their_phases))
        print(f"{phase + ' *' * (phase in STAND_INS):14}{''.join(cells)}")
    print(f"{'in all':14}{our_total:9.1f}{their_total:9.1f}   ratio {our_total / their_total:.2f}, goal {GOAL:.2f}")


if __name__ == "__main__":
    main()
