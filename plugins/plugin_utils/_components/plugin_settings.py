"""Turn the operator's flags and sharing into what NVIDIA's device plugin reads.

A plugin that dislikes a setting exits on every node of its pool, so what can be refused is refused here.
"""

import difflib
import json
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ansible.module_utils.parsing.convert_bool import boolean

from ...module_utils._base.errors import GpuNodeError
from ...module_utils._components.device_plugin.static_plugin import MARKER
from ...module_utils._gpu import access, mps

_SWITCH = ("true", "false")
_CDI = ("cdi-annotations", "cdi-cri")
_LIST = access.STRATEGY
# The flags of v0.20 by their environment variables, each with the values that it takes if those are few.
VARIABLES: dict[str, tuple[str, ...]] = {
    "CDI_ANNOTATION_PREFIX": (),
    "CDI_DISABLE_HOOKS": (),
    "CDI_FEATURE_FLAGS": (),
    "CONFIG_FILE": (),
    "DEVICE_DISCOVERY_STRATEGY": ("auto", "nvml", "tegra"),
    "DEVICE_ID_STRATEGY": ("uuid", "index"),
    _LIST: ("envvar", "volume-mounts", *_CDI),
    "DRIVER_ROOT_CTR_PATH": (),
    "FAIL_ON_INIT_ERROR": _SWITCH,
    "GDRCOPY_ENABLED": _SWITCH,
    "GDS_ENABLED": _SWITCH,
    "IMEX_CHANNEL_IDS": ("0",),
    "IMEX_REQUIRED": _SWITCH,
    "KUBELET_SOCKET": (),
    "MIG_STRATEGY": (),
    "MOFED_ENABLED": _SWITCH,
    "MPS_ROOT": (),
    "NVIDIA_CDI_HOOK_PATH": (),
    "NVIDIA_DEV_ROOT": (),
    "NVIDIA_DRIVER_ROOT": (),
    "PASS_DEVICE_SPECS": _SWITCH,
    "SHARED_DEVICES_ALLOCATION_POLICY": ("distributed", "packed"),
}
GPUDIRECT = {"rdma": "MOFED_ENABLED", "storage": "GDS_ENABLED", "gdrcopy": "GDRCOPY_ENABLED"}
_ALIASES = {
    "CONTAINER_DRIVER_ROOT": "DRIVER_ROOT_CTR_PATH",
    "DEV_ROOT": "NVIDIA_DEV_ROOT",
    "DRIVER_ROOT": "NVIDIA_DRIVER_ROOT",
    "NVIDIA_CTK_PATH": "NVIDIA_CDI_HOOK_PATH",
}
_RESERVED = {
    "CONFIG_FILE": "The pod has no file but the one for time-slicing or MPS",
    "DRIVER_ROOT_CTR_PATH": "The collection mounts the driver's root itself",
    "MIG_STRATEGY": "Set k8s_gpu_stack_device_plugin_mig_strategy (the module's mig_strategy) instead",
    access.MARKER: "Set k8s_gpu_stack_gpu_access instead",
    access.HIDDEN: "Set gpunode_ignored_gpus instead",
    MARKER: "The collection knows its static pod by it",
}


@dataclass(frozen=True)
class Settings:
    env: Mapping[str, str] = field(default_factory=dict)
    args: tuple[str, ...] = ()
    config: str = ""
    warnings: tuple[str, ...] = ()
    has_mps: bool = False
    has_imex: bool = False


