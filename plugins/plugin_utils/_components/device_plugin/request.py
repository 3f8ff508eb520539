"""What a task asks of the device plugin, and which cluster it means."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from ....module_utils._base.errors import GpuNodeError
from ....module_utils._base.plan import Plan
from ....module_utils._components.device_plugin.checks import NOT_JOINED
from ..._action.action import PlannedAction
from ..._kube import api, nodes
from .. import plugin_settings
from . import plugin_modes
from .manifests import PLUGIN_IMAGE, TOLERATE_ALL, Plugin
from .plugin_modes import Site

OPTIONS: dict[str, Any] = {
    **api.OPTIONS,
    "node": {"type": "dict"},
    "mode": {"type": "str", "choices": ["auto", "daemonset", "static", "external", "dra"], "default": "auto"},
    "pool": {"type": "str", "default": "default"},
    "namespace": {"type": "str", "default": "kube-system"},
    "image": {"type": "str", "default": PLUGIN_IMAGE},
    "runtime_class": {"type": "str", "default": "nvidia"},
    "mig_strategy": {"type": "str", "choices": ["none", "single", "mixed"], "default": "none"},
    "time_slicing": {"type": "dict", "default": {}},
    "time_slicing_rename": {"type": "bool", "default": False},
    "time_slicing_limit_one": {"type": "bool", "default": False},
    "mps": {"type": "dict", "default": {}},
    "mps_rename": {"type": "bool", "default": False},
    "mps_limit_one": {"type": "bool", "default": True},
    "gpudirect": {"type": "list", "elements": "str", "choices": list(plugin_settings.GPUDIRECT), "default": []},
    "imex": {"type": "bool", "default": False},
    "flags": {"type": "dict", "default": {}},
    "env": {"type": "dict", "default": {}},
    "resources": {"type": "dict", "default": {}},
    "pull_secrets": {"type": "list", "elements": "str", "default": []},
    "tolerations": {"type": "list", "elements": "dict", "default": list(TOLERATE_ALL)},
    "node_selector": {"type": "dict", "default": {}},
    "registry_username": {"type": "str"},
    "registry_password": {"type": "str", "no_log": True},
    "static_pod_directory": {"type": "str"},
    "image_build": {"type": "bool", "default": False},
}


def plan(action: PlannedAction, params: Mapping[str, Any]) -> Plan:
    plugin, options = _plugin(params), _static_options(params)
    on_node, record = (partial(action.on_node, module) for module in ("_static_plugin", "node_record"))
    site = Site(on_node, params["node"] or {}, planning=action.is_dry, record=record)
    return plugin_modes.plan(_with_cluster(site, params), params["mode"], plugin, options)


def _plugin(params: Mapping[str, Any]) -> Plugin:
    return Plugin(
        pool=params["pool"],
        namespace=params["namespace"],
        image=params["image"],
        runtime_class=params["runtime_class"],
        mig_strategy=params["mig_strategy"],
        settings=plugin_settings.parse(params),
        pull_secrets=[name.strip() for name in params["pull_secrets"] if name.strip()],
        tolerations=params["tolerations"],
        # YAML reads an unquoted `true` as no text, and labels are text.
        node_selector={name: plugin_settings.as_text(name, value) for name, value in params["node_selector"].items()},
        resources=params["resources"],
    )


def _static_options(params: Mapping[str, Any]) -> dict[str, str]:
    directory, username, password = (
        params[name] for name in ("static_pod_directory", "registry_username", "registry_password")
    )
    if directory and not directory.startswith("/"):
        raise GpuNodeError(
            f"k8s_gpu_stack_device_plugin_static_pod_directory is {directory!r}, which could be anywhere. Give an "
            "absolute path."
        )
    if bool(username) != bool(password):
        raise GpuNodeError(
            "A registry's login has two parts. Give both k8s_gpu_stack_device_plugin_registry_username and "
            "k8s_gpu_stack_device_plugin_registry_password."
        )
    options = {"directory": directory, "username": username, "password": password}
    return {name: value for name, value in options.items() if value}


def _with_cluster(site: Site, params: Mapping[str, Any]) -> Site:
    node = params["node"]
    if params["image_build"]:
        return replace(site, node={**site.node, "joined": False})
    if node is None:
        if params["mode"] == "static":
            raise GpuNodeError("A static pod belongs to one node. Set node to the `node` that node_info returns.")
        if params["mode"] == "external" and not params["runtime_class"]:
            return site
        kubeconfig = api.named_kubeconfig(params["kubeconfig"])
        if kubeconfig is None:
            raise GpuNodeError("With no node to recognise the cluster by, it has to be named. Set kubeconfig, or node.")
        return replace(site, cluster=api.Api(kubeconfig, params["context"]))
    if not {"joined", "identity"} <= node.keys():
        raise GpuNodeError("node does not say which machine this is. Give it the `node` that node_info returns.")
    if not node["joined"]:
        return replace(site, unreachable=NOT_JOINED)
    try:
        member = nodes.connect(params, node["identity"])
    except nodes.NoClusterError as reason:
        return replace(site, unreachable=str(reason))
    return replace(site, cluster=member.api, member=member)
