"""The order of a switch, on a model of the machine that can lose its controller before any step."""

import itertools
import subprocess
from types import SimpleNamespace

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.module_utils._base.plan import Plan, Step
from ansible_collections.gpunode.stack.plugins.module_utils._components import table
from ansible_collections.gpunode.stack.plugins.module_utils._components.cdi import toolkit_units
from ansible_collections.gpunode.stack.plugins.module_utils._components.component import Component
from ansible_collections.gpunode.stack.plugins.module_utils._components.device_plugin import static_plugin
from ansible_collections.gpunode.stack.plugins.module_utils._components.modules import (
    kernel_modules,
    loading,
    module_options,
)
from ansible_collections.gpunode.stack.plugins.module_utils._gpu import next_boot
from ansible_collections.gpunode.stack.plugins.module_utils._gpu.state import Module
from ansible_collections.gpunode.stack.plugins.module_utils._packages import ownership
from ansible_collections.gpunode.stack.plugins.module_utils._stack.upgrade import holders, journal, needs, switch
from ansible_collections.gpunode.stack.plugins.module_utils._stack.upgrade.journal import End, Journal
from ansible_collections.gpunode.stack.plugins.module_utils._stack.upgrade.outage import Outage

REQUEST = {
    "driver": {"managed": True},
    "always_reboot": False,
    "stop_services": [],
    "module_options": None,
    "peermem": None,
}
SERVICES = {"nvidia-dcgm.service", "nvidia-persistenced.service", "nvidia-cdi-refresh.path"}


class KilledError(BaseException):
    pass


def _keep_files_in(directory, patch):
    """Moves the files that a switch changes, and leaves the rows their own lists of which to restore."""
    patch(ownership, "_DIRECTORY", directory)
    patch(module_options, "PATH", directory / "options.conf")
    patch(module_options, "FORMER_PATH", directory / "former.conf")
    patch(kernel_modules, "PEERMEM_LIST", directory / "peermem.conf")
    moved = [module_options.PATH, kernel_modules.PEERMEM_LIST, ownership.path("driver"), ownership.path("toolkit")]
    for path in moved:
        path.unlink(missing_ok=True)
    return moved


