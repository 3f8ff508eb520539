"""One node's healing against a real API server, with the node's real operations and record."""

import itertools
import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._kubelet import cordon
from ansible_collections.gpunode.stack.plugins.module_utils._kubelet.own_node import condition_of
from ansible_collections.gpunode.stack.plugins.module_utils._stack.healing import replacement
from ansible_collections.gpunode.stack.plugins.plugin_utils._budget import rollout
from ansible_collections.gpunode.stack.plugins.plugin_utils._budget.ledger import HEALING
from ansible_collections.gpunode.stack.plugins.plugin_utils._kube import cordons, nodes
from ansible_collections.gpunode.stack.plugins.plugin_utils._kube.names import PLUGIN_LABEL
from ansible_collections.gpunode.stack.plugins.plugin_utils._maintenance import breaker
from ansible_collections.gpunode.stack.plugins.plugin_utils._maintenance.heal import Heal, HealResult
from ansible_collections.gpunode.stack.plugins.plugin_utils._maintenance.heal_policy import Policy
from ansible_collections.gpunode.stack.plugins.plugin_utils._maintenance.host import Host
from ansible_collections.gpunode.stack.plugins.plugin_utils._maintenance.roll import Roll
from ansible_collections.gpunode.stack.plugins.plugin_utils._maintenance.visit import Visit
from tests.integration.cluster.test_roll import SETTINGS
from tests.support.ailing import OTHER_GPU, SICK_GPU, Ailing
from tests.support.control_plane import GPU, eventually
from tests.support.kubelets import path_of

KARPENTERS = "AcceleratedHardwareReady"


class Killed(BaseException):
    pass


class Patient(Ailing):
    """With a link to it, over which a controller can die before or after any call."""

    calls_left = -1
    after_a_look = staticmethod(lambda: None)

    def _after(self, reply):
        self.calls_left -= 1
        if not self.calls_left:
            raise Killed
        return reply

    def call(self, operation, **arguments):
        self._after(None)
        return self._after(self.perform(operation=operation, **arguments))

    def check(self, *, probe=True, failed_probe="keep", timeout=None, **_):
        if (timeout or 300) >= self.state.get("passes_in", float("inf")):
            self.sicken("")
        found, unresolved = self.findings(), []
        if self.state["fault"] == "probe" and not (probe or failed_probe == "repeat"):
            found = found[1:]
        elif self.state["fault"] and self.state.get("is_hidden") and not probe:  # as a failed kernel under a pod is
            unresolved, found = found[: self.state["is_hidden"] == "standing"], found[1:]
        elif self.state["fault"] and "reboot" in self.state["made"] and self.state.get("trains_for"):
            self.state["trains_for"] -= 1
            found[0] |= {"status": "warn", "kind": "could_not_run"}
        elif not self.state["fault"] and not self.state.get("is_hidden"):
            found.append({"id": "driver.xid", "status": "ok", "evidence": ""})
        verdict = {"fit": all(each["status"] != "fail" for each in found), "summary": "not fit", "findings": found}
        gpus = [{"uuid": SICK_GPU.uuid, "address": SICK_GPU.address, "pods": self.state.get("pods", [])}]
        self.after_a_look()
        return self._after({**verdict, "unresolved": unresolved, "gpus": gpus})

    def boot_id(self):
        return self._after(self.state["identity"]["boot_id"])


@pytest.fixture
def node(plane, tmp_path):
    plane.add_node("n", labels={PLUGIN_LABEL: "default"})
    plane.add_pod("training", "n", container=GPU)
    plane.add_pod("web", "n")
    return Patient.new("n", tmp_path, plane.kubeconfig)


@pytest.fixture
def heal(node, api):
    budget = rollout.Rollout(api, rollout.Settings(target=HEALING, canary=0, host="h"))

    def run(may_reboot=True, tripped="", timeout=2, wait_timeout=2, **policy):
        drain = replace(SETTINGS.drain, owner="heal", timeout=timeout, wait_timeout=wait_timeout)
        settings, result = replace(SETTINGS, drain=drain, may_reboot=may_reboot, probe=object()), HealResult()
        visit = Visit(Host("h", node, timeout=1), nodes.named(api, "n"), budget, settings, print, result)
        Roll(visit, Heal(visit, result, Policy(**policy), lambda: tripped, node.repair)).run()
        assert not budget.finish()["halted"]
        return result

    return run


