"""The GPUs' labels and the startup taint: a real API server with NodeRestriction, and a kubelet's certificate."""

from contextlib import ExitStack
from dataclasses import replace

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._agent import publisher, reports, settings, untainting
from ansible_collections.gpunode.stack.plugins.module_utils._agent.reports import Report
from ansible_collections.gpunode.stack.plugins.module_utils._agent.row import Agent
from ansible_collections.gpunode.stack.plugins.module_utils._base import findings, records
from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.module_utils._base.plan import Plan
from ansible_collections.gpunode.stack.plugins.module_utils._components import table
from ansible_collections.gpunode.stack.plugins.module_utils._components.departure import Departure
from ansible_collections.gpunode.stack.plugins.module_utils._components.labels import discovery, wish
from ansible_collections.gpunode.stack.plugins.module_utils._gpu import smi, state
from ansible_collections.gpunode.stack.plugins.module_utils._gpu.smi_report import Gpu
from ansible_collections.gpunode.stack.plugins.module_utils._host import processes
from ansible_collections.gpunode.stack.plugins.module_utils._kubelet import kubelet, node_labels, startup_taint
from ansible_collections.gpunode.stack.plugins.module_utils._kubelet.api import RefusedError
from ansible_collections.gpunode.stack.plugins.module_utils._kubelet.own_node import OwnNode
from ansible_collections.gpunode.stack.plugins.plugin_utils._kube.api import MERGE_PATCH, ApiError
from tests.integration.cluster.test_condition import machine  # noqa: F401
from tests.support.ansible_runs import ROOT
from tests.support.control_plane import eventually

PRODUCT, DRIVER, COUNT = (f"nvidia.com/{name}" for name in ("gpu.product", "cuda.driver-version.full", "gpu.count"))
OURS = {"key": startup_taint.KEY, "effect": "NoSchedule"}
THEIRS = {"key": "dedicated", "value": "ml", "effect": "NoSchedule"}


@pytest.fixture
def node(machine, monkeypatch):  # noqa: F811
    """Its checks hear from the driver, unless that is broken."""

    def responds(seen):
        return findings.ok(f"{len(seen.working_gpus)} GPUs")

    machine.gpu = Gpu("0000:01:00.0", "NVIDIA H100 (PCIe)", driver="580.95.05")
    monkeypatch.setattr(table, "CHECKS", (*table.CHECKS, findings.Check("responds", responds, ("driver.loaded",))))
    monkeypatch.setattr(smi, "gpus", lambda: [machine.gpu] * 2)
    monkeypatch.setattr(state, "loaded", lambda: state.Module(machine.gpu.driver, "open"))
    monkeypatch.setattr(discovery, "_capabilities", dict)
    monkeypatch.setattr(processes, "running", list)
    monkeypatch.setattr(kubelet, "observe", lambda: kubelet.Kubelet(running=True, joined=True, node_name="gpu1"))
    offer = {"mig_strategy": "single", "sharing": "none", "replicas": {}, "renames": False}
    wish.PATH.write_text(records.as_text({"offer": offer, "plugin_is_ours": True, "presence": False}))
    return machine


def labels(node):
    found = node.plane.node("gpu1")["metadata"].get("labels", {})
    return {key: value for key, value in found.items() if key.startswith("nvidia.com/")}


def edit(node, **patch):
    node.plane.api.request("PATCH", "/api/v1/nodes/gpu1", patch, content_type=MERGE_PATCH)


def taints(node):
    found = node.plane.node("gpu1")["spec"].get("taints", [])
    return [taint for taint in found if not taint["key"].startswith("node.kubernetes.io/")]


def boot():
    """The gate has passed, and nothing else has looked."""
    reports.store(reports.GATE, Report([replace(findings.ok("fine"), id="driver.loaded")]))
    assert publisher.run(settings.read())


def remove():
    removal = Agent().remove(Departure((), {}, ExitStack()))
    Plan(removal.steps).apply()
    return len(removal.steps)


def test_labels_follow_the_machine_and_leave_those_of_others_alone(node):
    theirs = {COUNT: "2", "nvidia.com/gpu.deploy.operands": "false"}
    edit(node, metadata={"labels": theirs})
    node.validate(check_mode=True)
    assert labels(node) == theirs
    assert not node.validate(probe=False).warnings
    first = labels(node)
    assert (first[PRODUCT], first[DRIVER], node.calls) == ("NVIDIA-H100-PCIe", "580.95.05", ["node_check"])
    assert node_labels.patch(node.plane.node("gpu1"), first) is None

    node.broken = {"driver"}
    node.validate(probe=False)
    assert labels(node) == first, "nothing is known of a driver that does not answer"

    node.broken, node.gpu = set(), replace(node.gpu, driver="595.80")
    wish.PATH.write_text(wish.PATH.read_text().replace("single", "none"))
    edit(node, metadata={"labels": {PRODUCT: "by-hand"}})
    (warning,) = node.validate(probe=False).warnings
    assert f"{PRODUCT} is 'by-hand', not 'NVIDIA-H100-PCIe'" in warning
    assert (labels(node)[DRIVER], labels(node)["nvidia.com/cuda.driver.rev"]) == ("595.80", "")
    assert "nvidia.com/mig.strategy" in first.keys() - labels(node).keys()

    assert (remove(), remove()) == (1, 0)
    assert labels(node) == {**theirs, PRODUCT: "by-hand"}
    assert node_labels.OURS not in node.plane.node("gpu1")["metadata"].get("annotations", {})


