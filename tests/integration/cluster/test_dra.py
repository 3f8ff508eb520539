"""A DRA node against a real API server and scheduler. The kubelets are simulated, and the node's answers scripted."""

import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._agent import holds
from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.module_utils._base.findings import Finding
from ansible_collections.gpunode.stack.plugins.module_utils._formats import grpc
from ansible_collections.gpunode.stack.plugins.module_utils._kubelet import (
    claims,
    dra_plugin,
    slices,
)
from ansible_collections.gpunode.stack.plugins.module_utils._kubelet import kubeconfig as configs
from ansible_collections.gpunode.stack.plugins.module_utils._kubelet.api import Api as NodeApi
from ansible_collections.gpunode.stack.plugins.module_utils._kubelet.own_node import OwnNode
from ansible_collections.gpunode.stack.plugins.plugin_utils._budget import rollout
from ansible_collections.gpunode.stack.plugins.plugin_utils._components.device_plugin import (
    device_plugin,
    dra_pause,
    plugin_modes,
)
from ansible_collections.gpunode.stack.plugins.plugin_utils._components.device_plugin.half import DevicePlugin
from ansible_collections.gpunode.stack.plugins.plugin_utils._components.half import Leaving
from ansible_collections.gpunode.stack.plugins.plugin_utils._kube import nodes, probe
from ansible_collections.gpunode.stack.plugins.plugin_utils._kube.api import MERGE_PATCH, ApiError
from ansible_collections.gpunode.stack.plugins.plugin_utils._kube.names import DRA_LABEL, PLUGIN_LABEL
from ansible_collections.gpunode.stack.plugins.plugin_utils._maintenance import approach
from ansible_collections.gpunode.stack.plugins.plugin_utils._maintenance import roll as rolling
from ansible_collections.gpunode.stack.plugins.plugin_utils._maintenance.heal import Heal, HealResult
from ansible_collections.gpunode.stack.plugins.plugin_utils._maintenance.heal_policy import Policy
from ansible_collections.gpunode.stack.plugins.plugin_utils._maintenance.host import Host
from ansible_collections.gpunode.stack.plugins.plugin_utils._maintenance.upgrade import Upgrade
from ansible_collections.gpunode.stack.plugins.plugin_utils._maintenance.visit import Visit
from ansible_collections.gpunode.stack.plugins.plugin_utils._validation import checks
from tests.integration.cluster.test_heal import Patient
from tests.integration.cluster.test_probe import DEFAULTS
from tests.integration.cluster.test_roll import RELOAD, SETTINGS, Script
from tests.support import dra, rbac
from tests.support.control_plane import GPU, eventually
from tests.support.gpus import H100, VERSION, Gpus
from tests.support.kubelets import STOP_SECONDS, path_of
from tests.support.plugin_options import plugin
from tests.unit.module_utils._formats.test_grpc import field

RESOURCES = "/apis/resource.k8s.io/v1"
UUIDS = {"gpu-0": "GPU-a", "gpu-1": "GPU-b"}
PRESENT = slices.Present({uuid: uuid for uuid in UUIDS.values()}, list(UUIDS.values()), "580.95.05")
ANYWHERE = {"tolerations": [{"operator": "Exists"}]}
PLACEMENTS = pytest.mark.parametrize(
    "placement",
    [dra.BY_DEFAULT, pytest.param(dra.BY_OUR_LABEL, marks=pytest.mark.exhaustive)],
    ids=["default", "our label"],
)


@pytest.fixture(autouse=True)
def node(plane):
    plane.add_node("n", boot_id="now", labels={dra.PRESENT: "true"})
    yield
    for kind in ("resourceslices", "deviceclasses"):
        plane.api.text("DELETE", f"{RESOURCES}/{kind}")


def labels(plane):
    return plane.node("n")["metadata"]["labels"]


def running(plane, app=dra.NAME):
    """The UIDs of its pods that are ready."""
    pods = (pod for pod in plane.pods("n").values() if pod["metadata"].get("labels", {}).get("app") == app)
    return [pod["metadata"]["uid"] for pod in pods if pod["status"]["phase"] == "Running"]


