"""A pod that uses a GPU."""

import json

from tests.lab import PLUGIN_IMAGE


def start_gpu_pod(
    lab, name, script, *, gpus=1, resource="nvidia.com/gpu", until="Succeeded", runtime_class="nvidia", selects=None
):
    container = {
        "name": "main",
        "image": PLUGIN_IMAGE,
        "command": ["sh", "-c", script],
        "resources": {"limits": {resource: gpus}},
    }
    spec = {
        **({"runtimeClassName": runtime_class} if runtime_class else {}),
        **({"nodeSelector": selects} if selects else {}),
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "containers": [container],
    }
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
    lab.kubectl("create", "--validate=false", "--filename=-", stdin=json.dumps(pod))
    lab.kubectl("wait", f"pod/{name}", f"--for=jsonpath={{.status.phase}}={until}", "--timeout=100s")
