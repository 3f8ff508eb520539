"""The package modules against real apt, dpkg and DKMS, with stand-ins for Ubuntu's packages and NVIDIA's for it."""

import fcntl
import os

import pytest

from tests.lab.distributions.ubuntu import KERNEL, LIBRARIES, NEXT_KERNEL


@pytest.fixture
def nvidia(mirror):
    fingerprint = (mirror.directory / "deb.fingerprint").read_text()
    return {"url": f"{mirror.url}/cuda/ubuntu2404/x86_64", "key_fingerprint": fingerprint}


def installed(node):
    """NVIDIA's packages, without the precompiled modules, which have the kernel's version."""
    rows = map(str.split, node.sh("dpkg-query -Wf '${db:Status-Status} ${Package} ${Version}\\n'").splitlines())
    found = {row[1]: row[2].partition("-")[0] for row in rows if row[0] == "installed"}
    return {name: version for name, version in found.items() if "nvidia" in name and not name.startswith("linux-")}


def assert_whole(node, result, version, licence):
    assert installed(node) == dict.fromkeys(result["packages"], version)
    assert node.held() == result["packages"]
    assert node.module_for(KERNEL) == (version, licence)


def pose_as_booted(node, *devices):
    """A chroot has no /sys of its own, so plain files can stand in for the bus."""
    node.sh("mkdir -p /run/systemd/system")
    for number, (kind, device) in enumerate(devices):
        for name, text in (("vendor", "0x10de"), ("class", kind), ("device", device)):
            node.write(f"/sys/bus/pci/devices/0000:0{number}:00.0/{name}", f"{text}\n")


@pytest.mark.exhaustive
def test_nvidias_packages_move_across_their_renamings(ubuntu, nvidia):
    assert ubuntu.module("nvidia_repository", name="driver", **nvidia)["changed"]
    result = ubuntu.module("driver_packages", version=575, flavour="proprietary", fabric_manager="always")
    assert_whole(ubuntu, result, "575.57.08", "NVIDIA")
    assert {"nvidia-dkms-575", "nvidia-utils-575", "nvidia-fabricmanager-575"} < set(result["packages"])
    assert ubuntu.versions("linux-headers-generic", "nvlsm")
    assert set(ubuntu.module("driver_packages", imex=True)["packages"]) == {*result["packages"], "nvidia-imex-575"}

    for version in ("595.71.05", "580.95.05"):
        result = ubuntu.module("driver_packages", version=version, flavour="open", allow_downgrade=True, imex=True)
        ubuntu.sh("apt-get update && apt-get dist-upgrade --yes")
        assert_whole(ubuntu, result, version, "Dual MIT/GPL")
        assert {"nvidia-fabricmanager", "nvidia-imex"} < set(result["packages"])
    assert not ubuntu.module("driver_packages")["changed"]

    assert ubuntu.module("driver_packages", state="absent")["changed"]
    assert (installed(ubuntu), ubuntu.held(), ubuntu.sh("dkms status")) == ({}, [], "")


def test_secure_boot_gets_ubuntus_signed_modules_and_nvswitches_their_manager(ubuntu, mirror):
    pose_as_booted(ubuntu, ("0x030200", "0x2330"), ("0x068000", "0x22a3"))
    ubuntu.write("/sys/kernel/security/lockdown", "none [integrity] confidentiality\n")
    # The default repository is NVIDIA's own, which no test may contact.
    repository = {"url": f"{mirror.url}/unused"}
    result = ubuntu.module("driver_packages", repository=repository)
    assert (result["source"], result["build"], result["fabric_manager"]) == ("distribution", "precompiled", True)
    assert_whole(ubuntu, result, "580.95.05", "Dual MIT/GPL")
    assert "nvidia-fabricmanager-580" in result["packages"]
    assert ubuntu.versions("linux-modules-nvidia-580-server-open-generic")

    assert ubuntu.module("nvidia_repository", name="driver", **repository)["url"] is None
    mirror.asked.clear()
    assert not ubuntu.module("driver_packages", repository=repository)["changed"]
    assert mirror.asked == []
    result = ubuntu.module("driver_packages", version=595, flavour="proprietary")
    assert_whole(ubuntu, result, "595.71.05", "NVIDIA")

    ubuntu.sh(f"apt-get install --yes linux-image-{NEXT_KERNEL}")
    ubuntu.attempt("driver_packages").failed_with(f"has linux-modules-nvidia-595-server-{NEXT_KERNEL}", "no module")
    assert ubuntu.module("driver_packages", state="absent")["changed"]
    assert "nvidia" not in ubuntu.sh("dpkg --get-selections | grep -v deinstall")


