"""Put the agent on a node, or take it away, without restarting anything that serves pods."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from .._base.errors import GpuNodeError
from .._base.files import read_verbatim
from .._base.plan import Plan, Step, set_file
from .._gpu import exposure
from .._host import boot_unit, commands, locks, systemd
from .._kubelet import cordon, kubelet
from .._kubelet.own_node import OwnNode
from . import gate, health, holds, publisher, reports, settings, survival, units
from .reports import Report
from .settings import Settings
from .units import PROGRAM

OFF = Settings(gate=False, watch=False, clear_rejected_pods=False)
# As they are stopped.
_OURS = (
    units.METRICS,
    units.CONTAINMENT,
    survival.UNIT,
    units.CLEARING,
    units.TIMER,
    units.WATCH,
    gate.RECOVERY,
    gate.UNIT,
    gate.ANNOUNCER,
    gate.PUBLISHER,
)


@dataclass(frozen=True)
class Observed:
    program: bytes = b""
    executable: bool = True
    settings: str = ""
    files: Mapping[Path, str] = field(default_factory=dict)
    links: frozenset[Path] = frozenset()
    metrics: tuple[Path, ...] = ()  # the files that the stored settings name, if they exist
    has_troubles: bool = False
    blocked: bool = False  # the device plugin, or the kubelet
    # The rest is empty while this system is not the one that runs.
    units: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    verdict: Report | None = None
    has_state: bool = False
    holding: bool = False

    @property
    def stored(self) -> Settings | None:
        with contextlib.suppress(GpuNodeError):
            return settings.parse(self.settings)
        return None

    @property
    def kubelet_is_up(self) -> bool:
        return any(self.unit(name, "MainPID") not in ("", "0") for name in holds.KUBELETS)

    def unit(self, name: str, key: str) -> str:
        return self.units.get(name, {}).get(key, "")

    def is_up(self, name: str) -> bool:
        return self.unit(name, "ActiveState") not in ("", "inactive")


def observe(*, live: bool) -> Observed:
    seen = Observed(
        program=PROGRAM.observe(),
        executable=os.access(PROGRAM.path, os.X_OK),
        settings=read_verbatim(settings.PATH),
        files={path: read_verbatim(path) for path in units.files(OFF)},
        links=frozenset(filter(Path.is_symlink, units.links(OFF))),
        has_troubles=health.PATH.exists(),
        blocked=bool(holds.blocked_sockets()) or holds.KUBELET_BLOCKED.exists(),
    )
    metrics = (seen.stored.metrics, seen.stored.gpu_metrics_file) if seen.stored else ()
    seen = replace(seen, metrics=tuple(path for path in metrics if path and path.exists()))
    if not live:
        return seen
    names = ("LoadState", "ActiveState", "MainPID", "Description")
    return replace(
        seen,
        units=systemd.properties_of((*_OURS, *holds.KUBELETS), *names),
        verdict=reports.load(reports.GATE),
        has_state=reports.DIRECTORY.exists(),
        holding=survival.HOLDING.exists(),
    )


def plan(
    seen: Observed, wanted: Settings | None, told: Mapping[str, str] | None = None, *, keep_cordon: bool = False
) -> Plan:
    """No settings stand for removing it. `told` joins the return values."""
    after, files = wanted or OFF, units.files(wanted or OFF)
    facts: dict[str, str] = {**(told or {}), "remaining": ""}
    steps = _lifting(seen, after, files, facts, keep_cordon=keep_cordon)
    if wanted:
        steps += PROGRAM.install_steps(seen.program if seen.executable else b"")
        steps += set_file(settings.PATH, seen.settings, wanted.as_text())
    if after.gate and seen.kubelet_is_up and not seen.verdict:
        # Or the next restart of the kubelet would be taken for a boot.
        steps.append(Step("leave the gate open until the next boot", partial(reports.store, reports.GATE, Report([]))))
    links = units.links(after)
    steps += [Step(f"remove {link}", partial(_unlink, link)) for link in sorted(seen.links) if not links[link]]
    for path, text in files.items():
        changes = set_file(path, seen.files.get(path, ""), text)
        steps += changes if text else [replace(step, apply=partial(_unlink, path)) for step in changes]
    steps += [
        Step(f"link {link}", partial(boot_unit.enable, boot_unit.UNITS / link.name, link.parent))
        for link, needed in links.items()
        if needed and link not in seen.links
    ]
    stale = [path for path in seen.metrics if path not in (after.metrics, after.gpu_metrics_file)]
    steps += [Step(f"remove {path}", partial(path.unlink, missing_ok=True)) for path in stale]
    if seen.has_troubles and not after.watch:
        steps.append(Step(f"remove {health.PATH}", partial(health.PATH.unlink, missing_ok=True)))
    if not wanted:
        steps += PROGRAM.removal_steps(seen.program) + set_file(settings.PATH, seen.settings, "")
        if seen.has_state:
            steps.append(
                Step(f"remove {reports.DIRECTORY}", partial(shutil.rmtree, reports.DIRECTORY, ignore_errors=True))
            )
    if steps and _is_outdated(seen, after):
        steps.append(Step("reload systemd, unless that would cost a container its GPU", partial(_reload, facts)))
    if after.watch and seen.units and seen.unit(units.TIMER, "ActiveState") != "active":
        steps.append(Step(f"start {units.TIMER}", partial(_systemctl, "start", units.TIMER)))
    for name in (units.METRICS, units.CONTAINMENT):
        if files[boot_unit.UNITS / name] and seen.units and not seen.is_up(name):
            # Its turn comes after the gate, which may be waiting.
            steps.append(Step(f"start {name}", partial(_systemctl, "start", "--no-block", name)))
    return Plan(steps, facts)


def _lifting(
    seen: Observed, after: Settings, files: Mapping[Path, str], facts: dict[str, str], *, keep_cordon: bool
) -> list[Step]:
    """End what the new settings do not have, while its files are still there."""
    ending = [name for name in _OURS if seen.is_up(name) and not files[boot_unit.UNITS / name]]
    steps = [Step(f"stop {name}", partial(_stop, name)) for name in ending]
    if seen.holding and not after.survive_reset:
        steps.append(Step("let the kubelet reach the API server", survival.lift_leftover))
    held = seen.blocked or bool(seen.verdict and seen.verdict.failures and seen.verdict.policy != "warn")
    forgotten = bool(seen.verdict and seen.verdict.findings) and not after.gate
    released = held and (not after.gate or after.gate_policy == "warn")
    if released or forgotten:
        steps.append(
            Step(
                "let the kubelet and GPU work past the gate",
                partial(_release, live=bool(seen.units), keep_verdict=after.gate),
            )
        )
    reported = bool(seen.files.get(boot_unit.UNITS / gate.PUBLISHER))
    silent = not after.publishes
    if seen.units and reported and (released or forgotten or silent):
        withdraw = partial(publisher.withdraw, keep_condition=not (silent or forgotten), keep_cordon=keep_cordon)
        summary = "take back what the gate and the watch have put on the Node"
        left = f"its {publisher.CONDITION} condition, and a cordon by the gate"
        steps.append(Step(summary, partial(_withdraw, facts, withdraw, left)))
    if seen.units and seen.files.get(boot_unit.UNITS / units.CONTAINMENT) and not (after.watch or keep_cordon):
        steps.append(Step("lift any cordon of the watch", partial(_withdraw, facts, _lift, "a cordon by the watch")))
    return steps


def _is_outdated(seen: Observed, after: Settings) -> bool:
    """Whether this boot needs what systemd has not loaded. All else can wait for the next one."""
    timer = seen.unit(units.TIMER, "LoadState") == "loaded" and after.watch
    if timer and f" {after.watch_interval} s" not in seen.unit(units.TIMER, "Description"):
        return True
    if not after.gate or seen.kubelet_is_up or seen.verdict:
        return False
    return any(seen.unit(name, "LoadState") == "loaded" for name in holds.KUBELETS)


def _reload(facts: dict[str, str]) -> None:
    if exposure.exposed():
        facts["remaining"] = (
            "The new settings of the gate and the watch apply from the next boot, "
            "because a reload of systemd would cost running containers their GPUs."
        )
    else:
        _systemctl("daemon-reload")


def _systemctl(*arguments: str) -> None:
    commands.output(["systemctl", *arguments], timeout=120)


def _stop(name: str) -> None:
    _systemctl("stop", name)
    commands.run(["systemctl", "reset-failed", name])


def _unlink(path: Path) -> None:
    path.unlink()
    if path.parent != boot_unit.UNITS:
        with contextlib.suppress(OSError):  # it is not ours alone
            path.parent.rmdir()


def _release(*, live: bool, keep_verdict: bool) -> None:
    holds.release()
    if not live:
        return
    verdict = reports.load(reports.GATE)
    if keep_verdict and verdict:
        commands.run(["systemctl", "stop", gate.RECOVERY])
        reports.store(reports.GATE, replace(verdict, policy="warn"))
        commands.run(["systemctl", "restart", "--no-block", gate.RECOVERY, gate.PUBLISHER])
    else:
        # systemd still has the gate loaded, and only a verdict keeps it from running again.
        reports.store(reports.GATE, Report([]))
        locks.UNFIT.unlink(missing_ok=True)
    holds.start_refused_kubelets()


def _lift(own: OwnNode) -> None:
    own.patch(cordon.uncordon_patch(own.get(), health.OWNER))


def _withdraw(facts: dict[str, str], take_back: Callable[[OwnNode], None], what: str) -> None:
    if kubelet.kubeconfig() is None:
        return
    for _ in range(3):  # the Node may change between reading and patching it
        try:
            take_back(OwnNode.connect())
            return
        except (GpuNodeError, OSError) as error:
            left = f"The Node may keep {what}: {error} Lift that with `kubectl uncordon`."
    facts["remaining"] = facts["remaining"] or left
