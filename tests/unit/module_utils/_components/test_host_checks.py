from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._base import findings
from ansible_collections.gpunode.stack.plugins.module_utils._components import table
from ansible_collections.gpunode.stack.plugins.module_utils._components.cdi import row as cdi
from ansible_collections.gpunode.stack.plugins.module_utils._components.device_plugin import static_plugin
from ansible_collections.gpunode.stack.plugins.module_utils._components.machine import Expected
from ansible_collections.gpunode.stack.plugins.module_utils._gpu import counters, media, refusal, state
from ansible_collections.gpunode.stack.plugins.module_utils._gpu.access import Access
from ansible_collections.gpunode.stack.plugins.module_utils._gpu.cdi_files import Spec
from ansible_collections.gpunode.stack.plugins.module_utils._gpu.cuda import Outcome
from ansible_collections.gpunode.stack.plugins.module_utils._gpu.devices import Devices
from ansible_collections.gpunode.stack.plugins.module_utils._gpu.fabric import Manager
from ansible_collections.gpunode.stack.plugins.module_utils._gpu.mig_declaration import Entry
from ansible_collections.gpunode.stack.plugins.module_utils._gpu.mig_smi import Instance
from ansible_collections.gpunode.stack.plugins.module_utils._gpu.mig_state import Partitioning
from ansible_collections.gpunode.stack.plugins.module_utils._gpu.next_boot import Kernel
from ansible_collections.gpunode.stack.plugins.module_utils._gpu.pci import Bus, Device
from ansible_collections.gpunode.stack.plugins.module_utils._gpu.smi_report import Gpu
from ansible_collections.gpunode.stack.plugins.module_utils._gpu.vitals import Vitals
from ansible_collections.gpunode.stack.plugins.module_utils._host.boot_unit import Installed
from ansible_collections.gpunode.stack.plugins.module_utils._host.processes import Process
from ansible_collections.gpunode.stack.plugins.module_utils._kubelet import pod_resources
from ansible_collections.gpunode.stack.plugins.module_utils._kubelet.kubelet import Kubelet
from ansible_collections.gpunode.stack.plugins.module_utils._runtimes.cri import Handler, LiveConfig

GPU = Device("0000:01:00.0", 0x2330, "nvidia")
DRIVER = state.Module("580.95.05", "open")
H100 = Gpu(GPU.address, "H100", "GPU-a", mig=False, mig_pending=False)
MANAGER = Manager(DRIVER.version, DRIVER.version, active=True)
HALVES = (Entry(("all",), {"3g.40gb": 2}),)
RIVAL, TWIN = Path("/etc/cdi/old.yaml"), cdi.PATH.with_name("twin.yaml")
GONE = "/usr/lib/libcuda.so.570.1 no longer exists"
OFF_THE_BUS = "NVRM: Xid (PCI:0000:01:00): 79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus."
SWITCH = Device("0000:04:00.0", 0x22A3, "nvidia-nvswitch")
SXID = "nvidia-nvswitch0: SXid (PCI:0000:04:00.0): 20034, Fatal, Link 3 LTSSM Fault Up"
COMPUTE_ONLY = Spec(cdi.PATH, frozenset(), frozenset({f"/usr/lib/libcuda.so.{DRIVER.version}"}), frozenset())
CONTAINER = Process(0, "trainer")


def with_log(*lines, **more):
    return {"kernel_log": lines, "kernel_log_if_any": lines, **more}


def with_vitals(**vitals):
    return {"working_gpus": [replace(H100, vitals=Vitals(**vitals))]}


def with_specs(stale, *, kept=True, **more):
    specs = [Spec(path, frozenset({"0"}), frozenset(), frozenset()) for path in stale]
    return {"specs": cdi.Observed(Installed({}, kept), specs, stale, toolkit_refreshes=False), **more}


def refused(line, *, enforced=False):
    return {"modules": set(), "refusal": refusal.explain(line.splitlines(), enforces_signatures=enforced, distrust="")}


def with_switches(state="Completed", status="Success", **manager):
    return {
        "needs_fabric_manager": True,
        "fabric_manager": lambda: replace(MANAGER, **manager),
        "working_gpus": [replace(H100, fabric_state=state, fabric_status=status)],
    }


