"""A stand-in for kops's nodeup, which writes containerd's config from the cluster spec at every boot."""

import re
import tomllib

import pytest
import tomlkit
import yaml

from tests.lab.image import GUEST
from tests.support.node import failures, statuses
from tests.support.pods import start_gpu_pod

CONFIG = "/etc/containerd/config.toml"
NODEUP = f"""[Service]
Type=oneshot
ExecStart=cp /opt/kops/config.toml {CONFIG}
ExecStart=systemctl start containerd kubelet
[Install]
WantedBy=multi-user.target
"""


def roll(node, additions):
    """Give nodeup a spec with these `configAdditions`, and boot with it."""
    config = tomllib.loads((GUEST / f"files{CONFIG}").read_text())
    for dotted, value in additions.items():
        *tables, key = (part.strip('"') for part in re.findall(r'"[^"]*"|[^.]+', dotted))
        table = config
        for name in tables:
            table = table.setdefault(name, {})
        table[key] = {"true": True, "false": False}.get(value, value)
    node.write("/opt/kops/config.toml", tomlkit.dumps(config))
    boot_id = node.boot_id()
    node.lab.reboot()
    node.sh("systemctl is-system-running --wait || true")
    assert node.boot_id() != boot_id


@pytest.mark.exhaustive
def test_the_snippet_that_we_print_keeps_the_runtime_with_one_start_per_boot(node):
    node.write("/etc/systemd/system/kops-configuration.service", NODEUP)
    node.sh("systemctl disable containerd kubelet && systemctl enable kops-configuration")
    roll(node, {})
    assert failures(node.validate()) == ["runtime.live"], "nodeup should have wiped our edit"

    generated, pids = node.host.file(CONFIG).content, node.pids()
    refused = node.bootstrap(container_toolkit_runtime_default=True)
    refused.failed_with("kops writes /etc/containerd/config.toml anew")
    output = node.bootstrap().succeeded().output
    assert (node.host.file(CONFIG).content, node.pids()) == (generated, pids)
    start_gpu_pod(node.lab, "through-cdi", "nvidia-smi -L", runtime_class=None)

    snippet = re.search(r"(?m)^spec:\n( .*\n)+", output)[0]
    roll(node, yaml.safe_load(snippet)["spec"]["containerd"]["configAdditions"])
    assert set(statuses(node.validate().succeeded()).values()) == {"ok"}
    assert "has no handler" not in node.bootstrap().succeeded().output
    start_gpu_pod(node.lab, "through-the-handler", "nvidia-smi -L")
    assert node.bootstrap().succeeded().total("changed") == 0
    assert node.containerd_starts() == 1
