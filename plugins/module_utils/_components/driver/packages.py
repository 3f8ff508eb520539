"""One consistent set of headless driver packages, with a module for each kernel in use."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ..._base import versions
from ..._base.errors import GpuNodeError
from ..._base.plan import Plan, Step
from ..._gpu import driver_users, pci, state
from ..._gpu.state import Module
from ..._host import kernels, secure_boot, systemd
from ..._packages import downgrade, held_set, parts, repository, store
from ..._packages.distributions import FABRIC, SUBNET_MANAGER
from ..._packages.held_set import Outcome
from ..._packages.manager import UnresolvableError
from ..._packages.membership import PackageSet, is_whole
from ..._packages.node import Node
from ..._packages.transaction import MissingPartError
from . import (
    dkms,
    leftovers,
    libraries,
    module_steps,
    other_owners,
    package_set,
    precompiled,
    registrations,
    retirement,
    selection,
)
from .choice import CHOICE_OPTIONS, Choice
from .package_set import TITLE, Target
from .selection import Present

OPTIONS: dict[str, Any] = {
    **held_set.OPTIONS,
    **CHOICE_OPTIONS,
    **dkms.SIGNING_OPTIONS,
    **leftovers.OPTIONS,
    "source": selection.SOURCE_OPTION,
    "build": selection.BUILD_OPTION,
    "fabric_manager": {"type": "str", "choices": ["auto", "always", "never"], "default": "auto"},
    "imex": {"type": "bool", "default": False},
}


def _loaded() -> Module | None:
    # In a chroot, the bus and the loaded module are the builder's.
    return state.loaded() if systemd.is_booted() else None


def plan_for(
    params: Mapping[str, Any],
    node: Node,
    releases: Sequence[str],
    daemons: Sequence[str],
    *,
    next_kernel: str | None = None,
    is_staged: bool = False,
) -> tuple[Plan, Outcome]:
    """For these kernels, with the transaction that the plan would make. `daemons` are those that a reload stops.

    `next_kernel` is one that the node moves to for good. `is_staged`: an upgrade has put in all that it is to have.
    """
    loaded = _loaded()
    if not releases:
        raise GpuNodeError(
            f"Found no kernel in {kernels.MODULES}, so there is nothing to install the NVIDIA module for. "
            "Install a kernel package, then run again."
        )
    on_disk = {release: state.on_disk(release) for release in releases}
    working = loaded or next(filter(None, on_disk.values()), None)
    present = selection.present(node.distribution, node.installed, params["source"], working.flavour if working else "")
    other_owners.refuse(node, loaded, releases, params, packaged=present is not None)
    target, choice = _choose_target(params, node, present, releases)
    layout = target.layout
    if next_kernel and layout.per_kernel:  # no one version may have a module for both
        leaving, releases = [release for release in releases if release != next_kernel], [next_kernel]
        target = replace(target, releases=releases, leaving=leaving)
    if params["repository"] is not None:
        node.repository = repository.for_driver(node.distribution, layout, params["repository"])

    modules = precompiled.Modules(node, target)
    version = _choose_version(node, target, choice, modules)
    module = Module(versions.upstream(version), target.flavour)
    warnings = choice.verify(module.version)
    if present and not node.planning_ahead:  # an upgrade judges its whole change at once
        downgrade.refuse(downgrade.of("driver", present.version, version), consent=params["allow_downgrade"])
    lacking = [release for release in releases if on_disk[release] != module]

    wanted = _wanted(node, target, version, modules, for_image=params["fabric_manager"] == "always")

    def plan(asked: PackageSet) -> tuple[Outcome, list[Step]]:
        outcome = _plan_packages(node, target, asked, version)
        if outcome.installs and loaded and not node.planning_ahead:
            if loaded != module:
                _refuse_replacing(loaded, module, daemons, consent=params["replace_loaded"])
            if asked != wanted and not params["replace_loaded"]:
                libraries.refuse_disturbing(outcome, _plan_packages(node, target, wanted, version), node)
        if layout.build == "dkms":
            return outcome, module_steps.with_dkms(params, outcome, module, releases, lacking)
        is_outranked = lacking and registrations.stale(module.version, node.database)  # and so about to be mended
        return outcome, module_steps.with_precompiled(outcome, module, releases, [] if is_outranked else lacking)

    # An upgrade drains no node for their sake.
    adds_libraries = target.moves_to(version) if node.planning_ahead else not is_staged
    planned = libraries.plan_with(plan, wanted, node, target, version) if adds_libraries else (plan(wanted), [])
    (outcome, steps), left_out = planned
    warnings += [*left_out, *libraries.losses(target, outcome.changes)]
    if layout.build != "dkms" and outcome.installs and not layout.in_archive and secure_boot.is_enabled():
        warnings.append("Under Secure Boot, NVIDIA's precompiled modules load only once NVIDIA's key is enrolled.")
    if outcome.steps and not is_staged:
        steps += store.keeping([*outcome.packages, *wanted.companions], outcome.changes, node)
    facts = {
        "version": module.version,
        "flavour": module.flavour,
        "source": layout.source,
        "build": layout.build,
        "fabric_manager": target.fabric_manager,
        "reason": choice.reason(module.version),
        "packages": outcome.packages,
        "kernels": list(releases),
    }
    return leftovers.mended(Plan(steps, facts, warnings), params, node, daemons, installs=outcome.installs), outcome


def _choose_target(
    params: Mapping[str, Any], node: Node, present: Present | None, releases: Sequence[str]
) -> tuple[Target, Choice]:
    layouts = selection.layouts(
        node.distribution,
        node.installed,
        present,
        source=params["source"],
        build=params["build"],
        prefer_signed=secure_boot.is_enabled() and not params["signing_key"],
    )
    flavours = sorted({flavour for layout in layouts for flavour in layout.modules})
    if params["flavour"] == "auto" and len(flavours) == 1:
        params = {**params, "flavour": flavours[0]}
    # Another source has other versions, so asking for one lets go of the installed version.
    kept = present if present and present.layout.source == layouts[0].source else None
    bus = pci.scan() if systemd.is_booted() else pci.Bus()
    installed = Module(versions.upstream(kept.version), kept.flavour) if kept else None
    choice = Choice(params, bus.gpus, installed, avoid_open=layouts[0].avoids_open)
    layout = next((layout for layout in layouts if choice.flavour in layout.modules), None)
    if layout is None:
        raise GpuNodeError(
            f"{node.distribution.name} has only {flavours[0]} modules for nvidia_driver_source={params['source']} "
            f"with nvidia_driver_build={params['build']}. Set nvidia_driver_flavour to that, or set "
            "nvidia_driver_source to nvidia and nvidia_driver_build to dkms."
        )
    if not (present and present.layout == layout) and not (params["repository"] or {}).get("directory"):
        selection.refuse_without_repository(layout, node.installed)
    subnet = params["fabric_manager"] != "never" and systemd.is_booted() and pci.needs_subnet_manager()
    fabric = {"always": True, "never": False, "auto": bool(bus.nvswitches) or subnet}[params["fabric_manager"]]
    target = Target(node.distribution, node.installed, present, layout, choice.flavour, releases, fabric, subnet)
    return replace(target, imex=params["imex"]), choice


def _choose_version(node: Node, target: Target, choice: Choice, modules: precompiled.Modules) -> str:
    present = target.present
    stays = present and choice.request and present.layout.source == target.layout.source
    kept = present.version if present and stays and versions.matches(present.version, choice.request) else None
    if kept and not target.moves_to(kept) and (modules.are_installed(kept) or modules.exist(kept)):
        return kept
    in_archive = target.layout.in_archive
    retired = retirement.successors(node, target.core[0])
    usable = retirement.without(retired, held_set.candidates(TITLE, target.core, node, in_archive=in_archive))
    offers = node.catalogue.offers(parts.globs(target.parts))
    whole = retirement.without(retired, parts.available(target.parts, offers, in_archive))
    complete = [offer for offer in whole if modules.exist(offer.version)]
    # If none that is complete will do, planning one that is not names what it lacks.
    fits = any(versions.matches(offer.version, choice.request) for offer in complete)
    # Debian updates one flavour without the other.
    can_stay = kept and (not target.moves_to(kept) or any(parts.same(offer.version, kept) for offer in usable))
    if kept and can_stay and (modules.exist(kept) or not fits):
        return kept
    retirement.refuse(retired, usable, choice.request)
    pins_hold = any(offer.pinned_by for offer in complete) or not any(offer.pinned_by for offer in usable)
    return parts.choose(TITLE, complete if fits and pins_hold else usable, choice.request, choice.pick, part="driver")


def _with_compilers(wanted: PackageSet, node: Node, target: Target, version: str) -> PackageSet:
    """Ubuntu's later kernels need a later gcc than the default, and their headers do not always bring it."""
    if target.layout.build != "dkms" or node.distribution.manager != "apt":
        return wanted
    names = {release: name for release in target.releases if (name := kernels.missing_compiler(release))}
    stays = is_whole(wanted, node.installed, version)
    needed = {name for release, name in names.items() if not (stays and state.on_disk(release))}
    offered = [name for name in sorted(needed) if name not in node.installed and not node.catalogue.lacks(name)]
    return replace(wanted, extras=(*wanted.extras, *offered), incomplete=wanted.incomplete or bool(offered))


