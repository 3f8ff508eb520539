"""Which users of a GPU are named before the cordon, and which are only waited for."""

import os

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._host import processes
from ansible_collections.gpunode.stack.plugins.module_utils._stack.upgrade import holders

UPTIME = 5000


@pytest.fixture
def is_waited_for(monkeypatch, tmp_path):
    monkeypatch.setattr(processes, "PROC", tmp_path)
    monkeypatch.setattr(holders.static_plugin, "is_installed", lambda: False)
    (tmp_path / "uptime").write_text(f"{UPTIME}.00 9000.00\n")

    def look(command, age=1):
        words = command.split()
        process = processes.Process(7, words[0])
        process.directory.mkdir(exist_ok=True)
        (process.directory / "cmdline").write_text("".join(f"{word}\0" for word in words))
        (process.directory / "cgroup").write_text("0::/user.slice/session-1.scope\n")
        started = (UPTIME - age) * os.sysconf("SC_CLK_TCK")
        (process.directory / "stat").write_text(f"7 ({process.name}) S {'0 ' * 18}{started} 0 0\n")
        (holder,) = holders.among([process], {"stop_services": []})
        return holder.fleeting

    return look


@pytest.mark.parametrize(
    "arguments",
    [
        *("-l", "-l 5", "-l5", "-l=5", "--loop", "--loop=5", "--loop 5", "-q -d MEMORY -l 1"),
        *("-lms 100", "-lms100", "--loop-ms=100", "--query-gpu=name --format=csv --loop-ms 100"),
        *("daemon", "daemon -d 5", "dmon", "dmon -s u", "pmon -i 0", "stats", "replay -f log"),
        *("vgpu -u", "vgpu -p", "vgpu -es", "vgpu -q -l 5"),
    ],
)
def test_an_nvidia_smi_that_runs_on_is_in_the_way(is_waited_for, arguments):
    assert not is_waited_for(f"nvidia-smi {arguments}")


@pytest.mark.parametrize(
    "arguments",
    ["", "-L", "-q -x", "--list-gpus", "-lgc 1200", "-lmc 877", "mig -lgi", "nvlink -s -l 0", "-q -u", "-f daemon"],
)
def test_one_look_is_waited_for_until_it_has_taken_too_long(is_waited_for, arguments):
    assert is_waited_for(f"nvidia-smi {arguments}")
    assert not is_waited_for(f"nvidia-smi {arguments}", age=600)


def test_any_other_program_is_in_the_way_however_young(is_waited_for):
    assert not is_waited_for("python train.py")


def test_the_age_of_a_real_process():
    assert 0 <= processes.Process(os.getpid(), "").age() <= processes.Process(os.getppid(), "").age()
