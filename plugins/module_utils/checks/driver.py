"""Checks from the PCI bus to a driver that answers."""

from __future__ import annotations

from dataclasses import replace

from ..driver import state, xid
from ..driver.kernel_modules import RIVALS
from ..driver.loading import PERSISTENCED, REQUIRED
from ..errors import GpuNodeError
from ..host.pci import Bus
from .findings import Finding, fail, ok, skipped, warn
from .node import Node

RUN_BOOTSTRAP = "Run gpunode.stack.bootstrap."


def count_gpus(bus: Bus, expected: int | None) -> Finding:
    evidence = ", ".join(map(str, bus.gpus)) or "no NVIDIA GPU"
    if bus.passed_through:
        evidence += f"; left to vfio-pci: {', '.join(map(str, bus.passed_through))}"
    least = 1 if expected is None else expected
    if len(bus.gpus) < least:
        return fail(
            evidence,
            cause=f"the PCI bus has {len(bus.gpus)} of {least} expected GPUs",
            fix="Power-cycle the node, and check the card's seating and power. "
            f"If a GPU was taken out on purpose, run bootstrap with gpunode_gpu_count={len(bus.gpus)}.",
        )
    return ok(evidence)


def gpus_present(node: Node) -> Finding:
    finding = count_gpus(node.bus, node.expected.gpu_count)
    if finding.status == "ok":
        return finding
    # Only the log knows the address of a GPU that is gone.
    lost = [event.line for event in xid.outstanding(node.kernel_log_if_any) if event.code == xid.OFF_THE_BUS]
    return replace(finding, evidence="; ".join([finding.evidence, *lost]))


def module_loaded(node: Node) -> Finding:
    taken = [gpu for gpu in node.bus.gpus if gpu.driver in (*RIVALS, "NovaCore")]
    if taken:
        return fail(
            ", ".join(f"{gpu.address} is bound to {gpu.driver}" for gpu in taken),
            cause=f"{taken[0].driver} holds a GPU, so the nvidia module cannot have it",
            fix="Run gpunode.stack.bootstrap. If it says that a reboot is due, drain and reboot the node.",
        )
    missing = [name for name in REQUIRED if name not in node.modules]
    if not missing:
        return ok(f"{node.loaded} on kernel {node.kernel}")
    cause = f"the {missing[0]} kernel module is not loaded"
    if node.on_disk is None:
        return fail(f"kernel {node.kernel} has no nvidia module", cause=f"{cause}, nor built", fix=RUN_BOOTSTRAP)
    if node.refusal:
        return fail(node.refusal.evidence, cause=f"{cause}: {node.refusal.cause}", fix=node.refusal.fix)
    return fail(
        f"{node.on_disk} is built for kernel {node.kernel}",
        cause=cause,
        fix="Run gpunode.stack.bootstrap, which loads it or says why the kernel refuses it.",
    )


def versions_agree(node: Node) -> Finding:
    loaded = node.loaded.version if node.loaded else "unknown"
    absent = [name for name in state.LIBRARIES if name not in node.libraries]
    if absent:
        return fail(f"`ldconfig -p` lacks {', '.join(absent)}", cause="a driver library is missing", fix=RUN_BOOTSTRAP)
    differing = [f"{name} is {version}" for name, version in node.libraries.items() if version != loaded]
    if differing:
        return fail(
            f"the loaded module is {loaded}, {', '.join(differing)}",
            cause="library and module versions differ",
            fix="Run gpunode.stack.upgrade, which drains the node and reloads the driver.",
        )
    if node.on_disk is None or node.on_disk.version != loaded:
        return warn(
            f"module and libraries are {loaded}, the module on disk is {node.on_disk or 'missing'}",
            cause="the next boot will not load the driver that runs now",
            fix=RUN_BOOTSTRAP,
        )
    return ok(f"module and libraries are {loaded}")


def driver_responds(node: Node) -> Finding:
    fix = "Look for NVRM lines in `dmesg`. Drain and reboot the node; if that does not help, suspect the card."
    try:
        working = node.working_gpus
    except GpuNodeError as error:
        return fail(str(error), cause="the driver does not answer nvidia-smi", fix=fix)
    lost = [str(gpu) for gpu in node.bus.gpus if gpu.address not in {found.address for found in working}]
    if lost:
        return fail(f"nvidia-smi does not list {', '.join(lost)}", cause="the driver cannot use every GPU", fix=fix)
    names = ", ".join(sorted({gpu.name for gpu in working}))
    return ok(f"{len(working)} x {names}, driver {working[0].driver or 'unknown'}" if working else "no GPU")


def persistence(node: Node) -> Finding:
    if node.is_active(PERSISTENCED):
        off = [gpu.address for gpu in node.working_gpus if gpu.persistent is False]
        if off and node.expected.persistenced:
            return warn(
                f"{PERSISTENCED} is active, but persistence is off on {', '.join(off)}",
                cause="idle GPUs are shut down, and each new pod waits for them to start",
                fix=f"Take --no-persistence-mode out of the unit with `systemctl edit --full {PERSISTENCED}`.",
            )
        return ok(f"{PERSISTENCED} is active")
    if not node.expected.persistenced:
        return skipped("nvidia-persistenced was not asked for")
    return warn(
        f"{PERSISTENCED} is not active",
        cause="idle GPUs are shut down, and each new pod waits for them to start",
        fix=f"See `journalctl -u {PERSISTENCED}`, then run gpunode.stack.bootstrap.",
    )


def device_files(node: Node) -> Finding:
    devices = node.devices
    if devices.missing:
        evidence = f"missing or outdated: {', '.join(devices.missing)}"
        return fail(evidence, cause="containers cannot be given the driver's device files", fix=RUN_BOOTSTRAP)
    if devices.unlinked:
        evidence = f"no /dev/char link for {', '.join(devices.unlinked)}"
        return warn(evidence, cause="running pods can lose their GPUs when systemd reloads", fix=RUN_BOOTSTRAP)
    return ok("each has its /dev/char link")
