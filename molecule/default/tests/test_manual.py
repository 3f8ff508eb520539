"""The guides, followed to the letter. Their install is in tests/integration/packages/test_installation.py."""

import json

import pytest

from tests.support import boots
from tests.support.faults import log_in_kernel
from tests.support.manual import Reader


def test_getting_started_leads_from_a_bare_node_to_a_gpu_pod(bare, tmp_path):
    reader = Reader.of_lab(bare.lab, tmp_path)
    reader.follow("getting-started", "Name the node")
    reader.follow("getting-started", "Bootstrap")
    assert reader.follow("getting-started", "Run a GPU pod").count("(UUID: GPU-") == 1


@pytest.mark.exhaustive
def test_the_guides_share_a_gpu_then_upgrade_and_heal_the_node(node, tmp_path):
    reader = Reader.of_lab(node.lab, tmp_path)
    reader.follow("getting-started", "Name the node")

    reader.follow("sharing", "Time-slicing")
    boots.until(node, "eight shares", lambda: boots.allocatable(node) == 8)

    reader.follow("upgrading")
    assert node.sh("cat /sys/module/nvidia/version") == "595.71.05"

    # The file lasts until its GPU is reset.
    node.sh("touch /run/lab-gpu-fault-1")
    log_in_kernel(node, "NVRM: Xid (PCI:0001:00:01): 119, pid=1, name=trainer, Timeout after 6s of waiting for RPC")
    boots.await_cordon(node)
    output = reader.follow("healing")
    assert not node.host.file("/run/lab-gpu-fault-1").exists, output
    assert not boots.is_cordoned(node), output + json.dumps(boots.condition(node))

    reader.follow("getting-started", "Run a GPU pod")
    assert boots.allocatable(node) == 8