def with_mig(instances=2, offered=("MIG-0", "MIG-1"), **more):
    halves = tuple(Instance("3g.40gb", number, (9, 4 * number), (2,), True) for number in range(instances))
    return {
        "working_gpus": [replace(H100, mig=True, mig_pending=True, mig_devices=instances)],
        "partitioning": lambda gpu: Partitioning(gpu, halves),
        "uuids": ["GPU-a", "MIG-0", "MIG-1"],
        "offered_gpus": lambda: {"nvidia.com/gpu": list(offered)},
        **more,
    }


def runtime(**handlers):
    return LiveConfig("runc", {"runc": Handler(None, True), **handlers}, cdi_enabled=False)


def check(checks=table.CHECKS, **differences):
    healthy = {
        "gpu_access": Access(False, True, False, "volume-mounts"),
        "toolkit_version": "1.20.0",
        "running_plugin": None,
        "has_dra": False,
        "expected": Expected(gpu_count=1, persistenced=True),
        "kernel": "6.1",
        "bus": Bus((GPU,)),
        "modules": {"nvidia", "nvidia_uvm"},
        "loaded": DRIVER,
        "on_disk": DRIVER,
        "libraries": dict.fromkeys(state.LIBRARIES, DRIVER.version),
        "media_libraries": {name: f"/usr/lib/{name[:-1]}{DRIVER.version}" for name in media.LIBRARIES},
        "is_driver_managed": True,
        "specs_for_pods": [],
        "upcoming_kernels": [Kernel("6.1", True, DRIVER, "")],
        "working_gpus": [H100],
        "needs_fabric_manager": False,
        "mig_layout": (),
        "partitioning": Partitioning,
        "is_starting": lambda _: False,
        "devices": Devices(),
        "refusal": None,
        "obstacles": [],
        "static_plugin_paused_by": list,
        "device_uuids": ["GPU-a"],
        "cuda": Outcome(devices=1),
        "past": lambda *_: counters.UNKNOWN,
        "uptime": 3600,
        "infiniband_ports": [],
        "is_peermem_asked_for": False,
        "lost_containers": [],
        "exposed_containers": [],
        **with_log(),
        **with_specs({cdi.PATH: ""}, relies_on_cdi=False),
        "kubelet": Kubelet(running=True, joined=True, cgroup_driver="systemd"),
        "runtime": runtime(nvidia=Handler("/usr/bin/nvidia-container-runtime", True)),
        "is_active": lambda unit: "persistenced" in unit,
        "can_run": lambda _: True,
        "offered_gpus": lambda: {"nvidia.com/gpu": ["GPU-a"]},
    }
    node = SimpleNamespace(**healthy | differences, look_again=lambda: node.working_gpus)
    pauses = mock.patch.object(static_plugin, "paused_by", node.static_plugin_paused_by)
    with mock.patch.object(cdi, "compare", lambda _: node.specs), pauses:
        return findings.run(checks, node)


@pytest.mark.parametrize(
    "kind",
    [
        {},
        {"media_libraries": {}, "is_driver_managed": False},
        with_switches(),
        with_switches("", ""),
        with_mig(mig_layout=HALVES),
        with_mig(offered=["MIG-0::0", "MIG-1::0"]),
        {"offered_gpus": lambda: {"nvidia.com/gpu.shared": ["GPU-a::0", "GPU-a::1"]}},
        with_log("NVRM: Xid (PCI:0000:01:00): 31, pid=7, name=python, Ch 00000008, MMU Fault"),
        with_log(OFF_THE_BUS.replace("01:00", "02:00")),  # a GPU that is not ours
        with_specs({}, kept=False),
    ],
)
def test_a_healthy_node_passes_every_check(kind):
    assert [finding.status for finding in check(**kind)] == ["ok"] * len(table.CHECKS)


