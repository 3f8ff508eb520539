"""Work out the transaction that makes a set whole, and refuse one that would do more or less."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from .._base import versions
from .._base.errors import GpuNodeError
from . import parts
from .manager import Change, Installed, Request, UnresolvableError
from .membership import ABSENT, PackageSet, own_packages, retired, versioned, versions_after
from .node import Node
from .parts import Part, same


class MissingPartError(GpuNodeError):
    def __init__(self, part: Part, message: str) -> None:
        super().__init__(message)
        self.part = part


def resolve(
    wanted: PackageSet, version: str, node: Node, installed: Installed, *, repair: bool
) -> tuple[Request, list[Change]]:
    exact = _members(wanted, version, node, installed) | dict(wanted.builds)
    missing = [name for name in wanted.companions if name not in installed and name not in exact]
    leaving = {*retired(wanted, installed, version), *(name for name in wanted.replaces if name in installed)}
    if repair:
        # When it repairs, apt moves no dependency that it is not told to.
        old = sorted(set(versioned(wanted, installed)) - leaving - set(exact))
        exact |= _offered_at(wanted, old, version, node)
    request = Request(exact, (*missing, *wanted.extras), tuple(sorted(leaving - set(exact))), wanted.family, repair)
    try:
        changes = node.catalogue.simulate(request)
    except UnresolvableError:
        # apt gives up rather than drop a package that the new version has under another name.
        old = [name for name, found in versioned(wanted, installed).items() if not same(found, version)]
        dropped = set(old).difference(_offered_at(wanted, old, version, node), request.remove)
        if not dropped:
            raise
        request = replace(request, remove=(*request.remove, *sorted(dropped)))
        changes = node.catalogue.simulate(request)

    # Where a dependency names no version, the solver takes the newest or leaves the old one.
    touched = own_packages(wanted, installed).union(change.name for change in changes)
    after = versions_after(installed, changes)
    astray = [name for name in touched if name in after and wanted.includes(name) and not same(after[name], version)]
    corrections = _offered_at(wanted, sorted(set(astray) - set(wanted.builds)), version, node)
    if corrections:
        request = replace(request, exact={**exact, **corrections})
        changes = node.catalogue.simulate(request)
    refuse_side_effects(wanted, installed, changes, node.database.release_advice)
    refuse_split(wanted, versions_after(installed, changes), request.exact)
    incoming = [change.name for change in changes if change.after]
    for name in exact:
        if later := parts.successor(name, incoming):
            raise GpuNodeError(
                f"{name} is retired: it only leads to {later}, of another branch. Mixed versions do not work "
                f"together, so nothing was installed. Ask for that branch.{versions.how_to_choose(wanted.name)}"
            )
    return request, changes


def _members(wanted: PackageSet, version: str, node: Node, installed: Installed) -> dict[str, str]:
    stays = parts.installed_version(wanted.parts[0], installed) == version
    offers = node.catalogue.offers(parts.globs(wanted.parts))
    members: dict[str, str] = {}
    for part in wanted.parts:
        name = parts.installed_name(part, version, installed)
        offer = parts.offered(part, next(iter(members.values()), version), offers, wanted.in_archive)
        if name and (stays or not offer):
            members[name] = installed[name].version
        elif offer:
            members[offer[0]] = offer[1].version
        else:
            names = " or ".join(dict.fromkeys(parts.name_at(template, version) for template in part))
            there = sorted({o.version for n in parts.matching(part, offers) for o in offers[n]}, key=versions.numbers)
            choices = ", ".join(dict.fromkeys(map(versions.upstream, there)))
            hint = f"That package is there at {choices}." if there else "Give the node a source that has that package."
            raise MissingPartError(
                part,
                f"No repository has all of {wanted.title} at {versions.upstream(version)}: it lacks {names}. Mixed "
                f"versions do not work together, so nothing was installed. {hint}{versions.how_to_choose(wanted.name)}",
            )
    return members


def _offered_at(wanted: PackageSet, names: Sequence[str], version: str, node: Node) -> dict[str, str]:
    offers = node.catalogue.offers(names) if names else {}
    found = (parts.offered((name,), version, offers, wanted.in_archive) for name in names)
    return {name: offer.version for name, offer in filter(None, found)}


def refuse_side_effects(wanted: PackageSet, installed: Installed, changes: Sequence[Change], release: str) -> None:
    own = own_packages(wanted, installed)
    foreign = [change for change in changes if change.name not in own]
    removed = [change.name for change in foreign if change.after is None]
    held = [change.name for change in foreign if change.before and installed.get(change.name, ABSENT).held]
    if removed:
        raise GpuNodeError(
            f"Installing {wanted.title} would remove {', '.join(removed)}, which this collection does not own. Remove "
            "that yourself if it may go, or ask for a version that agrees with "
            f"it.{versions.how_to_choose(wanted.name)}"
        )
    if held:
        raise GpuNodeError(
            f"Installing {wanted.title} would change {', '.join(held)}, which someone has put on hold. Lift the hold "
            f"with {release}, or ask for a version that agrees with it.{versions.how_to_choose(wanted.name)}"
        )


def refuse_split(wanted: PackageSet, after: Mapping[str, str], members: Mapping[str, str]) -> None:
    astray = [f"{n} {after.get(n, 'out')}" for n, version in members.items() if not same(after.get(n, ""), version)]
    if astray:
        raise GpuNodeError(
            f"The package manager would not install all of {wanted.title} at one version: it would leave "
            f"{', '.join(astray)}. Mixed versions do not work together. Ask for one that the repository has "
            f"whole.{versions.how_to_choose(wanted.name)}"
        )
