"""The GPUs' MIG layout, and the check that they have it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ..._base import waiting
from ..._base.errors import GpuNodeError
from ..._base.findings import Check, Finding, fail, ok, warn
from ..._base.plan import Plan
from ..._gpu import mig_declaration, mig_state, smi
from ..._gpu.mig_declaration import Counts, describe
from ..._gpu.mig_state import Partitioning
from ..._kubelet import kubelet, pod_resources
from ..component import Component, Remedy, Walk, Wanted
from ..departure import Departure, Removal
from ..machine import Machine
from . import mig


def layout_in_place(machine: Machine, *, before_pods: bool = False) -> Finding:
    layout, asked_again = machine.mig_layout, False

    def look() -> tuple[Finding, bool]:
        nonlocal asked_again
        restoring = bool(layout) and machine.is_starting(mig.UNIT.name)
        # The GPUs were listed before the unit was asked about, and it may have ended in between.
        gpus, asked_again = machine.look_again() if asked_again or layout else machine.working_gpus, True
        seen = [machine.partitioning(gpu) for gpu in gpus]
        wanted = mig_declaration.resolve(layout, gpus)
        # Someone else's MIG manager may be at work on a GPU that we do not manage.
        unmanaged = any(_is_empty(now) and now.gpu.uuid not in wanted for now in seen)
        return judge_layout(seen, wanted, before_pods=before_pods), restoring or unmanaged

    return waiting.poll(
        look, lambda seen: seen[0].status != "fail" or not seen[1], timeout=machine.expected.timeout, interval=2
    )[0]


def _is_empty(now: Partitioning) -> bool:
    return bool(now.gpu.mig) and not any(instance.computes for instance in now.instances)


def judge_layout(seen: Sequence[Partitioning], wanted: Mapping[str, Counts], *, before_pods: bool = False) -> Finding:
    def listed(found: Sequence[Partitioning]) -> str:
        return "; ".join(
            f"GPU {now.gpu.address} has {now}"
            + (f" (declared: {describe(wanted[now.gpu.uuid])})" if now.gpu.uuid in wanted else "")
            for now in found
        )

    differing = [now for now in seen if now.gpu.uuid in wanted and not now.has(wanted[now.gpu.uuid])]
    awaiting = [now for now in differing if now.awaits_reset(wanted[now.gpu.uuid])]
    empty, pending = list(filter(_is_empty, seen)), [now for now in seen if now.is_pending]
    if awaiting:
        return fail(listed(awaiting), cause="the MIG mode waits for a GPU reset", fix="Drain and reboot the node.")
    excused = before_pods and all(now.gpu.uuid not in wanted for now in empty)
    if empty and not (excused and differing):
        return (warn if excused else fail)(
            listed(empty),
            cause="MIG is on with no instances, so nothing can run on the GPU",
            fix="Set nvidia_driver_mig_layout, with `profiles: {}` for MIG off, and run gpunode.stack.bootstrap.",
        )
    if differing:
        return fail(
            listed(differing),
            cause="the MIG layout differs from the declared one",
            fix=f"See `journalctl -u {mig.UNIT.name}`. Drain the node and run gpunode.stack.bootstrap with "
            "nvidia_driver_mig_repartition=true.",
        )
    if pending:
        return warn(
            listed(pending),
            cause="a MIG mode is pending, and the next reboot changes the node's devices",
            fix="Declare the layout in nvidia_driver_mig_layout, and run gpunode.stack.bootstrap.",
        )
    if not any(now.gpu.mig for now in seen):
        return ok("MIG is off")
    return ok("; ".join(f"{count} GPUs with {text}" for text, count in Counter(map(str, seen)).items()))


class Mig(Component):
    name = "mig"
    boot_unit = mig.UNIT
    checks = (
        Check(
            "driver.mig",
            layout_in_place,
            ("driver.responds",),
            at_gate=True,
            before_pods=partial(layout_in_place, before_pods=True),
        ),
    )

    def options(self) -> dict[str, Any]:
        return mig_declaration.OPTIONS

    def plan(self, walk: Walk, wanted: Wanted) -> Plan:
        layout = mig_declaration.parse(wanted["layout"] or []) if wanted["state"] == "present" else ()
        seen, agent = mig.observe(layout, live=wanted["live"] and not walk.awaits_reboot), kubelet.observe()
        plugins = mig_state.device_plugins() if seen.due else []
        offered = bool(seen.due) and agent.joined and (bool(plugins) or _offers_gpus(agent))
        plan = mig.plan(seen, layout, mig.Consent(wanted["repartition"], agent.joined, offered), walk.refresh)
        if not plugins:
            return plan
        # Nothing is applied. The controller takes the plugin away, and calls again.
        return Plan(facts={"withheld": plan.result(), "plugins": plugins, "identity": kubelet.identity(agent)})

    def up(self, machine: Machine) -> list[Remedy]:
        # Their device files come into being only when something asks for them.
        remedy = Remedy(
            "make the declared MIG instances", _lacks_mig, _remake_mig, changes_devices=True, needs_refresh=True
        )
        return [remedy] if mig.UNIT.observe().enabled else []

    def remove(self, departure: Departure) -> Removal:
        seen = mig.observe((), live=departure.options["live"])
        if seen.due and not departure.is_dry:
            departure.require_no_plugin()
        undoing = mig.plan(seen, (), mig.Consent(given=True), Walk(departure.rows, departure.stack).refresh)

        def note() -> str:
            return f"A reboot is due: {undoing.facts['reboot_reason']}." if undoing.facts["reboot_required"] else ""

        return Removal(down=undoing.steps, note=note, facts={"plugins": mig_state.device_plugins() if seen.due else []})


def _offers_gpus(agent: kubelet.Kubelet) -> bool:
    try:
        return bool(pod_resources.allocatable_devices(Path(agent.root_dir)))
    except GpuNodeError:
        return True  # a kubelet that is down may have pods that will want their GPUs back


def _lacks_mig() -> bool:
    """A GPU that has other instances would lose them, and that takes consent."""
    gpus = smi.gpus()
    wanted = mig_declaration.resolve_present(mig_declaration.read(), gpus)
    seen = [mig_state.observe(gpu) for gpu in gpus if wanted.get(gpu.uuid)]
    return any(not now.instances and not now.is_pending for now in seen)


def _remake_mig() -> None:
    failure = mig.UNIT.run()
    if failure:
        raise GpuNodeError(
            f"{mig.UNIT.name} could not make the declared MIG instances: {failure}\nSee `journalctl -u "
            f"{mig.UNIT.name}`."
        )
