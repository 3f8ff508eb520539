"""What a failed task says: its error, and how far the plan has come."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, replace
from functools import partial

from .._base.errors import GpuNodeError
from .._base.plan import Plan, Step
from .._base.prose import listing


@dataclass
class Attempt:
    subject: str
    begun: list[str] = field(default_factory=list)

    def follow(self, plan: Plan) -> Plan:
        return replace(plan, steps=[replace(step, apply=partial(self._begin, step)) for step in plan.steps])

    def _begin(self, step: Step) -> None:
        self.begun.append(f'"{step.summary}"')
        step.apply()

    @property
    def state(self) -> str:
        """It does not say that earlier steps are done: the one that failed may have undone them."""
        if not self.begun:
            return f"This came up while planning {self.subject}, so none of its steps was made."
        *earlier, last = self.begun
        before = f", after {listing(earlier, most=10)}" if earlier else ""
        return f"This came up in the step {last} of {self.subject}{before}. No later step was made."


def explain(error: GpuNodeError | OSError, attempt: Attempt | None = None) -> str:
    if attempt:
        return f"{explain(error).rstrip()}\n{attempt.state}"
    if isinstance(error, PermissionError) and os.geteuid() != 0:
        return f"{error}. This module needs root: run it with `become: true`."
    if isinstance(error, PermissionError):
        return (
            f"{error}. The node refuses this even to root. See whether `lsattr` shows the file or its directory as "
            "immutable, and whether SELinux, AppArmor, fapolicyd or a noexec mount forbids it. Then run again."
        )
    if isinstance(error, OSError):
        return f"{error}. The node refused a file operation: check that path and its file system, then run again."
    return str(error)
