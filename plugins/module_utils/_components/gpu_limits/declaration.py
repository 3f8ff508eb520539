"""The power limits and clocks that a node was asked to have."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..._base.errors import GpuNodeError
from ..._gpu import selection
from ..._host import record

KEY = "gpu_limits"
SUBJECT = "nvidia_driver_gpu_limits"


class Limits(NamedTuple):
    """None leaves one as the GPU has it."""

    power_limit: float | None = None
    min_clock: int | None = None
    max_clock: int | None = None
    memory_clock: int | None = None

    @property
    def locks_clock(self) -> bool:
        return bool(self.min_clock or self.max_clock)

    @property
    def given(self) -> dict[str, float]:
        return {name: value for name, value in self._asdict().items() if value is not None}

    def __str__(self) -> str:
        return ", ".join(f"{name} {value:g}" for name, value in self.given.items()) or "its defaults"


Declaration = Sequence[tuple[str, Limits]]  # each with the selector of its GPUs


def parse(entries: Sequence[Mapping[str, Any]]) -> Declaration:
    found = []
    for entry in entries:
        limits = Limits(*map(entry.get, Limits._fields))
        if not entry["gpus"]:
            raise GpuNodeError(f"An entry of {SUBJECT} names no GPU, so it would do nothing. Leave `gpus` out for all.")
        for name, value in limits.given.items():
            if not 0 < value < 100_000:
                raise GpuNodeError(f"{SUBJECT} gives {name} {value}, which no GPU takes. Give watts or MHz, above 0.")
        if limits.min_clock and limits.max_clock and limits.min_clock > limits.max_clock:
            raise GpuNodeError(f"{SUBJECT} has {limits}, and no clock lies between those. Swap them.")
        found += [(selection.selector(name, SUBJECT), limits) for name in entry["gpus"]]
    selection.require_distinct([name for name, _ in found], SUBJECT)
    return found


def as_stored(declaration: Declaration) -> list[dict[str, Any]]:
    return [{"gpus": [name], **limits.given} for name, limits in declaration]


def read() -> Declaration:
    stored = record.read().get(KEY, [])
    try:
        return parse(stored)
    except (AttributeError, KeyError, TypeError):
        raise GpuNodeError(
            f"{record.PATH} gives {KEY} as {stored!r}, so the GPUs' limits are unknown. Mend it, or move the file away "
            "and run gpunode.stack.bootstrap to write it again."
        ) from None
