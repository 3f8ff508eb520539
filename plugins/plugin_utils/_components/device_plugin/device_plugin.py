"""The device plugin in the cluster: a RuntimeClass, a DaemonSet for the pool, and a Node's place in that pool."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import yaml

from ....module_utils._base import waiting
from ....module_utils._base.errors import GpuNodeError
from ....module_utils._base.plan import Diff, Step
from ....module_utils._components.device_plugin.static_plugin import MIG, UPGRADE
from ..._kube import names, pods
from ..._kube.api import Api, ApiError, Object
from ..._kube.names import PLUGIN_LABEL
from ..._kube.nodes import Member
from . import dra_pause, manifests, plugin_label, plugin_slicing
from .manifests import STATIC_POD, Plugin


def runtime_class_steps(api: Api, name: str) -> list[Step]:
    names.check_name("container_toolkit_runtime_name", name)
    path = f"{manifests.RUNTIME_CLASSES}/{name}"
    found = api.get(path)
    if found is None:
        return _apply_steps(api, path, manifests.runtime_class(name), None)
    if found["handler"] != name:
        raise GpuNodeError(
            f"RuntimeClass {name} exists with handler {found['handler']}, so its pods would not use the {name} "
            "runtime. A handler cannot be changed: delete the RuntimeClass, or choose another "
            "container_toolkit_runtime_name."
        )
    return []


def daemon_set_plan(api: Api, plugin: Plugin) -> tuple[list[Step], Object]:
    """Its steps, and what the hosts of a pool have to know of each other."""
    manifest, found = manifests.daemon_set(plugin), api.get(plugin.path)
    if found is None:
        _refuse_twin(api, plugin)
    steps = _apply_steps(api, plugin.path, manifest, found)
    if steps and found:
        plugin_slicing.require_idle_pool(api, plugin, found)
    return steps, {
        "name": plugin.pool,
        "server": api.server,
        "settings": manifests.digest(to_yaml(manifest)),
        "changes": bool(steps),
        "changes_hosts": bool(steps and found and plugin_slicing.changes_hosts(found["spec"]["template"], plugin)),
        "nodes": (found or {}).get("status", {}).get("desiredNumberScheduled", 0),
    }


def _refuse_twin(api: Api, plugin: Plugin) -> None:
    try:
        twins = list(api.list("/apis/apps/v1/daemonsets", field_selector=f"metadata.name={plugin.name}"))
    except ApiError as error:
        if error.status != 403:
            raise
        return  # credentials for one namespace are enough for everything else
    for namespace in {twin["metadata"]["namespace"] for twin in twins} - {plugin.namespace}:
        raise GpuNodeError(
            f"Pool {plugin.pool} has its DaemonSet in the namespace {namespace}, and another in {plugin.namespace} "
            "would put two plugins on each Node. Give the pool a new name in k8s_gpu_stack_device_plugin_pool, or "
            f"delete {namespace}/{plugin.name} first."
        )


def membership_steps(member: Member, plugin: Plugin) -> list[Step]:
    label = plugin_label.value(member.node)
    if label == plugin.pool:
        return []
    refuse_foreign(member)
    # A plugin that ends deletes its socket, even if that is its successor's by then.
    steps = leaving_steps(member) if label and plugin_label.pool(label) != plugin.pool else []
    join = partial(_relabel, member, plugin.pool)
    return [*steps, Step(f"label Node {member.name} with {PLUGIN_LABEL}={plugin.pool}", join)]


def leaving_steps(member: Member) -> list[Step]:
    label = plugin_label.value(member.node)
    if label is None:
        return []
    return [Step(f"take Node {member.name} out of pool {plugin_label.pool(label)}", partial(_leave, member))]


def _leave(member: Member) -> None:
    _relabel(member, None)
    await_exit(member)


def _relabel(member: Member, pool: str | None) -> None:
    def change(label: str | None) -> str | None:
        if plugin_label.holder(label) == UPGRADE:
            raise GpuNodeError(
                f"An upgrade has just paused the device plugin on Node {member.name}, and needs it to stay away. "
                "Run again when that has ended."
            )
        return pool

    plugin_label.update(member, change)


def foreign_pods(member: Member) -> list[Object]:
    return [pod for pod in plugin_pods(member) if plugin_label.value(pod) is None]


def refuse_foreign(member: Member) -> None:
    for pod in foreign_pods(member):
        raise GpuNodeError(
            f"Pod {pod['metadata']['namespace']}/{pod['metadata']['name']} already runs a device plugin on "
            f"{member.name}, and two would fight over the GPUs. Remove it, or keep it by setting "
            "k8s_gpu_stack_device_plugin (the module's mode) to external."
        )


class StillThereError(GpuNodeError):
    """The label is set, but the plugin's pod has not gone."""


