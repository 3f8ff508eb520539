"""The kernel modules: ours loaded, at the version of their libraries, and their rivals kept out."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ..._base.findings import RUN_BOOTSTRAP, Check, Finding, fail, ok, warn
from ..._base.plan import Plan, Step
from ..._gpu import driver_users, state
from ..._gpu.driver_users import REQUIRED, RIVALS
from ..component import Component, Remedy, Walk, Wanted, daemons_of
from ..departure import Departure, Removal
from ..machine import Machine


def module_loaded(machine: Machine) -> Finding:
    taken = [gpu for gpu in machine.bus.gpus if gpu.driver in (*RIVALS, "NovaCore")]
    if taken:
        return fail(
            ", ".join(f"{gpu.address} is bound to {gpu.driver}" for gpu in taken),
            cause=f"{taken[0].driver} has taken a GPU, so the nvidia module cannot have it",
            fix="Run gpunode.stack.bootstrap. If it says that a reboot is due, drain and reboot the node.",
        )
    missing = [name for name in REQUIRED if name not in machine.modules]
    if not missing:
        return ok(f"{machine.loaded} on kernel {machine.kernel}")
    cause = f"the {missing[0]} kernel module is not loaded"
    for obstacle in machine.obstacles:  # first, since an alias also hides the module from modinfo
        return fail(f"{obstacle.evidence}, so {obstacle.harm}", cause=cause, fix=obstacle.fix)
    if machine.on_disk is None:
        return fail(f"kernel {machine.kernel} has no nvidia module", cause=f"{cause}, nor built", fix=RUN_BOOTSTRAP)
    if machine.refusal:
        return fail(machine.refusal.evidence, cause=f"{cause}: {machine.refusal.cause}", fix=machine.refusal.fix)
    return fail(
        f"{machine.on_disk} is built for kernel {machine.kernel}",
        cause=cause,
        fix="Run gpunode.stack.bootstrap, which loads it or says why the kernel refuses it.",
    )


def versions_agree(machine: Machine) -> Finding:
    loaded = machine.loaded.version if machine.loaded else "unknown"
    absent = [name for name in state.LIBRARIES if name not in machine.libraries]
    if absent:
        return fail(f"`ldconfig -p` lacks {', '.join(absent)}", cause="a driver library is missing", fix=RUN_BOOTSTRAP)
    differing = [f"{name} is {version}" for name, version in machine.libraries.items() if version != loaded]
    if differing:
        return fail(
            f"the loaded module is {loaded}, {', '.join(differing)}",
            cause="library and module versions differ",
            fix="Run gpunode.stack.upgrade, which drains the node and reloads the driver.",
        )
    if machine.on_disk is None or machine.on_disk.version != loaded:
        return warn(
            f"module and libraries are {loaded}, the module on disk is {machine.on_disk or 'missing'}",
            cause="the next boot will not load the driver that runs now",
            fix=RUN_BOOTSTRAP,
        )
    return ok(f"module and libraries are {loaded}")


class Modules(Component):
    name = "modules"
    checks = (
        # nvidia-smi loads the module if it can, so it must not run before these two have passed.
        Check("driver.loaded", module_loaded, ("gpu.present",), at_gate=True),
        Check("driver.versions", versions_agree, ("driver.loaded",), at_gate=True),
    )

    def options(self) -> dict[str, Any]:
        return {
            "state": {"type": "str", "choices": ["present", "unloaded"], "default": "present"},
            "load": {"type": "bool", "default": True},
            "replace_loaded": {"type": "bool", "default": False},
            "options": {"type": "dict"},
            "peermem": {"type": "bool"},
            "managed": {"type": "bool", "default": True},
        }

    def plan(self, walk: Walk, wanted: Wanted) -> Plan:
        from . import kernel_modules, module_options

        if wanted["state"] == "unloaded":
            return kernel_modules.plan_unloading(walk.daemons)
        # What loading takes depends on packages that are not there yet.
        load = wanted["load"] and not (walk.is_forecast and walk.is_pending("driver"))
        options = None if wanted["options"] is None else module_options.parse(wanted["options"])
        goal = kernel_modules.Wanted(
            load, wanted["replace_loaded"], wanted["managed"], options, wanted["peermem"], walk.daemons
        )
        flavour = walk.foresee("driver").get("flavour", "")
        warnings = kernel_modules.review(goal, flavour, driver_changes=walk.is_pending("driver"))
        plan = kernel_modules.plan(kernel_modules.observe(goal), goal)
        return replace(plan, warnings=[*warnings, *plan.warnings])

    def rollback_files(self) -> list[Path]:
        from . import kernel_modules, module_options

        return [module_options.PATH, module_options.FORMER_PATH, kernel_modules.PEERMEM_LIST]

    def up(self, machine: Machine) -> list[Remedy]:
        from . import loading

        return [
            Remedy(f"load {name}", partial(_is_missing, name), partial(loading.load, name), changes_devices=True)
            for name in REQUIRED
            if name not in machine.modules
        ]

    def remove(self, departure: Departure) -> Removal:
        from . import kernel_modules, loading

        is_loaded = departure.is_live and departure.goes("driver") and "nvidia" in state.loaded_modules()
        # A console uses nvidia_drm from every boot on, so refusing would never end.
        users = driver_users.module_users() if is_loaded else []
        unload = Step("unload the driver", partial(loading.down, daemons_of(departure.rows)))
        return Removal(
            down=[unload] if is_loaded and not users else [],
            afterwards=kernel_modules.removal_steps(),
            warnings=[f"The driver stays loaded until the next boot, because of {user}." for user in users],
        )


def _is_missing(module: str) -> bool:
    return module not in state.loaded_modules()
