"""A reload of the driver brings back all that it took away, also when it fails."""

from contextlib import ExitStack
from dataclasses import replace

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.module_utils._components import table
from ansible_collections.gpunode.stack.plugins.module_utils._components.component import Component, Walk
from ansible_collections.gpunode.stack.plugins.module_utils._components.modules import (
    kernel_modules,
    loading,
    module_options,
)
from ansible_collections.gpunode.stack.plugins.module_utils._gpu import driver_users, gpu_users, state
from ansible_collections.gpunode.stack.plugins.module_utils._host import commands, processes, systemd
from tests.unit.module_utils._components.modules.test_kernel_modules import NEW, OLD
from tests.unit.module_utils._components.modules.test_kernel_modules import WORKING as SEEN

DEPENDENTS = ["nvidia_fs", "nvidia_peermem", "nvidia_uvm"]
NEW_DAEMON = "gpu-monitor.service"
WORKING = {"nvidia", *DEPENDENTS, *table.DAEMONS, NEW_DAEMON}
OPTIONS = {"nvidia": {"NVreg_EnableMSI": "0"}}


class Monitor(Component):
    name = "monitor"
    daemons = (NEW_DAEMON,)


class Kernel:
    """It knows only the programs that a reload may use, so one that ends a process is an error."""

    def __init__(self):
        self.up, self.is_held, self.refused, self.stopped = set(WORKING), False, set(), []

    def run(self, argv, **_):
        printed = ""
        if argv[0] == "rmmod":
            self.up -= set() if self.is_held and argv[-1] == "nvidia" else {argv[-1]}
        elif argv[0] == "modprobe":
            is_bad = "bad" in module_options.PATH.read_text()
            self.up |= set() if is_bad else set(argv[1:]) - {"--all"} - self.refused
        elif argv[:2] == ["systemctl", "stop"]:
            self.up.remove(argv[-1])
            self.stopped.append(argv[-1])
        elif argv[:2] == ["systemctl", "start"]:
            self.up |= {argv[-1]} if "nvidia" in self.up else set()
        elif argv[:2] == ["systemctl", "is-active"]:
            printed = "\n".join("active" if unit in self.up else "inactive" for unit in argv[3:])
        else:
            assert argv[0] == "dmesg"
        return commands.Result(tuple(argv), 0, printed, "")


@pytest.fixture
def kernel(monkeypatch, tmp_path):
    made = Kernel()
    monkeypatch.setattr(module_options, "PATH", tmp_path / "options.conf")
    monkeypatch.setattr(module_options, "FORMER_PATH", tmp_path / "former.conf")
    monkeypatch.setattr(kernel_modules, "review", lambda *_, **__: [])
    module_options.PATH.write_text("good\n")
    monkeypatch.setattr(commands, "run", made.run)
    monkeypatch.setattr(systemd, "is_booted", lambda: True)
    monkeypatch.setattr(state, "loaded_modules", lambda: made.up)
    monkeypatch.setattr(state, "dependents", lambda name: DEPENDENTS * (name == "nvidia"))
    monkeypatch.setattr(processes, "PROC", tmp_path)
    monkeypatch.setattr(gpu_users, "holders", lambda: [in_cgroup(f"/system.slice/{NEW_DAEMON}")])
    return made


def in_cgroup(path):
    process = processes.Process(7, "monitor")
    process.directory.mkdir(exist_ok=True)
    (process.directory / "cgroup").write_text(f"0::{path}\n")
    return process


@pytest.fixture
def bootstrap(kernel, monkeypatch):
    """Applies the row of the modules, in a table that has one more daemon."""

    def run(on_disk, **wanted):
        files = {**SEEN.files, module_options.PATH: "good\n"}
        seen = replace(SEEN, files=files, images=(), modules=frozenset(kernel.up), on_disk=on_disk)
        monkeypatch.setattr(
            kernel_modules, "observe", lambda goal: replace(seen, holders=driver_users.holders(goal.daemons))
        )
        walk = Walk([*table.ROWS, Monitor()], ExitStack())
        row = walk.row("modules")
        defaults = {name: option.get("default") for name, option in row.options().items()}
        row.plan(walk, {**defaults, "replace_loaded": True, **wanted}).apply()

    return run


