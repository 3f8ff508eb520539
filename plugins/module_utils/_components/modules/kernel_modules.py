"""Keep rival drivers off the GPUs, and NVIDIA's modules loaded, now and at every boot."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ..._base.errors import GpuNodeError
from ..._base.files import HEADER, read_verbatim
from ..._base.plan import Plan, Step, remove_file, set_file, write_file
from ..._gpu import driver_users, next_boot, obstacles, pci, state
from ..._gpu.driver_users import PEERMEM, REQUIRED, RIVALS, holders
from ..._host import initramfs, kernels, record, systemd
from ..departure import removing
from . import boot_images, loading, module_options
from .module_options import Options

BLOCKLIST = Path("/etc/modprobe.d/gpunode.conf")
BOOT_LIST = Path("/etc/modules-load.d/gpunode.conf")
PEERMEM_LIST = Path("/etc/modules-load.d/gpunode-peermem.conf")
_PROBE = Path("/sys/bus/pci/drivers_probe")
FILES = {
    BLOCKLIST: HEADER + "".join(f"blacklist {name}\n" for name in RIVALS) + "options nouveau modeset=0\n",
    BOOT_LIST: HEADER + "".join(f"{name}\n" for name in REQUIRED),
}


@dataclass(frozen=True)
class Wanted:
    load: bool = True
    replace_loaded: bool = False
    managed: bool = True  # False: the driver is someone else's, and we only have it loaded
    options: Options | None = None  # None leaves them as they are
    peermem: bool | None = None
    daemons: Sequence[str] = ()  # that a reload may stop


@dataclass(frozen=True)
class Observed:
    files: Mapping[Path, str]
    images: Sequence[initramfs.Image]
    outdated_images: frozenset[str]  # by kernel: older than its module, or than our settings
    gpus: tuple[pci.Device, ...]
    modules: frozenset[str]
    rivals_in_use: tuple[str, ...]
    loaded: state.Module | None
    on_disk: state.Module | None
    holders: tuple[str, ...]  # looked for only when a reload is due
    file_name: str = "nvidia"
    live_options: Options = field(default_factory=dict)
    accepted_options: Options = field(default_factory=dict)
    next_boot_problem: str = ""
    were_overridden: bool = False  # our options, under their former name


def observe(wanted: Wanted) -> Observed:
    booted, options = systemd.is_booted(), wanted.options or {}
    built = {release: state.module_file(release) for release in kernels.in_use()}
    kernel = kernels.running() if booted else next(iter(built), "")
    file = built[kernel] if kernel in built else state.module_file(kernel)
    name = file.name if file else "nvidia"
    loaded, on_disk = state.loaded() if booted else None, file.module if file else None
    images = boot_images.relevant(built)
    files = {path: read_verbatim(path) for path in (*FILES, PEERMEM_LIST, *_option_files())}
    live = module_options.live(options) if loaded else {}
    former = module_options.FORMER_PATH
    were_overridden = bool(files[former] and module_options.overriding(options, kernel, former))
    new_options = wanted.options is not None and module_options.render(options, name) != module_options.stored(files)
    reload_due = loaded and (
        loaded != on_disk or new_options or were_overridden or module_options.differences(options, live)
    )
    return Observed(
        files=files,
        images=images,
        outdated_images=frozenset(
            image.release for image in images if _is_outdated(image, built[image.release], loaded)
        ),
        gpus=pci.scan().gpus if booted else (),
        modules=state.loaded_modules(),
        rivals_in_use=tuple(rival for rival in RIVALS if state.is_in_use(rival)),
        loaded=loaded,
        on_disk=on_disk,
        holders=holders(wanted.daemons) if reload_due else (),
        file_name=name,
        live_options=live,
        accepted_options=module_options.accepted(options, kernel, name),
        next_boot_problem=next_boot_problem(),
        were_overridden=were_overridden,
    )


def _option_files() -> tuple[Path, Path]:
    return module_options.PATH, module_options.FORMER_PATH


def review(wanted: Wanted, flavour: str, *, driver_changes: bool) -> list[str]:
    """Refuses what others' files would defeat, and returns warnings. `flavour` is that of a driver still to come."""
    releases = kernels.in_use()
    for release in (releases or [""]) if wanted.options else ():
        present = None if flavour else state.on_disk(release)
        module_options.require_effective(wanted.options or {}, release, present.flavour if present else flavour)
    return obstacles.review(releases, refuses=wanted.managed, driver_changes=driver_changes)