def state(plane):
    """Who has cordoned the Node, its conditions that ask for replacement, and its pods."""
    found = plane.node("n")
    assert found["metadata"]["labels"][PLUGIN_LABEL] == "default" and not plane.leases()
    return cordons.holder(found), sorted(replacement.standing(found)), sorted(plane.pods())


def change_tries(directory, change):
    stored = json.loads((directory / "tries.json").read_text())
    change(stored["tries"])
    (directory / "tries.json").write_text(json.dumps(stored))


def test_a_reset_takes_the_gpu_pods_and_the_cordon_of_the_watch(plane, api, node, heal):
    node.sicken()
    cordons.cordon(nodes.named(api, "n"), "watch")
    assert (heal().outcome, node.tries, node.is_locked) == ("healed", [("reset", "helped")], False)
    assert state(plane) == ("", [], ["web"])
    assert not plane.node("n")["metadata"].get("annotations")
    assert [reason for reason in plane.events("n") if reason in ("RemedyTried", "Healed")] == ["RemedyTried", "Healed"]


@pytest.mark.parametrize(("fault", "evidence"), [("xid", "Xid 119"), ("probe", "wrong sum")])
def test_a_fault_that_outlives_reset_and_reboot_ends_as_a_request_until_it_ends(plane, node, heal, fault, evidence):
    node.sicken(fault, cured_by="")
    climbed = [("reset", "failed"), ("reboot", "failed"), ("replace", "asked")]
    for _ in range(2):
        assert (heal().outcome, node.tries, node.is_locked) == ("awaits_replacement", climbed, False)
        assert state(plane) == ("heal", [replacement.CONDITION], [])
    message = condition_of(plane.node("n"), replacement.CONDITION)["message"]
    assert all(part in message for part in ("H100", "GPU-sick", "serial 1650000000001", evidence, "reboot at 20"))
    node.sicken("")
    assert (heal().outcome, state(plane)) == ("healed", ("", [], []))


def test_the_clouds_condition_takes_consent_and_an_empty_node(plane, node, heal):
    node.sicken("worn", cured_by="")
    heal(may_reboot=False)
    assert (node.state["made"], state(plane)) == ([], ("heal", [replacement.CONDITION], ["web"]))
    assert heal(may_reboot=False, cloud_condition=KARPENTERS).outcome == "awaits_replacement"
    assert state(plane) == ("heal", [KARPENTERS, replacement.CONDITION], [])
    assert condition_of(plane.node("n"), KARPENTERS)["status"] == "False"


@pytest.mark.parametrize(
    ("sickness", "may_reboot", "made", "holder", "said"),
    [
        ({"cured_by": "reboot"}, False, ["reset"], "heal", "nvidia_driver_reboot_ok=true"),
        ({"unbootable": "it has no driver", "cured_by": ""}, True, ["reset"], "heal", "was not rebooted"),
        ({"fault": "driver", "cured_by": ""}, True, ["reboot"], "heal", "A reboot did not help"),
        ({"fault": "fabric", "cured_by": ""}, True, ["reboot"], "heal", "A reboot did not help"),
        ({"fault": "module", "cured_by": ""}, True, ["repair"] * 2, "", "Load it."),
        ({"holders": ["trainer (pid 7)"]}, False, [], "", "in use by trainer"),
    ],
    ids=["no consent", "no reboot was made", "no GPU is to blame", "the fabric manager", "software", "a holder"],
)
def test_what_never_leads_to_a_request(plane, node, heal, sickness, may_reboot, made, holder, said):
    node.sicken(**sickness)
    for _ in range(2):
        result = heal(may_reboot)
        assert result.outcome in ("failed", "blocked") and said in result.message
    assert (node.state["made"], state(plane)[:2], node.is_locked) == (made, (holder, []), False)