def serve(plane, placement, **more):
    plane.patch_node("n", metadata={"labels": {DRA_LABEL: "true" if placement is dra.BY_OUR_LABEL else None}})
    dra.install(plane.cluster, placement, **more)
    return eventually(lambda: running(plane), "the DRA plugin")


def publish(plane, version="580.95.5"):
    common = {"type": {"string": "gpu"}, "driverVersion": {"version": version}}
    devices = [{"name": name, "attributes": {**common, "uuid": {"string": uuid}}} for name, uuid in UUIDS.items()]
    pool = {"name": "n", "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": dra.DRIVER, "nodeName": "n", "pool": pool, "devices": devices}
    plane.api.text("POST", f"{RESOURCES}/resourceslices", {"metadata": {"name": "n"}, "spec": spec})


def claim(plane, device, **more):
    """The fields of a pod that has it."""
    path = f"{RESOURCES}/namespaces/default/resourceclaims"
    plane.api.text("POST", path, {"metadata": {"name": device}, "spec": dra.WISH})
    result = {"request": "gpu", "driver": dra.DRIVER, "pool": "n", "device": device, **more}
    status = {"status": {"allocation": {"devices": {"results": [result]}}}}
    plane.api.text("PATCH", f"{path}/{device}/status", status, content_type=MERGE_PATCH)
    return {"resourceClaims": [{"name": "gpu", "resourceClaimName": device}]}


def validate(kubeconfig, **options):
    params = DEFAULTS | {"kubeconfig": kubeconfig, "timeout": 0, "probe_timeout": 90} | options
    host = {"joined": True, "identity": {"boot_id": "now", "system_uuid": "", "hostname": "n"}}
    subject = checks.Subject(params, host, "nvidia", {}, dra=PRESENT)
    return {found.id: found for found in checks.run(subject, [Finding("ok", "", id="plugin.registered")])}


def test_the_scheduler_gives_the_probe_a_claim_on_a_cordoned_node_unless_all_are_taken(plane, kubeconfig):
    dra.install(plane.cluster)
    publish(plane)
    plane.patch_node("n", spec={"unschedulable": True})
    plane.add_pod("first", "n", **claim(plane, "gpu-0"))
    found = validate(kubeconfig)
    assert {each.status for each in found.values()} == {"ok"}, found
    assert all(each["metadata"]["deletionTimestamp"] for each in probes_claims(plane))

    plane.add_pod("second", "n", **claim(plane, "gpu-1"))
    assert validate(kubeconfig)["cluster.probe"].evidence == "every GPU is allocated"
    for each in probes_claims(plane):  # no controller runs that would
        path = f"{RESOURCES}/namespaces/{probe.NAMESPACE}/resourceclaims/{each['metadata']['name']}"
        plane.api.text("PATCH", path, {"metadata": {"finalizers": None}}, content_type=MERGE_PATCH)


def probes_claims(plane):
    return list(plane.api.list(f"{RESOURCES}/namespaces/{probe.NAMESPACE}/resourceclaims"))


def test_slices_that_are_missing_or_of_an_earlier_driver_fail(plane, kubeconfig):
    assert validate(kubeconfig)["cluster.allocatable"].cause == "the scheduler is offered no GPU"
    publish(plane, "570.1.0")
    found = validate(kubeconfig)
    assert (found["cluster.allocatable"].kind, found["cluster.probe"].status) == ("stale_offer", "skipped")


def roll(plane, api, replies=None, survey=RELOAD, **settings):
    budget = rollout.Rollout(api, rollout.Settings(target="595", canary=0, max_failures=9, host="h"))
    script = Script(plane, survey, replies or {})
    visit = Visit(Host("h", script, timeout=1), nodes.named(api, "n"), budget, replace(SETTINGS, **settings), print)
    return rolling.Roll(visit, Upgrade(visit)).run(), {operation: pods for operation, _, pods in script.calls}


