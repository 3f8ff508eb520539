"""What `nvidia-smi -q` says of a GPU's health. Each field has its paths in the XML, and then those in the text."""

from __future__ import annotations

import re
from typing import NamedTuple
from xml.etree.ElementTree import Element

_REMAP_FAILURE = ("remapped_rows/remapped_row_failure", "remapped_rows/remapping_failure_occurred")
_REPLACE = (
    ("row remapping has failed", *_REMAP_FAILURE),
    ("the SRAM error threshold is exceeded", "ecc_errors/aggregate/sram_threshold_exceeded"),
    ("memory is unrepairable", "ecc_errors/unrepairable_memory"),
)
_PENDING = (
    ("a row remap", "remapped_rows/remapped_row_pending", "remapped_rows/pending"),
    ("a channel repair", "ecc_errors/channel_repair_pending"),
    ("a TPC repair", "ecc_errors/tpc_repair_pending"),
    (
        "a page retirement",
        "retired_pages/pending_retirement",
        "retired_pages/pending_blacklist",
        "retired_pages/pending_page_blacklist",
        "retired_pages/pending_page_retirement",
        "retired_pages/pending",
    ),
)
_SLOWDOWNS = (
    ("a power brake", "hw_power_brake_slowdown"),
    ("a thermal slowdown", "hw_thermal_slowdown"),
    ("a hardware slowdown", "hw_slowdown"),
)
_LINK_IN_XML, _LINK_IN_TEXT = "pci/pci_gpu_link_info", "pci/gpu_link_info"
# Whoever starts a process chooses its name.
_OF_USERS = ("processes", "accounted_processes")


class MigMemory(NamedTuple):
    """Of a MIG device, in MiB. The devices of one GPU instance share it."""

    number: int | None
    instance: int | None
    used: int | None
    free: int | None
    reserved: int | None


class Vitals(NamedTuple):
    """What is not reported has the value of a sound GPU."""

    is_lost: bool = False
    asks_for_reset: bool = False
    worn_out: tuple[str, ...] = ()
    pending: tuple[str, ...] = ()
    uncorrectable: int = 0  # since the last reset
    corrected_dram: int = 0  # in the card's life, as the next three
    corrected_sram: int = 0
    retired_single: int = 0
    retired_double: int = 0
    slowdowns: tuple[str, ...] = ()
    slowed_microseconds: int | None = None
    temperature: int | None = None
    margin: int | None = None  # degrees below its limit
    is_idle: bool = False
    has_c2c: bool = False
    width: int | None = None
    generation: int | None = None
    replays: int | None = None
    fabric_health: tuple[tuple[str, str], ...] = ()
    has_inforom: bool = False
    licence: str = ""
    remapped_corrected: int | None = None
    remapped_uncorrectable: int | None = None
    has_failed_remap: bool | None = None
    mig_memory: tuple[MigMemory, ...] = ()


def text(parent: Element, *paths: str) -> str:
    """Of the first path that has a value."""
    found = (parent.findtext(path, "").strip() for path in paths)
    return next((each for each in found if each and not _is_absent(each)), "")


def _is_absent(printed: str) -> bool:
    return bool(re.fullmatch(r"(?i)\[?(N/A|Not Supported|GPU is lost|[a-z ]*deprecated.*)\]?", printed))


def _number(parent: Element, *paths: str, unit: str = "") -> int | None:
    digits, after = re.findall(r"(?s)^(-?\d{0,20}) ?(.*)", text(parent, *paths))[0]
    return int(digits) if digits.strip("-") and after == unit else None


def _count(parent: Element, *paths: str) -> int:
    return _number(parent, *paths) or 0


