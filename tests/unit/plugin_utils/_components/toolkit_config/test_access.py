"""Pods get only the GPUs that they ask for: the choice of a mode, both of its halves, and the way back."""

import json
import subprocess
import tomllib
from dataclasses import asdict
from pathlib import Path

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.module_utils._components.device_plugin.checks import judge_access
from ansible_collections.gpunode.stack.plugins.module_utils._gpu import access, gpu_users
from ansible_collections.gpunode.stack.plugins.module_utils._gpu.access import Access, Mode, RunningPlugin
from ansible_collections.gpunode.stack.plugins.module_utils._host import processes
from ansible_collections.gpunode.stack.plugins.module_utils._host.processes import Process
from ansible_collections.gpunode.stack.plugins.module_utils._kubelet import allocations
from ansible_collections.gpunode.stack.plugins.module_utils._stack.upgrade import access_change, needs
from ansible_collections.gpunode.stack.plugins.module_utils._stack.upgrade.journal import (
    REVERTING,
    SWITCHING,
    End,
    Journal,
)
from ansible_collections.gpunode.stack.plugins.module_utils._stack.upgrade.outage import Outage
from ansible_collections.gpunode.stack.plugins.plugin_utils._components.device_plugin import manifests
from ansible_collections.gpunode.stack.plugins.plugin_utils._components.toolkit_config import access_plan
from ansible_collections.gpunode.stack.plugins.plugin_utils._components.toolkit_config.access_choice import (
    Asked,
    Parts,
    choose,
)
from tests.support.local_node import LocalNode, keeps_lines, samples

RECENT = {
    "runtime": "containerd",
    "runtime_version": "2.1.9",
    "has_cdi": True,
    "toolkit": "1.20.0",
    "plugin": "0.20.0",
    "kubelet": "1.34.3",
}
CDI = Access(False, False, False, "cdi-cri")
MOUNTS = Access(False, True, False, "volume-mounts")
CONFIG = """\
# Set by the platform team.
#accept-nvidia-visible-devices-as-volume-mounts = false
disable-require = false

[nvidia-container-runtime.modes.cdi]
annotation-prefixes = ["cdi.k8s.io/"]
"""
TOO_OLD_FOR_CDI = [
    ({"runtime_version": "1.6.20", "has_cdi": False}, "containerd 1.6.20"),
    ({"runtime_version": "1.7.15"}, "only from 1.7.16"),
    ({"runtime_version": "1.7.24", "has_cdi": False}, "CDI is off"),
    ({"runtime": "crio", "runtime_version": "1.27.4"}, "crio 1.27.4"),
    ({"runtime": "crio", "runtime_version": "1.29.1"}, "only from 1.30"),
    ({"toolkit": "1.17.8"}, "toolkit 1.17.8"),
    ({"toolkit": "1.17"}, "toolkit 1.17"),
    ({"kubelet": "1.28.9"}, "kubelet 1.28.9"),
    ({"plugin": "0.14.5"}, "plugin 0.14.5"),
]


def parts(**changed):
    return Parts(**{**RECENT, **changed})


@pytest.mark.parametrize(
    "changed",
    [
        {},
        {"runtime_version": "1.7.16"},
        {"runtime": "crio", "runtime_version": "1.30.0", "has_cdi": None},
        {"toolkit": "1.17.8", "plugin": "0.17.4"},
        {"toolkit": "1"},
        {"plugin": "", "kubelet": ""},
        {"has_handler": False},
    ],
)
def test_a_new_node_gets_cdi_where_its_versions_allow_it(changed):
    assert choose(Access(), Asked(), parts(**changed)) == CDI


@pytest.mark.parametrize(("changed", "named"), TOO_OLD_FOR_CDI)
def test_elsewhere_it_gets_mounts_and_cdi_is_refused(changed, named):
    assert choose(Access(), Asked(), parts(**changed)) == MOUNTS
    for seen, asked in (
        (Access(), Asked(Mode.CDI)),
        (Access(), Asked(plugin_env={"DEVICE_LIST_STRATEGY": "cdi-cri"})),
        (CDI, Asked()),  # as when an upgrade asks for an older toolkit
    ):
        with pytest.raises(GpuNodeError, match=named):
            choose(seen, asked, parts(**changed))