def is_outdated(image: initramfs.Image) -> bool:
    return _is_outdated(image, state.module_file(image.release), state.loaded())


def _is_outdated(image: initramfs.Image, module: state.ModuleFile | None, loaded: state.Module | None) -> bool:
    # Looking inside takes seconds, so it needs a reason: the loaded driver may have come from there.
    is_suspect = module and loaded and loaded != module.module
    return image.predates(_changes(module)) or bool(is_suspect and boot_images.stale_module(image))


def _changes(module: state.ModuleFile | None) -> list[float]:
    settings = [path.stat().st_mtime for path in (BLOCKLIST, *_option_files()) if path.exists()]
    # A packaged module's mtime is from when it was built, not installed.
    return settings + ([module.path.stat().st_ctime] if module and module.path.is_file() else [])


def plan(seen: Observed, wanted: Wanted) -> Plan:
    acting = wanted.load and bool(seen.gpus)
    if acting and not wanted.managed and not (seen.on_disk or seen.loaded):
        raise GpuNodeError(
            "The driver is to be left alone (nvidia_driver_managed=false), but the running kernel has no nvidia "
            "module, so no GPU can work. Boot an image that has a driver, or let this collection install one "
            "(nvidia_driver_managed=true)."
        )
    warnings = module_options.faults(wanted.options or {}, seen.accepted_options)
    if warnings and acting:
        raise GpuNodeError(" ".join(warnings))
    options = _options_steps(seen, wanted)
    early = (write_file(BLOCKLIST, seen.files[BLOCKLIST], FILES[BLOCKLIST]) if wanted.managed else []) + options
    loadable = wanted.managed or seen.on_disk  # a driver that runs from a container is not
    steps = early + (write_file(BOOT_LIST, seen.files[BOOT_LIST], FILES[BOOT_LIST]) if loadable else [])

    outdated = seen.outdated_images if wanted.managed else ()
    rebuilds = [_rebuilding(image) for image in seen.images if early or image.release in outdated]

    reload = reload_reason(seen, wanted, new_options=has_new_options(seen, wanted)) if acting else ""
    reboot = _reboot_reason(seen, wanted, reload) if acting else ""
    if reload and not reboot and seen.loaded == seen.on_disk:
        # Options with which the driver does not load must not reach an initramfs.
        steps += [Step("reload the driver with its options", partial(_reload, seen, wanted)), *rebuilds]
    else:
        steps += rebuilds + (_loading(seen, wanted, reload=bool(reload)) if acting and not reboot else [])
    if not (reboot and seen.loaded != seen.on_disk):  # else there is no driver to try it with
        steps += _peermem_steps(seen, wanted, acting=acting)
    # Ask the kernel, not `changed`: a postponed reboot is still due on the next run.
    facts = {"reboot_required": bool(reboot), "reboot_reason": reboot, "next_boot_problem": seen.next_boot_problem}
    return Plan(steps, facts, warnings)


def plan_unloading(daemons: Sequence[str]) -> Plan:
    steps = []
    if systemd.is_booted() and "nvidia" in state.loaded_modules():
        busy = holders(daemons)
        if busy:
            raise GpuNodeError(
                f"The driver is in use by {', '.join(busy)}, so it cannot be unloaded. Nothing was changed. End them, "
                "or drain the node, then run again."
            )
        steps = [Step(f"unload {', '.join(driver_users.unloading_order('nvidia'))}", partial(loading.down, daemons))]
    return Plan(steps, {"reboot_required": False, "reboot_reason": "", "next_boot_problem": next_boot_problem()})


def removal_steps() -> list[Step]:
    """Our settings go from the initramfs too."""
    settings = removing([BLOCKLIST, *_option_files()])
    # One that the operator has frozen is rebuilt only to take our settings out.
    found = filter(None, map(initramfs.find, kernels.in_use()))
    images = [image for image in found if not image.is_frozen or _has_our_settings(image)]
    # The record goes last, so a run that died between these steps is finished by the next.
    is_due = settings or (record.PATH.exists() and any(map(_has_our_settings, images)))
    return [*settings, *(map(_rebuilding, images) if is_due else ()), *removing([BOOT_LIST, PEERMEM_LIST])]


def _has_our_settings(image: initramfs.Image) -> bool:
    return any("modprobe.d/" in name and "gpunode" in name for name in image.listing())


def _rebuilding(image: initramfs.Image) -> Step:
    image.refuse_without_room()
    return Step(f"rebuild the initramfs of kernel {image.release}", partial(boot_images.rebuild, image))


