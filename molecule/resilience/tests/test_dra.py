"""Containment and the gate on a node that offers its GPUs through DRA."""

import pytest

from tests.support import boots, dra
from tests.support.boots import until
from tests.support.containment import FATAL, RESET, seconds_until
from tests.support.upgrades import OLD, served_by

FAULT = "/etc/modprobe.d/zz-fault.conf"

pytestmark = pytest.mark.exhaustive


def test_a_fault_cordons_it_and_the_gate_keeps_its_plugin_out_until_the_driver_works(node):
    def was_refused():
        return node.sh(f"grep -rl 'remove Unix domain socket' /var/log/pods/default_{dra.NAME}-* || true")

    with dra.shown_on_failure(node):
        dra.move_and_serve(node)
        seconds_until(node, FATAL, cordoned=True)
        assert boots.await_condition(node, "False")["reason"] == "DriverXidFailed"
        seconds_until(node, RESET, cordoned=False)

        boots.configure(node, gate_timeout=20)
        node.write(FAULT, "install nvidia_uvm /bin/false\n")  # NVML works without it, so the plugin finds GPUs
        boots.reset(node)
        boots.await_kubelet(node)
        until(node, "the DRA plugin to be refused", was_refused)
        until(node, "the kubelet to wipe the slices", lambda: not boots.get(node, "resourceslices")["items"])
        assert node.sh("pgrep -f '^sleep 86400' || true") == ""

        node.sh(f"rm {FAULT}")
        until(node, "the gate to open", lambda: not boots.failed(boots.verdict(node)))
        assert served_by(node.lab).endswith(OLD)
