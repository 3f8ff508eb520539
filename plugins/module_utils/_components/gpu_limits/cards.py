"""Read and set one GPU's power limit and clocks."""

from __future__ import annotations

import re
from typing import NamedTuple

from ..._base.errors import GpuNodeError
from ..._gpu import smi, smi_report
from ..._gpu.smi_report import Gpu
from .declaration import SUBJECT, Limits

_FIELDS = (
    "index,pci.bus_id,uuid,power.limit,power.default_limit,power.min_limit,power.max_limit,"
    "clocks.current.graphics,clocks.max.graphics,clocks.current.memory"
)
_CSV = "--format=csv,noheader,nounits"
_CLOCK_STEP = 30  # MHz. The driver takes the nearest clock that it has.


class Card(NamedTuple):
    """What the GPU does not report is None."""

    gpu: Gpu
    power_limit: float | None
    default_power: float | None
    min_power: float | None
    max_power: float | None
    clock: float | None
    top_clock: float | None
    memory_clock: float | None


def observe() -> list[Card]:
    rows = (line.split(", ") for line in smi.ask(f"--query-gpu={_FIELDS}", _CSV).splitlines())
    return [
        Card(Gpu(smi_report.address(row[1]), "", row[2], index=int(row[0])), *map(_number, row[3:]))
        for row in rows
        if len(row) == len(_FIELDS.split(",")) and row[0].isdecimal() and ":" in row[1]  # warnings come in between
    ]


def _number(printed: str) -> float | None:
    return float(printed) if re.fullmatch(r"\d+(\.\d+)?", printed) else None


def drift(card: Card, limits: Limits) -> list[str]:
    """The driver does not say whether a clock is locked. Only one above its lock tells, since heat slows any."""
    found = []
    if limits.power_limit and abs((card.power_limit or 0) - limits.power_limit) >= 1:
        has = f"a power limit of {card.power_limit:g} W" if card.power_limit else "no power limit"
        found.append(f"{has}, not {limits.power_limit:g}")
    clocks = {"clock": (card.clock, limits.max_clock), "memory clock": (card.memory_clock, limits.memory_clock)}
    for name, (now, most) in clocks.items():
        if now and most and now > most + _CLOCK_STEP:
            found.append(f"a {name} of {now:g} MHz, above {most}")
    return [f"GPU {card.gpu.address} has {each}" for each in found]


def require_in_range(card: Card, limits: Limits) -> None:
    def refuse(name: str, takes: str) -> None:
        raise GpuNodeError(
            f"{SUBJECT} gives GPU {card.gpu.address} {name} {limits.given[name]:g}, but it takes {takes}. "
            "Its limits were not changed. Choose a value that fits, or give that GPU an entry of its own."
        )

    def require_between(name: str, least: float | None, most: float | None, unit: str) -> None:
        if name in limits.given and not (least and most and least <= limits.given[name] <= most):
            refuse(name, f"{least:g} to {most:g} {unit}" if least and most else "none")

    require_between("power_limit", card.min_power, card.max_power, "W")
    if limits.locks_clock or limits.memory_clock:
        printed = smi.run("-i", card.gpu.uuid, "--query-supported-clocks=memory,graphics", _CSV).stdout
        pairs = [(int(memory), int(clock)) for memory, clock in re.findall(r"(?m)^(\d+), (\d+)$", printed)]
        memory_clocks, slowest = sorted({pair[0] for pair in pairs}), min((pair[1] for pair in pairs), default=1)
        require_between("min_clock", slowest, card.top_clock, "MHz")
        require_between("max_clock", slowest, card.top_clock, "MHz")
        if limits.memory_clock and limits.memory_clock not in memory_clocks:
            refuse("memory_clock", f"{' or '.join(map(str, memory_clocks))} MHz" if memory_clocks else "none")


def change(card: Card, before: Limits, after: Limits) -> None:
    """Only what `before` has set goes back to its default."""
    if after.power_limit:
        _set(card, "-pl", f"{after.power_limit:g}")
    elif before.power_limit and card.default_power:
        _set(card, "-pl", f"{card.default_power:g}", undoes=True)
    if after.locks_clock:
        _set(card, "-lgc", f"{after.min_clock or 0},{after.max_clock or card.top_clock:g}")
    elif before.locks_clock:
        _set(card, "-rgc", undoes=True)
    if after.memory_clock:
        _set(card, "-lmc", f"{after.memory_clock},{after.memory_clock}")
    elif before.memory_clock:
        _set(card, "-rmc", undoes=True)


def _set(card: Card, *arguments: str, undoes: bool = False) -> None:
    result = smi.run("-i", card.gpu.uuid, *arguments)
    # For most of what a GPU cannot do, nvidia-smi prints this, then "All done", and exits with 0.
    refusal = re.search(r".*is not supported.*", result.stdout)
    if not refusal:
        smi.printed(result)
    elif not undoes:
        raise GpuNodeError(
            f"GPU {card.gpu.address} refuses `nvidia-smi {' '.join(arguments)}`: {refusal[0]} "
            f"Take that setting out of {SUBJECT}."
        )
