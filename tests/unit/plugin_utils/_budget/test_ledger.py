"""The rules of a rollout, under controllers that come, go silent, die and return in any order."""

import json
import random
from collections import Counter
from dataclasses import asdict
from types import SimpleNamespace

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.plugin_utils._budget import census
from ansible_collections.gpunode.stack.plugins.plugin_utils._budget.census import Admission
from ansible_collections.gpunode.stack.plugins.plugin_utils._budget.heartbeat import Pulse
from ansible_collections.gpunode.stack.plugins.plugin_utils._budget.ledger import (
    Census,
    Ledger,
    Policy,
    Refusal,
    allowance,
)
from ansible_collections.gpunode.stack.plugins.plugin_utils._budget.rollout import Settings
from ansible_collections.gpunode.stack.plugins.plugin_utils._kube.process import Process

NODES = [f"n{number}" for number in range(8)]


class World:
    """A cluster, and what really happened in it. It is also the Lease and the clock that a Pulse needs."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.budget, self.canary, self.max_failures = (self.random.randint(*span) for span in ((1, 4), (0, 2), (1, 3)))
        self.ledger, self.api, self.time = Ledger(), self, 0
        self.runs, self.targets = {}, {}  # the runs that are alive
        self.at_work = {}  # by node: the live run that believes that it has it
        self.down = set(self.random.sample(NODES, self.random.randint(0, 2)))
        self.good = Counter()
        self.seen = Counter()

    def now(self):
        return self.time

    def change(self, edit):
        return edit(self.ledger)

    def enter(self, name):
        process, policy, _ = self.runs[name]
        self.ledger.enter(process, policy)
        return policy, self.targets[name]

    def start(self, target=None):
        process = Process("awx", len(self.targets), "", "")
        policy = Policy(process.id, str(self.budget), self.canary, self.max_failures)
        self.runs[process.id] = (process, policy, Pulse(process.id, 15))
        self.targets[process.id] = target or self.random.choice(["580"] * 4 + ["570"])
        self.enter(process.id)
        return process.id

    def kill(self, name):
        del self.runs[name]
        self.at_work = {node: run for node, run in self.at_work.items() if run != name}
        if self.random.random() < 0.5:  # its heartbeat lived to say so
            self.ledger.controllers.pop(name, None)

    def pass_time(self):
        self.time += 5
        for _, _, pulse in self.random.sample(list(self.runs.values()), len(self.runs)):
            pulse.beat(self)

    def hold(self, name, node):
        ledger, (policy, target) = self.ledger, self.enter(name)
        if ledger.halt or ledger.rivals(name, target) or self.at_work.get(node) == name:
            return False
        ledger.accept(name, policy, target)
        count = Census(len(NODES), frozenset(self.down))
        hopeless = ledger.obstacle(name, node, target, None)
        ledger.reap(count, self.time)
        if ledger.obstacle(name, node, target, count):
            self.seen["waited"] += 1
            return False
        assert not hopeless, "the ledger alone must not refuse what a census allows"
        slot = ledger.grant(name, node, node, target)
        ledger.renew(name, node, "drain", self.time + 1000)

        assert node not in self.at_work, "a live run was robbed"
        out = self.down | set(self.at_work)
        assert node in out or len(out) < self.budget or slot.taken_from, "the budget was exceeded"
        assert {self.targets[run] for run in self.at_work.values()} <= {target}, "two targets at once"
        assert self.good[target] >= self.canary or len(self.at_work) < self.canary, "the canary was overtaken"
        self.at_work[node] = name
        self.seen["taken over" if slot.taken_from else "granted"] += 1
        return True

    def end(self, node, outcome):
        name = self.at_work.pop(node)
        self.enter(name)
        slot = self.ledger.renew(name, node, "end", self.time + 1000)
        self.ledger.release(name, node, outcome, "why")
        self.good[self.targets[name]] += outcome == "done"
        if outcome == "failed":
            self.down.add(node)
            assert self.ledger.halt or not (slot.canary or len(self.ledger.failures) >= self.max_failures)
            self.seen["halted"] += bool(self.ledger.halt)
        else:
            self.down.discard(node)

    def step(self):
        pick, roll = self.random.choice, self.random.random()
        halted = self.ledger.halt
        if not self.runs or (roll < 0.05 and len(self.runs) < 3):
            name = self.start()
            if self.random.random() < 0.5 and self.ledger.clear_halt(name, self.targets[name]):
                halted = None
                self.good.clear()
        elif roll < 0.1:
            self.kill(pick(list(self.runs)))
        elif roll < 0.3:
            self.pass_time()
        elif roll < 0.7 or not self.at_work:
            before = self.down | set(self.ledger.slots)
            self.hold(pick(list(self.runs)), pick(NODES))
            after = self.down | set(self.ledger.slots)
            assert after <= before or len(after) <= self.budget
        elif roll < 0.85:
            self.down.add(pick(list(self.at_work)))
        else:
            self.end(pick(list(self.at_work)), pick(["done"] * 5 + ["skipped", "failed"]))
        assert self.ledger.halt or not halted, "a halt went without consent"


@pytest.mark.parametrize("seed", range(10))
def test_no_order_of_events_breaks_a_rule_and_the_next_run_finishes_the_job(seed):
    seen = Counter()
    for world in map(World, range(seed * 20, seed * 20 + 20)):
        for _ in range(200):
            world.step()
        assert Ledger.of(json.loads(json.dumps(asdict(world.ledger)))) == world.ledger

        for name in list(world.runs):
            world.kill(name)
        last = world.start("580")
        if world.ledger.clear_halt(last, "580"):
            world.good.clear()
        left = set(NODES)
        for _ in range(20):
            world.pass_time()
            for node in sorted(left):
                if world.hold(last, node):
                    world.end(node, "done")
                    left.remove(node)
        world.pass_time()
        world.ledger.leave(last)
        assert not left and world.ledger.is_idle, world.ledger
        seen += world.seen
    assert all(seen[event] for event in ("granted", "waited", "taken over", "halted")), seen


def joined(ledger, pid, target="580", **policy):
    process = Process("host", pid, "", "")
    wanted = Policy(**{"rollout": process.id, "canary": 0, **policy})
    ledger.enter(process, wanted)
    ledger.accept(process.id, wanted, target)
    return process.id


@pytest.mark.parametrize(
    ("budget", "size", "nodes"), [("3", 100, 3), ("10%", 1000, 100), ("10 %", 19, 1), ("1%", 5, 1), ("0.7%", 1000, 7)]
)
def test_a_percentage_is_rounded_down_but_not_to_nothing(budget, size, nodes):
    assert allowance(budget, size) == nodes


@pytest.mark.parametrize("budget", ["", "0", "0%", "-1", "101%", "1.5", "ten", "٣"])
def test_a_budget_that_means_nothing_is_refused(budget):
    with pytest.raises(GpuNodeError, match=r"gpunode_max_unavailable .* a number from 1 up"):
        Settings(budget=budget)


def test_the_strictest_budget_counts_and_a_node_that_is_down_needs_none_of_it():
    ledger = Ledger()
    joined(ledger, 1, budget="2")
    generous = joined(ledger, 2, budget="50%")
    count = Census(100, frozenset({"a", "b"}))
    assert "the budget of 2 is in use (a is cordoned or not Ready" in ledger.obstacle(generous, "c", "580", count)
    assert not ledger.obstacle(generous, "a", "580", count)


def test_a_waiter_counts_again_when_there_is_room_and_not_before(monkeypatch):
    ledger, counts = Ledger(), [Census(9, frozenset("ab")), Census(9, frozenset("a"))]
    monkeypatch.setattr(census, "take", lambda *_: counts.pop(0))
    me, waiter = joined(ledger, 1, budget="2"), Admission(SimpleNamespace(now=lambda: 0), census.EVERY_NODE, "c")
    ledger.grant(me, "a", "a", "580")
    assert waiter.obstacle(ledger, me, "580"), "b was cordoned just after the ledger was read"
    assert waiter.obstacle(ledger, me, "580")
    ledger.grant(me, "b", "b", "580")
    assert waiter.obstacle(ledger, me, "580") and len(counts) == 1
    ledger.release(me, "b", "done", "")
    assert not waiter.obstacle(ledger, me, "580")


def test_slices_of_one_job_may_have_different_targets_and_strangers_may_not():
    ledger = Ledger()
    job = Settings.of({}, {"awx_workflow_job_id": 7}).rollout
    first, second = joined(ledger, 1, "a100", rollout=job), joined(ledger, 2, "h100", rollout=job)
    stranger = joined(ledger, 3, "h100")
    assert not ledger.rivals(second, "h100") and not ledger.rivals(stranger, "a100")
    assert ledger.rivals(stranger, "other") == [first, second]


def test_an_overrun_phase_is_a_failure_but_a_live_run_keeps_the_node():
    ledger = Ledger()
    slow, other = joined(ledger, 1), joined(ledger, 2)
    ledger.grant(slow, "a", "a", "580")
    ledger.renew(slow, "a", "reboot", until=100)
    ledger.fail_overdue(slow, now=100)
    assert ledger.is_at_work(100) and not ledger.failures
    ledger.fail_overdue(slow, now=101)
    ledger.reap(Census(1, frozenset()), now=101)
    assert "is working on it" in ledger.obstacle(other, "a", "580", None)
    with pytest.raises(Refusal, match="phase reboot ran past its deadline"):
        ledger.require_no_halt()


def test_a_run_that_was_only_cut_off_keeps_a_fit_nodes_slot_to_its_deadline_and_learns_of_a_takeover():
    ledger = Ledger()
    cut_off, other = joined(ledger, 1), joined(ledger, 2)
    for node in "ab":
        ledger.grant(cut_off, node, node, "580")
        ledger.renew(cut_off, node, "drain", until=100)
    ledger.beat(other)
    ledger.bury(lambda _: None, horizon=ledger.tick)
    ledger.reap(Census(2, frozenset()), now=99)
    assert ledger.grant(other, "a", "a", "580").taken_from == cut_off
    with pytest.raises(Refusal, match="has taken it over"):
        ledger.renew(cut_off, "a", "install", until=200)
    ledger.renew(cut_off, "b", "install", until=200)
    assert ledger.is_live(cut_off)


def test_500_slots_or_1000_failures_fit_into_a_lease():
    ledger = Ledger()
    me = joined(ledger, 1, max_failures=2000)
    names = [f"ip-10-0-0-{number}.eu-west-1.compute.internal" for number in range(1000)]
    target = Settings(target={"mig": "x" * 1000}).target_text
    for name in names[:500]:
        ledger.grant(me, name, name, target)
    assert len(json.dumps(asdict(ledger), separators=(",", ":"))) < 256 * 1024
    for name in names:
        ledger.release(me, name, "failed", "x" * 5000)
    assert len(json.dumps(asdict(ledger))) < 256 * 1024


def test_a_dead_runs_node_that_still_serves_needs_room_in_the_budget():
    ledger = Ledger()
    dead, me = joined(ledger, 1), joined(ledger, 2)
    ledger.grant(dead, "a", "a", "580")
    del ledger.controllers[dead]
    assert "the budget of 1 is in use" in ledger.obstacle(me, "a", "580", Census(9, frozenset("b")))
    assert not ledger.obstacle(me, "a", "580", Census(9, frozenset("ab")))
    assert not ledger.obstacle(me, "a", "580", Census(9, frozenset()))