def test_labels_come_after_a_boot_and_go_when_they_are_turned_off(node):
    boot()
    assert labels(node)[COUNT] == "2"
    wish.PATH.unlink()
    node.broken = {"driver"}
    node.validate(probe=False)
    assert labels(node) == {}
    boot()
    assert labels(node) == {}


def test_labels_stand_back_for_gfd(node):
    node.validate(probe=False)
    of_gfd = {"nvidia.com/gfd.timestamp": "1700000000", PRODUCT: labels(node)[PRODUCT], DRIVER: "580.95.05"}
    edit(node, metadata={"labels": of_gfd, "annotations": {"nfd.node.kubernetes.io/feature-labels": ",".join(of_gfd)}})
    assert not node.validate(probe=False).warnings
    assert labels(node) == of_gfd
    node.gpu = replace(node.gpu, driver="595.80")
    assert "If GPU Feature Discovery no longer runs" in node.validate(probe=False).warnings[0]
    assert (remove(), labels(node)) == (0, of_gfd)


def test_a_label_that_comes_between_reading_and_patching_is_kept(node):
    own = OwnNode.connect()
    stale = own.get()
    edit(node, metadata={"labels": {PRODUCT: "theirs"}})
    own.change(lambda found: node_labels.patch(found, {PRODUCT: "ours", COUNT: "2"}), stale)
    assert labels(node) == {PRODUCT: "theirs", COUNT: "2"}


def test_the_controller_labels_a_node_that_cannot(node, monkeypatch):
    monkeypatch.setattr(kubelet, "kubeconfig", lambda: None)
    assert not node.validate(probe=False).warnings
    assert labels(node)[PRODUCT] == "NVIDIA-H100-PCIe"


def test_a_validation_lifts_the_taint_only_from_a_fit_node(node, api):
    def says(**options):
        found = node.validate(**{"probe": False, **options}).facts["findings"]
        return next((finding["status"] for finding in found if finding["id"] == "cluster.taint"), None)

    edit(node, spec={"taints": [THEIRS, OURS]})
    assert says(check_mode=True) == says(device_plugin=False) == "skipped"
    node.broken = {"plugin"}
    assert says() == "skipped"
    node.broken, node.probe_fails = set(), True
    assert says(probe=True) == says() == "skipped", "a failed probe stands until one passes"
    assert taints(node) == [THEIRS, OURS]
    node.probe_fails = False
    assert (says(probe=True), says(), taints(node)) == ("ok", None, [THEIRS])
    with pytest.raises(ApiError, match="its own taints"):
        api.request("PATCH", "/api/v1/nodes/gpu1", {"spec": {"taints": None}}, content_type=MERGE_PATCH)


def test_a_taint_that_nobody_may_lift_is_told_of(node):
    edit(node, spec={"taints": [OURS]})
    own = OwnNode.connect()
    with pytest.raises(RefusedError, match="not allowed to modify taints"):
        own.change(startup_taint.lift_patch, own.get())
    boot()
    assert "StartupTaintStays" in str(node.plane.events("gpu1"))
    plan = node.validate(probe=False, kubeconfig=str(kubelet.kubeconfig()))
    assert plan.facts["fit"]
    assert "still keeps pods away" in plan.warnings[0]
    assert taints(node) == [OURS]


@pytest.fixture
def lifter(node):
    """Patches as the examples let a kubelet, but only on trial. Returns the refusal."""

    def attempt(patch):
        try:
            acting = OwnNode.connect()._api.acting_as(startup_taint.LIFTER)
            acting.call("PATCH", "/api/v1/nodes/gpu1?dryRun=All", patch, MERGE_PATCH)
        except RefusedError as error:
            return str(error)
        return ""

    files = [f"--filename={ROOT}/examples/startup-taint-{part}.yml" for part in ("policy", "rbac")]
    node.plane.cluster.kubectl("apply", "--validate=false", *files)
    eventually(lambda: "may only lift" in attempt({}), "the policy and the roles to hold")
    yield attempt
    node.plane.cluster.kubectl("delete", *reversed(files))


def test_a_node_lifts_its_own_taint_once_it_is_fit_and_can_do_no_more(node, lifter):
    edit(node, spec={"taints": [OURS, THEIRS]})
    lifted = startup_taint.lift_patch(node.plane.node("gpu1"))["spec"]
    assert "until the Node is GPUHealthy" in lifter({"spec": lifted})

    reports.store(reports.GATE, Report([replace(findings.ok("fine"), id="driver.loaded")]))
    publisher.announce(settings.read())
    assert lifter({"spec": lifted}) == ""
    for patch in (
        {"spec": {"taints": None}},
        {"spec": {**lifted, "unschedulable": True}},
        {"spec": lifted, "metadata": {"labels": {"a": "b"}}},
        {"spec": lifted, "metadata": {"annotations": {"a": "b"}}},
    ):
        assert "may only lift" in lifter(patch)

    node.broken = {"plugin"}
    with pytest.raises(GpuNodeError, match=r"stays while the node is not fit.*plugin.registered"):
        untainting.lift_if_fit(OwnNode.connect(), settings.read())
    node.watch()
    assert (node.says, taints(node)) == ("PluginRegisteredFailed", [OURS, THEIRS])

    node.broken = set()
    reports.WATCH.unlink()
    boot()
    assert (taints(node), labels(node)[COUNT]) == ([THEIRS], "2")
    assert "StartupTaintLifted" in str(node.plane.events("gpu1"))
