"""The expected values follow GPU Feature Discovery 0.20: the cases of its tests, and its rules applied to captures."""

import csv
import json
import os
import random
import re
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.module_utils._components.component import Walk
from ansible_collections.gpunode.stack.plugins.module_utils._components.labels import discovery, rules, wish
from ansible_collections.gpunode.stack.plugins.module_utils._components.labels.row import Labels
from ansible_collections.gpunode.stack.plugins.module_utils._components.labels.wish import LabelWish, Offer
from ansible_collections.gpunode.stack.plugins.module_utils._gpu import gpu_users, pci, smi, smi_report
from ansible_collections.gpunode.stack.plugins.module_utils._gpu.smi_report import Gpu
from ansible_collections.gpunode.stack.plugins.module_utils._gpu.traits import Traits
from ansible_collections.gpunode.stack.plugins.module_utils._host import commands, processes
from tests.support.ansible_runs import SAMPLES

VALID = r"([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?"
UNITS = {"multiprocessors": 14, **{f"engines.{kind}": 1 for kind in ("copy", "decoder", "encoder", "jpeg", "ofa")}}
SINGLE, MIXED = Offer("single"), Offer("mixed")
HALVES = Offer("none", "time-slicing", {"gpu": 2})


def card(*profiles, name="Model X", mig=False, memory=300, capability=(8, 0), clique="", pci_class="0x030200"):
    devices = tuple((str(index), {"memory": 100, **UNITS}) for index in range(len(profiles)))
    traits = Traits("13.0", memory, clique, devices)
    gpu = Gpu("0000:01:00.0", name, driver="580.95.05", mig=bool(profiles) or mig, traits=traits)
    return rules.Card(gpu, capability, pci_class, {str(index): each for index, each in enumerate(profiles)})


def short(labels):
    return {key.removeprefix("nvidia.com/"): value for key, value in labels.items()}


def labels(*cards, offer=None):
    return short(rules.labels(rules.Make(cards), offer or Offer()))


def pick(found, prefix, names):
    return " ".join(found.get(f"{prefix}.{name}", "-") for name in names.split())


def test_a_plain_node_has_all_of_gfds_labels_but_its_timestamp():
    assert short(rules.labels(rules.Make([card(), card()], "Standard PC (Q35 + ICH9, 2009)"), Offer())) == {
        **{f"cuda.driver{old}.major": "580" for old in ("", "-version")},
        **{f"cuda.driver{old}.minor": "95" for old in ("", "-version")},
        **{f"cuda.runtime{old}.major": "13" for old in ("", "-version")},
        **{f"cuda.runtime{old}.minor": "0" for old in ("", "-version")},
        "cuda.driver.rev": "05",
        "cuda.driver-version.revision": "05",
        "cuda.driver-version.full": "580.95.05",
        "cuda.runtime-version.full": "13.0",
        "gpu.product": "Model-X",
        "gpu.count": "2",
        "gpu.memory": "300",
        "gpu.replicas": "1",
        "gpu.sharing-strategy": "none",
        "gpu.family": "ampere",
        "gpu.compute.major": "8",
        "gpu.compute.minor": "0",
        "gpu.machine": "Standard-PC-Q35-ICH9-2009",
        "gpu.mode": "compute",
        "mig.capable": "true",
        "mps.capable": "false",
        "vgpu.present": "false",
    }
    assert labels() == {}


