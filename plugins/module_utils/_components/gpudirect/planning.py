"""The steps that bring GPUDirect to a node, and those that take it away."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import partial

from ..._base.errors import GpuNodeError
from ..._base.plan import Step
from ..._gpu import gpu_users, infiniband, smi, state
from ..._host import commands, kernels, record, systemd
from ..._host.boot_program import BootProgram
from ..._host.boot_unit import BootUnit
from ..._packages import held_set, parts
from ..._packages.membership import PackageSet
from ..._packages.node import Node
from ..component import Walk, Wanted
from . import building, features, loading
from .features import GDRCOPY, RDMA, STORAGE, Addition

_WHERE = {
    STORAGE: "NVIDIA's CUDA repository has it, and so has Debian's non-free.",
    GDRCOPY: "NVIDIA offers it as a single file, or to be built from github.com/NVIDIA/gdrcopy. Put it into a "
    "repository of the node, or install it yourself. From CUDA 13.3 on, GDRCopy needs no module.",
}


def require_possible(
    wanted: Collection[str], driver: Mapping[str, str], releases: Sequence[str], *, peermem: bool
) -> None:
    """`driver` has the flavour, and for packages of ours the source and the build."""
    flavour = driver.get("flavour", "")
    if RDMA in wanted and not (peermem or infiniband.is_peermem_asked_for()):
        features.require_rdma(flavour, releases)
    if STORAGE.feature in wanted:
        built = building.module_file(STORAGE, releases[-1]) if releases else None
        version = building.source_version(STORAGE) or (built.module.version if built else "")
        if version or driver.get("source") != "distribution":  # whose own may be older
            features.require_storage(flavour, version)


def adding_steps(walk: Walk, wanted: Wanted, node: Node) -> list[Step]:
    asked, releases = wanted["features"], kernels.in_use()
    present, is_coming = state.on_disk(releases[-1]) if releases else None, walk.is_pending("driver")
    driver = walk.foresee("driver") or ({"flavour": present.flavour} if present else {})
    require_possible(asked, driver, releases, peermem=wanted["peermem"])
    is_live = wanted["live"] and state.is_live() and not (walk.awaits_reboot or is_coming)
    if is_live and not set(asked) <= set(features.recorded()):
        features.require_capable([gpu.name for gpu in smi.gpus()])
    steps = []
    for addition in features.additions(asked):
        is_there = building.source_version(addition) or all(building.module_file(addition, r) for r in releases)
        if not (is_there or (driver.get("build") == "dkms" if is_coming else building.has_driver_headers())):
            raise GpuNodeError(
                f"{addition.name} is built against the driver's sources, and this driver brings none to "
                f"{building.SOURCES}. Set nvidia_driver_build to dkms, or install a precompiled {addition.name}."
            )
        build = partial(building.catch_up, addition, releases, wanted["timeout"])
        if not is_there and (is_coming or walk.is_pending("driver_repository")):  # no source offers it yet
            steps.append(Step(f"install {addition.title}", list))
        elif not (is_there and _is_configured(addition, node)):
            steps += _install_steps(addition, node)
        if not is_there or building.outdated(addition, releases):
            steps.append(Step(f"build {addition.name} against the driver", build))
        if is_live and loading.fault(addition):
            steps.append(Step(f"load {addition.module}", partial(loading.load, addition)))
    if is_live and RDMA in asked and RDMA not in features.recorded():
        steps.append(Step("load the kernel's RDMA interfaces", loading.load_rdma))
    return steps


def _is_configured(addition: Addition, node: Node) -> bool:
    return all(node.installed[name].configured for name in addition.packages if name in node.installed)


def _packages(addition: Addition) -> PackageSet:
    """Not held: any release goes with any driver, and a new kernel may need a later one."""
    name = f"{features.KEY}-{addition.feature}"
    return PackageSet(name, addition.title, (addition.packages,), addition.packages, is_held=False)


def _install_steps(addition: Addition, node: Node) -> list[Step]:
    wanted = _packages(addition)
    offers = parts.available(wanted.parts, node.catalogue.offers(parts.globs(wanted.parts)), False)
    if not offers:
        raise GpuNodeError(
            f"No repository of this node offers {' or '.join(addition.packages)}, which {addition.title} needs. "
            f"{_WHERE[addition]}\n{node.catalogue.problems}".rstrip()
        )
    return held_set.plan(wanted, parts.choose(addition.title, offers, None), node).steps


def unloading_steps(going: Collection[str]) -> list[Step]:
    steps = []
    for addition in features.additions(going) if systemd.is_booted() else ():
        if addition.module in state.loaded_modules():
            steps.append(Step(f"unload {addition.module}", partial(_unload, addition)))
        if addition is GDRCOPY and (loading.DEV / addition.device).exists():
            steps.append(Step(f"remove {loading.DEV / addition.device}", loading.remove_device))
    return steps


def _unload(addition: Addition) -> None:
    if addition.module in state.loaded_modules():
        commands.output(["rmmod", addition.module], timeout=120)


def require_unused(going: Collection[str]) -> None:
    """An idle container has nothing open, yet it would not start again without its device file."""
    for addition in features.additions(going) if systemd.is_booted() else ():
        given = (c for c in gpu_users.confined_containers() if (c.directory / "root/dev" / addition.device).exists())
        users = gpu_users.names(given) or (["a process"] if state.is_in_use(addition.module) else [])
        if users:
            raise GpuNodeError(
                f"{addition.title} is in use by {', '.join(users)}, which would lose it. Nothing was changed. "
                "Drain the node, then run again."
            )


def package_removal_steps(going: Collection[str], node: Node) -> list[Step]:
    return [step for each in features.additions(going) for step in held_set.plan_removal(_packages(each), node)]


def unit_steps(unit: BootUnit, *, present: bool) -> list[Step]:
    return BootProgram(unit.stem, loading).steps_with(unit, present=present)


def steps(walk: Walk, wanted: Wanted, unit: BootUnit) -> list[Step]:
    """A feature is expected only once it has worked, or a failed build would leave a sound node unfit."""
    asked, node = set(wanted["features"]), Node(wanted, walk.stack)
    begun = {*record.read().get(record.GPUDIRECT_BEGUN, ()), *features.recorded()}
    going = begun - asked
    require_unused(going)
    adding = adding_steps(walk, wanted, node) if asked else []
    return [
        *record.setting_steps(record.GPUDIRECT_BEGUN, sorted(asked | begun)),
        *adding,
        *unit_steps(unit, present=bool(asked)),
        *record.setting_steps(features.KEY, sorted(asked)),
        *unloading_steps(going),
        *package_removal_steps(going, node),
        *(record.setting_steps(record.GPUDIRECT_BEGUN, sorted(asked)) if going else []),
    ]