def held_by(*uids):
    return replace(RELOAD, holders=[{"name": uid, "pod": uid, "fleeting": False} for uid in uids])


def is_back(plane, before):
    after = eventually(lambda: running(plane), "the DRA plugin to come back")
    return after != before and not plane.node("n")["spec"].get("taints") and "paused" not in labels(plane).values()


@PLACEMENTS
def test_an_upgrade_stops_the_plugin_after_the_last_holder_and_starts_it_anew(plane, api, placement):
    before = serve(plane, placement)
    plane.add_pod("training", "n", **claim(plane, "gpu-0"))
    # By default, the label that pauses this DaemonSet would take the plugin off too.
    plane.add_workload("DaemonSet", "monitor", nodeSelector={dra.PRESENT: "true"}, **claim(plane, "gpu-1"))
    (monitor,) = (pod for name, pod in plane.pods("n").items() if name.startswith("monitor"))
    plane.api.text(
        "PATCH", path_of(monitor), {"metadata": {"annotations": {STOP_SECONDS: "2"}}}, content_type=MERGE_PATCH
    )
    since = plane.api.request("GET", "/api/v1/pods")["metadata"]["resourceVersion"]

    survey = held_by(*before, monitor["metadata"]["uid"])
    result, pods_at = roll(plane, api, survey=survey, pause_labels={dra.PRESENT: "false"})
    assert (result.outcome, pods_at["switch"]) == ("upgraded", []), result.message
    gone = set()
    for event in plane.api.watch("/api/v1/pods", since):
        metadata = event["object"]["metadata"]
        if metadata.get("uid") in before and "deletionTimestamp" in metadata:
            break
        gone |= {metadata["name"].partition("-")[0]} if event["type"] == "DELETED" else set()
    assert gone == {"training", "monitor"}
    assert is_back(plane, before)


def test_the_taint_pauses_a_daemon_set_that_has_a_claim(plane, api):
    before = serve(plane, dra.BY_OUR_LABEL)
    plane.add_workload("DaemonSet", "monitor", **claim(plane, "gpu-1"))
    result, pods_at = roll(plane, api, survey=held_by(*running(plane, "monitor")))
    assert (result.outcome, pods_at.get("switch")) == ("upgraded", []), result.message
    assert is_back(plane, before)
    eventually(lambda: running(plane, "monitor"), "the DaemonSet's pod to come back")


@pytest.mark.parametrize(
    ("label", "outcome"), [(dra.PRESENT, "skipped"), pytest.param("own", "upgraded", marks=pytest.mark.exhaustive)]
)
def test_one_that_tolerates_the_taint_goes_only_by_a_label_that_spares_the_plugin(plane, api, label, outcome):
    serve(plane, dra.BY_DEFAULT)
    plane.patch_node("n", metadata={"labels": {label: "true"}})
    plane.add_workload("DaemonSet", "monitor", nodeSelector={label: "true"}, **ANYWHERE, **claim(plane, "gpu-1"))
    result, pods_at = roll(plane, api, survey=held_by(*running(plane, "monitor")), pause_labels={label: "false"})
    assert (result.outcome, pods_at.get("switch", [])) == (outcome, []), result.message


def test_a_pause_without_a_drain_leaves_a_compute_domain_its_daemon(plane, api):
    serve(plane, dra.BY_OUR_LABEL)
    domain = {"resource.nvidia.com/computeDomain": "7f"}
    plane.patch_node("n", metadata={"labels": domain})
    plane.add_workload("DaemonSet", "imex", nodeSelector=domain, **claim(plane, "gpu-1"))
    before = running(plane, "imex")
    with device_plugin.taken_off(nodes.named(api, "n")):
        assert running(plane, "imex") == before != []


