"""The containment's steps, with a real API server, a kubelet's certificate and the stand-in nvidia-smi."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._agent import (
    containment,
    examination,
    gate,
    health,
    publisher,
    reports,
    standing,
    watch,
)
from ansible_collections.gpunode.stack.plugins.module_utils._agent.reports import Report
from ansible_collections.gpunode.stack.plugins.module_utils._agent.settings import Settings
from ansible_collections.gpunode.stack.plugins.module_utils._base.findings import Finding, ok
from ansible_collections.gpunode.stack.plugins.module_utils._components import table
from ansible_collections.gpunode.stack.plugins.module_utils._gpu import pci, smi
from ansible_collections.gpunode.stack.plugins.module_utils._host import commands, kernel_log, locks, record
from ansible_collections.gpunode.stack.plugins.module_utils._kubelet import cordon, dra_plugin
from ansible_collections.gpunode.stack.plugins.module_utils._stack import maintenance
from ansible_collections.gpunode.stack.plugins.plugin_utils._kube import cordons, nodes
from tests.support import agent_state
from tests.support.control_plane import eventually
from tests.support.gpus import H100, Gpus

FIRST, SECOND = "0000:3b:00.0", "0000:3b:01.0"
XID = "NVRM: Xid (PCI:0000:3b:01): "
FATAL, RESET = f"{XID}119, Timeout waiting for RPC from GSP!", f"gpunode: GPU {SECOND} was reset"
LINKS_DOWN = Finding("fail", "down", "NVLinks are down", "Reset it.", "gpu.nvlink", gpus=[FIRST], remedy="reset")


class Machine:
    """Its clock runs only when a test says so. It is its own kernel log."""

    def __init__(self, plane, gpus, metrics):
        self.plane, self.gpus, self.settings = plane, gpus, Settings(metrics_file=str(metrics))
        self.now, self.lines, self.position, self.bus = 1000.0, [], 0, [FIRST, SECOND]
        self.earlier = {event["metadata"]["uid"] for event in self._events()}

    def start(self, **changes):
        self.position, self.settings = 0, replace(self.settings, **changes)
        self.sentry = containment.Sentry(self.settings, self)
        self.run(1)

    def read(self):
        lines, self.position = self.lines[self.position :], len(self.lines)
        return lines

    def has_missed_some(self):
        return False

    def log(self, *lines):
        self.lines += lines
        self.run(1)

    def run(self, seconds):
        for _ in range(seconds):
            self.now += 1
            self.sentry.step()

    def offer(self, *devices, is_heard=True):
        """As the plugin does to the kubelet, which tells its Node some seconds later."""
        self.offered.clear()
        self.offered.update({"nvidia.com/gpu": list(devices)} if devices else {})
        if is_heard:
            self.plane.patch_node("gpu1", status={"allocatable": {"nvidia.com/gpu": str(len(devices))}})

    @property
    def holder(self):
        return cordons.holder(self.plane.node("gpu1"))

    def _events(self):
        listed = self.plane.api.list("/api/v1/events", field_selector="involvedObject.name=gpu1")
        return sorted(listed, key=lambda event: int(event["metadata"]["resourceVersion"]))

    @property
    def events(self):
        ours = [event for event in self._events() if event["source"].get("component") == "gpunode.stack"]
        return [(event["reason"], event["message"]) for event in ours if event["metadata"]["uid"] not in self.earlier]

    @property
    def reasons(self):
        return [reason for reason, _ in self.events]

    def published(self):
        """What the announcer's unit would do: the condition's reason, and each GPU's status in the metrics."""
        publisher.announce(self.settings)
        conditions = {each["type"]: each for each in self.plane.node("gpu1")["status"]["conditions"]}
        lines = self.settings.metrics.read_text().splitlines()
        labels = [line.split('"') for line in lines if line.startswith("gpunode_gpu_health") and line.endswith(" 1")]
        return conditions["GPUHealthy"]["reason"], [each[3] for each in sorted(labels)]


@pytest.fixture(scope="module")
def built_gpus(tmp_path_factory):
    return Gpus(tmp_path_factory.mktemp("gpus"))


