"""Bootstrap's walk: plan every row, stop at any refusal, apply. Rows that need only the node share a call."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from enum import Enum
from itertools import takewhile
from typing import Any

from ...module_utils._agent.row import ROWS
from ...module_utils._base.errors import GpuNodeError
from ...module_utils._base.plan import Plan
from ...module_utils._components.component import Result
from ...module_utils._stack.attempt import Attempt
from .._components.half import Site
from .._components.table import HALVES
from .._kube import api
from .._toml.action import RuntimeAction
from .reboots import Reboots

_ROWS = {row.name: row for row in ROWS}
# The rows that can take minutes.
_SLOW = {
    "driver": "the driver to be downloaded, installed and built",
    "toolkit": "the container toolkit to be downloaded and installed",
    "runtime": "the container runtime to take its config and answer again",
    "device_plugin": "the device plugin to be pulled and started",
}


class Stage(Enum):
    """How far a task goes. The next goes on from there."""

    PLAN = "plan"
    INSTALL = "install"  # through the runtime, unless that takes a restart on a node that has joined
    RESTART = "restart"  # through the runtime
    FINISH = "finish"


@dataclass
class Outcome:
    """What one task has done, also if it fails."""

    steps: list[str] = field(default_factory=list)
    diff: list[Any] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    failed_row: str = ""
    awaits_restart: bool = False


class Walk:
    def __init__(self, action: RuntimeAction, params: Mapping[str, Any], say: Callable[[str], object]) -> None:
        self._action, self._say, self._stage = action, say, Stage(params["stage"])
        self._wanted = {name: options for name in _ROWS if (options := params["wanted"].get(name)) is not None}
        # What the roles before this one have found still holds.
        renewed = params["named"] if self._stage is Stage.PLAN else ()
        self.forecast, self.done = (
            {name: result for name, result in params["earlier"].get(part, {}).items() if name not in renewed}
            for part in ("forecast", "done")
        )
        cluster = {name: params[name] for name in api.OPTIONS}
        self._site = Site(action, cluster, params["node"], self._wanted, params["live"], self._foresee, self._on_row)
        self._reboots, self._only_checks = Reboots(action, params, say), params["only_checks"]
        self._on_node: dict[str, Result] = {}  # the forecast of the node's halves
        self.outcome = Outcome()

    def run(self) -> None:
        if self._stage is Stage.PLAN:
            self._plan()
        else:
            self._apply()

    def _plan(self) -> None:
        questions = [
            question
            for name, half in HALVES.items()
            if name in self._wanted
            for question in half.questions(self._site, self._wanted[name])
        ]
        names = [name for name in self._wanted if name not in HALVES or HALVES[name].wraps_row]
        if names or questions:
            with (
                self._action.waiting_for("the node to read its package lists and plan"),
                self._action.unlogged() if questions else nullcontext(),
            ):
                reply = self._call(names, questions=questions, gives_way=not self._only_checks)
            self._require_success(reply)
            answers = json.loads(reply["answers"])
            self._action.keep_secret(*answers)
            self._site.answers, self._on_node = list(zip(questions, answers, strict=True)), reply["rows"]
        for name in self._wanted:
            self._foresee(name)
        for name in (name for name in self._wanted if name in HALVES):
            self.outcome.warnings += HALVES[name].review(self._site, self._wanted[name])

    def _foresee(self, name: str) -> Result:
        if self._stage is Stage.PLAN and name in self._wanted and name not in self.forecast:
            with self._blaming(name, Attempt("this task")):
                result = (
                    self._of(HALVES[name].plan(self._site, self._wanted[name]))
                    if name in HALVES
                    else self._on_node[name]
                )
            self.outcome.warnings += result["warnings"]
            self.forecast[name] = _kept(result)
        return self.forecast.get(name, {})  # type: ignore[no-any-return]

    def _apply(self) -> None:
        while left := [name for name in self._in_stage() if name not in self.done]:
            name = left[0]
            if not self._is_due(name):
                self._note(name, {**self.forecast[name], "warnings": []})
            elif name not in HALVES:
                self._apply_on_node(list(takewhile(lambda later: later not in HALVES, left)))
            elif not self._apply_half(name):
                self.outcome.awaits_restart = True
                return

    def _in_stage(self) -> Iterator[str]:
        for name in _ROWS:
            if name in self._wanted:
                yield name
            if name in HALVES and HALVES[name].restarts and self._stage is not Stage.FINISH:
                return

    def _is_due(self, name: str) -> bool:
        forecast = self.forecast[name]
        follows = name not in HALVES or HALVES[name].follows
        return bool(forecast["steps"] or forecast.get("reboot_required") or (follows and self.changed_rows))

    @property
    def changed_rows(self) -> list[str]:
        return [name for name, result in self.done.items() if result["changed"]]

    def _apply_on_node(self, names: list[str]) -> None:
        with self._announced(*names):
            reply = self._call(names, **self._so_far(), stops_for_reboot=self._reboots.are_allowed)
        for name in (name for name in names if name in reply["rows"]):
            self._note(name, reply["rows"][name])
        self._require_success(reply)

    def _apply_half(self, name: str) -> bool:
        """False if it is left to the play that restarts runtimes."""
        if self._must_wait(self.forecast[name]):
            return False
        attempt = Attempt(f"the component {name}")
        with self._announced(name), self._blaming(name, attempt):
            plan = HALVES[name].plan(self._site, self._wanted[name])
            if self._must_wait(plan.facts):
                return False
            if not self._action.is_dry:
                attempt.follow(plan).apply()
        self._note(name, self._of(plan))
        return True

    def _must_wait(self, facts: Result) -> bool:
        is_serving = self._site.live and self._site.node["joined"]
        return bool(self._stage is Stage.INSTALL and is_serving and facts.get("restart_required"))

    def _on_row(self, name: str) -> Result:
        if self._stage is Stage.PLAN:
            return self._on_node[name]
        reply = self._call([name], **self._so_far())
        self._require_success(reply)
        return reply["rows"][name]  # type: ignore[no-any-return]

    def _note(self, name: str, result: Result) -> None:
        outcome = self.outcome
        outcome.steps += result["steps"]
        outcome.diff += result.get("diff", [])
        outcome.warnings += result["warnings"]
        # The driver is applied at the version of its forecast, which alone knows why that was chosen.
        told = {**result, **({"reason": self.forecast[name]["reason"]} if "reason" in result else {})}
        outcome.notes += filter(None, (HALVES.get(name) or _ROWS[name]).notes(told))
        self.done[name] = _kept(result)
        if result.get("reboot_required") and self._reboots.make({**self.forecast, **self.done}, name, outcome.notes):
            outcome.steps.append(f"reboot: {result['reboot_reason']}")
            outcome.diff.append({"prepared": f"* {outcome.steps[-1]}\n"})
            self.done[name] |= {"changed": True, "reboot_required": False}

    def _so_far(self) -> dict[str, Any]:
        return {"forecast": self.forecast, "done": self.done}

    def _call(self, names: list[str], **arguments: Any) -> dict[str, Any]:
        wanted = {
            name: {key: value for key, value in self._wanted[name].items() if value is not None} for name in names
        }
        return self._action.on_node("_converge", wanted=wanted, **arguments)

    def _require_success(self, reply: Mapping[str, Any]) -> None:
        if "failure" in reply:
            self.outcome.failed_row = reply["failure"]["row"]
            raise GpuNodeError(reply["failure"]["message"])

    @contextmanager
    def _blaming(self, name: str, attempt: Attempt) -> Iterator[None]:
        try:
            yield
        except GpuNodeError as error:
            if self.outcome.failed_row:  # another row that it asked, which has said how far it came
                raise
            self.outcome.failed_row = name
            raise GpuNodeError(f"{error}\n{attempt.state}") from error

    def _announced(self, *names: str) -> AbstractContextManager[None]:
        """The node says nothing until a call ends, so only the forecast tells what takes the time."""
        parts = ", ".join(names).replace("_", " ")
        self._say(f"working on: {parts}")
        slow = [_SLOW[name] for name in names if name in _SLOW and self.forecast[name]["steps"]]
        return self._action.waiting_for(", and for ".join(slow) or f"the work on {parts}")

    def _of(self, plan: Plan) -> Result:
        return {**plan.result(with_diff=self._action.shows_diff), "warnings": list(plan.warnings)}


def _kept(result: Result) -> dict[str, Any]:
    """For later tasks."""
    return {key: value for key, value in result.items() if key not in ("diff", "warnings")}
