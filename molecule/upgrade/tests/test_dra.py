"""A node that offers its GPUs through DRA, with the real kubelet, scheduler and containerd."""

import pytest

from tests.support import boots, dra
from tests.support.node import statuses
from tests.support.upgrades import NEW, OLD, await_workload, served_by

pytestmark = pytest.mark.exhaustive


def test_a_pod_with_a_claim_serves_again_after_a_driver_upgrade(node, upgrades):
    lab = node.lab
    with dra.shown_on_failure(node):
        found = statuses(dra.move_and_serve(node))
        assert [found[name] for name in ("plugin.registered", "cluster.allocatable", "cluster.probe")] == ["ok"] * 3
        assert node.sh("pgrep -x nvidia-device-p || true") == ""
        assert served_by(lab).endswith(OLD)
        assert lab.kubectl("exec", "deployment/serving", "--", "nvidia-smi", "-L").count("UUID") == 1

        upgrades.run(nvidia_driver_version="595").succeeded()
        assert (upgrades.outcomes(), upgrades.leftovers()) == ({node.name: ("upgraded", "reload")}, [])
        await_workload(lab, "Deployment", "serving")
        assert served_by(lab).endswith(NEW)
        assert "dra-paused" not in str(boots.cluster_node(node)["spec"])
        boots.await_condition(node, "True")
