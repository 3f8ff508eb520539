"""What GPUDirect refuses, finds and builds again. tests/integration/packages has it with real apt and DKMS."""

import os
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.module_utils._components.component import Walk
from ansible_collections.gpunode.stack.plugins.module_utils._components.gpudirect import (
    building,
    features,
    loading,
    planning,
    row,
)
from ansible_collections.gpunode.stack.plugins.module_utils._gpu import gpu_users, infiniband, state
from ansible_collections.gpunode.stack.plugins.module_utils._host import boot_unit, commands, kernels, record, systemd
from ansible_collections.gpunode.stack.plugins.module_utils._stack.upgrade import installation
from ansible_collections.gpunode.stack.plugins.module_utils._stack.upgrade.journal import REVERTING, SWITCHING

ROW = row.GpuDirect()
OPEN, PROPRIETARY = {"flavour": "open"}, {"flavour": "proprietary", "source": "nvidia"}


@pytest.fixture(autouse=True)
def node(tmp_path, monkeypatch):
    """Its modprobe, modinfo and DKMS know modules as the files KERNEL/NAME."""
    seen = SimpleNamespace(ran=[], loaded=set(), compiles=True)

    def run(argv, **_):
        seen.ran.append(" ".join(argv))
        printed, code = "", 0
        if argv[0] == "modinfo" and (file := tmp_path / argv[2] / argv[3]).exists():
            printed = f"filename: {file}\nversion: 1.0\n"
        elif argv[0] == "modprobe":
            seen.loaded.add(argv[1])
        elif argv[:2] == ["dkms", "build"] and not seen.compiles:
            code = 10
        elif argv[:2] == ["dkms", "install"]:
            install(f"{argv[7]}/{argv[3].replace('-', '_')}")
        return commands.Result(argv, code, printed, "")

    def install(name):
        """Later than each file so far, however coarse the clock."""
        latest = max((path.stat().st_ctime_ns for path in tmp_path.glob("*/*")), default=0)
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        while not (tmp_path / name).exists() or (tmp_path / name).stat().st_ctime_ns <= latest:
            (tmp_path / name).touch()

    def ask_for(*names):
        record.plan("", {"gpudirect": list(names)}).apply()
        (tmp_path / row.UNIT.name).symlink_to("unit")

    seen.install, seen.ask_for = install, ask_for
    monkeypatch.setattr(commands, "run", run)
    monkeypatch.setattr(state, "loaded_modules", lambda: seen.loaded)
    monkeypatch.setattr(kernels, "has_headers", lambda _: True)
    monkeypatch.setattr(kernels, "in_use", lambda: ["6.1"])
    monkeypatch.setattr(record, "PATH", tmp_path / "node.json")
    monkeypatch.setattr(loading, "MAJORS", tmp_path / "devices")
    for module, name in ((building, "SOURCES"), (loading, "DEV"), (boot_unit, "WANTED"), (infiniband, "BOOT_LISTS")):
        monkeypatch.setattr(module, name, tmp_path)
    return seen


def upgrade(phase=SWITCHING, kernel="6.1"):
    request = {"driver": {"timeout": 1}}
    goal = SimpleNamespace(kernel=kernel)
    installation.follow_driver(SimpleNamespace(changes={"driver": {}}, goal=goal, phase=phase, request=request))


def test_a_node_without_it_runs_nothing(node):
    assert not ROW.plan(Walk([ROW], ExitStack()), {"features": []}).steps
    ROW.require_driver(PROPRIETARY, "4.18", peermem=False)
    upgrade()
    assert (row.gpudirect_ready(None).status, ROW.up(None), node.ran) == ("ok", [], [])


@pytest.mark.parametrize(
    ("feature", "driver", "kernel", "has", "refusal"),
    [
        ("rdma", OPEN, "5.14.0-570.el9.x86_64", "", ""),
        ("rdma", OPEN, "5.4.0-216-generic", "", "kernel 5.12 or later"),
        ("rdma", PROPRIETARY, "6.1", "", "needs the open kernel modules"),
        ("rdma", PROPRIETARY, "5.4", "peermem", ""),
        ("storage", PROPRIETARY, "6.1", "", "only with the open"),
        ("storage", PROPRIETARY, "6.1", "nvidia-fs-2.17.5/dkms.conf", "only with the open"),
        ("storage", PROPRIETARY, "6.1", "nvidia-fs-2.13/dkms.conf", ""),
        ("gdrcopy", PROPRIETARY, "5.4", "", ""),
    ],
)
def test_a_driver_or_kernel_that_cannot_work_is_refused(node, feature, driver, kernel, has, refusal):
    node.ask_for(feature)
    node.install(has or "nothing")
    if refusal:
        with pytest.raises(GpuNodeError, match=refusal):
            ROW.require_driver(driver, kernel, peermem=False)
    else:
        ROW.require_driver(driver, kernel, peermem=has == "peermem")


