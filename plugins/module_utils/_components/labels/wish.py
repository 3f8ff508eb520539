"""Which labels the node was asked to have. Without the file, it has none."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..._base import records
from ..._base.files import STATE_DIRECTORY, read_text

PATH = Path("/etc/gpunode/labels.json")
SEEN = STATE_DIRECTORY / "plugin-offer.json"  # only while the plugin that ran last is not as PATH says


@dataclass(frozen=True)
class Offer:
    """How a device plugin offers the GPUs."""

    mig_strategy: str = "none"
    sharing: str = "none"  # or time-slicing, or mps
    replicas: Mapping[str, int] = field(default_factory=dict)  # by resource, without `nvidia.com/`
    renames: bool = False


@dataclass(frozen=True)
class LabelWish:
    offer: Offer = field(default_factory=Offer)  # by our own plugin
    plugin_is_ours: bool = True
    presence: bool = False


def offer_of(mig_strategy: str, sharing: str, given: Mapping[object, object], *, renames: bool) -> Offer:
    """What is no count shares nothing. Refusing it is for the device plugin's row."""
    replicas = {
        str(name).removeprefix("nvidia.com/").replace("+", "."): int(str(count))
        for name, count in given.items()
        if str(count).isdecimal() and int(str(count)) > 1
    }
    return Offer(mig_strategy, sharing, replicas, renames) if replicas else Offer(mig_strategy)


def stored_offer(kept: records.Fields) -> Offer:
    return offer_of(str(kept["mig_strategy"]), str(kept["sharing"]), kept["replicas"], renames=kept["renames"])


def read() -> LabelWish | None:
    def build(stored: records.Fields) -> LabelWish:
        return LabelWish(stored_offer(stored["offer"]), stored["plugin_is_ours"], stored["presence"])

    text, remedy = read_text(PATH), "Run gpunode.stack.bootstrap to write it again."
    return records.parse(text, build, PATH, so="the Node's labels stay as they are", remedy=remedy) if text else None
