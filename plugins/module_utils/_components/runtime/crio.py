"""The node's half of crio_runtime. Each public function is one remote call, with JSON in and out."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

from ..._base.errors import GpuNodeError
from ..._base.files import same_file
from ..._host import commands, config_files
from ..._host.config_files import Change
from ..._kubelet import kubelet
from ..._runtimes import crio_api, crio_containers, crio_daemon, crio_files, daemon
from ..._runtimes.crio_api import Settings
from ..._runtimes.crio_binary import Binary
from ..._runtimes.crio_daemon import Instance
from ..._runtimes.crio_files import Layout
from . import restart
from .expectation import Expectation, unmet_by_crio
from .rollback import Rollback


def observe(
    *, path: str | None, name: str, binary: str, state_dir: str, may_restart: bool, timeout: float
) -> dict[str, Any]:
    instance = crio_daemon.find(path)
    layout, running = instance.layout, instance.running
    program = _program(instance)
    texts = layout.load()
    dump = program.preview(texts)
    settings = crio_api.parse(dump.text)
    if path is None:
        _require_kubelet_on(settings.socket)
    answer = restart.ask(_reader(settings.socket), timeout if may_restart else 0) if running else restart.Answer()
    return {
        **restart.report(_rollback(state_dir, layout), running, instance.unit, answer, name, binary),
        "layout": asdict(layout),
        "drop_in": _drop_in(layout, path, name),
        "texts": texts,
        "program": asdict(program),
        "dump": asdict(dump),
        "newer_files": [file for file in texts if running and os.stat(file).st_mtime > running.started],
        "obstacle": _obstacle(instance, program) if may_restart else None,
        "stranded": _stranded(settings) if running and may_restart and not dump.refusal else None,
        "on_path": {handler: commands.find(handler) for handler in settings.handlers},
        "absent_monitors": _absent_monitors(settings.handlers, name),
        "hooks": crio_files.nvidia_hooks(settings.hook_directories),
    }


def preview(*, program: dict[str, Any], texts: dict[str, str], will_restart: bool) -> dict[str, Any]:
    dump = Binary(**program).preview(texts)
    stranded = _stranded(crio_api.parse(dump.text)) if will_restart and not dump.refusal else None
    return {"dump": asdict(dump), "stranded": stranded}


def write(
    *,
    layout: dict[str, str],
    texts: dict[str, str],
    changes: list[dict[str, Any]],
    state_dir: str,
    serving: str | None,
    already_live: bool,
) -> dict[str, Any]:
    files = Layout(**layout)
    rollback = _rollback(state_dir, files)
    with config_files.locked(state_dir):
        # Any of the files can override ours, so the verdict on the copies holds only while all are as they were.
        now = files.load()
        config_files.require_unchanged(
            [Change(path, texts.get(path), None) for path in {*now, *texts} if now.get(path) != texts.get(path)]
        )
        try:
            rollback.write([Change(**change) for change in changes], serving)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            raise GpuNodeError(
                f"{files.directory} is a mount of its own. A file can be put there whole only by way of a draft "
                "inside it, which CRI-O would load, so nothing was changed. Mount its parent instead."
            ) from None
        if already_live:
            rollback.forget()
    return {}


def restart_daemon(
    *, drop_in: str, unit: str, expected: dict[str, Any], state_dir: str, timeout: float
) -> dict[str, Any]:
    with config_files.locked(state_dir, timeout):
        instance = crio_daemon.find(drop_in)
        program = _program(instance)
        dump = program.preview(instance.layout.load())
        future = crio_api.parse(dump.text)
        # A container may have started, or a file changed, since the plan was made.
        obstacle = dump.refusal or _obstacle(instance, program) or _stranded(future)
        if obstacle:
            raise GpuNodeError(f"CRI-O was not restarted, and a later run can finish the change. {obstacle}")
        rollback, goal, read = _rollback(state_dir, instance.layout), Expectation(**expected), _reader(future.socket)
        restart.restart_or_roll_back(unit, rollback, instance.running, goal, read=read, unmet=_unmet, timeout=timeout)
    return {}


def _absent_monitors(handlers: Mapping[str, Mapping[str, Any]], ours: str) -> list[str]:
    """CRI-O drops a handler whose program is missing, and does not start if one of the rest lacks its conmon."""
    loaded = (
        entry
        for name, entry in handlers.items()
        if name == ours or (crio_api.type_of(entry) == "oci" and commands.find(entry.get("runtime_path") or name))
    )
    monitors = (entry.get("monitor_path", "") for entry in loaded)
    return [path for path in monitors if not os.path.exists(os.path.join("/", path))]


def _rollback(state_dir: str, layout: Layout) -> Rollback:
    return Rollback(state_dir, layout.directory, scanned=layout.directory, sources=list(layout.load()))


def _drop_in(layout: Layout, path: str | None, name: str) -> str:
    """Spelled as the files in the layout are, whatever links lead to the directory."""
    if path is None:
        return os.path.join(layout.directory, f"99-gpunode-{name}.conf")
    inside = os.path.relpath(os.path.realpath(os.path.dirname(path)), os.path.realpath(layout.directory))
    return os.path.normpath(os.path.join(layout.directory, inside, os.path.basename(path)))


def _program(instance: Instance) -> Binary:
    path = next((path for path in (instance.executable, commands.find("crio")) if path and os.path.exists(path)), None)
    if not path:
        raise GpuNodeError(
            "Found no CRI-O on this node: none is running, and no crio is on the PATH. A handler cannot be added or "
            "verified without it. Install CRI-O 1.24 or later, then run again."
        )
    return Binary.at(path, instance.overrides)


def _require_kubelet_on(socket: str) -> None:
    endpoint = kubelet.observe().runtime_socket
    if endpoint and "crio" not in endpoint and not same_file(endpoint, socket):
        raise GpuNodeError(
            f"The kubelet uses {endpoint}, which is not CRI-O, so no pod would see a handler added to CRI-O. "
            "Configure that runtime instead, or set container_toolkit_runtime_config (the module's `path`) to write a "
            "CRI-O drop-in all the same."
        )


def _obstacle(instance: Instance, installed: Binary) -> str | None:
    if instance.running and not daemon.has_own_unit(instance.running, crio_daemon.DEFAULT_UNIT):
        return restart.not_a_service("CRI-O", instance.running.pid)
    wipe = crio_daemon.pending_wipe(instance.running, installed) if instance.running else None
    if wipe and crio_containers.running():
        return wipe
    return restart.obstacle(instance.unit) if instance.unit else None


def _stranded(future: Settings) -> str | None:
    return crio_containers.stranded(crio_containers.running(), future)


def _reader(socket: str) -> Callable[[], dict[str, Any]]:
    return lambda: asdict(crio_api.live_settings(socket, timeout=5))


def _unmet(expected: Expectation, config: Mapping[str, Any]) -> list[str]:
    return unmet_by_crio(expected, Settings(**config))