@pytest.mark.parametrize(
    ("cards", "offer", "expected"),
    [
        ([card(), card()], HALVES, "Model-X-SHARED 2 2 time-slicing 300"),
        ([card()], Offer("none", "time-slicing", {"gpu": 2}, True), "Model-X 1 2 time-slicing 300"),
        ([card()], Offer("none", "time-slicing", {"other": 2}), "Model-X 1 1 none 300"),
        ([card()], Offer("none", "mps", {"gpu": 2}), "Model-X-SHARED 1 2 mps 300"),
        ([card()], Offer("none", "mps", {"gpu": 2}, True), "Model-X 1 2 mps 300"),
        ([card(mig=True), card(mig=True)], HALVES, "Model-X 2 0 none 300"),
        ([card(mig=True), card()], HALVES, "Model-X-SHARED 2 2 time-slicing 300"),
        ([card(), card()], SINGLE, "Model-X 2 1 none 300"),
        ([card("1g.5gb"), card("1g.5gb", "1g.5gb")], SINGLE, "Model-X-MIG-1g.5gb 3 1 none 100"),
        (
            [card("1g.5gb")],
            Offer("single", "time-slicing", {"gpu": 2}),
            "Model-X-MIG-1g.5gb-SHARED 1 2 time-slicing 100",
        ),
        ([card(mig=True)], SINGLE, "Model-X-MIG-INVALID 0 0  0"),
        ([card("1g.5gb", "3g.20gb")], SINGLE, "Model-X-MIG-INVALID 0 0  0"),
        ([card("1g.5gb"), card()], SINGLE, "Model-X-MIG-INVALID 0 0  0"),
        ([card("1g.5gb"), card(mig=True)], SINGLE, "Model-X-MIG-INVALID 0 0  0"),
        ([card("1g.5gb"), card()], MIXED, "Model-X 2 1 none 300"),
        ([card("1g.5gb")], MIXED, "Model-X 1 0 none 300"),
    ],
)
def test_sharing_and_mig_decide_what_a_gpu_is(cards, offer, expected):
    found = labels(*cards, offer=offer)
    assert pick(found, "gpu", "product count replicas sharing-strategy memory") == expected
    assert found.get("mig.strategy", "none") == offer.mig_strategy
    assert found["mps.capable"] == str(offer.sharing == "mps").lower()
    assert ("gpu.slices.gi" in found) == ("-MIG-1g" in expected)


def test_each_profile_of_a_mixed_layout_has_labels_of_its_own():
    offer = Offer("mixed", "time-slicing", {"mig-1g.5gb.me": 3})
    found = labels(card("1g.5gb+me", "1c.3g.20gb", "1c.3g.20gb"), offer=offer)
    names = "product count replicas sharing-strategy memory slices.gi slices.ci multiprocessors engines.ofa"
    assert pick(found, "mig-1g.5gb.me", names) == "Model-X-MIG-1g.5gb.me-SHARED 1 3 time-slicing 100 1 1 14 1"
    assert pick(found, "mig-1c.3g.20gb", names) == "Model-X-MIG-1c.3g.20gb 2 1 none 100 3 1 14 1"
    assert len([name for name in found if name.startswith("mig-1g")]) == 13


def test_the_family_goes_by_the_compute_capability():
    families = "5.2 maxwell 6.1 pascal 7.2 volta 7.5 turing 8.7 ampere 8.9 ada-lovelace 9.0 hopper 10.3 blackwell "
    words = f"{families} 11.0 undefined 12.1 blackwell 13.0 rubin 14.0 undefined".split()
    assert [labels(card(capability=tuple(map(int, it.split(".")))))["gpu.family"] for it in words[::2]] == words[1::2]
    assert pick(labels(card(capability=None, memory=0)), "gpu", "family compute.major memory") == "- - -"


def test_the_mode_and_the_clique_need_gpus_that_agree():
    one, other = card(clique="a.1", pci_class="0x030000"), card(clique="a.2")
    assert pick(labels(one, one), "gpu", "mode clique") == "graphics a.1"
    assert pick(labels(one, other), "gpu", "mode clique") == "unknown -"
    assert pick(labels(card(), other), "gpu", "mode clique") == "compute a.2"


def test_of_two_models_the_same_one_wins_in_any_order():
    big, small = card(name="Big", memory=900, capability=(9, 0)), card(name="Small")
    for cards, expected in (
        ([big, small], "Small 1 300 ampere"),
        ([big, big, small], "Big 2 900 hopper"),
        ([card(name="Small", mig=True)] * 2 + [big], "Big 1 900 hopper"),
    ):
        assert labels(*cards) == labels(*reversed(cards))
        assert pick(labels(*cards), "gpu", "product count memory family") == expected


