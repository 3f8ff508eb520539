"""The `nvidia.com/` labels. Whoever runs the checks stores them, and they stay as they are while nothing is known."""

from __future__ import annotations

import contextlib
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._base import findings, records
from .._base.errors import GpuNodeError
from .._base.files import write_atomically
from .._components.labels import wish
from .._gpu import state
from .._host import locks, systemd
from .._kubelet import kubelet, node_labels, startup_taint
from .._kubelet.api import RefusedError
from .._kubelet.own_node import OwnNode
from .._stack import guard, maintenance
from . import examination, reports

if TYPE_CHECKING:
    from .._components.machine import Machine

_FIRST_LOOK = 90


def gather(machine: Machine) -> dict[str, str]:
    from .._components.labels import discovery  # not for the publisher, if they are stored

    _path().unlink(missing_ok=True)
    wanted = wish.read()
    if wanted is None:
        return {}
    labels = discovery.labels(machine.working_gpus, wanted)
    write_atomically(_path(), records.as_text({"labels": labels}).encode())
    return labels


def gather_if_heard(machine: Machine) -> None:
    if machine.has_heard_the_driver:
        with contextlib.suppress(GpuNodeError, OSError):  # a validation says why
            gather(machine)


def gather_first() -> None:
    """After a boot. The gate does not, since the kubelet waits for it, and the watch's first run is minutes away."""
    if _path().exists() or reports.WATCH.exists() or not wish.PATH.exists() or locks.UNFIT.exists():
        return
    if not state.loaded():  # nvidia-smi would load it
        return

    def look(machine: Machine) -> findings.Finding:
        return findings.ok(f"{len(gather(machine))} labels")

    subject = partial(examination.this_node, patience=0, with_runtime=False)
    with contextlib.suppress(locks.BusyError), examination.turn(_FIRST_LOOK):
        examination.examine(
            [findings.Check("labels", look)], subject, _FIRST_LOOK, give_way=lambda: bool(guard.other())
        )


def publish(own: OwnNode) -> None:
    """Not during a job, which may have paused one of them. Its validation sees to them."""
    if maintenance.holder():
        return
    try:
        # In turn, so that old ones never overwrite those of a validation.
        with locks.editing(reports.DIRECTORY):
            labels = records.read_unless_damaged(_path(), lambda it: dict(it["labels"]), so="the labels are unknown")
            wanted = labels if wish.PATH.exists() else {}
            if wanted is not None:
                own.change(partial(node_labels.patch, wanted=wanted), own.get())
    except RefusedError as error:
        if error.status not in (403, 422):  # another try would not help
            raise
        print(f"The Node's labels were not set: {error}", flush=True)


def after_validation(machine: Machine) -> dict[str, Any]:
    """For the controller: the `labels` if they are known, any `problem` with setting them, and what the Node has."""
    told: dict[str, Any] = {"labels": None}
    if not systemd.is_booted():
        return told
    try:
        if machine.has_heard_the_driver or not wish.PATH.exists():
            told["labels"] = gather(machine)
        if told["labels"] is not None and (kubelet.kubeconfig() or machine.kubelet.joined):
            own = OwnNode.connect()
            with locks.editing(reports.DIRECTORY):
                node = own.get()
                told["is_tainted"] = startup_taint.is_on(node)
                told["contradictions"] = node_labels.contradictions(node, told["labels"])
                own.change(partial(node_labels.patch, wanted=told["labels"]), node)
    except (GpuNodeError, OSError) as error:
        told["problem"] = str(error) if wish.PATH.exists() and machine.kubelet.running else ""
    return told


def _path() -> Path:
    return reports.DIRECTORY / "labels.json"
