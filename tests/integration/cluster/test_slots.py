"""Slots against a real API server. A run is a process of its own, with its real heartbeat."""

import json
import queue
import random
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.modules import rollout_slot
from ansible_collections.gpunode.stack.plugins.plugin_utils._budget import census, rollout, run_lock
from ansible_collections.gpunode.stack.plugins.plugin_utils._budget.ledger import HEALING, Policy, Refusal
from ansible_collections.gpunode.stack.plugins.plugin_utils._budget.ledger_lease import LedgerLease
from ansible_collections.gpunode.stack.plugins.plugin_utils._budget.rollout import Rollout, Settings
from ansible_collections.gpunode.stack.plugins.plugin_utils._drain import drain
from ansible_collections.gpunode.stack.plugins.plugin_utils._kube import cordons, nodes
from ansible_collections.gpunode.stack.plugins.plugin_utils._kube.api import MERGE_PATCH
from ansible_collections.gpunode.stack.plugins.plugin_utils._kube.names import DRA_LABEL, PLUGIN_LABEL
from ansible_collections.gpunode.stack.plugins.plugin_utils._kube.process import Process
from tests.support import ansible_runs
from tests.support.control_plane import eventually
from tests.support.outage_watch import OutageWatch

LEASE = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/gpunode-rollout-default"


class Run:
    """Stands for one ansible-playbook. One `elsewhere` cannot be looked up by its process id."""

    def __init__(self, api, elsewhere=False, **settings):
        self._api, self._child = api, subprocess.Popen(["sleep", "600"])
        self.process = replace(Process.of(self._child.pid), **({"space": "another machine"} if elsewhere else {}))
        self._settings = {"target": "580", "canary": 0, **settings}

    def __call__(self, check_mode=False, **settings):
        """As each task makes one."""
        return Rollout(self._api, Settings(**self._settings | settings), controller=self.process, check_mode=check_mode)

    def kill(self):
        self._child.kill()
        self._child.wait()


@pytest.fixture
def start(api, plane):
    runs = []
    yield lambda **settings: runs.append(Run(api, **settings)) or runs[-1]
    for run in runs:
        run.kill()


def add_nodes(plane, count):
    return [
        plane.add_node(f"n{number}", labels={PLUGIN_LABEL: "default"})["metadata"]["name"] for number in range(count)
    ]


def refusal(call, *arguments):
    with pytest.raises(Refusal) as raised:
        call(*arguments)
    return raised.value


def vanish(api, holder, slots):
    """What a run leaves whose whole machine went, heartbeat and all. `slots` has each node's deadline."""

    def edit(ledger):
        ledger.enter(holder, Policy(holder.id, "9", 0))
        ledger.accept(holder.id, Policy(holder.id, "9", 0), "570")
        for name, until in slots.items():
            ledger.grant(holder.id, name, name, "570")
            ledger.renew(holder.id, name, "reboot", until)

    LedgerLease(api, "kube-system", "default").change(edit)


def test_two_rollouts_at_once_never_exceed_the_budget(plane, api, start):
    names = add_nodes(plane, 20)
    plane.patch_node("n18", spec={"unschedulable": True})
    plane.patch_node("n19", status={"conditions": [{"type": "Ready", "status": "Unknown"}]})
    plane.add_node("cpu", ready=False)  # not one of ours
    seconds = random.Random(6)
    work = {name: seconds.uniform(0.3, 1) for name in names[:19]}
    done = []

    def roll(run, name):
        run().hold(name, "drain", 60)
        if name in done:
            return run().release(name, "unchanged")
        member = nodes.named(api, name)
        drain.run(member, drain.Options(owner="upgrade"))
        run().renew(name, "install", 60)
        time.sleep(work[name])
        done.append(name)
        cordons.uncordon(member, "upgrade")
        return run().release(name, "done")

    def playbook(run, order):
        with ThreadPoolExecutor(6) as forks:
            list(forks.map(lambda name: roll(run, name), order))
        return run().finish()

    runs = [start(budget="25%", canary=1), start(budget="25%", canary=1)]
    with OutageWatch(plane) as watch, ThreadPoolExecutor() as operators:
        results = list(operators.map(playbook, runs, [names[:19], names[17::-1]]))
    ours = [len(down - {"cpu"}) for down in watch.history]
    assert max(ours) == 5, watch.history
    assert ours[2:5] == [2, 3, 2], "the canary goes alone"
    assert sorted(done) == sorted(work)
    assert [result["failures"] for result in results] == [{}, {}]
    assert plane.cordoned() == {"n18"} and not plane.leases()


