"""What remove takes from a node besides packages, and in which order."""

import os
import socket
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._agent import installation
from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.module_utils._base.plan import Plan, Step
from ansible_collections.gpunode.stack.plugins.module_utils._components import departure
from ansible_collections.gpunode.stack.plugins.module_utils._components.cdi import row as cdi
from ansible_collections.gpunode.stack.plugins.module_utils._components.component import Component
from ansible_collections.gpunode.stack.plugins.module_utils._components.device_plugin import plugin_image, static_plugin
from ansible_collections.gpunode.stack.plugins.module_utils._components.devices import row as devices_row
from ansible_collections.gpunode.stack.plugins.module_utils._components.driver import package_set
from ansible_collections.gpunode.stack.plugins.module_utils._components.fabric import row as fabric_row
from ansible_collections.gpunode.stack.plugins.module_utils._components.modules import (
    kernel_modules,
    loading,
    module_options,
)
from ansible_collections.gpunode.stack.plugins.module_utils._gpu import (
    access,
    cdi_files,
    driver_users,
    gpu_users,
    mig_declaration,
    mig_state,
    pci,
    signing_keys,
    state,
)
from ansible_collections.gpunode.stack.plugins.module_utils._host import (
    boot_choice,
    boot_program,
    boot_unit,
    commands,
    kernels,
    processes,
    record,
    systemd,
)
from ansible_collections.gpunode.stack.plugins.module_utils._kubelet import cordon, kubelet
from ansible_collections.gpunode.stack.plugins.module_utils._kubelet.own_node import OwnNode
from ansible_collections.gpunode.stack.plugins.module_utils._packages import held_set, ownership
from ansible_collections.gpunode.stack.plugins.module_utils._runtimes import handler_users
from ansible_collections.gpunode.stack.plugins.module_utils._stack import guard, maintenance, removal
from ansible_collections.gpunode.stack.plugins.module_utils._stack.healing import history, replacement
from ansible_collections.gpunode.stack.plugins.module_utils._stack.upgrade import journal
from ansible_collections.gpunode.stack.plugins.module_utils._stack.upgrade import removal as upgrade_removal
from ansible_collections.gpunode.stack.plugins.module_utils.unattended import service as unattended
from ansible_collections.gpunode.stack.plugins.modules._remove import ROWS
from ansible_collections.gpunode.stack.plugins.plugin_utils._components.half import Half
from ansible_collections.gpunode.stack.plugins.plugin_utils._components.table import HALVES

DEFAULT = '#accept = true\n\n[cli]\nload-kmods = true\n\n[runtime]\nmode = "auto"\n'
DEVICES = {"dev/nvidia0", "dev/nvidiactl", "dev/nvidia-uvm", "dev/nvidia-caps/nvidia-cap1"}
LINKS = {"dev/char/195:0": "nvidia0", "dev/char/195:255": "nvidiactl", "dev/char/240:9": "nvidia-caps/nvidia-cap9"}
OURS = {
    "etc/gpunode/node.json",
    "etc/gpunode/.node.json.k1lled~",
    "state/runtime/containerd-0123.rollback.json",
    "state/healing/evidence.tar.gz",
    "run/gpunode-upgrade.lock",
    "cdi/k8s.device-plugin.nvidia.com-gpu.json",
}
THEIRS = {"etc/gpunode/variables.yml", "cdi/vendor.json", "dev/nvidia-data/volume", "sockets/kubelet.sock"}
STACK = {*DEVICES, *LINKS, "cdi/nvidia.yaml", "toolkit/config.toml"}


