"""Power limits and clocks, set through the stand-in nvidia-smi."""

import subprocess
import sys
from contextlib import ExitStack

import pytest
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator

from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.module_utils._base.plan import Plan
from ansible_collections.gpunode.stack.plugins.module_utils._components.component import Walk
from ansible_collections.gpunode.stack.plugins.module_utils._components.gpu_limits import keeping, row
from ansible_collections.gpunode.stack.plugins.module_utils._gpu import pci, state
from ansible_collections.gpunode.stack.plugins.module_utils._host import boot_program, boot_unit, record
from tests.support.gpus import A100, H100

ROW = row.GpuLimits()
DEFAULTS = ["700.00, 1980", "700.00, 1980"]


@pytest.fixture(autouse=True)
def node(gpus, tmp_path, monkeypatch):
    files = boot_unit.BootUnit.files
    monkeypatch.setattr(
        boot_unit.BootUnit, "files", lambda unit: {tmp_path / p.name: t for p, t in files(unit).items()}
    )
    monkeypatch.setattr(boot_unit, "UNITS", tmp_path)
    monkeypatch.setattr(boot_unit, "WANTED", tmp_path / "multi-user.target.wants")
    monkeypatch.setattr(boot_program, "_DIRECTORY", tmp_path)
    monkeypatch.setattr(record, "PATH", tmp_path / "node.json")
    monkeypatch.setattr(state, "is_live", lambda: True)
    monkeypatch.setattr(pci, "scan", pci.Bus)


def bootstrap(*limits, live=True, done=None):
    wanted = ArgumentSpecValidator(ROW.options()).validate({"limits": list(limits), "live": live})
    assert not wanted.error_messages
    plan = ROW.plan(Walk([ROW], ExitStack(), done=done or {}), wanted.validated_parameters)
    plan.apply()
    return plan.result()["steps"]


def now(gpus):
    return gpus.smi("--query-gpu=power.limit,clocks.current.graphics --format=csv,noheader,nounits").splitlines()


def left(directory):
    return sorted(path.name for path in directory.rglob("*gpunode*"))


def test_a_node_without_limits_runs_nothing(gpus, tmp_path):
    assert (bootstrap(), row.limits_in_place(None).status, ROW.up(None)) == ([], "ok", [])
    ROW.resume()
    assert (gpus.calls(), list(tmp_path.iterdir())) == ([], [])


def test_each_gpu_gets_its_entry_once_and_unsetting_gives_the_defaults_back(gpus, tmp_path):
    limits = ({"power_limit": "400"}, {"gpus": ["3B:01.0"], "power_limit": 250.5, "max_clock": 1400})
    assert bootstrap(*limits)
    assert now(gpus) == ["400.00, 1980", "250.50, 1395"]
    assert (bootstrap(*limits), row.limits_in_place(None).status) == ([], "ok")
    bootstrap(limits[0])
    assert now(gpus) == ["400.00, 1980"] * 2
    bootstrap()
    assert (now(gpus), left(tmp_path), bootstrap()) == (DEFAULTS, [], [])


def test_what_the_operator_has_set_by_hand_stays(gpus):
    gpus.smi("-i 0 -pl 300")
    bootstrap({"max_clock": 1200})
    bootstrap()
    assert now(gpus) == ["300.00, 1980", "700.00, 1980"]


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ({"power_limit": 500}, r"3b:01.0 power_limit 500, but it takes 100 to 400 W"),
        ({"max_clock": 1500}, "takes 210 to 1410 MHz"),
        ({"max_clock": 14}, "takes 345 to 1980 MHz"),
        ({"memory_clock": 2000}, "takes 2619 MHz"),
        ({"min_clock": 900, "max_clock": 600}, "Swap"),
        ({"power_limit": 0}, "above 0"),
        ({"power_limit": "nan"}, "above 0"),
        ({"gpus": [2], "power_limit": 300}, "does not have"),
        ({"gpus": [0, "3b:00.0"], "power_limit": 300}, "two ways"),
        ({"gpus": [3600.0], "power_limit": 300}, "quotes"),
        ({"gpus": [], "power_limit": 300}, "names no GPU"),
    ],
)
def test_what_any_gpu_cannot_take_changes_none(gpus, tmp_path, entry, said):
    gpus.install(H100, A100)
    with pytest.raises(GpuNodeError, match=said):
        bootstrap(entry)
    assert (now(gpus), list(tmp_path.iterdir())) == (["700.00, 1980", "400.00, 1410"], [])


