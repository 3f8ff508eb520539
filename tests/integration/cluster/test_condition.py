"""GPUHealthy and the metrics after node_check: both of its halves, a real API server, and a kubelet's certificate."""

import importlib
import json
from dataclasses import replace
from types import SimpleNamespace

import pytest
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator

from ansible_collections.gpunode.stack.plugins.action.node_check import ActionModule
from ansible_collections.gpunode.stack.plugins.module_utils._agent import (
    examination,
    publisher,
    reports,
    settings,
    watch,
)
from ansible_collections.gpunode.stack.plugins.module_utils._agent.examination import Examination
from ansible_collections.gpunode.stack.plugins.module_utils._agent.settings import Settings
from ansible_collections.gpunode.stack.plugins.module_utils._base import findings
from ansible_collections.gpunode.stack.plugins.module_utils._base.findings import Check
from ansible_collections.gpunode.stack.plugins.module_utils._components import table
from ansible_collections.gpunode.stack.plugins.module_utils._components.devices import compute_check
from ansible_collections.gpunode.stack.plugins.module_utils._host import record, systemd
from ansible_collections.gpunode.stack.plugins.module_utils._kubelet import kubelet
from ansible_collections.gpunode.stack.plugins.module_utils._runtimes import detection
from ansible_collections.gpunode.stack.plugins.module_utils._stack import inventory
from ansible_collections.gpunode.stack.plugins.plugin_utils._kube.api import MERGE_PATCH
from tests.support import agent_state
from tests.support.ansible_runs import ROOT
from tests.support.kubelets import Kubelets, path_of

READY = {"type": "Ready", "status": "True"}


class Machine:
    """It has two GPUs. `broken` are the host checks that fail."""

    def __init__(self, plane, kubeconfig, metrics):
        self.plane, self.kubeconfig, self.metrics = plane, kubeconfig, metrics
        self.broken, self.calls, self.probe_fails = set(), [], False

    def checks(self):
        def gpus(node):
            return self._judge((node.expected.gpu_count or 0) > 2)

        def plugin(node):
            node.offered = {"nvidia.com/gpu": ["GPU-0", "GPU-1"]}
            return self._judge("plugin" in self.broken) if node.expected.device_plugin else findings.skipped("later")

        def pods(node):
            return self._judge("pods" in self.broken and node.expected.fail_on_broken_pods)

        return (
            Check("gpu.present", gpus),
            Check("driver.loaded", lambda _: self._judge("driver" in self.broken)),
            Check("plugin.registered", plugin, ("driver.loaded",)),
            Check("pods.devices", pods),
        )

    def compute(self, _, suspects):
        return self._judge("compute" in self.broken)

    @staticmethod
    def _judge(is_broken):
        return findings.fail("seen", cause="it is broken", fix="Mend it.") if is_broken else findings.ok("fine")

    def validate(self, check_mode=False, **options):
        action = ActionModule.__new__(ActionModule)
        action._task, action.on_node, self.calls = SimpleNamespace(check_mode=check_mode), self._call, []
        action.task_vars = {}
        given = {"kubeconfig": self.kubeconfig, "timeout": 1, **options}
        return action.make_plan(ArgumentSpecValidator(action.argument_spec).validate(given).validated_parameters)

    def _call(self, name, **arguments):
        self.calls.append(name)
        module, replies = importlib.import_module(f"ansible_collections.gpunode.stack.plugins.modules.{name}"), []

        def run(spec, make_plan):
            checked = ArgumentSpecValidator(spec).validate(arguments)
            assert not checked.error_messages
            replies.append(make_plan(checked.validated_parameters, None).result())

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(module, "run_reader", run)
            module.main()
        assert not replies[0]["changed"]
        return json.loads(json.dumps(replies[0]))

    def watch(self):
        watch.run(settings.read())
        assert publisher.run(settings.read())

    @property
    def says(self):
        """The condition's reason, once the metrics are seen to agree."""
        found = {each["type"]: each for each in self.plane.node("gpu1")["status"]["conditions"]}.get("GPUHealthy")
        assert self.metrics.exists() == bool(found)
        if found:
            assert f"gpunode_healthy {int(found['status'] == 'True')}\n" in self.metrics.read_text()
        return found and found["reason"]


@pytest.fixture
def machine(plane, kubeconfig, tmp_path, monkeypatch):
    agent_state.in_scratch(tmp_path, monkeypatch)
    agent_state.join(plane, "gpu1", tmp_path, monkeypatch)
    machine, start = Machine(plane, kubeconfig, tmp_path / "gpunode.prom"), Kubelets._start
    settings.PATH.parent.mkdir(parents=True)
    settings.PATH.write_text(Settings(metrics_file=str(machine.metrics)).as_text())
    identity = kubelet.identity(kubelet.Kubelet(running=True, joined=True, node_name="gpu1"))
    described = {"identity": identity, "joined": True, "record": {"runtime_handler": ""}, "runtime": "containerd"}

    def start_or_fail(self, pod):
        if not machine.probe_fails:
            return start(self, pod)
        return plane.api.text(
            "PATCH", f"{path_of(pod)}/status", {"status": {"phase": "Failed"}}, content_type=MERGE_PATCH
        )

    monkeypatch.setattr(Kubelets, "_start", start_or_fail)
    monkeypatch.setattr(table, "CHECKS", machine.checks())
    monkeypatch.setattr(compute_check, "CHECK", replace(compute_check.CHECK, needs=()))
    monkeypatch.setattr(compute_check, "gpus_compute", machine.compute)
    monkeypatch.setattr(inventory, "describe", lambda _: described)
    monkeypatch.setattr(inventory, "versions", lambda _: {})
    monkeypatch.setattr(systemd, "is_booted", lambda: True)
    monkeypatch.setattr(record, "read", lambda: {"gpu_count": 2})
    monkeypatch.setattr(detection, "observe", lambda: "containerd")
    monkeypatch.setattr(
        examination, "examine", lambda checks, node, *_, **__: Examination(findings.run(checks, node()))
    )
    return machine


