"""Values from what real drivers print."""

import re
from pathlib import Path

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.module_utils._gpu import smi, smi_report, telemetry
from ansible_collections.gpunode.stack.plugins.module_utils._host.commands import Result

SAMPLES = Path(__file__).resolve().parents[5] / "shared/samples"
IDENTITY = {
    "index": "0",
    "uuid": "GPU-a",
    "pci.bus_id": "00000000:3B:00.0",
    "mig.mode.current": "[N/A]",
    "name": "A, B",
}


def answering(monkeypatch, columns, *, beside="", code=0):
    """Returns the calls."""
    calls = []

    def run(query, _):
        calls.append(query)
        names = query.partition("=")[2].split(",")
        for name in (name for name in names if name not in columns):
            return Result((), 2, f'Field "{name}" is not a valid field to query.\n\n', "")
        return Result((), code, beside + ", ".join(columns[name] for name in names) + "\n", "")

    monkeypatch.setattr(smi, "run", run)
    return calls


def capture(name):
    if not (SAMPLES / name).exists():
        pytest.skip("there are no captures")
    return (SAMPLES / name).read_text()


@pytest.mark.parametrize(
    "absent", ["[N/A]", "N/A", "[Not Supported]", "[GPU requires reset]", "ERR!", "", "nan", "1e3"]
)
def test_what_cannot_be_read_is_left_out(monkeypatch, absent):
    calls = answering(monkeypatch, {**IDENTITY, "utilization.gpu": absent, "power.draw": "70.50", "memory.used": "0"})
    refused = set()
    (first,), asked = telemetry.read(refused), len(calls)
    assert (first.name, first.values) == ("A, B", {"DEV_POWER_USAGE": 70.5, "DEV_FB_USED": 0})
    assert (telemetry.read(refused), len(calls)) == ([first], asked + 1)


def test_a_lost_gpu_leaves_the_others_their_values(monkeypatch):
    lost = "Unable to determine the device handle for GPU1: 0000:5E:00.0: Unknown Error\n"
    answering(monkeypatch, {**IDENTITY, "temperature.gpu": "40"}, beside=lost, code=255)
    assert [each.values for each in telemetry.read(set())] == [{"DEV_GPU_TEMP": 40}]
    answering(monkeypatch, {})
    with pytest.raises(GpuNodeError, match="names no GPU"):
        telemetry.read(set())


@pytest.mark.parametrize(
    ("name", "count", "some"),
    [
        ("h100_590.48.01", 12, {"DEV_GPU_UTIL": 100, "DEV_FB_USED": 19818, "DEV_POWER_USAGE": 631.95}),
        ("h100-mig_590.48.01", 8, {"DEV_GPU_TEMP": 53, "DEV_MEMORY_TEMP": 59}),
        ("h200_590.48.01", 12, {"DEV_SM_CLOCK": 1980, "DEV_MEM_CLOCK": 3201}),
        ("l40s_595.80", 11, {"DEV_ENC_UTIL": 60}),
        ("rtx-2080-super_610.57.04", 11, {"DEV_FB_RESERVED": 400, "DEV_FB_FREE": 6978}),
    ],
)
def test_a_real_query_under_load(monkeypatch, name, count, some):
    head, row = re.findall(r"(?m)^(timestamp, driver_version.*)\n(.*)", capture(f"nvidia-smi/{name}.txt"))[-1]
    bare = (re.sub(r"(?<=\d) (%|MiB|W|MHz)$", "", value) for value in row.split(", "))
    answering(monkeypatch, dict(zip((column.partition(" [")[0] for column in head.split(", ")), bare)))
    (found,) = telemetry.read(set())
    assert (len(found.values), found.is_partitioned) == (count, "mig" in name)
    assert some.items() <= found.values.items()


def test_real_mig_instances():
    text = capture("nvidia-smi/h100-mig_590.48.01.txt")
    (gpu,) = smi_report.parse_text(text.partition("==============NVSMI LOG")[2].partition("\n#####")[0])
    found = list(telemetry.slices(gpu, text.partition("# $ nvidia-smi -L")[2].partition("\n\n")[0]))
    used = [(each.profile, each.values["DEV_FB_USED"]) for each in found]
    assert (found[0].id, used) == (2, [("3g.40gb", 26), ("2g.20gb", 17), ("1g.10gb", 9), ("1g.10gb", 9)])


def test_real_counters():
    (gpu, *_) = smi_report.parse_xml(capture("health/h100-healthy-replays_580.105.08.xml"))
    found = telemetry.counters(gpu)
    assert (len(found), found["DEV_ROW_REMAP_FAILURE"], found["DEV_PCIE_REPLAY_COUNTER"] > 0) == (4, 0, True)


def test_the_devices_of_one_instance_are_one_slice():
    device = (
        "<mig_device><index>{}</index><gpu_instance_id>2</gpu_instance_id>"
        "<fb_memory_usage><used>12 MiB</used><free>N/A</free></fb_memory_usage></mig_device>"
    )
    inside = f"<uuid>GPU-b</uuid><mig_devices>{device.format(0)}{device.format(1)}</mig_devices>"
    (gpu,) = smi_report.parse_xml(f'<nvidia_smi_log><gpu id="00000000:3B:00.0">{inside}</gpu></nvidia_smi_log>')
    listing = (
        "GPU 0: H100 (UUID: GPU-a)\n  MIG 7g.80gb     Device  0: (UUID: MIG-a)\n"
        "GPU 1: H100 (UUID: GPU-b)\n  MIG 1c.3g.40gb  Device  0: (UUID: MIG-b)\n"
        "  MIG 2c.3g.40gb  Device  1: (UUID: MIG-c)\n"
    )
    assert list(telemetry.slices(gpu, listing)) == [(2, "3g.40gb", ["MIG-b", "MIG-c"], {"DEV_FB_USED": 12})]
