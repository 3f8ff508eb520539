"""The whole bootstrap where there is no GPU, and the bad input that must stop it. Real apt, dpkg and DKMS."""

import pytest

from tests.support.ansible_runs import playbook


def bootstrap(chroot, *arguments, **variables):
    return playbook("gpunode.stack.bootstrap", chroot.inventory, *arguments, gpunode_image_build=True, **variables)


def test_an_image_is_built_once_and_taken_apart_again(sealed):
    config = sealed.sh("containerd config dump")
    bootstrap(sealed, gpunode_gpu_count="8").succeeded()
    assert '"gpu_count": 8' in sealed.sh("cat /etc/gpunode/node.json")
    assert sealed.versions("nvidia-kernel-open-dkms", "libcuda1") == ["580.95.05-1"] * 2
    assert sealed.versions("nvidia-container-toolkit") == ["1.20.0-1"]
    assert "nvidia-container-runtime" in sealed.sh("containerd config dump")
    assert "gpunode.conf" in sealed.sh("lsinitramfs /boot/initrd.img-*")
    assert sealed.sh("systemctl is-enabled gpunode-devices nvidia-persistenced").split() == ["enabled"] * 2
    assert "bundle" in sealed.sh("test -f /etc/systemd/system/kubelet.service.wants/gpunode-gate.service && gpunode -h")

    built = sealed.listing()
    again = bootstrap(sealed).succeeded()
    assert (again.total("changed"), again.summary[0]) == (0, "bootstrap on 1 host: 1 prepared as an image")
    assert sealed.listing() == built

    removal = playbook("gpunode.stack.remove", sealed.inventory, gpunode_image_build=True).succeeded()
    assert removal.summary[0] == "remove on 1 host: 1 removed"
    assert sealed.sh("containerd config dump") == config
    assert sealed.sh("find /etc /usr /var/lib -name '*gpunode*'") == ""
    assert sealed.sh("dpkg --get-selections '*nvidia*' 2>/dev/null") == ""
    assert sealed.sh("find /etc /run -name '*nvidia*' -o -name '*gpunode*'") == ""


def test_a_host_without_gpus_is_skipped(sealed):
    before = sealed.listing()
    for name in ("bootstrap", "validate"):
        assert (
            "Skipping image: it has no NVIDIA GPU"
            in playbook(f"gpunode.stack.{name}", sealed.inventory).succeeded().output
        )
    assert sealed.listing() == before


@pytest.mark.parametrize(
    "chosen", [slice(1, None, 3), pytest.param(slice(None), marks=pytest.mark.exhaustive)], ids=["some", "all"]
)
def test_bad_input_stops_before_any_change(sealed, dead_url, repositories, subtests, chosen):
    cases = [
        ({"nvidia_driver_verison": 580}, ["nvidia_driver_verison", "Did you mean nvidia_driver_version?"]),
        ({"gpunode_restart_batch": "half"}, ["no batch size", "25%"]),
        ({"nvidia_driver_flavour": "opne"}, ["auto, open, proprietary", "opne"]),
        ({"nvidia_driver_version": "570.10"}, ["no version 570.10", "580.95.05, 595.71.05"]),
        ({"nvidia_driver_version": 570.10}, ["the number 570.1.", "Put the version in quotes"]),
        ({"nvidia_driver_repository_url": dead_url}, ["driver repository is unreachable", dead_url, "mirror"]),
        ({"nvidia_driver_repository_key_fingerprint": "A" * 40}, [repositories.driver_fingerprint, "not the expected"]),
        # The driver comes first, and must not be installed when a later part cannot be.
        ({"container_toolkit_version": "1.2.3"}, ["no version 1.2.3", "1.19.1, 1.20.0"]),
        ({"container_toolkit_repository_url": dead_url}, ["toolkit repository is unreachable"]),
        (
            {
                "container_toolkit_repository_key_url": f"{repositories.driver_url}/3bf863cc.pub",
                "container_toolkit_repository_key_fingerprint": repositories.driver_fingerprint,
            },
            ["apt cannot read the toolkit repository", "NO_PUBKEY"],
        ),
    ]
    before = sealed.listing()
    for variables, texts in cases[chosen]:
        with subtests.test(str(variables)):
            bootstrap(sealed, **variables).failed_with(*texts)
            assert sealed.listing() == before


def test_gpunode_hosts_in_the_inventory_is_not_ignored(sealed, tmp_path):
    (tmp_path / "more.ini").write_text("[others]\n[all:vars]\ngpunode_hosts=others\n")
    bootstrap(sealed, "-i", tmp_path / "more.ini").failed_with("Give gpunode_hosts with -e")
    assert "Refuse" not in bootstrap(sealed, "-i", tmp_path / "more.ini", gpunode_hosts="others").succeeded().output


def test_an_unsupported_system_is_refused_by_name(sealed):
    sealed.sh("""printf 'ID=arch\\nPRETTY_NAME="Arch Linux"\\n' >/etc/os-release""")
    before = sealed.listing()
    bootstrap(sealed).failed_with("runs Arch Linux", "Debian 12, Debian 13", "x86_64 or aarch64")
    assert sealed.listing() == before