def test_only_a_card_for_games_is_refused():
    features.require_capable(["NVIDIA RTX 4000 SFF Ada Generation", "Tesla T4", "NVIDIA H200"])
    with pytest.raises(GpuNodeError, match="GeForce RTX 3090"):
        features.require_capable(["Tesla T4", "NVIDIA GeForce RTX 3090"])


def test_each_new_driver_and_kernel_gets_one_build_and_only_a_rollback_bears_its_failure(node):
    def builds(**how):
        node.ran.clear()
        upgrade(**how)
        return [command.split()[3::2] for command in node.ran if command.startswith("dkms build")]

    node.ask_for("storage")
    for name in ("nvidia-fs-2.9.1/dkms.conf", "nvidia-fs-2.28.4/dkms.conf", "6.1/nvidia", "6.1/nvidia_fs"):
        node.install(name)
    assert builds() == []
    for phase in (SWITCHING, REVERTING):
        node.install("6.1/nvidia")
        assert (builds(phase=phase), builds(phase=phase)) == ([["nvidia-fs", "2.28.4", "6.1"]], [])
    node.install("6.12/nvidia")
    node.compiles = False
    with pytest.raises(GpuNodeError, match=r"did not build nvidia-fs 2.28.4 for kernel 6.12"):
        upgrade(kernel="6.12")
    assert builds(phase=REVERTING, kernel="6.12")


@pytest.mark.skipif(os.geteuid() != 0, reason="it makes a device file")
def test_gdrdrvs_device_follows_its_major_number(node, tmp_path):
    node.ask_for("gdrcopy")
    (remedy,) = ROW.up(None)
    for major, evidence in ((240, "gdrdrv is not loaded"), (241, "missing or outdated")):
        loading.MAJORS.write_text(f"Character devices:\n195 nvidia\n{major} gdrdrv\n")
        found = row.gpudirect_ready(None)
        assert (found.status, evidence in found.evidence, remedy.is_due()) == ("fail", True, True)
        assert loading.main([]) == 0
        assert (row.gpudirect_ready(None).status, remedy.is_due()) == ("ok", False)
        assert [link.name for link in (tmp_path / "char").iterdir()] == [f"{major}:0"]
    assert (tmp_path / "gdrdrv").stat().st_mode & 0o777 == 0o666


@pytest.mark.parametrize(
    ("flavour", "modules", "device", "evidence"),
    [
        ("open", [], "uverbs0", "ready for rdma"),
        ("proprietary", ["nvidia_peermem"], "uverbs3", "ready for rdma"),
        ("proprietary", [], "uverbs0", "nvidia_peermem is not loaded"),
        ("open", [], "rdma_cm", "no /dev/infiniband/uverbs"),
    ],
)
def test_rdma_needs_a_card_and_one_way_to_the_gpus(node, flavour, modules, device, evidence):
    node.ask_for("rdma")
    node.install(f"infiniband/{device}")
    found = row.gpudirect_ready(SimpleNamespace(loaded=state.Module("580", flavour), modules=modules, kernel="6.1"))
    assert (found.status, evidence in found.evidence) == ("ok" if "ready" in evidence else "warn", True)


def test_a_device_is_not_taken_from_a_container(node, tmp_path, monkeypatch):
    node.install("7/root/dev/gdrdrv")
    monkeypatch.setattr(systemd, "is_booted", lambda: True)
    monkeypatch.setattr(gpu_users, "confined_containers", lambda: [SimpleNamespace(directory=tmp_path / "7")])
    monkeypatch.setattr(gpu_users, "describe", lambda _: "trainer")
    planning.require_unused(["storage", "rdma"])
    with pytest.raises(GpuNodeError, match="GDRCopy is in use by trainer"):
        planning.require_unused(["gdrcopy"])


def test_a_feature_that_never_came_to_work_fails_no_check_and_still_goes(node, monkeypatch):
    def plan(*names):
        wanted = {"features": names, "peermem": False, "live": False, "timeout": 1}
        return ROW.plan(Walk([ROW], ExitStack()), wanted)

    removed = []
    monkeypatch.setattr(planning, "Node", lambda *_: SimpleNamespace(installed={}))
    monkeypatch.setattr(planning, "package_removal_steps", lambda going, _: removed.extend(going) or [])
    monkeypatch.setattr(planning, "unit_steps", lambda *_, **__: [])
    monkeypatch.setattr(systemd, "is_booted", lambda: False)
    monkeypatch.setattr(state, "on_disk", lambda _: None)
    for name in ("gdrdrv-2.5/dkms.conf", "6.1/nvidia"):
        node.install(name)
    node.compiles = False
    with pytest.raises(GpuNodeError, match="did not build gdrdrv"):
        plan("gdrcopy").apply()
    assert row.gpudirect_ready(None).status == "ok"
    plan().apply()
    assert (removed, list(plan().steps)) == (["gdrcopy"], [])
    node.compiles = True
    plan("gdrcopy").apply()
    assert (row.gpudirect_ready(None).status, plan("gdrcopy").steps) == ("fail", [])
