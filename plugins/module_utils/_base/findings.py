"""Findings, and the runner that turns one root cause into one failure."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, Literal, TypeVar

from .errors import GpuNodeError
from .limits import RefusedInputError
from .prose import listing

Subject = TypeVar("Subject")
RUN_BOOTSTRAP = "Run gpunode.stack.bootstrap."
# What code has to tell apart, since the words of a finding may change.
Kind = Literal[
    "",
    "could_not_run",
    "too_busy",
    "kubelet_down",
    "not_permitted",
    "log_only",
    "set_up_wrongly",
    "unsuited_driver",
    "stale_offer",
]
Cure = Literal["none", "repair", "reset", "reboot", "replace"]
CURES: tuple[Cure, ...] = ("none", "repair", "reset", "reboot", "replace")  # from the mildest up


@dataclass(frozen=True)
class Finding:
    status: str
    evidence: str
    cause: str = ""
    fix: str = ""
    id: str = ""
    kind: Kind = ""
    gpus: list[str] = field(default_factory=list, hash=False)  # by PCI address, or by UUID where that is unknown
    remedy: Cure = "none"

    @property
    def could_not_run(self) -> bool:
        """It says nothing about the node."""
        return self.kind == "could_not_run"

    @property
    def is_unchecked(self) -> bool:
        """What the check is about may be sound or broken, whatever the status."""
        return self.status == "skipped" or self.kind in ("could_not_run", "too_busy")


def ok(evidence: str) -> Finding:
    return Finding("ok", evidence)


def skipped(reason: str, *, kind: Kind = "") -> Finding:
    return Finding("skipped", reason, kind=kind)


def warn(
    evidence: str, *, cause: str, fix: str, kind: Kind = "", gpus: Iterable[str] = (), remedy: Cure = "none"
) -> Finding:
    return Finding("warn", evidence, cause, fix, kind=kind, gpus=list(gpus), remedy=remedy)


def fail(
    evidence: str, *, cause: str, fix: str, kind: Kind = "", gpus: Iterable[str] = (), remedy: Cure = "none"
) -> Finding:
    return Finding("fail", evidence, cause, fix, kind=kind, gpus=list(gpus), remedy=remedy)


def worst(found: Iterable[Finding]) -> Finding | None:
    """The failures as one, or else the warnings. It has the cause and fix of the one that needs the most."""
    troubles = [finding for finding in found if finding.status in ("fail", "warn")]
    chosen = [finding for finding in troubles if finding.status == "fail"] or troubles
    if not chosen:
        return None
    return replace(
        max(chosen, key=lambda finding: CURES.index(finding.remedy)),
        evidence="; ".join(dict.fromkeys(finding.evidence for finding in chosen)),
        gpus=list(dict.fromkeys(gpu for finding in chosen for gpu in finding.gpus)),
    )


def could_not_run(reason: str) -> Finding:
    fix = "Remove what stopped it, then run `gpunode check` or gpunode.stack.validate again."
    return fail(reason, cause="the check could not run", fix=fix, kind="could_not_run")


def not_checked(found: Iterable[Finding]) -> str:
    """The sentence that ends a verdict, or nothing."""
    by_reason: dict[str, list[str]] = {}
    for finding in found:
        # A failure has been named already.
        if finding.is_unchecked and finding.status != "fail":
            by_reason.setdefault(finding.evidence.rstrip("."), []).append(finding.id)
    groups = "; ".join(f"{listing(ids, most=16)} ({reason})" for reason, ids in by_reason.items())
    return groups and f"Not checked: {groups}."


@dataclass(frozen=True)
class Check(Generic[Subject]):
    id: str
    look: Callable[[Subject], Finding]
    needs: tuple[str, ...] = ()
    optional: bool = False  # a node can be fit although this could not run
    at_gate: bool = False  # it decides whether GPU work may start at a boot
    before_pods: Callable[[Subject], Finding] | None = None  # the gate's look, where a pod may be what mends it


def bearing_refusals(look: Callable[[Subject], Finding]) -> Callable[[Subject], Finding]:
    """For the gate, which is not to keep a node out of service over an input that we would not read."""

    def lenient(subject: Subject) -> Finding:
        try:
            return look(subject)
        except RefusedInputError as error:
            return replace(could_not_run(str(error)), status="warn")

    return lenient


def run(checks: Iterable[Check[Subject]], subject: Subject, earlier: Sequence[Finding] = ()) -> list[Finding]:
    findings = {finding.id: finding for finding in earlier}
    for check in checks:
        findings[check.id] = replace(_run_one(check, subject, findings), id=check.id)
    return list(findings.values())


def _run_one(check: Check[Subject], subject: Subject, findings: dict[str, Finding]) -> Finding:
    for needed in (findings[name] for name in check.needs):
        if needed.status == "fail":
            return skipped(f"needs {needed.id}")
        if needed.status == "skipped":
            return skipped(needed.evidence)
    try:
        return check.look(subject)
    except (GpuNodeError, OSError) as error:
        return replace(could_not_run(str(error)), status="warn" if check.optional else "fail")