def parse(params: Mapping[str, Any]) -> Settings:
    env, args, warnings = _flags_and_env(params["flags"], params["env"])
    env = {GPUDIRECT[feature]: "true" for feature in params["gpudirect"]} | env
    if not params["runtime_class"]:
        env.setdefault(_LIST, "cdi-cri")
    if params["imex"]:
        env = {"IMEX_CHANNEL_IDS": "0", "IMEX_REQUIRED": "true", **env}
    uses_cdi = access.uses_cdi(env.get(_LIST, ""))
    if not params["runtime_class"] and not uses_cdi:
        raise GpuNodeError(
            f"device-list-strategy is {env[_LIST]}, which needs NVIDIA's runtime, and this node has CDI but no such "
            "handler, so pods would get no driver. Use cdi-cri or cdi-annotations, or leave the flag out of "
            "k8s_gpu_stack_device_plugin_flags."
        )
    if env.get("PASS_DEVICE_SPECS") == "false" and not uses_cdi:
        warnings.append(
            "With pass-device-specs off and no CDI device list strategy, only the toolkit gives pods their devices. In "
            "its legacy mode, running pods then lose their GPUs at any `systemctl daemon-reload`. Leave the flag on."
        )
    sharing = _sharing(params)
    if "mps" in sharing and env.setdefault("MPS_ROOT", str(mps.ROOT)) != str(mps.ROOT):
        raise GpuNodeError(
            f"mps-root is {env['MPS_ROOT']}, but the node's MPS daemon listens in {mps.ROOT}, so pods would not find "
            "it. Leave the flag out of k8s_gpu_stack_device_plugin_flags."
        )
    config = json.dumps({"version": "v1", "sharing": sharing}, indent=2) + "\n" if sharing else ""
    return Settings(dict(sorted(env.items())), tuple(args), config, tuple(warnings), "mps" in sharing, params["imex"])


def environment(flags: Mapping[str, Any], env: Mapping[str, Any]) -> dict[str, str]:
    """What the operator has asked for, without our defaults."""
    return _flags_and_env(flags, env)[0]


def _flags_and_env(flags: Mapping[str, Any], given: Mapping[str, Any]) -> tuple[dict[str, str], list[str], list[str]]:
    env: dict[str, str] = {}
    args, warnings = [], []
    for name, value in given.items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", str(name)):
            raise GpuNodeError(
                f"{name!r} in k8s_gpu_stack_device_plugin_env is no name for a variable. Use letters, digits and "
                "underscores."
            )
        _set(env, _ALIASES.get(name, name), name, value)
    for name, value in sorted((str(name), value) for name, value in flags.items()):
        flag = name.removeprefix("--").replace("_", "-").lower()
        variable = flag.replace("-", "_").upper()
        variable = _ALIASES.get(variable, variable)
        if variable in VARIABLES:
            _set(env, variable, flag, value)
            continue
        _refuse_misspelt(flag, variable)
        args.append(f"--{flag}={as_text(flag, value)}")
        warnings.append(
            f"Device plugin 0.20 has no flag {flag}. It is passed on, and an image that lacks it will exit."
        )
    return env, args, warnings


def _refuse_misspelt(flag: str, variable: str) -> None:
    if not re.fullmatch(r"[a-z][-a-z0-9]*", flag):
        raise GpuNodeError(
            f"{flag!r} is no name for a flag. Give k8s_gpu_stack_device_plugin_flags as a mapping, as in "
            "`device-id-strategy: index`."
        )
    near = difflib.get_close_matches(variable, VARIABLES, 1, 0.88)
    if near:
        raise GpuNodeError(
            f"The device plugin has no flag {flag}, and would exit on every node. "
            f"Did you mean {near[0].lower().replace('_', '-')}?"
        )


def _set(env: dict[str, str], variable: str, name: str, value: Any) -> None:
    if variable in _RESERVED:
        raise GpuNodeError(
            f"{name} cannot be given in k8s_gpu_stack_device_plugin_flags or k8s_gpu_stack_device_plugin_env. "
            f"{_RESERVED[variable]}."
        )
    text, choices = as_text(name, value), VARIABLES.get(variable, ())
    if choices == _SWITCH:
        try:
            text = str(boolean(text)).lower()
        except TypeError:
            raise GpuNodeError(f"{name} is {text!r}, so the device plugin would exit. Give true or false.") from None
    parts = [part.strip() for part in text.split(",")] if variable == _LIST else [text]
    if choices and not set(parts) <= set(choices):
        raise GpuNodeError(f"{name} is {text!r}, so the device plugin would exit. The choices: {', '.join(choices)}.")
    text = ",".join(parts)
    if env.setdefault(variable, text) != text:
        raise GpuNodeError(f"{name} is given twice, as {env[variable]!r} and as {text!r}. Keep one of them.")


