"""Every module that runs on a node takes the lock before it looks at anything, unless it is listed as only reading.

Each runs in a child process, which ends at its first step outside of the test's directory.
"""

import json
import os
import sys
from contextlib import ExitStack
from unittest import mock

import pytest
from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.testing import patch_module_args

from ansible_collections.gpunode.stack.plugins.module_utils._host import systemd
from ansible_collections.gpunode.stack.plugins.module_utils._stack import guard, maintenance
from tests.support.ansible_runs import ROOT
from tests.support.lock_owner import FORK, owned_by

# The first two may store a verdict, which an upgrade needs them to do while it has the node.
READERS = (
    "node_check",
    "_publish_verdict",
    "node_info",
    "_gpu_access",
    "_static_plugin:plan",
    ".observe",
    ".preview",
    "_heal_node:plan",
    "_heal_node:examine",
)
PLAN = "_upgrade_node:plan"  # it only reads too, but first lets a step of an interrupted run end
REQUIRED = {"str": "{}", "dict": {}, "list": []}
WENT_ON = "went on"
TOUCHES = ("open", "os.scandir", "os.listdir", "os.mkdir", "os.remove", "os.rename", "subprocess.Popen")


class SpecFound(BaseException):
    pass


def start(name):
    as_a_program = {"__name__": "__main__", "__package__": "ansible_collections.gpunode.stack.plugins.modules"}
    exec((ROOT / f"plugins/modules/{name}.py").read_text(), as_a_program)


def spec_of(name):
    def found(_, argument_spec, **__):
        raise SpecFound(argument_spec)

    with mock.patch.object(AnsibleModule, "__init__", found), pytest.raises(SpecFound) as caught:
        start(name)
    return caught.value.args[0]


@pytest.fixture(scope="module")
def calls():
    """The arguments of each module, and of each of its operations."""
    found = {}
    for path in sorted((ROOT / "plugins/modules").glob("*.py")):
        if "__main__" in path.read_text():
            spec = spec_of(path.stem)
            required = {name: option for name, option in spec.items() if option.get("required")}
            given = {name: (each.get("choices") or [REQUIRED[each["type"]]])[0] for name, each in required.items()}
            if path.stem == "_upgrade_node":
                given |= {"holder": "ours/default/", "request": {"driver": {"timeout": 0}}}
            choices = spec.get("operation", {}).get("choices", [])
            found |= {f"{path.stem}:{each}": {**given, "operation": each} for each in choices} or {path.stem: given}
    assert {"driver_packages", "_runtime_node:containerd.write", "_remove:finish"} < found.keys()
    return found


@pytest.fixture(autouse=True)
def node(tmp_path, monkeypatch):
    monkeypatch.setattr(guard, "PATH", tmp_path / "lock")
    monkeypatch.setattr(guard, "PATIENCE", 0)
    monkeypatch.setattr(guard.locks, "SAMPLING", tmp_path / "sample.lock")
    monkeypatch.setattr(maintenance, "PATH", tmp_path / "maintenance.json")
    monkeypatch.setattr(maintenance, "JOURNAL", tmp_path / "journal.json")
    monkeypatch.setattr(systemd, "is_booted", lambda: True)
    monkeypatch.setattr(os, "geteuid", lambda: 0)


def outcome(call, arguments):
    """What the module answered, or that it went on to the node."""
    ours, theirs = FORK.Pipe()

    def end(text):
        theirs.send(text)
        os._exit(0)

    def watch(event, details):
        subject = str(details[0]) if event in TOUCHES else ""
        if subject and not subject.startswith((str(guard.PATH.parent), sys.prefix, sys.base_prefix, str(ROOT))):
            end(WENT_ON)

    def construct(self, *positional, original=AnsibleModule.__init__, **named):
        original(self, *positional, **named)
        self.exit_json = self.fail_json = lambda **result: end(json.dumps(result))
        sys.addaudithook(watch)

    def work():
        AnsibleModule.__init__ = construct
        with patch_module_args({**arguments, "_ansible_no_log": True}):
            try:
                start(call.partition(":")[0])
            except Exception as error:  # the made-up arguments need not be good for more
                end(repr(error))

    process = FORK.Process(target=work)
    process.start()
    theirs.close()
    process.join()
    return ours.recv()


@pytest.fixture(params=["an upgrade", "a short caller"])
def rival(request):
    with ExitStack() as stack:
        if request.param == "an upgrade":
            maintenance.take("theirs/default/run", 600)
            yield "theirs/default/run"
        else:
            yield f"The rival (process {stack.enter_context(owned_by('The rival')).pid})"


def test_every_change_gives_way_and_names_who_is_at_work(calls, rival):
    passed = {call for call, arguments in calls.items() if rival not in outcome(call, arguments)}
    assert passed - {PLAN} == {call for call in calls if call.endswith(READERS)}
    assert (PLAN in passed) == maintenance.PATH.exists()


def test_a_half_done_upgrade_refuses_all_but_itself_readers_repair_and_removal(calls):
    maintenance.take("theirs/default/run", -1)
    maintenance.JOURNAL.write_text('{"format": 1, "phase": "switching"}')
    passed = {call for call, arguments in calls.items() if "is half done" not in outcome(call, arguments)}
    exempt = ("_upgrade_node:", "node_repair", "_remove:")
    assert passed == {call for call in calls if call.endswith(READERS) or call.startswith(exempt)}


def test_bootstraps_forecast_stops_at_a_half_done_upgrade(calls):
    maintenance.JOURNAL.write_text('{"format": 1, "phase": "reverting"}')
    forecast = {**calls["_converge"], "_ansible_check_mode": True}
    assert "is half done" in outcome("_converge", {**forecast, "gives_way": True})
    assert "is half done" not in outcome("_converge", forecast)


def test_check_mode_waits_for_nobody(calls):
    with owned_by("The rival"):
        said = {call: outcome(call, {**arguments, "_ansible_check_mode": True}) for call, arguments in calls.items()}
    assert not [call for call in calls if "The rival" in said[call]]
    assert said["driver_packages"] == said[PLAN] == WENT_ON


@pytest.mark.parametrize(("check_mode", "takes_it"), [(False, True), (True, False)])
def test_only_a_real_run_has_the_lock_when_it_first_looks(calls, check_mode, takes_it):
    assert outcome("driver_packages", {**calls["driver_packages"], "_ansible_check_mode": check_mode}) == WENT_ON
    assert guard.PATH.exists() == takes_it


def test_a_later_run_of_the_same_rollout_goes_on(calls):
    maintenance.take("ours/default/an-interrupted-run", 600)
    assert outcome("_upgrade_node:stage", calls["_upgrade_node:stage"]) == WENT_ON
