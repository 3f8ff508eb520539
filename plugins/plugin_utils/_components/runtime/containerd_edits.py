"""The edits that add our handler to containerd's files, and those that take it away."""

from collections.abc import Sequence
from typing import Any

import tomlkit

from ....module_utils._base.errors import GpuNodeError
from ....module_utils._formats.toml_scan import Key
from ....module_utils._runtimes import cri
from ..._toml.values import Table, leaves, lookup, same, unspell
from ..._toml.workspace import Claim, Workspace
from .containerd_layout import Layout, config_version
from .effective import CRI_V3, DEFAULT_NAME, ENABLE_CDI, RUNC_SHIM, RUNTIMES, Effective, fold, is_cri, significant
from .request import Wanted

BINARY_NAME = ("options", "BinaryName")
SYSTEMD_CGROUP = ("options", "SystemdCgroup")
_DISABLED = ("disabled_plugins",)
_VERSION = ("version",)


def add(workspace: Workspace, layout: Layout, now: Effective, wanted: Wanted) -> dict[Key, Any]:
    """Make the edits. Returns the keys of the CRI table that they set, for the dump to confirm."""
    handler = (*RUNTIMES, wanted.name)
    usual = _usual_default(workspace, now, wanted.name)
    inherited = _inherited(now, usual, wanted.name)
    settings = {
        handler + key: value
        for key, value in {("runtime_type",): RUNC_SHIM, **inherited}.items()
        # The operator's values stay, except a cgroup driver that would get every GPU pod killed.
        if key == SYSTEMD_CGROUP or not _operator_set(workspace, layout, now, handler + key)
    }
    settings[handler + BINARY_NAME] = wanted.binary
    if _has_outdated_shim(now, wanted.name, settings):
        settings[(*handler, "runtime_type")] = RUNC_SHIM
        for old in ("runtime_engine", "runtime_root"):  # with the runc shim, they can keep the CRI plugin from loading
            if now.get((*handler, old)) and (place := layout.defining(workspace, (*handler, old))):
                workspace.set(*place, None)
    settings.update(_default(now, wanted, usual))
    settings.update(_cdi(now, wanted))
    _require_runc_shim(now, wanted.name, settings.get((*handler, "runtime_type")))

    for claim in list(workspace.claims) if inherited else []:
        key = fold(claim.key[2:])
        if key[: len(handler)] == handler and key not in map(fold, settings) and claim.ours is not None:
            workspace.release(claim)  # the handler that it was copied from has lost it
    if wanted.default is False and DEFAULT_NAME in settings and usual:
        for claim in [claim for claim in workspace.claims if fold(claim.key[2:]) == DEFAULT_NAME]:
            workspace.release(claim)
    enable_cri(workspace, layout.files)
    thinned = _drop_other_spellings(workspace, layout, handler, settings)
    missing = {key: value for key, value in settings.items() if key in thinned or not _in_effect(now, key, value)}
    if missing.get(DEFAULT_NAME) == "runc" and not layout.defining(workspace, DEFAULT_NAME):
        del missing[DEFAULT_NAME]  # it is the default again without being named
    if missing:
        _start_file(workspace, layout)
        runc = _built_in_runc(workspace, layout, now)
        for key, value in {**runc, **missing}.items():
            workspace.set(*layout.defining(workspace, key) or (layout.home, layout.full(key)), value)
    return settings