@pytest.mark.exhaustive
def test_the_plugin_stays_for_a_holder_that_stays_and_still_starts_anew(plane, api):
    before = serve(plane, dra.BY_OUR_LABEL)
    plane.add_workload("DaemonSet", "monitor", **ANYWHERE, **claim(plane, "gpu-1"))
    survey = held_by(*running(plane, "monitor"))
    assert roll(plane, api, survey=survey)[0].outcome == "skipped"
    result, pods_at = roll(plane, api, survey=survey, may_reboot=True)
    assert (result.outcome, [name[:7] for name in pods_at["switch"]]) == ("upgraded", [dra.NAME[:7], "monitor"])
    assert is_back(plane, before)


@PLACEMENTS
def test_the_next_run_ends_the_pause_of_one_that_was_killed(plane, api, placement):
    before = serve(plane, placement)
    assert dra_pause.pause(nodes.named(api, "n"), "upgrade")
    device_plugin.resume(nodes.named(api, "n"), "heal")
    assert (running(plane), device_plugin.paused_by(plane.node("n"))) == ([], "upgrade")
    meanwhile = plan(plane, "auto").facts
    assert (meanwhile["mode"], meanwhile["expected"]) == ("dra", False)
    roll(plane, api, survey=replace(RELOAD, changes={}))
    assert is_back(plane, before)


@pytest.mark.exhaustive
def test_a_pod_that_cannot_end_without_the_plugin_does_not_hold_up_a_drain(plane, api, monkeypatch):
    monkeypatch.setattr(rolling, "_STUCK_SECONDS", 1)
    serve(plane, dra.BY_OUR_LABEL)
    (crashing,) = plane.pods("n").values()
    status = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
    plane.api.text("PATCH", f"{path_of(crashing)}/status", status, content_type=MERGE_PATCH)
    plane.add_pod("stuck", "n", finalizers=["lab/kubelet"], **claim(plane, "gpu-0"))
    result, _ = roll(plane, api)
    assert result.outcome == "upgraded", result.message


@pytest.mark.parametrize(
    ("fault", "remedy", "left"),
    [("slices", "repair", True), pytest.param("xid", "reset", False, marks=pytest.mark.exhaustive)],
)
def test_healing_restarts_the_plugin_and_takes_a_holder_only_for_a_reset(plane, api, tmp_path, fault, remedy, left):
    patient, before = Patient.new("n", tmp_path, plane.kubeconfig), serve(plane, dra.BY_OUR_LABEL)
    plane.add_pod("training", "n", **claim(plane, "gpu-0"))
    patient.sicken(fault, cured_by=remedy)
    budget, result = rollout.Rollout(api, rollout.Settings(target="heal", canary=0, host="h")), HealResult()
    settings = replace(SETTINGS, drain=replace(SETTINGS.drain, owner="heal"))
    visit = Visit(Host("h", patient, timeout=1), nodes.named(api, "n"), budget, settings, print, result)
    rolling.Roll(visit, Heal(visit, result, Policy(), str, patient.repair)).run()
    assert (result.outcome, patient.state["made"], "training" in plane.pods()) == ("healed", [remedy], left)
    assert is_back(plane, before)


def test_the_account_may_set_only_the_pauses_taint_and_has_what_an_upgrade_needs(plane, api):
    serve(plane, dra.BY_DEFAULT)
    member = nodes.named(api, "n")
    plane.patch_node("n", spec={"taints": [{"key": "theirs", "effect": "PreferNoSchedule"}]})
    assert dra_pause.obstacle(member) == ""
    assert approach.missing_permissions(member, replace(SETTINGS, probe=probe.Probe.of(DEFAULTS))) == []
    evicting = [{"key": "theirs", "effect": "PreferNoSchedule"}, {"key": dra_pause.TAINT, "effect": "NoExecute"}]
    with pytest.raises(ApiError, match="its own taint"):
        api.text("PATCH", member.path, {"spec": {"taints": evicting}}, content_type=MERGE_PATCH)


def plan(plane, mode, record=None, **node):
    record, member = {} if record is None else record, nodes.named(plane.api, "n")
    described = {"joined": True, "record": record, **node}
    site = plugin_modes.Site(pytest.fail, described, plane.api, member, record=record.update)
    return plugin_modes.plan(site, mode, plugin(), {})


