"""What NVIDIA's DRA chart puts into a cluster, with the stand-in plugin, and pods that have claims."""

import contextlib
import json

import yaml

from tests.lab import PLUGIN_IMAGE
from tests.lab.host import SOURCES, LabError
from tests.lab.node import API_PORT
from tests.lab.vm import HOST_ADDRESS
from tests.support.ansible_runs import ROOT
from tests.support.upgrades import start_workload

NAME = "dra-plugin"
DRIVER = "gpu.nvidia.com"
PROGRAM = SOURCES / "standins/dra-plugin/gpu-kubelet-plugin"
LIBRARY = SOURCES / "standins/device-plugin/plugin.py"
REGISTRY, PLUGINS = "/var/lib/kubelet/plugins_registry", "/var/lib/kubelet/plugins"
PRESENT = "nvidia.com/gpu.present"
_TERMS = [
    {"matchExpressions": [{"key": key, "operator": "In", "values": ["true"]}]}
    for key in ("feature.node.kubernetes.io/pci-10de.present", PRESENT)
]
# Where the plugin runs: by the chart's own values, and by our example's.
BY_DEFAULT = {
    "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": _TERMS}}},
    "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}],
}
BY_OUR_LABEL = yaml.safe_load((ROOT / "examples/dra-values.yml").read_text())["kubeletPlugin"]
WISH = {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": DRIVER}}]}}


def _object(group, kind, name, **parts):
    return {"apiVersion": group, "kind": kind, "metadata": {"name": name}, **parts}


def plugin_pod(placement, program="gpu-kubelet-plugin"):
    """The lab has no Services, so the pod reaches the API server as its node does."""
    env = {
        "NVIDIA_VISIBLE_DEVICES": "void",
        "CDI_ROOT": "/var/run/cdi",
        "KUBELET_REGISTRAR_DIRECTORY_PATH": REGISTRY,
        "KUBELET_PLUGINS_DIRECTORY_PATH": PLUGINS,
        "KUBERNETES_SERVICE_HOST": HOST_ADDRESS,
        "KUBERNETES_SERVICE_PORT": str(API_PORT),
        "PYTHONPATH": "/standin",
    }
    paths = {"registry": REGISTRY, "plugins": PLUGINS, "cdi": "/var/run/cdi", "driver-root": "/"}
    targets = {**paths, "driver-root": "/driver-root", "standin": "/standin"}
    container = {
        "name": "gpus",
        "image": PLUGIN_IMAGE,
        "command": [f"/standin/{program}"],
        "env": [
            *({"name": name, "value": value} for name, value in env.items()),
            {"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
        ],
        "securityContext": {"privileged": True},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": name, "mountPath": path} for name, path in targets.items()],
    }
    volumes = [{"name": name, "hostPath": {"path": path, "type": "DirectoryOrCreate"}} for name, path in paths.items()]
    volumes.append({"name": "standin", "configMap": {"name": NAME, "defaultMode": 0o755}})
    return {"serviceAccountName": NAME, "hostNetwork": True, "containers": [container], "volumes": volumes, **placement}


def install(cluster, placement=None, program="gpu-kubelet-plugin"):
    """In the namespace default. With no placement, all but the DaemonSet."""
    resources, rbac, labels = "resource.k8s.io", "rbac.authorization.k8s.io", {"app": NAME}
    selector = {"cel": {"expression": f"device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == 'gpu'"}}
    rule = {"apiGroups": [resources], "resources": ["resourceslices", "resourceclaims"], "verbs": ["*"]}
    binding = {
        "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": NAME},
        "subjects": [{"kind": "ServiceAccount", "name": NAME, "namespace": "default"}],
    }
    items = [
        _object(f"{resources}/v1", "DeviceClass", DRIVER, spec={"selectors": [selector]}),
        _object(f"{resources}/v1", "ResourceClaimTemplate", "one-gpu", spec={"spec": WISH}),
        _object("v1", "ServiceAccount", NAME),
        _object(f"{rbac}/v1", "ClusterRole", NAME, rules=[rule]),
        _object(f"{rbac}/v1", "ClusterRoleBinding", NAME, **binding),
        _object("v1", "ConfigMap", NAME, data={path.name: path.read_text() for path in (PROGRAM, LIBRARY)}),
    ]
    if placement is not None:
        template = {"metadata": {"labels": labels}, "spec": plugin_pod(placement, program)}
        spec = {"selector": {"matchLabels": labels}, "template": template}
        items.append(_object("apps/v1", "DaemonSet", NAME, spec=spec))
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    cluster.kubectl("apply", "--validate=false", "--filename=-", stdin=listed)


def claiming_pod(script):
    container = {"name": "main", "image": PLUGIN_IMAGE, "command": ["sh", "-c", script]}
    return {
        "terminationGracePeriodSeconds": 1,
        "resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "one-gpu"}],
        "containers": [{**container, "resources": {"claims": [{"name": "gpu"}]}}],
    }


def state(node):
    """For a failed assertion."""
    shown = ("nodes,pods,resourceslices,resourceclaims,events", "--all-namespaces", "--output=wide")
    logs = node.sh(f"tail -n 20 /var/log/pods/default_{NAME}-*/gpus/*.log || true")
    return f"{node.lab.kubectl('get', *shown)}\n{logs}"


@contextlib.contextmanager
def shown_on_failure(node):
    try:
        yield
    except (AssertionError, LabError) as error:
        raise AssertionError(f"{error}\n{state(node)}") from error


def move_and_serve(node):
    """From the device plugin to DRA, and then the Deployment `serving` with a claim. Returns the bootstrap."""
    install(node.lab.cluster, BY_OUR_LABEL)
    run = node.bootstrap(k8s_gpu_stack_device_plugin="dra").succeeded()
    pod = claiming_pod("nvidia-smi -L && exec sleep 86400 </dev/nvidiactl")
    start_workload(node.lab, "Deployment", "serving", pod, replicas=1)
    return run
