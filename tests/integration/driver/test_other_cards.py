"""Cards that are no whole compute GPU: on a bus of plain files, with the stand-in nvidia-smi."""

from functools import partial

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.module_utils._base.plan import Plan
from ansible_collections.gpunode.stack.plugins.module_utils._components.component import Component
from ansible_collections.gpunode.stack.plugins.module_utils._components.driver.choice import Choice
from ansible_collections.gpunode.stack.plugins.module_utils._components.hardware import checks, health_checks, xid_check
from ansible_collections.gpunode.stack.plugins.module_utils._components.hardware.row import Hardware
from ansible_collections.gpunode.stack.plugins.module_utils._components.machine import Expected, Machine
from ansible_collections.gpunode.stack.plugins.module_utils._gpu import mig_declaration, pci, smi
from ansible_collections.gpunode.stack.plugins.module_utils._host import boot_settings, record
from ansible_collections.gpunode.stack.plugins.module_utils._stack import converging, guard
from tests.support.gpus import H100, T4

KEPLER, L4, A10 = 0x128B, 0x27B8, 0x2236


class Chooser(Component):
    name = "driver"

    def plan(self, walk, wanted):
        choice = Choice({"version": None, "cuda": None, "flavour": "auto"}, pci.scan().gpus, None)
        return Plan(facts={"chosen": (choice.pick(["470.256.02", "580.95.05"]), choice.flavour)})


@pytest.fixture
def fit(tmp_path, monkeypatch):
    monkeypatch.setattr(pci, "scan", partial(pci.scan, tmp_path / "pci"))
    monkeypatch.setattr(record, "PATH", tmp_path / "node.json")
    monkeypatch.setattr(boot_settings, "ROOT", tmp_path)
    monkeypatch.setattr(guard, "_permits", ["A test"])

    def run(*ids, subsystem=0, maker=0x10DE, driver=""):
        for slot, device in enumerate(ids):
            entry = tmp_path / f"pci/0000:3b:{slot:02x}.0"
            entry.mkdir(parents=True)
            files = {"vendor": 0x10DE, "device": device, "subsystem_vendor": maker, "subsystem_device": subsystem}
            for name, value in files.items():
                (entry / name).write_text(f"{value:#06x}\n")
            (entry / "class").write_text("0x030200\n")
            if driver:
                (tmp_path / driver).mkdir(exist_ok=True)
                (entry / "driver").symlink_to(tmp_path / driver)

    return run


def bootstrap(ignored=None, forecast=None):
    hardware = {"gpu_count": None, "ignored_gpus": ignored, "persistenced": True, "live": True}
    params = {"wanted": {"driver": {}, "hardware": hardware}, "forecast": forecast, "done": {}, "questions": []}
    params |= {"gives_way": False, "stops_for_reboot": False}
    reply = converging.walk([Chooser(), Hardware()], params, check_mode=False, with_diff=False)
    if "failure" in reply:
        raise GpuNodeError(reply["failure"]["message"])
    return reply["rows"]


@pytest.mark.parametrize("name", ["10de:128b", "0000:3b:00.0", " 3B:00.0", "00000000:3B:00.0"])
def test_an_old_display_card_decides_nothing_and_is_not_counted(fit, name):
    fit(KEPLER, H100, H100)
    record.PATH.write_text('{"format": 1, "gpu_count": 3}')
    with pytest.raises(GpuNodeError, match="gpunode_ignored_gpus"):
        bootstrap()
    assert bootstrap([name])["driver"]["chosen"] == ("580.95.05", "open")
    bootstrap([name], forecast={})
    assert record.read()["gpu_count"] == 2
    assert not bootstrap(forecast={})["hardware"]["changed"], "a run without the variable goes by the record"
    found = checks.gpus_present(Machine(Expected(gpu_count=2)))
    assert (found.status, found.evidence.partition("; ")[2]) == ("ok", "kept from Kubernetes: 0000:3b:00.0 [10de:128b]")
    with pytest.raises(GpuNodeError, match="does not support"):
        bootstrap([])


def test_leaving_one_card_out_hides_no_loss_of_another(fit):
    fit(KEPLER, H100)
    record.PATH.write_text('{"format": 1, "gpu_count": 3}')
    with pytest.raises(GpuNodeError, match="1 of 2 expected"):
        bootstrap(["10de:128b"])


@pytest.mark.parametrize("entry", [60.0, "0", "GPU-a", "8086:1234", None])
def test_what_names_no_card_is_refused(fit, entry):
    with pytest.raises(GpuNodeError, match="names no card"):
        bootstrap([entry])


def test_a_card_that_the_driver_runs_too_fails_no_check_and_shifts_no_index(fit, gpus):
    fit(T4, H100, driver="nvidia")
    gpus.install(T4, H100)
    gpus.sicken(0)
    bootstrap(["10de:1eb8"], forecast={})
    machine = Machine(Expected())
    machine.kernel_log = ["NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus."]
    assert [check(machine).status for check in (health_checks.memory, xid_check.no_fatal_xid)] == ["ok", "ok"]
    assert checks.driver_responds(machine).status == "ok"
    assert machine.device_uuids == [gpus.uuid(0), gpus.uuid(1)], "the CDI spec has both"
    for chosen in ("all", 1):
        layout = mig_declaration.parse([{"gpus": [chosen], "profiles": {"3g.40gb": 2}}])
        assert list(mig_declaration.resolve(layout, smi.gpus())) == [gpus.uuid(1)]


@pytest.mark.parametrize(("device", "subsystem"), [(L4, 0x1733), (L4, 0x1737), (A10, 0x14B6), (A10, 0x2207)])
def test_a_slice_is_refused_before_a_driver_is_chosen(fit, device, subsystem):
    fit(device, subsystem=subsystem)
    with pytest.raises(GpuNodeError, match=r"is a vGPU.*GRID.*nvidia_driver_managed=false"):
        bootstrap()


@pytest.mark.parametrize(("subsystem", "maker"), [(0x16CA, 0x10DE), (0x16EE, 0x10DE), (0x1733, 0x1028)])
def test_a_whole_gpu_is_not_taken_for_a_slice(fit, subsystem, maker):
    fit(L4, subsystem=subsystem, maker=maker)
    assert bootstrap()["driver"]["chosen"] == ("580.95.05", "open")


def test_a_gpu_that_udev_has_removed_is_not_blamed_on_the_hardware(fit, tmp_path):
    rule = tmp_path / "etc/udev/rules.d/50-remove.rules"
    rule.parent.mkdir(parents=True)
    rule.write_text('ATTR{vendor}=="0x10de", ATTR{class}=="0x03[0-9]*", ATTR{remove}="1"')
    found = checks.gpus_present(Machine(Expected(gpu_count=1)))
    assert (found.status, found.remedy, str(rule) in found.fix) == ("fail", "none", True)
    assert str(rule) in checks.shortfall(pci.scan(), 1)
