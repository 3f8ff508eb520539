"""Keep one current CDI spec for the GPUs, and find others that get in its way."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

from ..._base import waiting
from ..._base.errors import GpuNodeError
from ..._base.findings import Check, Finding, fail, ok, warn
from ..._base.plan import Plan, Step
from ..._gpu import cdi_files, devices, media, mig_state, smi, state
from ..._gpu.cdi_files import Spec
from ..._host import commands
from ..._host.boot_unit import BootUnit, Installed
from ..component import STATE_OPTION, Component, Remedy, Walk, Wanted
from ..departure import Departure, Removal, removing
from ..machine import Machine
from . import toolkit_units

# The toolkit's own refresh unit writes this path too. Two files with the same devices would cancel each other out.
PATH = cdi_files.DIRECTORIES[-1] / "nvidia.yaml"
_TOOLKITS_UNIT = Path("/lib/systemd/system", toolkit_units.SERVICE)
UNIT = BootUnit(
    stem="gpunode-cdi",
    description="CDI spec for the NVIDIA GPUs",
    after="systemd-modules-load.service gpunode-devices.service",
    # Both make the device files, and the one that loses that race gives up.
    started_first=("gpunode-devices.service",),
    service=f"""# Without this flag, the spec can need containerd 1.7.16 or CRI-O 1.30.
Environment=NVIDIA_CTK_CDI_GENERATE_FEATURE_FLAGS=no-additional-gids-for-device-nodes
EnvironmentFile=-/etc/nvidia-container-toolkit/nvidia-cdi-refresh.env
ExecStart=/usr/bin/nvidia-smi -L
ExecStart=-/usr/bin/nvidia-ctk system create-device-nodes --control-devices
ExecStart=/usr/bin/nvidia-ctk cdi generate --output={PATH}
""",
)
_REMAKE = (
    "Run gpunode.stack.validate with gpunode_repair=true, or run gpunode.stack.bootstrap. See `journalctl -u "
    f"{UNIT.name}`."
)
_HARM = "so containers that are given a CDI device fail"


@dataclass(frozen=True)
class Observed:
    unit: Installed
    specs: Sequence[Spec]
    stale: Mapping[Path, str] | None  # why, by spec; None while the driver or the toolkit cannot make one
    toolkit_refreshes: bool


def observe() -> Observed:
    return compare(_uuids())


def compare(uuids: Collection[str] | None) -> Observed:
    """The specs, against the GPUs and MIG devices that exist now."""
    specs = cdi_files.find()
    stale = None if uuids is None else {spec.path: cdi_files.why_stale(spec, uuids) for spec in specs}
    return Observed(UNIT.observe(), specs, stale, _TOOLKITS_UNIT.exists())


def _uuids() -> list[str] | None:
    if not (state.is_live() and commands.find("nvidia-ctk")):
        return None
    try:
        return smi.uuids()
    except GpuNodeError:
        return None  # validation says what is wrong with the driver


def specs_current(machine: Machine, *, before_pods: bool = False) -> Finding:
    def look() -> Finding:
        return judge(compare(machine.device_uuids), relied_on=machine.relies_on_cdi)

    first = look()
    if first.status != "fail":
        return first
    # There may be no device to make a spec of.
    if before_pods and mig_state.awaits_a_manager(machine.working_gpus, machine.mig_layout):
        return replace(first, status="warn")
    # A driver that has just loaded has started the unit.
    waiting.poll(lambda: machine.is_starting(UNIT.name), lambda busy: not busy, timeout=machine.expected.timeout)
    return look()


def judge(seen: Observed, *, relied_on: bool) -> Finding:
    """Others' specs fail only a node whose pods get their GPUs from a spec."""
    stale = {path: reason for path, reason in (seen.stale or {}).items() if reason}
    kept = seen.unit.enabled
    if kept and all(spec.path != PATH for spec in seen.specs):
        return fail(f"there is no {PATH}", cause=f"the CDI spec is missing, {_HARM}", fix=_REMAKE)
    findings = []
    for spec in seen.specs:
        if spec.path in stale:
            is_ours = kept and spec.path == PATH
            # The socket of a daemon that is stopped is that daemon's finding.
            is_socket = stale[spec.path].startswith(("/run/", "/var/run/"))
            matters = (is_ours and not is_socket) or (relied_on and not _is_overridden(spec, seen))
            findings.append(
                (fail if matters else warn)(
                    f"{spec.path}: {stale[spec.path]}",
                    cause=f"a CDI spec is stale, {_HARM}",
                    fix=_REMAKE if is_ours else f"Delete {spec.path}, or have whatever made it make it again.",
                )
            )
    findings += [
        (fail if relied_on else warn)(
            f"{one.path} and {other.path} both name the device {min(one.names & other.names)}",
            cause="two CDI specs in one directory name the same GPUs, so runtimes refuse them from both",
            fix=f"Delete {other.path if one.path == PATH else one.path}.",
        )
        for one, other in combinations(seen.specs, 2)
        if one.path.parent == other.path.parent and one.names & other.names
    ]
    current = ok(f"current: {', '.join(str(spec.path) for spec in seen.specs)}" if seen.specs else "no spec is kept")
    return min(findings, key=lambda finding: finding.status != "fail", default=current)