def remove(workspace: Workspace, name: str, *, keep_cri: bool) -> list[str]:
    """Undo our edits, except those that the operator's settings have come to rest on. Returns warnings."""
    warnings = []
    for claim in [claim for claim in workspace.claims if claim.key[2:5] == (*RUNTIMES, name)]:
        workspace.release(claim)
        if workspace.created(claim.file, claim.key[:5]) and claim.file in workspace.documents:
            workspace.documents[claim.file].remove(claim.key[:5])  # what others added to it cannot stand alone
    runc = [claim for claim in workspace.claims if claim.key[2:5] == (*RUNTIMES, "runc")]
    if runc and not _only_our_runc(workspace, runc):
        for claim in runc:
            workspace.disown(claim)
    for claim in list(workspace.claims):
        if claim.key == _DISABLED and keep_cri:
            warnings.append(f"The CRI plugin was disabled in {claim.file} before, but stays on: the kubelet needs it.")
            workspace.disown(claim)
        elif claim.key == _VERSION and _holds_more_than_ours(workspace, claim.file):
            workspace.disown(claim)
    workspace.release_all()
    return warnings


def _usual_default(workspace: Workspace, now: Effective, name: str) -> str | None:
    """The handler that pods would get without us, or None if the operator made ours the default."""
    if now.default_name != name:
        return now.default_name
    for claim in workspace.claims:
        if fold(claim.key[2:]) == DEFAULT_NAME and workspace.holds(claim):
            return str(unspell(claim.theirs)) if claim.theirs else "runc"
    return None


def _inherited(now: Effective, usual: str | None, name: str) -> dict[Key, Any]:
    if usual is None and name in now.handlers:
        return {}  # every pod runs with it as it is
    candidates = (now.handlers.get(each, {}) for each in (usual or "runc", "runc", *now.handlers) if each != name)
    source = next(filter(_uses_runc_shim, candidates), None)
    if source is None:
        return {} if name in now.handlers else {SYSTEMD_CGROUP: now.get(("systemd_cgroup",)) is True}
    settings = {key: value for key, value in significant(source).items() if key != BINARY_NAME}
    return {**settings, SYSTEMD_CGROUP: lookup(source, SYSTEMD_CGROUP) is True}


def _uses_runc_shim(handler: Table) -> bool:
    return str(handler.get("runtime_type")).startswith("io.containerd.runc.")


def _has_outdated_shim(now: Effective, name: str, settings: dict[Key, Any]) -> bool:
    """The oldest shim takes no BinaryName, and 2.x comes with neither."""
    kind, own_shim = (
        settings.get(key) or now.get(key)
        for key in ((*RUNTIMES, name, last) for last in ("runtime_type", "runtime_path"))
    )
    return kind == cri.LINUX_SHIM or (kind in cri.DROPPED_SHIMS and not now.is_1x and not own_shim)


def _drop_other_spellings(workspace: Workspace, layout: Layout, handler: Key, settings: dict[Key, Any]) -> set[Key]:
    """Of two spellings, 1.x and 2.x do not read the same one. Returns the options that lost one."""
    thinned = set()
    for option in cri.OPTIONS:
        key = (*handler, "options", option)
        written = layout.written(workspace, key)
        spellings = {each[-1] for _, each in written}
        kept = cri.spelling_that_counts(option, spellings, not layout.merges_keys)
        if key in settings and (option in spellings or not kept):
            kept = option
        for file, each in written:
            if kept not in (None, each[-1]):
                workspace.set(file, layout.full(each), None)
                thinned.add(key)
    return thinned


def _require_runc_shim(now: Effective, name: str, new_type: str | None) -> None:
    if new_type is None and not _uses_runc_shim(now.handlers[name]):
        raise GpuNodeError(
            f"containerd already has a handler {name}, of type {now.handlers[name]['runtime_type']}, which cannot run "
            "the NVIDIA runtime. Choose another container_toolkit_runtime_name, or change its `runtime_type` to "
            f"{RUNC_SHIM}."
        )


def _operator_set(workspace: Workspace, layout: Layout, now: Effective, key: Key) -> bool:
    place = layout.defining(workspace, key)
    if place is None:
        return bool(now.get(key))
    claim = workspace.claim(*place)
    return not (claim and workspace.holds(claim)) and bool(now.get(key) or key[-1] != "runtime_type")


