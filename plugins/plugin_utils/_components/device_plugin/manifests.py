"""The objects that we put into a cluster."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ....module_utils._base.errors import GpuNodeError
from ....module_utils._components.device_plugin import static_plugin
from ....module_utils._gpu import access, gpu_users, mps, xid
from ....module_utils._host import record
from ....module_utils._kubelet import startup_taint
from ..._kube.api import Object
from ..._kube.names import PLUGIN_LABEL, check_name
from ..plugin_settings import Settings

PLUGIN_IMAGE = "nvcr.io/nvidia/k8s-device-plugin:v0.20.0"
STATIC_POD = "static.pod"  # its value on the static pod, which no pool can have for a name
TOLERATE_ALL = ({"operator": "Exists"},)
RUNTIME_CLASSES = "/apis/node.k8s.io/v1/runtimeclasses"
_PLUGIN_SOCKETS = str(gpu_users.PLUGIN_SOCKETS)
_DRIVER_ROOT = "/driver-root"  # where the plugin looks for the host's libraries before it asks its own linker
# Debian reaches its libraries by absolute links through /etc/alternatives, which lead nowhere under another root. These
# directories hold no libc, so the image keeps its own.
_DEBIAN_LIBRARIES = [f"{_DRIVER_ROOT}/usr/lib/{machine}-linux-gnu/nvidia/current" for machine in ("x86_64", "aarch64")]
_CDI_SPECS = "/var/run/cdi"
# Each node says how its toolkit is to be told of GPUs. One that does not gets the pod's own strategy.
_START = f'[ ! -e "${access.MARKER}" ] || export {access.STRATEGY}="$(cat "${access.MARKER}")"; exec "$0" "$@"'
# The plugin offers what NVML lists, and NVML leaves out a GPU that has no file in the container's own /dev, unless the
# driver's parameters tell it to make one. Minors change between boots. If any of this fails, no plugin starts.
_HIDE = f"""set -e
export {access.HIDDEN}=
cards=$([ ! -e {_DRIVER_ROOT}{record.PATH} ] || cat {_DRIVER_ROOT}{record.PATH})
case $cards in *'"ignored_gpus"'*) cards=${{cards#*'"ignored_gpus"'*'['}}; cards=${{cards%%']'*}} ;; *) cards= ;; esac
case $cards in *:*)
  sed 's/^ModifyDeviceFiles: 1/ModifyDeviceFiles: 0/' {_DRIVER_ROOT}/proc/driver/nvidia/params >/dev/gpunode-params
  mount -o bind /dev/gpunode-params /proc/driver/nvidia/params
  for gpu in {_DRIVER_ROOT}/proc/driver/nvidia/gpus/*; do
    address=${{gpu##*/}}
    id=$(cat "/sys/bus/pci/devices/$address/device")
    case $cards in *"\\"$address\\""* | *"\\"10de:${{id#0x}}\\""*)
      minor=$(sed -n 's/^Device Minor:[^0-9]*//p' "$gpu/information")
      umount "/dev/nvidia${{minor:?}}" 2>/dev/null || true
      rm -f "/dev/nvidia$minor"
      {access.HIDDEN}="${access.HIDDEN} $address"
    esac
  done
esac
"""
# The plugin asks MPS's daemon through the driver's own program, which no runtime may have put into its container.
_FIND_MPS = f'PATH="$PATH:{_DRIVER_ROOT}/usr/bin"; '
# The plugin would withdraw a sound GPU for these, until it restarts.
_HARMLESS_XIDS = ",".join(map(str, sorted(xid.HARMLESS.difference(xid.MAY_LEAVE_A_REMAP))))
CONFIG_ANNOTATION = "gpunode.stack/config"
_MANAGED = {"app.kubernetes.io/managed-by": "gpunode.stack"}
_FORMAT = {"gpunode.stack/format": "1"}


@dataclass(frozen=True)
class Plugin:
    pool: str
    namespace: str
    image: str
    runtime_class: str
    mig_strategy: str = "none"
    settings: Settings = field(default_factory=Settings)
    pull_secrets: Sequence[str] = ()
    tolerations: Sequence[Mapping[str, Any]] = TOLERATE_ALL  # the label alone says where it runs
    node_selector: Mapping[str, str] = field(default_factory=dict)
    resources: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_name("k8s_gpu_stack_device_plugin_pool", self.pool, 40)
        check_name("k8s_gpu_stack_namespace", self.namespace)
        if self.runtime_class:
            check_name("container_toolkit_runtime_name", self.runtime_class)
        if not re.fullmatch(r"[A-Za-z0-9\[][-\w.:/@\]]*", self.image) or "//" in self.image:
            raise GpuNodeError(
                f"k8s_gpu_stack_device_plugin_image is {self.image!r}, which no runtime can pull. Give it as "
                "REGISTRY/NAME:TAG, without https://."
            )
        if PLUGIN_LABEL in self.node_selector:
            raise GpuNodeError(
                f"k8s_gpu_stack_device_plugin_node_selector has {PLUGIN_LABEL}, which comes from the pool's name. Set "
                "k8s_gpu_stack_device_plugin_pool instead."
            )
        _check_resources(self.resources)

    @property
    def name(self) -> str:
        return f"gpunode-device-plugin-{self.pool}"

    @property
    def path(self) -> str:
        return f"/apis/apps/v1/namespaces/{self.namespace}/daemonsets/{self.name}"


def _check_resources(resources: Mapping[str, Any]) -> None:
    """No API server sees a static pod before the kubelet does, and that would only drop it."""
    for kind, amounts in resources.items():
        if (
            kind not in ("requests", "limits")
            or not isinstance(amounts, Mapping)
            or not amounts.keys() <= {"cpu", "memory", "ephemeral-storage"}
            or not all(re.fullmatch(r"\d+(\.\d+)?(m|k|[MGT]|[KMGT]i)?", str(amount)) for amount in amounts.values())
        ):
            raise GpuNodeError(
                f"k8s_gpu_stack_device_plugin_resources has {kind}: {amounts}, with which the device plugin would not "
                "start. Give requests and limits of cpu, memory and ephemeral-storage, as in `requests: {cpu: 50m, "
                "memory: 64Mi}`."
            )


def runtime_class(name: str) -> Object:
    return {
        "apiVersion": "node.k8s.io/v1",
        "kind": "RuntimeClass",
        "metadata": {"name": name, "labels": _MANAGED, "annotations": _FORMAT},
        "handler": name,
    }


def daemon_set(plugin: Plugin) -> Object:
    selector = {PLUGIN_LABEL: plugin.pool}
    # From an annotation, the file changes in the same rollout as the pod, and leaves no ConfigMap behind.
    item = {
        "path": static_plugin.CONFIG.name,
        "fieldRef": {"fieldPath": f"metadata.annotations['{CONFIG_ANNOTATION}']"},
    }
    secrets = [{"name": name} for name in dict.fromkeys(plugin.pull_secrets)]
    pod = {
        **_plugin_pod(plugin, {"downwardAPI": {"items": [item]}}, has_handler=bool(plugin.runtime_class)),
        **({"runtimeClassName": plugin.runtime_class} if plugin.runtime_class else {}),
        **({"imagePullSecrets": secrets} if secrets else {}),
        "nodeSelector": {**plugin.node_selector, **selector},
        "tolerations": _with_startup_taint(plugin.tolerations),
    }
    metadata = {"labels": {**selector, **_MANAGED}}
    if plugin.settings.config:
        metadata["annotations"] = {CONFIG_ANNOTATION: plugin.settings.config}
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": plugin.name, "namespace": plugin.namespace, "labels": _MANAGED, "annotations": _FORMAT},
        "spec": {"selector": {"matchLabels": selector}, "template": {"metadata": metadata, "spec": pod}},
    }


def _with_startup_taint(tolerations: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """That taint waits for the plugin, so the plugin must not wait for it."""
    is_covered = any(each in (*TOLERATE_ALL, startup_taint.TOLERATION) for each in tolerations)
    return [*tolerations, *([] if is_covered else [startup_taint.TOLERATION])]


def static_pod(plugin: Plugin) -> Object:
    """It needs nothing of the API server, the pod network or a registry, so it starts while they are away."""
    config = {"hostPath": {"path": str(static_plugin.CONFIG.parent), "type": "Directory"}}
    pod = _plugin_pod(plugin, config, has_handler=False)
    (container,) = pod["containers"]
    container["imagePullPolicy"] = "IfNotPresent"
    container["env"].append({"name": static_plugin.MARKER, "value": "1"})
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": "gpunode-device-plugin",
            "namespace": plugin.namespace,
            "labels": {PLUGIN_LABEL: STATIC_POD, **_MANAGED},
            # The plugin reads its config once, and the kubelet restarts it only for a change of this file.
            "annotations": {**_FORMAT, f"{CONFIG_ANNOTATION}-digest": digest(plugin.settings.config)},
        },
        "spec": {
            **pod,
            "hostNetwork": True,
            "enableServiceLinks": False,
            "priority": 2000001000,  # that of its class, which only the API server would look up
            "tolerations": list(TOLERATE_ALL),
        },
    }


def _plugin_pod(plugin: Plugin, config_source: Object, *, has_handler: bool) -> Object:
    # Devices that the kubelet hands over itself are known to runc, and so outlive a systemd reload.
    env = {"PASS_DEVICE_SPECS": "true", "FAIL_ON_INIT_ERROR": "true", "DP_DISABLE_HEALTHCHECKS": _HARMLESS_XIDS}
    volumes: list[Object] = []
    mounts: list[Object] = []

    def mount(name: str, source: Object, path: str, **options: Any) -> None:
        volumes.append({"name": name, **source})
        mounts.append({"name": name, "mountPath": path, **options})

    mount("device-plugins", {"hostPath": {"path": _PLUGIN_SOCKETS, "type": "Directory"}}, _PLUGIN_SOCKETS)
    if plugin.mig_strategy != "none":
        env["MIG_STRATEGY"] = plugin.mig_strategy
        env |= {"NVIDIA_MIG_MONITOR_DEVICES": "all"} if has_handler else {}
    if not has_handler:
        env["NVIDIA_VISIBLE_DEVICES"] = "void"  # the same pod whether or not NVIDIA's runtime is the default
    # No path names a version, so a new driver needs only a restart. Propagation lets the host's unmounts through.
    root = {"hostPath": {"path": "/", "type": "Directory"}}
    mount("driver-root", root, _DRIVER_ROOT, readOnly=True, mountPropagation="HostToContainer")
    env |= {"LD_LIBRARY_PATH": ":".join(_DEBIAN_LIBRARIES), access.MARKER: f"{_DRIVER_ROOT}{access.STRATEGY_FILE}"}
    mount("cdi", {"hostPath": {"path": _CDI_SPECS, "type": "DirectoryOrCreate"}}, _CDI_SPECS)
    if plugin.settings.config:
        mount("config", config_source, "/config", readOnly=True)
        env["CONFIG_FILE"] = f"/config/{static_plugin.CONFIG.name}"
    if plugin.settings.has_mps:
        # With propagation, a plugin that starts before the daemon still gets the daemon's shared memory.
        for name, source, path in (("mps-root", mps.ROOT, "/mps"), ("mps-shm", mps.SHM, "/dev/shm")):
            directory = {"hostPath": {"path": str(source), "type": "DirectoryOrCreate"}}
            mount(name, directory, path, mountPropagation="HostToContainer")
    start = _FIND_MPS + _START if plugin.settings.has_mps else _START
    container = {
        "name": "device-plugin",
        "image": plugin.image,
        "command": ["sh", "-c", _literal(_HIDE + start), "nvidia-device-plugin"],
        **({"args": [_literal(argument) for argument in plugin.settings.args]} if plugin.settings.args else {}),
        "env": [{"name": name, "value": _literal(value)} for name, value in {**env, **plugin.settings.env}.items()],
        **({"resources": plugin.resources} if plugin.resources else {}),
        "securityContext": {"privileged": True},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": mounts,
    }
    return {
        "priorityClassName": "system-node-critical",
        "automountServiceAccountToken": False,
        "containers": [container],
        "volumes": volumes,
    }


def shares_through_mps(pod: Object) -> bool:
    return any(volume["name"] == "mps-shm" for volume in pod["spec"].get("volumes", []))


def _literal(text: str) -> str:
    return text.replace("$", "$$")  # the kubelet would expand $(NAME)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
