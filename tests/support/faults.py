"""What node_check says of a node, and pods to break."""

import json

from tests.lab import PLUGIN_IMAGE

SPEC = "/var/run/cdi/nvidia.yaml"
PLUGINS_SPEC = "/var/run/cdi/k8s.device-plugin.nvidia.com-gpu.json"
_GPUS = 2


def findings(node, **options):
    """By id, in their order. One module call, with no waiting, and no probe or kernel unless asked for."""
    given = {"kubeconfig": str(node.lab.kubeconfig), "timeout": 0, "probe": False, **options}
    given.setdefault("compute", "always" if given["probe"] else "never")
    return {finding["id"]: finding for finding in node.attempt("node_check", **given).result["findings"]}


def troubles(found):
    return {name: finding["status"] for name, finding in found.items() if finding["status"] in ("warn", "fail")}


def log_in_kernel(node, *lines):
    node.vm.ssh('while read -r line; do echo "$line" >/dev/kmsg; done', stdin="".join(f"{line}\n" for line in lines))


def create_workload(node, kind, name, *, gpus=1):
    """With more GPUs than the Node has, it is bound there, and the kubelet rejects it as it does after a reset."""
    container = {
        "name": "main",
        "image": PLUGIN_IMAGE,
        "command": ["sleep", "3600"],
        "resources": {"limits": {"nvidia.com/gpu": gpus}},
    }
    pod = {
        **({"nodeName": node.name} if gpus > _GPUS else {}),
        "runtimeClassName": "nvidia",
        "restartPolicy": "Always" if kind == "ReplicaSet" else "Never",
        "terminationGracePeriodSeconds": 1,
        "containers": [container],
    }
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod}
    version, spec = {
        "Pod": ("v1", pod),
        "Job": ("batch/v1", {"backoffLimit": 0, "template": template}),
        "ReplicaSet": ("apps/v1", {"selector": {"matchLabels": labels}, "template": template}),
    }[kind]
    manifest = {"apiVersion": version, "kind": kind, "metadata": {"name": name, "labels": labels}, "spec": spec}
    node.lab.kubectl("create", "--validate=false", "--filename=-", stdin=json.dumps(manifest))


def await_pod(node, app, phase):
    """Returns its name."""
    wait = ("wait", "pods", f"--selector=app={app}", "--timeout=100s", "--output=name")
    node.lab.kubectl(*wait, "--for=create")
    return node.lab.kubectl(*wait, f"--for=jsonpath={{.status.phase}}={phase}").strip().removeprefix("pod/")
