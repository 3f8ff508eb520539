"""Every row of the table goes through apply, apply again, down, up and remove, on one node."""

import json

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._agent.row import ROWS
from ansible_collections.gpunode.stack.plugins.module_utils._components.component import daemons_of
from tests.support import hardware
from tests.support.ansible_runs import playbook
from tests.support.node import statuses

# A row that bootstrap leaves alone by default gets its variables here.
EVERYTHING = {
    "k8s_gpu_stack_dcgm": True,
    "nvidia_driver_fabric_manager": "always",
    "nvidia_driver_mig_layout": [{"gpus": [0], "profiles": {"3g.40gb": 2}}, {"profiles": {}}],
    "nvidia_driver_mig_repartition": True,
    "nvidia_driver_gpu_limits": [{"power_limit": 400}],
    "nvidia_driver_gpudirect": ["gdrcopy"],
    "k8s_gpu_stack_device_plugin_mig_strategy": "mixed",
    "container_toolkit_settings": {"nvidia-container-runtime": {"log-level": "debug"}},
}
APPLIED = {row.name for row in ROWS} - {"kernel"}  # only an upgrade changes that
APART = {"mps", "imex"}  # MPS takes no MIG, and molecule/upgrade has both
OURS = "find /etc /usr/local /var/lib/gpunode /run/gpunode /run/cdi -name '*gpunode*' -o -name 'nvidia.yaml' || true"


def bootstrap(node, directory):
    """Returns the rows that it has changed."""
    walk, site = directory / "walk.json", directory / "site.json"
    keep = {"ansible.builtin.copy": {"dest": str(walk), "content": "{{ __gpunode_walk | to_json }}"}}
    here = {"delegate_to": "localhost", "vars": {"ansible_become": False}}
    last = {"hosts": "all", "gather_facts": False, "tasks": [keep | here]}
    site.write_text(json.dumps([{"import_playbook": "gpunode.stack.bootstrap"}, last]))
    run = playbook(site, node.lab.inventory, **EVERYTHING).succeeded()
    assert set(statuses(run).values()) <= {"ok", "skipped"}
    walked = json.loads(walk.read_text())
    assert set(walked["done"]) == APPLIED
    return set(walked["changed_rows"])


def traces(node):
    packages = node.sh("dpkg-query --show '*nvidia*' 'libcuda*' | awk 'NF > 1'")
    return node.sh(OURS), packages, node.sh("containerd config dump")


@pytest.mark.exhaustive
def test_apply_again_down_up_and_remove(bare, tmp_path):
    node, before = bare, traces(bare)
    assert APPLIED - bootstrap(node, tmp_path) <= {"persistence", *APART}  # its package may enable it
    assert bootstrap(node, tmp_path) == set()

    devices = hardware.mig_devices(node.sh("nvidia-smi -L"))
    node.sh("systemctl stop gpunode-watch.timer gpunode-watch")  # or it would report the outage
    node.remove_plugin()
    node.attempt("kernel_modules", state="unloaded").succeeded()
    assert "nvidia" not in node.modules()
    assert "active" not in node.sh(f"systemctl is-active {' '.join(daemons_of(ROWS))} || true").split()

    node.attempt("node_repair", kubeconfig=str(node.lab.kubeconfig)).succeeded()
    hardware.settle(node)
    assert hardware.mig_devices(node.sh("nvidia-smi -L")) == devices == ["3g.40gb"] * 2
    assert bootstrap(node, tmp_path) == {"agent", "device_plugin"}, "all but what this test has stopped is up again"

    playbook("gpunode.stack.remove", node.lab.inventory).succeeded()
    assert traces(node) == before
    assert "nvidia" not in node.modules()
    assert playbook("gpunode.stack.remove", node.lab.inventory).succeeded().total("changed") == 0
