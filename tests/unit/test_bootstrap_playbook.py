"""How the bootstrap playbook ends, on recorded hosts that have only the driver's part left to look at."""

import pytest

from tests.support import fleets
from tests.support.recorded_hosts import REBOOT, RecordedHosts
from tests.support.scripted_hosts import scripted_hosts

REST = {
    "runtime": {"changed": False, "handler": "nvidia"},
    "device_plugin": {"changed": False, "expected": True, "remaining": ""},
}
STEPS = ["load nvidia", "load nvidia_uvm"]
LOADS = {"changed": True, "steps": STEPS, "diff": [{"prepared": f"* {step}\n"} for step in STEPS]}


class Hosts(RecordedHosts):
    def gpu(self, name, *findings, **replies):
        check = {
            "node": {"joined": False},
            "findings": [fleets.finding("gpu.present"), *findings, fleets.finding("plugin.registered", "skipped")],
            "versions": fleets.VERSIONS,
            "runtime_handler": "nvidia",
            "offered": {},
        }
        self.add(name, replies={"node_check": check, **replies}, __gpunode_walk={"done": REST})

    def bootstrap(self, *arguments):
        nothing = {"__container_toolkit_wanted": {}, "__k8s_gpu_stack_wanted": {}}
        return self.run("gpunode.stack.bootstrap", *arguments, **nothing)


@pytest.fixture
def hosts(tmp_path):
    hosts = Hosts(tmp_path)
    with scripted_hosts(tmp_path) as scripted:
        scripted.refusing("away")
        hosts.add("away", ansible_connection="ssh", **scripted.hosts["away"])
        yield hosts


def test_each_host_is_counted_once_whatever_became_of_it(hosts):
    hosts.gpu("due", modules=REBOOT | LOADS)
    hosts.gpu("sick", fleets.MISMATCH)
    hosts.gpu("broken", node_info={"failed": True, "msg": "It has no /sys."})
    hosts.gpu("plain", node_info={"node": {"is_gpu_node": False, "passed_through": []}})
    run = hosts.bootstrap("--diff")
    assert (run.code, run.total("failed"), run.total("unreachable")) == (4, 2, 1), run.output
    head, changed, *reasons, last = run.summary
    assert head == "bootstrap on 5 hosts: 1 unfit, 1 failed, 1 unreachable, 1 to be rebooted, 1 without GPUs"
    assert (changed, last) == ("changed: due", "Next: fix the causes above, then run gpunode.stack.bootstrap again.")
    for reason in (fleets.MISMATCH["cause"], "It has no /sys", "the connection was refused", REBOOT["reboot_reason"]):
        assert reason in " ".join(reasons)
    assert "\n* load nvidia\n* load nvidia_uvm\n" in run.output


def test_a_sound_run_is_quiet(hosts):
    hosts.gpu("good")
    run = hosts.bootstrap("--limit=good").succeeded().was_quiet(most_skipped=4)
    assert run.summary[0] == "bootstrap on 1 host: 1 fit"
    assert run.summary[1].startswith("Next: run a pod")


def test_a_run_that_reaches_no_host_still_sums_up(hosts):
    run = hosts.bootstrap()
    assert (run.code, run.total("unreachable"), run.summary[0]) == (4, 1, "bootstrap on 1 host: 1 unreachable")


def test_a_run_whose_last_host_is_unfit_still_sums_up(hosts):
    hosts.gpu("sick", fleets.MISMATCH)
    run = hosts.bootstrap()
    assert (run.code, run.summary[0]) == (4, "bootstrap on 2 hosts: 1 unfit, 1 unreachable")