@pytest.mark.parametrize(
    ("fault", "status", "name", "cause"),
    [
        ({"bus": Bus()}, "fail", "gpu.present", "0 of 1"),
        ({"bus": Bus((Device(GPU.address, 0x2330, "nouveau"),))}, "fail", "driver.loaded", "nouveau has taken"),
        (
            refused("NVRM: The NVIDIA vGPU 0000:31:00.0\nNVRM: installed in this system is not supported by open"),
            "fail",
            "driver.loaded",
            "a slice",
        ),
        ({"modules": {"nvidia"}}, "fail", "driver.loaded", "nvidia_uvm kernel module is not loaded"),
        ({"modules": set(), "on_disk": None}, "fail", "driver.loaded", "nor built"),
        ({"libraries": {}}, "fail", "driver.versions", "library is missing"),
        ({"loaded": state.Module("570.1", "open")}, "fail", "driver.versions", "versions differ"),
        ({"media_libraries": {}}, "warn", "driver.libraries", "library is missing"),
        ({"media_libraries": {"libnvcuvid.so.1": "/l/libnvcuvid.so.570.1"}}, "warn", "driver.libraries", "version"),
        ({"specs_for_pods": [COMPUTE_ONLY]}, "warn", "driver.libraries", "CDI spec is older"),
        ({"on_disk": None}, "warn", "driver.versions", "next boot"),
        ({"upcoming_kernels": [Kernel("6.2", False, None, "")]}, "fail", "driver.next_boot", "has no driver"),
        ({"working_gpus": []}, "fail", "driver.responds", "cannot use every GPU"),
        ({"is_active": lambda _: False}, "warn", "driver.persistence", "idle GPUs"),
        (with_switches(version="", active=False), "fail", "driver.fabric", "no fabric manager, so CUDA fails"),
        (with_switches(version="595.1", active=False), "fail", "driver.fabric", "of its own version"),
        (with_switches(active=False), "fail", "driver.fabric", "is not running"),
        (with_switches(active=False, lacks=("ib_umad", "nvlsm")), "fail", "driver.fabric", "through ib_umad"),
        (with_switches(lacks=("nvlsm",)), "fail", "driver.fabric", "subnet manager"),
        (with_switches("In Progress", ""), "fail", "driver.fabric", "has not joined"),
        (with_switches(status="Insufficient Resources"), "fail", "driver.fabric", "failed to join"),
        ({"working_gpus": [replace(H100, fabric_state="In Progress")]}, "warn", "driver.fabric", "has not joined"),
        (with_mig(0), "fail", "driver.mig", "no instances"),
        (with_mig(1, mig_layout=HALVES), "fail", "driver.mig", "differs from the declared"),
        ({"mig_layout": HALVES}, "fail", "driver.mig", "differs from the declared"),
        ({"working_gpus": [replace(H100, mig_pending=True)], "mig_layout": HALVES}, "fail", "driver.mig", "GPU reset"),
        ({"working_gpus": [replace(H100, mig_pending=True)]}, "warn", "driver.mig", "is pending"),
        (with_mig(offered=["GPU-a::0", "GPU-a::1"]), "fail", "plugin.registered", "whole GPUs that no pod can use"),
        (with_mig(offered=["MIG-0", "MIG-9"]), "fail", "plugin.registered", "has not seen the present MIG layout"),
        (with_mig(offered=["MIG-0"]), "fail", "plugin.registered", "too few"),
        ({"devices": Devices(missing=("/dev/nvidia-uvm",))}, "fail", "driver.devices", "device files"),
        ({"devices": Devices(unlinked=("/dev/nvidia0",))}, "warn", "driver.devices", "systemd reloads"),
        ({"runtime": runtime()}, "fail", "runtime.live", "missing from the running containerd"),
        ({"can_run": lambda _: False}, "fail", "runtime.live", "no NVIDIA program"),
        ({"runtime": runtime(nvidia=Handler("x", False))}, "fail", "runtime.cgroups", "cgroup drivers differ"),
        ({"kubelet": Kubelet(True, True, cgroup_driver="cgroupfs")}, "warn", "runtime.cgroups", "drivers differ"),
        (with_mig(offered=["MIG-0::0", "MIG-0::1"]), "fail", "plugin.registered", "too few"),
        (with_log(OFF_THE_BUS, working_gpus=[]), "fail", "driver.xid", "fatal Xid 79"),
        (with_log(OFF_THE_BUS, bus=Bus()), "fail", "gpu.present", "0 of 1"),
        (with_log("NVRM: Xid (PCI:0000:01:00): 61, 0a99"), "warn", "driver.xid", "Xid 61"),
        ({"working_gpus": [replace(H100, recovery_action="Reset")]}, "fail", "driver.xid", "needs to be recovered"),
        (refused("Loading of unsigned module is rejected", enforced=True), "fail", "driver.loaded", "its signature"),
        (refused("nvidia: disagrees about version of symbol module_layout"), "fail", "driver.loaded", "another kernel"),
        (refused("Module nvidia is blacklisted"), "fail", "driver.loaded", "blacklisted"),
        (refused("NVRM: installed in this system is not supported by open"), "fail", "driver.loaded", "not support"),
        (with_vitals(is_lost=True), "fail", "driver.responds", "no longer answers"),
        (with_vitals(uncorrectable=1, pending=("a row remap",)), "fail", "gpu.memory", "uncorrectable"),
        (with_vitals(fabric_health=(("summary", "Unhealthy"),)), "fail", "gpu.fabric", "unhealthy"),
        (with_vitals(slowdowns=("a power brake",)), "warn", "gpu.slowdown", "slows"),
        (with_vitals(licence="Unlicensed (Restricted)"), "fail", "gpu.licence", "no licence"),
        (with_vitals(has_inforom=True) | {"corrupt_inforoms": [GPU.address]}, "warn", "gpu.inforom", "its record"),
        (with_log(SXID, bus=Bus((GPU,), nvswitches=(SWITCH,))), "fail", "gpu.nvswitch", "fatal SXid 20034"),
        ({"is_peermem_asked_for": True}, "warn", "gpu.peermem", "GPUDirect"),
        ({"cuda": Outcome(999)}, "fail", "driver.cuda", "nvidia_uvm"),
        ({"cuda": Outcome(803)}, "fail", "driver.cuda", "does not belong"),
        ({"cuda": Outcome(304)}, "fail", "driver.cuda", "cannot start"),
        ({"cuda": Outcome(accident="cuInit did not return")}, "fail", "driver.cuda", "hangs"),
        ({"cuda": Outcome(devices=0)}, "fail", "driver.cuda", "every GPU"),
        ({"cuda": Outcome(46)}, "warn", "driver.cuda", "busy"),
        (with_specs({}), "fail", "driver.cdi", "is missing"),
        (with_specs({cdi.PATH: GONE}), "fail", "driver.cdi", "stale"),
        (with_specs({cdi.PATH: "/run/nvidia-persistenced/socket no longer exists"}), "warn", "driver.cdi", "stale"),
        (with_specs({RIVAL: GONE, cdi.PATH: ""}, relies_on_cdi=True), "warn", "driver.cdi", "stale"),
        (with_specs({RIVAL: GONE}, kept=False), "warn", "driver.cdi", "stale"),
        (with_specs({RIVAL: GONE}, kept=False, relies_on_cdi=True), "fail", "driver.cdi", "stale"),
        (with_specs({cdi.PATH: "", TWIN: ""}), "warn", "driver.cdi", "the same GPUs"),
        (with_specs({cdi.PATH: "", TWIN: ""}, relies_on_cdi=True), "fail", "driver.cdi", "the same GPUs"),
        ({"lost_containers": [CONTAINER]}, "warn", "pods.devices", "have lost"),
        ({"lost_containers": [CONTAINER], "expected": Expected(fail_on_broken_pods=True)}, "fail", "pods.devices", ""),
        ({"exposed_containers": [CONTAINER]}, "warn", "pods.reload", "will lose"),
        ({"offered_gpus": dict}, "fail", "plugin.registered", "not registered"),
        ({**with_vitals(uncorrectable=1), "offered_gpus": dict}, "fail", "gpu.memory", "uncorrectable"),
    ],
)
def test_one_fault_gives_one_finding_with_cause_and_fix(fault, status, name, cause):
    found = check(**fault)
    (finding,) = [finding for finding in found if finding.status in ("warn", "fail")]
    assert (finding.status, finding.id) == (status, name)
    assert cause in finding.cause
    assert finding.evidence and finding.fix