def test_a_freed_slot_goes_to_one_waiter_at_once_and_the_others_ask_for_nothing(plane, start, monkeypatch):
    first, *others = add_nodes(plane, 9)
    run, grants, counts, take = start(), queue.Queue(), [], census.take
    run().hold(first, "drain", 60)
    monkeypatch.setattr(census, "take", lambda *given: counts.append(given) or take(*given))
    monkeypatch.setattr(rollout, "time", SimpleNamespace(monotonic=time.monotonic))  # a waiter may not sleep

    def wait(name):
        try:
            run().hold(name, "drain", 60)
        finally:
            grants.put(name)

    with ThreadPoolExecutor(len(others)) as forks:
        waiters, holder = [forks.submit(wait, name) for name in others], first
        for _ in others:
            time.sleep(0.5)
            run().release(holder, "done")
            holder = grants.get(timeout=60)
    assert [waiter.exception() for waiter in waiters] == [None] * len(others)
    assert len(counts) <= 2 * len(others), "all at once, the waiters would take 36 counts"


def test_a_waiter_is_not_refused_before_it_has_had_its_turn(plane, start):
    add_nodes(plane, 2)
    run = start(timeout=1)
    run().hold("n0", "drain", 60)
    turn = f"waiting {LEASE.rpartition('/')[2]} {run().holder}"
    with ThreadPoolExecutor(1) as forks:
        with run_lock.attempt(turn):
            waiter = forks.submit(run().hold, "n1", "drain", 60)
            time.sleep(1)
            run().release("n0", "done")
            time.sleep(2)
        assert waiter.exception(timeout=60) is None


def test_a_percentage_is_never_taken_of_a_whole_cluster_unasked(plane, start):
    plane.add_node("static", labels={"pool": "gpu"})
    run = start(budget="5%")
    for call in (lambda: run().join("static"), lambda: run().hold("static", "drain", 60)):
        with pytest.raises(GpuNodeError, match="5% would be of the whole cluster"):
            call()
    assert run(selector="pool=gpu").hold("static", "drain", 60)["waiting_for"] == ""


def test_a_halt_outlives_its_run_and_only_consent_clears_it(plane, start):
    add_nodes(plane, 4)
    first = start(max_failures=2, budget="3", rollout="job-1", clear_halt=True)
    first().join("n0")
    for name, halted in {"n0": False, "n1": True}.items():
        first().hold(name, "install", 60)
        assert bool(first().release(name, "failed", "the driver did not load")["halted"]) == halted
    assert "n1 failed (the driver did not load), as did n0" in str(refusal(first().hold, "n2", "drain", 60))
    assert refusal(first().join, "n2").kind == "halted"
    assert first().finish()["failures"].keys() == {"n0", "n1"}
    assert plane.events("n1") == ["SlotTaken", "RolloutFailed", "RolloutHalted"]

    assert refusal(start(rollout="job-1", clear_halt=True)().join, "n2").kind == "halted", "a late slice"
    second = start(target="570")
    assert refusal(second().join, "n2").kind == "halted"
    assert second(clear_halt=True, check_mode=True).join("n2")["cleared_halt"]
    assert plane.leases()[0]["spec"]["holderIdentity"] == "halted"
    assert second(clear_halt=True).join("n2")["cleared_halt"]
    second().hold("n2", "drain", 60)


def test_another_target_is_refused_until_its_run_is_dead_and_a_dead_runs_node_counts_until_it_is_fit(plane, api, start):
    add_nodes(plane, 3)
    old, new = start(budget="2"), start(target={"driver": "570"}, timeout=1)
    for name in ("n0", "n1"):
        old().hold(name, "reboot", 3600)
        cordons.cordon(nodes.named(api, name), "upgrade")
    assert 'is rolling out 580, and this run asks for {"driver": "570"}' in str(refusal(new().join, "n2"))

    old.kill()
    with pytest.raises(GpuNodeError, match="has ended"):  # as its worker would find
        old().renew("n0", "validate", 60)
    assert [new().join(name)["interrupted"] for name in ("n0", "n2")] == [True, False]
    assert "n0 was interrupted in phase reboot" in str(refusal(new().hold, "n2", "drain", 60))
    assert refusal(new(timeout=3600).hold, "n2", "drain", 60).kind == "stalled", "nobody waits a second time"

    taken = new().hold("n0", "install", 60)
    assert (taken["taken_from"], taken["previous_phase"]) == (old.process.id, "reboot")
    cordons.uncordon(nodes.named(api, "n0"), "upgrade")
    new().release("n0", "done")
    plane.patch_node("n1", spec={"unschedulable": None})
    new().hold("n2", "drain", 60)
    assert refusal(new().renew, "n1", "drain", 60).kind == "lost"
    assert refusal(new(host="twin").hold, "n2", "drain", 60).kind == "ambiguous"
    new().release("n2", "done")
    assert new().finish()["interrupted_nodes"] == []
    assert not plane.leases()