def test_no_name_makes_a_label_that_the_api_server_refuses():
    long = card("1g.24gb", name="NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition")
    product = labels(long, offer=Offer("single", "time-slicing", {"gpu": 2}))["gpu.product"]
    assert product == "NVIDIA-RTX-PRO-6000-Blackwell-Max-Q-Workstat-MIG-1g.24gb-SHARED"
    dice = random.Random(16)
    for _ in range(300):
        name = "".join(dice.choices("aZ9 -_.()/+é\n", k=dice.randrange(120)))
        make = rules.Make([card(dice.choice(["1g.5gb+me,gfx", "1g.5gb-me", name]), name=name)], name, (name, name))
        found = short(rules.labels(make, dice.choice([SINGLE, MIXED, HALVES])))
        assert "gpu.product" in found
        assert [each for each in (*found, *found.values()) if not re.fullmatch(VALID, each)] == []


def test_a_vgpu_is_told_by_its_vendor_capability():
    def config(capability):
        space = bytearray(256)
        space[6], space[0x34], space[0x40:0x42] = 0x10, 0x40, b"\x05\x68"
        space[0x68 : 0x6B + len(capability)] = bytes([9, 0, 3 + len(capability)]) + capability
        return bytes(space)

    host = discovery.vgpu_host(config(b"VF\x01\x03x\x00\x16" + b"460.16".ljust(10, b"\0") + b"r460_00\0\0\0"))
    found = short(rules.labels(rules.Make([card()], vgpu_host=host), Offer()))
    assert pick(found, "vgpu", "present host-driver-version host-driver-branch") == "true 460.16 r460_00"
    assert discovery.vgpu_host(config(b"VF\x01\x00")) == ("", "")
    assert [discovery.vgpu_host(each) for each in (config(b"\x00\x01"), b"", b"\xff" * 256, bytes(64))] == [None] * 4


@pytest.fixture
def node(tmp_path, monkeypatch):
    """Returns what nvidia-smi prints, by its first argument. It refuses any other as a field that it lacks."""
    printed = {}

    def run(first, *_):
        return commands.Result((first,), 0 if first[:7] in printed else 2, printed.get(first[:7], ""), "")

    monkeypatch.setattr(smi, "run", run)
    monkeypatch.setattr(processes, "running", list)
    monkeypatch.setattr(pci, "DEVICES", tmp_path / "pci")
    monkeypatch.setattr(wish, "PATH", tmp_path / "labels.json")
    monkeypatch.setattr(wish, "SEEN", tmp_path / "plugin-offer.json")
    monkeypatch.setattr(discovery, "MACHINE", tmp_path / "product_name")
    return printed


def of_capture(name, printed, offer):
    path = next(SAMPLES.glob(f"*/{name}*"), None)
    if path is None:
        pytest.skip("the captures are not here")
    text = path.read_text()
    parts = dict(re.findall(r"(?ms)^# \$ nvidia-smi (-L|-q|--query-gpu)\b[^\n]*\n#+\n(.*?)(?=^#|\Z)", text))
    gpus = smi_report.parse_xml(text) if path.suffix == ".xml" else smi_report.parse_text(parts.get("-q", text))
    printed.setdefault("-L", parts.get("-L", ""))
    if "--query-gpu" in parts:
        rows = csv.DictReader(parts["--query-gpu"].strip().splitlines(), skipinitialspace=True)
        printed["--query"] = "".join(f"{row['pci.bus_id']}, {row['compute_cap']}\n" for row in rows)
    return short(discovery.labels(gpus, LabelWish(offer)))