def test_a_node_moves_to_dra_and_back_only_while_no_pod_has_a_gpu(plane):
    record = {}
    plan(plane, "auto", record).apply()
    eventually(lambda: plane.pods("n"), "the device plugin")
    with pytest.raises(GpuNodeError, match="no DeviceClass"):
        plan(plane, "dra", record)
    dra.install(plane.cluster, dra.BY_OUR_LABEL)
    pod = plane.add_pod("training", "n", container=GPU)
    with pytest.raises(GpuNodeError, match="default/training"):
        plan(plane, "dra", record)
    plane.api.text("DELETE", path_of(pod), {"gracePeriodSeconds": 0})

    plan(plane, "dra", record).apply()
    eventually(lambda: running(plane), "the DRA plugin")
    assert (record, len(plane.pods("n")), PLUGIN_LABEL in labels(plane)) == ({"dra": True}, 1, False)
    assert plan(plane, "dra", record).steps == plan(plane, "auto", record).steps == []

    pod = plane.add_pod("claiming", "n", **claim(plane, "gpu-0"))
    with pytest.raises(GpuNodeError, match="default/claiming"):
        plan(plane, "daemonset", record)
    plane.api.text("DELETE", path_of(pod), {"gracePeriodSeconds": 0})
    plan(plane, "daemonset", record).apply()
    assert (record, running(plane), labels(plane)[PLUGIN_LABEL]) == ({"dra": False}, [], "default")
    assert plan(plane, "auto", record).steps == []


def test_a_claim_that_comes_while_the_plugin_leaves_keeps_the_node_with_dra(plane, monkeypatch):
    serve(plane, dra.BY_OUR_LABEL)
    leave = dra_pause.leave

    def leave_late(member):
        plane.add_pod("late", "n", **claim(plane, "gpu-0"))
        leave(member)

    monkeypatch.setattr(dra_pause, "leave", leave_late)
    with pytest.raises(GpuNodeError, match="default/late"):
        plan(plane, "daemonset", {"dra": True}).apply()
    assert (labels(plane).get(DRA_LABEL), PLUGIN_LABEL in labels(plane)) == ("true", False)


@pytest.mark.parametrize("mode", ["daemonset", "static"])
def test_no_device_plugin_comes_beside_a_claim_whose_plugin_has_gone(plane, mode):
    plane.add_pod("left", "n", **claim(plane, "gpu-0"))
    with pytest.raises(GpuNodeError, match="default/left"):
        plan(plane, mode)


def test_the_default_puts_no_device_plugin_beside_dra(plane):
    serve(plane, dra.BY_DEFAULT)
    with pytest.raises(GpuNodeError, match="two pods can get the same GPU"):
        plan(plane, "daemonset")
    found = plan(plane, "auto")
    found.apply()
    assert (found.facts["mode"], found.facts["expected"], PLUGIN_LABEL in labels(plane)) == ("dra", True, False)

    plane.patch_node("n", metadata={"labels": {PLUGIN_LABEL: "default"}})
    with pytest.raises(GpuNodeError, match="two pods can get the same GPU"):
        plan(plane, "auto", dra={"answers": True})


@pytest.mark.exhaustive
def test_compute_domains_alone_run_beside_the_device_plugin(plane):
    serve(plane, dra.BY_DEFAULT, program="compute-domain-kubelet-plugin")
    plan(plane, "auto").apply()
    assert (labels(plane)[PLUGIN_LABEL], DRA_LABEL in labels(plane)) == ("default", False)


def test_remove_takes_the_plugin_off_but_not_from_under_a_claim(plane):
    serve(plane, dra.BY_OUR_LABEL)
    identity = {"boot_id": "now", "system_uuid": "", "hostname": "n"}
    cluster = {"kubeconfig": str(plane.kubeconfig), "context": None}
    site = Leaving(None, cluster, {"joined": True, "identity": identity}, {}, shared=False, withdrawn={})
    pod = plane.add_pod("claiming", "n", **claim(plane, "gpu-0"))
    with pytest.raises(GpuNodeError, match="default/claiming"):
        DevicePlugin().withdraw(site)
    plane.api.text("DELETE", path_of(pod), {"gracePeriodSeconds": 0})
    DevicePlugin().withdraw(site).apply()
    assert (plane.pods("n"), DRA_LABEL in labels(plane), DevicePlugin().withdraw(site).steps) == ({}, False, [])