def test_from_another_machine_silence_frees_a_slot_and_a_heartbeat_keeps_one(plane, api, start):
    add_nodes(plane, 2)
    live, new = start(elsewhere=True, budget="2", target="570"), start(target="570", takeover_after=15)
    live().hold("n1", "reboot", 3600)
    gone = Process("awx-job-7", 1, "a pod that is gone", "1")
    vanish(api, gone, {"n0": time.time() + 3600})
    cordons.cordon(nodes.named(api, "n0"), "upgrade")  # a node that still serves would have to wait for the budget
    with ThreadPoolExecutor() as forks:
        theirs = forks.submit(new().hold, "n1", "drain", 60)
        try:
            taken = new().hold("n0", "drain", 60)
            assert taken["taken_from"] == gone.id and 10 < taken["waited"] < 600
            cordons.uncordon(nodes.named(api, "n0"), "upgrade")
            new().release("n0", "done")
            time.sleep(2)
            assert not theirs.done()
            live().renew("n1", "validate", 60)
        finally:
            live().release("n1", "done")
        assert theirs.result()["taken_from"] == ""


@pytest.mark.exhaustive
def test_an_api_server_that_was_away_makes_nobody_look_dead(plane, start):
    add_nodes(plane, 1)
    live, new = start(elsewhere=True), start(takeover_after=15)
    live().hold("n0", "reboot", 3600)
    new().join("n0")
    with ThreadPoolExecutor() as forks:
        theirs = forks.submit(new().hold, "n0", "drain", 60)
        try:
            with plane.cluster.apiserver.frozen():
                time.sleep(40)
            time.sleep(25)
            assert not theirs.done()
        finally:
            live().release("n0", "done")
        assert theirs.result()["taken_from"] == ""


def test_a_node_that_was_never_released_is_a_failure_and_a_run_that_never_finishes_leaves_nothing(plane, start):
    add_nodes(plane, 1)
    run = start(max_failures=2)
    run().hold("n0", "reboot", 60)
    assert run().finish()["failures"] == {"n0": "the run ended with it in phase reboot"}
    run().join("n0")
    assert plane.leases()
    run.kill()
    eventually(lambda: not plane.leases(), "the heartbeat to sign off")


@pytest.mark.parametrize(("key", "cause"), [("format", "from a newer gpunode.stack"), ("ledger", "delete the Lease")])
def test_a_lease_that_cannot_be_read_is_not_overwritten(plane, api, key, cause):
    add_nodes(plane, 1)
    vanish(api, Process("other", 1, "elsewhere", "1"), {})
    patch = {"metadata": {"annotations": {f"gpunode.stack/{key}": "2"}}}
    before = plane.api.request("PATCH", LEASE, patch, content_type=MERGE_PATCH)
    with pytest.raises(GpuNodeError, match=cause):
        Rollout(api, Settings(), check_mode=True).hold("n0", "drain", 60)
    assert plane.leases()[0]["metadata"]["annotations"] == before["metadata"]["annotations"]


@pytest.mark.exhaustive
def test_the_modules_example_rolls_under_ansible_with_settings_as_strings(plane, kubeconfig, tmp_path):
    names = add_nodes(plane, 3)
    example = rollout_slot.EXAMPLES.replace("ansible.builtin.reboot:", "ansible.builtin.debug:")
    (tmp_path / "play.yml").write_text(example.replace("budget: 10%", "budget: 2\n        canary: '1'"))
    (tmp_path / "hosts.json").write_text(json.dumps({"gpu_nodes": {"hosts": dict.fromkeys(names)}}))
    arguments = (tmp_path / "play.yml", tmp_path / "hosts.json", "--connection=local")
    with OutageWatch(plane) as watch:
        output = ansible_runs.playbook(*arguments, env={"K8S_AUTH_KUBECONFIG": kubeconfig}).succeeded().output
    assert [watch.outages(name) for name in names] == [1, 1, 1] and watch.most <= 2
    assert output.count("slot taken as a canary for firmware 2.4") == 1
    assert plane.events("n0") == ["SlotTaken", "Cordoned", "RolloutPhase", "Uncordoned", "RolloutDone"]
    assert not plane.leases()


CLIQUE = "nvidia.com/gpu.clique"


def add_cliques(plane, cliques="abc", size=3):
    labels = {f"{name}{n}": {PLUGIN_LABEL: "default", CLIQUE: name} for name in cliques for n in range(size)}
    return [plane.add_node(name, labels=own)["metadata"]["name"] for name, own in labels.items()]


def waits(run, name):
    return run(check_mode=True).hold(name, "drain", 60)["waiting_for"]


