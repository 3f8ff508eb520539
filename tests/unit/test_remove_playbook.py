"""The remove playbook on recorded hosts: its calls, its canary, and what it refuses on the controller."""

import json
import re

from tests.support.recorded_hosts import RecordedHosts
from tests.support.removals import removed_node

REMOVE = "gpunode.stack.remove"


def operations(directory):
    calls = map(json.loads, (directory / "calls.jsonl").read_text().splitlines())
    return [call["params"].get("operation", call["name"]) for call in calls]


def test_the_configs_are_undone_between_the_withdrawal_and_the_packages(tmp_path):
    hosts = RecordedHosts(tmp_path)
    told = {"steps": ["remove the driver"], "notes": ["A reboot is due."], "cautions": ["The pin stays."]}
    hosts.add("gpu1", replies=removed_node(**told))
    run = hosts.run(REMOVE).succeeded()
    assert operations(tmp_path / "gpu1") == ["node_info", "inspect", "withdraw", *["toolkit.observe"] * 2, "finish"]
    assert run.total("changed") == 2
    assert "A reboot is due." in run.output
    assert re.findall(r"\[WARNING\]: (.*)", run.output) == ["The pin stays."]
    assert run.summary[:2] == ["remove on 1 host: 1 removed", "1 removed: A reboot is due."]


def test_a_runtime_that_fails_on_the_canary_keeps_its_packages_and_halts_the_rest(tmp_path):
    hosts, replies = RecordedHosts(tmp_path), removed_node()
    replies["node_info"]["node"]["record"] = {"runtime": "crio", "runtime_handler": "gpu"}
    replies["_runtime_node"] = {"failed": True, "msg": "CRI-O does not answer."}
    for name in ("gpu1", "gpu2"):
        hosts.add(name, replies=replies)
    run = hosts.run(REMOVE).failed_with("CRI-O does not answer.")
    assert (run.code, run.summary[0]) == (2, "remove on 2 hosts: 1 failed, 1 not finished")
    (canary,) = hosts.that_ran("_runtime_node")  # whichever was queued first
    (other,) = {"gpu1", "gpu2"} - {canary}
    assert operations(tmp_path / canary)[-2:] == ["withdraw", "crio.observe"]
    assert json.loads(hosts.calls(canary, "_runtime_node")[0]["params"]["request"])["name"] == "gpu"
    assert operations(tmp_path / other) == ["node_info", "inspect"]


def test_a_failure_in_a_batch_stops_the_rest_of_it_and_the_batches_after(tmp_path):
    hosts, names = RecordedHosts(tmp_path), ["gpu1", "gpu2", "gpu3", "gpu4"]
    for name in names:
        hosts.add(name, replies=removed_node(steps=["remove the driver"]))
    # The queue has no fixed order, so whichever is second in the first batch of two fails.
    timeout = "{{ 'never' if ansible_play_batch[1:] == [inventory_hostname] else 60 }}"
    run = hosts.run(REMOVE, gpunode_restart_batch=2, nvidia_driver_lock_timeout=timeout)
    assert (run.code, run.summary[0]) == (2, "remove on 4 hosts: 1 failed, 2 not finished, 1 removed")
    last = sorted(operations(tmp_path / name)[-1] for name in names)
    assert last == ["finish", "inspect", "inspect", "withdraw"]


def test_a_plugin_that_would_keep_mig_from_being_undone_is_refused_before_any_change(tmp_path):
    hosts = RecordedHosts(tmp_path)
    identity = {"boot_id": "now", "system_uuid": "", "hostname": "gpu1"}
    hosts.add("gpu1", replies=removed_node(identity=identity, plugins_in_migs_way=["theirs (pid 7)"]))
    run = hosts.run(REMOVE).failed_with("theirs (pid 7)", "cannot be stopped from here")
    assert (run.code, run.summary[0]) == (2, "remove on 1 host: 1 failed")
    assert operations(tmp_path / "gpu1") == ["node_info", "inspect"]
