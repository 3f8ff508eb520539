import io
import json
import subprocess
import sys
import zipfile
from dataclasses import replace
from functools import partial
from itertools import combinations
from pathlib import Path

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._agent import (
    health,
    installation,
    settings,
    survival,
    survival_limits,
    units,
)
from ansible_collections.gpunode.stack.plugins.module_utils._agent.installation import Observed
from ansible_collections.gpunode.stack.plugins.module_utils._agent.reports import Report
from ansible_collections.gpunode.stack.plugins.module_utils._agent.settings import Settings
from ansible_collections.gpunode.stack.plugins.module_utils._agent.survival_limits import Circumstances
from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.module_utils._base.findings import Finding
from ansible_collections.gpunode.stack.plugins.module_utils._components import table

CONTENT = units.PROGRAM.content()
KUBELET = {"kubelet.service": {"LoadState": "loaded", "MainPID": "7"}}
TIMER = {units.TIMER: {"LoadState": "loaded", "ActiveState": "active", "Description": "Check the GPUs every 300 s"}}
CONTAINMENT = {name: {"ActiveState": "active"} for name in (units.CONTAINMENT, units.METRICS)}
FAILED = Report([Finding("fail", "", "broken", "", "driver.loaded")], policy="quarantine")


def installed(wanted, **changes):
    links = frozenset(link for link, needed in units.links(wanted).items() if needed)
    running = {**KUBELET, **TIMER, **CONTAINMENT}
    seen = Observed(CONTENT, True, wanted.as_text(), units.files(wanted), links, units=running)
    return replace(seen, **{"verdict": Report([]), **changes})


def steps(seen, wanted):
    return [step.summary for step in installation.plan(seen, wanted).steps]


def reloads(summaries):
    return any(summary.startswith("reload systemd") for summary in summaries)


def test_an_image_gets_only_files():
    summaries = steps(Observed(), Settings())
    assert {summary.split()[0] for summary in summaries} == {"write", "link"}
    for kubelet in ("kubelet", "k3s", "k3s-agent", "rke2-server", "rke2-agent"):
        assert f"link /etc/systemd/system/{kubelet}.service.wants/gpunode-gate.service" in summaries


def test_a_second_run_has_nothing_to_do():
    assert steps(installed(Settings()), Settings()) == steps(Observed(), None) == []


def test_systemd_is_reloaded_only_where_this_boot_needs_it():
    serving = steps(Observed(units=KUBELET), Settings())
    assert "leave the gate open until the next boot" in serving
    assert not reloads(serving)
    assert not reloads(steps(installed(Settings()), Settings(gate_policy="block_kubelet", gate_timeout=60)))
    assert reloads(steps(installed(Settings()), Settings(watch_interval=30)))
    assert reloads(steps(Observed(units={"kubelet.service": {"LoadState": "loaded", "MainPID": "0"}}), Settings()))


def test_no_reload_costs_a_container_its_gpu(machine, monkeypatch):
    monkeypatch.setattr(installation.exposure, "exposed", lambda: ["a container"])
    plan = installation.plan(installed(Settings()), Settings(watch_interval=30))
    plan.steps[-1].apply()
    assert (machine, "from the next boot" in plan.facts["remaining"]) == ([], True)


@pytest.mark.parametrize(
    ("wanted", "lifts"),
    [
        (None, True),
        (Settings(gate=False), True),
        (Settings(gate_policy="warn"), True),
        (Settings(gate_timeout=60), False),
    ],
)
def test_a_quarantine_ends_with_the_setting_that_made_it(wanted, lifts):
    summaries = steps(installed(Settings(), verdict=FAILED, blocked=True), wanted)
    assert (
        "let the kubelet and GPU work past the gate" in summaries,
        any("on the Node" in line for line in summaries),
    ) == (lifts, lifts)


def test_containment_starts_at_once_and_ends_with_the_watch():
    assert steps(Observed(units=KUBELET), Settings())[-1] == f"start {units.CONTAINMENT}"
    ending = [f"stop {units.CONTAINMENT}", "lift any cordon of the watch", f"remove {health.PATH}"]
    sick = installed(Settings(), has_troubles=True)
    for wanted in (None, Settings(watch=False)):
        assert [summary for summary in steps(sick, wanted) if summary in ending] == ending
    assert ending[1] not in [step.summary for step in installation.plan(sick, None, keep_cordon=True).steps]


@pytest.mark.parametrize(
    "wanted", [None, Settings(watch=False), Settings(metrics_file=""), Settings(gpu_metrics=False)]
)
def test_the_sampler_ends_before_its_file_goes(wanted):
    assert f"start {units.METRICS}" in steps(Observed(units=KUBELET), Settings())
    file = Settings().gpu_metrics_file
    summaries = steps(installed(Settings(), metrics=(file,)), wanted)
    assert (summaries[0], f"remove {file}" in summaries) == (f"stop {units.METRICS}", True)
    assert not any(summary.startswith("start") for summary in summaries)


def test_removal_takes_away_all_that_installing_wrote():
    wanted = Settings(gate_policy="block_kubelet", survive_reset=True)
    written = {summary.split()[1] for summary in steps(Observed(), wanted)}
    removal = steps(installed(wanted, metrics=(Path("/m.prom"),)), None)
    assert {summary.split()[1] for summary in removal if summary.startswith("remove")} == written | {"/m.prom"}


