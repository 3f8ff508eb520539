"""NVIDIA devices on the PCI bus. Needs no driver."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from .._base.errors import GpuNodeError
from .._base.files import read_text
from .._host import record

DEVICES = Path("/sys/bus/pci/devices")
_GPU_CLASSES = ("0x0300", "0x0302")
_NVSWITCH_CLASS = "0x0680"
_RESERVING_DRIVERS = ("vfio", "pci-stub", "pciback")
_NVIDIA, _MELLANOX = "0x10de", "0x15b3"
_SELECTOR = re.compile(r"(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])|10de:[0-9a-f]{4}")
_ignored: ContextVar[Sequence[str] | None] = ContextVar("ignored", default=None)


@dataclass(frozen=True)
class Device:
    address: str
    device_id: int
    driver: str | None
    subsystem_id: int = 0  # only one of NVIDIA's own

    def is_among(self, names: Sequence[str]) -> bool:
        return self.address in names or f"10de:{self.device_id:04x}" in names

    def __str__(self) -> str:
        return f"{self.address} [10de:{self.device_id:04x}]"


@dataclass(frozen=True)
class Bus:
    gpus: tuple[Device, ...] = ()
    passed_through: tuple[Device, ...] = ()  # GPUs that are kept for virtual machines
    nvswitches: tuple[Device, ...] = ()
    ignored: tuple[Device, ...] = ()  # cards that the operator keeps from Kubernetes

    @property
    def drives_an_ignored_card(self) -> bool:
        return any(card.driver == "nvidia" for card in self.ignored)


def selectors(given: Sequence[object]) -> list[str]:
    """Addresses as sysfs spells them, and device ids as lspci does."""
    found = []
    for entry in given:
        parts = _SELECTOR.fullmatch(entry.strip().lower()) if isinstance(entry, str) else None
        if parts is None:
            raise GpuNodeError(
                f"gpunode_ignored_gpus has {entry!r}, which names no card. Give a PCI address (0000:01:00.0) or a "
                "device id (10de:128b), as `lspci -Dnn` shows them. Quote it: YAML reads some addresses as numbers."
            )
        found.append(f"{int(parts[1] or '0', 16):04x}:{parts[2]}" if parts[2] else parts[0])
    return sorted(set(found))


@contextlib.contextmanager
def ignoring(given: Sequence[object] | None) -> Iterator[None]:
    """For a run that has been told which cards to leave out, and has yet to record that. None goes by the record."""
    token = _ignored.set(None if given is None else selectors(given))
    try:
        yield
    finally:
        _ignored.reset(token)


def ignored() -> Sequence[str]:
    if (given := _ignored.get()) is not None:
        return given
    try:
        return list(record.read().get("ignored_gpus", ()))
    except GpuNodeError:  # whoever needs the GPU count says that the record is damaged
        return ()


def scan(devices: Path = DEVICES) -> Bus:
    gpus, passed_through, nvswitches, left_out, names = [], [], [], [], ignored()
    for entry in sorted(devices.glob("*")):
        if read_text(entry / "vendor").strip() != _NVIDIA:
            continue
        link, is_nvidias = entry / "driver", read_text(entry / "subsystem_vendor").strip() == _NVIDIA
        device = Device(
            entry.name,
            int(read_text(entry / "device"), 16),
            link.resolve().name if link.exists() else None,
            int(read_text(entry / "subsystem_device") or "0", 16) if is_nvidias else 0,
        )
        kind = read_text(entry / "class")[:6]
        reserved = any(name in (device.driver or "") for name in _RESERVING_DRIVERS)
        if kind in _GPU_CLASSES and reserved:
            passed_through.append(device)
        elif kind in _GPU_CLASSES and device.is_among(names):
            left_out.append(device)
        elif kind in _GPU_CLASSES:
            gpus.append(device)
        elif kind == _NVSWITCH_CLASS and not reserved:
            nvswitches.append(device)
    return Bus(tuple(gpus), tuple(passed_through), tuple(nvswitches), tuple(left_out))


def answers(address: str) -> bool:
    """A device that has fallen off the bus keeps its directory, and reads as all ones. This opens no driver."""
    try:
        with open(f"{DEVICES}/{address}/config", "rb", buffering=0) as config:
            return config.read(2) != b"\xff\xff"
    except OSError:
        return False


def needs_subnet_manager(devices: Path = DEVICES) -> bool:
    """From NVLink 5 on, the switches are not on the bus. They sit behind a ConnectX bridge that names them."""
    for entry in devices.glob("*"):
        if read_text(entry / "vendor").strip() == _MELLANOX:
            with contextlib.suppress(OSError):  # a function can have no product data, or fail to give it
                if b"SW_MNG" in (entry / "vpd").read_bytes():
                    return True
    return False
