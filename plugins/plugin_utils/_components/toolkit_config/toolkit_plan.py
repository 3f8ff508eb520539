"""The plan of toolkit_config."""

from collections.abc import Mapping
from typing import Any

from ....module_utils._base.errors import GpuNodeError
from ....module_utils._base.plan import Plan
from ....module_utils._base.versions import numbers
from ....module_utils._formats.toml_scan import Key
from ....module_utils._gpu.compatibility import JIT_CDI_SINCE, require_mode
from ..._toml.action import SHARED_OPTIONS, Node, absolute, write_steps
from ..._toml.values import spell_key
from ..._toml.workspace import Workspace
from . import toolkit_faults, toolkit_settings
from .toolkit_settings import MODES

_MODE = ("nvidia-container-runtime", "mode")
OPTIONS: dict[str, Any] = {
    "path": {"type": "str", "default": "/etc/nvidia-container-runtime/config.toml"},
    "settings": {"type": "dict", "default": {}},
    "mode": {"type": "str", "choices": list(MODES), "default": "auto"},
    "low_level_runtime": {"type": "str"},
    **SHARED_OPTIONS,
}
_RUNTIMES = ("nvidia-container-runtime", "runtimes")


def plan(node: Node, params: Mapping[str, Any]) -> Plan:
    path, state_dir = absolute(params, "path"), absolute(params, "state_dir")
    present = params["state"] == "present"
    settings = _settings(params) if present else {}
    seen, workspace = read(node, path, state_dir=state_dir)
    document = workspace.documents[path]

    if present and params.get("low_level_runtime"):
        first, listed = absolute(params, "low_level_runtime"), document.get(_RUNTIMES)
        others = [name for name in listed if name != first] if isinstance(listed, list) else ["runc", "crun"]
        settings.setdefault(_RUNTIMES, [first, *others])
    for key, value in settings.items():
        if isinstance(document.get(key), dict):
            raise GpuNodeError(f"{spell_key(key)} is a table in {path}, not a single value. Name a key inside it.")
        workspace.set(path, key, value)
    earlier_mode = workspace.claim(path, _MODE)
    if not present:
        workspace.release_all()
    elif earlier_mode and _MODE not in settings:
        workspace.release(earlier_mode)
    if present and seen["version"]:
        require_mode(document.get(_MODE), seen["version"])
    mode, reason = _explain(document.get(_MODE), seen["version"], asked=_MODE in settings)

    absent = require_accepted(node, workspace, path, seen["version"])
    warnings = toolkit_settings.misspellings(settings)
    if present:
        warnings += toolkit_faults.review(document, settings, mode, seen["version"], [*seen["absent"], *absent])
    steps = write_steps(node, "toolkit.write", workspace.changes(), seen["record"]["path"], state_dir=state_dir)
    facts = {"path": path, "version": seen["version"], "mode": mode, "mode_reason": reason}
    return Plan(steps, facts, warnings)


def read(node: Node, path: str, **arguments: str) -> tuple[dict[str, Any], Workspace]:
    seen = node("toolkit.observe", path=path, **arguments)
    return seen, Workspace({path: seen["text"]}, seen["record"]["path"], seen["record"]["text"])


def require_accepted(node: Node, workspace: Workspace, path: str, version: str | None) -> list[str]:
    """Returns the paths of the edited copy that are not on the node."""
    if not (workspace.edits() and version):
        return []
    reply = node("toolkit.preview", text=workspace.documents[path].text)
    if refusal := reply["refusal"]:
        raise GpuNodeError(
            f"The toolkit refuses an edited copy of {path}, and no GPU container would start with it, so nothing was "
            f"changed. Correct container_toolkit_settings or the file, then run again. It says: {refusal}"
        )
    return list(reply["absent"])


def _settings(params: Mapping[str, Any]) -> dict[Key, Any]:
    settings = toolkit_settings.flatten(params["settings"] or {})
    mode, in_settings = str(params["mode"]), settings.get(_MODE)
    if in_settings not in (None, *MODES):
        raise GpuNodeError(
            f"container_toolkit_settings gives the mode {in_settings!r}, with which no GPU container would start. "
            f"Choose from {', '.join(MODES)}."
        )
    if mode != "auto" and settings.setdefault(_MODE, mode) != mode:
        raise GpuNodeError(
            f"container_toolkit_mode is {mode}, but container_toolkit_settings gives {spell_key(_MODE)} another "
            "value. Keep one."
        )
    return settings


def _explain(setting: str | None, version: str | None, *, asked: bool) -> tuple[str, str]:
    """What a value of the `mode` key amounts to with this toolkit, and why."""
    if setting not in (None, "auto"):
        return str(setting), "It was asked for." if asked else "Someone else set it in the config, so it stays."
    # The key stays at `auto`. Writing jit-cdi would gain nothing, and break the hook that `docker --gpus` runs.
    if version is None:
        return "auto", (
            f"The toolkit is not installed yet. From {JIT_CDI_SINCE} on it will use jit-cdi, and before that legacy."
        )
    if numbers(version) >= numbers(JIT_CDI_SINCE):
        return "jit-cdi", (
            f"Toolkit {version} builds a CDI spec for each container. No spec file can go stale, and runc knows the "
            "devices, so a reload of systemd does not take them away."
        )
    return "legacy", (
        f"Toolkit {version} has no jit-cdi, and cdi depends on a spec file that goes stale with every driver change. "
        f"Have the device plugin pass device specs, or upgrade to {JIT_CDI_SINCE} or later."
    )
