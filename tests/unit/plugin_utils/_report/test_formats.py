"""The terminal table and JUnit. The page is tested in a browser."""

import json
from xml.etree import ElementTree

from hypothesis import example, given, settings
from hypothesis import strategies as st

from ansible_collections.gpunode.stack.plugins.module_utils._base.findings import Finding
from ansible_collections.gpunode.stack.plugins.plugin_utils._report import files, junit, terminal
from ansible_collections.gpunode.stack.plugins.plugin_utils._report import node as report
from tests.support import fleets
from tests.support.fleets import checked, failed, fleet, unreachable


def test_the_table_of_a_small_fleet():
    facts = {
        "gpu1": checked(),
        "gpu2": checked(fleets.MISMATCH, driver="570.172.08 (open)"),
        "gpu3": unreachable("gpu3"),
    }
    assert terminal.lines(fleet(facts))[:15] == [
        "validate on 3 hosts: 1 unfit, 1 unreachable, 1 fit",
        "",
        "HOST  STATE        GPUS  DRIVER             CAUSE",
        "gpu2  unfit        8     570.172.08 (open)  driver.versions",
        "gpu3  unreachable                           host.unreachable",
        "gpu1  fit          8     580.95.05 (open)",
        "",
        "1 unfit, driver.versions: library and module versions differ",
        "    on: gpu2",
        f"    fix: {fleets.MISMATCH['fix']}",
        "1 unreachable, host.unreachable: no answer",
        "    on: gpu3",
        "    fix: Check that the machine is on, and the way to it.",
        "",
        "driver: 580.95.05 (open) on 1, 570.172.08 (open) on 1",
    ]


def test_an_upgrade_counts_each_host_once_and_says_what_blocks_it():
    def ended(outcome, *blockers):
        return {"gpunode_upgrade_result": {"outcome": outcome, "blockers": blockers}}

    facts = {name: ended("blocked", "It takes a reboot.") for name in "ab"}
    facts |= {"c": ended("planned"), "d": ended("planned") | unreachable("d"), "e": fleets.without_gpu()}
    plan = fleet(facts, "upgrade", check_mode=True)
    lines = terminal.lines(plan)
    assert lines[0] == "upgrade plan on 5 hosts: 1 unreachable, 2 blocked, 1 planned, 1 skipped"
    assert "2 blocked: It takes a reboot.\n    on: a, b" in "\n".join(lines)
    assert terminal.next_step(plan) == "Next: fix the causes above, then run gpunode.stack.upgrade again."
    assert "without --check" in terminal.next_step(fleet({"c": facts["c"]}, "upgrade", check_mode=True))


def test_the_table_stays_short_when_a_thousand_hosts_each_fail_in_their_own_way():
    facts = {f"gpu{number}": {**checked(kernel=f"6.{number}"), **failed(f"error {number}")} for number in range(1000)}
    lines = terminal.lines(fleet(facts))
    assert len(lines) < 60
    assert {"... and 980 more hosts", "... and 990 more causes"} <= set(lines)


def test_junit_counts_what_it_lists():
    suite = ElementTree.fromstring(junit.render(fleet({**fleets.thousand(), "plain": fleets.without_gpu()})))[0]
    listed = [len(suite.findall(path)) for path in ("testcase", "*/failure", "*/error", "*/skipped")]
    assert listed == [int(suite.get(name)) for name in ("tests", "failures", "errors", "skipped")] == [1001, 17, 10, 1]
    assert suite.find("*/failure").get("type") in ("driver.versions", "plugin.registered")


@settings(derandomize=True, max_examples=25, deadline=None, database=None)
@given(st.text(st.characters(exclude_categories=())))
@example(fleets.MARKUP)
@example("\ud800 \uffff \r")
def test_any_text_from_a_node_can_be_written_and_cannot_steer_a_terminal(tmp_path_factory, text):
    finding = fleets.finding("driver.responds", "fail", text, text or "-", text)
    result = {
        "outcome": "blocked",
        "blockers": [text],
        "pods": [text],
        "changes": {"driver": {"from": text, "to": text}},
    }
    made = fleet(
        {"a": checked(finding, driver=text), "b": {**failed(text), "gpunode_upgrade_result": result}}, "upgrade"
    )
    directory = tmp_path_factory.mktemp("report")
    for step in files.plan(made, directory):
        step.apply()

    assert len(ElementTree.parse(directory / "upgrade.xml").findall(".//testcase")) == 2
    assert json.loads((directory / "upgrade.json").read_text())["nodes"][1]["message"] == json.loads(json.dumps(text))
    one = [Finding(**finding)]
    assert all(line.isprintable() for line in (*terminal.lines(made), *report.table(one), report.summary(one)))


def test_every_format_has_a_sick_gpu_its_pods_and_the_remedies(tmp_path):
    gpu = {"address": "0000:3b:00.0", "model": "H100", "uuid": "GPU-1", "health": "sick", "findings": ["gpu.memory"]}
    made = {"time": 0, "remedy": "reset", "finding": "gpu.memory", "gpus": [gpu["address"]], "result": "failed"}
    facts = {
        **checked(fleets.MISMATCH),
        **failed("blocked: No remedy is left. Allow a reboot."),
        "gpunode_heal_result": {"outcome": "blocked", "message": "No remedy is left. Allow a reboot."},
        "k8s_gpu_stack_gpus": [{**gpu, "pods": ["ml/trainer", "<b>"]}],
        "k8s_gpu_stack_remedies": [made],
    }
    report = fleet({"gpu1": facts}, "heal")
    for step in files.plan(report, tmp_path):
        step.apply()
    texts = ["\n".join(terminal.lines(report)), *(path.read_text() for path in tmp_path.glob("heal.*"))]
    for part in ("H100", "GPU-1", "ml/trainer", "reset", "No remedy is left"):
        assert [part in text for text in texts] == [True] * 4
    assert ", &lt;b&gt;" in (tmp_path / "heal.html").read_text()
