"""Findings, and the runner that turns one root cause into one failure."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from ..errors import GpuNodeError

Subject = TypeVar("Subject")
_COULD_NOT_RUN = "the check could not run"


@dataclass(frozen=True)
class Finding:
    status: str
    evidence: str
    cause: str = ""
    fix: str = ""
    id: str = ""

    @property
    def could_not_run(self) -> bool:
        """It says nothing about the node."""
        return self.cause == _COULD_NOT_RUN


def ok(evidence: str) -> Finding:
    return Finding("ok", evidence)


def skipped(reason: str) -> Finding:
    return Finding("skipped", reason)


def warn(evidence: str, *, cause: str, fix: str) -> Finding:
    return Finding("warn", evidence, cause, fix)


def fail(evidence: str, *, cause: str, fix: str) -> Finding:
    return Finding("fail", evidence, cause, fix)


@dataclass(frozen=True)
class Check(Generic[Subject]):
    id: str
    look: Callable[[Subject], Finding]
    needs: tuple[str, ...] = ()
    optional: bool = False  # a node can be fit although this could not run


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
        report = warn if check.optional else fail
        return report(str(error), cause=_COULD_NOT_RUN, fix="Remove what stopped it, then validate again.")
