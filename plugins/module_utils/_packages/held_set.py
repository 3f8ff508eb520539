"""Packages that are installed at one version and held there, so that no upgrade can split them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from .._base import versions
from .._base.errors import GpuNodeError
from .._base.plan import Diff, Step
from .._gpu import exposure, gpu_users
from .._host import systemd
from . import ownership, parts, repository, space
from .manager import Change, Offer, Request
from .membership import ABSENT, PackageSet, belonging, is_whole, own_packages, versions_after
from .node import LOCK_TIMEOUT_OPTION, Node
from .parts import Part
from .transaction import resolve

OPTIONS: dict[str, Any] = {
    "version": {"type": "raw"},
    "repository": {"type": "dict", "options": repository.OPTIONS},
    "timeout": {"type": "int", "default": 1800},
    "lock_timeout": LOCK_TIMEOUT_OPTION,
}


@dataclass(frozen=True)
class Outcome:
    version: str
    packages: list[str]
    steps: list[Step]
    changes: Sequence[Change] = ()
    needs: Sequence[space.Need] = ()
    installs: bool = False  # as opposed to holding what is there


def candidates(title: str, wanted: Sequence[Part], node: Node, *, in_archive: bool = False) -> list[Offer]:
    found = parts.available(wanted, node.catalogue.offers(parts.globs(wanted)), in_archive)
    if not found:
        names = ", ".join(part[0] for part in wanted).replace("{branch}", "N")
        raise GpuNodeError(
            f"No repository of this node offers {title} ({names} at one version). Check the repository's URL, and "
            f"that the node's own package sources work.\n{node.catalogue.problems}".rstrip()
        )
    return found


def plan(wanted: PackageSet, version: str, node: Node) -> Outcome:
    """A set that is whole at this version needs no network."""
    installed = node.installed
    wanted = replace(wanted, companions=(*wanted.companions, *node.database.prerequisites()))
    ownership.read(wanted.name)  # an unreadable record has to stop the plan, not the change
    if is_whole(wanted, installed, version):
        packages = belonging(wanted, versions_after(installed, []), version)
        loose = [name for name in packages if not installed[name].held]
        return Outcome(versions.upstream(version), packages, _hold_steps(wanted, loose, version, node))

    own = sorted(own_packages(wanted, installed))
    interrupted = node.database.unfinished(own)
    request, changes = resolve(wanted, version, node, installed, repair=interrupted)
    # Headers for a new kernel, say. Their scripts leave systemd alone, so a serving node can take them.
    is_addition = not interrupted and all(not change.before and not wanted.includes(change.name) for change in changes)
    if not (is_addition or node.planning_ahead):
        _refuse_under_gpu_containers(wanted, changes)
    packed, unpacked = node.catalogue.sizes(changes)
    needs = [space.Need(node.catalogue.downloads, packed, "downloads"), space.Need(Path("/usr"), unpacked, "packages")]
    space.require(needs)

    steps = [Step("finish an interrupted package transaction", partial(node.database.finish, own))] * interrupted
    if changes or interrupted:
        install = partial(_install, wanted, version, node, request, changes)
        steps.append(Step(f"install {wanted.title} {versions.upstream(version)}", install, _diff(wanted, changes)))
    packages = belonging(wanted, versions_after(installed, changes), version)
    to_hold = [name for name in packages if steps or not installed[name].held]
    holds = _hold_steps(wanted, to_hold, version, node)
    return Outcome(versions.upstream(version), packages, steps + holds, changes, needs, installs=bool(steps))


def plan_removal(wanted: PackageSet, node: Node) -> list[Step]:
    """Lift our holds and remove the packages of the set that we added. What was there before us stays."""
    record, installed = ownership.path(wanted.name), node.installed
    if not record.exists():
        return []
    ours = ownership.read(wanted.name)
    held = sorted(ours.held)
    steps = [Step(f"unhold {', '.join(held)}", partial(node.database.release, held))] if held else []
    added = sorted(name for name in ours.added if name in installed and wanted.includes(name))
    if added:
        going = sorted(node.database.removal(added))
        theirs = [name for name in going if name not in (*ours.added, *wanted.expendable)]
        if theirs:
            raise GpuNodeError(
                f"Other packages need {wanted.title}, so it was left alone. Remove them first: {', '.join(theirs)}."
            )
        changes = [Change(name, installed[name].version, None) for name in going if name in installed]
        _refuse_under_gpu_containers(wanted, changes)
        steps.append(Step(f"remove {wanted.title}", partial(node.database.remove, going), _diff(wanted, changes)))
    return [*steps, Step(f"remove {record}", record.unlink)]


def _refuse_under_gpu_containers(wanted: PackageSet, changes: Sequence[Change]) -> None:
    # An idle container has no device open, yet it would be left with libraries that match no module.
    replaces_libraries = wanted.name == "driver" and any(change.before for change in changes)
    containers = gpu_users.confined_containers() if replaces_libraries and systemd.is_booted() else []
    if containers:
        raise GpuNodeError(
            f"Containers are using this node's GPUs: {', '.join(map(gpu_users.describe, containers))}. They would "
            f"keep the old libraries of {wanted.title}, and lose their GPUs. Run gpunode.stack.upgrade, or drain "
            "the node, take away any DaemonSet pods among them, which a drain leaves, and run again."
        )
    exposure.require_none_exposed(f"Changing {wanted.title} runs package scripts, and that")


def _diff(wanted: PackageSet, changes: Sequence[Change]) -> Diff:
    ordered = sorted(changes, key=lambda change: change.name)
    return Diff(
        f"packages of {wanted.title}",
        "".join(f"{change.name} {change.before}\n" for change in ordered if change.before),
        "".join(f"{change.name} {change.after}\n" for change in ordered if change.after),
    )


def _install(wanted: PackageSet, version: str, node: Node, request: Request, changes: list[Change]) -> None:
    node.database.wait_until_free()
    installed = node.database.installed()
    if installed != node.installed:  # whoever had the lock has changed what the plan was made for
        request, changes = resolve(wanted, version, node, installed, repair=request.repair)
    if wanted.expendable or parts.installed_version(wanted.parts[0], installed):
        ownership.adopt(wanted.name)
    ownership.claim_additions(wanted.name, changes, wanted.includes)
    node.catalogue.install(request)


def _hold_steps(wanted: PackageSet, names: list[str], version: str, node: Node) -> list[Step]:
    return [Step(f"hold {', '.join(names)}", partial(_hold, wanted, version, node))] if names and wanted.is_held else []


def _hold(wanted: PackageSet, version: str, node: Node) -> None:
    installed = node.database.installed()
    names = belonging(wanted, versions_after(installed, []), version)
    ownership.adopt(wanted.name)
    # An upgrade lifts apt's holds, and one that the operator had set stays theirs.
    ownership.record_holds(wanted.name, add=[name for name in names if not node.installed.get(name, ABSENT).held])
    node.database.hold(names)
    stale = sorted(ownership.read(wanted.name).held.difference(names))
    if stale:
        node.database.release(stale)
        ownership.record_holds(wanted.name, drop=stale)
    now = node.database.installed()
    loose = [name for name in names if not now.get(name, ABSENT).held]
    if loose:
        raise GpuNodeError(f"Could not hold {', '.join(loose)}, so an upgrade could split the set. Run again.")
