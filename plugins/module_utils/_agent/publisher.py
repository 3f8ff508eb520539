"""Tell the cluster the node's verdict: the GPUHealthy condition, the gate's cordon, and the rows' labels."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from .._base.errors import GpuNodeError
from .._base.files import read_text, write_atomically
from .._components.component import Facts
from .._host import boot_unit, locks
from .._kubelet import cordon, kubelet, rejected_pods
from .._kubelet.node_events import timestamp
from .._kubelet.own_node import OwnNode, condition_of
from .._stack import maintenance
from . import facts, labelling, metrics, rechecks, reports, standing, untainting
from .reports import Report
from .settings import Settings

CONDITION = "GPUHealthy"
OWNER = "gate"
# Holds the UID of the Node that we have cordoned in this boot. If an operator lifts that cordon, it stays lifted.
_CORDONED = reports.DIRECTORY / "cordoned"
_PATIENCE = 900  # then systemd starts the unit again
_LONGEST_PAUSE = 30
_LONGEST_MESSAGE = 1000
_CONSEQUENCES = {
    "quarantine": "The boot gate keeps GPU work off the node",
    "block_kubelet": "The boot gate keeps the kubelet down",
    "warn": "The boot gate has let the kubelet start",
}
_WAITING = "The boot gate delays the kubelet"


def run(settings: Settings) -> bool:
    """After the gate, and after each run of the watch."""

    def attempt() -> None:
        if _write_metrics(settings):
            own = OwnNode.connect()
            with _in_turn():
                gate, report = reports.load(reports.GATE), standing.verdict()
                if report:
                    publish(own, report, quarantined=bool(gate and gate.failures and gate.policy != "warn"))
            _follow_up(own, settings)
            labelling.gather_first()
            labelling.publish(own)
            untainting.lift_if_fit(own, settings)

    return _persist(attempt)


def announce(settings: Settings) -> None:
    """All but the cordon, in one try. A cordon takes the gate's final word."""
    if _write_metrics(settings) and kubelet.kubeconfig():
        _set_condition(OwnNode.connect())


def keep_announcing(settings: Settings) -> bool:
    """While the gate delays the kubelet, which can be before the network is up."""
    return _persist(partial(announce, settings))


def _persist(attempt: Callable[[], None]) -> bool:
    deadline, pause, complaint = time.monotonic() + _PATIENCE, 2, ""
    while True:
        try:
            attempt()
            return True
        except (GpuNodeError, OSError) as error:
            if str(error) != complaint:
                print(f"Trying again until this passes: {error}", flush=True)
            complaint = str(error)
        if time.monotonic() + pause > deadline:
            return False
        time.sleep(pause)
        pause = min(pause * 2, _LONGEST_PAUSE)


def _in_turn() -> contextlib.AbstractContextManager[None]:
    """Each reads the verdict only once it is its turn, so that an old one never overwrites a new one."""
    return locks.editing(reports.DIRECTORY)


def _write_metrics(settings: Settings) -> bool:
    """False if there is no verdict yet."""
    with _in_turn():
        report = standing.verdict()
        try:
            if report:
                metrics.write(settings, report)
        except OSError as error:
            print(f"The metrics were not written: {error}", file=sys.stderr, flush=True)
    return report is not None


def _set_condition(own: OwnNode) -> None:
    with _in_turn():
        report = standing.verdict()
        if report:
            is_waiting = bool(report.policy and report.failures) and boot_unit.is_starting(reports.GATE_UNIT)
            node = own.get()
            own.patch_condition(condition(report, node, gate_is_waiting=is_waiting))
            own.patch(facts.label_patch(node, facts.load()))


def _follow_up(own: OwnNode, settings: Settings) -> None:
    if settings.clear_rejected_pods:
        try:
            rejected_pods.clear(own)
        except GpuNodeError as error:  # the verdict is out, and is not to be sent over and over for this
            print(error, flush=True)
    if rechecks.drop_ended(own):
        _write_metrics(settings)
        _set_condition(own)


def publish(own: OwnNode, report: Report, *, quarantined: bool) -> None:
    node = own.get()
    try:
        if quarantined:
            _cordon(own, node, report.policy)
        else:
            _uncordon(own, node)
    finally:
        own.patch_condition(condition(report, node))
    own.patch(facts.label_patch(node, facts.load()))


def _cordon(own: OwnNode, node: Mapping[str, Any], policy: str) -> None:
    uid, is_anothers = node["metadata"]["uid"], cordon.is_cordoned(node) and cordon.owner(node) != OWNER
    if read_text(_CORDONED) != uid and not is_anothers:
        patch_for = cordon.bare_cordon_patch if policy == "block_kubelet" else cordon.cordon_patch
        own.patch(patch_for(node, OWNER))
        write_atomically(_CORDONED, uid.encode())


def _uncordon(own: OwnNode, node: Mapping[str, Any]) -> None:
    patch, holder = cordon.uncordon_patch(node, OWNER), maintenance.holder()
    if patch and holder:
        raise GpuNodeError(f"The gate's cordon stays while {holder} is working on the node.")
    own.patch(patch)


def condition(report: Report, node: Mapping[str, Any], *, gate_is_waiting: bool = False) -> dict[str, str]:
    status = {True: "True", False: "False", None: "Unknown"}[report.fit]
    message = f"The node is {report.summary}" if report.fit is not None else f"The checks {report.summary}"
    reason = "ChecksPassed"
    if report.cause:
        reason = "".join(word.title() for word in report.cause.id.replace("_", ".").split(".")) + "Failed"
        consequence = _WAITING if gate_is_waiting else _CONSEQUENCES.get(report.policy)
        message = f"{consequence}. {message}" if consequence else message
    now = timestamp(report.time)
    before = condition_of(node, CONDITION)
    return {
        "type": CONDITION,
        "status": status,
        "reason": reason,
        "message": message[:_LONGEST_MESSAGE],
        "lastHeartbeatTime": now,
        "lastTransitionTime": (before.get("status") == status and before.get("lastTransitionTime")) or now,
    }


def withdraw(own: OwnNode, *, keep_condition: bool, keep_cordon: bool = False) -> None:
    node = own.get()
    if not keep_cordon:
        own.patch(cordon.uncordon_patch(node, OWNER))
    if condition_of(node, CONDITION) and not keep_condition:
        own.patch_condition({"type": CONDITION, "$patch": "delete"})
    if not keep_condition:
        own.patch(facts.label_patch(node, Facts()))