@pytest.mark.parametrize("obstacle", [{"refuses_resets": True}, {"holders": ["trainer (pid 7)"]}], ids=str)
def test_a_gpu_that_cannot_be_reset_gets_a_reboot(plane, node, heal, obstacle):
    node.sicken(cured_by="reboot", **obstacle)
    assert (heal().outcome, node.state["made"], state(plane)) == ("healed", ["reboot"], ("", [], []))


def test_a_repair_disturbs_no_pod(plane, node, heal):
    node.sicken("module", cured_by="repair")
    assert (heal().outcome, state(plane)) == ("healed", ("", [], ["training", "web"]))
    assert "Cordoned" not in plane.events("n")


def test_a_fault_that_keeps_coming_back_climbs_and_old_tries_are_forgiven(node, heal, tmp_path):
    def relapse(cured_by):
        node.sicken(cured_by=cured_by)
        return heal(max_tries=1).outcome

    assert [relapse("reset"), relapse("reboot")] == ["healed"] * 2
    change_tries(tmp_path, lambda tries: tries[0].update(time=time.time() - Policy.window - 1))
    assert [relapse("reset"), relapse("reset")] == ["healed", "awaits_replacement"]
    assert node.state["made"] == ["reset", "reboot", "reset"]


def test_a_job_on_the_sick_gpu_goes_at_once_and_one_on_a_sound_gpu_gets_its_time(plane, node, heal):
    job = {"container": GPU, "restartPolicy": "Never"}
    plane.add_pod("hung", "n", annotations={"karpenter.sh/do-not-disrupt": "true"}, **job)
    peer = plane.add_pod("peer", "n", **job)
    node.sicken(pods=["default/hung"])

    def end_the_peer():
        """As a rank of one training run does, which hangs for as long as the other is there."""
        eventually(lambda: "hung" not in plane.pods(), "the pod on the sick GPU to go")
        others = {name: "deletionTimestamp" in pod["metadata"] for name, pod in plane.pods().items()}
        plane.api.text("DELETE", path_of(peer), {"gracePeriodSeconds": 0})
        return others

    with ThreadPoolExecutor() as pool:
        others = pool.submit(end_the_peer)
        result = heal(wait_timeout=60, timeout=60)
    assert others.result() == {"peer": False, "training": False, "web": False}
    assert result.outcome == "healed" and "default/hung" in result.pods


def test_a_drain_that_is_blocked_costs_no_try_and_the_sick_node_stays_cordoned(plane, node, heal):
    plane.add_pod("guarded", "n", container=GPU, labels={"app": "guarded"})
    plane.add_budget("guarded", {"app": "guarded"}, 1)
    node.sicken(pods=["default/guarded"])
    assert (heal().outcome, node.tries, state(plane)[0]) == ("blocked", [], "heal")


def test_a_node_that_is_anothers_or_behind_the_breaker_is_left(plane, api, node, heal):
    node.sicken()
    assert heal(tripped="The breaker has tripped").outcome == "halted"
    cordons.cordon(nodes.named(api, "n"), "upgrade")
    assert (heal().outcome, node.tries, state(plane)) == ("skipped", [], ("upgrade", [], ["training", "web"]))


@pytest.mark.parametrize("way", ["kubectl", "node_drain"])
def test_a_node_that_an_operator_has_taken_out_of_service_is_left(plane, api, node, heal, way):
    node.sicken()
    if way == "kubectl":
        plane.patch_node("n", spec={"unschedulable": True})
    else:
        member = nodes.named(api, "n")
        member.change(lambda found: cordon.bare_cordon_patch(found, "watch"))
        cordons.cordon(member, "drain")
    assert (heal().outcome, node.tries, plane.cordoned()) == ("skipped", [], {"n"})


def test_a_fault_that_ends_during_the_drain_gets_no_remedy(plane, node, heal):
    node.sicken()
    node.after_a_look = lambda: node.sicken("")
    assert (heal().outcome, node.state["made"], state(plane)[0]) == ("healed", [], "")
    node.sicken()
    assert (heal().outcome, node.state["made"]) == ("healed", ["reset"]), "or it would be drained for ever"


