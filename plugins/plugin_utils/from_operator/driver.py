"""The driver, its extra modules and its upgrade policy, from the policy or from NVIDIADriver objects."""

import re
from dataclasses import replace

from . import pods
from .inventory import add_group
from .settings import Group, Settings, Tree, expect, given
from .sources import Sources

_VERSION = re.compile(r"(\d{3}(?:\.\d+){0,2})(?:-[a-z].*)?")
_DEPLOY = "nvidia.com/gpu.deploy.driver"
_PROXIES = ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy")
_VGPU = "vGPU is not set up. Keep such nodes on the Operator."


def translate(policy: Settings, found: Sources) -> Tree:
    driver = policy.within("driver")
    if pods.is_off(driver):
        policy.spare("gds", "gdrcopy")
        return {"nvidia_driver_managed": False}
    # The driver's pod goes only where this label is true. A Node that is being moved has none.
    others = [node for node, labels in found.nodes.items() if labels.get(_DEPLOY, "true") != "true"]
    if not others:
        return _managed(policy, driver, found)
    found = replace(found, nodes={node: labels for node, labels in found.nodes.items() if node not in others})
    variables = _managed(policy, driver, found)
    own = {name: variables.pop(name) for name in list(variables) if name.startswith("nvidia_driver_")}
    if own:
        add_group(policy.result, "driver managed", Group(own, list(found.nodes)))
    group = add_group(policy.result, "driver unmanaged", Group({"nvidia_driver_managed": False}, others))
    policy.result.remarks.append(f"The group {group} keeps its drivers, since {_DEPLOY} is not true on its Nodes.")
    return variables


def _managed(policy: Settings, driver: Settings, found: Sources) -> Tree:
    has_objects = driver.switch("useNvidiaDriverCRD") or found.policy_kind == "GPUCluster"
    if found.drivers and (has_objects or driver.switch("nvidiaDriverCRD.enabled")):
        variables = _upgrades(driver.within("upgradePolicy"))
        driver.spare_all()
        policy.spare("gds", "gdrcopy")
        _add_objects(policy, found)
        return variables
    if has_objects:
        driver.lose("useNvidiaDriverCRD", "NVIDIADriver objects choose the driver, and none was given. Add them.")
    if driver.switch("nvidiaDriverCRD.enabled"):
        driver.result.remarks.append("This is the chart's own NVIDIADriver. If the cluster has more, give them too.")
    _require_plain(driver.within("nvidiaDriverCRD"))
    driver.spare("nvidiaDriverCRD")
    return _driver(driver, policy, found)


def _add_objects(policy: Settings, found: Sources) -> None:
    objects = {name: Settings(spec, policy.result, f"NVIDIADriver {name}: ") for name, spec in found.drivers.items()}
    selectors = {name: each.take_as("nodeSelector", dict) or {} for name, each in objects.items()}
    left = dict(found.nodes)
    for name in sorted(objects, key=lambda name: not selectors[name]):  # one with no selector gets the rest
        each = objects[name]
        hosts = [node for node, labels in left.items() if selectors[name].items() <= labels.items()]
        left = {node: labels for node, labels in left.items() if node not in hosts}
        each.spare("default")
        _require_plain(each)
        group = add_group(policy.result, f"driver {name}", Group(_driver(each, each, found), hosts))
        if not found.nodes:
            policy.result.remarks.append(f"The group {group} is for the Nodes of NVIDIADriver {name}.")
        each.lose_rest()


def _require_plain(driver: Settings) -> None:
    if driver.text("driverType") not in (None, "gpu"):
        driver.lose("driverType", _VGPU)


def _driver(driver: Settings, beside: Settings, found: Sources) -> Tree:
    is_open, flavour = driver.switch("useOpenKernelModules"), driver.text("kernelModuleType")
    if flavour not in (None, "auto", "open", "proprietary"):
        driver.lose("kernelModuleType", "Set nvidia_driver_flavour to open or proprietary.")
    proxy = next(filter(None, [driver.take(f"env.{name}") for name in _PROXIES]), None)
    if isinstance(proxy, dict):
        driver.lose("env.HTTPS_PROXY", "Its value is elsewhere. Set nvidia_driver_repository_proxy.")
        proxy = None
    variables = given(
        nvidia_driver_version=_version(driver),
        nvidia_driver_flavour=flavour if flavour in ("open", "proprietary") else "open" if is_open else None,
        nvidia_driver_build="precompiled" if driver.switch("usePrecompiled") else None,
        nvidia_driver_module_options=_module_options(driver, found) or None,
        nvidia_driver_repository_proxy=proxy,
        container_toolkit_repository_proxy=proxy,
    )
    driver.lack(
        {
            "repoConfig.configMapName": "Set nvidia_driver_repository_url to your mirror.",
            "certConfig.name": "Add the certificates to the node's own store.",
            "secretEnv": "Set nvidia_driver_repository_proxy, if it names a proxy.",
            "licensingConfig.secretName": _VGPU,
            "licensingConfig.configMapName": _VGPU,
            "virtualTopology.config": _VGPU,
        }
    )
    driver.spare("manager", "licensingConfig.nlsEnabled", "env.NO_PROXY", "env.no_proxy")
    pods.spare(driver)
    return {**variables, **_gpudirect(driver, beside), **_upgrades(driver.within("upgradePolicy"))}