def test_the_plugins_own_flags_lift_the_limits_that_they_remove():
    env = {"CDI_DISABLE_HOOKS": "all", "CDI_FEATURE_FLAGS": "no-additional-gids-for-device-nodes"}
    assert choose(Access(), Asked(plugin_env=env), parts(toolkit="1.17.8", runtime_version="1.7.2")) == CDI


def test_a_node_with_neither_way_is_refused():
    with pytest.raises(GpuNodeError, match=r"cdi: toolkit 1.17.8.*mounts: .*handler"):
        choose(Access(), Asked(), parts(toolkit="1.17.8", has_handler=False))


@pytest.mark.parametrize(
    ("seen", "asked", "mode"),
    [
        (MOUNTS, Asked(), Mode.MOUNTS),
        (MOUNTS, Asked(Mode.CDI), Mode.CDI),
        (CDI, Asked(Mode.OPEN), Mode.OPEN),
        (Access(), Asked(plugin_is_ours=False), Mode.OPEN),
        (Access(), Asked(Mode.CDI, plugin_is_ours=False), Mode.CDI),
        (Access(), Asked(plugin_env={"DEVICE_LIST_STRATEGY": "envvar"}), Mode.OPEN),
        (Access(), Asked(plugin_env={"DEVICE_LIST_STRATEGY": "envvar,volume-mounts"}), Mode.MOUNTS),
        (Access(), Asked(toolkit_settings={access.ENVVAR_KEY: True}), Mode.OPEN),
        (Access(), Asked(toolkit_settings={access.ENVVAR_KEY: False, access.MOUNTS_KEY: True}), Mode.MOUNTS),
    ],
)
def test_what_the_operator_has_set_for_either_half_decides(seen, asked, mode):
    assert choose(seen, asked, parts()).mode is mode


@pytest.mark.parametrize(
    ("asked", "named"),
    [
        (Asked(Mode.CDI, plugin_env={"DEVICE_LIST_STRATEGY": "envvar"}), "device-list-strategy is envvar"),
        (Asked(Mode.MOUNTS, toolkit_settings={access.MOUNTS_KEY: False}), "container_toolkit_settings"),
        (Asked(Mode.OPEN, toolkit_settings={access.ENVVAR_KEY: False}), "container_toolkit_settings"),
    ],
)
def test_halves_that_disagree_are_refused(asked, named):
    with pytest.raises(GpuNodeError, match=named):
        choose(Access(), asked, parts())


class Machine(LocalNode):
    plugin = None
    has_gpu_pods = is_staged = has_dra = False

    def survey(self):
        self.calls.append("survey")
        plugin = self.plugin and asdict(self.plugin)
        found = {"plugin": plugin, "has_gpu_pods": self.has_gpu_pods, "parts": RECENT}
        return {**found, "is_staged": self.is_staged, "has_dra": self.has_dra}

    @property
    def site(self):
        self.calls.clear()
        return access_plan.Site(self, self.survey, access.observe(), {"toolkit": "1.20.0"})

    def bootstrap(self, mode=None):
        plan = access_plan.for_bootstrap(self.site, Asked(mode))
        plan.apply()
        return plan


@pytest.fixture
def node(tmp_path, monkeypatch):
    machine = Machine(tmp_path)
    monkeypatch.setattr(access, "TOOLKIT_CONFIG", machine.write(CONFIG))
    monkeypatch.setattr(access, "STRATEGY_FILE", tmp_path / "device-list-strategy")
    monkeypatch.setattr(access_plan, "STATE_DIR", str(tmp_path / "state"))
    return machine


CONFIGS = {
    "ours": CONFIG.encode(),
    "windows": b"\xef\xbb\xbf" + CONFIG.replace("\n", "\r\n").encode(),
    "spelt out": b'"accept-nvidia-visible-devices-envvar-when-unprivileged"=true # why\n',
    "dotted": b'nvidia-container-runtime.modes.cdi.annotation-prefixes = [\n  "a/",\n]\n',
    **{path.name: path.read_bytes() for path in samples("toolkit")},
}


@pytest.mark.parametrize("config", CONFIGS.values(), ids=CONFIGS)
@pytest.mark.parametrize(("mode", "expected"), [(None, CDI), (Mode.MOUNTS, MOUNTS)])
def test_both_halves_are_set_once_and_removal_gives_the_file_back(node, config, mode, expected):
    node.write(config)
    before = node.files()
    node.bootstrap(mode)

    text = node.config.read_text(encoding="utf-8-sig")
    settings = tomllib.loads(text)
    assert settings["accept-nvidia-visible-devices-envvar-when-unprivileged"] is False
    assert settings["accept-nvidia-visible-devices-as-volume-mounts"] is (mode is Mode.MOUNTS)
    assert settings["nvidia-container-runtime"]["modes"]["cdi"]["annotation-prefixes"] == []
    assert access.observe() == expected
    assert (node.bootstrap(mode).steps, node.calls) == ((), [])

    access_plan.for_removal(node).apply()
    assert node.files() == before


