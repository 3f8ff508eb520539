"""Read `nvidia-smi -q`, as XML or as text. Unlike a CSV query, it does not fail over a field that a driver lacks."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from xml.etree.ElementTree import Element, ParseError, SubElement, fromstring

from . import traits, vitals
from .traits import Traits
from .vitals import Vitals, text

HEADING = r"GPU ([0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.[0-9A-Fa-f])"
_ROOT = "nvidia_smi_log"
_MODES = {"Enabled": True, "Disabled": False}


@dataclass(frozen=True)
class Gpu:
    """What the driver does not report is empty, or None."""

    address: str  # as sysfs spells it
    name: str
    uuid: str = ""
    minor: int | None = None  # of /dev/nvidiaN
    driver: str = ""
    mig: bool | None = None
    mig_pending: bool | None = None
    mig_devices: int = 0
    fabric_state: str = ""
    fabric_status: str = ""
    pids: tuple[str, ...] = ()  # of the processes that compute or draw on it
    persistent: bool | None = None
    recovery_action: str = ""  # "None" for a sound GPU
    reset_required: bool | None = None  # what older drivers have instead
    vitals: Vitals = field(default=Vitals(), compare=False)  # they change from one look to the next
    index: int | None = None  # nvidia-smi's, where a list leaves some cards out
    traits: Traits = field(default=Traits(), compare=False)


def address(bus_id: str) -> str:
    domain, _, rest = bus_id.lower().partition(":")
    return f"{int(domain, 16):04x}:{rest}"


def parse_xml(printed: str) -> list[Gpu]:
    """Raises ElementTree's ParseError. Warnings, about a corrupt infoROM for one, can surround the document."""
    # With the root alone, no entity can be declared.
    start, end = printed.find(f"<{_ROOT}>"), printed.rfind(f"</{_ROOT}>")
    if not 0 <= start < end:
        raise ParseError("there is no whole report")
    return _gpus(fromstring(f"{printed[start:end]}</{_ROOT}>"))


def parse_text(printed: str) -> list[Gpu]:
    root = Element(_ROOT)
    outline = Outline(root)
    for line in printed.split("\n"):
        if line.strip() and not line.startswith("WARNING"):
            outline.add(line)
    return _gpus(root)


class Outline:
    """Builds from the indented lines of the text what the XML has as elements."""

    def __init__(self, root: Element, indent: int = -1) -> None:
        self._open = [(indent, root)]

    def add(self, line: str) -> None:
        indent = len(line) - len(line.lstrip())
        while self._open[-1][0] >= indent:
            self._open.pop()
        self._open.append((indent, _add(self._open[-1][1], line.strip())))


def _add(parent: Element, line: str) -> Element:
    gpu = re.fullmatch(HEADING, line)
    if gpu:
        return SubElement(parent, "gpu", id=gpu[1])
    label, _, value = line.partition(" : ")
    element = SubElement(parent, "_".join(re.findall(r"\w+", label.lower())))
    element.text = value
    return element


def _gpus(root: Element) -> list[Gpu]:
    # From 610 on, the old field carries a note after the number, and is to go away.
    version = re.match(r"\d+(\.\d+)+", text(root, "kmd_version", "driver_version"))
    cuda = re.match(r"\d+\.\d+", text(root, "cuda_umd_version", "cuda_version"))
    return [read(gpu, version[0] if version else "", cuda[0] if cuda else "") for gpu in root.findall("gpu")]


def read(gpu: Element, driver: str = "", cuda: str = "") -> Gpu:
    """Where a field has two paths, the second is the text's."""
    minor = text(gpu, "minor_number")
    pids = (*gpu.findall("processes//pid"), *gpu.findall("processes//process_id"))
    return Gpu(
        address=address(gpu.attrib["id"]),
        name=text(gpu, "product_name"),
        uuid=text(gpu, "uuid", "gpu_uuid"),
        minor=int(minor) if re.fullmatch(r"[0-9]{1,9}", minor) else None,
        driver=driver,
        mig=_MODES.get(text(gpu, "mig_mode/current_mig", "mig_mode/current")),
        mig_pending=_MODES.get(text(gpu, "mig_mode/pending_mig", "mig_mode/pending")),
        mig_devices=len(gpu.findall(".//mig_device/gpu_instance_id")),
        fabric_state=text(gpu, "fabric/state"),
        fabric_status=text(gpu, "fabric/status"),
        pids=tuple((pid.text or "").strip() for pid in pids),
        persistent=_MODES.get(text(gpu, "persistence_mode")),
        recovery_action=_recovery_action(gpu),
        reset_required={"Yes": True, "No": False}.get(text(gpu, "gpu_reset_status/reset_required")),
        vitals=vitals.read(gpu),
        traits=traits.read(gpu, cuda),
    )


def _recovery_action(gpu: Element) -> str:
    action = text(gpu, "gpu_recovery_action")
    # In place of a value, nvidia-smi can print why it has none.
    known = r"None|(GPU |Node )?Re(set|boot|cover)|Drain|\[?GPU requires reset"
    return action if re.match(known, action) else ""
