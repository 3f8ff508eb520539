"""What `nvidia-smi -q` says of a GPU's make, which pods choose their Node by."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple
from xml.etree.ElementTree import Element

from .vitals import text

_UNITS = {
    "multiprocessors": "multiprocessor_count",
    "engines.copy": "copy_engine_count",
    "engines.decoder": "decoder_count",
    "engines.encoder": "encoder_count",
    "engines.jpeg": "jpg_count",
    "engines.ofa": "ofa_count",
}


class Traits(NamedTuple):
    cuda: str = ""  # the newest that the driver runs
    memory: int = 0  # MiB
    clique: str = ""  # of GPUs that reach each other over NVLink, also on other nodes
    mig_devices: tuple[tuple[str, Mapping[str, int]], ...] = ()  # each one's index, and its memory and units


def read(gpu: Element, cuda: str) -> Traits:
    devices = tuple((text(device, "index"), _attributes(device)) for device in gpu.iter("mig_device"))
    return Traits(cuda, _digits(gpu, "fb_memory_usage/total") or 0, _clique(gpu), devices)


def _attributes(device: Element) -> dict[str, int]:
    found = {name: _digits(device, f"device_attributes/shared/{tag}") for name, tag in _UNITS.items()}
    found["memory"] = _digits(device, "fb_memory_usage/total", "shared_fb_memory_usage/total")
    return {name: count for name, count in found.items() if count is not None}


def _digits(parent: Element, *paths: str) -> int | None:
    found = re.fullmatch(r"([0-9]{1,12})( MiB)?", text(parent, *paths))
    return int(found[1]) if found else None


def _clique(gpu: Element) -> str:
    cluster = text(gpu, "fabric/clusterUuid", "fabric/clusteruuid").lower()
    number = _digits(gpu, "fabric/cliqueId", "fabric/cliqueid")
    is_attached = (text(gpu, "fabric/state"), text(gpu, "fabric/status")) == ("Completed", "Success")
    return f"{cluster}.{number}" if is_attached and cluster.strip("0-") and number is not None else ""
