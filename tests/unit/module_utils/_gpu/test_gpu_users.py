"""A job can run a cluster of its own, or any program under the device plugin's name."""

import shutil

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._agent import holds
from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.module_utils._components.device_plugin import static_plugin
from ansible_collections.gpunode.stack.plugins.module_utils._gpu import access, gpu_users, jobs, mig_state, smi, state
from ansible_collections.gpunode.stack.plugins.module_utils._host import processes
from ansible_collections.gpunode.stack.plugins.module_utils._stack.upgrade import holders

PLUGIN, JOB = processes.Process(7, "nvidia-device-p"), processes.Process(8, "nvidia-device-p")


@pytest.fixture(autouse=True)
def proc(tmp_path, monkeypatch):
    """Both are in pods and have a GPU. Only the plugin has the kubelet's sockets."""
    proc, sockets = tmp_path / "proc", tmp_path / "kubelet/device-plugins"
    sockets.mkdir(parents=True)
    for pid in (1, PLUGIN.pid, JOB.pid):
        (proc / str(pid)).mkdir(parents=True)
    for process in (PLUGIN, JOB):
        (proc / f"{process.pid}/comm").write_text(f"{process.name}\n")
        (proc / f"{process.pid}/cgroup").write_text(f"0::/kubepods/pod{str(process.pid) * 32}/c\n")
        (proc / f"{process.pid}/environ").write_text("PATH=/bin\0")
    (proc / "1/root").symlink_to("/")
    (proc / f"{PLUGIN.pid}/root").symlink_to("/")
    (proc / f"{JOB.pid}/root{sockets}").mkdir(parents=True)
    monkeypatch.setattr(processes, "PROC", proc)
    monkeypatch.setattr(gpu_users, "PLUGIN_SOCKETS", sockets)
    monkeypatch.setattr(gpu_users, "holders", lambda: [PLUGIN, JOB])
    monkeypatch.setattr(gpu_users, "confined_containers", lambda: [PLUGIN, JOB])
    return proc


def test_the_job_keeps_its_mig_device():
    assert set(mig_state.users()) == {JOB}
    assert mig_state.device_plugins() == [gpu_users.describe(PLUGIN)]


def test_a_change_that_ends_jobs_is_refused_for_the_job_alone(monkeypatch):
    monkeypatch.setattr(state, "is_live", lambda: True)
    monkeypatch.setattr(smi, "gpus", list)
    with pytest.raises(GpuNodeError, match=r"in use by nvidia-device-p \(pid 8, pod 8+\), so"):
        jobs.require_none("It ends jobs.", [])


def test_an_upgrade_does_not_expect_the_job_to_end_with_the_static_pod(monkeypatch):
    monkeypatch.setattr(static_plugin, "is_installed", lambda: True)
    assert [each.pod for each in holders.among([PLUGIN, JOB], {"stop_services": []})] == ["8" * 32]


def test_recovery_does_not_end_the_job(monkeypatch):
    ended = []
    monkeypatch.setattr(holds, "blocked_sockets", lambda: ["nvidia-gpu.sock"])
    monkeypatch.setattr("os.kill", lambda pid, _: ended.append(pid))
    holds.restart_blocked_plugin()
    assert ended == [PLUGIN.pid]


def test_the_job_does_not_say_how_pods_get_their_gpus():
    assert access.plugins() == [PLUGIN]


def test_a_plugin_that_is_just_ending_is_not_taken_for_a_job(proc):
    shutil.rmtree(proc / f"{JOB.pid}/root")
    assert mig_state.users() == []
