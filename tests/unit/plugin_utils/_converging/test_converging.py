"""Bootstrap's walk, with the node's real walk behind it and rows that only say what they would do."""

import json
from contextlib import nullcontext
from functools import partial

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._agent.row import ROWS
from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.module_utils._base.plan import Plan, Step
from ansible_collections.gpunode.stack.plugins.module_utils._components.component import Component
from ansible_collections.gpunode.stack.plugins.module_utils._stack import converging, guard, maintenance
from ansible_collections.gpunode.stack.plugins.plugin_utils._components.table import HALVES
from ansible_collections.gpunode.stack.plugins.plugin_utils._converging.walk import Walk

NAMES = [row.name for row in ROWS if row.name not in ("kernel", "mig")]
FACTS = {"reason": "", "mode": "", "mode_reason": "", "remaining": "", "survival_limit": "", "reboot_reason": "why"}


class Host:
    """The action, and the node behind it."""

    shows_diff = False

    def __init__(self, monkeypatch):
        self.due, self.refusing, self.failing, self.facts = set(), set(), set(), {}
        self.applied, self.calls, self.earlier, self.is_dry = [], 0, {}, False
        self.rows = [Component() for _ in ROWS]
        for row, real in zip(self.rows, ROWS, strict=True):
            row.name, row.plan = real.name, partial(self._plan, real.name)
        for name, half in HALVES.items():
            monkeypatch.setattr(half, "plan", partial(self._plan, name))
            monkeypatch.setattr(half, "questions", lambda *_: [])
            monkeypatch.setattr(half, "review", lambda *_: [])

    def _plan(self, name, *_):
        if name in self.refusing:
            raise GpuNodeError(f"{name} refuses")
        steps = [Step(f"change {name}", partial(self._change, name))] if name in self.due else []
        return Plan(steps, FACTS | self.facts.get(name, {}))

    def _change(self, name):
        if name in self.failing:
            raise GpuNodeError(f"{name} fails")
        self.due.remove(name)
        self.applied.append(name)

    def on_node(self, _, **arguments):
        self.calls += 1
        params = {
            "questions": [],
            "forecast": None,
            "done": {},
            "stops_for_reboot": False,
            "gives_way": False,
            **arguments,
        }
        with nullcontext() if self.is_dry else guard.permit("the test"):
            return converging.walk(self.rows, json.loads(json.dumps(params)), check_mode=self.is_dry, with_diff=False)

    def run_action(self, name, **_):
        self.applied.append(name.rpartition(".")[2])

    def keep_secret(self, *_):
        pass

    unlogged = waiting_for = nullcontext
    forget_scratch = keep_secret

    def walk(self, *stages, joined=True, reboot_ok=False, check_mode=False):
        for stage in stages:
            self.is_dry = check_mode or stage == "plan"
            params = {"stage": stage, "wanted": {name: {} for name in NAMES}, "named": NAMES, "earlier": self.earlier}
            params |= {"node": {"joined": joined}, "live": True, "kubeconfig": None, "context": None}
            params |= {"reboot_ok": reboot_ok, "reboot_timeout": 1, "caller_reboots": False, "only_checks": check_mode}
            self.last = Walk(self, params, lambda _: None)
            self.last.run()
            self.earlier = {"forecast": self.last.forecast, "done": self.last.done}
        return self.last.outcome


@pytest.fixture
def host(monkeypatch, tmp_path):
    monkeypatch.setattr(guard, "PATH", tmp_path / "lock")
    monkeypatch.setattr(maintenance, "PATH", tmp_path / "maintenance.json")
    return Host(monkeypatch)


def test_a_node_with_nothing_to_do_is_called_once(host):
    assert host.walk("plan", "install", "finish").steps == []
    assert (host.calls, list(host.last.done)) == (1, NAMES)


