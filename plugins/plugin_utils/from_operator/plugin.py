"""The device plugin, and each of its named configs as a pool."""

import re

from ...module_utils._base.errors import GpuNodeError
from .._components import plugin_settings
from .._components.device_plugin.manifests import PLUGIN_IMAGE
from . import pods, sources
from .inventory import add_group
from .settings import Group, Settings, Tree, expect, given
from .sources import Sources

_LABEL = "nvidia.com/device-plugin.config"
_PREFIX = "k8s_gpu_stack_device_plugin_"
_CONFIG_FLAGS = {
    "deviceDiscoveryStrategy": "device-discovery-strategy",
    "gdrcopyEnabled": "gdrcopy-enabled",
    "gdsEnabled": "gds-enabled",
    "mofedEnabled": "mofed-enabled",
    "plugin.cdiAnnotationPrefix": "cdi-annotation-prefix",
    "plugin.sharedDevicesAllocationPolicy": "shared-devices-allocation-policy",
}
# The Operator sets these in the pod's environment, which wins over a config.
_OVERRIDDEN = ("failOnInitError", "plugin.passDeviceSpecs", "plugin.deviceListStrategy", "plugin.deviceIDStrategy")
_PLACES = ("mpsRoot", "nvidiaDriverRoot", "nvidiaDevRoot", "plugin.nvidiaCTKPath", "plugin.containerDriverRoot")
_PLACES_IN_ENV = ("MPS_ROOT", "NVIDIA_DRIVER_ROOT", "NVIDIA_DEV_ROOT", "NVIDIA_CDI_HOOK_PATH", "NVIDIA_CTK_PATH")


def translate(policy: Settings, found: Sources) -> Tree:
    plugin = policy.within("devicePlugin")
    of_chart = "single" if found.values is not None else None
    strategy = _strategy(policy, "mig.strategy") or of_chart
    if pods.is_off(plugin):
        return given(k8s_gpu_stack_device_plugin="external", k8s_gpu_stack_device_plugin_mig_strategy=strategy)
    strategy = _strategy(plugin, "env.MIG_STRATEGY") or strategy
    secrets = plugin.take_as("imagePullSecrets", list)
    if secrets:
        plugin.result.remarks.append("Copy the device plugin's pull secrets into the namespace kube-system.")
    plugin.spare("mps.root", "env.NVIDIA_VISIBLE_DEVICES", "env.NVIDIA_DRIVER_CAPABILITIES")
    plugin.spare(*(f"env.{name}" for name in _PLACES_IN_ENV))
    own = given(
        image=_image(plugin),
        mig_strategy=strategy,
        pull_secrets=secrets,
        resources=plugin.take_as("resources", dict),
        tolerations=policy.take_as("daemonsets.tolerations", list),
        env=_environment(plugin.within("env")) or None,
        flags=_arguments(plugin) or None,
    )
    pods.spare(plugin)
    return _named({**own, **_pools(plugin, found, own)})


def _strategy(part: Settings, path: str) -> str | None:
    strategy = part.text(path)
    if strategy not in (None, "none", "single", "mixed"):
        raise GpuNodeError(
            f"{part.prefix}{path} is {strategy!r}, so no inventory was made. Give none, single or mixed."
        )
    return strategy


def _named(settings: Tree) -> Tree:
    return {_PREFIX + name: value for name, value in settings.items()}


def _image(plugin: Settings) -> str | None:
    repository, name, version = map(plugin.text, ("repository", "image", "version"))
    if name and not repository and not version and re.search("[:@]", name):
        return name
    usual_repository, usual_name, usual_version = re.split("[/:](?=[^/]*$)", PLUGIN_IMAGE)
    version = version or usual_version
    image = f"{repository or usual_repository}/{name or usual_name}{'@' if ':' in version else ':'}{version}"
    return None if image == PLUGIN_IMAGE else image


def _environment(env: Settings) -> Tree:
    entries = dict(env.tree)
    env.tree.clear()
    return {name: value for name, value in entries.items() if _is_taken(env, name, {}, {name: value})}


def _arguments(plugin: Settings) -> Tree:
    flags = {}
    for word in re.split(r"\s+(?=--)", " ".join(map(str, plugin.take_as("args", list) or ()))):
        name, value = (*re.split("[= ]", word.removeprefix("--"), maxsplit=1), "true")[:2]
        if name and _is_taken(plugin, f"args --{name}", {name: value}, {}):
            flags[name] = value
    return flags


