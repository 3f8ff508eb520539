"""A node's findings as a short table."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

from ...module_utils.checks.findings import Finding
from .text import one_line

_WIDTH = 80


def is_fit(findings: Sequence[Finding]) -> bool:
    return all(finding.status != "fail" for finding in findings)


def summary(findings: Sequence[Finding]) -> str:
    failed = [f"{finding.cause} ({finding.id}). {finding.fix}" for finding in findings if finding.status == "fail"]
    if failed:
        return one_line(f"not fit: {' Also: '.join(failed)}")
    counts = {status: sum(finding.status == status for finding in findings) for status in ("ok", "warn", "skipped")}
    return f"fit: {', '.join(f'{count} {status}' for status, count in counts.items() if count)}"


def table(findings: Sequence[Finding]) -> list[str]:
    id_width = max(len(finding.id) for finding in findings)
    rows = []
    for finding in findings:
        status = finding.status.upper() if finding.cause else finding.status
        texts = [finding.evidence, *([f"cause: {finding.cause}", f"fix: {finding.fix}"] if finding.cause else [])]
        lines = [line for text in texts for line in textwrap.wrap(one_line(text), _WIDTH, break_on_hyphens=False)]
        first, *rest = lines or [""]
        lead = f"{status:<7}  {finding.id:<{id_width}}  "
        rows += [lead + first, *(" " * len(lead) + line for line in rest)]
    return rows
