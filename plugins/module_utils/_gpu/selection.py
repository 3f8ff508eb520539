"""Which of a node's GPUs each entry of a declaration means. `subject` is the declaration, as a sentence begins."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import TypeVar

from .._base.errors import GpuNodeError
from .smi_report import Gpu, address

ALL = "all"
T = TypeVar("T")


def selector(given: object, subject: str) -> str:
    text = str(given).strip()
    if text == ALL or re.fullmatch(r"0|[1-9][0-9]{0,2}", text):
        return text
    if re.fullmatch(r"GPU-[0-9a-fA-F-]{36}", text):
        return f"GPU-{text[4:].lower()}"
    if re.fullmatch(r"(?i)([0-9a-f]{4,8}:)?[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]", text):
        return address(text if text.count(":") == 2 else f"0:{text}")
    raise GpuNodeError(
        f"{subject} names the GPU {given!r}, which is no index, PCI address or UUID. Use 0, '0000:3b:00.0', "
        "GPU-... or all. Put an address in quotes: YAML reads some as numbers."
    )


def require_distinct(named: Sequence[str], subject: str) -> None:
    for name in named:
        if named.count(name) > 1:
            raise GpuNodeError(f"{subject} names {name} twice, and a GPU has one entry. Name it once.")


def _numbered(gpus: Sequence[Gpu]) -> list[tuple[int, Gpu]]:
    return [(place if gpu.index is None else gpu.index, gpu) for place, gpu in enumerate(gpus)]


def _by_selector(gpus: Sequence[Gpu]) -> dict[str, Gpu]:
    return {name: gpu for index, gpu in _numbered(gpus) for name in (str(index), gpu.address, gpu.uuid)}


def assign(entries: Iterable[tuple[str, T]], gpus: Sequence[Gpu], subject: str) -> dict[str, T]:
    """What each GPU is to have, by UUID. A GPU that no entry means is left out, and so left alone."""
    by_selector, rest, wanted = _by_selector(gpus), None, {}
    for name, value in entries:
        if name == ALL:
            rest = value
        elif name not in by_selector:
            known = "; ".join(f"{index}, {gpu.address}, {gpu.uuid}" for index, gpu in _numbered(gpus))
            raise GpuNodeError(f"{subject} names GPU {name}, which this node does not have. Choose from: {known}.")
        elif by_selector[name].uuid in wanted:
            raise GpuNodeError(
                f"{subject} names GPU {by_selector[name].address} in two ways, and a GPU has one entry. Name it once."
            )
        else:
            wanted[by_selector[name].uuid] = value
    return wanted if rest is None else {gpu.uuid: wanted.get(gpu.uuid, rest) for gpu in gpus}


def present(entries: Iterable[tuple[str, T]], gpus: Sequence[Gpu]) -> list[tuple[str, T]]:
    """A GPU that has left the node since is no obstacle."""
    here = {ALL, *_by_selector(gpus)}
    return [entry for entry in entries if entry[0] in here]