def read(gpu: Element) -> Vitals:
    said = {
        (leaf.text or "").strip("[] \t\n") for section in gpu if section.tag not in _OF_USERS for leaf in section.iter()
    }
    state = text(gpu, "performance_state")
    temperature = ("temperature/gpu_temp", "temperature/gpu_current_temp")
    degrees = _number(gpu, *temperature, unit="C")
    return Vitals(
        # A sound GPU can have an unknown error in some field, such as its fan's speed.
        is_lost="GPU is lost" in said or state == text(gpu, *temperature) == "Unknown Error",
        asks_for_reset="GPU requires reset" in said
        or text(gpu, "gpu_reset_status/drain_and_reset_recommended") == "Yes",
        worn_out=tuple(name for name, *paths in _REPLACE if text(gpu, *paths) == "Yes"),
        pending=tuple(name for name, *paths in _PENDING if text(gpu, *paths) == "Yes"),
        uncorrectable=_uncorrectable(gpu),
        corrected_dram=_corrected(gpu, "dram_correctable", "single_bit/device_memory"),
        corrected_sram=_corrected(gpu, "sram_correctable"),
        retired_single=_count(
            gpu, "retired_pages/multiple_single_bit_retirement/retired_count", "retired_pages/single_bit_ecc"
        ),
        retired_double=_count(gpu, "retired_pages/double_bit_retirement/retired_count", "retired_pages/double_bit_ecc"),
        slowdowns=_slowdowns(gpu),
        slowed_microseconds=_slowed(gpu),
        temperature=degrees,
        margin=_margin(gpu, degrees),
        is_idle=bool(re.fullmatch(r"P([3-9]|1\d)", state)),
        has_c2c=text(gpu, "c2c_mode", "gpu_c2c_mode") == "Enabled",
        width=_number(
            gpu, f"{_LINK_IN_XML}/link_widths/current_link_width", f"{_LINK_IN_TEXT}/link_width/current", unit="x"
        ),
        generation=_number(
            gpu, f"{_LINK_IN_XML}/pcie_gen/current_link_gen", f"{_LINK_IN_TEXT}/pcie_generation/current"
        ),
        replays=_number(gpu, "pci/replay_counter", "pci/replays_since_reset"),
        fabric_health=tuple((flag.tag, value) for flag in gpu.findall("fabric/health/*") if (value := text(flag, "."))),
        has_inforom=bool(text(gpu, "inforom_version/img_version", "inforom_version/image_version")),
        licence=text(gpu, "vgpu_software_licensed_product/license_status"),
        remapped_corrected=_number(gpu, "remapped_rows/remapped_row_corr", "remapped_rows/correctable_error"),
        remapped_uncorrectable=_number(gpu, "remapped_rows/remapped_row_unc", "remapped_rows/uncorrectable_error"),
        has_failed_remap={"Yes": True, "No": False}.get(text(gpu, *_REMAP_FAILURE)),
        mig_memory=tuple(map(_mig_memory, gpu.findall(".//mig_device[gpu_instance_id]"))),
    )


def _mig_memory(device: Element) -> MigMemory:
    used, free, reserved = (
        _number(device, f"fb_memory_usage/{part}", f"shared_fb_memory_usage/{part}", unit="MiB")
        for part in ("used", "free", "reserved")
    )
    return MigMemory(_number(device, "index"), _number(device, "gpu_instance_id"), used, free, reserved)


def _uncorrectable(gpu: Element) -> int:
    counters = gpu.findall("ecc_errors/volatile/*")
    newer = sum(_count(counter, ".") for counter in counters if "uncorrectable" in counter.tag)
    return newer + _count(gpu, "ecc_errors/volatile/double_bit/total")


def _corrected(gpu: Element, *names: str) -> int:
    return max(_count(gpu, f"ecc_errors/{span}/{name}") for span in ("volatile", "aggregate") for name in names)


def _slowdowns(gpu: Element) -> tuple[str, ...]:
    """The text nests two reasons in the third, and drivers before 535 say `throttle` for `event`."""
    sections = (section for section in gpu if section.tag in ("clocks_event_reasons", "clocks_throttle_reasons"))
    active = [reason.tag for section in sections for reason in section.iter() if text(reason, ".") == "Active"]
    found = tuple(name for name, ending in _SLOWDOWNS if any(tag.endswith(ending) for tag in active))
    return tuple(name for name in found if name != _SLOWDOWNS[-1][0]) or found


def _slowed(gpu: Element) -> int | None:
    counters = [each for each in gpu.findall("clocks_event_reasons_counters/*") if "hw_" in each.tag]
    times = [time for counter in counters if (time := _number(counter, ".", unit="us")) is not None]
    return sum(times) if times else None


def _margin(gpu: Element, degrees: int | None) -> int | None:
    """Ada and later report the margin itself, and their thresholds are margins too."""
    names = ("gpu_temp_tlimit", "gpu_t_limit_temp", "gpu_current_t_limit_temp")
    margin = _number(gpu, *(f"temperature/{name}" for name in names), unit="C")
    limit = _number(gpu, "temperature/gpu_temp_slow_threshold", "temperature/gpu_slowdown_temp", unit="C") or 0
    return limit - degrees if margin is None and degrees is not None and limit > 0 else margin