def _wanted(node: Node, target: Target, version: str, modules: precompiled.Modules, *, for_image: bool) -> PackageSet:
    wanted = _with_compilers(target.at(version), node, target, version)
    if is_whole(wanted, node.installed, version):
        return wanted
    # An image does not know which NVLink it will meet.
    extras = SUBNET_MANAGER if for_image and not any(map(node.catalogue.lacks, SUBNET_MANAGER)) else ()
    renamed = libraries.renamed(node, target, version)
    return modules.fit(replace(wanted, parts=(*wanted.parts, *renamed), extras=(*wanted.extras, *extras)), version)


def _plan_packages(node: Node, target: Target, wanted: PackageSet, version: str) -> Outcome:
    try:
        outcome = held_set.plan(wanted, version, node)
    except MissingPartError as error:
        if not (target.fabric_manager and error.part in FABRIC):
            raise
        raise GpuNodeError(
            f"{error}\nNVSwitches work only under a fabric manager at the driver's own version. Choose an "
            "nvidia_driver_source and an nvidia_driver_version that have one, or set nvidia_driver_fabric_manager to "
            "never."
        ) from None
    except UnresolvableError as error:
        raise GpuNodeError(f"{_what_is_lacking(node, target)}\n{error}".lstrip()) from None
    incoming = [change.name for change in outcome.changes if change.after]
    for flavour, part in target.layout.modules.items():
        for name in parts.matching(part, incoming) if flavour != target.flavour else ():
            raise GpuNodeError(
                f"At {outcome.version}, the package of the {target.flavour} modules only leads to {name}, which has "
                f"the {flavour} ones. Nothing was installed. Set nvidia_driver_flavour to {flavour}, or "
                "nvidia_driver_version to an older branch."
            )
    return outcome


