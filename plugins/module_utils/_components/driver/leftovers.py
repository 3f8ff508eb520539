"""What an earlier install, another tool or a power cut has left of a driver: mend it, or name it before any change."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from ..._base import prose, versions
from ..._base.errors import GpuNodeError
from ..._base.plan import Plan, Step
from ..._gpu import driver_users, exposure, gpu_users, state
from ..._gpu.state import Module
from ..._host import systemd
from ..._packages import downgrade, dpkg
from ..._packages.node import Node
from . import dkms, package_set, registrations, runfile, strays
from .strays import Stray

OPTIONS = {"replace_runfile": {"type": "bool", "default": False}}
_DRIVER_FILE = re.compile(r"nvidia-(smi|persistenced|modprobe)|lib(cuda|nvidia-(?!container)[\w-]+)\.so.*")


@dataclass
class Leftovers:
    steps: list[Step] = field(default_factory=list)  # they come before any package
    disturbing: list[str] = field(default_factory=list)  # what cannot be mended under a driver that serves
    unfinished: list[str] = field(default_factory=list)  # packages of the driver
    warnings: list[str] = field(default_factory=list)
    replaces_runfile: bool = False


def observe(params: Mapping[str, Any], node: Node, driver: Mapping[str, Any]) -> Leftovers:
    """`driver`: the version and source that the node is to have. Refuses what may not be mended."""
    version, database, found = driver["version"], node.database, Leftovers()
    loaded = _loaded()
    find_strays = partial(strays.find, node, version, driver["source"])
    there = find_strays()
    _refuse_strays([stray for stray in there if stray.outranks], version, may_replace=params["replace_runfile"])

    program = runfile.uninstaller()
    modules = runfile.modules(database) if params["replace_runfile"] else []
    if params["replace_runfile"] and (program or modules or any(stray.outranks for stray in there)):

        def set_aside() -> None:  # whatever the uninstaller has left, which can be itself
            left = [stray.path for stray in find_strays() if stray.can_go]
            runfile.set_aside([*left, *runfile.modules(database), *filter(None, [runfile.uninstaller()])])

        if program:
            found.steps.append(Step(f"run {program}", partial(runfile.uninstall, program, database, params["timeout"])))
        files = "what that leaves" if program else prose.listing(map(str, [*(s.path for s in there), *modules]))
        found.steps.append(Step(f"move {files} to {runfile.KEPT}", set_aside))
        found.disturbing.append("a runfile driver")
        found.replaces_runfile = True
    elif idle := [str(stray.path) for stray in there if stray.can_go]:
        found.warnings.append(
            f"No package owns {prose.listing(idle)}. Driver {version} does not use them: delete them."
        )

    for entry in registrations.stale(version, database):
        name = f"{entry.parent.name}/{entry.name}"
        found.steps.append(Step(f"have DKMS forget {name}", partial(registrations.forget, entry, version, database)))
        if loaded and entry.name == loaded.version != version:
            found.disturbing.append(f"{name} in DKMS")

    found.unfinished = [
        name
        for name, package in node.installed.items()
        # libnvme has such a name too, but no such version.
        if not package.configured and package_set.is_drivers(name) and versions.numbers(package.version) > (300,)
    ]
    if found.unfinished:
        found.disturbing.append(f"half installed {prose.listing(found.unfinished)}")
    return found


def mended(plan: Plan, params: Mapping[str, Any], node: Node, daemons: Sequence[str], *, installs: bool) -> Plan:
    """The driver's plan, with what has to come before and after it on this node."""
    driver = plan.facts
    module, found = Module(driver["version"], driver["flavour"]), observe(params, node, driver)
    if installs:
        _refuse_diversions(node)
    if not node.planning_ahead:  # an upgrade drains, and judges its whole change at once
        if found.replaces_runfile:
            old = _loaded() or next(filter(None, map(state.on_disk, driver["kernels"])), None)
            downgrades = downgrade.of("driver", old.version if old else None, module.version)
            downgrade.refuse(downgrades, consent=params["allow_downgrade"])
        if found.disturbing and (found.steps or installs) and _loaded():
            _require_consent(found.disturbing, daemons, consent=params["replace_loaded"])
    after = []
    if driver["build"] == "dkms":
        if found.replaces_runfile:
            dkms.require_trusted(params)
        recipe = dkms.recipe(module.version)
        if found.steps or (recipe and not installs and module.version not in [e.name for e in registrations.known()]):
            keep = partial(dkms.ensure_kept, module, driver["kernels"], params["timeout"])
            after.append(Step(f"have DKMS keep driver {module.version} built", keep))
        if not (recipe or installs):
            found.warnings.append(
                f"The source of driver {module.version} is gone from /usr/src, so the next kernel will get no module. "
                "Drain the node, and reinstall the driver's DKMS and kernel-source packages."
            )
    return replace(plan, steps=[*found.steps, *plan.steps, *after], warnings=[*plan.warnings, *found.warnings])


