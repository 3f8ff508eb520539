"""Hand each of the Operator's parts to its rules, and name what no rule took."""

import re

from . import driver, mig, plugin, pods
from .settings import Settings, Translation, Tree, given
from .sources import Sources

_VERSION = re.compile(r"v?(\d+\.\d+\.\d+)(?:-(?!rc).*)?")
_FOUND_ON_NODE = (
    *("RUNTIME", "RUNTIME_CONFIG", "RUNTIME_CONFIG_SOURCE", "RUNTIME_SOCKET", "RUNTIME_DROP_IN_CONFIG"),
    *("RUNTIME_EXECUTABLE_PATH", "CONTAINERD_CONFIG", "CONTAINERD_SOCKET", "CRIO_CONFIG", "CRIO_CONFIG_MODE"),
)
_ACCEPTED = {
    "ACCEPT_NVIDIA_VISIBLE_DEVICES_ENVVAR_WHEN_UNPRIVILEGED": "accept-nvidia-visible-devices-envvar-when-unprivileged",
    "ACCEPT_NVIDIA_VISIBLE_DEVICES_AS_VOLUME_MOUNTS": "accept-nvidia-visible-devices-as-volume-mounts",
}
_WORKLOAD = "nvidia.com/gpu.workload.config"
_FOR_MACHINES = ("vm-passthrough", "vm-vgpu")
# Several are on by default, but run only with sandboxWorkloads.
_SANDBOX = (
    *("vgpuManager", "vgpuDeviceManager", "vfioManager", "kataManager", "ccManager"),
    *("sandboxDevicePlugin", "kataSandboxDevicePlugin"),
)


def translate(found: Sources) -> Translation:
    result = Translation()
    policy = Settings(found.policy or found.values or {}, result)
    found.nodes = {name: labels for name, labels in found.nodes.items() if _has_gpus(labels)}
    _leave_out_hypervisors(policy, found)
    if not found.nodes:
        result.remarks.append("No Node with GPUs was given. Put your hosts into the groups.")
    result.everyone.hosts = list(found.nodes)
    result.everyone.variables = {
        **driver.translate(policy, found),
        **_toolkit(policy),
        **(_dra(policy, found) or plugin.translate(policy, found)),
        **_labels(policy),
        **_metrics(policy),
    }
    mig.translate(policy.within("migManager"), found)
    pods.spare(policy.within("migManager"))
    _rest(policy)
    policy.lose_rest()
    return result


def _has_gpus(labels: Tree) -> bool:
    return labels.get("nvidia.com/gpu.present") == "true"


def _leave_out_hypervisors(policy: Settings, found: Sources) -> None:
    """Bootstrap would give the driver their GPUs, which virtual machines have."""
    sandbox = Settings(dict(policy.within("sandboxWorkloads").tree), policy.result, "sandboxWorkloads.")
    if not sandbox.switch("enabled"):
        return
    default = sandbox.text("defaultWorkload")
    chosen = {node: labels.get(_WORKLOAD) for node, labels in found.nodes.items()}
    left_out = [
        node
        for node, kind in chosen.items()
        if kind in _FOR_MACHINES or (kind != "container" and default in _FOR_MACHINES)
    ]
    found.nodes = {node: labels for node, labels in found.nodes.items() if node not in left_out}
    if left_out:
        policy.result.remarks.append(f"These Nodes are for virtual machines, and are left out: {', '.join(left_out)}.")


def _toolkit(policy: Settings) -> Tree:
    toolkit, has_cdi = policy.within("toolkit"), policy.switch("cdi.enabled") is not False
    name = policy.text("operator.runtimeClass")
    policy.spare("cdi.default")
    policy.lack({"cdi.nriPluginEnabled": "The runtime is given the handler nvidia instead."})
    is_off = pods.is_off(toolkit)
    tag = toolkit.text("version")
    version = _VERSION.fullmatch(tag or "")
    if tag and not version:
        toolkit.lose("version", "It names no release. Set container_toolkit_version, or a node gets the newest.")
    name = toolkit.text("env.CONTAINERD_RUNTIME_CLASS") or toolkit.text("env.NVIDIA_RUNTIME_NAME") or name
    asked = [toolkit.switch(f"env.{each}_SET_AS_DEFAULT") for each in ("NVIDIA_RUNTIME", "CONTAINERD", "RUNTIME")]
    # Without CDI, the Operator makes its runtime the default.
    is_default = next((each for each in asked if each is not None), not has_cdi and not is_off)
    accepted = given(**{key: toolkit.switch(f"env.{variable}") for variable, key in _ACCEPTED.items()})
    if not accepted:
        policy.result.remarks.append(
            "Under the Operator, NVIDIA_VISIBLE_DEVICES gives GPUs to a pod that has no limit. Here a pod needs a "
            "limit, unless you set k8s_gpu_stack_gpu_access: open."
        )
    toolkit.spare("installDir", *(f"env.{variable}" for variable in _FOUND_ON_NODE))
    pods.spare(toolkit)
    return given(
        container_toolkit_version=version[1] if version else None,
        container_toolkit_runtime_name=None if name == "nvidia" else name,
        container_toolkit_runtime_default=is_default or None,
        container_toolkit_settings=accepted or None,
    )


