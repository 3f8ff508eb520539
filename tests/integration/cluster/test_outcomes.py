"""What real playbook runs make of a downgrade, and of a switch given as one letter. The hosts' modules are scripted."""

import json

from ansible_collections.gpunode.stack.plugins.plugin_utils._kube.names import PLUGIN_LABEL
from tests.support.recorded_hosts import RecordedHosts

CLOSED = {"trusts_variable": False, "trusts_annotations": False, "strategy": "cdi-cri"}


def replies(plane, name):
    plane.add_node(name, boot_id=f"boot-{name}", labels={PLUGIN_LABEL: "default"})
    identity = {"hostname": name, "boot_id": f"boot-{name}", "system_uuid": ""}
    node = {"identity": identity, "is_gpu_node": True, "joined": True, "gpus": [{}, {}], "driver": None, "record": {}}
    node |= {"runtime": "containerd", "gpu_access": CLOSED}
    findings = [{"id": "plugin.registered", "status": "ok", "evidence": "scripted"}]
    seen = {"findings": findings, "runtime_handler": "", "offered": {"nvidia.com/gpu": 2}, "versions": {}}
    return {"node_info": {"node": node}, "node_check": {"node": node, **seen}}


def reported(directory, playbook):
    return {node["host"]: node for node in json.loads((directory / f"{playbook}.json").read_text())["nodes"]}


def test_a_downgrade_has_its_consent_passed_on_and_is_reported_as_one(plane, kubeconfig, tmp_path):
    hosts, script = RecordedHosts(tmp_path), replies(plane, "gpu1")
    change = {"from": "1.20.0", "to": "1.19.1", "direction": "down"}
    script["_upgrade_node"] = {"survey": {**script["node_info"], "changes": {"toolkit": change}}, "progress": {}}
    given = {"gpunode_kubeconfig": kubeconfig, "gpunode_report_dir": str(tmp_path), "k8s_gpu_stack_probe": False}
    hosts.add("gpu1", replies=script, gpunode_allow_downgrade="y", container_toolkit_mode="jit-cdi", **given)

    run = hosts.run("gpunode.stack.upgrade").succeeded()

    request = hosts.calls("gpu1", "_upgrade_node")[0]["params"]["request"]
    assert request["allow_downgrade"] is True
    assert (request["toolkit"]["allow_escapes"], request["toolkit"]["mode"]) == (False, "jit-cdi")
    upgrade = reported(tmp_path, "upgrade")["gpu1"]["upgrade"]
    assert (upgrade["outcome"], upgrade["changes"]) == ("downgraded", {"toolkit": change})
    assert "upgraded" not in run.output.lower()
    assert (run.summary[0], run.summary[-1]) == ("upgrade on 1 host: 1 downgraded", "Next: nothing.")
    assert "upgrade: 0 done, 1 in work (gpu1), 0 left" in run.was_quiet(most_skipped=6).output
    assert "upgrade: 1 done, 0 in work, 0 left" in run.output


def test_one_letter_asks_for_the_probe(plane, kubeconfig, tmp_path):
    hosts, given = RecordedHosts(tmp_path), {"gpunode_kubeconfig": kubeconfig, "gpunode_report_dir": str(tmp_path)}
    for word in "ytn":
        hosts.add(word, replies=replies(plane, word), k8s_gpu_stack_probe=word, k8s_gpu_stack_probe_timeout=1, **given)
    hosts.run("gpunode.stack.validate")
    probed = {
        host: [finding["status"] != "skipped" for finding in node["findings"] if finding["id"] == "cluster.probe"]
        for host, node in reported(tmp_path, "validate").items()
    }
    assert probed == {"y": [True], "t": [True], "n": [False]}
