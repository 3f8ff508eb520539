"""Take the node to the goal of its journal, as far as the outage that the controller has prepared for allows.

Each call reads from the machine what is left, so it also serves after a reboot or an interruption.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ..._base import waiting
from ..._base.errors import GpuNodeError
from ..._base.files import read_verbatim
from ..._base.plan import Plan, set_file
from ..._components import table
from ..._components.modules import module_options
from ..._gpu import next_boot, state
from ..._host import boot_choice, bootloader, kernels, system, systemd
from ..._packages.node import Node
from . import access_change, installation, needs, partitions, reloading, settling
from .journal import REVERTING, STAGED, SWITCHING, Journal
from .needs import Need
from .outage import Outage, Reason
from .replies import Progress


class _TooShortError(Exception):
    def __init__(self, outage: Outage, why: str) -> None:
        self.outage, self.why = outage, why


class Switch:
    def __init__(self, journal: Journal, allowed: Outage, patience: float) -> None:
        """`patience`: how long to wait for processes that are on their way out."""
        self._journal, self._allowed, self._patience = journal, allowed, patience
        self._progress = Progress()

    def run(self) -> Progress:
        try:
            self._advance()
        except _TooShortError as short:
            self._progress.needs, self._progress.why = short.outage.word, short.why
        return self._progress

    @contextmanager
    def _timing(self, phase: str) -> Iterator[None]:
        began = time.monotonic()
        yield
        self._progress.seconds[phase] = self._progress.seconds.get(phase, 0) + time.monotonic() - began

    def _require(self, outage: Outage, why: str) -> None:
        if outage > self._allowed:
            raise _TooShortError(outage, why)

    def _advance(self) -> None:
        journal = self._journal
        with self._timing("unload"):
            if journal.rebooted_for:
                settling.await_units()
            with ExitStack() as stack:
                installed = Node(journal.request["driver"], stack).installed
            need = needs.need(journal, installed)
            self._require(need.outage, f"the {need.reason.value} changes")
            if journal.phase == STAGED:
                self._begin([name for name, package in installed.items() if package.held])
            need = self._free_the_gpus(need) if need.outage in (Outage.DRAIN, Outage.RELOAD) else need
            self._refuse_second_reboot(need)
        with self._timing("install"):
            self._install(need)
            installation.follow_driver(journal)
        with self._timing("load"):
            need = self._load(need)
            if need.outage != Outage.REBOOT:
                need = self._settle()
        if need.outage == Outage.REBOOT:
            self._reboot(need)

    def _begin(self, held: list[str]) -> None:
        journal = self._journal
        journal.files = {str(path): read_verbatim(path) for row in table.ROWS for path in row.rollback_files()}
        journal.held = held
        partitions.remember(journal)
        journal.phase = SWITCHING
        journal.save()

    def _free_the_gpus(self, need: Need) -> Need:
        """Where that fails, only a reboot helps."""
        journal = self._journal
        for row in reversed(table.ROWS):
            row.pause()
        left = waiting.poll(
            lambda: needs.obstacles(journal, need), lambda found: not found, timeout=self._patience, interval=0.5
        )
        why = f"the GPUs are in use by {', '.join(holder.name for holder in left)}" if left else ""
        if not why and need.reason not in (Reason.PACKAGES, Reason.GPU_ACCESS):
            why = reloading.down(journal, unloads=need.outage == Outage.RELOAD)
        if why:
            self._require(Outage.REBOOT, why)
        return Need(Outage.REBOOT, need.reason) if why else need

    def _install(self, need: Need) -> None:
        journal = self._journal
        access_change.apply(journal)  # before the toolkit's package writes its config anew
        if journal.phase == SWITCHING:
            installation.forward(journal, journal.packages, journal.held)
            return
        for path in (path for row in table.ROWS for path in row.rollback_files()):
            if str(path) in journal.files:  # an earlier release saved only those that it changed
                Plan(set_file(path, read_verbatim(path), journal.files[str(path)])).apply()
        if need.reason != Reason.KERNEL:  # the transaction may take the running kernel away
            installation.back(journal)

    def _load(self, need: Need) -> Need:
        journal, reboots = self._journal, need.outage == Outage.REBOOT
        if not (reboots or need.outage == Outage.RELOAD or journal.reloads or "options" in journal.changes):
            return need
        pending = reloading.load(journal, now=not reboots, may_replace=self._allowed >= Outage.RELOAD)
        if pending:
            self._require(Outage.REBOOT, pending)
            return Need(Outage.REBOOT, Reason.DRIVER)
        return need

    def _settle(self) -> Need:
        journal = self._journal
        if self._leaves_a_kernel_bare():
            boot_choice.make_default(journal.goal.kernel)  # it has booted, and is now the only one with a driver
        settling.start_daemons(journal)
        pending = partitions.apply(journal) if "mig" in journal.changes else ""
        if pending:
            self._require(Outage.REBOOT, pending)
            return Need(Outage.REBOOT, Reason.MIG_MODE)
        settling.publish_devices(journal)
        settling.reopen_gate()
        settling.bring_back(journal)
        return Need(Outage.NONE)

    def _leaves_a_kernel_bare(self) -> bool:
        """A precompiled module may exist only for the new kernel. The old one then serves only for the way back."""
        journal = self._journal
        is_forward = "kernel" in journal.changes and journal.phase != REVERTING
        is_precompiled = journal.after.driver.get("build") == "precompiled"
        return is_forward and is_precompiled and state.on_disk(journal.before.kernel) != journal.after.module

    def _choose_kernel(self) -> None:
        journal = self._journal
        if "kernel" not in journal.changes:
            # A kernel that an update has left waiting is not part of this change.
            if bootloader.upcoming():
                boot_choice.boot_once(journal.before.kernel)
            return
        boot_choice.forget_once()
        boot_choice.pin(journal.before.kernel)
        boot_choice.boot_once(journal.goal.kernel)

    def _refuse_second_reboot(self, need: Need) -> None:
        if need.outage != Outage.REBOOT or need.reason.value not in self._journal.rebooted_for:
            return
        if need.reason == Reason.KERNEL:
            raise GpuNodeError(
                f"The node was rebooted into kernel {self._journal.goal.kernel}, and came back with another, "
                f"{kernels.running()}. That kernel may not boot on this machine: see its console, and `journalctl "
                "--list-boots`."
            )
        wanted, loaded = self._journal.goal.module, state.loaded()
        if need.reason == Reason.DRIVER and wanted and loaded != wanted:
            raise GpuNodeError(
                f"The node was rebooted for the driver, but has {loaded or 'none'} loaded in place of {wanted}. "
                "Another reboot for it would not help. Run `journalctl --boot --grep nvidia` on the node to see why."
            )
        raise GpuNodeError(
            f"The node was rebooted for the {need.reason.value}, but the change is still due. Another reboot for it "
            "would not help. See `dmesg` and `journalctl --boot` on the node."
        )

    def _reboot(self, need: Need) -> None:
        journal = self._journal
        self._refuse_second_reboot(need)
        with self._timing("initramfs"):
            self._choose_kernel()
            reloading.renew_for_boot(journal)
        if "mig" in journal.changes:
            partitions.store_for_boot(journal)
        upcoming = next_boot.observe()
        problem = next_boot.first_problem(upcoming[:1] if self._leaves_a_kernel_bare() else upcoming, state.libraries())
        if problem and journal.phase != REVERTING:
            raise GpuNodeError(f"The node was not rebooted, because {problem}")
        self._progress.rebooting = system.identity().boot_id
        journal.reboots[self._progress.rebooting] = need.reason.value
        journal.save()
        systemd.reboot_soon(need.reason.value)


def turn_back(journal: Journal, cause: str) -> None:
    if journal.phase == SWITCHING:
        journal.phase, journal.cause, journal.reloaded, journal.reboots = REVERTING, cause, False, {}
        journal.files.setdefault(str(module_options.PATH), "")  # an earlier release knew only the former name
        # If the old driver was never unloaded, and nothing was put under it, it can stay.
        journal.reloads = journal.reloads and reloading.has_other_options(journal)
        journal.save()