def _in_effect(now: Effective, key: Key, value: Any) -> bool:
    handler_exists = key[: len(RUNTIMES)] == RUNTIMES and now.get(key[:3]) is not None
    return same(now.get(key), value) or (handler_exists and not value and not now.get(key))


def _default(now: Effective, wanted: Wanted, usual: str | None) -> dict[Key, str]:
    if wanted.default is None or wanted.default == (now.default_name == wanted.name):
        return {}
    if wanted.default and now.legacy_default:
        raise GpuNodeError(
            f"containerd's config has the deprecated table `default_runtime`, which overrides any default that is set "
            f"by name, so {wanted.name} cannot become the default. Move its settings to `runtimes.runc` first."
        )
    successor = wanted.name if wanted.default else usual or "runc"
    if not wanted.default and successor not in now.handlers:
        raise GpuNodeError(
            f"container_toolkit_runtime_default=false needs another handler to take over from {wanted.name}, and "
            f"containerd's config has no {successor}. Add one, or leave the variable unset."
        )
    return {DEFAULT_NAME: successor}


def _cdi(now: Effective, wanted: Wanted) -> dict[Key, bool]:
    if wanted.enable_cdi is None or wanted.enable_cdi == now.cdi_enabled:
        return {}
    if now.get(ENABLE_CDI) is None:
        cause = "has no CDI, which came with 1.7. Upgrade it, or" if wanted.enable_cdi else "always has CDI on, so"
        raise GpuNodeError(f"This containerd {cause} leave container_toolkit_runtime_enable_cdi unset.")
    return {ENABLE_CDI: wanted.enable_cdi}


def enable_cri(workspace: Workspace, files: Sequence[str]) -> None:
    """In every file, because the lists of all files add up."""
    for file in files:
        document = workspace.documents.get(file)
        if document and any(map(is_cri, document.get(_DISABLED) or [])):
            array: Any = tomlkit.value(document.spelling(_DISABLED) or "")  # keeps the comments between its items
            for index in reversed([index for index, plugin in enumerate(array) if is_cri(plugin)]):
                del array[index]
            kept = [plugin for plugin in document.get(_DISABLED) if not is_cri(plugin)]
            workspace.set(file, _DISABLED, kept, array.as_string())


def _start_file(workspace: Workspace, layout: Layout) -> None:
    workspace.add_file(layout.home)
    if not workspace.documents[layout.home].data:
        # The last version that is loaded counts for all files, so a drop-in must not bring another.
        versions = [config_version(workspace.documents[file]) for file in layout.files]
        workspace.set(layout.home, _VERSION, next(filter(None, reversed(versions)), 2))


def _built_in_runc(workspace: Workspace, layout: Layout, now: Effective) -> dict[Key, Any]:
    """1.x drops its built-in runc as soon as a file declares any handler."""
    runc = now.handlers.get("runc")
    declared = (name for name in now.handlers if layout.defining(workspace, (*RUNTIMES, name)))
    if runc is None or layout.table == CRI_V3 or any(declared):
        return {}
    settings = {key: value for key, value in leaves(runc) if value and key != ("sandboxer",)}  # a version 3 key
    # Left out, SystemdCgroup would make 2.x guess the cgroup driver that it reports to the kubelet.
    settings[SYSTEMD_CGROUP] = lookup(runc, SYSTEMD_CGROUP) is True
    return {(*RUNTIMES, "runc", *key): value for key, value in settings.items()}


def _only_our_runc(workspace: Workspace, claims: list[Claim]) -> bool:
    if not all(map(workspace.holds, claims)):
        return False
    table = claims[0].key[:4]
    declared = leaves(workspace.documents[claims[0].file].get(table), table)
    return {key for key, _ in declared} == {claim.key for claim in claims}


def _holds_more_than_ours(workspace: Workspace, file: str) -> bool:
    ours = {claim.key for claim in workspace.claims if claim.file == file and workspace.holds(claim)}
    return file in workspace.documents and any(key not in ours for key, _ in leaves(workspace.documents[file].data))
