"""How each GPU is doing right now, by the names and in the units of NVIDIA's dcgm-exporter."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from .._base.errors import GpuNodeError
from .._host import commands
from . import smi, smi_report
from .smi_report import Gpu

Values = Mapping[str, float]  # by the field's name, without what could not be read


class Field(NamedTuple):
    meaning: str
    query: str = ""  # its name for `nvidia-smi --query-gpu`
    dcgm_id: int = 0  # where only DCGM has it
    kind: str = "gauge"
    is_use: bool = False  # jobs make it up, where the others describe the card


# Each name follows DCGM_FI_.
FIELDS = {
    "DEV_GPU_UTIL": Field("Percent of the time in which a kernel ran.", "utilization.gpu", is_use=True),
    "DEV_MEM_COPY_UTIL": Field("Percent of the time in which memory was busy.", "utilization.memory", is_use=True),
    "DEV_ENC_UTIL": Field("Percent of the video encoder in use.", "utilization.encoder", is_use=True),
    "DEV_DEC_UTIL": Field("Percent of the video decoder in use.", "utilization.decoder", is_use=True),
    "DEV_FB_USED": Field("MiB of memory in use.", "memory.used", is_use=True),
    "DEV_FB_FREE": Field("MiB of memory that are free.", "memory.free", is_use=True),
    "DEV_FB_RESERVED": Field("MiB of memory that the driver keeps.", "memory.reserved", is_use=True),
    "DEV_GPU_TEMP": Field("Degrees Celsius of the chip.", "temperature.gpu"),
    "DEV_MEMORY_TEMP": Field("Degrees Celsius of the memory.", "temperature.memory"),
    "DEV_POWER_USAGE": Field("Watts that the card draws.", "power.draw"),
    "DEV_SM_CLOCK": Field("MHz of the multiprocessors.", "clocks.current.sm"),
    "DEV_MEM_CLOCK": Field("MHz of the memory.", "clocks.current.memory"),
    "DEV_PCIE_REPLAY_COUNTER": Field("Packets that PCIe had to send again.", kind="counter"),
    "DEV_CORRECTABLE_REMAPPED_ROWS": Field("Memory rows replaced after corrected errors.", kind="counter"),
    "DEV_UNCORRECTABLE_REMAPPED_ROWS": Field("Memory rows replaced after uncorrectable errors.", kind="counter"),
    "DEV_ROW_REMAP_FAILURE": Field("1 if a memory row could not be replaced."),
    "DEV_XID_ERRORS": Field("The last Xid since the driver was loaded or the GPU was reset."),
    "DEV_TOTAL_ENERGY_CONSUMPTION": Field("Millijoules since the driver was loaded.", dcgm_id=156, kind="counter"),
    "DEV_NVLINK_BANDWIDTH_TOTAL": Field("The traffic of all NVLinks, as DCGM counts it.", dcgm_id=449, kind="counter"),
    "PROF_GR_ENGINE_ACTIVE": Field("Share of the time in which the GPU worked.", dcgm_id=1001, is_use=True),
    "PROF_PIPE_TENSOR_ACTIVE": Field("Share of the cycles in which tensor cores worked.", dcgm_id=1004, is_use=True),
    "PROF_DRAM_ACTIVE": Field("Share of the cycles in which memory moved data.", dcgm_id=1005, is_use=True),
    "PROF_PCIE_TX_BYTES": Field("Bytes a second that the GPU sends over PCIe.", dcgm_id=1009, is_use=True),
    "PROF_PCIE_RX_BYTES": Field("Bytes a second that the GPU gets over PCIe.", dcgm_id=1010, is_use=True),
}
_IDENTITY = ("index", "uuid", "pci.bus_id", "mig.mode.current")
_DCGM_UUID = 54  # DCGM numbers the GPUs in its own way
_DCGM_TIMEOUT = 8


class Reading(NamedTuple):
    number: str  # nvidia-smi's index
    uuid: str
    bus_id: str
    name: str
    is_partitioned: bool
    values: Values

    @property
    def address(self) -> str:
        return smi_report.address(self.bus_id)


class Slice(NamedTuple):
    """A GPU instance."""

    id: int
    profile: str
    uuids: Sequence[str]  # of its MIG devices
    values: Values


def read(refused: set[str]) -> list[Reading]:
    """A query asks less than the full report, but fails over a field that the driver lacks. `refused` learns it."""
    while True:
        asked = {name: each.query for name, each in FIELDS.items() if each.query and each.query not in refused}
        columns = [*_IDENTITY, *asked.values(), "name"]
        result = smi.run(f"--query-gpu={','.join(columns)}", "--format=csv,noheader,nounits")
        unknown = re.search(r'Field "(\S+)" is not a valid field', result.stdout + result.stderr)
        if not (unknown and unknown[1] in asked.values()):
            break
        refused.add(unknown[1])
    # Beside a GPU that is lost, it prints the others and fails.
    rows = (line.split(", ", len(columns) - 1) for line in result.stdout.splitlines())
    found = [
        Reading(row[0], row[1], row[2], row[-1], row[3] == "Enabled", _numbers(list(asked), row[len(_IDENTITY) : -1]))
        for row in rows
        if len(row) == len(columns) and re.fullmatch(smi_report.HEADING, f"GPU {row[2]}") and row[1].startswith("GPU-")
    ]
    if not found:
        raise GpuNodeError(f"nvidia-smi exits with {result.code}, and names no GPU: {' '.join(result.tail(3).split())}")
    return found


def _numbers(names: Sequence[str], printed: Sequence[str]) -> dict[str, float]:
    pairs = ((name, re.fullmatch(r"-?[0-9]{1,20}(\.[0-9]+)?", text)) for name, text in zip(names, printed))
    return {name: float(found[0]) if found[1] else int(found[0]) for name, found in pairs if found}


def _known(**values: float | None) -> dict[str, float]:
    return {name: value for name, value in values.items() if value is not None}


def counters(gpu: Gpu) -> Values:
    """What only the full report has, on drivers of any age."""
    return _known(
        DEV_PCIE_REPLAY_COUNTER=gpu.vitals.replays,
        DEV_CORRECTABLE_REMAPPED_ROWS=gpu.vitals.remapped_corrected,
        DEV_UNCORRECTABLE_REMAPPED_ROWS=gpu.vitals.remapped_uncorrectable,
        DEV_ROW_REMAP_FAILURE=gpu.vitals.has_failed_remap,
    )


def slices(gpu: Gpu, listing: str) -> Iterator[Slice]:
    """`listing` is what `nvidia-smi -L` prints. The report has neither profiles nor UUIDs."""
    own = next((block for block in re.split(r"(?m)^GPU ", listing) if f"(UUID: {gpu.uuid})" in block), "")
    # A part of a 3g.40gb is called 1c.3g.40gb.
    listed = re.findall(r"MIG (?:\d+c\.)?(\S+) +Device +(\d+): \(UUID: (\S+)\)", own)
    named = {int(number): (profile, uuid) for profile, number, uuid in listed}
    devices = [each for each in gpu.vitals.mig_memory if each.number in named]
    for instance, first in {each.instance: each for each in devices}.items():
        if instance is not None and first.number is not None:
            uuids = [named[each.number or 0][1] for each in devices if each.instance == instance]
            values = _known(DEV_FB_USED=first.used, DEV_FB_FREE=first.free, DEV_FB_RESERVED=first.reserved)
            yield Slice(instance, named[first.number][0], uuids, values)


def from_dcgm(*, profiling: bool) -> dict[str, Values]:
    """By UUID. The two kinds are asked for apart, since DCGM refuses all fields for one GPU that it cannot profile."""
    asked = {name: each.dcgm_id for name, each in FIELDS.items() if each.dcgm_id and each.is_use == profiling}
    ids = ",".join(map(str, (_DCGM_UUID, *asked.values())))
    # A share of the time takes two readings.
    argv = ["dcgmi", "dmon", "-e", ids, "-d", "1000", "-c", "3" if profiling else "1"]
    rows = (line.split() for line in commands.output(argv, timeout=_DCGM_TIMEOUT).splitlines())
    # A value that DCGM lacks can be a blank column, and then the others cannot be told apart.
    return {row[2]: _numbers(list(asked), row[3:]) for row in rows if row[:1] == ["GPU"] and len(row) == len(asked) + 3}
