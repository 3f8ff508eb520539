"""Checks that every GPU is on the bus and answers."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..._base.errors import GpuNodeError
from ..._base.findings import RUN_BOOTSTRAP, Finding, fail, ok
from ..._base.limits import RefusedInputError
from ..._gpu import smi, xid
from ..._gpu.pci import Bus
from ..machine import Machine
from . import rules

_UNMAPPED = rf"NVRM: BAR\d is \d+M @ 0x0 \(PCI:{xid.SLOT}"
_NOT_STARTED = rf"NVRM: GPU {xid.SLOT}\.\d: RmInitAdapter failed"
_MAKE_ROOM = (
    "Turn on decoding above 4G in the firmware, or give a virtual machine UEFI and more 64-bit MMIO space. "
    "If that is done, boot with pci=realloc, or with pci=realloc=off."
)


def count_gpus(bus: Bus, expected: int | None) -> Finding:
    evidence = ", ".join(map(str, bus.gpus)) or "no NVIDIA GPU"
    if bus.passed_through:
        evidence += f"; left to virtual machines: {', '.join(map(str, bus.passed_through))}"
    if bus.ignored:
        evidence += f"; kept from Kubernetes: {', '.join(map(str, bus.ignored))}"
    least = 1 if expected is None else expected
    if len(bus.gpus) < least:
        return fail(
            evidence,
            cause=f"the PCI bus has {len(bus.gpus)} of {least} expected GPUs",
            fix="Power-cycle the node, and check the card's seating and power. If a GPU was taken out on purpose, run "
            f"gpunode.stack.bootstrap with gpunode_gpu_count={len(bus.gpus)}.",
            remedy="reboot" if len(bus.gpus) + len(bus.passed_through) < least else "none",
        )
    return ok(evidence)


def recorded_count(bus: Bus, recorded: Mapping[str, Any]) -> int:
    """A card that was counted then, and is left out now, has not been lost."""
    newly = sum(not card.is_among(recorded.get("ignored_gpus", ())) for card in bus.ignored)
    return max(int(recorded.get("gpu_count", 0)) - newly, 0)


def shortfall(bus: Bus, expected: int) -> str:
    """Why a node that has lost a GPU is not changed, or nothing."""
    count = count_gpus(bus, expected)
    return f"Found {count.evidence}: {count.cause}. {removed_by(bus) or count.fix}" if count.status == "fail" else ""


def removed_by(bus: Bus) -> str:
    """The udev rules that explain why no GPU is on the bus. No power cycle would help against those."""
    from ..._gpu import obstacles  # not for a gate that passes

    return "" if bus.gpus else " ".join(map(str, obstacles.of_udev(())))


def gpus_present(machine: Machine) -> Finding:
    finding = count_gpus(machine.bus, machine.expected.gpu_count)
    if finding.status == "ok":
        return finding
    if rules_found := removed_by(machine.bus):
        return replace(finding, fix=rules_found, remedy="none")
    # Only the log knows the address of a GPU that is gone.
    lost = [event for event in xid.outstanding(machine.kernel_log_if_any) if event.code == xid.OFF_THE_BUS]
    evidence = "; ".join([finding.evidence, *(event.line for event in lost)])
    return replace(finding, evidence=evidence, gpus=[f"{event.slot}.0" for event in lost])


def driver_responds(machine: Machine) -> Finding:
    fix = "Look for NVRM lines in `dmesg`. Drain and reboot the node; if that does not help, suspect the card."
    try:
        working = machine.working_gpus
    except RefusedInputError:  # it did answer
        raise
    except smi.NotStartedError as error:
        return fail(str(error), cause="nvidia-smi cannot be started", fix=RUN_BOOTSTRAP)
    except GpuNodeError as error:
        return fail(str(error), cause="the driver does not answer nvidia-smi", fix=fix, remedy="reboot")
    lost = [gpu for gpu in machine.bus.gpus if gpu.address not in {found.address for found in working}]
    if lost:
        evidence, gpus = f"nvidia-smi does not list {', '.join(map(str, lost))}", [gpu.address for gpu in lost]
        unmapped = _logged(machine, _UNMAPPED, [gpu.address for gpu in lost if not gpu.driver])
        if len(unmapped) == len(gpus):  # each boot would end the same, and the cards are sound
            cause = "the firmware has left GPUs no room in the address space"
            return fail("; ".join([evidence, *unmapped]), cause=cause, fix=_MAKE_ROOM, gpus=gpus)
        evidence = "; ".join([evidence, *unmapped, *_logged(machine, _NOT_STARTED, gpus)])
        return fail(evidence, cause="the driver cannot use every GPU", fix=fix, gpus=gpus, remedy="reboot")
    return rules.answers(working)


def _logged(machine: Machine, pattern: str, addresses: Sequence[str]) -> list[str]:
    """The kernel's last such line about each of these GPUs."""
    matches = (re.match(pattern, line.strip()) for line in machine.kernel_log_if_any)
    lines = {xid.slot_of(found[1]): found.string for found in matches if found}
    return [lines[slot] for slot in map(xid.slot_of, addresses) if slot in lines]
