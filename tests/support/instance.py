"""The lab's VM as a cloud instance: real cloud-init, a server for the bundle, and no controller."""

import json
import tempfile
from pathlib import Path

import yaml

from tests.lab import cloud_init
from tests.lab.cache import artefact
from tests.lab.host import LabError, as_root, run, wait_for
from tests.support import unattended
from tests.support.chroot import Chroot

UNIT = "gpunode-unattended.service"
URL = "http://127.0.0.1:8000/gpunode-stack.pyz"
_SERVER = """[Service]
ExecStart=python3 -m http.server --bind=127.0.0.1 --directory=/srv/files 8000
StandardError=null
[Install]
WantedBy=multi-user.target
"""


class Instance:
    def __init__(self, node):
        self.node, self.lab, self.sh = node, node.lab, node.sh
        self.variables = yaml.safe_load(self.lab.inventory.read_text())["all"]["vars"]
        del self.variables["gpunode_kubeconfig"]
        cloud_init.install(node.vm)
        self.sh("install -d -m 777 /srv/files")
        node.vm.upload(unattended.bundle(), "/srv/files/gpunode-stack.pyz")
        self.enable("lab-files.service", _SERVER)

    def enable(self, unit, text):
        """From the next boot on."""
        self.node.write(f"/etc/systemd/system/{unit}", text)
        self.sh(f"ln -s ../{unit} /etc/systemd/system/multi-user.target.wants/")

    def preinstall_environment(self):
        """As `bake` leaves it. Making it under emulation takes minutes."""
        self.node.vm.upload(_environment(), "/tmp/environment.tar")
        self.sh("tar -xf /tmp/environment.tar -C / && rm /tmp/environment.tar")

    def forget_cluster(self):
        """Like a new machine, except that /root has the kubelet's credentials."""
        self.sh("systemctl stop kubelet && mv /etc/kubernetes/kubelet.conf /root/")
        self.sh("umount -q /var/lib/kubelet/pods/*/volumes/*/*; rm -rf /var/lib/kubelet/pods/*")

    def boot(self, user_data):
        cloud_init.seed(self.node.vm, user_data)
        self.lab.reboot()
        assert "status: done" in self.sh("cloud-init status --wait || cat /var/log/cloud-init-output.log")

    def state(self, unit=UNIT):
        return self.sh(f"systemctl show --value --property=ActiveState {unit}")

    def journal(self, *options, unit=UNIT):
        return self.sh(f"journalctl --quiet --output=cat --unit={unit} {' '.join(options)}")

    def times(self, unit, text):
        """When, in this boot, the unit's journal had this text."""
        entries = map(json.loads, self.journal("--boot --output=json", unit=unit).splitlines())
        return [int(entry["__MONOTONIC_TIMESTAMP"]) / 1e6 for entry in entries if text in str(entry["MESSAGE"])]

    def wait_until(self, what, condition, timeout=1200):
        """`condition` is a shell command. The VM may reboot meanwhile."""
        command = f"until {condition}; do sleep 3; done"
        try:
            wait_for(what, lambda: self.node.vm.ssh(command, timeout=timeout) == "", timeout=timeout, log=Path(UNIT))
        except LabError as error:
            raise AssertionError(self.journal("--lines=60")) from error

    def ended(self):
        """How the unit's last run has ended, a reboot that it makes aside."""
        shown = f"systemctl show --property=ActiveState,ExecMainStatus,Job {UNIT} | xargs"
        busy = "activating|inactive|Job=[0-9]|Status=75"
        self.wait_until(f"{UNIT} to end", f"now=$({shown}) && [ -n \"$now\" ] && ! echo $now | grep -Eq '{busy}'")
        return self.state()

    def require_fit(self):
        assert self.ended() == "active", self.journal("--lines=60")

    def await_gpus(self):
        wanted = r"--for=jsonpath={.status.allocatable.nvidia\.com/gpu}=2"
        self.lab.kubectl("wait", f"node/{self.node.name}", wanted, "--timeout=100s")


def _environment():
    bundle = unattended.bundle()

    def build(out):
        (out / "environment.tar").touch()  # made here, so that it stays the user's
        with tempfile.TemporaryDirectory() as directory:
            chroot = Chroot(Path(directory), {})
            try:
                chroot.copy(bundle, "/bundle")
                # With no variables it stops once it has the environment.
                assert "variables file" in chroot.sh("python3 /bundle bake 2>&1 || true")
                chroot.sh(
                    r"python3 -m compileall -qq -j2 -x '/(kubernetes|ansible_test|aiohttp)/' /opt/gpunode || true"
                )
                run(*as_root(), "tar", "-cf", out / "environment.tar", "-C", chroot.root, "opt/gpunode")
            finally:
                chroot.remove()

    return artefact("bundle-environment", [bundle.parent.name], build) / "environment.tar"