def next_boot_problem() -> str:
    return str(next_boot.first_problem(next_boot.observe(), state.libraries()) or "")


def _options_steps(seen: Observed, wanted: Wanted) -> list[Step]:
    if wanted.options is None:
        return []
    (path, former), text = _option_files(), module_options.render(wanted.options, seen.file_name)
    return set_file(path, seen.files[path], text) + remove_file(former, seen.files.get(former, ""))


def has_new_options(seen: Observed, wanted: Wanted) -> bool:
    """A new name for the file is no change, unless ours win by it."""
    if wanted.options is None:
        return False
    return seen.were_overridden or module_options.render(wanted.options, seen.file_name) != module_options.stored(
        seen.files
    )


def _shows_all(seen: Observed, wanted: Wanted) -> bool:
    """Whether the loaded modules can be seen to have every option, with none dropped from the file."""
    options = wanted.options or {}
    kept = set(module_options.render(options, seen.file_name).splitlines())
    shown = all(
        seen.live_options.get(name, {}).keys() == options[name].keys() for name in options.keys() & seen.modules
    )
    return shown and set(module_options.stored(seen.files).splitlines()) <= kept


def _unclaimed(seen: Observed) -> list[str]:
    return [gpu.address for gpu in seen.gpus if gpu.driver != "nvidia"]


def reload_reason(seen: Observed, wanted: Wanted, *, new_options: bool) -> str:
    if not (seen.loaded and seen.on_disk):
        return ""
    if seen.loaded != seen.on_disk:
        return f"driver {seen.loaded} is loaded while {seen.on_disk} is installed"
    differing = module_options.differences(wanted.options or {}, seen.live_options)
    if differing:
        return f"the driver is loaded with {', '.join(differing)}"
    # What the modules do not show, only the run that changes the file can know.
    return "the module options have changed" if new_options and not _shows_all(seen, wanted) else ""


def _reboot_reason(seen: Observed, wanted: Wanted, reload: str) -> str:
    if seen.rivals_in_use and _unclaimed(seen):
        return f"{' and '.join(seen.rivals_in_use)} is in use and cannot be unloaded, so it keeps the GPUs"
    if reload and seen.holders:
        return f"{reload}, and it is in use by {', '.join(seen.holders)}"
    return "" if wanted.replace_loaded else reload


def _loading(seen: Observed, wanted: Wanted, *, reload: bool) -> list[Step]:
    unload = [name for name in RIVALS if name in seen.modules and name not in seen.rivals_in_use]
    steps = [Step(f"unload {name}", partial(loading.unload, name)) for name in unload]
    if reload:
        return [*steps, Step(f"replace driver {seen.loaded} with {seen.on_disk}", partial(_reload, seen, wanted))]
    if "nvidia" in seen.modules:  # a loaded driver does not notice a GPU that has become free
        steps += [
            Step(f"hand {address} to nvidia", partial(_PROBE.write_text, address)) for address in _unclaimed(seen)
        ]
    return steps + [Step(f"load {name}", partial(loading.load, name)) for name in REQUIRED if name not in seen.modules]


def _peermem_steps(seen: Observed, wanted: Wanted, *, acting: bool) -> list[Step]:
    listed, loaded = seen.files[PEERMEM_LIST], PEERMEM in seen.modules
    if wanted.peermem:
        # Listed only once it has loaded: one that cannot would fail systemd-modules-load at each boot.
        load = [Step(f"load {PEERMEM}", partial(loading.load, PEERMEM))] if acting and not loaded else []
        return load + write_file(PEERMEM_LIST, listed, f"{HEADER}{PEERMEM}\n")
    # It stays loaded: running jobs may be using it.
    return [] if wanted.peermem is None else remove_file(PEERMEM_LIST, listed)


def _reload(seen: Observed, wanted: Wanted) -> None:
    is_for_options = seen.loaded == seen.on_disk
    needs_peermem = PEERMEM in seen.modules and wanted.peermem is not False
    taken = loading.down(wanted.daemons)
    try:
        for name in (*REQUIRED, PEERMEM) if needs_peermem else REQUIRED:
            loading.load(name)
    except GpuNodeError as error:
        if not is_for_options:
            raise
        for path in _option_files():
            Plan(set_file(path, read_verbatim(path), seen.files.get(path, ""))).apply()
        raise GpuNodeError(
            f"{error}\nThe former options were put back. Check the values in nvidia_driver_module_options."
        ) from None
    finally:
        loading.up(taken)
    if is_for_options:
        module_options.require_live(wanted.options or {})