def paused_by(node: Object) -> str | None:
    """It, or the DRA plugin."""
    return plugin_label.holder(plugin_label.value(node)) or dra_pause.paused_by(node)


def pause(member: Member, by: str, timeout: float = 180) -> bool:
    """Keep our DaemonSet's pod off the Node until resume(by). False if the Node is in no pool."""

    def change(label: str | None) -> str | None:
        return plugin_label.paused(label, by) if label and plugin_label.holder(label) in (None, MIG) else label

    if not plugin_label.update(member, change):
        return False
    await_exit(member, timeout)
    return True


def resume(member: Member, by: str) -> bool:
    """The DRA plugin too. Someone else's pause stays. False if the Node is in no pool."""

    def change(label: str | None) -> str | None:
        return plugin_label.pool(label) if plugin_label.holder(label) == by else label

    dra_pause.resume(member, by)
    return bool(plugin_label.update(member, change))


@contextmanager
def taken_off(member: Member, timeout: float = 180) -> Iterator[None]:
    """For a change of the MIG layout. If this run dies, the next bootstrap ends the pause."""
    try:
        if not pause(member, MIG, timeout):
            dra_pause.pause(member, MIG)
        yield
    finally:
        resume(member, MIG)


def daemon_set_pods(member: Member) -> list[Object]:
    return [pod for pod in member.pods() if plugin_label.value(pod) not in (None, STATIC_POD)]


def has_mirror_pod(member: Member) -> bool:
    return any(plugin_label.value(pod) == STATIC_POD for pod in member.pods())


def await_exit(member: Member, timeout: float = 180) -> None:
    left = waiting.poll(lambda: daemon_set_pods(member), lambda found: not found, timeout=timeout, eager=True)
    if left:
        raise StillThereError(
            f"The device plugin still uses the GPUs {timeout:g} s after it was taken off Node {member.name}: "
            f"{pods.condition(left[0])}. See `journalctl -u kubelet` on the node, then run again."
        )


def plugin_pods(member: Member) -> list[Object]:
    return [pod for pod in member.pods() if _is_plugin(pod)]


def _is_plugin(pod: Object) -> bool:
    # NVIDIA's feature discovery has the same image, but no use for the kubelet's plugin sockets.
    paths = [volume.get("hostPath", {}).get("path", "") for volume in pod["spec"].get("volumes", [])]
    names = " ".join(f"{container['name']} {container['image']}" for container in pod["spec"]["containers"])
    nvidia = "nvidia" in names and "device-plugin" in names and any("/device-plugins" in path for path in paths)
    return nvidia or plugin_label.value(pod) is not None


def _apply_steps(api: Api, path: str, manifest: Object, found: Object | None) -> list[Step]:
    """The server says what applying would give, so its defaults never count as a change."""
    subject = f"{manifest['kind']} {manifest['metadata']['name']}"
    result = api.apply(path, manifest, dry_run=True)
    before, after = ("", _as_yaml(manifest)) if found is None else (_as_yaml(found), _as_yaml(result))
    if before == after:
        return []
    summary = f"{'create' if found is None else 'update'} {subject}"
    return [Step(summary, partial(_apply, api, path, manifest), Diff(subject, before, after))]


def _apply(api: Api, path: str, manifest: Object) -> None:
    try:
        api.apply(path, manifest)
    except ApiError as error:
        if error.status != 409:
            raise
        api.apply(path, manifest)  # another host created it in the same moment


def _as_yaml(manifest: Object) -> str:
    metadata = {key: value for key, value in manifest["metadata"].items() if key in ("name", "namespace", "labels")}
    shown = {key: value for key, value in manifest.items() if key != "status"} | {"metadata": metadata}
    return to_yaml(shown)


def to_yaml(manifest: Object) -> str:
    return yaml.safe_dump(json.loads(json.dumps(manifest)))  # through JSON, to shed Ansible's string types