@pytest.fixture
def machine(plane, built_gpus, tmp_path, monkeypatch):
    really_run = commands.run
    asked = agent_state.in_scratch(tmp_path, monkeypatch)
    pretend = commands.run
    offered = agent_state.join(plane, "gpu1", tmp_path, monkeypatch)
    built_gpus.install(H100, H100)
    machine = Machine(plane, built_gpus, tmp_path / "gpunode.prom")
    machine.asked, machine.offered = asked, offered
    machine.offer(built_gpus.uuid(0), built_gpus.uuid(1))
    of_software = ("driver.loaded", "driver.versions")
    checks = [
        replace(check, look=lambda _: ok("fine")) if check.id in of_software else check
        for check in table.CHECKS
        if check.id in (*containment.QUICK, "driver.fabric", "gpu.fabric", "gpu.nvlink")
    ]
    monkeypatch.setenv("PATH", f"{built_gpus.root}/bin:{os.environ['PATH']}")
    monkeypatch.setattr(commands, "run", lambda argv, **how: (really_run if "smi" in argv[0] else pretend)(argv, **how))
    monkeypatch.setattr(table, "CHECKS", checks)
    monkeypatch.setattr(record, "read", lambda: {"gpu_count": 2})
    monkeypatch.setattr(pci, "scan", lambda: pci.Bus(tuple(pci.Device(each, H100, "nvidia") for each in machine.bus)))
    monkeypatch.setattr(pci, "answers", lambda address: address in machine.bus)
    monkeypatch.setattr(
        kernel_log, "_records", lambda: [f"4,{7 + n},0,-;{line}" for n, line in enumerate(machine.lines)]
    )
    monkeypatch.setattr(gate, "someone_is_installing", lambda: False)
    monkeypatch.setattr(containment, "time", SimpleNamespace(monotonic=lambda: machine.now))
    reports.store(reports.GATE, Report([replace(ok("fine"), id=name) for name in containment.QUICK]))
    machine.start()
    return machine


def test_a_fatal_xid_cordons_at_once_outlives_a_restart_and_ends_with_the_reset(machine):
    assert machine.published() == ("ChecksPassed", ["ok", "ok"])
    machine.log(FATAL)
    assert (machine.holder, machine.gpus.calls()) == ("watch", [])
    assert not cordon.is_shielded(machine.plane.node("gpu1"))
    assert machine.published() == ("DriverXidFailed", ["ok", "fail"])

    machine.start()
    machine.log(FATAL)
    machine.run(40)
    assert (machine.holder, machine.reasons) == ("watch", ["Cordoned", "GPUUnhealthy"])
    assert machine.events[1][1].startswith(f"GPU {SECOND} (driver.xid, remedy: reset)")

    machine.log(RESET)
    assert (machine.holder, machine.reasons[2:]) == ("", ["Uncordoned", "GPUHealthy"])
    assert machine.published() == ("ChecksPassed", ["ok", "ok"])
    assert not health.PATH.exists()


@pytest.fixture
def confined(machine):
    """The plugin has withdrawn the second GPU after its Xid, and the first takes pods again."""
    machine.offer(machine.gpus.uuid(0))
    machine.log(FATAL)
    machine.run(29)
    assert machine.holder == "watch"
    machine.run(1)
    assert machine.holder == ""
    return machine


def test_the_other_gpu_serves_until_the_plugin_goes_and_not_once_it_offers_the_sick_one_again(confined):
    confined.run(70)
    assert confined.reasons == ["Cordoned", "GPUUnhealthy", "Uncordoned"]
    assert confined.published() == ("DriverXidFailed", ["ok", "fail"])
    confined.offer(is_heard=False)
    confined.run(1)
    assert confined.holder == "watch"
    confined.offer(confined.gpus.uuid(0), confined.gpus.uuid(1))
    confined.run(70)
    assert confined.holder == "watch"
    confined.log(RESET)
    assert (confined.holder, confined.reasons[3:]) == ("", ["Cordoned", "Uncordoned", "GPUHealthy"])


def test_a_dra_plugin_would_offer_the_sick_gpu_so_the_cordon_is_back(confined, monkeypatch):
    monkeypatch.setattr(dra_plugin, "answers", lambda _: True)
    confined.run(1)
    assert confined.holder == "watch"


def test_the_cordon_stays_until_the_scheduler_knows_of_the_loss(machine):
    machine.offer(machine.gpus.uuid(0), is_heard=False)
    machine.log(FATAL)
    machine.run(40)
    assert machine.holder == "watch"
    machine.offer(machine.gpus.uuid(0))
    machine.run(5)
    assert machine.holder == ""


@pytest.mark.parametrize("sharing", ["replicas", "MIG"])
def test_every_share_of_the_sick_gpu_has_to_be_withdrawn(machine, sharing):
    devices = [f"{machine.gpus.uuid(minor)}::{replica}" for minor in (0, 1) for replica in (0, 1)]
    if sharing == "MIG":
        for minor in (0, 1):
            machine.gpus.smi(f"-i {minor} -mig 1")
            machine.gpus.smi(f"mig -i {minor} -cgi 9,9 -C")
        devices = [uuid for uuid in smi.uuids() if uuid.startswith("MIG-")]
    machine.log(FATAL)
    for left, holder in ((3, "watch"), (2, "")):
        machine.offer(*devices[:left])
        machine.run(31)
        assert machine.holder == holder


