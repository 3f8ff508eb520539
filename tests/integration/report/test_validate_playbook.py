"""The report under a real ansible-playbook, whatever becomes of the hosts."""

import json
import re
from xml.etree import ElementTree

import pytest

from tests.support import fleets
from tests.support.ansible_runs import playbook
from tests.support.scripted_hosts import scripted_hosts

HOSTILE = fleets.finding("driver.responds", "fail", fleets.MARKUP, fleets.MARKUP, fleets.MARKUP)


@pytest.fixture
def hosts(tmp_path):
    with scripted_hosts(tmp_path) as hosts:
        yield hosts


def validate(hosts, *arguments, env=None, **variables):
    variables = {"gpunode_report_dir": str(hosts.directory / "reports"), **variables}
    return playbook("gpunode.stack.validate", hosts.inventory(), *arguments, env=env, **variables)


def report(hosts):
    return json.loads((hosts.directory / "reports/validate.json").read_text())


def states(hosts):
    return {node["host"]: node["state"] for node in report(hosts)["nodes"]}


def test_every_host_is_reported_and_what_it_said_stays_text(hosts):
    hosts.refusing("away")
    hosts.failing("broken", fleets.MARKUP)
    hosts.fading("fading")
    hosts.answering("good")
    hosts.answering("sick", HOSTILE)
    hosts.this_machine("plain")

    run = validate(hosts)

    assert states(hosts) == {
        "away": "unreachable",
        "broken": "failed",
        "fading": "unreachable",
        "good": "fit",
        "plain": "skipped",
        "sick": "unfit",
    }
    assert (run.code, run.total("failed"), run.total("unreachable"), run.total("changed")) == (4, 2, 2, 0)
    nodes = {node["host"]: node for node in report(hosts)["nodes"]}
    assert nodes["away"]["causes"][0]["cause"] == "the connection was refused"
    assert nodes["good"]["versions"]["driver"] == "580.95.05 (open)"
    assert nodes["broken"]["message"].endswith(fleets.MARKUP)
    assert HOSTILE in nodes["sick"]["findings"]
    assert (
        ElementTree.parse(hosts.directory / "reports/validate.xml").find(".//failure").get("message")
        == fleets.SPELT_OUT
    )
    table = run.output.partition("Show the fleet")[2].partition("TASK [")[0]
    assert "6 hosts: 1 unfit, 1 failed, 2 unreachable, 1 fit (1 only as far as checked), 1 skipped" in table
    assert "good is fit as far as it was checked: 2 ok, 6 skipped. Not checked: plugin.registered" in run.output
    assert "cluster.probe" in [gap["id"] for gap in nodes["good"]["not_checked"]]
    assert "{{ 6 * 7 }}" in table
    assert run.summary[-1].startswith("Next: apply the fixes above")
    assert not set(table) & set("\x1b\x9b\x00\u202e")


def test_a_limit_that_leaves_only_an_unfit_host(hosts):
    hosts.answering("good")
    hosts.this_machine("short", gpunode_gpu_count=64)
    run = validate(hosts, "--limit", "short", "--check").failed_with("short is not fit: the PCI bus has")
    assert (run.code, states(hosts)) == (2, {"short": "unfit"})


@pytest.mark.exhaustive
def test_a_verdict_does_not_outlive_a_validation_that_gave_none(hosts):
    hosts.answering("gpu1")
    validation = {"ansible.builtin.import_role": {"name": "gpunode.stack.k8s_gpu_stack", "tasks_from": "validate"}}
    broken = {**validation, "vars": {"k8s_gpu_stack_namespace": "No Name"}}
    tell = {"ansible.builtin.debug": {"msg": "fit={{ k8s_gpu_stack_fit }}"}}
    play = {"hosts": "all", "gather_facts": False, "vars": {"ansible_pipelining": True}}
    path = hosts.directory / "play.json"
    path.write_text(json.dumps([{**play, "tasks": [validation, tell, {"block": [broken], "rescue": [tell]}]}]))
    assert re.findall(r"fit=(\w+)", playbook(path, hosts.inventory()).succeeded().output) == ["True", "False"]


def test_no_host_can_be_reached(hosts):
    hosts.refusing("away")
    run = validate(hosts).failed_with("validate on 1 host: 1 unreachable")
    assert (run.code, states(hosts)) == (4, {"away": "unreachable"})


@pytest.mark.exhaustive
def test_a_run_that_loses_every_host_still_reports(hosts):
    hosts.answering("gpu1")
    validate(hosts).succeeded()
    assert report(hosts)["ok"]
    hosts.fading("gpu1")
    assert validate(hosts).code == 4
    assert (report(hosts)["ok"], report(hosts)["finished"], states(hosts)) == (False, True, {"gpu1": "unreachable"})


@pytest.mark.exhaustive
def test_a_filter_changes_neither_the_counts_nor_the_exit_status(hosts):
    hosts.answering("good")
    hosts.answering("sick", fleets.MISMATCH)
    run = validate(hosts, env={"ANSIBLE_STRATEGY": "free"}, gpunode_report_filter="[?state=='fit']")
    assert (run.code, states(hosts), report(hosts)["counts"]["unfit"]) == (2, {"good": "fit"}, 1)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("variable", "value", "error"),
    [
        ("gpunode_report_filter", "state=='fit'", "gives something other than a list of nodes"),
        ("gpunode_report_dir", "/dev/null/reports", "Cannot write the report"),
    ],
)
def test_bad_settings_are_refused_before_any_work(hosts, variable, value, error):
    hosts.answering("good")
    assert "Look at the node" not in validate(hosts, **{variable: value}).failed_with(error).output