def test_opening_a_node_again_leaves_nothing_of_ours(node):
    before = node.files()
    node.bootstrap()
    assert keeps_lines(CONFIG, node.config.read_text(), ["annotation-prefixes"])
    node.bootstrap(Mode.OPEN)
    assert node.files() == before


@pytest.mark.parametrize(
    ("plugin", "has_gpu_pods"),
    [(RunningPlugin("envvar", True), False), (None, True), (RunningPlugin("", False), False)],
)
def test_bootstrap_leaves_a_serving_node_open_and_says_so(node, plugin, has_gpu_pods):
    node.plugin, node.has_gpu_pods, before = plugin, has_gpu_pods, node.files()
    (warning,) = node.bootstrap().warnings
    assert "stays open" in warning and "gpunode.stack.upgrade" in warning
    assert node.files() == before


@pytest.mark.parametrize("mode", [Mode.MOUNTS, Mode.OPEN])
def test_bootstrap_changes_no_other_mode_under_a_plugin(node, mode):
    node.bootstrap()
    node.plugin = RunningPlugin("cdi-cri", True)
    assert node.bootstrap(mode).warnings
    assert access.observe() == CDI


def test_a_config_that_was_put_back_is_closed_again_under_running_pods(node):
    node.bootstrap()
    node.write(CONFIG)
    node.plugin, node.has_gpu_pods = RunningPlugin("cdi-cri", True), True
    node.bootstrap()
    assert access.observe() == CDI


@pytest.mark.parametrize("plugin", [RunningPlugin("envvar", False), None])
def test_upgrade_leaves_a_node_open_whose_plugin_would_not_follow(node, plugin):
    node.plugin = plugin
    plan = access_plan.for_upgrade(node.site, Asked())
    assert plan.facts["change"] == {}
    assert "Run gpunode.stack.bootstrap" in plan.warnings[0]


def drafted(node):
    node.plugin = RunningPlugin("envvar", True)
    return json.loads(json.dumps(access_plan.for_upgrade(node.site, Asked()).facts["change"]))


def test_upgrade_closes_a_node_under_a_drain_and_can_go_back(node):
    before, change = node.files(), drafted(node)
    assert node.files() == before
    assert access_change.ends(change) == ("open", "cdi")
    end = End("6.1", {}, None)
    journal = Journal({"always_reboot": False}, end, end, [], access=change, phase=SWITCHING)
    assert needs.need(journal, {}).outage == Outage.DRAIN

    access_change.apply(journal)
    node.write(node.config.read_text().replace("# Set by the platform team.\n", ""))  # as its package does
    access_change.apply(journal)
    assert (access.observe(), access_change.ends(change)) == (CDI, None)
    assert Path(access_plan.STATE_DIR, "runtime").stat().st_mode & 0o077 == 0, "copies of configs are kept there"
    assert needs.need(journal, {}).outage == Outage.NONE

    journal.phase = REVERTING
    assert needs.need(journal, {}).outage == Outage.DRAIN
    access_change.apply(journal)
    assert node.files() == before


def test_an_edit_made_since_the_plan_stops_the_upgrade_before_its_drain(node):
    change = drafted(node)
    node.write(CONFIG + "# mine\n")
    with pytest.raises(GpuNodeError, match="changed after it was read"):
        access_change.ends(change)


def test_only_pods_that_are_still_there_count_as_allocations(tmp_path, monkeypatch):
    entries = [{"PodUID": "a", "ResourceName": "nvidia.com/gpu"}, {"PodUID": "b", "ResourceName": "rdma/hca"}]
    entries = [{**entry, "ContainerName": "main", "DeviceIDs": {"-1": ["GPU-a"]}} for entry in entries]
    checkpoint = tmp_path / "checkpoint"
    checkpoint.write_text(json.dumps({"Data": {"PodDeviceEntries": entries}, "Checksum": 1}))
    monkeypatch.setattr(access, "CHECKPOINT", checkpoint)
    (tmp_path / "pods/b").mkdir(parents=True)
    assert not allocations.are_stored(tmp_path)
    (tmp_path / "pods/a").mkdir()
    assert allocations.are_stored(tmp_path)


