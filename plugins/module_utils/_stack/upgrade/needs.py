"""How much of an outage the rest of a change takes, and who stands in its way."""

from __future__ import annotations

from dataclasses import dataclass

from ..._components.mig import mig
from ..._gpu import access, driver_users, exposure, gpu_users, mig_declaration, state
from ..._gpu.mig_declaration import Layout
from ..._host import kernels
from ..._packages import store
from ..._packages.manager import Installed
from . import access_change, holders, request
from .holders import Holder
from .journal import REVERTING, Journal
from .outage import Outage, Reason


@dataclass(frozen=True)
class Need:
    outage: Outage
    reason: Reason = Reason.NONE


def layout(journal: Journal) -> Layout:
    """The partitions that the GPUs are to have."""
    if journal.phase == REVERTING and journal.partitions:
        return mig_declaration.parse(journal.partitions)
    return declared(journal)


def declared(journal: Journal) -> Layout:
    """The layout that the node is to keep."""
    if journal.phase == REVERTING:
        return mig_declaration.from_text(journal.files[str(mig_declaration.PATH)])
    return request.layout(journal.request) or ()


def need(journal: Journal, installed: Installed) -> Need:
    goal, rebooted = journal.goal, journal.rebooted_for
    if "kernel" in journal.changes and kernels.running() != goal.kernel:
        return Need(Outage.REBOOT, Reason.KERNEL)
    found = _short_of_a_reboot(journal, installed)
    asked = journal.request["always_reboot"] and not rebooted and journal.phase != REVERTING
    return Need(Outage.REBOOT, found.reason) if asked and found.outage else found


def _short_of_a_reboot(journal: Journal, installed: Installed) -> Need:
    module = journal.goal.module
    if (module and state.loaded() != module) or (journal.reloads and not (journal.reloaded or journal.rebooted_for)):
        return Need(Outage.RELOAD, Reason.DRIVER)
    targets = mig_targets(journal)
    if any(target.awaits_reset for target in targets):
        return Need(Outage.REBOOT, Reason.MIG_MODE)
    if any(target.is_due for target in targets):
        return Need(Outage.DRAIN, Reason.MIG_LAYOUT)
    if store.pending(journal.transaction, installed) and exposure.exposed():
        return Need(Outage.DRAIN, Reason.PACKAGES)
    if access_change.is_pending(journal):
        return Need(Outage.DRAIN, Reason.GPU_ACCESS)
    return Need(Outage.NONE)


def mig_targets(journal: Journal) -> list[mig.Target]:
    return list(mig.observe(layout(journal), live=True).targets or ()) if "mig" in journal.changes else []


def obstacles(journal: Journal, found: Need) -> list[Holder]:
    """A reboot has none."""
    if found.outage == Outage.RELOAD:
        # Pods use nvidia_peermem and its like, and let go with the drain. A console's nvidia_drm stays.
        in_use = driver_users.modules_in_use()
        modules = [Holder(driver_users.user_of(name), fleeting=name != "nvidia_drm") for name in in_use]
        return holders.among(holders.users(), journal.request) + modules
    if found.outage != Outage.DRAIN:
        return []
    in_the_way = [user for target in mig_targets(journal) if target.is_due for user in target.users]
    if found.reason == Reason.MIG_LAYOUT:
        in_the_way += filter(gpu_users.is_any_plugin, holders.users())
    in_the_way += access.dependents() if access_change.is_pending(journal) else []
    return holders.among([*in_the_way, *(exposure.exposed() if journal.packages else ())], journal.request)