def test_a_refusal_with_exit_code_0_is_noticed_and_all_is_put_back(gpus):
    bootstrap({"power_limit": 600})
    with pytest.raises(GpuNodeError, match=r"-lmc .*not supported.*put back"):
        bootstrap({"gpus": [0], "power_limit": 300, "max_clock": 900}, {"gpus": [1], "memory_clock": 2619})
    assert (now(gpus), bootstrap({"power_limit": 600})) == (["600.00, 1980"] * 2, [])


@pytest.mark.parametrize("mend", ["bootstrap", "repair", "boot"])
@pytest.mark.parametrize(("damage", "evidence"), [("-i 1 -pl 650", "650 W, not 400"), ("-i 1 -rgc", "above 1200")])
def test_drift_is_found_and_mended(gpus, mend, damage, evidence):
    limits = {"power_limit": 400, "max_clock": 1200}
    bootstrap(limits)
    (remedy,) = ROW.up(None)
    assert not remedy.is_due()
    gpus.smi(damage)
    found = row.limits_in_place(None)
    assert (found.status, evidence in found.evidence, remedy.is_due()) == ("warn", True, True)
    {"bootstrap": lambda: bootstrap(limits), "repair": remedy.apply, "boot": lambda: keeping.main([])}[mend]()
    assert now(gpus) == ["400.00, 1200"] * 2


@pytest.mark.parametrize("after", [ROW.resume, lambda: bootstrap({"min_clock": 900}, done={"mig": {"changed": True}})])
def test_a_lock_whose_loss_does_not_show_is_set_again_after_a_reset(gpus, after):
    bootstrap({"min_clock": 900})
    gpus.smi("--gpu-reset -i 1")
    gpus.calls()
    after()
    assert f"-i {gpus.uuid(1)} -lgc 900,1980" in gpus.calls()


def test_an_image_stores_them_and_its_boot_skips_only_a_gpu_that_cannot_take_them(gpus, tmp_path, capsys):
    gpus.install(A100, H100)
    bootstrap({"power_limit": 500}, {"gpus": [7], "power_limit": 300}, live=False)
    assert gpus.calls() == []
    assert (keeping.main([]), now(gpus)) == (1, ["400.00, 1410", "500.00, 1980"])
    assert "100 to 400 W" in capsys.readouterr().err
    assert "gpunode-limits.pyz" in (tmp_path / row.UNIT.name).read_text()
    subprocess.run([sys.executable, "-I", tmp_path / "gpunode-limits.pyz"], check=True)


def test_a_gpu_that_is_kept_from_kubernetes_has_to_be_named(gpus, monkeypatch):
    monkeypatch.setattr(pci, "scan", lambda: pci.Bus(ignored=(pci.Device("0000:3b:00.0", H100, "nvidia"),)))
    bootstrap({"power_limit": 400})
    assert now(gpus) == ["700.00, 1980", "400.00, 1980"]
    bootstrap({"power_limit": 400}, {"gpus": [0], "power_limit": 300})
    assert now(gpus) == ["300.00, 1980", "400.00, 1980"]


@pytest.mark.parametrize("answers", [True, False])
def test_remove_gives_the_defaults_back_and_no_sick_driver_stops_it(gpus, tmp_path, answers):
    bootstrap({"power_limit": 400, "max_clock": 1200})
    gpus.fail_on("nothing" if answers else "uuid")
    removal = ROW.remove(None)
    Plan(removal.down).apply()
    ROW.refresh(has_devices=True)  # as undoing MIG does
    assert (now(gpus) == DEFAULTS, not removal.warnings, left(tmp_path)) == (answers, answers, [])
    assert not ROW.remove(None).down
