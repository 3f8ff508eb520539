"""The MIG layout that a node was asked to have, and which of its GPUs each entry means."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from .._base import records
from .._base.errors import GpuNodeError
from .._base.files import read_text
from . import selection
from .smi_report import Gpu

PATH = Path("/etc/gpunode/mig.json")
_SUBJECT = "The MIG layout"
OPTIONS: dict[str, Any] = {
    "layout": {
        "type": "list",
        "elements": "dict",
        "options": {
            "gpus": {"type": "list", "elements": "raw", "default": [selection.ALL]},
            "profiles": {"type": "dict", "required": True},
        },
    },
    "state": {"type": "str", "choices": ["present", "absent"], "default": "present"},
    "repartition": {"type": "bool", "default": False},
    "live": {"type": "bool", "default": True},
}

Counts = Mapping[str, int]  # instances by profile; none means MIG off


@dataclass(frozen=True)
class Entry:
    gpus: tuple[str, ...]
    profiles: Counts


Layout = tuple[Entry, ...]


def describe(counts: Counts) -> str:
    return ", ".join(f"{count} x {name}" for name, count in sorted(counts.items(), reverse=True)) or "MIG off"


def parse(entries: Sequence[Mapping[str, Any]]) -> Layout:
    layout = tuple(Entry(tuple(map(_selector, entry["gpus"] or ())), _counts(entry["profiles"])) for entry in entries)
    if not layout or not all(entry.gpus for entry in layout):
        raise GpuNodeError(
            "The MIG layout, or one of its entries, names no GPU, so it would do nothing. Give "
            "nvidia_driver_mig_layout entries such as {gpus: all, profiles: {3g.40gb: 2}}, or an empty list for no "
            "layout (the module's state=absent)."
        )
    selection.require_distinct([name for name, _ in _by_gpu(layout)], _SUBJECT)
    return layout


def _selector(given: object) -> str:
    return selection.selector(given, _SUBJECT)


def _counts(profiles: Mapping[Any, Any]) -> Counts:
    for name, count in profiles.items():
        if not re.fullmatch(r"[0-9]+g\.[0-9]+gb([+-][a-z.]+)*", str(name)):
            raise GpuNodeError(
                f"The MIG layout has the profile {name!r}, which is not how GPU instance profiles are named. In "
                "nvidia_driver_mig_layout, use a name that `nvidia-smi mig -lgip` lists, such as 3g.40gb or "
                "1g.10gb+me."
            )
        if not re.fullmatch(r"[1-9][0-9]?", str(count)):
            raise GpuNodeError(
                f"The MIG layout asks for {count!r} of {name}, which is no number of instances. Give 1 or more, or "
                "leave the profile out of nvidia_driver_mig_layout."
            )
    return {str(name): int(count) for name, count in profiles.items()}


def _by_gpu(layout: Layout) -> list[tuple[str, Counts]]:
    return [(name, entry.profiles) for entry in layout for name in entry.gpus]


def resolve(layout: Layout, gpus: Sequence[Gpu]) -> dict[str, Counts]:
    """What each GPU is to have, by UUID."""
    return selection.assign(_by_gpu(layout), gpus, _SUBJECT)


def undone(layout: Layout, gpus: Sequence[Gpu]) -> dict[str, Counts]:
    """MIG off on each GPU that the layout partitions."""
    return {uuid: {} for uuid, counts in resolve_present(layout, gpus).items() if counts}


def resolve_present(layout: Layout, gpus: Sequence[Gpu]) -> dict[str, Counts]:
    return selection.assign(selection.present(_by_gpu(layout), gpus), gpus, _SUBJECT)


def as_text(layout: Layout) -> str:
    return records.as_text({"layout": list(map(asdict, layout))}, sort_keys=True)


def read() -> Layout:
    return from_text(read_text(PATH))


def from_text(text: str) -> Layout:
    so, remedy = "the node's MIG layout is unknown", "Move it away and run gpunode.stack.bootstrap to write it again."
    return records.parse(text, lambda stored: parse(stored["layout"]), PATH, so=so, remedy=remedy) if text else ()