@pytest.mark.parametrize("peermem", [None, False])
@pytest.mark.parametrize(("on_disk", "options"), [(NEW, None), (OLD, OPTIONS)])
def test_every_module_and_each_daemon_of_the_table_comes_back(kernel, bootstrap, on_disk, options, peermem):
    bootstrap(on_disk, options=options, peermem=peermem)
    assert kernel.up == WORKING
    assert kernel.stopped == [NEW_DAEMON, *table.DAEMONS]
    assert kernel.stopped[-2:] == ["nvidia-fabricmanager.service", "nvidia-persistenced.service"]


def test_a_daemon_that_was_not_running_is_not_started(kernel, bootstrap):
    kernel.up.remove("nvidia-fabricmanager.service")
    bootstrap(NEW)
    assert kernel.up == WORKING - {"nvidia-fabricmanager.service"}


def test_a_peermem_that_does_not_come_back_is_named_and_costs_nothing_else(kernel, bootstrap):
    kernel.refused = {"nvidia_peermem"}
    with pytest.raises(GpuNodeError, match="Could not load nvidia_peermem"):
        bootstrap(NEW)
    assert kernel.up == WORKING - kernel.refused


def test_a_module_that_will_not_go_gets_its_dependents_and_daemons_back_and_no_process_is_ended(kernel, bootstrap):
    kernel.is_held = True
    with pytest.raises(GpuNodeError, match="Could not unload nvidia:"):
        bootstrap(NEW)
    assert kernel.up == WORKING


def test_options_with_which_the_driver_does_not_load_are_taken_back(kernel, bootstrap):
    with pytest.raises(GpuNodeError, match="former options were put back"):
        bootstrap(OLD, options={"nvidia": {"NVreg_RegistryDwords": "bad"}})
    assert (module_options.PATH.read_text(), kernel.up) == ("good\n", WORKING)


@pytest.mark.parametrize(
    ("cgroup", "is_user"),
    [
        ("/system.slice/nvidia-persistenced.service", False),
        ("/system.slice/nvidia-fabricmanager.service/nvlsm", False),
        ("/gpu.slice/gpu-daemons.slice/nvidia-persistenced.service", False),
        ("/system.slice/our-nvidia-persistenced.service", True),
        ("/system.slice/docker-1f.scope/system.slice/nvidia-persistenced.service", True),
        ("/user.slice/user-0.slice/user@0.service/app.slice/nvidia-persistenced.service", True),
    ],
)
def test_a_process_is_a_user_unless_stopping_a_daemon_ends_it(kernel, monkeypatch, cgroup, is_user):
    monkeypatch.setattr(gpu_users, "holders", lambda: [in_cgroup(cgroup)])
    assert bool(driver_users.users(table.DAEMONS)) == is_user


def test_a_failed_load_quotes_only_what_the_kernel_logged_for_it(kernel, monkeypatch):
    log = ["[    3.100000] NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  580.95.05"]

    def run(argv, **_):
        log.extend(["[  812.400000] NVRM: No NVIDIA GPU found."] * (argv[0] == "modprobe"))
        return commands.Result(tuple(argv), 0, "\n".join(log) if argv[0] == "dmesg" else "", "")

    kernel.up.clear()
    monkeypatch.setattr(commands, "run", run)
    with pytest.raises(GpuNodeError, match="NVRM: No NVIDIA GPU found") as failure:
        loading.load("nvidia")
    assert "580.95.05" not in str(failure.value)


def test_a_slice_that_the_module_rejects_gets_advice_that_fits(kernel, monkeypatch):
    log = "[    3.100000] NVRM: The NVIDIA vGPU 0000:31:00.0 (PCI ID: 10de:27b8)"
    kernel.up.clear()
    monkeypatch.setattr(commands, "run", lambda argv, **_: commands.Result(tuple(argv), 1, log, "No such device"))
    with pytest.raises(GpuNodeError, match=r"GRID.*nvidia_driver_managed=false"):
        loading.load("nvidia")
