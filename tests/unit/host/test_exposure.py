import os

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils.host import exposure

GPU, CONTROL, UVM = os.makedev(195, 0), os.makedev(195, 255), os.makedev(511, 0)
GROUPS = exposure.parse_groups(
    "Character devices:\n136 pts\n195 nvidia\n195 nvidiactl\n511 nvidia-uvm\n\nBlock devices:\n259 nvidia-odd\n"
)
FILES = {"/dev/char/195:0": GPU, "/dev/char/195:255": CONTROL, "/dev/char/511:0": UVM, "/dev/nvidia0": GPU}


@pytest.mark.parametrize(
    ("cgroups", "scope"),
    [
        ("0::/kubepods.slice/kubepods-pod1.slice/cri-containerd-ab.scope\n", "cri-containerd-ab.scope"),
        ("0::/kubepods.slice/crio-ab.scope/container\n", "crio-ab.scope"),
        ("5:memory:/x.scope\n4:devices:/system.slice/docker-ab.scope\n0::/init.scope\n", "docker-ab.scope"),
        ("0::/system.slice/docker-ab.scope/init.scope\n", "docker-ab.scope"),
        ("0::/kubepods/besteffort/pod1/ab\n", ""),
        ("", ""),
    ],
)
def test_the_scope_is_the_one_that_holds_the_device_rules(cgroups, scope):
    assert exposure.scope_of(cgroups) == scope


def test_only_rules_that_allow_reading_and_writing_count():
    shown = (
        "DevicePolicy=strict\nDeviceAllow=char-* m\nDeviceAllow=/dev/char/195:0 rwm\nDeviceAllow=/dev/char/1:3 r\n"
        "Id=a.scope\n\nDevicePolicy=auto\nId=free.scope\n\nDevicePolicy=strict\nId=none.scope\n"
    )
    assert exposure.parse_rules(shown) == {"a.scope": ["/dev/char/195:0"], "none.scope": []}


@pytest.mark.parametrize(
    ("rules", "kept"),
    [
        (["/dev/char/195:0", "/dev/char/195:255", "/dev/char/511:0"], True),
        (["/dev/nvidia0", "/dev/char/195:255", "char-nvidia-uvm"], True),
        (["char-nvidia*"], True),
        (["char-*"], True),
        (["/dev/char/195:0", "/dev/char/195:255"], False),
        (["char-nvidia"], False),
        (["char-pts", "block-*"], False),
        ([], False),
    ],
)
def test_every_device_needs_a_rule(rules, kept):
    assert exposure.covers(rules, [GPU, CONTROL, UVM], GROUPS, FILES.get) is kept