class Machine:
    def __init__(self, patch, directory, *, holder=False, broken=(), unbootable=(), stops_after=None):
        self.kernel = self.default = "old"
        self.loaded = self.installed = "580"
        self.once, self.is_going_down, self.boots, self.running = None, False, 0, set(SERVICES)
        self.holder, self.broken, self.unbootable, self.stops_after = holder, broken, unbootable, stops_after
        patch(journal, "PATH", directory / "journal.json")
        patch(toolkit_units, "GUARD", directory / "refresh.d/gpunode.conf")
        self.kept = _keep_files_in(directory, patch)
        self.driverless, self.shadowed_by = (), None
        patch(switch, "Node", lambda *_: SimpleNamespace(installed={}))
        self._read_through(patch)
        self._act_through(patch)

    def _read_through(self, patch):
        patch(switch.state, "loaded", lambda: self.loaded and Module(self.loaded, "open"))
        patch(switch.state, "loaded_modules", lambda: {"nvidia"} if self.loaded else set())
        patch(switch.system, "identity", lambda: SimpleNamespace(boot_id=str(self.boots)))
        patch(needs.kernels, "running", lambda: self.kernel)
        patch(needs, "obstacles", lambda *_: [holders.Holder("python (pid 7)")] * self.holder)
        patch(loading, "running", lambda units: [unit for unit in units if unit in self.running])
        patch(switch.bootloader, "upcoming", lambda: [self.default])
        patch(next_boot.kernels, "upcoming", lambda: [self.once or self.default])
        patch(next_boot.obstacles, "find", lambda _: [])
        patch(next_boot.kernels, "has_headers", lambda _: True)
        patch(next_boot.secure_boot, "is_enabled", lambda: False)
        patch(switch.state, "module_file", self._module_file)
        patch(switch.state, "libraries", lambda: {switch.state.LIBRARIES[0]: self.installed})
        patch(kernel_modules, "observe", lambda _: kernel_modules.Observed(*[None] * 9))
        patch(kernel_modules, "plan", self._loading)

    def _act_through(self, patch):
        def setting(name, value):
            return lambda *arguments: self.step(**{name: value(*arguments)})

        patch(loading, "stop", setting("running", lambda units: self.running - set(units)))
        patch(loading, "down", setting("loaded", lambda _: None))
        patch(switch.installation, "forward", self._install)
        patch(switch.installation, "back", setting("installed", lambda each: each.before.driver["version"]))
        patch(switch.boot_choice, "pin", setting("default", str))
        patch(switch.boot_choice, "boot_once", setting("once", str))
        patch(switch.boot_choice, "forget_once", setting("once", lambda: None))
        patch(switch.systemd.commands, "output", setting("is_going_down", lambda argv: "reboot" in argv))
        patch(switch.settling, "bring_back", setting("running", lambda each: self.running | set(each.stopped)))
        for name in ("await_units", "start_daemons", "publish_devices", "stop_gate", "reopen_gate"):
            patch(switch.settling, name, lambda *_: self.step())
        patch(switch.reloading, "renew_for_boot", lambda _: self.step())
        patch(static_plugin, "pause", lambda _: self.step())

    def _module_file(self, kernel):
        return None if kernel in self.driverless else SimpleNamespace(module=Module(self.installed, "open"))

    def _install(self, each, *_):
        assert self.loaded or "nvidia-cdi-refresh.path" not in self.running, "depmod would have the driver loaded"
        self.step(installed=each.after.driver["version"])
        for path in self.kept:
            path.write_text("of the new driver\n")

    def step(self, **changes):
        if self.stops_after == 0:
            self.stops_after = None
            raise KilledError
        self.stops_after = self.stops_after and self.stops_after - 1
        vars(self).update(changes)

    def _loading(self, _, wanted):
        def load():
            if self._is_broken():
                raise GpuNodeError("Could not load nvidia")
            self.step(loaded=self.shadowed_by or self.installed)

        return Plan(
            [Step("load", load)] * (wanted.load and not self.loaded), {"reboot_required": False, "reboot_reason": ""}
        )

    def _is_broken(self):
        return self.installed in self.broken or self.kernel in self.broken

    def boot(self):
        self.kernel = self.once if self.once and self.once not in self.unbootable else self.default
        self.once, self.is_going_down, self.boots, self.running = None, False, self.boots + 1, set(SERVICES)
        self.loaded = None if self._is_broken() else self.installed

    def converge(self, allowed):
        for _ in range(5):
            try:
                progress = switch.Switch(journal.read(), allowed, patience=0).run()
            except KilledError:
                continue
            if not progress.rebooting:
                return progress
            assert self.is_going_down
            self.boot()
        raise AssertionError("it goes on for ever")

    def upgrade(self, allowed, *, driver="580", kernel="old", always_reboot=False, **more):
        """Returns why it went back, or what it needs."""
        ends = [End(k, {"version": d, "flavour": "open", **more}, None) for k, d in (("old", "580"), (kernel, driver))]
        changes = {part: {} for part, moves in (("driver", driver != "580"), ("kernel", kernel != "old")) if moves}
        Journal({**REQUEST, "always_reboot": always_reboot}, *ends, [], changes, reloads=driver != "580").save()
        try:
            return self.converge(allowed).needs
        except GpuNodeError as error:
            stored = journal.read()
            switch.turn_back(stored, str(error))
            assert not self.converge(allowed).needs
            return str(error)


BOTH = {"driver": "595", "kernel": "new"}


