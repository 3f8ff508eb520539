"""The plan of crio_runtime.

It never reloads. After SIGHUP, CRI-O reports the handlers of its files but runs pods with those that it started with.
"""

import os
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from ....module_utils._base.errors import GpuNodeError
from ....module_utils._base.plan import Plan
from ....module_utils._components.runtime import expectation
from ....module_utils._formats.toml_scan import Key
from ....module_utils._runtimes import crio_api
from ....module_utils._runtimes.containerd_binary import Dump
from ....module_utils._runtimes.crio_api import Settings
from ..._toml.action import Node
from ..._toml.values import differences, leaves, parse
from ..._toml.workspace import Workspace
from . import catching_up, crio_edits, observed, request
from .crio_edits import DEFAULT, RUNTIMES
from .observed import SeenCrio
from .request import Wanted

OPTIONS = request.HANDLER_OPTIONS


def plan(node: Node, params: Mapping[str, Any], *, check_mode: bool) -> Plan:
    wanted = request.parse("crio", params, check_mode=check_mode)
    seen = _observe(node, wanted)
    workspace, low_level_runtime = _edit(wanted, seen)
    future, stranded = _verify(node, wanted, seen, workspace)
    expected = expectation.of_crio(future, wanted.name, default_matters=DEFAULT in _our_keys(wanted))
    edits_config = bool(workspace.edits())
    why = catching_up.reasons(
        wanted, seen, lambda: _unmet(wanted, seen, workspace, expected), edits_config=edits_config
    )
    warnings = [*catching_up.binary_warnings(wanted, seen), *_warnings(wanted, seen, future)]
    warnings += catching_up.stopped_warnings(wanted, seen, edits_config=edits_config)
    if not check_mode:  # in check mode, earlier tasks would have set up the toolkit or removed the pods
        seen = replace(seen, obstacle=seen.obstacle or stranded)
    elif why and stranded and (seen.binary_installed or not wanted.present):
        warnings.append(f"As the node is now, a real run would stop here. {stranded}")
    files = {"layout": asdict(seen.layout), "texts": seen.texts, "already_live": bool(seen.answer.config) and not why}
    steps = catching_up.writing(node, wanted, seen, workspace.changes(), **files)
    steps += catching_up.restarting(node, wanted, seen, expected, why, drop_in=seen.drop_in)
    facts = {
        **catching_up.facts(wanted, why),
        "path": seen.drop_in,
        "version": seen.program.version,
        "handler": wanted.name if wanted.name in future.handlers else None,
        "default_handler": future.default_handler,
        "cdi_enabled": future.cdi_enabled,
        "low_level_runtime": low_level_runtime,
        "oci_hooks": list(seen.hooks),
    }
    return Plan(steps, facts, warnings)


def _observe(node: Node, wanted: Wanted) -> SeenCrio:
    if wanted.path and os.path.basename(wanted.path) == "crio.conf" and not wanted.path.endswith(".d/crio.conf"):
        raise GpuNodeError(
            f"container_toolkit_runtime_config (the module's `path`) is {wanted.path}, which is CRI-O's main config "
            f"and not a drop-in. Give a file in {wanted.path}.d, or leave it unset."
        )
    return observed.crio(node("crio.observe", **wanted.question()))


def _edit(wanted: Wanted, seen: SeenCrio) -> tuple[Workspace, str | None]:
    """The edited files in load order, and the low-level runtime of the handler that ours is a copy of."""
    paths = sorted({*seen.texts, seen.drop_in}, key=seen.layout.position)
    # First, because our parser gives better reasons than CRI-O's.
    workspace = Workspace({path: seen.texts.get(path) for path in paths}, seen.record.path, seen.record.text)
    if seen.dump.refusal:
        raise GpuNodeError(
            f"CRI-O {seen.program.version} refuses its config as it is now, so it would not survive a restart and "
            f"nothing was changed. Correct the config, then run again. It says:\n{seen.dump.refusal}"
        )
    now = crio_api.parse(seen.dump.text)
    usual = crio_edits.usual_default(workspace, now, wanted.name, seen.program.version)
    if wanted.present:
        crio_edits.add(workspace, seen.drop_in, now, wanted, usual)
    else:
        crio_edits.remove(workspace, wanted.name)
        _require_another_default(workspace, wanted.name)
    model = crio_edits.model_handler(now, usual, wanted)
    return workspace, model and (now.handlers[model].get("runtime_path") or seen.on_path.get(model))


