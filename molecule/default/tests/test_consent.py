"""What bootstrap must not do to a node that serves a cluster, or to a cluster that is not the node's."""

import pytest
import yaml

from tests.support.ansible_runs import playbook
from tests.support.node import statuses


@pytest.mark.exhaustive
def test_a_loaded_driver_is_not_changed_on_a_joined_node(node):
    before = node.files()
    node.bootstrap(nvidia_driver_version=595).failed_with("Driver 580.95.05 (open) is loaded", "drain the node")
    assert node.files() == before


@pytest.mark.exhaustive
def test_with_consent_a_driver_is_changed_once_nothing_holds_it(node):
    consent = {"nvidia_driver_version": 595, "nvidia_driver_replace_loaded": True}
    node.sh("systemd-run --unit=trainer sh -c 'exec sleep 3600 </dev/nvidia0'")
    node.bootstrap(**consent).failed_with("in use by", "sleep (pid", "trainer.service")
    assert node.host.package("libcuda1").version == "580.95.05-1"

    node.sh("systemctl stop trainer")
    node.remove_plugin()
    assert set(statuses(node.bootstrap(**consent).succeeded()).values()) == {"ok"}
    assert "595.71.05" in node.host.file("/proc/driver/nvidia/version").content_string
    assert node.host.file("/var/run/cdi/nvidia.yaml").contains("595.71.05")


@pytest.mark.exhaustive
def test_a_second_import_leaves_the_hosts_of_the_first_alone(node, tmp_path):
    site = tmp_path / "site.yml"
    first = {"container_toolkit_runtime_name": "first"}
    second = {"gpunode_hosts": "!all", "container_toolkit_runtime_name": "second"}
    imports = [{"import_playbook": "gpunode.stack.bootstrap", "vars": variables} for variables in (first, second)]
    site.write_text(yaml.safe_dump(imports))
    playbook(site, node.lab.inventory).succeeded()
    config = node.host.file("/etc/containerd/config.toml")
    assert (config.contains("runtimes.first"), config.contains("runtimes.second")) == (True, False)


@pytest.mark.exhaustive
def test_a_failed_canary_is_restored_and_halts_the_restarts(node, tmp_path):
    """Three names for the one VM stand in for three nodes that each need a restart."""
    inventory = yaml.safe_load(node.lab.inventory.read_text())
    inventory["gpu_nodes"]["hosts"] = dict.fromkeys(("a", "b", "c"), inventory["gpu_nodes"]["hosts"]["gpu1"])
    (tmp_path / "three.yml").write_text(yaml.safe_dump(inventory))
    node.refuse_containerd_configs_with("refused")
    config = node.host.file("/etc/containerd/config.toml").content

    run = playbook("gpunode.stack.bootstrap", tmp_path / "three.yml", container_toolkit_runtime_name="refused")
    restarts = run.failed_with("Restart the runtime on one canary").output.partition("one canary")[2]
    assert ["[a]" in restarts, "[b]" in restarts, "[c]" in restarts] == [True, False, False]
    assert node.host.file("/etc/containerd/config.toml").content == config
    assert node.host.service("containerd").is_running


@pytest.mark.exhaustive
def test_without_credentials_it_does_the_nodes_part_and_says_what_is_left(node):
    run = node.bootstrap(gpunode_kubeconfig="").succeeded()
    assert "left to do, because the controller has no cluster credentials" in run.output
    assert statuses(run)["cluster.ready"] == "skipped"


@pytest.mark.exhaustive
def test_another_cluster_is_left_alone(node):
    """A Node with the host's name but another machine's ids is what a wrong kubeconfig looks like."""
    node.sh("systemctl stop kubelet")
    node.lab.kubectl("delete", "runtimeclass", "nvidia")
    other = '{"status": {"nodeInfo": {"bootID": "other", "systemUUID": "other"}}}'
    node.lab.kubectl("patch", "node", node.lab.node_name, "--subresource=status", f"--patch={other}")

    node.bootstrap().failed_with("may be another cluster")
    run = node.bootstrap(gpunode_kubeconfig="", env={"KUBECONFIG": str(node.lab.kubeconfig)}).succeeded()
    assert "no cluster credentials that work for this node" in run.output
    assert "nvidia" not in node.lab.kubectl("get", "runtimeclasses")