def _is_taken(part: Settings, path: str, flags: Tree, env: Tree) -> bool:
    if any(value is None or isinstance(value, dict) for value in env.values()):
        part.lose(path, f"It has no plain value. Give one in {_PREFIX}env.")
        return False
    try:
        plugin_settings.environment(flags, env)
    except GpuNodeError as error:
        part.lose(path, str(error))
        return False
    return True


def _pools(plugin: Settings, found: Sources, own: Tree) -> Tree:
    """Adds a group for each config but the default, and returns what the default sets."""
    result, name, default = plugin.result, plugin.text("config.name"), plugin.text("config.default")
    inline = plugin.take_as("config.data", dict) if plugin.switch("config.create") else None
    data = inline or found.config_maps.get(name or "")
    if not data:
        if name:
            plugin.lose("config.name", f"The ConfigMap {name} was not given. Add it, or GPUs are not shared.")
        return {}
    configs = {key: _config(plugin, f"device plugin config {key}", text, own) for key, text in data.items()}
    chosen = {node: labels[_LABEL] for node, labels in found.nodes.items() if labels.get(_LABEL)}
    for missing in sorted({str(key) for key in (default, *chosen.values()) if key} - configs.keys()):
        result.lost[f"device plugin config {missing}"] = f"It is asked for, but the ConfigMap {name} lacks it."
    usual = configs.pop(default or "", {})
    for key, config in configs.items():
        # A group has to take back what its parent sets.
        undone = {setting: own.get(setting, _default(value)) for setting, value in usual.items()}
        group = Group(hosts=[node for node in chosen if chosen[node] == key])
        group_name = add_group(result, f"plugin {key}", group)
        group.variables = _named({"pool": group_name.replace("_", "-"), **undone, **config})
        if not found.nodes:
            result.remarks.append(f"The group {group_name} is for the Nodes with the label {_LABEL}={key}.")
    return usual


def _default(value: object) -> object:
    """Of a setting that a config has changed to this."""
    return not value if isinstance(value, bool) else {} if isinstance(value, dict) else "none"


def _config(plugin: Settings, name: str, text: object, own: Tree) -> Tree:
    documents = sources.parse(expect(text, str, name), name)
    config = Settings(expect(documents[0], dict, name) if documents else {}, plugin.result, f"{name}: ")
    config.take("version")
    config.spare(*(f"flags.{flag}" for flag in (*_OVERRIDDEN, *_PLACES)), "resources")
    if "mig_strategy" in own:
        config.spare("flags.migStrategy")
    flags = {flag: config.take(f"flags.{path}") for path, flag in _CONFIG_FLAGS.items()}
    flags |= {"imex-channel-ids": config.take("imex.channelIDs"), "imex-required": config.take("imex.required")}
    fixed = plugin_settings.environment(own.get("flags", {}), own.get("env", {}))
    flags = {flag: value for flag, value in given(**flags).items() if flag.replace("-", "_").upper() not in fixed}
    slicing, mps = config.within("sharing.timeSlicing"), config.within("sharing.mps")
    settings = given(
        mig_strategy=_strategy(config, "flags.migStrategy"),
        flags={**own.get("flags", {}), **flags} if flags else None,
        time_slicing=_replicas(slicing),
        time_slicing_rename=slicing.switch("renameByDefault") or None,
        time_slicing_limit_one=slicing.switch("failRequestsGreaterThanOne") or None,
        mps=_replicas(mps),
        mps_rename=mps.switch("renameByDefault") or None,
        mps_limit_one=False if mps.switch("failRequestsGreaterThanOne") is False else None,
    )
    config.lose_rest()
    return settings


def _replicas(sharing: Settings) -> Tree | None:
    replicas = {}
    for entry in sharing.take_as("resources", list) or ():
        prefix = f"{sharing.prefix}resources."
        resource = Settings(dict(expect(entry, dict, f"An entry of {prefix[:-1]}")), sharing.result, prefix)
        name = expect(resource.text("name"), str, f"{prefix}name")
        replicas[name] = expect(resource.take("replicas"), int, f"{prefix}replicas")
        resource.spare("devices", "rename")  # the plugin ignores both
        resource.lose_rest()
    return replicas or None