class Machine:
    """Its packages, modules and Node are stand-ins, which write down what happens to them."""

    def __init__(self, root):
        self.root, self.events, self.modules = root, [], {"nvidia"}
        self.added = {"driver": {"nvidia-kernel-dkms"}, "toolkit": {"nvidia-container-toolkit-base"}}
        self.node = {"metadata": {"name": "gpu7", "resourceVersion": "1"}, "spec": {}}

    def files(self):
        return {str(path.relative_to(self.root)) for path in self.root.rglob("*") if not path.is_dir()}

    def run(self, operation="finish", *, is_dry=False):
        return removal.OPERATIONS[operation](departure.Departure(ROWS, {"live": False}, ExitStack(), is_dry))

    def package_steps(self, packages, _):
        def remove():
            self.events.append(packages.name)
            del self.added[packages.name]
            ownership.path(packages.name).unlink(missing_ok=True)

        return [Step(f"remove {packages.name}", remove)] if packages.name in self.added else []

    def step(self, name):
        return Step(name, lambda: self.events.append(name))

    def unload(self, _):
        self.events.append("unload")
        self.modules.clear()

    def cordon(self, by):
        self.node["metadata"]["annotations"], self.node["spec"] = {cordon.OWNER: by}, {"unschedulable": True}

    def get(self):
        return self.node

    def patch(self, patch):
        self.events.append("uncordon")
        self.node["spec"] |= patch["spec"]
        self.node["metadata"]["annotations"] = {}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    made = Machine(tmp_path)
    for name in OURS | THEIRS | STACK:
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if name in DEVICES or name in LINKS:
            path.symlink_to(f"../{LINKS[name]}" if name in LINKS else os.devnull)
        else:
            path.write_text(DEFAULT)
    monkeypatch.chdir(tmp_path)  # a socket's path has to be short
    with socket.socket(socket.AF_UNIX) as plugin:
        plugin.bind("sockets/nvidia-gpu.sock")
    packages = SimpleNamespace(distribution=SimpleNamespace(manager="apt"), installed={})
    driver = SimpleNamespace(name="driver", expendable=["nvidia-kernel-dkms"])
    state_keepers = [module for name, module in sys.modules.items() if "gpunode" in name and _shares_state(module)]
    for owner, name, value in (
        *((module, "STATE", tmp_path / "state") for module in state_keepers),
        (devices_row, "DEV", tmp_path / "dev"),
        (access, "TOOLKIT_CONFIG", tmp_path / "toolkit/config.toml"),
        (access, "PLUGIN_SPECS", tmp_path / "cdi" / access.PLUGIN_SPECS.name),
        (gpu_users, "PLUGIN_SOCKETS", tmp_path / "sockets"),
        (cdi, "PATH", tmp_path / "cdi/nvidia.yaml"),
        (cdi, "_TOOLKITS_UNIT", tmp_path / "toolkit"),
        (cdi_files, "DIRECTORIES", [tmp_path / "cdi"]),
        (record, "PATH", tmp_path / "etc/gpunode/node.json"),
        (ownership, "_DIRECTORY", tmp_path / "state/packages"),
        (guard, "_permits", ["A test"]),
        (maintenance, "PATH", tmp_path / "state/maintenance.json"),
        (journal, "DIRECTORY", tmp_path / "state/upgrade"),
        (journal, "PATH", tmp_path / "state/upgrade/journal.json"),
        (history, "PATH", tmp_path / "state/healing/tries.json"),
        (replacement, "EVIDENCE", tmp_path / "state/healing/evidence.tar.gz"),
        (boot_choice, "PIN", tmp_path / "pin.cfg"),
        (upgrade_removal, "_FORMER_LOCK", tmp_path / "run/gpunode-upgrade.lock"),
        (removal, "_PROGRAMS", tmp_path / "programs"),
        (boot_program, "_DIRECTORY", tmp_path / "programs"),
        (boot_unit, "WANTED", tmp_path / "wanted"),
        (boot_unit.BootUnit, "files", lambda unit: {tmp_path / unit.name: "text"}),
        (boot_unit, "is_starting", lambda _: False),
        (departure, "REPOSITORY_FILES", [f"{tmp_path}/{{}}.sources"]),
        (fabric_row, "DROP_IN", tmp_path / "fabric.d/gpunode.conf"),
        (fabric_row.fabric, "is_needed", lambda: False),
        (mig_declaration, "PATH", tmp_path / "etc/gpunode/mig.json"),
        (pci, "scan", lambda: SimpleNamespace(gpus=[])),
        (kernel_modules, "BLOCKLIST", tmp_path / "blocklist.conf"),
        (kernel_modules, "BOOT_LIST", tmp_path / "boot.conf"),
        (kernel_modules, "PEERMEM_LIST", tmp_path / "peermem.conf"),
        (module_options, "PATH", tmp_path / "options.conf"),
        (module_options, "FORMER_PATH", tmp_path / "former-options.conf"),
        (signing_keys, "SETTINGS", tmp_path / "signing.conf"),
        (kernels, "in_use", list),
        (departure.Departure, "packages", packages),
        (unattended, "removal_steps", list),
        (package_set, "for_removal", lambda *_: driver),
        (held_set, "plan_removal", made.package_steps),
        (ownership, "read", lambda name: ownership.Ours(frozenset(made.added.get(name, ())))),
        (state, "loaded_modules", lambda: made.modules),
        (driver_users, "module_users", list),
        (loading, "down", made.unload),
        (mig_state, "users", list),
        (mig_state, "device_plugins", list),
        (handler_users, "pods", list),
        (static_plugin, "is_installed", lambda: False),
        (installation, "observe", lambda **_: None),
        (installation, "plan", lambda *_, **__: Plan([made.step("agent")], {"remaining": ""})),
        (systemd, "is_booted", lambda: True),
        (kubelet, "kubeconfig", lambda: Path("kubelet.conf")),
        (OwnNode, "connect", lambda: made),
        (commands, "run", lambda argv, **_: commands.Result(argv, 0, DEFAULT, "")),
    ):
        monkeypatch.setattr(owner, name, value)
    named = [word for step in made.run(is_dry=True)["steps"] for word in step.split() if word.startswith("/")]
    assert {word for word in named if not word.startswith(str(tmp_path))} <= {"/dev/char"}, "these are the real ones"
    return made