def test_rows_are_applied_in_the_tables_order_and_neighbours_share_a_call(host):
    host.due = set(NAMES)
    host.walk("plan", "install", "finish")
    assert (host.applied, host.last.changed_rows, host.calls) == (NAMES, NAMES, 4)


@pytest.mark.parametrize("name", NAMES)
def test_any_refusal_comes_before_any_change(host, name):
    host.due, host.refusing = set(NAMES), {name}
    with pytest.raises(GpuNodeError, match=rf"^{name} refuses\nThis came up while planning [^\n]*$"):
        host.walk("plan", "finish")
    assert (host.applied, host.last.outcome.failed_row) == ([], name)


@pytest.mark.parametrize("name", ["toolkit", "runtime"])
def test_a_failure_ends_the_walk_and_keeps_what_was_done(host, name):
    host.due, host.failing = set(NAMES), {name}
    with pytest.raises(GpuNodeError, match=rf'^{name} fails\nThis came up in the step "change {name}" [^\n]*$'):
        host.walk("plan", "finish")
    before = NAMES[: NAMES.index(name)]
    assert (host.applied, host.last.outcome.steps) == (before, [f"change {each}" for each in before])
    assert host.last.outcome.failed_row == name


def test_check_mode_tells_every_step_and_takes_none(host):
    host.due = set(NAMES)
    assert host.walk("plan", "finish", check_mode=True).steps == [f"change {name}" for name in NAMES]
    assert host.applied == []


@pytest.mark.parametrize("foreseen", [True, False])
def test_a_joined_nodes_runtime_restarts_only_in_its_own_stage(host, foreseen):
    host.due, restart = {"gpu_access", "runtime", "device_plugin"}, {"runtime": {"restart_required": True}}
    host.facts = restart if foreseen else {}
    host.walk("plan")
    host.facts = restart
    assert (host.walk("install").awaits_restart, host.applied) == (True, ["gpu_access"])
    assert (host.walk("restart").awaits_restart, host.applied) == (False, ["gpu_access", "runtime"])


def test_a_node_that_serves_no_cluster_restarts_its_runtime_at_once(host):
    host.due, host.facts = {"runtime", "device_plugin"}, {"runtime": {"restart_required": True}}
    assert (host.walk("plan", "install", joined=False).awaits_restart, host.applied) == (False, ["runtime"])


def test_a_runtime_whose_forecast_had_nothing_is_left_alone(host):
    host.due = {"driver"}
    host.walk("plan")
    host.due |= {"runtime", "toolkit_config"}
    host.walk("finish")
    assert host.applied == ["driver", "toolkit_config"]


def test_a_reboot_comes_before_the_rows_that_need_the_driver(host):
    host.due, host.facts = {"driver", "persistence"}, {"modules": {"reboot_required": True}}
    host.walk("plan", "finish", joined=False, reboot_ok=True)
    assert host.applied == ["driver", "reboot", "persistence"]
    assert not host.last.done["modules"]["reboot_required"]
    assert "reboot: why" in host.last.outcome.steps


def test_a_node_under_maintenance_is_only_checked_even_if_the_change_is_all_in_the_cluster(host):
    host.due = {"device_plugin"}
    maintenance.take("kube-system/default/run", 600)
    assert host.walk("plan", "finish", check_mode=True).steps == ["change device_plugin"]
    with pytest.raises(GpuNodeError, match="is at work on this node"):
        host.walk("plan", "finish")
    assert host.applied == []


@pytest.mark.parametrize(
    ("trouble", "state"),
    [
        ("refusing", "while planning this task, so none of its steps was made"),
        ("failing", 'in the step "change toolkit" of the component toolkit. No later step was made'),
    ],
)
def test_an_error_on_the_node_ends_with_how_far_the_work_has_come(host, trouble, state):
    host.due = set(NAMES)
    setattr(host, trouble, {"toolkit"})
    with pytest.raises(GpuNodeError, match=f"^toolkit (refuses|fails)\nThis came up {state}.$"):
        host.walk("plan", "finish")
