"""containerd or CRI-O. The controller edits their configs."""

from __future__ import annotations

from ..._base.errors import GpuNodeError
from ..._base.findings import RUN_BOOTSTRAP, Check, Finding, fail, ok, warn
from ..component import Component, Facts
from ..departure import STATE, Departure, Removal, removing
from ..machine import Machine


def runtime_live(machine: Machine) -> Finding:
    from ..._runtimes import cri  # the gate imports this row, and does not run this check

    name, kind = machine.expected.runtime_handler, machine.expected.runtime
    try:
        handlers = machine.runtime.handlers
    except GpuNodeError as error:
        return fail(
            str(error),
            cause=f"{kind} does not answer",
            fix=f"Start {kind}, and see its journal if it does not stay up. Then run gpunode.stack.validate again.",
        )
    if not name:
        if machine.runtime.cdi_enabled:
            return ok(f"{kind} injects CDI devices")
        return fail("no handler is recorded", cause=f"CDI is off in the running {kind}", fix=RUN_BOOTSTRAP)
    if name not in handlers:
        return fail(
            f"its runtimes are: {', '.join(sorted(handlers))}",
            cause=f"the {name} runtime is missing from the running {kind}",
            fix=f"Run gpunode.stack.bootstrap, which adds it and has {kind} load it.",
        )
    binary = handlers[name].binary
    if not binary or not machine.can_run(binary):
        return fail(
            f"{name} runs {binary or 'plain runc'}",
            cause=f"the {name} runtime has no NVIDIA program to run",
            fix=RUN_BOOTSTRAP,
        )
    dropped = machine.runtime.dropped_shim(name)
    if dropped and not machine.can_run(cri.shim_program(dropped)):
        cause = f"the {name} runtime needs a shim that containerd 2 no longer has"
        return fail(f"{name} has the runtime_type {dropped}", cause=cause, fix=RUN_BOOTSTRAP)
    return ok(f"{name} runs {binary}")


def cgroup_drivers(machine: Machine) -> Finding:
    runtime = machine.runtime
    name = machine.expected.runtime_handler or runtime.default_handler
    drivers = {
        handler: "systemd" if runtime.handlers[handler].systemd_cgroup else "cgroupfs"
        for handler in (name, runtime.default_handler)
        if handler in runtime.handlers
    }
    if machine.kubelet.cgroup_driver:
        drivers["the kubelet"] = machine.kubelet.cgroup_driver
    evidence = ", ".join(f"{part} has {driver}" for part, driver in drivers.items())
    if len(set(drivers.values())) == 1:
        return ok(evidence)
    # A recent kubelet takes its driver from the default runtime, so one disagreement alone may be harmless.
    alone = list(drivers.values()).count(drivers[name]) == 1
    return (fail if alone else warn)(
        evidence,
        cause="the cgroup drivers differ, which gets pods killed again and again",
        fix="Make containerd's SystemdCgroup, or CRI-O's cgroup_manager, agree with the kubelet's cgroupDriver. Drain "
        "the node first.",
    )


class Runtime(Component):
    name = "runtime"
    # Not at the gate: k3s has its runtime inside the kubelet.
    checks = (
        Check("runtime.live", runtime_live),
        Check("runtime.cgroups", cgroup_drivers, ("runtime.live",)),
    )

    def facts(self, machine: Machine) -> Facts:
        version = machine.runtime_version
        return Facts(versions={"runtime": version and f"{machine.expected.runtime} {version}"})

    def remove(self, departure: Departure) -> Removal:
        """These hold copies of configs, and outlive an edit that no restart has followed."""
        return Removal(afterwards=removing(sorted(STATE.glob("runtime/*.rollback.json"))))