def test_a_check_that_has_not_run_again_ends_no_fault(node, heal):
    node.sicken()
    node.after_a_look = lambda: node.sicken(node.state["fault"], is_hidden="forgotten")
    assert (heal().outcome, node.state["made"]) == ("healed", ["reset"])


def test_a_reboot_that_leaves_the_same_failure_has_not_helped(node, heal):
    node.sicken("manager", cured_by="")
    assert [heal().outcome, heal().outcome] == ["failed", "blocked"]
    assert node.tries == [("reboot", "failed")]


def test_a_request_is_withdrawn_before_pods_can_land(plane, node, heal, monkeypatch):
    node.sicken("worn", cured_by="")
    heal()
    node.sicken("")
    cordoned, withdraw = [], replacement.withdraw
    monkeypatch.setattr(replacement, "withdraw", lambda own: cordoned.append(plane.cordoned()) or withdraw(own))
    assert (heal().outcome, cordoned) == ("healed", [{"n"}])


def test_an_operator_who_steps_in_during_the_drain_stops_the_remedy(plane, node, heal):
    node.sicken()
    node.after_a_look = lambda: plane.patch_node("n", metadata={"annotations": {cordon.KEEP: "true"}})
    assert (heal().outcome, node.state["made"], state(plane)[0]) == ("blocked", [], "heal")
    assert cordon.is_shielded(plane.node("n"))


def test_a_reset_that_works_and_then_gives_an_error_leads_to_no_reboot(plane, node, heal):
    node.sicken(fails_to_come_up=True)
    assert (heal().outcome, node.state["made"], state(plane)) == ("healed", ["reset"], ("", [], ["web"]))


def test_a_failure_that_a_pod_keeps_from_being_checked_again_is_healed(node, heal):
    node.sicken(is_hidden="standing")
    assert (heal().outcome, node.state["made"]) == ("healed", ["reset"])


def test_a_reboot_has_not_helped_while_the_check_cannot_tell_yet(node, heal):
    node.sicken(cured_by="", trains_for=2)
    assert (heal().outcome, node.tries[1]) == ("awaits_replacement", ("reboot", "failed"))


def test_a_request_stands_until_a_whole_validation_passes(plane, node, heal):
    node.sicken(cured_by="")
    heal()
    node.sicken(cured_by="", is_hidden="forgotten")
    assert [heal().outcome, heal().outcome] == ["awaits_replacement"] * 2
    assert (node.state["made"], state(plane)[:2]) == (["reset", "reboot"], ("heal", [replacement.CONDITION]))


def test_autoscalers_may_have_a_node_that_healing_has_given_up(plane, node, heal):
    node.sicken("worn", cured_by="")
    heal()
    assert plane.node("n")["metadata"]["annotations"] == {cordon.OWNER: "heal"}


def test_a_node_that_waits_for_replacement_does_not_trip_the_breaker(plane, api, node, heal):
    node.sicken("worn", cured_by="")
    heal()
    plane.add_node("next", labels={PLUGIN_LABEL: "default"})
    assert breaker.objection(nodes.named(api, "next"), "", "30%", 1) == ""


def test_a_node_that_serves_without_its_withdrawn_gpu_is_drained_and_reset(plane, node, heal):
    plane.add_node("worn", labels={PLUGIN_LABEL: "default"})
    plane.patch_node("worn", spec={"unschedulable": True})  # which uses up the budget
    node.sicken("xid withdrawn")
    seen = []
    node.after_a_look = lambda: seen.append(plane.node("n")["metadata"]["labels"][PLUGIN_LABEL] != "default")
    assert (heal().outcome, node.state["made"], state(plane)) == ("healed", ["reset"], ("", [], ["web"]))
    assert seen == [False, True, False], "only a plugin that starts anew offers the GPU again"


