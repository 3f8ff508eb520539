import pytest
import yaml

from tests.lab.distributions import enterprise
from tests.lab.packages import DRIVER
from tests.support.ansible_runs import playbook
from tests.support.chroot import Chroot

UNIT = DRIVER / "nvidia-persistenced.service"


@pytest.mark.exhaustive
def test_the_role_serves_apt_and_dnf_nodes_in_one_run(rocky, mirror, repositories, tmp_path_factory):
    directory = tmp_path_factory.mktemp("debian")
    debian = Chroot(directory, {})
    own = {
        "debian": repositories.variables,
        "rocky": {
            "nvidia_driver_repository_url": f"{mirror.url}/cuda/rhel9/x86_64",
            "nvidia_driver_repository_key_fingerprint": (mirror.directory / "rpm.fingerprint").read_text(),
        },
    }
    hosts = {
        name: yaml.safe_load(chroot.inventory.read_text())["all"]["hosts"]["image"] | own[name]
        for name, chroot in (("debian", debian), ("rocky", rocky))
    }
    inventory, site = directory / "both.yml", directory / "site.yml"
    inventory.write_text(yaml.safe_dump({"all": {"hosts": hosts, "vars": {"gpunode_image_build": True}}}))
    site.write_text("- hosts: all\n  gather_facts: false\n  roles: [gpunode.stack.nvidia_driver]\n")
    try:
        debian.sh("rm -rf /etc/apt/sources.list /etc/apt/sources.list.d/*")
        # The root that poses as Rocky has no systemd, and the stand-in RPMs have no units.
        rocky.copy(debian.root / "usr/bin/systemctl", "/usr/bin/")
        rocky.write(f"/usr/lib/systemd/system/{UNIT.name}", UNIT.read_text())
        playbook(site, inventory, nvidia_driver_cuda="13.2").succeeded()
        assert debian.versions("libcuda1") == ["595.71.05-1"]
        assert rocky.module_for(enterprise.KERNEL)[0] == "595.71.05"
        assert playbook(site, inventory).succeeded().total("changed") == 0

        playbook("gpunode.stack.remove", inventory).succeeded()
        assert [node.sh("find /etc /usr /var/lib -name '*gpunode*'") for node in (debian, rocky)] == ["", ""]
        assert "nvidia" not in rocky.sh("rpm -qa; cat /etc/dnf/plugins/versionlock.list")
    finally:
        debian.remove()