def test_it_follows_the_host_checks_in_the_one_call_and_not_in_check_mode(machine):
    machine.validate(check_mode=True)
    assert (machine.says, reports.DIRECTORY.exists()) == (None, False)
    for broken, reason in (((), "ChecksPassed"), (["driver"], "DriverLoadedFailed"), ((), "ChecksPassed")):
        machine.broken = set(broken)
        assert not machine.validate(probe=False).warnings
        assert (machine.says, machine.calls) == (reason, ["node_check"])
    assert not machine.plane.cordoned()


def test_a_failed_probe_stands_until_one_passes(machine):
    machine.probe_fails = True
    assert not machine.validate().facts["fit"]
    assert machine.says == "ClusterProbeFailed"
    machine.watch()
    assert machine.says == "ClusterProbeFailed"
    assert "stays False" in machine.validate(probe=False).warnings[0]
    assert not machine.validate(probe=False, failed_probe="repeat").facts["fit"]
    assert machine.says == "ClusterProbeFailed"

    machine.probe_fails = False
    assert machine.validate(probe=False, failed_probe="repeat").facts["fit"]
    assert machine.says == "ChecksPassed"


@pytest.mark.parametrize("way_out", ["after_failure", "never"])
def test_a_wrong_result_outlasts_the_watch(machine, way_out):
    machine.broken = {"compute"}
    assert machine.validate(probe=False, compute="after_failure").facts["fit"]
    assert not machine.validate(probe=False).facts["fit"]
    machine.watch()
    assert machine.says == "GpuComputeFailed"
    assert not machine.validate(probe=False, compute="after_failure").facts["fit"]

    machine.broken = {"compute"} if way_out == "never" else set()
    assert machine.validate(probe=False, compute=way_out).facts["fit"]
    assert machine.says == "ChecksPassed"


def test_who_turns_the_probe_off_is_rid_of_its_failure(machine):
    machine.probe_fails = True
    machine.validate()
    machine.validate(probe=False, failed_probe="forget")
    assert machine.says == "ChecksPassed"


@pytest.mark.parametrize(
    ("bad", "good", "reason"),
    [
        ({"allocatable": {"nvidia.com/gpu": "1"}}, {"allocatable": {"nvidia.com/gpu": "1k"}}, "ClusterAllocatable"),
        ({"conditions": [{**READY, "status": "False"}]}, {"conditions": [READY]}, "ClusterReady"),
    ],
)
def test_the_watch_sees_the_end_of_what_passes_by_itself(machine, bad, good, reason):
    machine.plane.patch_node("gpu1", status=bad)
    machine.validate(probe=False)
    machine.watch()
    assert machine.says == f"{reason}Failed"
    machine.plane.patch_node("gpu1", status=good)
    machine.watch()
    assert machine.says == "ChecksPassed"


@pytest.mark.parametrize(
    ("broken", "options", "reason"),
    [("pods", {"fail_on_broken_pods": True}, "PodsDevicesFailed"), ("", {"gpu_count": 3}, "GpuPresentFailed")],
)
def test_the_watch_holds_the_node_to_what_the_validation_did(machine, broken, options, reason):
    machine.broken = {broken}
    machine.validate(probe=False, **options)
    assert machine.says == reason
    machine.watch()
    assert machine.says == reason


def test_a_check_that_does_not_look_for_the_plugin_does_not_call_it_back(machine):
    machine.broken = {"plugin"}
    machine.watch()
    machine.validate(device_plugin=False)
    assert machine.says == "PluginRegisteredFailed"


def test_the_callers_own_credentials_say_nothing_about_the_node(machine, tmp_path):
    cluster, path = machine.plane.cluster, tmp_path / "nobody"
    path.write_text(cluster.credentials("nobody", "nobodies", f"https://127.0.0.1:{cluster.port}"))
    assert not machine.validate(kubeconfig=str(path)).facts["fit"]
    assert machine.says == "ChecksPassed"


def test_a_node_that_cannot_publish_says_so_and_keeps_its_verdict(machine):
    cluster = machine.plane.cluster
    stranger = cluster.credentials("system:node:other", "system:nodes", f"https://127.0.0.1:{cluster.port}")
    kubelet.kubeconfig().write_text(stranger)
    plan = machine.validate(probe=False)
    assert plan.facts["fit"]
    assert "could not set GPUHealthy" in plan.warnings[0]
    assert "gpunode_healthy 1" in machine.metrics.read_text()


@pytest.mark.parametrize("wanted", [None, Settings(gate=False, watch=False)], ids=["no agent", "turned off"])
def test_a_node_that_nothing_would_keep_current_gets_no_condition(machine, wanted):
    settings.PATH.unlink()
    if wanted:
        settings.PATH.write_text(wanted.as_text())
    assert machine.validate(probe=False).facts["fit"]
    assert machine.says is None


def test_a_node_with_the_agent_of_0_3_follows_too_in_files_that_it_can_read(machine):
    released = json.loads((ROOT / "tests/unit/formats/1/agent.json").read_text())
    settings.PATH.write_text(json.dumps({**released, "watch": True, "metrics_file": str(machine.metrics)}))
    machine.broken = {"driver"}
    machine.validate(probe=False)
    assert machine.says == "DriverLoadedFailed"
    stored = json.loads(reports.WATCH.read_text())
    assert {"findings", "time", "seconds", "policy"} <= set(stored)
    assert {key for finding in stored["findings"] for key in finding} == {"status", "evidence", "cause", "fix", "id"}