def clear(params: Mapping[str, Any], node: Node, driver: Mapping[str, Any]) -> None:
    """For a node that is drained."""
    found = observe(params, node, driver)
    Plan(found.steps).apply()
    if found.unfinished:
        node.database.finish(found.unfinished)


def _loaded() -> Module | None:
    return state.loaded() if systemd.is_booted() else None


def _refuse_strays(found: Sequence[Stray], version: str, *, may_replace: bool) -> None:
    harm = f"Programs would get them in place of those of driver {version}, and fail with a version mismatch."
    for stray in (stray for stray in found if not stray.can_go):
        files = prose.listing(str(other.path) for other in found if other.path.parent == stray.path.parent)
        fixes = [f"remove the package {stray.package}"] if stray.package else []
        fixes += [f"take {stray.path.parent} out of {stray.listed_in} and run ldconfig"] if stray.listed_in else []
        raise GpuNodeError(f"Found {files}. {harm} Nothing was changed. First {', or '.join(fixes) or 'delete them'}.")
    if found and not may_replace:
        settings = ", ".join(dict.fromkeys(str(stray.listed_in) for stray in found if stray.listed_in))
        raise GpuNodeError(
            f"No package owns {prose.listing((str(stray.path) for stray in found), 20)}"
            f"{f' (on the path of the linker through {settings})' if settings else ''}, as after NVIDIA's .run "
            f"installer. {harm} Nothing was changed. Delete them and run ldconfig, or set "
            f"nvidia_driver_replace_runfile=true to have them moved to {runfile.KEPT}."
        )


def _refuse_diversions(node: Node) -> None:
    """Debian's glx-diversions, and an operator's wrapper around a program, are meant."""
    for path, owner in dpkg.diversions() if node.distribution.manager == "apt" else ():
        is_ours = bool(_DRIVER_FILE.fullmatch(path.name))
        is_left = owner not in node.installed and (is_ours or "nvidia" in owner)
        if is_left if owner else is_ours and not path.exists():
            raise GpuNodeError(
                f"dpkg diverts {path} for {f'{owner}, which is gone' if owner else 'someone who put nothing there'}, "
                f"so the driver's file would land elsewhere. Run `dpkg-divert --no-rename --remove {path}`."
            )


def _require_consent(found: Sequence[str], daemons: Sequence[str], *, consent: bool) -> None:
    harm = f"Found {' and '.join(found)}. Mending that can break whatever uses the loaded driver."
    if not consent:
        raise GpuNodeError(
            f"{harm} Run gpunode.stack.upgrade, which drains the node and mends it. Or drain the node yourself and "
            "run again with nvidia_driver_replace_loaded=true (the module's replace_loaded option)."
        )
    users = dict.fromkeys([*driver_users.users(daemons), *map(gpu_users.describe, gpu_users.confined_containers())])
    if users:
        raise GpuNodeError(
            f"{harm} It is in use by {', '.join(users)}. On a node that has joined a cluster, run "
            "gpunode.stack.upgrade. Otherwise end them, then run again."
        )
    exposure.require_none_exposed("Mending the driver")
