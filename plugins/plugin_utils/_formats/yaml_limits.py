"""PyYAML has no limits: deep nesting overflows its stack, and merged aliases its memory."""

from dataclasses import dataclass
from typing import Any

import yaml

from ...module_utils._base import limits


@dataclass
class _Part:
    values: int
    depth: int = 0
    anchor: str | None = None


def require(text: str, loader: type[Any], *, every_document: bool = False) -> None:
    """Measures the first document, or all, before anything is built. Raises ShapeError or YAMLError."""
    total = 0
    opened: list[_Part] = []
    anchors: dict[str | None, _Part] = {}
    for event in yaml.parse(text, loader):
        if isinstance(event, yaml.DocumentEndEvent) and not every_document:
            return
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append(_Part(1, 1, event.anchor))
            anchors[event.anchor] = _Part(limits.VALUES)  # an alias inside its own anchor has no end
            part, total = _Part(0), total + 1
        elif isinstance(event, yaml.CollectionEndEvent):
            part = opened.pop()
            anchors[part.anchor] = part
        elif isinstance(event, yaml.ScalarEvent):
            part = anchors[event.anchor] = _Part(limits.weight(event.value))
            total += part.values
        elif isinstance(event, yaml.AliasEvent):
            part = anchors.get(event.anchor, _Part(1))
            total += part.values
        else:
            continue
        if len(opened) + part.depth > limits.DEPTH:
            raise limits.too_deep()
        limits.counted(total)
        if opened:
            opened[-1].values += part.values
            opened[-1].depth = max(opened[-1].depth, part.depth + 1)
