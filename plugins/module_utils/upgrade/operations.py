"""What the controller can ask of a node. One operation runs at a time, and outlives the controller that began it."""

from __future__ import annotations

import fcntl
import os
import signal
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ..checks import installed
from ..errors import GpuNodeError
from ..host import boot_choice, locks, maintenance
from ..packages import store
from ..packages.manager import Build
from ..packages.node import Node
from . import journal as journals
from . import prebuild, request, settling, staging, survey, switch
from .journal import DONE, REVERTING, Journal
from .outage import Outage
from .replies import Progress

Params = Mapping[str, Any]
_LOCK = Path("/run/gpunode-upgrade.lock")


def plan(params: Params, stack: ExitStack) -> dict[str, Any]:
    if _LOCK.exists():
        _take_turn(params, stack)
    found = survey.look(params["request"], params["gpu_count"], stack).survey
    return {"survey": asdict(replace(found, versions=installed.versions(found.node["runtime"] or "containerd")))}


def stage(params: Params, stack: ExitStack) -> dict[str, Any]:
    _take_turn(params, stack)
    found = survey.look(params["request"], params["gpu_count"], stack)
    if found.journal and found.resolved:
        staging.stage(found.journal, found.resolved)
    return {"survey": asdict(found.survey)}


def advance(params: Params, stack: ExitStack) -> dict[str, Any]:
    journal = _claim(params, stack)
    if journal is None or journal.phase == DONE or not _is_for(journal, params):
        raise GpuNodeError("Another run has replaced what was staged on this node, so nothing was changed. Run again.")
    journal.request = request.storable(params["request"])  # the way there may differ from the last run's
    return _switch(journal, params)


def revert(params: Params, stack: ExitStack) -> dict[str, Any]:
    journal = _claim(params, stack)
    if journal is None or not journal.is_under_way:
        return {"progress": asdict(Progress())}
    _call_off_trial(journal)
    switch.turn_back(journal, params["cause"])
    return _switch(journal, params)


def finish(params: Params, stack: ExitStack) -> dict[str, Any]:
    """`ending`: `kept` after a validation that passed, `open` to go on in a later run, or `dropped`."""
    journal = _claim(params, stack)
    under_way = journal if journal and journal.is_under_way else None
    settling.bring_back(under_way)
    if under_way and params["ending"] == "kept":
        _keep(under_way, stack)
    elif under_way and params["ending"] == "dropped":
        _call_off_trial(under_way)
        prebuild.discard()
        journals.PATH.unlink()
    elif under_way:
        under_way.reboots = {}  # the operator may mend what a reboot did not
        under_way.save()
    maintenance.release(params["holder"])
    return {}


def _call_off_trial(journal: Journal) -> None:
    if "kernel" in journal.changes:
        boot_choice.forget_once()


def _keep(journal: Journal, stack: ExitStack) -> None:
    if journal.changes.keys() & {"driver", "options"}:
        settling.renew_for_boot(journal)
    if "kernel" in journal.changes or ("default_kernel" in journal.changes and journal.phase != REVERTING):
        boot_choice.make_default(journal.goal.kernel)
    prebuild.discard()
    if journal.phase == REVERTING:
        journals.PATH.unlink()
        return
    journal.phase = DONE
    journal.save()
    node = Node(journal.request["driver"], stack)
    # An archive drops a package once it has a newer one, so those that are installed may be the last copies.
    held = [Build(name, package.version) for name, package in node.installed.items() if package.held]
    store.keep_only([*held, *store.incoming(journal.packages + store.undoing(journal.packages))], node.database)


def _is_for(journal: Journal, params: Params) -> bool:
    return request.target(journal.request) == request.target(params["request"])


def _switch(journal: Journal, params: Params) -> dict[str, Any]:
    return {"progress": asdict(switch.Switch(journal, Outage.of(params["outage"]), params["patience"]).run())}


def _claim(params: Params, stack: ExitStack) -> Journal | None:
    _take_turn(params, stack)
    # A holder is named ROLLOUT/RUN. A rollout gives a node's slot to one run at a time, so an earlier one has ended.
    other = maintenance.holder() or ""
    is_dead = other.rpartition("/")[0] == params["holder"].rpartition("/")[0]
    maintenance.take(params["holder"], params["duration"], from_holder=other if is_dead else None)
    return journals.read()


def _take_turn(params: Params, stack: ExitStack) -> None:
    # Without pipelining, the end of the SSH session would hang up on a package transaction.
    signal.signal(signal.SIGHUP, lambda *_: None)
    handle = os.open(_LOCK, os.O_CREAT | os.O_RDWR, 0o600)
    stack.callback(os.close, handle)
    timeout = params["request"]["driver"]["timeout"]
    if not locks.acquire(fcntl.flock, handle, timeout=timeout, interval=0.5):
        raise GpuNodeError(
            f"A step of an earlier upgrade is still running on this node after {timeout} s, and two would break its "
            f"packages. `fuser {_LOCK}` names it. Run again once it has ended."
        )


OPERATIONS: dict[str, Callable[[Params, ExitStack], dict[str, Any]]] = {
    "plan": plan,
    "stage": stage,
    "switch": advance,
    "revert": revert,
    "finish": finish,
}
