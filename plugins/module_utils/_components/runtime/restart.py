"""Restart a runtime's unit without costing a container its life, and go back if it does not return."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..._base import waiting
from ..._base.errors import GpuNodeError
from ..._base.files import read_text
from ..._host import commands, config_files, processes, systemd
from ..._runtimes.cri import CriDisabledError
from ..._runtimes.daemon import Daemon, is_failing, unit_of
from .expectation import Expectation
from .rollback import Rollback

_DEPENDENTS = ("RequiredBy", "BoundBy", "ConsistsOf")  # systemd restarts these along with the unit
_FIRST_LINE = re.compile("starting containerd|Starting CRI-O")


@dataclass(frozen=True)
class Answer:
    """What a daemon has loaded, or why it did not say."""

    config: Mapping[str, Any] | None = None
    cri_disabled: bool = False
    silence: str | None = None


@dataclass(frozen=True)
class Shim:
    unit: str | None
    namespace: str | None


def ask(read: Callable[[], Mapping[str, Any]], patience: float = 0) -> Answer:
    """A daemon that has just started recovers its pods before it answers."""

    def once() -> Answer:
        try:
            return Answer(read())
        except CriDisabledError:
            return Answer(cri_disabled=True)
        except GpuNodeError as error:
            return Answer(silence=str(error))

    return waiting.poll(once, lambda answer: not answer.silence, timeout=patience, interval=0.25)


def report(
    rollback: Rollback, running: Daemon | None, unit: str | None, answer: Answer, name: str, binary: str
) -> dict[str, Any]:
    """What the controller has to know of either runtime to tell whether a restart is due."""
    serving = running.identity if running and answer.config else None
    record = config_files.state_path(rollback.state_dir, rollback.config, f"handler-{name}")
    return {
        "config": rollback.config,
        "record": {"path": record, "text": config_files.read(record)},
        "running": running and asdict(running),
        "answer": asdict(answer),
        "serving": serving,
        "untried_edits": bool(rollback.pending(serving)),
        "unit": unit,
        "unit_failing": bool(unit and not running and is_failing(unit)),
        "binary_installed": os.stat(binary).st_ctime if os.path.isfile(binary) and os.access(binary, os.X_OK) else None,
    }


def not_a_service(name: str, pid: int) -> str:
    return (
        f"{name} (PID {pid}) is not a systemd service of its own, so there is no safe way to restart it. Use the "
        "module gpunode.stack.containerd_runtime or gpunode.stack.crio_runtime with `restart: false`, and restart it "
        "the way it was started."
    )


def obstacle(unit: str) -> str | None:
    """Why a restart would kill containers, if it would."""
    shims = [
        Shim(unit_of(process.cgroups()), processes.flag_value(process.arguments(), "-namespace"))
        for process in processes.running()
        if process.name.startswith(("containerd-shim", "conmon"))
    ]
    live_restore = bool(re.search(r'"live-restore"\s*:\s*true', read_text(Path("/etc/docker/daemon.json"))))
    return judge(unit, systemd.properties(unit, "KillMode", *_DEPENDENTS), shims, docker_live_restore=live_restore)


def judge(unit: str, properties: Mapping[str, str], shims: Sequence[Shim], *, docker_live_restore: bool) -> str | None:
    kill_mode = properties.get("KillMode")
    inside = [shim for shim in shims if shim.unit == unit]
    if inside and kill_mode not in ("process", "none"):
        return (
            f"{unit} has KillMode={kill_mode}, so a restart would kill the {len(inside)} container shim(s) that run "
            "in it. Drain the node first, or give the unit `KillMode=process`."
        )
    dependents = " ".join(properties.get(name, "") for name in _DEPENDENTS).split()
    if "docker.service" in dependents and not docker_live_restore and any(shim.namespace == "moby" for shim in shims):
        return (
            f"A restart of {unit} also restarts docker.service, which would stop Docker's running containers. "
            'Stop them first, or set `"live-restore": true` in /etc/docker/daemon.json and reload Docker.'
        )
    return None


def restart_or_roll_back(
    unit: str,
    rollback: Rollback,
    running: Daemon | None,
    expected: Expectation,
    *,
    read: Callable[[], Mapping[str, Any]],
    unmet: Callable[[Expectation, Any], list[str]],
    timeout: float,
) -> None:
    """`unmet` says how what `read` got from the daemon differs from an expectation."""

    def start_as(expectation: Expectation) -> str | None:
        if failure := _restart(unit, timeout):
            return failure
        answer = ask(read, timeout)
        if answer.silence:
            return answer.silence
        differences = unmet(expectation, answer.config)
        return f"{', '.join(differences)}." if differences else None

    before = ask(read)
    pending = rollback.pending(running.identity if running and before.config else None)
    problem = start_as(expected)
    if problem is None:
        rollback.forget()
        return
    log = _complaints(systemd.last_log_lines(unit, 200))
    found = f"{unit} did not come back as configured: {problem}\nIts last log lines:\n{log}\n"
    if not pending:
        raise GpuNodeError(
            f"{found}No edit of ours was waiting for this restart, so there is nothing to go back to. "
            f"Correct what the log names in {rollback.config}, then run again."
        )
    try:
        rollback.restore(pending)
    except (GpuNodeError, OSError) as error:
        raise GpuNodeError(
            f"{found}The old config could not be put back: {error}\nMend {rollback.config}, then run `systemctl "
            f"restart {unit}`."
        ) from None
    relapse = start_as(Expectation(expected.name, cri_enabled=not before.cri_disabled))
    if relapse is not None:
        raise GpuNodeError(
            f"{found}The old config is back, but {unit} does not work with that either: {relapse}\n"
            f"This node cannot start pods. See `journalctl -u {unit}`."
        )
    raise GpuNodeError(f"{found}The old config is back and {unit} runs with it. Correct the cause, then run again.")


def _restart(unit: str, timeout: float) -> str | None:
    commands.run(["systemctl", "reset-failed", "--", unit])  # or earlier failures count against its start limit
    try:
        result = commands.run(["systemctl", "restart", "--", unit], timeout=timeout)
    except commands.CommandTimeoutError:
        return f"it had not started after {timeout:g} s."
    return None if result.ok else result.tail() or f"systemctl ended with exit code {result.code}."


def _complaints(log: str) -> str:
    """A daemon that survives a failed plugin buries the reason under its usual start-up lines."""
    lines = log.splitlines()
    start = max((index for index, line in enumerate(lines) if _FIRST_LINE.search(line)), default=0)
    serious = [line for line in lines[start:] if not re.search(r"level=(info|debug)", line)]
    return "\n".join(line[:500] for line in (serious or lines)[-6:]) or "(nothing)"