@pytest.mark.parametrize(
    "line",
    [
        f"{XID}79, GPU has fallen off the bus.",
        f"{XID}154, GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)",
        f"{XID}74, NVLink: fatal error detected on link 3",
        "nvidia-nvswitch0: SXid (PCI:0000:04:00.0): 20034, Fatal, Link 30 LTSSM Fault Up",
        "NVRM: Xid (PCI:0000:3b:00): 119, Timeout waiting for RPC from GSP!",
    ],
    ids=["off the bus", "reboot", "NVLink", "NVSwitch", "the other GPU"],
)
def test_a_fault_that_reaches_further_cordons_again_at_once(confined, monkeypatch, line):
    bus = replace(pci.scan(), nvswitches=(pci.Device("0000:04:00.0", 0x22A3, ""),)) if "SXid" in line else pci.scan()
    monkeypatch.setattr(pci, "scan", lambda: bus)
    confined.log(line)
    assert confined.holder == "watch"
    confined.run(70)
    assert confined.reasons.count("Uncordoned") == 1


@pytest.mark.parametrize("harm", ["memory", "peer-to-peer", "reboot of a worn GPU", "nvidia-smi"])
def test_the_others_are_still_looked_at(confined, harm):
    action = "<gpu_recovery_action>{}</gpu_recovery_action>\n".format
    if harm == "memory":
        confined.gpus.sicken(0)
    elif harm == "peer-to-peer":
        (confined.gpus.root / "run/lab-gpu-fault-0").write_text(action("Drain P2P"))
    elif harm == "nvidia-smi":
        confined.gpus.fail_on(".")
    else:
        worn = "<remapped_rows><remapped_row_failure>Yes</remapped_row_failure></remapped_rows>\n"
        (confined.gpus.root / "run/lab-gpu-fault-1").write_text(worn + action("Reboot"))
    for _ in range(2):
        confined.run(31)
        assert confined.holder == "watch"


def test_a_plugin_that_goes_while_a_look_hangs_is_not_missed(confined, monkeypatch):
    confined.gpus.fail_on(".", hang=True)
    confined.gpus.calls()

    def take_the_plugin_away():
        try:
            eventually(confined.gpus.calls, "a look")
            confined.offer(is_heard=False)
            return eventually(lambda: confined.holder, "the cordon", timeout=20)
        finally:
            confined.lines.append(FATAL)  # ends the look

    with ThreadPoolExecutor() as pool:
        holder = pool.submit(take_the_plugin_away)
        confined.run(31)
    assert holder.result() == "watch"


def test_others_work_costs_no_cordon_unless_it_restarts_the_plugin(confined, monkeypatch):
    for devices, holder in (([confined.gpus.uuid(0)], ""), ([], "watch")):
        with monkeypatch.context() as patch:
            patch.setattr(maintenance, "holder", lambda: "a bootstrap")
            confined.offer(*devices)
            confined.run(40)
            assert confined.holder == holder
        confined.run(10)
    assert confined.reasons.count("Cordoned") == 2


def test_healing_has_the_cordon_of_a_node_that_was_open_and_leaves_it_without(confined, api, monkeypatch):
    member = nodes.named(api, "gpu1")
    cordons.cordon(member, "heal")
    confined.run(40)
    confined.offer()
    confined.run(1)
    with monkeypatch.context() as patch:
        patch.setattr(maintenance, "holder", lambda: "a rollout")
        confined.log(RESET)
        confined.offer(confined.gpus.uuid(0), confined.gpus.uuid(1))
        assert confined.holder == "heal"
        cordons.uncordon(member, "heal")
        confined.run(10)
    before = confined.reasons
    confined.run(10)
    assert (confined.holder, confined.reasons[len(before) :]) == ("", ["GPUHealthy"])


def test_the_cordon_is_back_while_the_service_is_away_and_after_an_outage_of_the_api_server(confined):
    confined.sentry.leave()
    assert confined.holder == "watch"
    confined.start()
    assert confined.holder == ""
    with confined.plane.api_server_down():
        confined.offer(is_heard=False)
        confined.run(1)
    confined.run(5)
    assert confined.holder == "watch"


