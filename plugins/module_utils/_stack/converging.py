"""Bootstrap's walk on the node: a forecast of every row in one call, and a run of some rows in another."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from .._base.errors import GpuNodeError
from .._components.component import Component, Walk
from .._gpu import pci
from . import guard
from .attempt import Attempt, explain
from .config_calls import OPERATIONS, READERS
from .module import Params


def arguments(rows: Sequence[Component]) -> dict[str, Any]:
    wanted = {row.name: {"type": "dict", "options": row.options()} for row in rows}
    return {
        "wanted": {"type": "dict", "required": True, "options": wanted},
        "questions": {"type": "list", "elements": "dict", "default": []},
        "gives_way": {"type": "bool", "default": False},
        # With these, the rows are applied.
        "forecast": {"type": "dict"},
        "done": {"type": "dict", "default": {}},
        "stops_for_reboot": {"type": "bool", "default": False},
    }


def walk(rows: Sequence[Component], params: Params, *, check_mode: bool, with_diff: bool) -> dict[str, Any]:
    """A row that fails ends the walk. The reply still has those before it."""
    if params["gives_way"]:  # a forecast takes no permit, and what follows it may need no other call
        guard.require_no_upgrade()
        guard.require_nothing_half_done()
    wanted = {name: options for name, options in params["wanted"].items() if options is not None}
    is_forecast, results = params["forecast"] is None, {}
    ours = Walk(rows, ExitStack(), wanted, is_forecast, check_mode, params["forecast"] or {}, params["done"])
    for row in (row for row in rows if row.name in wanted):
        attempt = Attempt("this task" if is_forecast else f"the component {row.name}")
        try:
            with ours.stack, pci.ignoring(wanted.get("hardware", {}).get("ignored_gpus")):
                results[row.name] = (
                    ours.foresee(row.name) if is_forecast else _apply(ours, row, attempt, with_diff=with_diff)
                )
        except (GpuNodeError, OSError) as error:
            return {"rows": results, "failure": {"row": row.name, "message": explain(error, attempt)}}
        if params["stops_for_reboot"] and results[row.name].get("reboot_required"):
            break
    answers = [
        OPERATIONS[each["operation"]](**each["arguments"])
        for each in params["questions"]
        if each["operation"] in READERS
    ]
    # As ASCII JSON, a file's bytes arrive unchanged even where they are not UTF-8.
    return {"rows": results, "answers": json.dumps(answers)}


def _apply(ours: Walk, row: Component, attempt: Attempt, *, with_diff: bool) -> dict[str, Any]:
    plan = row.plan(ours, ours.wanted[row.name])
    if not ours.is_dry:
        guard.apply(attempt.follow(plan))
    result = ours.done[row.name] = {**plan.result(with_diff=with_diff), "warnings": list(plan.warnings)}
    return result
