"""How pods get their GPUs: the toolkit's keys and the plugin's strategy change together, or not at all."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from ....module_utils._base import versions
from ....module_utils._base.errors import GpuNodeError
from ....module_utils._base.files import STATE_DIRECTORY
from ....module_utils._base.plan import Plan
from ....module_utils._gpu import access
from ....module_utils._gpu.access import Access, Mode, RunningPlugin
from ....module_utils._gpu.compatibility import JIT_CDI_SINCE
from ....module_utils._host.config_files import Change
from ..._kube import names
from ..._toml.action import Node, RuntimeAction, write_steps
from ..._toml.workspace import Workspace
from .. import plugin_settings
from . import access_choice, toolkit_plan, toolkit_settings
from .access_choice import Asked, Parts

STATE_DIR = str(STATE_DIRECTORY)
PINNED_CPUS = (
    "The kubelet has cpuManagerPolicy static, and so updates running containers. With the device plugin's "
    "pass-device-specs off and the toolkit in legacy mode, pods would lose their GPUs seconds after they "
    "start, so nothing was changed. Leave that flag on, or set k8s_gpu_stack_gpu_access to cdi."
)
OPTIONS: dict[str, Any] = {
    "mode": {"type": "str", "choices": ["auto", *(mode.value for mode in Mode)], "default": "auto"},
    "known": {"type": "dict", "default": {}},
    "has_handler": {"type": "bool", "default": True},
    "toolkit_version": {"type": "raw"},
    "toolkit_settings": {"type": "dict", "default": {}},
    "plugin": {"type": "str", "choices": ["auto", "daemonset", "static", "external", "dra"], "default": "auto"},
    "plugin_image": {"type": "str", "default": ""},
    "plugin_flags": {"type": "dict", "default": {}},
    "plugin_env": {"type": "dict", "default": {}},
}


@dataclass(frozen=True)
class Site:
    node: Node
    survey: Callable[[], Mapping[str, Any]]  # calls the node's half
    known: Access  # as node_info saw it, which saves a settled node both calls
    parts: Mapping[str, Any]  # what this run is about to make of the node


@dataclass(frozen=True)
class Draft:
    before: Access
    after: Access
    changes: list[Change]
    record: str
    plugin: RunningPlugin | None
    has_gpu_pods: bool
    needs_no_plugin: bool  # an earlier upgrade saw one that follows and may have paused it, or the node has DRA

    @property
    def needs_drain(self) -> bool:
        """The kubelet replays an old allocation when a container restarts, and a plugin reads its strategy once."""
        running, wanted = self.plugin.strategy if self.plugin else "", self.after.strategy
        if running and wanted and running != wanted:
            return True
        if self.before.strategy:
            return self.before.strategy != wanted and (self.plugin is not None or self.has_gpu_pods)
        has_unknown_plugin = self.plugin is not None and not running
        return self.before.mode is not self.after.mode and (self.has_gpu_pods or has_unknown_plugin)


def parse(
    action: RuntimeAction, params: Mapping[str, Any], runtime: Mapping[str, Any] | None = None
) -> tuple[Site, Asked]:
    """`runtime` is the forecast of that row."""
    toolkit = versions.wanted(params["toolkit_version"], "container_toolkit_version", "a release (1.20.0)")
    runtime, is_ours = runtime or {}, params["plugin"] != "external"
    parts = {
        "runtime": runtime.get("kind"),
        "runtime_version": runtime.get("version"),
        "has_cdi": runtime.get("cdi_enabled"),
        "has_handler": params["has_handler"],
        "toolkit": toolkit and versions.upstream(toolkit),
        "plugin": names.release_of(params["plugin_image"]) if is_ours else None,
    }
    parts = {name: value for name, value in parts.items() if value not in (None, "")}
    site = Site(action.node, lambda: action.on_node("_gpu_access")["survey"], Access(**params["known"]), parts)
    return site, Asked(
        mode=None if params["mode"] == "auto" else Mode(params["mode"]),
        plugin_is_ours=is_ours,
        plugin_env=plugin_settings.environment(params["plugin_flags"], params["plugin_env"]),
        toolkit_settings=toolkit_settings.flatten(params["toolkit_settings"]),
    )


def for_bootstrap(site: Site, asked: Asked) -> Plan:
    draft = _draft(site, asked)
    if draft is None:
        return Plan(facts={"strategy": site.known.strategy})
    if draft.needs_drain:
        warning = (
            f"GPU access stays {draft.before.mode.value} on nodes that serve GPU pods, because those would lose their "
            f"GPUs at their next start. gpunode.stack.upgrade changes it to {draft.after.mode.value} under a drain."
        )
        return Plan(facts={"strategy": draft.before.strategy}, warnings=[warning])
    steps = write_steps(site.node, "toolkit.write", draft.changes, draft.record, state_dir=STATE_DIR)
    return Plan(steps, {"strategy": draft.after.strategy})


def for_upgrade(site: Site, asked: Asked) -> Plan:
    """No steps: the node makes the change in its switch, where it can also take it back."""
    draft = _draft(site, asked)
    if asked.plugin_is_ours and asked.plugin_env.get("PASS_DEVICE_SPECS") == "false":
        _require_lasting_devices(site, asked, draft)
    if draft is None:
        return Plan(facts={"change": {}})
    follows = draft.plugin.follows_node if draft.plugin else bool(draft.before.strategy or draft.needs_no_plugin)
    if asked.plugin_is_ours and not follows:
        warning = (
            f"GPU access stays {draft.before.mode.value} on nodes where no device plugin runs that can follow the "
            "change. Run gpunode.stack.bootstrap, which disturbs no pod, and then this upgrade again."
        )
        return Plan(facts={"change": {}}, warnings=[warning])
    theirs = draft.plugin.strategy if draft.plugin and not asked.plugin_is_ours else ""
    if theirs and not draft.after.serves(theirs):
        raise GpuNodeError(
            f"The external device plugin uses {theirs}, which the toolkit would ignore, so no pod would get its GPU. "
            f"Nothing was changed. Give that plugin the device-list-strategy {draft.after.strategy}, then run again."
        )
    change = {"before": asdict(draft.before), "after": asdict(draft.after), "files": list(map(asdict, draft.changes))}
    return Plan(facts={"change": {**change, "state_dir": STATE_DIR}})


def for_removal(node: Node) -> Plan:
    seen, workspace = _open(node)
    workspace.release_all()
    changes = [*workspace.changes(), *_strategy_change(seen["strategy_text"], "")]
    return Plan(write_steps(node, "toolkit.write", changes, seen["record"]["path"], state_dir=STATE_DIR))


def hook_adds_devices(strategy: str, mode: str | None, toolkit: str | None) -> bool:
    """runc knows nothing of devices that the legacy hook adds, and an update of the container revokes them."""
    coming = versions.numbers(toolkit or "")
    is_old = bool(coming) and coming < versions.numbers(JIT_CDI_SINCE)[: len(coming)]
    return not access.uses_cdi(strategy) and (mode == "legacy" or (mode == "auto" and is_old))


def _require_lasting_devices(site: Site, asked: Asked, draft: Draft | None) -> None:
    """A node that loses them already may be upgraded."""
    seen, workspace = _open(site.node)
    mode = workspace.documents[str(access.TOOLKIT_CONFIG)].get(("nvidia-container-runtime", "mode")) or "auto"
    now = (seen["strategy_text"] or "").strip() or asked.strategy
    then = (draft.after.strategy or asked.strategy) if draft else now
    loses_them = hook_adds_devices(then, mode, site.parts.get("toolkit", seen["version"]))
    is_worse = loses_them and not hook_adds_devices(now, mode, seen["version"])
    if is_worse and site.parts.get("has_handler", True) and site.survey()["pins_cpus"]:
        raise GpuNodeError(PINNED_CPUS)


def _draft(site: Site, asked: Asked) -> Draft | None:
    is_decided = site.known.strategy or asked.mode is Mode.OPEN or not asked.plugin_is_ours
    if is_decided and access_choice.choose(site.known, asked, Parts(**site.parts)) == site.known:
        return None
    found = site.survey()
    seen, workspace = _open(site.node)
    before = access.parse(seen["text"] or "", seen["strategy_text"] or "")
    parts = Parts(**{**found["parts"], "toolkit": seen["version"] or "", **site.parts})
    goal = access_choice.choose(before, asked, parts)
    if goal == before:
        return None
    path = str(access.TOOLKIT_CONFIG)
    if goal.mode is Mode.OPEN:
        workspace.release_all()
    if goal.mode is not Mode.OPEN or workspace.documents[path].get(access.ENVVAR_KEY) is False:
        for key, value in access_choice.keys_for(goal.mode).items():
            workspace.set(path, key, value)
    if not goal.trusts_annotations:
        workspace.set(path, access.ANNOTATIONS_KEY, [])
    toolkit_plan.require_accepted(site.node, workspace, path, seen["version"])
    after = replace(access.parse(workspace.documents[path].text, ""), strategy=goal.strategy)
    # The strategy goes first: after a crash, it tells the next run to finish.
    changes = [*_strategy_change(seen["strategy_text"], goal.strategy), *workspace.changes()]
    plugin = found["plugin"] and RunningPlugin(**found["plugin"])
    needs_no_plugin = found["is_staged"] or found["has_dra"]
    draft = Draft(before, after, changes, seen["record"]["path"], plugin, found["has_gpu_pods"], needs_no_plugin)
    return draft if changes else None


def _open(node: Node) -> tuple[dict[str, Any], Workspace]:
    return toolkit_plan.read(node, str(access.TOOLKIT_CONFIG), state_dir=STATE_DIR, purpose="access")


def _strategy_change(text: str | None, strategy: str) -> list[Change]:
    wanted = f"{strategy}\n" if strategy else None
    return [] if text == wanted else [Change(str(access.STRATEGY_FILE), text, wanted)]
