"""The edits that add our handler to CRI-O's files, and those that take it away.

The last file that names a handler defines all of it: its table replaces earlier ones, and is not merged with them.
"""

import os
from collections.abc import Mapping
from typing import Any

from ....module_utils._base.errors import GpuNodeError
from ....module_utils._base.versions import numbers
from ....module_utils._components.runtime.expectation import DEFAULT_MONITOR_CGROUP
from ....module_utils._formats.toml_scan import Key
from ....module_utils._runtimes.crio_api import RUNTIME, Settings, type_of
from ..._toml.values import Table, unspell
from ..._toml.workspace import Workspace
from .request import Wanted

RUNTIMES = (*RUNTIME, "runtimes")
DEFAULT = (*RUNTIME, "default_runtime")

_INHERIT = "inherit_default_runtime"  # it would replace our `runtime_path`


def usual_default(workspace: Workspace, now: Settings, name: str, version: str) -> str:
    """The handler that pods get, or would get if ours were not the default."""
    if now.default_handler != name:
        return now.default_handler
    for file in reversed(workspace.documents):
        claim, value = workspace.claim(file, _spelt(workspace, file, DEFAULT)), value_in(workspace, file, DEFAULT)
        if claim and workspace.holds(claim):
            value = claim.theirs and unspell(claim.theirs)
        if value and value != name:
            return str(value)
    return "crun" if numbers(version) >= (1, 31) else "runc"


def model_handler(now: Settings, usual: str, wanted: Wanted) -> str | None:
    """The handler to copy: the usual one, unless it is a VM or no low-level runtime."""

    def is_plain(name: str) -> bool:
        entry = now.handlers[name]
        program = entry.get("runtime_path") or name
        wraps = program == wanted.binary or os.path.basename(program).startswith("nvidia-")
        return name != wanted.name and type_of(entry) != "vm" and not wraps and not entry.get(_INHERIT)

    known = [name for name in (usual, "crun", "runc", *now.handlers) if name in now.handlers]
    # The built-in handler is listed even where its program is not installed.
    known.sort(key=lambda name: name != usual and not now.handlers[name].get("runtime_path"))
    return next(filter(is_plain, known), None)


def add(workspace: Workspace, drop_in: str, now: Settings, wanted: Wanted, usual: str) -> None:
    home = defining(workspace, (*RUNTIMES, wanted.name)) or drop_in
    model = _copy_of(workspace, now, model_handler(now, usual, wanted))
    handler = _spelt(workspace, home, (*RUNTIMES, wanted.name))
    entry = _entry(workspace, home, wanted.name)
    if entry is not None and type_of(entry) == "vm":
        raise GpuNodeError(
            f"{home} already has a handler {wanted.name}, of type vm, which cannot run the NVIDIA runtime. Choose "
            "another container_toolkit_runtime_name, or change its `runtime_type` to oci."
        )
    _set(workspace, home, (*handler, "runtime_path"), wanted.binary)
    if entry is None or workspace.created(home, handler):
        _follow(workspace, home, handler, model)
    else:
        # Pods may run with a hand-made entry, so it gets only what it cannot work without.
        needed = {key: model[key] for key in ("monitor_path",) if key in model and type_of(model) == type_of(entry)}
        _follow(workspace, home, handler, needed)
    if entry and entry.get(_INHERIT):
        _set(workspace, home, (*handler, _INHERIT), False)
    _choose_default(workspace, home, now, wanted, usual)


def remove(workspace: Workspace, name: str) -> None:
    for file, document in workspace.documents.items():
        handler = _spelt(workspace, file, (*RUNTIMES, name))
        if workspace.created(file, handler):
            document.remove(handler)  # what others added to it cannot stand alone
    workspace.release_all()


def defining(workspace: Workspace, key: Key) -> str | None:
    """The file whose value counts."""
    return next((file for file in reversed(workspace.documents) if value_in(workspace, file, key) is not None), None)


def value_in(workspace: Workspace, file: str, key: Key) -> Any:
    return workspace.documents[file].get(_spelt(workspace, file, key))


def _set(workspace: Workspace, file: str, key: Key, value: Any) -> None:
    workspace.set(file, _spelt(workspace, file, key), value)


def _spelt(workspace: Workspace, file: str, key: Key) -> Key:
    """As the file has it. CRI-O minds case only in a handler's name, and takes either of two spellings by chance."""
    found: list[Key] = [()]
    for depth, part in enumerate(key):
        fold = str if depth == len(RUNTIMES) else str.lower
        tables = ((path, table) for path in found if isinstance(table := workspace.documents[file].get(path), dict))
        deeper = [(*path, name) for path, table in tables for name in table if fold(name) == fold(part)]
        if not deeper:
            break
        found = deeper
    return found[0] + key[len(found[0]) :]


def _entry(workspace: Workspace, file: str, name: str) -> Table | None:
    entry = value_in(workspace, file, (*RUNTIMES, name))
    return None if entry is None else {key.lower(): value for key, value in entry.items()}


def _copy_of(workspace: Workspace, now: Settings, name: str | None) -> Table:
    """From its file where it has one, because `crio config` does not print every key."""
    entry: Mapping[str, Any] = {}
    if name:
        file = defining(workspace, (*RUNTIMES, name))
        entry = (_entry(workspace, file, name) or {}) if file else now.handlers[name]
    copy = {"runtime_type": "oci", **{key: value for key, value in entry.items() if key != "runtime_path" and value}}
    if copy.get("monitor_cgroup") == DEFAULT_MONITOR_CGROUP:
        del copy["monitor_cgroup"]  # left for CRI-O to fill in, it tells a start from a reload
    platforms = copy.pop("platform_runtime_paths", {})
    # An entry for Linux images would take them past the NVIDIA runtime.
    others = {platform: path for platform, path in platforms.items() if not platform.startswith("linux/")}
    return {**copy, "platform_runtime_paths": others} if others else copy


def _follow(workspace: Workspace, home: str, handler: Key, model: Table) -> None:
    """Keep our keys like the model's. A value that the operator wrote stays."""
    for claim in list(workspace.claims):
        is_of_handler = claim.file == home and claim.key[:-1] == handler
        if is_of_handler and claim.key[-1].lower() not in ("runtime_path", _INHERIT, *model):
            workspace.release(claim)
    for name, value in model.items():
        key = _spelt(workspace, home, (*handler, name))
        ours = workspace.claim(home, key)
        if workspace.documents[home].get(key) in (None, "") or (ours and workspace.holds(ours)):
            workspace.set(home, key, value)


def _choose_default(workspace: Workspace, home: str, now: Settings, wanted: Wanted, usual: str) -> None:
    if wanted.default is None or wanted.default == (now.default_handler == wanted.name):
        return
    if wanted.default:
        # Beside the handler where that is late enough, since CRI-O does not start with one but not the other.
        file = max(home, defining(workspace, DEFAULT) or home, key=list(workspace.documents).index)
        _set(workspace, file, DEFAULT, wanted.name)
        return
    for claim in [claim for claim in workspace.claims if tuple(map(str.lower, claim.key)) == DEFAULT]:
        workspace.release(claim)
    last = defining(workspace, DEFAULT)
    if last and value_in(workspace, last, DEFAULT) == wanted.name:
        _set(workspace, last, DEFAULT, usual)