def _dra(policy: Settings, found: Sources) -> Tree:
    if not (policy.switch("gpuCluster.deployCR") or found.policy_kind == "GPUCluster"):
        policy.spare("draDriver")
        return {}
    policy.spare("devicePlugin", "mig")
    policy.take("draDriver")
    policy.lose("draDriver", "Install the DRA driver's own chart, with these values and nvidiaDriverRoot: /.")
    return {"k8s_gpu_stack_device_plugin": "dra"}


def _labels(policy: Settings) -> Tree:
    discovery = policy.within("gfd")
    is_off = pods.is_off(discovery)
    pods.spare(discovery)
    if policy.switch("nfd.enabled") is not False:
        policy.result.remarks.append(
            "Node Feature Discovery goes with the Operator's chart. If pods select on nvidia.com/gpu.present or "
            "pci-10de.present, set k8s_gpu_stack_presence_labels once the Operator is gone. For its other labels, "
            "install its own chart."
        )
    policy.lack({"nfd.nodefeaturerules": "Install Node Feature Discovery's own chart."})
    policy.spare("node-feature-discovery")
    return {"k8s_gpu_stack_labels": False} if is_off else {}


def _metrics(policy: Settings) -> Tree:
    exporter, dcgm = policy.within("dcgmExporter"), policy.within("dcgm")
    has_dcgm = not pods.is_off(dcgm, by_default=True)
    pods.spare(dcgm)
    if pods.is_off(exporter):
        return given(k8s_gpu_stack_gpu_metrics=False, k8s_gpu_stack_dcgm=has_dcgm or None)
    policy.result.remarks.append(
        "Metrics name pods and need no login, so only the node itself can fetch them until you set "
        "k8s_gpu_stack_metrics_listen. DCGM is there for the profiling fields alone. A node needs NVIDIA's CUDA "
        "repository for it, so turn k8s_gpu_stack_dcgm off where the driver has another source."
    )
    fields = "Only the exporter's default fields are sampled."
    labels = "Metrics have the labels pod, namespace and container only."
    exporter.lack({"config": fields, "env.DCGM_EXPORTER_COLLECTORS": fields})
    exporter.lack(dict.fromkeys(("enablePodLabels", "enablePodUID", "hpcJobMapping.enabled"), labels))
    if exporter.switch("serviceMonitor.enabled"):
        exporter.take("serviceMonitor")
        exporter.lose("serviceMonitor", "Have Prometheus scrape the nodes, as in the examples.")
    exporter.spare("serviceMonitor", "service", "podLabelAllowlistRegex", "hpcJobMapping")
    exporter.spare("env.DCGM_EXPORTER_LISTEN", "env.DCGM_EXPORTER_KUBERNETES")
    pods.spare(exporter)
    return {"k8s_gpu_stack_dcgm": True}


def _rest(policy: Settings) -> None:
    if policy.switch("sandboxWorkloads.enabled"):
        policy.lose(
            "sandboxWorkloads", "Virtual machines, vGPU and Kata are not set up. Keep such nodes on the Operator."
        )
        policy.take("sandboxWorkloads")
        for name in _SANDBOX:
            if not pods.is_off(policy.within(name)) and policy.take(name):
                policy.lose(name)
    policy.lack(
        {
            "platform.openshift": "OpenShift's nodes are not supported.",
            "extraObjects": "Apply them yourself.",
            "daemonsets.labels": "The device plugin's pod has only our labels.",
            "daemonsets.annotations": "The device plugin's pod has only our annotations.",
        }
    )
    policy.spare("sandboxWorkloads", *_SANDBOX, "operator", "validator", "nodeStatusExporter", "hostPaths")
    policy.spare("daemonsets", "psa", "psp", "clusterPolicy", "global")