def as_text(name: str, value: Any) -> str:
    if isinstance(value, list):
        return ",".join(as_text(name, item) for item in value)
    if value is None or isinstance(value, Mapping):
        raise GpuNodeError(f"{name} is {value!r}, which the device plugin cannot read. Give a value, or a list.")
    return str(value).lower() if isinstance(value, bool) else str(value)


def _sharing(params: Mapping[str, Any]) -> dict[str, Any]:
    sliced, clients = _time_slices(params), mps.replicas(params["mps"])
    if clients == 1:
        return {"timeSlicing": _replicated(params, "time_slicing", sliced)} if sliced else {}
    if sliced:
        raise GpuNodeError(
            "Both k8s_gpu_stack_device_plugin_time_slicing and k8s_gpu_stack_device_plugin_mps share the GPUs, and "
            "the device plugin can do only one. Keep one."
        )
    if params["mig_strategy"] == "mixed":
        raise GpuNodeError(
            "k8s_gpu_stack_device_plugin_mps is set with the MIG strategy mixed, so the device plugin would exit. "
            "Give the nodes with MPS a pool of their own, with k8s_gpu_stack_device_plugin_mig_strategy=none."
        )
    return {"mps": _replicated(params, "mps", {mps.RESOURCE: clients})}


def _replicated(params: Mapping[str, Any], option: str, replicas: Mapping[str, int]) -> dict[str, Any]:
    return {
        "renameByDefault": params[f"{option}_rename"],
        "failRequestsGreaterThanOne": params[f"{option}_limit_one"],
        "resources": [{"name": name, "replicas": count} for name, count in sorted(replicas.items())],
    }


def _time_slices(params: Mapping[str, Any]) -> dict[str, int]:
    replicas: dict[str, int] = {}
    for name, count in params["time_slicing"].items():
        resource = _resource(str(name), params["mig_strategy"])
        if resource in replicas:
            raise GpuNodeError(f"k8s_gpu_stack_device_plugin_time_slicing names {resource} twice. Keep one of them.")
        if not re.fullmatch(r"[1-9][0-9]{0,3}", str(count)):
            raise GpuNodeError(
                f"k8s_gpu_stack_device_plugin_time_slicing gives {name} {count!r} replicas. Give how many pods may "
                "share a device, from 1 to 9999."
            )
        replicas[resource] = int(count)
    # The plugin exits at a single replica, which only means that the device is not shared.
    return {name: count for name, count in replicas.items() if count > 1}


def _resource(name: str, mig_strategy: str) -> str:
    """The plugin passes over a resource that it does not have, so nothing would be shared and nothing said."""
    short = name.removeprefix("nvidia.com/").replace("+", ".")
    if short != "gpu" and not re.fullmatch(r"mig-(\d+c\.)?\d+g\.\d+gb[-.a-z]*", short):
        raise GpuNodeError(
            f"k8s_gpu_stack_device_plugin_time_slicing names {name}, which is none of the device plugin's resources. "
            "Give replicas by resource, as in `nvidia.com/gpu: 4` or `nvidia.com/mig-1g.10gb: 2`."
        )
    if short != "gpu" and mig_strategy != "mixed":
        raise GpuNodeError(
            f"k8s_gpu_stack_device_plugin_time_slicing names {name}, but with the MIG strategy {mig_strategy} every "
            "device is nvidia.com/gpu. Name that, or set k8s_gpu_stack_device_plugin_mig_strategy to mixed."
        )
    return f"nvidia.com/{short}"


def mig_profiles(layout: Iterable[Mapping[str, Any]]) -> list[str]:
    return sorted({name for entry in layout for name, count in entry["profiles"].items() if str(count) != "0"})


def can_offer(mig_strategy: str, profiles: Collection[str]) -> bool:
    return mig_strategy == "mixed" or len(profiles) <= (mig_strategy == "single")


def mps_fault(profiles: Collection[str]) -> str:
    return (
        f"The MIG layout has {', '.join(profiles)}, and the device plugin shares no MIG device through MPS, so it "
        "would exit. Leave MIG off on these nodes, or use k8s_gpu_stack_device_plugin_time_slicing."
    )
