"""The removal's walk on the node: the rows in reverse, then what all of them have stored."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from .._base.errors import GpuNodeError
from .._base.plan import Plan, Step
from .._components.departure import STATE, Departure, Removal, prune, removing
from .._host import record
from . import guard
from .attempt import explain

_PROGRAMS = Path("/usr/local/lib/gpunode")


def inspect(departure: Departure) -> dict[str, Any]:
    """Only refuses, as planning does too. The facts are for the controller's halves, by row."""
    departure.is_dry = True
    departure.require_removable()
    return {"rows": {row.name: row.remove(departure).facts for row in reversed(departure.rows)}}


def withdraw(departure: Departure) -> dict[str, Any]:
    parts = [row.withdraw(departure) for row in reversed(departure.rows)]
    return _take([step for part in parts for step in part.steps], parts, departure)


def finish(departure: Departure) -> dict[str, Any]:
    parts = [row.remove(departure) for row in reversed(departure.rows)]
    steps = [
        *(step for part in parts for step in part.down),
        *(step for part in parts for step in part.steps),
        *(step for part in parts for step in part.afterwards),
        *removing(draft for top in (STATE, record.PATH.parent) for draft in sorted(top.rglob(".*.json.*~"))),
        *removing([record.PATH]),
    ]
    tops = [STATE, record.PATH.parent, _PROGRAMS, *(top for part in parts for top in part.directories)]
    if steps or any(not (below or files) for top in tops for _, below, files in os.walk(top)):
        steps.append(Step("remove our directories, where they are empty", partial(prune, tops)))
    return _take([*steps, *(step for part in parts for step in part.last)], parts, departure)


def _take(steps: list[Step], parts: Sequence[Removal], departure: Departure) -> dict[str, Any]:
    plan = Plan(steps)
    if not departure.is_dry:
        try:
            guard.apply(plan)
        except (GpuNodeError, OSError) as error:  # the next run could not know what the notes say
            raise GpuNodeError(" ".join([explain(error), *_notes(parts)])) from None
    return {
        **plan.result(),
        "notes": _notes(parts),
        "cautions": [warning for part in parts for warning in part.warnings],  # Ansible keeps `warnings` to itself
    }


def _notes(parts: Sequence[Removal]) -> list[str]:
    return [note for part in parts if (note := part.note())]


OPERATIONS = {"inspect": inspect, "withdraw": withdraw, "finish": finish}
