"""Compare what a Node's ResourceSlices offer with the devices that the machine has."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._base import versions
from .._base.findings import Finding, fail, ok
from .._base.prose import listing
from .claims import DRIVER

API_VERSIONS = ("v1", "v1beta2", "v1beta1")
_RESTART = "Delete the DRA plugin's pod on this Node, or run gpunode.stack.heal, which does."


@dataclass(frozen=True)
class Present:
    usable: Mapping[str, str]  # the UUID of each whole GPU and MIG device that pods are to get, with its GPU's
    known: Sequence[str]  # every UUID that the driver lists
    driver: str


class Device(NamedTuple):
    name: str
    kind: str  # gpu, mig or vfio
    uuid: str  # empty for a MIG device that is made on demand
    parent: str
    driver: str
    is_tainted: bool


def selector(node: str) -> str:
    return f"spec.nodeName={node},spec.driver={DRIVER}"


def offered(slices: Iterable[Mapping[str, Any]]) -> list[Device]:
    """As the scheduler reads them: only a pool's newest generation counts, and only once it is whole."""
    pools: dict[str, list[Mapping[str, Any]]] = {}
    for spec in (each["spec"] for each in slices):
        pools.setdefault(spec["pool"]["name"], []).append(spec)
    found: list[Device] = []
    for specs in pools.values():
        generation = max(spec["pool"]["generation"] for spec in specs)
        newest = [spec for spec in specs if spec["pool"]["generation"] == generation]
        if len(newest) == newest[0]["pool"]["resourceSliceCount"]:
            found += [_device(entry) for spec in newest for entry in spec.get("devices") or ()]
    return found


def _device(entry: Mapping[str, Any]) -> Device:
    body = entry.get("basic", entry)  # v1beta1

    def attribute(name: str) -> str:
        return str(next(iter(body.get("attributes", {}).get(name, {}).values()), ""))

    is_tainted = any(taint["effect"] in ("NoSchedule", "NoExecute") for taint in body.get("taints", ()))
    kind, uuid, parent, driver = map(attribute, ("type", "uuid", "parentUUID", "driverVersion"))
    return Device(entry["name"], kind, uuid, parent, driver, is_tainted)


def judge(devices: Sequence[Device], present: Present) -> Finding:
    def stale(evidence: str, cause: str, fix: str = _RESTART) -> Finding:
        return fail(evidence, cause=cause, fix=fix, kind="stale_offer")

    if not devices:
        return stale(
            f"the Node has no whole pool of ResourceSlices from {DRIVER}",
            "the scheduler is offered no GPU",
            "Read the log of the DRA plugin's pod, and see `journalctl -u kubelet` on the node.",
        )
    ours = [device for device in devices if device.kind != "vfio"]
    for device in ours:
        if device.driver and _release(device.driver) != _release(present.driver):
            evidence = f"the ResourceSlices have driver {device.driver}, and the node has {present.driver}"
            return stale(evidence, "the DRA plugin has not seen the present driver")
        if device.uuid and device.uuid not in present.known:
            evidence = f"the ResourceSlices offer {device.uuid}, which no longer exists"
            return stale(evidence, "the DRA plugin has not seen the present devices")
    covered = {device.uuid or device.parent for device in ours if not device.is_tainted}
    on_demand = {device.parent for device in ours if not (device.uuid or device.is_tainted)}
    lacking = [uuid for uuid, gpu in present.usable.items() if uuid not in covered and gpu not in on_demand]
    if lacking:
        evidence = f"the ResourceSlices lack {listing(lacking)}, or have a taint there"
        return stale(evidence, "the scheduler is offered too few GPUs")
    return ok(f"the ResourceSlices offer all {len(present.usable)} devices, with driver {present.driver}")


def _release(version: str) -> tuple[int, ...]:
    """A slice has a semantic version, so 580.95.05 is 580.95.5 there, and 580.82 is 580.82.0."""
    return (*versions.numbers(version), 0, 0)[:3]