@pytest.mark.parametrize(
    ("seen", "strategy", "options", "status", "cause"),
    [
        (CDI, "cdi-cri", {}, "ok", ""),
        (MOUNTS, "volume-mounts", {"has_cdi": False}, "ok", ""),
        (CDI, "", {}, "ok", ""),
        (Access(), "envvar", {}, "warn", "is open"),
        (Access(), "cdi-cri", {}, "warn", "is open"),
        (CDI, "envvar", {}, "fail", "ignores"),
        (MOUNTS, "envvar", {}, "fail", "ignores"),
        (Access(), "volume-mounts", {}, "fail", "ignores"),
        (CDI, "cdi-cri", {"has_cdi": False}, "fail", "CDI is off"),
        (CDI, "cdi-cri", {"lacks_spec": True}, "fail", "spec is gone"),
    ],
)
def test_validation_names_an_open_node_and_halves_that_disagree(seen, strategy, options, status, cause):
    finding = judge_access(seen, strategy, **{"has_cdi": True, **options})
    assert finding.status == status and cause in finding.cause


@pytest.mark.parametrize(("on_node", "expected"), [(None, "envvar"), ("cdi-cri\n", "cdi-cri"), ("$(id)", "$(id)")])
def test_the_plugins_pod_takes_the_strategy_of_its_node(tmp_path, on_node, expected):
    program, file = tmp_path / "nvidia-device-plugin", tmp_path / "strategy"
    program.write_text('#!/bin/sh\necho "$DEVICE_LIST_STRATEGY|$1"\n')
    program.chmod(0o755)
    if on_node:
        file.write_text(on_node)
    pod = manifests.daemon_set(manifests.Plugin("default", "kube-system", manifests.PLUGIN_IMAGE, "nvidia"))
    (container,) = pod["spec"]["template"]["spec"]["containers"]
    argv = [word.replace("$$", "$") for word in container["command"]]  # as the kubelet reads it
    env = {"PATH": f"{tmp_path}:/usr/bin:/bin", access.MARKER: str(file), "DEVICE_LIST_STRATEGY": "envvar"}
    assert subprocess.check_output([*argv, "--a=b c"], env=env, text=True) == f"{expected}|--a=b c\n"


@pytest.mark.parametrize("reason", ["is_staged", "has_dra"])
def test_an_upgrade_closes_a_node_whose_plugin_a_killed_run_has_paused_or_that_has_dra(node, reason):
    setattr(node, reason, True)
    assert access_change.ends(access_plan.for_upgrade(node.site, Asked()).facts["change"]) == ("open", "cdi")


def test_upgrade_drains_no_node_whose_external_plugin_would_be_ignored(node):
    node.plugin, asked = RunningPlugin("envvar", False), Asked(Mode.CDI, plugin_is_ours=False)
    with pytest.raises(GpuNodeError, match="device-list-strategy cdi-cri"):
        access_plan.for_upgrade(node.site, asked)
    node.plugin = RunningPlugin("cdi-cri", False)
    assert access_plan.for_upgrade(node.site, asked).facts["change"]


@pytest.mark.parametrize(("version", "mode"), [("1.7.27", Mode.MOUNTS), ("2.1.4", Mode.CDI)])
def test_a_containerd_that_cannot_be_asked_has_cdi_only_if_that_is_its_default(version, mode):
    assert choose(Access(), Asked(), parts(runtime_version=version, has_cdi=None)).mode is mode


def test_only_containers_that_the_toolkit_will_distrust_stand_in_the_way(tmp_path, monkeypatch):
    found = [Process(pid, name) for pid, name in enumerate(("trainer", "exporter"), 1)]
    for process, bounding in zip(found, ("00000000a80425fb", "00000000a82425fb"), strict=True):
        (tmp_path / str(process.pid)).mkdir()
        (tmp_path / f"{process.pid}/status").write_text(f"CapEff:\t0000000000000000\nCapBnd:\t{bounding}\n")
    monkeypatch.setattr(processes, "PROC", tmp_path)
    monkeypatch.setattr(Process, "shares_our_root", lambda _: True)
    monkeypatch.setattr(processes, "running", lambda: found)
    monkeypatch.setattr(gpu_users, "confined_containers", lambda: found)
    assert access.dependents() == found[:1]