def _version(driver: Settings) -> str | None:
    found = _VERSION.fullmatch(driver.text("version") or "")
    if not found:
        advice = "It is not given, or is an image's digest. Set nvidia_driver_version to what `nvidia-smi` shows."
        driver.lose("version", advice)
    return found[1] if found else None


def _module_options(driver: Settings, found: Sources) -> Tree:
    name = driver.text("kernelModuleConfig.name")
    if name and name not in found.config_maps:
        driver.lose("kernelModuleConfig.name", f"The ConfigMap {name} was not given. Add it, for the module options.")
    options = {}
    for file, text in found.config_maps.get(name or "", {}).items():
        # The driver's container joins a file's lines into the arguments of modprobe.
        words = expect(text, str, f"{file} of ConfigMap {name}").split()
        pairs = re.findall(r'([\w-]+)=("[^"]*"|[^\s"]+)', text)
        if " ".join(words) != " ".join(f"{key}={value}" for key, value in pairs):
            driver.result.lost[f"{file} of ConfigMap {name}"] = "It has more than NAME=VALUE, so it is left out."
        elif pairs:
            options[file.removesuffix(".conf").replace("-", "_")] = {key: value.strip('"') for key, value in pairs}
    return options


def _gpudirect(driver: Settings, beside: Settings) -> Tree:
    driver.spare("rdma.useHostMofed")
    has_peermem = driver.switch("rdma.enabled")
    parts = ["rdma"] if has_peermem else []
    for name, part in (("storage", beside.within("gds")), ("gdrcopy", beside.within("gdrcopy"))):
        if not pods.is_off(part, by_default=True):
            parts.append(name)
            pods.spare(part)
    return given(nvidia_driver_peermem=has_peermem or None, nvidia_driver_gpudirect=parts or None)


def _upgrades(policy: Settings) -> Tree:
    policy.lack({"autoUpgrade": "Nothing upgrades by itself. Change the version, and run gpunode.stack.upgrade."})
    parallel, unavailable = policy.take_as("maxParallelUpgrades", int), policy.text("maxUnavailable") or ""
    if parallel is not None or unavailable:  # the other one has the Operator's default
        parallel, unavailable = 1 if parallel is None else parallel, unavailable or "25%"
    # One budget stands for both limits, and 0 upgrades means any number.
    counts = [count for count in (parallel, int(unavailable) if unavailable.isdecimal() else 0) if count]
    if parallel and parallel > 1 and unavailable and not unavailable.isdecimal():
        policy.lose("maxUnavailable", "There is one budget, and it is maxParallelUpgrades. Lower it for a small pool.")
    deletion = policy.within("gpuPodDeletion" if "gpuPodDeletion" in policy.tree else "podDeletion")
    selector, wait = (
        policy.text("waitForCompletion.podSelector"),
        policy.take_as("waitForCompletion.timeoutSeconds", int),
    )
    if selector:
        policy.result.remarks.append(
            "A drain waits for pods for gpunode_drain_wait_timeout, and then skips the node. The Operator evicts them."
        )
    if policy.switch("drain.enable"):
        policy.lose("drain", "A node whose GPU pods cannot go is skipped. gpunode_drain_pods: all drains every pod.")
        policy.take("drain")
    policy.spare("drain")
    return given(
        gpunode_max_unavailable=min(counts) if counts else unavailable or None,
        gpunode_drain_wait_for=[selector] if selector else None,
        gpunode_drain_wait_timeout=(selector and wait) or None,
        gpunode_drain_force=deletion.switch("force") or None,
        gpunode_drain_delete_emptydir_data=deletion.switch("deleteEmptyDir") or None,
        gpunode_drain_timeout=deletion.take_as("timeoutSeconds", int) or None,
    )
