"""The CDI spec follows the driver. nvidia-ctk is a stand-in here."""

import pytest

from tests.support import hardware

SPEC = "/var/run/cdi/nvidia.yaml"


@pytest.mark.exhaustive
def test_a_stale_spec_is_replaced_and_rivals_are_named(node):
    current = node.host.file(SPEC).content_string
    assert "libcuda.so.580.95.05" in current
    for path in (SPEC, "/etc/cdi/old.yaml", "/var/run/cdi/copy.yaml"):
        node.write(path, current.replace("580.95.05", "570.86.15"))

    result = node.attempt("cdi_spec").result
    assert "570.86.15 no longer exists" in result["steps"][0]
    assert result["rivals"] == ["/etc/cdi/old.yaml", "/var/run/cdi/copy.yaml"]
    assert node.host.file(SPEC).content_string == current
    assert not node.attempt("cdi_spec").result["changed"]

    assert node.attempt("cdi_spec", state="absent").result["changed"]
    assert node.sh("find /etc /run/cdi -name '*gpunode-cdi*' -o -name nvidia.yaml") == ""
    assert node.host.file("/etc/cdi/old.yaml").exists


@pytest.mark.exhaustive
def test_the_spec_follows_a_driver_that_someone_else_changes(node):
    node.lab.kubectl("delete", "daemonsets", "--all", "-A", "--cascade=foreground")
    node.sh("apt-get update && apt-mark unhold $(apt-mark showhold) && apt-get dist-upgrade --yes")
    node.sh(f"systemctl stop nvidia-persistenced && {hardware.UNLOAD} && modprobe nvidia_uvm")
    node.sh(f"timeout 60 sh -c 'until grep -q 595.71.05 {SPEC}; do sleep 1; done'")
    assert not node.host.file(SPEC).contains("580.95.05")
