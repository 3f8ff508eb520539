"""Drain 100 pods with node_drain, kubectl and kubernetes.core.k8s_drain, each timed as the command that a user runs."""

import json
import statistics
import sys

from tests.benchmarks import _cluster
from tests.support import ansible_runs
from tests.support.control_plane import eventually

PODS, ROUNDS = 100, 2
STOP_SECONDS = 1


def main():
    theirs = _cluster.kubernetes_core()
    version = json.loads((theirs / "ansible_collections/kubernetes/core/MANIFEST.json").read_text())
    with _cluster.running() as plane:
        target = {"name": "a", "kubeconfig": str(plane.kubeconfig)}

        def ansible(module, **options):
            arguments = ("localhost", "-m", module, "-a", json.dumps(target | options))
            paths = f"{ansible_runs.ROOT / '.dev'}:{theirs}"
            return lambda: ansible_runs.run("ansible", *arguments, ANSIBLE_COLLECTIONS_PATH=paths).succeeded()

        def k8s_drain(**options):
            return ansible("kubernetes.core.k8s_drain", delete_options={"wait_timeout": 300, **options})

        name = f"k8s_drain {version['collection_info']['version']}"
        tools = {
            "node_drain": ansible("gpunode.stack.node_drain"),
            "kubectl drain": lambda: plane.cluster.kubectl("drain", "a", "--ignore-daemonsets", "--timeout=300s"),
            name: k8s_drain(),
            f"{name}, wait_sleep: 1": k8s_drain(wait_sleep=1),
        }
        plane.add_node("a")
        # Twice, since the first start of each also compiles and caches.
        empty = {name: min(_cluster.seconds_for(tool) for _ in range(2)) for name, tool in tools.items()}
        times = {name: [] for name in tools}
        for _ in range(ROUNDS):
            for name, tool in tools.items():
                fill(plane)
                times[name].append(_cluster.seconds_for(tool))
                assert not plane.pods("a"), f"{name} left pods"
                print(f"{name}: {times[name][-1]:.1f} s", file=sys.stderr)

    ours = statistics.mean(times["node_drain"])
    _cluster.print_table(
        f"Drain of {PODS} pods that each take {STOP_SECONDS} s to end",
        ["Command", "Seconds, each round", "Mean, over node_drain's", "Seconds with no pods"],
        *(
            [
                name,
                ", ".join(f"{each:.1f}" for each in rounds),
                f"{statistics.mean(rounds) / ours:.1f}",
                f"{empty[name]:.1f}",
            ]
            for name, rounds in times.items()
        ),
    )


def fill(plane):
    plane.patch_node("a", spec={"unschedulable": None})
    _cluster.for_each(
        lambda number: plane.add_pod(f"p{number}", "a", stop_seconds=STOP_SECONDS, wait=False), range(PODS)
    )
    eventually(lambda: all(pod["status"]["phase"] == "Running" for pod in plane.pods("a").values()), "the pods to run")


if __name__ == "__main__":
    main()