def _shares_state(module):
    return vars(module).get("STATE") is departure.STATE


@pytest.fixture
def equipped(machine):
    """It also has each file that a row names as its own, and the gate's cordon."""
    for row in ROWS:
        if row.boot_unit:
            boot_unit.WANTED.mkdir(exist_ok=True)
            (boot_unit.WANTED / row.boot_unit.name).symlink_to(machine.root / row.boot_unit.name)
            (machine.root / row.boot_unit.name).write_text("text")
        for path in row.rollback_files():
            assert path.is_relative_to(machine.root), f"give {path} of {row.name} a place in the fixture"
            path.parent.mkdir(exist_ok=True)
            path.write_text("text")
    for name in ("driver", "toolkit", "components"):
        (machine.root / f"{name}.sources").write_text("text")
    machine.cordon("gate")
    return machine


def test_each_row_that_changes_a_node_says_how_that_is_undone():
    def overrides(part, base, *members):
        return any(getattr(type(part), member) is not getattr(base, member) for member in members)

    changing = {row.name for row in ROWS if overrides(row, Component, "plan")} | set(HALVES)
    undoing = {row.name for row in ROWS if overrides(row, Component, "withdraw", "remove")}
    undoing |= {name for name, half in HALVES.items() if overrides(half, Half, "withdraw", "remove")}
    # It only writes the node's record, which the walk removes.
    assert changing - undoing == {"hardware"}


def test_only_the_operators_files_stay(equipped):
    equipped.run()
    assert equipped.files() == THEIRS
    assert not [name for name in ("state", "toolkit", "dev/nvidia-caps") if (equipped.root / name).exists()]
    assert equipped.events == ["unload", "toolkit", "driver", "uncordon"]
    assert not equipped.run()["changed"]


def test_a_run_that_is_killed_after_any_step_is_finished_by_the_next(equipped, monkeypatch):
    monkeypatch.setattr(Plan, "apply", lambda plan: plan.steps[0].apply())
    for _ in equipped.run(is_dry=True)["steps"]:
        if equipped.run(is_dry=True)["changed"]:
            equipped.run()
    assert (equipped.files(), equipped.run(is_dry=True)["steps"]) == (THEIRS, [])
    assert equipped.events == ["unload", "toolkit", "driver", "uncordon"]


def test_a_failure_still_tells_of_a_reboot_that_the_next_run_could_not_know_of(monkeypatch):
    def fail():
        raise GpuNodeError("dpkg has failed.")

    monkeypatch.setattr(guard, "apply", Plan.apply)
    part = departure.Removal(note=lambda: "A reboot is due.")
    with pytest.raises(GpuNodeError, match=r"dpkg has failed\. A reboot is due\."):
        removal._take([Step("remove the driver", fail)], [part], SimpleNamespace(is_dry=False))


@pytest.mark.parametrize(("operation", "is_dry"), [("inspect", False), ("withdraw", True), ("finish", True)])
def test_looking_changes_nothing(equipped, operation, is_dry):
    before = equipped.files()
    equipped.run(operation, is_dry=is_dry)
    assert (equipped.files(), equipped.events) == (before, [])


def test_a_driver_and_a_toolkit_that_were_there_before_keep_what_they_need(equipped):
    for name in list(equipped.added):
        ownership.path(name).unlink()
        del equipped.added[name]
    equipped.run()
    assert equipped.files() == THEIRS | STACK - {"dev/char/240:9"}
    assert equipped.events == ["uncordon"]