def _verify(node: Node, wanted: Wanted, seen: SeenCrio, workspace: Workspace) -> tuple[Settings, str | None]:
    """Have the node's own crio confirm the edits. Returns how it reads them, and why a restart would strand pods."""
    dump, stranded = seen.dump, seen.stranded
    if workspace.edits():
        texts = {file: text for file in workspace.documents if (text := workspace.text(file))}
        will_restart = wanted.restart and seen.running is not None
        reply = node("crio.preview", program=asdict(seen.program), texts=texts, will_restart=will_restart)
        dump, stranded = Dump(**reply["dump"]), reply["stranded"]
    if dump.refusal:
        raise _unsafe(seen, f"refuse it: {dump.refusal}")
    before, after = (dict(leaves(parse(each.text, "the output of `crio config`"))) for each in (seen.dump, dump))
    if foreign := differences(before, after, outside=_our_keys(wanted)):
        raise _unsafe(seen, f"also change {', '.join(foreign[:5])}")
    future = crio_api.parse(dump.text)
    if wanted.present and (ignored := _ignored(future, wanted)):
        raise _unsafe(seen, f"ignore our {ignored}")
    return future, stranded


def _our_keys(wanted: Wanted) -> list[Key]:
    return [(*RUNTIMES, wanted.name), *([] if wanted.present and wanted.default is None else [DEFAULT])]


def _unmet(wanted: Wanted, seen: SeenCrio, workspace: Workspace, expected: expectation.Expectation) -> list[str]:
    live, edits_config = Settings(**seen.answer.config or {}), bool(workspace.edits())
    if unmet := expectation.unmet_by_crio(expected, live):
        return unmet
    # It reports what is wanted, but a reload can make it do so falsely.
    newer = edits_config or any(crio_edits.defining(workspace, key) in seen.newer_files for key in _our_keys(wanted))
    if (seen.untried_edits and not edits_config) or (live.shows_a_reload and newer):
        return ["its handlers were edited after it started, and a reload does not apply them"]
    return []


def _warnings(wanted: Wanted, seen: SeenCrio, future: Settings) -> list[str]:
    if not wanted.present:
        kept = f"CRI-O keeps its handler {wanted.name}, because gpunode.stack did not add it."
        return [kept] if wanted.name in future.handlers else []
    lacking = [
        f"The monitor_path of the handler {name}, {entry['monitor_path']}, is not installed, so CRI-O would not "
        f"start with it. Give the whole path of its monitor in {seen.config}."
        for name, entry in future.handlers.items()
        if entry.get("monitor_path") in seen.absent_monitors
    ]
    if lacking and wanted.restart:
        raise GpuNodeError(f"Nothing was changed. {' '.join(lacking)}")
    hooks = [
        f"CRI-O runs NVIDIA's OCI hook from {hook} for the containers of every handler. It gives GPUs to pods that "
        f"did not ask for {wanted.name}, and those that did get them twice and can fail to start. Delete that file, "
        "or remove the package that owns it."
        for hook in seen.hooks
    ]
    return hooks + lacking


def _ignored(after: Settings, wanted: Wanted) -> str | None:
    if after.handlers.get(wanted.name, {}).get("runtime_path") != wanted.binary:
        return "runtime_path"
    return None if wanted.default in (None, after.default_handler == wanted.name) else "default_runtime"


def _require_another_default(workspace: Workspace, name: str) -> None:
    file = crio_edits.defining(workspace, DEFAULT)
    is_default = file and crio_edits.value_in(workspace, file, DEFAULT) == name
    if is_default and workspace.edits() and not crio_edits.defining(workspace, (*RUNTIMES, name)):
        raise GpuNodeError(
            f"Someone else made {name} CRI-O's default handler, and without it CRI-O would not start. "
            f"Change `default_runtime` in {file}, then run again."
        )


def _unsafe(seen: SeenCrio, problem: str) -> GpuNodeError:
    overrides = ", ".join(f"{name}={value}" for name, value in seen.program.environment.items())
    advice = (
        f"Its flags or environment override its files ({overrides}): move those settings into a drop-in"
        if overrides
        else f"Check what the files in {seen.config} say about handlers"
    )
    return GpuNodeError(
        f"A copy of the config was edited and shown to CRI-O {seen.program.version}, which would {problem}. "
        f"Nothing was changed. {advice}, then run again."
    )