NO_ROOM = "NVRM: BAR1 is 0M @ 0x0 (PCI:0000:02:00.0)"
NO_START = "NVRM: GPU 0000:02:00.0: RmInitAdapter failed! (0x11:0x45:2525)"


@pytest.mark.parametrize(
    ("log", "quoted", "remedy", "advice"),
    [
        (["               " + NO_ROOM], NO_ROOM, "none", "above 4G"),
        ([NO_START, NO_START], NO_START, "reboot", "suspect the card"),
        ([NO_ROOM.replace("02:00", "01:00")], "", "reboot", "suspect the card"),
    ],
)
def test_a_gpu_that_the_driver_has_left_out_comes_with_the_kernels_reason(log, quoted, remedy, advice):
    found = check(bus=Bus((GPU, Device("0000:02:00.0", 0x2330, None))), **with_log(*log))
    (finding,) = [finding for finding in found if finding.status == "fail"]
    assert (finding.id, finding.remedy, finding.evidence.partition("; ")[2]) == ("driver.responds", remedy, quoted)
    assert advice in finding.fix


def test_cuda_that_does_not_initialise_has_advice_beyond_a_reboot():
    (finding,) = [finding for finding in check(cuda=Outcome(3)) if finding.status == "fail"]
    assert "nvidia_driver_module_options" in finding.fix and "uvm_disable_hmm" in finding.fix