def _what_is_lacking(node: Node, target: Target) -> str:
    """The usual reasons why the package manager finds no way, in the operator's terms."""
    reasons = (
        (
            target.missing_headers,
            "DKMS cannot build the NVIDIA module without the kernel's headers. "
            "Install them, or boot a kernel that has some, then run again.",
        ),
        (["dkms"] if target.layout.build == "dkms" else [], node.distribution.dkms_advice),
        (SUBNET_MANAGER if target.subnet_manager else [], "NVLink 5 needs it. NVIDIA's repository has nvlsm."),
    )
    for names, advice in reasons:
        lacking = [name for name in names if name not in node.installed and node.catalogue.lacks(name)]
        if lacking:
            return f"No repository of this node has {', '.join(lacking)}. {advice}"
    return ""


def plan_removal(node: Node, daemons: Sequence[str]) -> Plan:
    loaded = _loaded()
    steps = held_set.plan_removal(package_set.for_removal(node.distribution, node.installed), node)
    holders = driver_users.users(daemons) if steps and loaded else ()
    if holders:
        raise GpuNodeError(
            f"Driver {loaded} is in use by {', '.join(holders)}. Removing its libraries would break them, so nothing "
            "was changed. Drain the node and end them, then run again."
        )
    if steps and any(store.DIRECTORY.glob("*.*")):
        steps.append(Step(f"empty {store.DIRECTORY}", partial(store.keep_only, [], node.database)))
    warnings = [f"Driver {loaded} stays loaded until the node reboots."] if steps and loaded else []
    return Plan(steps, {"version": None, "flavour": None, "packages": [], "kernels": []}, warnings)


def _refuse_replacing(loaded: Module, wanted: Module, daemons: Sequence[str], *, consent: bool) -> None:
    harm = f"Driver {loaded} is loaded, and installing {wanted} under it would break every new GPU process."
    if not consent:
        raise GpuNodeError(
            f"{harm} Run gpunode.stack.upgrade, which drains the node and changes the driver. Otherwise set "
            f'nvidia_driver_version to "{loaded.version}" to keep it, or drain the node yourself and run again with '
            "nvidia_driver_replace_loaded=true (the module's replace_loaded option)."
        )
    holders = driver_users.users(daemons)
    if holders:
        raise GpuNodeError(
            f"{harm} It cannot be reloaded while it is in use by {', '.join(holders)}. On a node that has joined a "
            "cluster, run gpunode.stack.upgrade. Otherwise end them, then run again. A drain leaves DaemonSets: our "
            "device plugin goes when you remove the Node's label gpunode.stack/device-plugin."
        )
