"""The labels that GPU Feature Discovery gives such a machine, but with none invalid and none picked at random."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..._gpu.smi_report import Gpu
from .wish import Offer

PRESENCE = {"nvidia.com/gpu.present": "true", "feature.node.kubernetes.io/pci-10de.present": "true"}
_LONGEST = 63
# Each from this compute capability on.
_FAMILIES = {
    (3, 0): "kepler",
    (5, 0): "maxwell",
    (6, 0): "pascal",
    (7, 0): "volta",
    (7, 5): "turing",
    (8, 0): "ampere",
    (8, 9): "ada-lovelace",
    (9, 0): "hopper",
    (10, 0): "blackwell",
    (11, 0): "undefined",
    (12, 0): "blackwell",
    (13, 0): "rubin",
    (14, 0): "undefined",
}
_MODES = {"0x030000": "graphics", "0x030200": "compute"}

Found = dict[str, object]  # by name, without `nvidia.com/`


@dataclass(frozen=True)
class Card:
    gpu: Gpu
    capability: tuple[int, int] | None = None
    pci_class: str = ""
    profiles: Mapping[str, str] = field(default_factory=dict)  # of its MIG devices, by their indexes


@dataclass(frozen=True)
class Make:
    cards: Sequence[Card]
    machine: str = "unknown"
    vgpu_host: tuple[str, str] | None = None  # the hypervisor's driver, and its branch


def labels(make: Make, offer: Offer) -> dict[str, str]:
    gpus = [card.gpu for card in make.cards]
    if not gpus:
        return {}
    classes, cliques = {card.pci_class for card in make.cards}, {gpu.traits.clique for gpu in gpus} - {""}
    found: Found = {
        **_versions(gpus[0]),
        **_whole_gpus(make.cards, offer),
        **_mig(make.cards, offer),
        "gpu.machine": make.machine,
        "gpu.mode": _MODES.get(classes.pop(), "unknown") if len(classes) == 1 else "unknown",
        "mig.capable": any(gpu.mig is not None for gpu in gpus),
        "mps.capable": offer.sharing == "mps" and not any(gpu.mig for gpu in gpus),
        "vgpu.present": make.vgpu_host is not None,
    }
    if len(cliques) == 1:
        found["gpu.clique"] = cliques.pop()
    if make.vgpu_host and any(make.vgpu_host):
        found["vgpu.host-driver-version"], found["vgpu.host-driver-branch"] = make.vgpu_host
    return {
        f"nvidia.com/{name}": _fitted(str(value).lower() if isinstance(value, bool) else str(value))
        for name, value in found.items()
        if name == _fitted(name)
    }


def _fitted(text: str, room: int = _LONGEST) -> str:
    """The API server refuses a whole patch for one value that is too long, or does not begin and end plainly."""
    words = re.sub(r"[^-A-Za-z0-9_. ]", "", text).split()
    return "-".join(words).lstrip("-_.")[:room].rstrip("-_.")


def _product(name: str, *suffixes: str) -> str:
    """The name is what gets cut, since the end tells a part of a GPU from a whole one."""
    end = "".join(f"-{suffix}" for suffix in suffixes)
    return _fitted(name, _LONGEST - len(end)) + end


def _versions(gpu: Gpu) -> Found:
    found: Found = {}
    if gpu.driver:
        major, minor, revision = [*gpu.driver.split("."), ""][:3]
        found |= _under("cuda.driver", {"major": major, "minor": minor, "rev": revision})
        parts: Found = {"major": major, "minor": minor, "revision": revision, "full": gpu.driver}
        found |= _under("cuda.driver-version", parts)
    if gpu.traits.cuda:
        major, minor = gpu.traits.cuda.split(".")
        found |= _under("cuda.runtime", {"major": major, "minor": minor})
        found |= _under("cuda.runtime-version", {"major": major, "minor": minor, "full": gpu.traits.cuda})
    return found


def _under(prefix: str, found: Mapping[str, object]) -> Found:
    return {f"{prefix}.{name}": value for name, value in found.items()}


def _resource(resource: str, count: int, offer: Offer, name: str, *suffixes: str) -> Found:
    replicas = offer.replicas.get(resource, 1)
    return {
        "product": _product(name, *suffixes, *(["SHARED"] if replicas > 1 and not offer.renames else [])),
        "count": count,
        "replicas": replicas,
        "sharing-strategy": offer.sharing if replicas > 1 else "none",
    }


def _whole_gpus(cards: Sequence[Card], offer: Offer) -> Found:
    """Of several models: one that is offered whole, then the most numerous, then the one that promises least."""
    counts = Counter(card.gpu.name for card in cards)

    def rank(card: Card) -> tuple[bool, int, float, str]:
        return bool(card.gpu.mig), -counts[card.gpu.name], card.gpu.traits.memory or math.inf, card.gpu.name

    card = min(cards, key=rank)
    gpu = card.gpu
    found = _resource("gpu", counts[gpu.name], Offer() if gpu.mig else offer, gpu.name)
    if gpu.mig:
        found["replicas"] = 0
    if gpu.traits.memory:
        found["memory"] = gpu.traits.memory
    if card.capability:
        families = [family for since, family in _FAMILIES.items() if since <= card.capability]
        found["compute.major"], found["compute.minor"] = card.capability
        found["family"] = families[-1] if families else "undefined"
    return _under("gpu", found)


def _mig(cards: Sequence[Card], offer: Offer) -> Found:
    if offer.mig_strategy not in ("single", "mixed"):
        return {}
    found: Found = {"mig.strategy": offer.mig_strategy}
    split = [card for card in cards if card.gpu.mig]
    devices: dict[str, list[tuple[Gpu, Mapping[str, int]]]] = {}
    for card in split:
        attributes = dict(card.gpu.traits.mig_devices)
        for index, profile in card.profiles.items():
            devices.setdefault(profile.replace("+", "."), []).append((card.gpu, attributes.get(index, {})))
    is_even = len(devices) == 1 and all(card.profiles for card in cards)
    if offer.mig_strategy == "single" and split and not is_even:
        product = _product(split[0].gpu.name, "MIG", "INVALID")
        nothing: Found = {"product": product, "count": 0, "replicas": 0, "sharing-strategy": "", "memory": 0}
        return found | _under("gpu", nothing)
    for profile, alike in devices.items():
        resource, (gpu, units) = "gpu" if offer.mig_strategy == "single" else f"mig-{profile}", alike[0]
        found |= _under(resource, {**_resource(resource, len(alike), offer, gpu.name, "MIG", profile), **units})
        if slices := re.match(r"(?:(\d+)c\.)?(\d+)g\.", profile):
            found |= _under(resource, {"slices.gi": slices[2], "slices.ci": slices[1] or slices[2]})
    return found