@pytest.mark.parametrize(
    ("machine", "allowed", "wanted", "said", "end"),
    [
        ({}, Outage.RELOAD, {"driver": "595"}, "", ("595", "old", 0)),
        ({}, Outage.REBOOT, {"driver": "595"}, "", ("595", "old", 0)),
        ({}, Outage.DRAIN, {"driver": "595"}, "reload", ("580", "old", 0)),
        ({}, Outage.REBOOT, {"driver": "595", "always_reboot": True}, "", ("595", "old", 1)),
        ({"holder": True}, Outage.RELOAD, {"driver": "595"}, "reboot", ("580", "old", 0)),
        ({"holder": True}, Outage.REBOOT, {"driver": "595"}, "", ("595", "old", 1)),
        ({"broken": ["595"]}, Outage.RELOAD, {"driver": "595"}, "Could not load", ("580", "old", 0)),
        ({"broken": ["595"]}, Outage.REBOOT, {"driver": "595", "always_reboot": True}, "Could not", ("580", "old", 1)),
        ({}, Outage.RELOAD, {"kernel": "new"}, "reboot", ("580", "old", 0)),
        ({}, Outage.REBOOT, BOTH, "", ("595", "new", 1)),
        ({"broken": ["new"]}, Outage.REBOOT, BOTH, "Could not load", ("580", "old", 2)),
        ({"unbootable": ["new"]}, Outage.REBOOT, BOTH, "came back with another", ("580", "old", 1)),
    ],
)
def test_it_ends_alike_wherever_it_is_interrupted(monkeypatch, tmp_path, machine, allowed, wanted, said, end):
    for steps in itertools.count():
        node = Machine(monkeypatch.setattr, tmp_path, stops_after=steps, **machine)
        outcome = node.upgrade(allowed, **wanted)
        assert said in outcome and bool(said) == bool(outcome)
        assert (node.loaded, node.kernel, node.boots) == end, f"interrupted after {steps} steps"
        assert (node.installed, node.running) == (node.loaded, SERVICES)
        assert node.default == "old", "only a validation makes a kernel the default"
        if node.stops_after is not None:
            break


@pytest.mark.parametrize(("broken", "end"), [([], ("595", "new", "new")), (["new"], ("580", "old", "old"))])
def test_a_signed_module_that_only_the_new_kernel_has_is_enough(monkeypatch, tmp_path, broken, end):
    """The old kernel stays the default until the new one has booted, and no longer, or validation would fail."""
    node = Machine(monkeypatch.setattr, tmp_path, broken=broken)
    monkeypatch.setattr(next_boot.kernels, "upcoming", lambda: list(filter(None, [node.once, node.default])))
    monkeypatch.setattr(switch.boot_choice, "make_default", lambda release: node.step(default=release))
    modules = {("580", "old"), ("595", "new")}

    def module_file(kernel):
        return node._module_file(kernel) if (node.installed, kernel) in modules else None

    monkeypatch.setattr(switch.state, "module_file", module_file)
    assert bool(node.upgrade(Outage.REBOOT, **BOTH, build="precompiled")) == bool(broken)
    assert (node.loaded, node.kernel, node.default) == end


@pytest.mark.parametrize("had_files", [True, False])
def test_a_rollback_restores_the_options_and_the_records_wherever_it_is_interrupted(monkeypatch, tmp_path, had_files):
    for steps in itertools.count():
        node = Machine(monkeypatch.setattr, tmp_path, stops_after=steps, broken=["595"])
        before = {path: f"the former {path.name}\n" for path in node.kept if had_files}
        for path, text in before.items():
            path.write_text(text)
        assert "Could not load" in node.upgrade(Outage.RELOAD, driver="595")
        assert {path: path.read_text() for path in node.kept if path.exists()} == before
        if node.stops_after is not None:
            break