def test_a_virtual_machine_without_the_switches_is_pointed_at_its_hypervisor():
    found = check(working_gpus=[replace(H100, fabric_state="In Progress")], cuda=Outcome(802))
    (finding,) = [finding for finding in found if finding.status == "fail"]
    assert "hypervisor" in finding.fix and finding.remedy == "none"


def test_a_check_that_cannot_run_is_never_ok():
    def denied(_):
        raise PermissionError(13, "Permission denied")

    by_id = {finding.id: finding for finding in check(can_run=denied)}
    assert (by_id["runtime.live"].status, by_id["runtime.live"].cause) == ("fail", "the check could not run")
    assert (by_id["plugin.registered"].status, by_id["plugin.registered"].evidence) == ("skipped", "needs runtime.live")


def test_a_paused_plugin_is_named_as_the_reason():
    found = check(offered_gpus=dict, static_plugin_paused_by=lambda: ["upgrade"])
    assert [finding.id for finding in found if "paused by upgrade" in finding.evidence] == ["plugin.registered"]


def test_the_gate_lets_a_pod_start_that_may_make_the_mig_instances():
    def failed(checks, **node):
        return [finding.id for finding in check(checks, **node) if finding.status == "fail"]

    empty = with_mig(0, cuda=Outcome(100), **with_specs({}))
    assert failed(table.GATE_CHECKS, **empty) == []
    assert failed(table.CHECKS, **empty) == ["driver.mig"]
    assert failed(table.GATE_CHECKS, **empty, mig_layout=HALVES) == ["driver.mig"]
    assert failed(table.GATE_CHECKS, **empty | {"cuda": Outcome(999)}) == ["driver.cuda"]
    assert failed(table.GATE_CHECKS, cuda=Outcome(100)) == ["driver.cuda"]
    assert failed(table.GATE_CHECKS, **with_specs({})) == ["driver.cdi"]


def test_the_gate_runs_what_its_checks_need_and_nothing_of_kubernetes():
    names = [check.id for check in table.GATE_CHECKS]
    assert {needed for check in table.GATE_CHECKS for needed in check.needs} <= set(names)
    assert {name.partition(".")[0] for name in names} == {"gpu", "driver"}


def test_the_kubelets_devices_are_counted_once_each():
    def entry(name, device):
        body = b"\x0a%c%s\x12%c%s" % (len(name), name, len(device), device)
        return b"\x0a%c%s" % (len(body), body)

    devices = [(b"nvidia.com/gpu", b"a"), (b"nvidia.com/gpu", b"a"), (b"nvidia.com/gpu", b"b"), (b"rdma/hca", b"c")]
    assert pod_resources.parse(b"".join(entry(*device) for device in devices)) == {"nvidia.com/gpu": ["a", "b"]}


def test_a_daemon_that_leaves_persistence_off_gets_a_warning():
    found = check(working_gpus=[replace(H100, persistent=False)])
    assert [finding.id for finding in found if finding.status != "ok"] == ["driver.persistence"]
