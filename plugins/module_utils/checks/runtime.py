"""Checks from the container runtime to the kubelet."""

from __future__ import annotations

from dataclasses import replace

from ..errors import GpuNodeError
from ..host import waiting
from ..runtime import pod_resources
from . import mig
from .driver import RUN_BOOTSTRAP
from .findings import Finding, fail, ok, skipped, warn
from .node import Node

NOT_JOINED = "the node has not joined a cluster"
KUBELET_DOWN = "the kubelet does not answer"


def runtime_live(node: Node) -> Finding:
    name, kind = node.expected.runtime_handler, node.expected.runtime
    try:
        handlers = node.runtime.handlers
    except GpuNodeError as error:
        return fail(str(error), cause=f"{kind} does not answer", fix=f"Start {kind}, then validate again.")
    if not name:
        if node.runtime.cdi_enabled:
            return ok(f"{kind} injects CDI devices")
        return fail("no handler is recorded", cause=f"CDI is off in the running {kind}", fix=RUN_BOOTSTRAP)
    if name not in handlers:
        return fail(
            f"its runtimes are: {', '.join(sorted(handlers))}",
            cause=f"the {name} runtime is missing from the running {kind}",
            fix=f"Run gpunode.stack.bootstrap, which adds it and has {kind} load it.",
        )
    binary = handlers[name].binary
    if not binary or not node.can_run(binary):
        return fail(
            f"{name} runs {binary or 'plain runc'}",
            cause=f"the {name} runtime has no NVIDIA program to run",
            fix=RUN_BOOTSTRAP,
        )
    return ok(f"{name} runs {binary}")


def cgroup_drivers(node: Node) -> Finding:
    runtime = node.runtime
    name = node.expected.runtime_handler or runtime.default_handler
    drivers = {
        handler: "systemd" if runtime.handlers[handler].systemd_cgroup else "cgroupfs"
        for handler in (name, runtime.default_handler)
        if handler in runtime.handlers
    }
    if node.kubelet.cgroup_driver:
        drivers["the kubelet"] = node.kubelet.cgroup_driver
    evidence = ", ".join(f"{part} has {driver}" for part, driver in drivers.items())
    if len(set(drivers.values())) == 1:
        return ok(evidence)
    # A recent kubelet takes its driver from the default runtime, so one disagreement alone may be harmless.
    alone = list(drivers.values()).count(drivers[name]) == 1
    return (fail if alone else warn)(
        evidence,
        cause="the cgroup drivers differ, which gets pods killed again and again",
        fix="Make containerd's SystemdCgroup, or CRI-O's cgroup_manager, agree with the kubelet's cgroupDriver.",
    )


def plugin_registered(node: Node) -> Finding:
    if not node.kubelet.joined:
        return skipped(NOT_JOINED)
    if not node.expected.device_plugin:
        return skipped("the device plugin is still to be deployed")
    gpus = node.working_gpus
    has_mig = any(gpu.mig for gpu in gpus)
    wanted = mig.usable_devices(gpus) if has_mig else len(node.bus.gpus)
    fix = "Run gpunode.stack.bootstrap with cluster credentials, and read the log of the plugin's pod."
    if has_mig:
        fix += " The MIG strategy single needs one profile on all GPUs; anything else needs mixed."

    def look() -> Finding:
        try:
            devices = node.offered_gpus()
        except GpuNodeError as error:
            return fail(str(error), cause=KUBELET_DOWN, fix="See `journalctl -u kubelet`.")
        ids, offered = [device for listed in devices.values() for device in listed], pod_resources.counts(devices)
        existing = node.uuids if any(device.startswith("MIG-") for device in ids) else ()
        wrong = mig.judge_offer(ids, gpus, existing)
        if wrong:
            return wrong
        if len(mig.distinct(ids)) >= wanted:
            return ok(f"the kubelet has {describe_resources(offered)}")
        shared = f" that share {len(mig.distinct(ids))}" if len(mig.distinct(ids)) < len(ids) else ""
        return fail(
            f"after {node.expected.timeout:g} s the kubelet has {describe_resources(offered)}{shared}, "
            f"for {wanted} {'GPUs and MIG devices' if has_mig else 'GPUs'}",
            cause="the device plugin offers too few GPUs" if offered else "the device plugin is not registered",
            fix=fix,
        )

    found = waiting.poll(look, lambda finding: finding.status == "ok", timeout=node.expected.timeout, interval=2)
    pauses = node.static_plugin_paused_by() if found.status == "fail" else []
    return replace(found, evidence="; ".join([found.evidence, *(f"its static pod is paused by {by}" for by in pauses)]))


def describe_resources(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items()) or "no healthy NVIDIA device"