GB200 = "NVIDIA-GB200 2"
# The product, count, memory, family and clique; then the driver, its revision, CUDA, and whether MIG is possible.
# Only the text captures have the compute capability.
CAPTURES = {
    "a100-sxm4-mig": "NVIDIA-A100-SXM4-80GB 1 81920 - -|535.54.03 03 12.2 true",
    "gtx-1070-ti": "GeForce-GTX-1070-Ti 1 4096 - -|- - - false",
    "gtx-1660-ti": "Graphics-Device 1 5912 - -|418.43  10.1 false",
    "h100-mig": "NVIDIA-H100-80GB-HBM3 1 81559 hopper -|590.48.01 01 13.1 true",
    "h100_590": "NVIDIA-H100-80GB-HBM3 1 81559 hopper -|590.48.01 01 13.1 true",
    "h200": "NVIDIA-H200 1 143771 hopper -|590.48.01 01 13.1 true",
    "l40s_595": "NVIDIA-L40S 1 46068 ada-lovelace -|595.80  13.2 false",
    "quadro-p2000": "Quadro-P2000 1 5120 - -|525.125.06 06 12.0 false",
    "rtx-2080-super_595": "NVIDIA-GeForce-RTX-2080-SUPER 1 8192 turing -|595.71.05 05 13.2 false",
    "rtx-2080-super_610": "NVIDIA-GeForce-RTX-2080-SUPER 1 8192 turing -|610.57.04 04 13.3 false",
    "rtx-3060": "NVIDIA-GeForce-RTX-3060 1 12288 - -|570.124.04 04 12.8 false",
    "rtx-3090": "NVIDIA-GeForce-RTX-3090 1 24576 - -|525.147.05 05 12.0 false",
    "rtx-4000": "NVIDIA-RTX-4000-SFF-Ada-Generation 1 20475 - -|595.84  13.2 false",
    "tesla-t4": "Tesla-T4 1 15360 - -|515.105.01 01 11.7 false",
    "a100-healthy": "NVIDIA-A100-SXM4-40GB 1 40960 - -|570.148.08 08 12.8 true",
    "b200": "NVIDIA-B200 1 183359 - -|580.105.08 08 13.0 true",
    "gb200": f"{GB200} 189471 - 00000001-0000-0000-0000-000000000001.2|580.173.02 02 13.0 true",
    "h100-healthy": "NVIDIA-H100-80GB-HBM3 2 81559 - -|580.105.08 08 13.0 true",
    "h100-power": "NVIDIA-H100-80GB-HBM3 2 81559 - -|535.161.08 08 12.2 true",
    "l40s-healthy": "NVIDIA-L40S 1 46068 - -|595.91.07 07 13.2 false",
    "mocknvml-fabric": f"{GB200} 196608 - 00000000-0000-0000-0000-000000000001.0|580.65.06 06 13.0 true",
    "mocknvml-remap": f"{GB200} 196608 - 00000000-0000-0000-0000-000000000001.0|580.65.06 06 13.0 true",
}


@pytest.mark.parametrize("name", CAPTURES)
def test_a_real_capture(node, name):
    found = of_capture(name, node, Offer())
    versions = pick(found, "cuda", "driver-version.full driver.rev runtime-version.full")
    told = f"{pick(found, 'gpu', 'product count memory family clique')}|{versions} {found['mig.capable']}"
    assert told == CAPTURES[name]


def test_the_captures_with_mig(node):
    names = "product count memory multiprocessors slices.gi engines.copy engines.decoder engines.encoder engines.jpeg"
    found = of_capture("h100-mig", node, MIXED)
    assert [pick(found, f"mig-{profile}", names) for profile in ("3g.40gb", "2g.20gb", "1g.10gb")] == [
        "NVIDIA-H100-80GB-HBM3-MIG-3g.40gb 1 40448 60 3 3 3 0 3",
        "NVIDIA-H100-80GB-HBM3-MIG-2g.20gb 1 20096 32 2 2 2 0 2",
        "NVIDIA-H100-80GB-HBM3-MIG-1g.10gb 2 9984 16 1 1 1 0 1",
    ]
    assert of_capture("h100-mig", node, SINGLE)["gpu.product"] == "NVIDIA-H100-80GB-HBM3-MIG-INVALID"

    (gpu,) = smi_report.parse_xml(next(SAMPLES.glob("*/a100-sxm4-mig*")).read_text())
    devices = "".join(f"  MIG 1g.20gb     Device  {index}: (UUID: MIG-{index})\n" for index in range(4))
    node["-L"] = f"GPU 0: {gpu.name} (UUID: {gpu.uuid})\n{devices}"  # that capture has no list
    found = of_capture("a100-sxm4-mig", node, SINGLE)
    assert pick(found, "gpu", names) == "NVIDIA-A100-SXM4-80GB-MIG-1g.20gb 4 19968 14 1 1 1 0 0"


def plan(**given):
    row = Labels()
    return row.plan(Walk((), ExitStack()), {name: it["default"] for name, it in row.options().items()} | given)