@pytest.mark.parametrize(
    ("sickness", "resets"),
    [
        ({"fault": "xid other"}, [[SICK_GPU.address, OTHER_GPU]]),
        ({"hides": "other"}, [[SICK_GPU.address], [OTHER_GPU]]),
    ],
    ids=["at once", "one behind the other"],
)
def test_a_second_sick_gpu_gets_its_reset_and_no_reboot(node, heal, tmp_path, sickness, resets):
    node.sicken(**sickness)
    assert (heal().outcome, node.tries) == ("healed", [("reset", "helped")] * len(resets))
    assert [each["gpus"] for each in json.loads((tmp_path / "tries.json").read_text())["tries"]] == resets


def test_a_node_that_has_just_booted_gets_time_for_its_fabric(plane, node, heal):
    node.sicken("fabric", uptime=60, passes_in=120)
    assert (heal().outcome, node.tries, state(plane)) == ("unchanged", [], ("", [], ["training", "web"]))


def test_a_fault_that_is_back_for_the_validation_gets_its_remedy_in_the_same_run(node, heal):
    node.sicken()
    faults = ["", "xid"]
    node.after_a_look = lambda: faults and node.sicken(faults.pop(0))
    assert (heal().outcome, node.state["made"]) == ("healed", ["reset"])


def test_a_node_that_a_person_has_mended_gets_a_reset_again_at_its_next_fault(plane, node, heal):
    node.sicken(cured_by="")
    assert heal(may_reboot=False).outcome == "failed"
    node.sicken("")
    plane.patch_node("n", spec={"unschedulable": None}, metadata={"annotations": None})
    assert [heal().outcome, heal().outcome] == ["healed", "unchanged"]
    node.sicken()
    assert (heal().outcome, node.state["made"]) == ("healed", ["reset", "reset"])


def test_tries_that_were_used_up_by_refusals_say_why_and_how_to_start_anew(node, heal):
    node.sicken(refuses_resets=True)
    heal(may_reboot=False, max_tries=1)
    said = heal(may_reboot=False, max_tries=1).message
    assert "Not Supported" in said and "delete /var/lib/gpunode/healing/tries.json" in said


def test_a_repair_counts_for_a_day_and_a_reset_for_the_week(node, heal, tmp_path):
    def relapse(fault, cured_by, hours):
        change_tries(tmp_path, lambda tries: tries[-1].update(time=time.time() - hours * 3600))
        node.sicken(fault, cured_by)
        return heal(may_reboot=False, max_tries=1).outcome

    node.sicken("module", "repair")
    heal()
    assert [relapse("module", "repair", 23), relapse("module", "repair", 25)] == ["blocked", "healed"]
    assert [relapse("xid", "reset", 0), relapse("xid", "reset", 25)] == ["healed", "blocked"]


@pytest.mark.exhaustive
@pytest.mark.parametrize(("cured_by", "outcome", "requests"), [("reboot", "healed", 0), ("", "awaits_replacement", 1)])
def test_wherever_the_controller_dies_the_next_run_ends_alike(plane, node, heal, tmp_path, cured_by, outcome, requests):
    for node.calls_left in itertools.count(1):
        (tmp_path / "tries.json").unlink(missing_ok=True)
        replacement.withdraw(node._own_node())
        node.sicken(cured_by=cured_by, made=[])
        try:
            heal()
        except Killed:
            assert heal().outcome in (outcome, "unchanged")
        assert (node.state["made"], node.is_locked) == (["reset", "reboot"], False)
        assert state(plane) == ("heal" * requests, [replacement.CONDITION] * requests, [])
        assert len(node.tries) == 2 + requests and all(result for _, result in node.tries)
        if node.calls_left > 0:
            break


@pytest.mark.parametrize(
    ("size", "sick", "found", "trips"), [(1, 1, 1, False), (4, 1, 1, False), (4, 2, 1, True), (4, 0, 2, True)]
)
def test_the_breaker_counts_the_cluster_and_this_run(plane, api, size, sick, found, trips):
    for number in range(8):
        plane.add_node(f"n{number}", gpus=2 if number < size else 0)
    for number in range(sick):
        plane.patch_node(f"n{number}", status={"conditions": [{"type": "GPUHealthy", "status": "False"}]})
    assert ("2 of 4 GPU Nodes" in breaker.objection(nodes.named(api, "n0"), "", "30%", found)) == trips
