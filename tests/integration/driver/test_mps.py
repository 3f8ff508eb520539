"""MPS's row with a running control daemon: the stand-in, and NVIDIA's own where one is named."""

import os
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.module_utils._base.plan import Plan
from ansible_collections.gpunode.stack.plugins.module_utils._components.machine import Expected, Machine
from ansible_collections.gpunode.stack.plugins.module_utils._components.mps import daemon, planning, row
from ansible_collections.gpunode.stack.plugins.module_utils._gpu import gpu_users, mps, smi
from ansible_collections.gpunode.stack.plugins.module_utils._host import processes
from tests.lab.packages import DRIVER
from tests.support import upstream
from tests.support.gpus import A100, H100
from tests.support.units import Service, converge

ROW = row.Mps()
MODES = "--query-gpu=compute_mode --format=csv,noheader"


def daemons(root):
    found = (process for process in processes.running() if process.name == daemon.CONTROL[:15])
    return [each for each in found if each.environment().get("CUDA_MPS_PIPE_DIRECTORY", "").startswith(str(root))]


@pytest.fixture(params=["stand-in", "real"])
def service(request, gpus, monkeypatch):
    program = upstream.mps_control() if request.param == "real" else DRIVER / daemon.CONTROL
    if subprocess.run(["unshare", "--mount", "true"], check=False, capture_output=True).returncode:
        pytest.skip("the daemon's shared memory cannot be mounted here")
    with tempfile.TemporaryDirectory() as directory:  # short: a socket's path has at most 107 bytes
        root = Path(directory)
        (root / daemon.CONTROL).symlink_to(program)
        monkeypatch.setenv("PATH", f"{root}:{os.environ['PATH']}")
        for name, path in {"SETTINGS": "mps.json", "ROOT": "run/mps", "SHM": "run/mps/shm"}.items():
            monkeypatch.setattr(mps, name, root / path)
        monkeypatch.setattr(daemon, "SELINUX", root / "no-selinux")

        def stop():
            assert (daemon.main(["quit"]), daemon.main(["release"])) == (0, 0)

        yield Service(row.UNIT.name, root, monkeypatch, lambda: daemon.main(["start"]) == 0, stop)
        for process in daemons(root):
            os.kill(process.pid, 9)
        if mps.ROOT.exists():
            planning._clear()


def ask(question, resource="nvidia.com/gpu"):
    """As the plugin does, from its own idea of where the daemon is."""
    env = {"PATH": os.environ["PATH"], "CUDA_MPS_PIPE_DIRECTORY": f"{mps.ROOT}/{resource}/pipe"}
    asked = subprocess.run([daemon.CONTROL], input=question, env=env, text=True, capture_output=True, check=False)
    return None if asked.returncode else asked.stdout.strip()


def check():
    return row.daemon_serves(Machine(Expected()))


def test_it_serves_equal_shares_follows_a_change_and_leaves_nothing(service, gpus):
    gpus.install(H100, A100)
    assert (converge(ROW), check().status, gpus.calls(), service.verbs) == ([], "ok", [], [])

    converge(ROW, replicas={"nvidia.com/gpu": 4})
    assert gpus.smi(MODES).split() == ["Exclusive_Process"] * 2
    assert ask("get_default_active_thread_percentage") == "25.0"
    assert [ask(f"get_default_device_pinned_mem_limit {index}") for index in (0, 1)] == ["19G", "20G"]
    (running,) = daemons(mps.ROOT)
    assert os.path.samefile(running.directory / "root/dev/shm", mps.SHM) and not os.path.samefile("/dev/shm", mps.SHM)
    assert check().evidence == "MPS shares each GPU among 4 pods"
    assert converge(ROW, replicas={"gpu": "4"}) == converge(ROW, **ROW.kept()) == []

    converge(ROW, replicas={"gpu": 3}, rename=True)
    assert ask("get_default_active_thread_percentage") is None
    assert ask("get_default_active_thread_percentage", "nvidia.com/gpu.shared") == "33.0"

    converge(ROW)
    assert gpus.smi(MODES).split() == ["Default"] * 2
    left = [path for path in mps.SETTINGS.parent.rglob("*") if not path.is_dir()]
    assert ([path.name for path in left], mps.ROOT.exists(), ROW.kept()) == ([daemon.CONTROL], False, None)


def test_no_change_is_made_under_a_pod_but_a_daemon_that_is_down_is_started(service, monkeypatch):
    def refused(**wanted):
        with monkeypatch.context() as patch, pytest.raises(GpuNodeError, match=r"in use by trainer .*Drain the node"):
            patch.setattr(gpu_users, "confined_containers", lambda: [processes.Process(0, "trainer")])
            converge(ROW, **wanted)

    refused(replicas={"gpu": 2})
    converge(ROW, replicas={"gpu": 2})
    refused(replicas={"gpu": 3})
    refused()
    monkeypatch.setattr(gpu_users, "confined_containers", lambda: [processes.Process(0, "trainer")])
    assert converge(ROW, replicas={"gpu": 2}) == []
    for mend in (lambda: converge(ROW, replicas={"gpu": 2}), lambda: [each.apply() for each in ROW.up(None)]):
        service.run(["systemctl", "stop", service.name])
        assert (check().status, check().remedy) == ("fail", "repair")
        mend()
        assert check().status == "ok"


def test_shares_that_someone_has_changed_are_found_and_put_right(service):
    converge(ROW, replicas={"gpu": 2})
    ask("set_default_active_thread_percentage 100")
    assert "gets 100% of a GPU's threads, and not 50%" in check().evidence
    converge(ROW, replicas={"gpu": 2})
    assert check().status == "ok"


def test_a_gpu_that_is_withheld_from_kubernetes_is_given_back(service, gpus, monkeypatch):
    gpus.install(H100, A100)
    converge(ROW, replicas={"gpu": 4})
    monkeypatch.setattr(smi, "_ignored_addresses", lambda: ["0000:3b:00.0"])
    converge(ROW, replicas={"gpu": 4})
    assert gpus.smi(MODES).split() == ["Default", "Exclusive_Process"]
    assert gpus.uuid(1) in {each.environment().get("CUDA_VISIBLE_DEVICES") for each in daemons(mps.ROOT)}
    assert ask("get_default_device_pinned_mem_limit 0") == "20G"


def test_another_daemon_is_refused_and_outlasts_a_removal(service):
    daemon.start(daemon.Sharing(2, rename=False))
    with pytest.raises(GpuNodeError, match="Another MPS daemon"):
        converge(ROW, replicas={"gpu": 4})
    leaving = ROW.remove(SimpleNamespace(is_live=True))
    Plan([*leaving.down, *leaving.steps]).apply()
    assert ask("get_default_active_thread_percentage") == "50.0"


def test_mig_and_too_many_clients_for_an_old_gpu_are_refused(gpus, monkeypatch):
    ask_smi = smi.ask
    monkeypatch.setattr(smi, "ask", lambda *arguments: ask_smi(*arguments).replace(", 9.0\n", ", 6.0\n"))
    assert len(daemon.cards(daemon.Sharing(16, rename=False))) == 2
    with pytest.raises(GpuNodeError, match="16 replicas at most"):
        daemon.cards(daemon.Sharing(17, rename=False))
    gpus.smi("-i 1 -mig 1")
    with pytest.raises(GpuNodeError, match=r"0000:3b:01\.0 has MIG on"):
        daemon.cards(daemon.Sharing(2, rename=False))