@pytest.mark.exhaustive
def test_ubuntus_dkms_packages_are_adopted_moved_and_exchanged(ubuntu, nvidia):
    ubuntu.module("nvidia_repository", name="driver", source="distribution")
    ubuntu.attempt("driver_packages", source="distribution", version=570).failed_with(
        "570 is retired", "version to 580"
    )
    theirs = "nvidia-dkms-570-server-open nvidia-utils-570-server libnvidia-encode-580-server"
    ubuntu.sh(f"apt-get update && apt-get install --yes linux-headers-generic {theirs}")
    result = ubuntu.module("driver_packages")
    assert (result["source"], result["build"]) == ("distribution", "dkms")
    assert (result["version"], ubuntu.module_for(KERNEL)[0]) == ("580.95.05", "580.95.05")

    for options in ({"version": 595}, {"build": "precompiled"}, {"build": "dkms"}):
        result = ubuntu.module("driver_packages", **options)
        assert_whole(ubuntu, result, "595.71.05", "Dual MIT/GPL")
        assert "libnvidia-encode-595-server" in result["packages"]
        assert bool(ubuntu.sh("dkms status")) == (result["build"] == "dkms")

    other_source = {"source": "nvidia", "repository": nvidia}
    ubuntu.attempt("driver_packages", **other_source).failed_with("downgrade the driver from 595.71.05 to 580.95.05")
    result = ubuntu.module("driver_packages", **other_source, allow_downgrade=True)
    assert_whole(ubuntu, result, "580.95.05", "Dual MIT/GPL")
    assert not any("server" in name for name in result["packages"])
    assert "libnvidia-encode-580" in result["packages"]

    assert ubuntu.module("driver_packages", state="absent")["changed"]
    assert (ubuntu.held(), ubuntu.module_for(KERNEL)) == ([], ("580.95.05", "Dual MIT/GPL")), "the driver was theirs"


@pytest.mark.exhaustive
def test_a_branch_change_carries_every_library_and_names_the_metapackages_that_go(ubuntu, nvidia):
    ubuntu.module("nvidia_repository", name="driver", **nvidia)
    theirs = "cuda-drivers-580 nvlink5-580 nvidia-persistenced=580.95.05-0ubuntu1 nvidia-modprobe=580.95.05-0ubuntu1"
    ubuntu.sh(f"apt-get update && apt-get install --yes linux-headers-generic {theirs}")
    run = ubuntu.attempt("driver_packages", version=595).succeeded()
    assert "removes cuda-drivers-580, nvidia-driver-580, nvlink5-580," in " ".join(run.output.split())
    assert_whole(ubuntu, run.result, "595.71.05", "NVIDIA")
    assert set(LIBRARIES) < set(run.result["packages"])
    result = ubuntu.module("driver_packages", version=580, allow_downgrade=True)
    assert {f"{name}-580" for name in LIBRARIES} < set(result["packages"])


@pytest.mark.exhaustive
def test_each_kernel_gets_the_right_flavour(ubuntu, nvidia):
    running = os.uname().release
    ubuntu.sh(f"apt-get install --yes linux-headers-generic && cp -r /lib/modules/{KERNEL} /lib/modules/{running}")
    ubuntu.sh(f"cp -r /lib/modules/{KERNEL} /lib/modules/99.0.0")
    assert ubuntu.module("driver_packages", repository=nvidia, flavour="proprietary")["kernels"] == [running, "99.0.0"]
    ubuntu.sh("cp /lib/modules/99.0.0/updates/dkms/nvidia.ko /tmp")
    ubuntu.module("driver_packages", repository=nvidia, flavour="open")
    ubuntu.sh("cp /tmp/nvidia.ko /lib/modules/99.0.0/updates/dkms")
    assert ubuntu.module("driver_packages")["steps"] == ["build the module for kernel 99.0.0"]
    assert ubuntu.module_for(running) == ubuntu.module_for("99.0.0") == ("580.95.05", "Dual MIT/GPL")


