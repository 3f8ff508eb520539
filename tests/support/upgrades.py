"""Run the upgrade playbook on the lab under its RBAC manifest, and watch what it does to the cluster."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import threading
from pathlib import Path

from tests.lab import PLUGIN_IMAGE
from tests.support.ansible_runs import Run, environment
from tests.support.rbac import restricted_kubeconfig

OLD, NEW = "580.95.05", "595.71.05"
_TIMEOUT = 1500


class Upgrades:
    def __init__(self, lab, directory):
        self.lab, self._directory = lab, directory
        self._kubeconfig = restricted_kubeconfig(lab.cluster, directory)

    def run(self, *arguments, on=None, kill_at=None, **variables):
        """`on` has what to do when a line with that text is printed. `kill_at` ends the controller at one."""
        given = {"gpunode_kubeconfig": str(self._kubeconfig), "gpunode_report_dir": str(self._directory), **variables}
        argv = ["ansible-playbook", "-i", str(self.lab.inventory), "gpunode.stack.upgrade", "-e", json.dumps(given)]
        hooks, lines = dict(on or {}), []
        with subprocess.Popen(
            [*argv, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=environment(PYTHONUNBUFFERED="1"),
        ) as process:
            deadline = threading.Timer(_TIMEOUT, _kill_tree, [process.pid])
            deadline.start()
            try:
                for line in process.stdout:
                    lines.append(line)
                    print(line, end="")
                    for text in [text for text in hooks if text in line]:
                        hooks.pop(text)()
                    if kill_at and kill_at in line:
                        break
                else:
                    process.wait()
                    assert not kill_at, f"the run never came to {kill_at}:\n{''.join(lines)}"
            finally:
                deadline.cancel()
                if process.poll() is None:
                    _kill_tree(process.pid)
        return Run(process.returncode, "".join(lines))

    def results(self):
        """Of the last run, by Node, as its report has them."""
        (report,) = self._directory.glob("*.json")
        return {host["upgrade"]["node"]: host["upgrade"] for host in json.loads(report.read_text())["nodes"]}

    def outcomes(self):
        return {node: (result["outcome"], result["method"]) for node, result in self.results().items()}

    def leftovers(self):
        """Every cordon, pause and Lease."""
        found = []
        for node in json.loads(self.lab.kubectl("get", "nodes", "--output=json"))["items"]:
            metadata = node["metadata"]
            marks = [key for key in metadata["annotations"] if key.endswith(("/cordoned-by", "/paused-labels"))]
            marks += [value for value in metadata["labels"].values() if "paused" in value]
            found += [f"{metadata['name']} {mark}" for mark in [*marks, *{"unschedulable"} & node["spec"].keys()]]
        leases = self.lab.kubectl("get", "leases", "--namespace=kube-system", "--output=name").split()
        return found + [lease for lease in leases if "gpunode" in lease]


def _kill_tree(pid):
    """As the end of a job's container does. Ansible's workers each have a session of their own."""
    with contextlib.suppress(ProcessLookupError, FileNotFoundError):
        os.kill(pid, signal.SIGSTOP)
        children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children"))
        for child in children.split():
            _kill_tree(int(child))
        os.kill(pid, signal.SIGKILL)


@contextlib.contextmanager
def watching(lab, subject, template):
    """Gives a list, which at the end has the template's text for each state that the API server has stored."""
    seen = []
    argv = [*lab.cluster.kubectl_command(), "get", subject, "--watch", f'--output=jsonpath={template}{{"\\n"}}']
    with tempfile.TemporaryFile("w+") as output, subprocess.Popen(argv, stdout=output) as watch:
        try:
            yield seen
            assert watch.poll() is None, "the watch ended early"
        finally:
            watch.kill()
        output.seek(0)
        seen += output.read().splitlines()


def loaded_driver(node):
    return node.sh("cat /sys/module/nvidia/version")


def pod_spec(script, *, gpus=1, **more):
    container = {"name": "main", "image": PLUGIN_IMAGE, "command": ["sh", "-c", script]}
    container["resources"] = {"limits": {"nvidia.com/gpu": gpus}} if gpus else {}
    return {"runtimeClassName": "nvidia", "terminationGracePeriodSeconds": 1, "containers": [container], **more}


def create(lab, kind, name, spec):
    group = {"PodDisruptionBudget": "policy/v1", "Pod": "v1"}.get(kind, "apps/v1")
    manifest = {"apiVersion": group, "kind": kind, "metadata": {"name": name}, "spec": spec}
    lab.kubectl("create", "--validate=false", "--filename=-", stdin=json.dumps(manifest))


def start_workload(lab, kind, name, pod, **more):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod}
    create(lab, kind, name, {"selector": {"matchLabels": labels}, "template": template, **more})
    await_workload(lab, kind, name)


def await_workload(lab, kind, name):
    lab.kubectl("rollout", "status", f"{kind.lower()}/{name}", "--timeout=200s")


def start_serving(lab, replicas, *, at_least=None):
    """The Deployment `serving`, whose pods each hold a GPU, and a disruption budget for it."""
    pod = pod_spec("nvidia-smi -L && exec sleep 86400 </dev/nvidiactl")
    start_workload(lab, "Deployment", "serving", pod, replicas=replicas)
    if at_least:
        budget = {"minAvailable": at_least, "selector": {"matchLabels": {"app": "serving"}}}
        create(lab, "PodDisruptionBudget", "serving", budget)


def refuse_to_load(node, test):
    """modprobe fails for the driver wherever this shell test holds."""
    refusal = f'if {test}; then echo "could not insert nvidia: No such device" >&2; exit 1; fi'
    node.write("/etc/modprobe.d/refusal.conf", f"install nvidia {refusal}; modprobe --ignore-install nvidia\n")
