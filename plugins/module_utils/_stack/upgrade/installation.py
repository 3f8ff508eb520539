"""Make a staged transaction, and leave the driver and the toolkit held and built as bootstrap would."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack, nullcontext, suppress

from ..._base.errors import GpuNodeError
from ..._components import table
from ..._components.driver import dkms, leftovers, package_set
from ..._components.driver import packages as driver_packages
from ..._components.toolkit import toolkit
from ..._host import kernels
from ..._packages import ownership, store
from ..._packages.manager import Change
from ..._packages.node import Node
from . import prebuild
from .journal import REVERTING, End, Journal

# Consent was asked before staging, and a change that has begun has to be finished.
_AGREED = {"replace_loaded": True, "allow_downgrade": True, "allow_escapes": True}


def forward(journal: Journal, changes: Sequence[Change], held: Sequence[str]) -> None:
    """`held`: the packages that were on hold before."""
    request, after = journal.request, journal.after
    with ExitStack() as stack, prebuild.offered(), dkms.explained(after.driver.get("version", ""), prebuild.LOG):
        if request["driver"]["managed"] and journal.changes.keys() & {"driver", "kernel"}:
            leftovers.clear(request["driver"], Node(request["driver"], stack), after.driver)
        _claim(changes)
        _change(journal, changes, held, stack)
        # Each set is whole now, so these contact no repository.
        if request["driver"]["managed"] and journal.changes.keys() & {"driver", "kernel"}:
            params = {**request["driver"], **after.driver, "cuda": None, "fabric_manager": "never", **_AGREED}
            releases = sorted({*kernels.in_use(), after.kernel})
            moved, node = after.kernel if "kernel" in journal.changes else None, Node(params, stack)
            driver_packages.plan_for(params, node, releases, table.DAEMONS, next_kernel=moved, is_staged=True)[
                0
            ].apply()
        if "toolkit" in journal.changes:
            params = {**request["toolkit"], "version": after.toolkit, **_AGREED}
            toolkit.plan_for(params, Node(params, stack))[0].apply()


def _claim(changes: Sequence[Change]) -> None:
    """A kernel is the operator's, even if it came with us."""
    for name, is_member in {"toolkit": toolkit.TOOLKIT.includes, "driver": package_set.is_drivers}.items():
        members = [change for change in changes if is_member(change.name)]
        if any(change.before for change in members):
            ownership.adopt(name)
        if members:
            ownership.claim_additions(name, members, is_member)


def back(journal: Journal) -> None:
    prebuild.discard()
    with ExitStack() as stack:
        _change(journal, journal.transaction, journal.held, stack)
    _build(journal.before, journal.request["driver"]["timeout"])


def follow_driver(journal: Journal) -> None:
    """What does not build must not keep the old driver from coming back. Validation names it then."""
    if journal.changes.keys() & {"driver", "kernel"}:
        releases = [journal.goal.kernel, *(each for each in kernels.in_use() if each != journal.goal.kernel)]
        for row in table.ROWS:
            with suppress(GpuNodeError) if journal.phase == REVERTING else nullcontext():
                row.follow_driver(releases, journal.request["driver"]["timeout"])


def _build(end: End, timeout: float) -> None:
    if end.module and end.driver.get("build") == "dkms":
        for release in filter(kernels.has_headers, kernels.in_use()):
            dkms.ensure_built(release, end.module, timeout)


def _change(journal: Journal, changes: Sequence[Change], held: Sequence[str], stack: ExitStack) -> None:
    """apt lifts the hold of a package that it changes, and dnf's lock names the version."""
    if not changes:
        return
    database = Node(journal.request["driver"], stack).database
    store.apply(changes, database)
    installed, names = database.installed(), {change.name for change in changes}
    loose = [name for name in held if name in names and name in installed and not installed[name].held]
    if loose:
        database.hold(loose)
    gone = sorted(names - set(installed))
    if gone:
        database.release(gone)