@pytest.mark.exhaustive
def test_what_stands_in_the_way_is_named_and_nothing_changes(ubuntu, nvidia, subtests):
    ubuntu.module("nvidia_repository", name="driver", **nvidia)
    pin = "/etc/apt/preferences.d/nvidia-driver-pin"
    cases = [
        (pin, "Package: *nvidia*\nPin: version 595*\nPin-Priority: 1000\n", {"version": 580}, "an apt pin"),
        (pin, "Package: libnvidia-compute\nPin: version 595*\nPin-Priority: -1\n", {"version": 595}, "an apt pin"),
        ("/run/nvidia/driver/usr/bin/nvidia-smi", "", {}, "driver.enabled=false"),
        ("/usr/bin/nvidia-uninstall", "", {}, ".run installer"),
        ("/tmp/nothing", "", {"version": 610, "flavour": "proprietary"}, "only leads to nvidia-dkms-open"),
        (
            "/tmp/nothing",
            "",
            {"source": "nvidia", "build": "precompiled"},
            "nvidia_driver_source=distribution with nvidia_driver_build=precompiled",
        ),
    ]
    for path, text, options, message in cases:
        with subtests.test(message):
            ubuntu.write(path, text)
            before = ubuntu.listing()
            ubuntu.attempt("driver_packages", **options).failed_with(message)
            assert ubuntu.listing() == before
        ubuntu.sh(f"rm {path}")
    ubuntu.write(*cases[0][:2])
    assert ubuntu.module("driver_packages", "--check")["version"] == "595.71.05"

    ubuntu.sh("touch /var/lib/apt/lists/lock && chmod 666 /var/lib/apt/lists/lock")
    with (ubuntu.root / "var/lib/apt/lists/lock").open("w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        ubuntu.attempt("driver_packages", lock_timeout=1).failed_with("/var/lib/apt/lists/lock", f"(pid {os.getpid()}")


@pytest.mark.exhaustive
def test_a_failed_download_removes_nothing_and_a_killed_upgrade_is_finished(ubuntu, nvidia, mirror):
    ubuntu.module("nvidia_repository", name="driver", **nvidia)
    result = ubuntu.module("driver_packages", version=595)
    mirror.missing = "libnvidia-compute-580"
    ubuntu.attempt("driver_packages", version=580, allow_downgrade=True).failed_with("Failed to fetch")
    assert_whole(ubuntu, result, "595.71.05", "Dual MIT/GPL")

    name = "nvidia-dkms-open_610.43.02-0ubuntu1_amd64.deb"
    ubuntu.copy(mirror.directory / "cuda/ubuntu2404/x86_64" / name, "/tmp")
    ubuntu.sh(f"dpkg --unpack /tmp/{name}")
    result = ubuntu.module("driver_packages")
    assert "finish an interrupted package transaction" in result["steps"]
    assert_whole(ubuntu, result, "610.43.02", "Dual MIT/GPL")


@pytest.mark.exhaustive
def test_a_proxy_is_used_kept_secret_and_taken_away(ubuntu, nvidia, mirror, dead_url):
    # apt sets a proxy by host name, so this one must not be the archive's.
    url = nvidia["url"].replace(mirror.url, dead_url.removesuffix("/nvidia").replace("127.0.0.1", "localhost"))
    options = {**nvidia, "url": url, "proxy": mirror.proxy}
    wrong = ubuntu.attempt("nvidia_repository", name="driver", **options | {"proxy": mirror.proxy.replace("t%", "tt%")})
    added = ubuntu.attempt("nvidia_repository", "--diff", "-vvv", name="driver", **options)
    assert "s3cr3t" not in wrong.failed_with("407").output + added.succeeded().output
    assert not ubuntu.module("nvidia_repository", name="driver", **options)["changed"]
    assert ubuntu.module("driver_packages", repository=options)["changed"]
    ubuntu.sh("apt-get update --error-on=any")
    assert ubuntu.sh("find /etc /var -type f -perm /044 -exec grep -l s3cr3t {} + || true") == ""

    ubuntu.attempt("nvidia_repository", name="driver", **options | {"proxy": ""}).failed_with("apt cannot read")
    assert "s3cr3t" not in ubuntu.attempt("nvidia_repository", "--diff", name="driver", **nvidia).succeeded().output
    assert ubuntu.sh("grep -rl s3cr3t /etc || true") == ""


@pytest.mark.exhaustive
def test_from_a_directory_with_no_network(ubuntu, mirror):
    ubuntu.sh("mkdir /srv/nvidia")
    for path in ("cuda/ubuntu2404/x86_64", "ubuntu/pool/main"):
        ubuntu.copy(mirror.directory / path, "/srv/nvidia")
    ubuntu.sh("cd /srv/nvidia && dpkg-scanpackages --multiversion . >Packages && chmod 777 .")
    offline = {"directory": "/srv/nvidia"}
    ubuntu.attempt("driver_packages", repository=offline).failed_with("Users other than root can change /srv/nvidia")
    ubuntu.sh("chmod 755 /srv/nvidia")
    mirror.missing = "/"
    assert ubuntu.module("nvidia_repository", name="driver", **offline)["changed"]
    assert_whole(ubuntu, ubuntu.module("driver_packages", repository=offline), "580.95.05", "Dual MIT/GPL")