@pytest.mark.parametrize(
    ("old", "new"),
    [("auto", "cdi"), ("#accept", "accept"), ("[cli]", "# Ask Kim.\n[cli]"), ("[runtime]\n", "")],
)
def test_a_toolkit_config_that_was_edited_stays(machine, old, new):
    access.TOOLKIT_CONFIG.write_text(DEFAULT.replace(old, new))
    machine.run()
    assert access.TOOLKIT_CONFIG.read_text() == DEFAULT.replace(old, new)


def test_a_chroot_leaves_the_builders_devices_alone(machine, monkeypatch):
    monkeypatch.setattr(systemd, "is_booted", lambda: False)
    machine.run()
    assert machine.files() > {*DEVICES, *LINKS, "cdi/nvidia.yaml"}
    assert "unload" not in machine.events


@pytest.mark.parametrize(("by", "is_lifted"), [("gate", True), ("drain", False)])
def test_the_gates_cordon_is_lifted_by_the_last_step(machine, by, is_lifted):
    machine.cordon(by)
    assert (machine.run()["steps"][-1] == "lift the gate's cordon") == is_lifted
    assert machine.node["spec"] == {"unschedulable": None if is_lifted else True}


def test_healings_cordon_and_its_request_for_replacement_are_taken_back(machine):
    machine.cordon("heal")
    ours = [{"type": kind, "reason": replacement.REASON} for kind in (replacement.CONDITION, "TheClouds")]
    machine.node["status"], deleted = {"conditions": [{"type": "Ready"}, *ours]}, []
    machine.patch_condition = lambda condition: deleted.append(condition["type"])
    machine.run()
    assert (deleted, machine.node["spec"]) == ([replacement.CONDITION, "TheClouds"], {"unschedulable": None})


def test_a_gpu_in_use_is_named_before_the_runtime_of_its_pod(machine, monkeypatch):
    monkeypatch.setattr(handler_users, "pods", lambda: ["default/trainer"])
    with pytest.raises(GpuNodeError, match=r"through the toolkit's runtime.*default/trainer"):
        machine.run("inspect")
    monkeypatch.setattr(mig_state, "users", lambda: [processes.Process(os.getpid(), "trainer")])
    with pytest.raises(GpuNodeError, match="in use by trainer"):
        machine.run("inspect")


@pytest.mark.parametrize("has_static_pod", [True, False])
def test_the_gate_stays_while_a_plugin_can_still_give_a_pod_a_gpu(machine, monkeypatch, has_static_pod):
    monkeypatch.setattr(static_plugin, "is_installed", lambda: has_static_pod)
    monkeypatch.setattr(static_plugin, "removal_plan", lambda: Plan([machine.step("static pod")]))
    monkeypatch.setattr(plugin_image, "plan", lambda _: Plan())
    monkeypatch.setattr(mig_state, "device_plugins", lambda: ["theirs"])
    with pytest.raises(GpuNodeError, match="theirs still offers the GPUs"):
        machine.run("withdraw")
    assert machine.events == ["static pod"] * has_static_pod
    monkeypatch.setattr(mig_state, "device_plugins", list)
    machine.run("withdraw")
    assert machine.events[-1] == "agent"


@pytest.mark.parametrize("operation", removal.OPERATIONS)
def test_an_upgrades_lock_is_not_deleted(machine, operation):
    maintenance.take("kube-system/default/run", 600)
    with pytest.raises(GpuNodeError, match="kube-system/default/run is at work"):
        machine.run(operation, is_dry=True)


@pytest.mark.parametrize(("pinned", "stays"), [("6.1.0", True), ("6.12.0", False)])
def test_a_kernel_pin_stays_only_while_it_keeps_a_newer_kernel_from_booting(machine, monkeypatch, pinned, stays):
    boot_choice.PIN.write_text(pinned)
    monkeypatch.setattr(kernels, "newest", lambda: "6.12.0")
    monkeypatch.setattr(kernels, "upcoming", lambda: [pinned])
    monkeypatch.setattr(boot_choice.bootloader, "upcoming", lambda: [pinned])
    monkeypatch.setattr(boot_choice.bootloader, "is_systemd_boot", lambda: False)
    cautions = machine.run()["cautions"]
    assert (boot_choice.PIN.exists(), bool(cautions)) == (stays, stays)