@pytest.mark.parametrize(("was_saved", "left"), [(True, "former"), (False, "new")])
def test_a_new_rows_file_is_put_back_unless_the_journal_is_from_before_that_row(monkeypatch, tmp_path, was_saved, left):
    node, path, row = Machine(monkeypatch.setattr, tmp_path), tmp_path / "monitor.conf", Component()
    row.rollback_files = lambda: [path]
    rows = table.ROWS
    path.write_text("former")
    monkeypatch.setattr(table, "ROWS", (*rows, row) if was_saved else rows)
    assert not node.upgrade(Outage.RELOAD, driver="595")
    path.write_text("new")
    monkeypatch.setattr(table, "ROWS", (*rows, row))
    switch.turn_back(journal.read(), "validation failed")
    node.converge(Outage.RELOAD)
    assert (node.loaded, path.read_text(), [each for each in node.kept if each.exists()]) == ("580", left, [])


@pytest.mark.parametrize("wanted", [{"kernel": "new"}, BOTH])
def test_a_kernel_without_a_driver_is_not_booted(monkeypatch, tmp_path, wanted):
    node = Machine(monkeypatch.setattr, tmp_path)
    node.driverless = ["new"]
    said = node.upgrade(Outage.REBOOT, **wanted)
    assert "not rebooted, because the kernel that boots next has no driver: kernel new" in said
    assert (node.boots, node.is_going_down, node.loaded, node.installed) == (0, False, "580", "580")


def test_the_running_kernel_is_not_booted_again_once_it_has_lost_its_driver(monkeypatch, tmp_path):
    node = Machine(monkeypatch.setattr, tmp_path)
    node.driverless = ["old"]
    assert "kernel old has no nvidia module" in node.upgrade(Outage.REBOOT, driver="595", always_reboot=True)
    assert (node.boots, node.is_going_down) == (0, False)


def test_a_switch_that_loads_another_module_fails(monkeypatch, tmp_path):
    node = Machine(monkeypatch.setattr, tmp_path)
    node.shadowed_by = "580"  # a copy that modprobe prefers
    assert "595 (open) is installed, yet 580 (open) was loaded" in node.upgrade(Outage.RELOAD, driver="595")
    assert (node.installed, node.running) == ("580", SERVICES)


def test_the_toolkits_refresh_cannot_load_the_driver_until_the_switch_has_ended(monkeypatch, tmp_path):
    node = Machine(monkeypatch.setattr, tmp_path)
    monkeypatch.setattr(switch.systemd, "is_booted", lambda: True)
    node.upgrade(Outage.RELOAD, driver="595")
    condition = toolkit_units.GUARD.read_text().partition("ExecCondition=")[2].replace("/sys/module", str(tmp_path))

    def may_run():
        return not subprocess.run(["sh", "-c", condition], check=False).returncode

    assert not may_run()
    (tmp_path / "nvidia_uvm").mkdir()
    assert may_run()
    (tmp_path / "nvidia_uvm").rmdir()
    next(row for row in table.ROWS if row.name == "cdi").resume()
    assert may_run(), "systemd keeps the drop-in until its next reload"


def test_a_rollback_of_an_earlier_releases_switch_leaves_no_options_under_the_new_name(monkeypatch, tmp_path):
    node = Machine(monkeypatch.setattr, tmp_path)
    module_options.FORMER_PATH.write_text("former")
    node.upgrade(Outage.RELOAD, driver="595")
    module_options.FORMER_PATH.unlink()
    stored = journal.read()
    del stored.files[str(module_options.PATH)]
    switch.turn_back(stored, "validation failed")
    node.converge(Outage.RELOAD)
    assert (module_options.FORMER_PATH.read_text(), module_options.PATH.exists()) == ("former", False)


def test_a_reboot_that_brings_the_old_driver_back_names_both(monkeypatch, tmp_path):
    node = Machine(monkeypatch.setattr, tmp_path, holder=True)
    boot = node.boot
    node.boot = lambda: (boot(), node.step(loaded="580"))
    said = node.upgrade(Outage.REBOOT, driver="595")
    assert "has 580 (open) loaded in place of 595 (open). Another reboot for it would not help" in said
    assert (node.installed, node.loaded) == ("580", "580")