def _is_overridden(spec: Spec, seen: Observed) -> bool:
    return spec.path.parent != PATH.parent and any(other.path.parent == PATH.parent for other in seen.specs)


class Cdi(Component):
    name = "cdi"
    boot_unit = UNIT
    daemons = toolkit_units.UNITS
    made_with = ("toolkit",)
    checks = (
        Check(
            "driver.cdi",
            specs_current,
            ("driver.cuda",),
            at_gate=True,
            before_pods=partial(specs_current, before_pods=True),
        ),
    )

    def options(self) -> dict[str, Any]:
        return {"state": STATE_OPTION}

    def plan(self, walk: Walk, wanted: Wanted) -> Plan:
        seen = observe()
        made = plan(seen, present=wanted["state"] == "present", libraries=media.files)
        return replace(made, steps=[*made.steps, *toolkit_units.start_steps()]) if seen.toolkit_refreshes else made

    def kept(self) -> Wanted | None:
        return {"state": "present"} if UNIT.observe().enabled else None

    def up(self, machine: Machine) -> list[Remedy]:
        return [Remedy(f"generate {PATH}", _lacks_cdi_spec, refresh)] if UNIT.observe().enabled else []

    def refresh(self, *, has_devices: bool) -> None:
        if has_devices:
            refresh()

    def resume(self) -> None:
        toolkit_units.release()

    def remove(self, departure: Departure) -> Removal:
        from ..._packages import ownership

        is_void = departure.is_live and (departure.goes("driver") or departure.goes("toolkit"))
        leaving = plan(compare(None), present=False)
        # A driver that stays may lose libraries that we added, and the toolkit's unit would keep them in its spec.
        is_outdated = departure.is_live and not is_void and _TOOLKITS_UNIT.exists() and ownership.read("driver").added
        renewal = [Step(f"have the toolkit make {PATH} again", refresh)] if is_outdated else []
        return Removal(down=leaving.steps, steps=removing([PATH]) if is_void else [], afterwards=renewal)


def _lacks_cdi_spec() -> bool:
    stale = observe().stale
    return stale is not None and stale.get(PATH) != ""


def plan(seen: Observed, *, present: bool, libraries: Callable[[], Mapping[str, str]] = dict) -> Plan:
    ours = next((spec for spec in seen.specs if spec.path == PATH), None)
    if not present:
        steps = UNIT.removal_steps(seen.unit)
        if steps and ours and not seen.toolkit_refreshes:
            steps.insert(0, Step(f"remove {PATH}", PATH.unlink))
        return Plan(steps, {"path": str(PATH), "rivals": []})
    steps = UNIT.install_steps(seen.unit)
    reason = "" if seen.stale is None else seen.stale[PATH] if ours else "there is none"
    if ours and seen.stale is not None and not reason:
        reason = ", ".join(f"it lacks {name}" for name in media.left_out(ours, libraries()))
    if reason:
        steps.append(Step(f"generate {PATH}: {reason}", _generate))
    rivals = {str(spec.path): harm for spec in seen.specs if spec is not ours and (harm := _harm(spec, ours, seen))}
    warnings = [f"The CDI spec {path} {harm}. Delete it: {PATH} is kept current." for path, harm in rivals.items()]
    return Plan(steps, {"path": str(PATH), "rivals": sorted(rivals)}, warnings)


def _harm(rival: Spec, ours: Spec | None, seen: Observed) -> str:
    stale = (seen.stale or {}).get(rival.path)
    if rival.path.parent == PATH.parent and (ours is None or rival.names & ours.names):
        also = f" (it is stale too: {stale})" if stale else ""
        return f"names the same GPUs in the same directory, so runtimes will refuse them from both{also}"
    return f"is stale ({stale}), and containers that are given a device from it will fail" if stale else ""


def refresh() -> None:
    """After the devices have changed, have whichever unit keeps the spec make it again."""
    if UNIT.observe().enabled:
        _generate()
    elif _TOOLKITS_UNIT.exists() and PATH.exists():
        commands.output(["systemctl", "restart", _TOOLKITS_UNIT.name], timeout=400)


def _generate() -> None:
    devices.remove_stale()
    failure = UNIT.run()
    seen = observe()
    reason = (seen.stale or {}).get(PATH, "it is missing")
    if failure or reason:
        raise GpuNodeError(
            f"{UNIT.name} did not leave a current {PATH}, so containers that ask for a CDI device will fail: "
            f"{failure or reason}\nSee `journalctl -u {UNIT.name}`, and any settings in "
            "/etc/nvidia-container-toolkit/nvidia-cdi-refresh.env."
        )