@pytest.mark.parametrize(
    "options",
    [
        *({"gate_timeout": 0}, {"watch_interval": None}, {"metrics_file": "gpu.prom"}, {"metrics_file": "/etc/passwd"}),
        *({"metrics_listen": text} for text in ("19400", ":0", ":65536", "gpu1:80", "1.2.3:80", "::1:80", ":80\n")),
    ],
)
def test_bad_settings_are_refused(options):
    with pytest.raises(GpuNodeError, match=next(iter(options))):
        Settings(**options)


@pytest.mark.parametrize("text", ["", "{", "[]", '{"format": 2}', '{"format": 1, "gate_policy": "other"}'])
def test_a_damaged_file_leaves_the_boot_its_gate(text, tmp_path, monkeypatch):
    monkeypatch.setattr(settings, "PATH", tmp_path / "agent.json")
    settings.PATH.write_text(text)
    assert settings.read() == Settings()
    settings.PATH.write_bytes(b'\xef\xbb\xbf{"format": 1,\r\n"gate_timeout": 77, "of_a_later_release": 1}')
    assert settings.read().gate_timeout == 77


@pytest.mark.parametrize(
    ("seen", "options", "reason"),
    [
        ({}, {"gate": False}, "the gate is off"),
        ({}, {"static_plugin": False}, "not a static pod"),
        ({"embedded": "k3s"}, {}, "k3s reaches its API server through a proxy"),
        ({"loopback": "localhost"}, {}, "through localhost"),
        ({"kubelet_unit": None}, {}, "a cgroup of its own"),
        ({"has_own_filter": True}, {}, "IPAddressAllow"),
        ({"can_filter": False}, {}, "CONFIG_CGROUP_BPF"),
    ],
)
def test_survival_is_refused_with_the_reason(seen, options, reason):
    possible = {"gate": True, "static_plugin": True}
    decide = partial(survival_limits.decide, look=lambda: Circumstances(**seen), **{**possible, **options})
    assert survival_limits.decide(True, Circumstances, **possible) == (True, "")
    with pytest.raises(GpuNodeError, match=reason):
        decide(True)
    survives, limit = decide(None)
    assert (survives, reason in limit) == (False, True)
    assert decide(False) == (False, "")


def test_loopback_addresses():
    hosts = ("127.0.0.1", "127.0.1.1", "::1", "localhost", "0.0.0.0", "192.0.2.1")
    assert list(map(survival_limits.is_loopback, hosts)) == [True] * 5 + [False]


def test_the_hold_lasts_until_each_allocated_resource_is_back():
    entries = [{"ResourceName": name} for name in ("nvidia.com/mig-1g.10gb", "nvidia.com/gpu", "example.com/nic")]
    allocated = survival.allocated_resources(json.dumps({"Data": {"PodDeviceEntries": entries}}))
    assert not survival.is_registered(["nvidia.com/gpu"], allocated)
    assert survival.is_registered(["nvidia.com/gpu", "nvidia.com/mig-1g.10gb"], allocated)
    assert not survival.is_registered([], [])


@pytest.mark.parametrize(
    ("command", "unwanted"),
    [
        ("gate", "gpunode._gpu.telemetry gpunode._agent.sampling gpunode._agent.exporter"),
        ("gate", "ssl http.client hashlib gpunode._packages gpunode._gpu.next_boot gpunode._runtimes.cri"),
        ("publisher", "gpunode._components.table gpunode._components.machine"),
        ("clearing", "gpunode._components"),
        ("containment", "ssl ctypes gpunode._components"),
    ],
)
def test_what_runs_at_boot_does_not_import_what_it_does_not_need(command, unwanted, tmp_path):
    (tmp_path / "gpunode").write_bytes(CONTENT)
    code = f"import sys; sys.path[:0] = sys.argv[1:]; from gpunode._agent import cli, {command}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-I", "-S", "-c", code, tmp_path / "gpunode"], text=True).split()
    assert set(loaded) & set(unwanted.split()) == set()


def test_no_boot_unit_waits_for_that_of_a_later_row():
    found = [row.boot_unit for row in table.ROWS if row.boot_unit]
    assert len(found) > 1
    for earlier, later in combinations(found, 2):
        assert later.name not in earlier.after.split()
        assert earlier.name not in later.before.split()


def rewritten(change):
    packed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(CONTENT)) as old, zipfile.ZipFile(packed, "w") as new:
        new.comment = old.comment
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return CONTENT[: CONTENT.index(b"PK")] + packed.getvalue()


@pytest.mark.parametrize(
    "change",
    [
        lambda name, data: b"raise SystemExit(9)" if name.endswith(".py") else data,
        lambda name, data: b"\0\0" + data[2:] if name.endswith(".pyc") else data,
    ],
    ids=["from its byte code", "from its sources on another Python"],
)
def test_the_program_runs_alone(change, tmp_path):
    path, content = tmp_path / "gpunode", rewritten(change)
    path.write_bytes(content)
    assert b"bundle" in subprocess.check_output([sys.executable, "-I", "-S", path, "--help"])
    late = f"import sys; sys.path.insert(0, {str(path)!r}); from gpunode._agent import bundle, clearing, publisher"
    subprocess.run([sys.executable, "-I", "-S", "-c", late], check=True)
    assert not units.PROGRAM.is_current(content)
    assert units.PROGRAM.is_current(rewritten(lambda _, data: data))
    assert not units.PROGRAM.is_current(CONTENT[:-100])
