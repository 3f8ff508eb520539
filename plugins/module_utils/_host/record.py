"""What the node was asked to be. It records intent, never success."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._base import records
from .._base.errors import GpuNodeError
from .._base.files import read_text
from .._base.plan import Plan, Step, write_file

PATH = Path("/etc/gpunode/node.json")
GPUDIRECT_BEGUN = "gpudirect_begun"  # has a feature from before its first step, so that no killed run loses one
_TYPES = {
    "gpu_count": int,
    "persistenced": bool,
    "runtime": str,
    "runtime_handler": str,
    "ignored_gpus": list,
    "dra": bool,
    "gpu_limits": list,
    "gpudirect": list,
    GPUDIRECT_BEGUN: list,
}


def read() -> dict[str, Any]:
    return parse(read_text(PATH))


def peek(key: str) -> Any:
    """For a removal, which a damaged record must not stop."""
    try:
        return read().get(key)
    except GpuNodeError:
        return None


def parse(text: str) -> dict[str, Any]:
    remedy = "Mend it, or move it away and run gpunode.stack.bootstrap to write it again."
    return records.parse(text, _checked, PATH, so="the node's GPU count is unknown", remedy=remedy) if text else {}


def _checked(record: records.Fields) -> dict[str, Any]:
    for key, kind in _TYPES.items():
        if key in record and type(record[key]) is not kind:
            raise ValueError(f"it gives {key} as {record[key]!r}, which is no {kind.__name__}")
    return {"format": records.FORMAT, **record}


def plan(text: str, wanted: Mapping[str, Any]) -> Plan:
    before = parse(text)
    after = {**before, "format": records.FORMAT, **{key: value for key, value in wanted.items() if value is not None}}
    steps = [] if after == before else write_file(PATH, text, records.as_text(after, sort_keys=True))
    return Plan(steps, {"record": after})


def setting_steps(key: str, value: list[Any]) -> list[Step]:
    """The step reads the record anew, since one before it may have written it."""
    step = Step(f"record {key} in {PATH}", lambda: plan(read_text(PATH), {key: value}).apply())
    return [] if (peek(key) or []) == value else [step]
