"""How far a plan has come, for the line that ends its error."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial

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
