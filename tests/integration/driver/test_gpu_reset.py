"""Healing's reset, against the stand-in nvidia-smi."""

from unittest import mock

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.module_utils._components.mig import mig, mig_restore
from ansible_collections.gpunode.stack.plugins.module_utils._components.mig.row import Mig
from ansible_collections.gpunode.stack.plugins.module_utils._gpu import smi, state, xid
from ansible_collections.gpunode.stack.plugins.module_utils._gpu.pci import Bus, Device
from ansible_collections.gpunode.stack.plugins.module_utils._gpu.smi_report import Gpu
from ansible_collections.gpunode.stack.plugins.module_utils._host import commands
from ansible_collections.gpunode.stack.plugins.module_utils._stack.healing import history, reset
from tests.integration.driver.test_mig_layout import AS_HALVES, HALVES, converge, entry
from tests.support.gpus import A100, H100

SECOND = "0000:3b:01.0"
DAEMONS = ["nvidia-dcgm.service", "nvidia-fabricmanager.service", "nvidia-persistenced.service"]


@pytest.fixture
def units(gpus, monkeypatch, tmp_path):
    """What is stopped and started, in order."""
    events = []

    def stop(names):
        assert history.read().stopped == names, "a crash would leave them stopped"
        events.extend(f"stop {name}" for name in names)

    for owner, name, value in (
        (history, "PATH", tmp_path / "tries.json"),
        (reset, "KMSG", tmp_path / "kmsg"),
        (reset.loading, "running", lambda names: [unit for unit in names if unit in DAEMONS]),
        (reset.loading, "stop", stop),
        (reset.loading, "up", lambda taken: events.extend(f"start {unit}" for unit in reversed(taken.daemons))),
        (reset.table, "ROWS", ()),
        (reset.settling, "stop_gate", list),
        (reset.repair, "due", lambda _: []),
        (reset.repair, "_lost_pods", list),
        (state, "loaded_modules", lambda: {path.name for path in state.SYS_MODULES.glob("*")}),
        (reset.pci, "scan", lambda: Bus((), nvswitches=("one",))),
    ):
        monkeypatch.setattr(owner, name, value)
    return events


def test_only_the_gpu_concerned_is_reset_between_down_and_up(gpus, units):
    gpus.sicken(0)
    gpus.sicken(1)
    reset.run(history.History(), [SECOND], [], 0)
    assert [call for call in gpus.calls() if "reset" in call] == [f"--gpu-reset -i {SECOND}"]
    assert [bool(gpu.vitals.pending) for gpu in smi.gpus()] == [True, False]
    assert units == [*(f"stop {name}" for name in DAEMONS), *(f"start {name}" for name in reversed(DAEMONS))]
    assert xid.outstanding(["NVRM: Xid (PCI:0000:3b:01): 119, timeout", reset.KMSG.read_text()]) == []
    assert history.read().stopped == []


@pytest.mark.parametrize(("modeset", "users", "unloaded"), [("Y", 0, ["nvidia_drm"]), ("N", 1, [])])
def test_nvidia_drm_goes_for_a_reset_only_if_it_is_in_the_way(gpus, units, monkeypatch, modeset, users, unloaded):
    back = []
    monkeypatch.setattr(reset.loading, "up", lambda taken: back.extend(taken.modules))
    gpus.load_drm(modeset, users)
    reset.run(history.History(), [SECOND], [], 0)
    assert back == unloaded
    assert reset.KMSG.exists()


@pytest.mark.parametrize(
    ("obstacle", "said"),
    [
        (lambda gpus: gpus.load_drm(users=1), "255: .*nvidia_drm uses every GPU.*modeset: 0"),
        (lambda gpus: gpus.hold(1), "255: .*In use by another client"),
        (lambda gpus: gpus.forbid_resets(), "3: .*Not Supp"),
    ],
)
def test_a_reset_that_is_refused_clears_no_xid_and_brings_all_back(gpus, units, obstacle, said):
    obstacle(gpus)
    with pytest.raises(GpuNodeError, match=f"exits with {said}"):
        reset.run(history.History(), [SECOND], [], 0)
    assert not reset.KMSG.exists()
    assert units[-3:] == [f"start {name}" for name in reversed(DAEMONS)]


def test_with_no_gpu_named_nothing_is_reset(gpus, units):
    with pytest.raises(GpuNodeError, match="names no GPU"):
        reset.run(history.History(), [], [], 0)
    assert (gpus.calls(), units) == (["-q -x"], [])


@pytest.mark.parametrize(("model", "stops_it"), [(A100, False), (H100, True)])
@pytest.mark.parametrize("is_listed", [True, False])
def test_ampere_keeps_its_fabric_manager(gpus, units, monkeypatch, model, stops_it, is_listed):
    on_bus = Device(SECOND, model, "nvidia")
    monkeypatch.setattr(reset.pci, "scan", lambda: Bus((on_bus,), nvswitches=("one",)))
    if not is_listed:
        monkeypatch.setattr(reset, "listed", list)
    gpus.install(model, model)
    gpus.set_fabric(1, "down" if stops_it else "up")
    reset.run(history.History(), [SECOND], [], 0)
    assert ("stop nvidia-fabricmanager.service" in units) == stops_it


@pytest.mark.parametrize(("name", "chosen"), [("Tesla V100-SXM2-32GB", ["a", "b"]), ("Tesla V100-PCIE-32GB", ["b"])])
def test_before_ampere_nvlink_peers_are_reset_together(name, chosen):
    assert reset.with_peers(["b"], [Gpu("a", name), Gpu("b", name)]) == chosen


def test_a_daemon_that_hangs_leaves_no_plugin_paused_and_is_not_forgotten(gpus, units, monkeypatch):
    def hang(taken):
        monkeypatch.setattr(reset.loading, "running", lambda _: [])
        raise commands.CommandTimeoutError("systemctl start")

    plugin = mock.Mock()
    monkeypatch.setattr(reset.table, "ROWS", (plugin,))
    monkeypatch.setattr(reset.loading, "up", hang)
    for _ in range(2):
        with pytest.raises(GpuNodeError):
            reset.run(history.read(), [SECOND], [], 0)
        assert (plugin.mock_calls[-2:], history.read().stopped) == ([mock.call.pause(), mock.call.resume()], DAEMONS)


def test_the_declared_mig_instances_are_back_before_the_plugin_and_the_monitors(gpus, units, monkeypatch, tmp_path):
    converge(entry(HALVES))
    unit = mock.Mock(run=lambda: units.append(gpus.devices()) or mig_restore.main([]))
    monkeypatch.setattr(mig, "UNIT", unit)
    monkeypatch.setattr(reset.repair, "due", lambda _: reset.repair.select(Mig().up(None)))
    monkeypatch.setattr(reset.table, "ROWS", (mock.Mock(resume=lambda: units.append(gpus.devices())),))
    for name in ("PATH", "JOURNAL"):
        monkeypatch.setattr(reset.guard.maintenance, name, tmp_path / name)
    monkeypatch.setattr(reset.guard, "PATH", tmp_path / "lock")
    with reset.guard.permit("A reset"):
        reset.run(history.History(), [SECOND], [], 0)
    assert units[-3:] == [[AS_HALVES, []], "start nvidia-dcgm.service", [AS_HALVES, AS_HALVES]]
