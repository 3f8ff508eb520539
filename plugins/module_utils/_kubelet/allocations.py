"""Which container has which of NVIDIA's devices, as the kubelet tells it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from .._base import limits
from .._base.errors import GpuNodeError
from .._base.files import read_text
from .._formats import grpc
from .._gpu import access, gpu_users
from . import claims
from .pod_resources import GPU_RESOURCE_PREFIX, SOCKET, uuid_of

_METHOD = "/v1.PodResourcesLister/List"

_Listed = Mapping[str, Mapping[str, set[str]]]  # devices, by pod and container


class Allocation(NamedTuple):
    pod: str  # NAMESPACE/NAME, or its UID until the kubelet has begun to start it
    container: str
    device: str  # the UUID of a GPU or a MIG device, or claims.UNKNOWN


def without_init_containers(kubelet_root: Path, timeout: float) -> set[Allocation]:
    return _flattened(_list(kubelet_root, timeout))


def _list(kubelet_root: Path, timeout: float) -> _Listed:
    return _parse(grpc.call(kubelet_root / SOCKET, _METHOD, b"", timeout=timeout), claims.prepared(kubelet_root))


def _flattened(listed: _Listed) -> set[Allocation]:
    return {
        Allocation(pod, container, device)
        for pod, containers in listed.items()
        for container, devices in containers.items()
        for device in devices
    }


def read(kubelet_root: Path, timeout: float = 10) -> set[Allocation]:
    listed = _list(kubelet_root, timeout)
    found = _flattened(listed)
    known = {(each.container, each.device) for each in found}
    stored = _with_init_containers(kubelet_root, listed)
    return found | {each for each in stored if each.pod in listed or (each.container, each.device) not in known}


def are_stored(kubelet_root: Path) -> bool:
    """Of a device plugin. The kubelet replays a pod's allocation whenever one of its containers starts again."""
    try:
        return any((kubelet_root / "pods" / uid).exists() for uid in _checkpointed())  # entries outlast their pods
    except GpuNodeError:
        return True


def parents(uuids: Iterable[str]) -> dict[str, str]:
    """Each device's GPU, from a list in which a GPU's MIG devices follow it."""
    found, gpu = {}, ""
    for uuid in uuids:
        found[uuid] = gpu = gpu if uuid.startswith("MIG-") else uuid
    return found


def _parse(reply: bytes, prepared: Mapping[str, str]) -> _Listed:
    """Read `pod_resources` (1), each with `name` (1), `namespace` (2) and `containers` (3), which have a `name` (1)."""
    listed: dict[str, dict[str, set[str]]] = {}
    for pod in grpc.strings(reply, 1):
        containers = listed.setdefault(f"{_text(pod, 2)}/{_text(pod, 1)}", {})
        for container in grpc.strings(pod, 3):
            containers.setdefault(_text(container, 1), set()).update(_devices(container, prepared))
    return listed


def _devices(container: bytes, prepared: Mapping[str, str]) -> Iterator[str]:
    """Read `devices` (2), each with `resource_name` (1) and `device_ids` (2), and `dynamic_resources` (5)."""
    for entry in grpc.strings(container, 2):
        if _text(entry, 1).startswith(GPU_RESOURCE_PREFIX):
            yield from (uuid_of(name.decode(errors="replace")) for name in grpc.strings(entry, 2))
    for claim in grpc.strings(container, 5):
        # Each of its `claim_resources` (4) has `cdi_devices` (1), and lately `driver_name` (2) and `device_name` (4).
        for resource in grpc.strings(claim, 4):
            if claims.DRIVER in (_text(resource, 2) or _text(resource, 1)):
                yield prepared.get(_text(resource, 4), claims.UNKNOWN)


def _text(message: bytes, field: int) -> str:
    return b"".join(grpc.strings(message, field)).decode(errors="replace")


def _with_init_containers(kubelet_root: Path, listed: _Listed) -> Iterator[Allocation]:
    """The list leaves these out. The checkpoint has them, and also pods that have ended since it was written."""
    for uid, held in _checkpointed().items():
        pod = gpu_users.pod_name(uid)
        containers = listed.get(pod, {})
        # Older kubelets go on listing a pod that has ended, without its devices.
        is_freed = any(containers.get(container) == set() for container, _ in held)
        if (kubelet_root / "pods" / uid).exists() and (pod == uid or pod in listed) and not is_freed:
            yield from (Allocation(pod, *each) for each in held)


def _checkpointed() -> dict[str, list[tuple[str, str]]]:
    """Containers with their devices, by the pod's UID."""
    held: dict[str, list[tuple[str, str]]] = {}
    try:
        stored = limits.from_json(read_text(access.CHECKPOINT) or "{}")
        for entry in stored.get("Data", {}).get("PodDeviceEntries") or []:
            if entry["ResourceName"].startswith(GPU_RESOURCE_PREFIX):
                devices = (uuid_of(device) for of_numa_node in entry["DeviceIDs"].values() for device in of_numa_node)
                held.setdefault(entry["PodUID"], []).extend((entry["ContainerName"], device) for device in devices)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise GpuNodeError(
            f"{access.CHECKPOINT} cannot be read, so it is not known what init containers have."
        ) from None
    return held