@pytest.mark.parametrize("target", ["580", HEALING])
def test_a_clique_takes_one_slot_and_all_of_it_goes_down_together(plane, api, start, target):
    names, run = add_cliques(plane), start(topology=CLIQUE, target=target, canary=int(target != HEALING))
    together, seen = {clique: threading.Barrier(3, timeout=120) for clique in "abc"}, []

    def roll(name):
        run().hold(name, "drain", 60)
        plane.patch_node(name, spec={"unschedulable": True})
        together[name[0]].wait()
        seen.append({each[0] for each in census.take(api, [PLUGIN_LABEL], []).down})
        together[name[0]].wait()
        plane.patch_node(name, spec={"unschedulable": False})
        run().release(name, "done")

    with ThreadPoolExecutor(len(names)) as forks:
        list(forks.map(roll, sorted(names, key=lambda name: name[1])))
    assert sorted(map(sorted, seen)) == [[name[0]] for name in names]
    run().finish()
    assert api.get(LEASE) is None


def test_a_percentage_is_of_cliques_and_one_that_has_a_node_down_counts(plane, start):
    add_cliques(plane)
    plane.add_node("alone", labels={PLUGIN_LABEL: "default"})
    plane.patch_node("c0", spec={"unschedulable": True})
    run = start(topology=CLIQUE, budget="50%")
    run().hold("a0", "drain", 60)
    assert [name for name in ("a1", "b0", "c1", "alone") if waits(run, name)] == ["b0", "alone"]
    assert "the budget of 2 is in use" in waits(run, "b0")


def test_a_node_that_loses_its_label_while_it_is_down_stays_in_its_clique(plane, start):
    add_cliques(plane)
    first = start(topology=CLIQUE)
    first().hold("a0", "reboot", 60)
    plane.patch_node("a0", metadata={"labels": {CLIQUE: None}}, spec={"unschedulable": True})
    first.kill()
    run = start(topology=CLIQUE)
    assert run().hold("a0", "reboot", 60)["previous_phase"] == "reboot"
    assert (waits(run, "a1"), bool(waits(run, "b0"))) == ("", True)


@pytest.mark.parametrize("in_slots", [True, False])
def test_nodes_that_lose_their_label_while_down_do_not_raise_a_percentage(plane, start, in_slots):
    add_cliques(plane, "ab", size=4)
    run = start(topology=CLIQUE, budget="50%" if in_slots else "80%")
    for name in ("a0", "a1", "a2")[: 3 if in_slots else 1]:
        if in_slots:
            run().hold(name, "reboot", 60)
        plane.patch_node(name, metadata={"labels": {CLIQUE: None}}, spec={"unschedulable": True})
    assert "the budget of 1 is in use" in waits(run, "b0")


def test_no_serving_node_goes_while_more_cliques_are_down_than_the_budget(plane, start):
    add_cliques(plane)
    for name in ("a0", "a1", "a2", "b0"):
        plane.patch_node(name, spec={"unschedulable": True})
    run = start(topology=CLIQUE)
    assert [name for name in ("a0", "b0", "b1", "c0") if waits(run, name)] == ["b1", "c0"]


def test_nodes_with_dra_and_with_the_device_plugin_share_one_budget(plane, start):
    kinds = {"plugin": {PLUGIN_LABEL: "default"}, "dra": {DRA_LABEL: "true"}, "cpu": {}}
    for name, labels in kinds.items():
        plane.add_node(name, labels=labels)
    run, kept_waiting = start(), {}
    for down in kinds:
        plane.patch_node(down, spec={"unschedulable": True})
        kept_waiting[down] = [name for name in ("plugin", "dra") if waits(run, name)]
        plane.patch_node(down, spec={"unschedulable": False})
    assert kept_waiting == {"plugin": ["dra"], "dra": ["plugin"], "cpu": []}


def test_a_run_that_counts_nodes_keeps_its_budget_beside_one_that_counts_cliques(plane, api, start):
    add_cliques(plane)
    by_node, by_clique = start(), start(topology=CLIQUE, target=HEALING)
    by_node().hold("a0", "drain", 60)
    stored = json.loads(api.get(LEASE)["metadata"]["annotations"]["gpunode.stack/ledger"])
    released = json.loads((ansible_runs.ROOT / "tests/unit/formats/1/ledger.json").read_text())
    assert stored.keys() == released.keys(), "the earlier release could not share this rollout"
    assert "the budget of 1 is in use" in waits(by_clique, "a1")


@pytest.mark.parametrize("label", [f"{CLIQUE}=a", "a b", "a/b/c"])
def test_a_topology_that_is_no_label_is_refused(label):
    with pytest.raises(GpuNodeError, match="without a value"):
        Settings(topology=label)