def test_the_row_stores_the_sharing_once_and_presence_is_only_on_request(node):
    for given, expected in (
        ({"time_slicing": {"nvidia.com/gpu": "4"}}, "Model-X-SHARED 4 time-slicing -"),
        ({"mps": {"gpu": 3}, "mps_rename": True, "time_slicing": {"gpu": 1}}, "Model-X 3 mps -"),
        ({"time_slicing": {"gpu": "many"}, "presence": True}, "Model-X 1 none true"),
    ):
        plan(**given).apply()
        assert not plan(**given).steps
        found = short(discovery.labels([card().gpu], wish.read()))
        assert pick(found, "gpu", "product replicas sharing-strategy present") == expected
    assert found["feature.node.kubernetes.io/pci-10de.present"] == "true"
    plan(enabled=False).apply()
    assert wish.read() is None


def test_the_plugin_that_runs_is_believed_unless_ours_is_about_to_be_replaced(node, tmp_path, monkeypatch):
    (tmp_path / "root/config").mkdir(parents=True)
    (tmp_path / "root/config/config.yaml").symlink_to("/available")
    environment, config = {"CONFIG_FILE": "/config/config.yaml"}, tmp_path / "root/available"
    plugin = SimpleNamespace(
        name="nvidia-device-p", directory=tmp_path, environment=lambda: environment, arguments=list
    )
    plugin.cgroups = lambda: "0::/system.slice/plugin.service\n"
    plugin.age = processes.Process(os.getpid(), "").age
    monkeypatch.setattr(processes, "running", lambda: [plugin])
    config.write_bytes(
        b"\xef\xbb\xbfflags:\r\n  migStrategy: single # all\r\nsharing:\r\n  timeSlicing:\r\n"
        b"    renameByDefault: true\r\n    resources:\r\n    - name: nvidia.com/gpu\r\n      replicas: 8"
    )

    def says():
        found = short(discovery.labels([card().gpu], wish.read()))
        return f"{pick(found, 'gpu', 'product replicas sharing-strategy')} {found.get('mig.strategy')}"

    plan(plugin="external").apply()
    assert says() == "Model-X 8 time-slicing single"
    with monkeypatch.context() as booting:
        booting.setattr(processes, "running", list)
        assert says() == "Model-X 8 time-slicing single"
    plan(time_slicing={"gpu": 2}).apply()
    assert says() == "Model-X-SHARED 2 time-slicing None"

    os.utime(wish.PATH, (0, 0))
    environment["MIG_STRATEGY"] = "mixed"
    config.write_text(json.dumps({"sharing": {"mps": {"resources": [{"name": "nvidia.com/gpu", "replicas": 4}]}}}))
    assert says() == "Model-X-SHARED 4 mps mixed"
    config.write_text("sharing: [1]")
    with pytest.raises(GpuNodeError, match="does not say how the GPUs are shared"):
        says()


@pytest.mark.parametrize(("sockets", "strategy"), [("mounted", "mixed"), ("its own", None), ("linked", None)])
def test_a_plugin_in_a_pod_is_believed_only_if_it_has_the_kubelets_sockets(
    node, tmp_path, monkeypatch, sockets, strategy
):
    """A job can run a cluster of its own, with a plugin of its own."""
    real, directory = tmp_path / "kubelet/device-plugins", tmp_path / "process"
    inside = directory / f"root{real}"
    real.mkdir(parents=True)
    directory.mkdir()
    if sockets == "mounted":
        (directory / "root").symlink_to("/")
    elif sockets == "linked":
        inside.parent.parent.mkdir(parents=True)
        inside.parent.symlink_to(real.parent)
    else:
        inside.mkdir(parents=True)
    plugin = SimpleNamespace(name="nvidia-device-p", directory=directory, arguments=list)
    plugin.environment, plugin.cgroups = lambda: {"MIG_STRATEGY": "mixed"}, lambda: f"0::/kubepods/pod{'a' * 32}/c\n"
    monkeypatch.setattr(gpu_users, "PLUGIN_SOCKETS", real)
    monkeypatch.setattr(processes, "running", lambda: [plugin])
    plan(plugin="external").apply()
    assert discovery.labels([card().gpu], wish.read()).get("nvidia.com/mig.strategy") == strategy