@pytest.fixture
def start_standin(plane, tmp_path):
    """Natively, with a kubelet's directory of its own."""
    gpus, started = Gpus(tmp_path), []
    gpus.install(H100, H100)
    (tmp_path / "usr").mkdir()
    (tmp_path / "usr/lib64").symlink_to(tmp_path / "lib")
    (tmp_path / f"lib/libcuda.so.{VERSION}").touch()
    dra.install(plane.cluster)
    (tmp_path / "token").write_text(rbac.token_of(plane.cluster, dra.NAME, "default"))
    (tmp_path / "ca.crt").symlink_to(plane.cluster.pki / "ca.crt")
    with tempfile.TemporaryDirectory() as root:  # short: a socket's path has at most 107 bytes
        env = {
            "NODE_NAME": "n",
            "CDI_ROOT": root,
            "DRIVER_ROOT_CTR_PATH": str(tmp_path),
            "KUBELET_REGISTRAR_DIRECTORY_PATH": f"{root}/plugins_registry",
            "KUBELET_PLUGINS_DIRECTORY_PATH": f"{root}/plugins",
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": str(plane.cluster.port),
            "LAB_SERVICE_ACCOUNT": str(tmp_path),
            "PYTHONPATH": str(dra.LIBRARY.parent),
        }
        os.mkdir(f"{root}/plugins_registry")

        def start():
            started.append(subprocess.Popen([sys.executable, "-B", dra.PROGRAM], env=env))
            return started[-1]

        yield start, Path(root), gpus
        for process in started:
            process.kill()
            process.wait()


def test_the_node_reads_what_the_stand_in_plugin_offers_and_the_gate_keeps_it_out(plane, start_standin, monkeypatch):
    start, root, gpus = start_standin
    process = start()
    eventually(lambda: dra_plugin.answers(root), "the registration socket")
    server = f"https://127.0.0.1:{plane.cluster.port}"
    (root / "kubeconfig").write_text(plane.cluster.credentials("system:node:n", "system:nodes", server))
    offered = eventually(OwnNode(NodeApi(configs.read(root / "kubeconfig")), "n").offered_by_dra, "the slice")
    uuids = [gpus.uuid(0), gpus.uuid(1)]
    assert slices.judge(offered, slices.Present(dict(zip(uuids, uuids, strict=True)), uuids, VERSION)).status == "ok"

    claim(plane, "gpu-1")
    request = field(1, field(1, b"default") + field(2, b"7f") + field(3, b"gpu-1"))
    socket, service = root / "plugins/gpu.nvidia.com" / "dra.sock", "/k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin"
    assert b"k8s.gpu.nvidia.com/claim=7f-gpu-1" in grpc.call(socket, f"{service}/NodePrepareResources", request, 60)
    assert '"/dev/nvidia1"' in (root / "k8s.gpu.nvidia.com-claim_7f.yaml").read_text()
    assert claims.prepared(root) == {"gpu-1": uuids[1]}
    grpc.call(socket, f"{service}/NodeUnprepareResources", request, 60)
    assert claims.prepared(root) == {}

    process.kill()
    process.wait()
    assert not dra_plugin.answers(root)
    monkeypatch.setattr(holds, "SOCKETS", root / "device-plugins")
    monkeypatch.setattr(holds.record, "PATH", root / "node.json")
    holds.block_sockets()
    assert start().wait(60) == 1
    monkeypatch.setattr(holds, "KUBELET_BLOCKED", root / "blocked")
    holds.release()
    start()
    eventually(lambda: dra_plugin.answers(root), "the plugin to come back")