def test_a_jobs_own_xid_costs_nothing_and_a_warning_only_an_event(machine):
    machine.log(*[f"{XID}{code}, pid=7, name=python" for code in (13, 31, 43)], f"audit: comm={FATAL}")
    assert (machine.gpus.calls(), machine.events, machine.asked) == ([], [], [])
    machine.log(f"{XID}109, pid=7, name=python, Ch 00000008, errorString CTX SWITCH TIMEOUT")
    assert (machine.holder, machine.reasons) == ("", ["GPUDegraded"])
    assert machine.published()[1] == ["ok", "warn"]


@pytest.mark.parametrize("hint", [[f"{XID}63, Row Remapper: New row marked for remapping"], []], ids=["Xid 63", "none"])
def test_a_fault_that_only_nvidia_smi_shows(machine, hint):
    machine.gpus.sicken(1)
    machine.log(*hint)
    machine.run(0 if hint else machine.settings.watch_interval // 2)
    assert machine.holder == "watch"
    assert machine.published() == ("GpuMemoryFailed", ["ok", "fail"])
    machine.gpus.install(H100, H100)
    machine.run(31)
    assert machine.holder == ""


def test_a_gpu_that_leaves_the_bus_without_a_word(machine):
    machine.bus.remove(SECOND)
    machine.run(2)
    assert (machine.holder, machine.reasons) == ("watch", ["Cordoned", "GPUUnhealthy"])
    assert machine.events[1][1].startswith(f"GPU {SECOND} (gpu.present")


def test_a_fault_of_the_timers_stands_after_a_boot_until_its_check_passes(machine):
    reports.store(reports.WATCH, Report([LINKS_DOWN]))
    machine.run(1)
    assert machine.holder == "watch"
    reports.WATCH.unlink()
    machine.start()
    assert (machine.holder, "systemctl start --no-block gpunode-watch.service" in machine.asked) == ("watch", True)
    for found, holder in ((Finding("skipped", "needs gpu.fabric"), "watch"), (ok("up"), "")):
        reports.store(reports.WATCH, Report([replace(found, id="gpu.nvlink")]))
        machine.run(1)
        assert machine.holder == holder


@pytest.mark.parametrize(
    "finding",
    [
        replace(LINKS_DOWN, status="warn"),
        replace(LINKS_DOWN, kind="could_not_run"),
        replace(LINKS_DOWN, remedy="repair"),
        Finding("fail", "", "the module is another", "", "driver.next_boot", remedy="reboot"),
        Finding("fail", "", "the PCI bus has 2 of 8 expected GPUs", "", "gpu.present", remedy="reboot"),
    ],
    ids=["warning", "could not run", "repair", "software", "a validation's count"],
)
def test_what_is_no_definite_fault_of_the_hardware_cordons_nothing(machine, finding):
    reports.store(reports.WATCH, Report([finding]))
    machine.run(10)
    assert machine.holder == ""


def test_anothers_cordon_is_neither_taken_nor_lifted_and_ours_follows_it(machine):
    machine.plane.patch_node("gpu1", spec={"unschedulable": True})
    machine.log(FATAL)
    assert (machine.holder, machine.reasons) == ("other", ["GPUUnhealthy"])
    machine.log(RESET)
    assert machine.holder == "other"
    machine.log(FATAL)
    for _ in range(2):  # the operator's, and then our own
        machine.plane.patch_node("gpu1", spec={"unschedulable": None})
        machine.run(5)
        assert machine.holder == "watch"


def test_a_job_takes_the_cordon_over_and_a_cured_node_is_not_cordoned_again(machine, api, monkeypatch):
    machine.log(FATAL)
    member = nodes.named(api, "gpu1")
    cordons.cordon(member, "heal")
    machine.log(RESET)
    assert machine.holder == "watch", "it was lifted under a drain"

    machine.log(FATAL)
    with monkeypatch.context() as patch:
        patch.setattr(maintenance, "holder", lambda: "a rollout")
        cordons.take_over(member, "heal", "watch")
        machine.gpus.calls()
        machine.log(RESET, FATAL, RESET)
        cordons.uncordon(member, "heal")
        machine.run(60)
        assert (machine.holder, machine.gpus.calls()) == ("", [])
    before = machine.reasons
    machine.run(10)
    assert (machine.holder, machine.reasons[len(before) :]) == ("", ["GPUHealthy"])


def test_a_fault_during_maintenance_is_contained_after_it(machine, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(maintenance, "holder", lambda: "a rollout")
        machine.log(FATAL)
        assert (machine.holder, machine.events) == ("", [])
    machine.run(5)
    assert machine.holder == "watch"


def test_the_gates_policy_decides_while_it_is_against_the_node(machine):
    locks.UNFIT.touch()
    reports.store(reports.GATE, Report([replace(LINKS_DOWN, id="gpu.memory")], policy="warn"))
    machine.log(FATAL)
    assert (machine.holder, machine.reasons, machine.gpus.calls()) == ("", ["GPUUnhealthy"], [])


def test_turning_it_off_lifts_the_cordon_and_keeps_the_events(machine):
    machine.log(FATAL)
    machine.start(contain=False)
    assert machine.holder == ""
    machine.log(RESET)
    assert machine.reasons == ["Cordoned", "GPUUnhealthy", "Uncordoned", "GPUHealthy"]


def test_the_cordon_and_the_event_follow_an_outage_of_the_api_server(machine):
    with machine.plane.api_server_down():
        machine.log(FATAL)
    machine.run(5)
    assert (machine.holder, machine.reasons) == ("watch", ["Cordoned", "GPUUnhealthy"])


def test_a_fatal_xid_does_not_wait_for_an_nvidia_smi_that_hangs(machine):
    machine.gpus.fail_on(".", hang=True)
    threading.Timer(1, machine.lines.append, [FATAL]).start()
    began = time.monotonic()
    machine.log(f"{XID}63, Row Remapper")
    machine.run(1)
    assert (machine.holder, machine.gpus.calls()) == ("watch", ["-q -x"])
    assert time.monotonic() - began < 10


def test_an_nvidia_smi_that_hangs_is_a_fault_the_second_time(machine, monkeypatch):
    monkeypatch.setattr(smi, "TIMEOUT", 0.5)
    machine.gpus.fail_on(".", hang=True)
    machine.log(f"{XID}63, Row Remapper")
    assert machine.holder == ""
    machine.run(5)
    assert (machine.holder, machine.gpus.calls()) == ("watch", ["-q -x"] * 2)
    machine.gpus.install(H100, H100)
    machine.run(30)
    assert machine.holder == ""


def test_one_failure_of_nvidia_smi_revives_no_xid_that_the_driver_has_dismissed(machine):
    (machine.gpus.root / "run/lab-gpu-fault-1").write_text("<gpu_recovery_action>None</gpu_recovery_action>\n")
    machine.log(FATAL)
    machine.run(31)
    before = machine.reasons
    assert machine.holder == ""
    machine.gpus.fail_on(".")
    machine.run(5)
    machine.log(f"{XID}63, Row Remapper")
    machine.gpus.fail_on("^$")
    machine.run(40)
    assert machine.reasons == before
    machine.gpus.fail_on(".")
    machine.log(f"{XID}63, Row Remapper")
    machine.run(10)
    assert machine.holder == "watch"


def test_an_nvidia_smi_that_cannot_be_started_is_no_fault_of_the_hardware(machine, monkeypatch, tmp_path):
    monkeypatch.setattr(commands, "_search_path", lambda: str(tmp_path))
    machine.log(f"{XID}63, Row Remapper")
    machine.run(10)
    assert (machine.holder, machine.events) == ("", [])


def test_a_wrong_result_of_a_validation_cordons_for_as_long_as_it_stands(machine):
    for failures, holder in (([replace(LINKS_DOWN, id="gpu.compute")], "watch"), ([], "")):
        standing.change(partial(replace, failures=failures))
        machine.run(40)
        assert machine.holder == holder


def test_a_fault_outlasts_its_line_in_the_log(machine):
    machine.log(FATAL)
    machine.lines[:] = ["all that the log still has"]
    machine.start()
    machine.run(40)
    assert machine.holder == "watch"
    machine.log(RESET)
    assert (machine.holder, kernel_log.kept()) == ("", [])


def test_a_service_that_has_lost_its_record_looks_before_it_lifts(machine):
    machine.gpus.sicken(1)
    machine.log(f"{XID}63, Row Remapper")
    machine.lines.clear()
    for path in (health.PATH, reports.WATCH):
        path.unlink()
    machine.start()
    machine.run(10)
    assert (machine.holder, "Uncordoned" in machine.reasons) == ("watch", False)


def test_no_two_looks_run_at_once(machine):
    (held, say), (wait, release) = os.pipe(), os.pipe()
    if not (other := os.fork()):
        with examination.turn(0):
            os.write(say, b".")
            os.read(wait, 1)
        os._exit(0)
    try:
        os.read(held, 1)
        machine.log(f"{XID}63, Row Remapper")
        with pytest.raises(watch.MaintenanceError, match="another check"):
            watch.check(machine.settings, 1)
        assert machine.gpus.calls() == []
    finally:
        os.write(release, b".")
        os.waitpid(other, 0)
    machine.run(5)
    assert machine.gpus.calls() == ["-q -x"]
