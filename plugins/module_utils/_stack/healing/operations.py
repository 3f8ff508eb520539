"""What the controller can ask of a node that it heals. Each operation bears repeating."""

from __future__ import annotations

import signal
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

from ..._base.errors import GpuNodeError
from ..._components import table
from ..._components.machine import Expected
from ..._gpu import next_boot, state
from ..._host import boot_choice, bootloader, kernels, system, systemd
from ..._kubelet import kubelet
from ..._kubelet.own_node import OwnNode
from .. import guard, maintenance, repair
from ..upgrade import holders, settling
from ..upgrade.replies import Progress, Survey
from . import history as histories
from . import replacement, reset
from .history import ASKED, HELPED, REFUSED, History, Try

Params = Mapping[str, Any]
READERS = ("plan", "examine")
_HOLDERS_SECONDS = 60


def perform(params: Params) -> dict[str, Any]:
    operation = params["operation"]
    if operation in READERS:
        return OPERATIONS[operation](params, histories.read())
    # Without pipelining, the end of the SSH session would hang up between down and up.
    signal.signal(signal.SIGHUP, lambda *_: None)
    with guard.permit(f"The step {operation} of healing", job=maintenance.HEALING, configures=True):
        history = histories.read()
        return {**OPERATIONS[operation](params, history), "tries": asdict(history)["tries"]}


def plan(_: Params, history: History) -> dict[str, Any]:
    """It opens no GPU, since another run may be about to reset one."""
    agent, loaded, claim = kubelet.observe(), state.loaded(), maintenance.read()
    node = {"joined": agent.joined, "identity": kubelet.identity(agent), "driver": asdict(loaded) if loaded else None}
    try:
        guard.require_no_upgrade(maintenance.HEALING)
        guard.require_nothing_half_done()
    except (guard.AtWorkError, guard.HalfDoneError) as error:
        survey = Survey(node, refusal=str(error))
    else:
        survey = Survey(node, has_leftovers=claim is not None)
    clocks = {"now": int(time.time()), "uptime": int(time.clock_gettime(time.CLOCK_BOOTTIME))}
    return {"survey": asdict(survey), "tries": asdict(history)["tries"], **clocks}


def examine(params: Params, _: History) -> dict[str, Any]:
    """What a repair would restore, and who would keep these GPUs from being reset."""
    if not params["gpus"]:
        return {"repairs": [remedy.summary for remedy in repair.due(Expected())], "holders": []}
    gpus = reset.listed()
    users = reset.users(reset.with_peers(params["gpus"], gpus), gpus)
    return {"repairs": [], "holders": [asdict(holder) for holder in holders.among(users, params)]}


def make(params: Params, history: History) -> dict[str, Any]:
    """A try that is open has been made, so then only what follows it is left."""
    begun = history.open_try
    if not (begun or params["attempt"]):  # only the validation is left
        _bring_back(history)
        return {"progress": asdict(Progress())}
    remedy = begun.remedy if begun else params["attempt"]["remedy"]
    if remedy in ("reset", "reboot"):
        maintenance.take(params["holder"], params["duration"], maintenance.HEALING)
    else:
        maintenance.release()  # a repair, and the checks in a bundle, would give way to it
    if begun:
        return {"progress": asdict(_go_on(begun, params, history))}
    _begin(params, history)
    try:
        return {"progress": asdict(_REMEDIES[remedy](params, history) or Progress())}
    except (GpuNodeError, OSError) as error:
        history.close(REFUSED, str(error))
        raise


def _begin(params: Params, history: History) -> None:
    history.begin(Try(**params["attempt"], time=int(time.time()), boot=system.identity().boot_id), params["window"])


def _bring_back(history: History) -> None:
    if history.stopped or history.unloaded:
        reset.up(history)


def _go_on(begun: Try, params: Params, history: History) -> Progress:
    if begun.remedy == "replace":
        _replace(params, history)
    elif begun.remedy == "reset":
        reset.up(history)
    elif begun.remedy == "reboot" and begun.boot != system.identity().boot_id:
        _forget_one_boot()
        settling.await_units()
        settling.reopen_gate()
    elif begun.remedy == "reboot":
        if time.time() > begun.time + params["reboot_timeout"]:
            _forget_one_boot()
            raise GpuNodeError(
                "A reboot was ordered, and never came. See `systemd-inhibit --list` and `journalctl --boot` on the "
                "node."
            )
        return Progress(rebooting=begun.boot)
    return Progress()


def _restart_plugin(params: Params, _: History) -> None:
    """The node's part of a repair that node_repair lacks."""
    if params["restart_plugin"]:
        try:
            for row in reversed(table.ROWS):
                row.pause()
        finally:
            settling.bring_back(None)


def _reset(params: Params, history: History) -> None:
    reset.run(history, history.tries[-1].gpus, params["stop_services"], _HOLDERS_SECONDS)


def _reboot(_: Params, history: History) -> Progress:
    if bootloader.upcoming():  # a kernel that an update has left waiting is no part of a remedy
        boot_choice.boot_once(kernels.running())
    try:
        if problem := next_boot.first_problem(next_boot.observe()[:1], state.libraries()):
            raise GpuNodeError(f"The node was not rebooted, because {problem}")
        systemd.reboot_soon(history.tries[-1].finding)
    except GpuNodeError:
        _forget_one_boot()
        raise
    return Progress(rebooting=history.tries[-1].boot)


def _forget_one_boot() -> None:
    if len(bootloader.upcoming()) > 1:
        boot_choice.forget_once()


def _replace(params: Params, history: History) -> None:
    replacement.ask(history.tries, params["cloud_condition"])
    history.close(ASKED)


def close(params: Params, history: History) -> dict[str, Any]:
    history.close(params["result"], params["error"])
    return {}


def note(params: Params, history: History) -> dict[str, Any]:
    """A drain after which the fault was gone. It is stored closed, since nothing is left to make."""
    _begin({**params, "attempt": {**params["attempt"], "result": HELPED}}, history)
    return {}


def withdraw(_: Params, __: History) -> dict[str, Any]:
    replacement.withdraw(OwnNode.connect())
    return {}


def finish(params: Params, history: History) -> dict[str, Any]:
    try:
        _bring_back(history)
    finally:
        maintenance.release()  # the watch gives way to it
    if params["is_fit"] and history.tries:
        for each in history.tries:
            each.result, each.is_past = each.result or HELPED, True
        history.save()
    return {}


_REMEDIES: dict[str, Callable[[Params, History], Progress | None]] = {
    "repair": _restart_plugin,
    "reset": _reset,
    "reboot": _reboot,
    "replace": _replace,
}
OPERATIONS: dict[str, Callable[[Params, History], dict[str, Any]]] = {
    "plan": plan,
    "examine": examine,
    "make": make,
    "close": close,
    "note": note,
    "withdraw": withdraw,
    "finish": finish,
}
