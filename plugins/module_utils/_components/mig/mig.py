"""Give the GPUs their declared MIG layout, now and at every boot."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ..._base.errors import GpuNodeError
from ..._base.files import read_text
from ..._base.plan import Diff, Plan, Step, remove_file, write_file
from ..._gpu import gpu_users, mig_declaration, mig_smi, mig_state, pci, smi, state
from ..._gpu.mig_declaration import Counts, Layout, describe
from ..._gpu.mig_geometry import Profile
from ..._gpu.mig_state import Partitioning
from ..._host import boot_unit, systemd
from ..._host.boot_program import BootProgram
from ..._host.boot_unit import BootUnit, Installed
from ..._host.processes import Process
from . import mig_changes, mig_restore

_FOLLOWERS = ("gpunode-devices.service", "gpunode-cdi.service")
PROGRAM = BootProgram("mig", mig_restore)
UNIT = BootUnit(
    stem="gpunode-mig",
    description="MIG instances of the NVIDIA GPUs",
    after="systemd-modules-load.service nvidia-persistenced.service gpunode-fabric.service",
    before=f"{' '.join(_FOLLOWERS)} nvidia-cdi-refresh.service nvidia-dcgm.service nvsm.service "
    f"{boot_unit.WORKLOADS} {boot_unit.EMBEDDED_KUBELETS}",
    service=f"ExecStart={PROGRAM.command}\n",
    timeout=480,
    rule_number=70,
)
_RIVAL = boot_unit.WANTED / "nvidia-mig-manager.service"
_CONSENT = (
    "Run gpunode.stack.upgrade, which drains the node and changes the layout. Otherwise drain the node yourself, then "
    "set nvidia_driver_mig_repartition (the module's repartition) to true."
)


@dataclass(frozen=True)
class Target:
    now: Partitioning
    wanted: Counts
    # Looked for only on a GPU that is to change.
    profiles: Sequence[Profile] = ()
    users: Sequence[Process] = ()

    @property
    def awaits_reset(self) -> bool:
        return self.now.awaits_reset(self.wanted)

    @property
    def is_due(self) -> bool:
        return not self.awaits_reset and (self.now.is_pending or not self.now.has(self.wanted))


@dataclass(frozen=True)
class Observed:
    declared: str
    program: bytes
    unit: Installed
    has_rival: bool
    targets: Sequence[Target] | None  # None while there is no driver to ask
    has_gpus: bool = False

    @property
    def due(self) -> list[Target]:
        return [target for target in self.targets or () if target.is_due]


@dataclass(frozen=True)
class Consent:
    given: bool
    joined: bool = False
    offered: bool = False  # the kubelet has GPUs from a device plugin


def observe(layout: Layout, *, live: bool) -> Observed:
    """No layout stands for removing the stored one."""
    declared = read_text(mig_declaration.PATH)
    stored = mig_declaration.from_text(declared)
    targets = _targets(layout, stored) if live and (layout or stored) and _driver_answers() else None
    has_gpus = systemd.is_booted() and bool(pci.scan().gpus)
    return Observed(declared, PROGRAM.observe(), UNIT.observe(), _RIVAL.is_symlink(), targets, has_gpus)


def _driver_answers() -> bool:
    loaded = state.loaded() if state.is_live() else None
    return loaded is not None and state.libraries().get("libnvidia-ml.so.1") == loaded.version


def _targets(layout: Layout, stored: Layout) -> list[Target]:
    # A driver that has just loaded has started these.
    boot_unit.await_units(UNIT.name, *_FOLLOWERS, timeout=600)
    gpus = smi.gpus()
    wanted = mig_declaration.resolve(layout, gpus) if layout else mig_declaration.undone(stored, gpus)
    targets = []
    for gpu in (gpu for gpu in gpus if gpu.uuid in wanted):
        target = Target(mig_state.observe(gpu), wanted[gpu.uuid])
        if not target.now.has(target.wanted):
            target = Target(target.now, target.wanted, mig_smi.profiles(gpu.uuid), mig_state.users(gpu))
        targets.append(target)
    return targets


def plan(seen: Observed, layout: Layout, consent: Consent, refresh: Callable[[bool], None]) -> Plan:
    """`refresh` has the other rows catch up, and is told whether every GPU has devices."""
    text = mig_declaration.as_text(layout) if layout else ""
    _refuse_storing(seen, text, consent)
    targets = seen.targets or ()
    for target in targets:
        mig_changes.require_fit(target.now, target.wanted, target.profiles)
    for target in seen.due:
        _refuse_disruption(target, consent)

    change = _Change([target.now for target in targets if target.awaits_reset], refresh)
    steps = [
        Step(
            f"change {target.now.label} to {describe(target.wanted)}",
            partial(change.partition, target),
            Diff(target.now.label, f"{target.now}\n", f"{describe(target.wanted)}\n"),
        )
        for target in seen.due
    ]
    # The GPUs come first, so that a layout which they refuse is never the one that a boot restores.
    if layout:
        steps += write_file(mig_declaration.PATH, seen.declared, text)
        steps += PROGRAM.install_steps(seen.program) + UNIT.install_steps(seen.unit)
    else:
        steps += UNIT.removal_steps(seen.unit) + PROGRAM.removal_steps(seen.program)
        steps += remove_file(mig_declaration.PATH, seen.declared)
    if seen.due:
        steps.append(Step("bring the device links and the CDI spec up to date", change.publish))
    return Plan(steps, change.facts)


def _refuse_storing(seen: Observed, text: str, consent: Consent) -> None:
    if text and seen.has_rival:
        raise GpuNodeError(
            f"{_RIVAL.name} is enabled, and two programs would fight over the MIG layout at each boot. Run `systemctl "
            f"disable {_RIVAL.name}`, or leave MIG to it and declare no layout."
        )
    if seen.targets is None and seen.has_gpus and seen.declared and not text:
        raise GpuNodeError(
            "MIG cannot be turned off while the driver does not answer or waits for a reboot, and without its layout "
            "a GPU could boot with MIG on and no instances. The layout was kept. Reboot, then run again."
        )
    if seen.targets is None and seen.declared not in ("", text) and consent.joined and not consent.given:
        raise GpuNodeError(
            f"The layout differs from {mig_declaration.PATH}, so the next boot would take away devices that this "
            f"node's pods ask for. {_CONSENT}"
        )


def _refuse_disruption(target: Target, consent: Consent) -> None:
    now = target.now
    if now.has(target.wanted):
        return  # only a pending mode is called off
    change = f"{now.label} has {now} and is to have {describe(target.wanted)}"
    if not consent.given and (now.instances or (consent.offered and not now.gpu.mig)):
        raise GpuNodeError(f"{change}, which takes its present devices away. {_CONSENT}")
    _refuse_users(change, target.users)


def _refuse_users(change: str, users: Sequence[Process]) -> None:
    if users:
        raise GpuNodeError(
            f"{change}, but it is in use by {', '.join(gpu_users.names(users))}. gpunode.stack.upgrade drains a node "
            "that has joined a cluster, and changes its layout. Otherwise stop them, then run again."
        )


@dataclass
class _Change:
    """All GPUs get their new layout, or none does."""

    pending: list[Partitioning]
    refresh: Callable[[bool], None]
    begun: list[Partitioning] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)  # only trying shows whether a GPU can be reset

    def __post_init__(self) -> None:
        self._note_pending()

    def _note_pending(self) -> None:
        labels = ", ".join(now.label for now in self.pending)
        reason = f"the new MIG mode of {labels} needs a GPU reset, which was refused" if labels else ""
        self.facts.update(reboot_required=bool(reason), reboot_reason=reason)

    def partition(self, target: Target) -> None:
        try:
            if not target.now.has(target.wanted):  # the GPUs before this one took time
                _refuse_users(f"{target.now.label} is to change", mig_state.users(target.now.gpu))
            self.begun.append(target.now)
            now = mig_changes.partition(target.now, target.wanted)
        except GpuNodeError as error:
            raise GpuNodeError(f"{error}\n{self._undo()}") from None
        if now.is_pending:
            self.pending.append(now)
            self._note_pending()

    def _undo(self) -> str:
        left = []
        for before in reversed(self.begun):
            try:
                mig_changes.put_back(before)
            except GpuNodeError as error:
                left.append(f"{before.label} could not be put back to {before}: {error}")
        with suppress(GpuNodeError):  # the first failure is the one to report, and cdi_spec finds a stale spec
            self.publish()
        if left:
            return "\n".join([*left, "Keep the node drained, and reboot it to restore the stored layout."])
        return "Every GPU has the layout that it had before."

    def publish(self) -> None:
        self.refresh(not any(now.gpu.mig for now in self.pending))
