"""The command in chroots: where its Python and its release come from, and the image that it bakes."""

import http.server
import threading
from functools import partial

import pytest
import yaml

from tests.integration.packages.conftest import blank, mirror, rocky  # noqa: F401
from tests.lab import cloud_init, downloads
from tests.lab.host import LabError
from tests.support import unattended
from tests.support.ansible_runs import ROOT, run
from tests.support.unattended import COMMAND, EXAMPLES, VARIABLES

ANSIBLE = "/opt/gpunode/*/venv/bin/ansible-playbook --version 2>&1 | cat"
SEAL = "rm -rf /etc/apt/sources.list /etc/apt/sources.list.d/*"


def bake(chroot, repositories):
    chroot.write("/variables", (EXAMPLES / "image/variables.yml").read_text() + yaml.safe_dump(repositories.variables))
    chroot.copy(EXAMPLES / "image/bake.sh", "/")
    return chroot.sh("/bake.sh /bundle /variables")


def python_of(chroot, command):
    """Without variables, `bake` stops as soon as the release runs."""
    with pytest.raises(LabError, match=f"{VARIABLES} cannot be read"):
        chroot.sh(command)
    return chroot.sh(ANSIBLE).partition("python version = ")[2][:4]


def test_the_example_bakes_an_image_whose_only_python_is_3_9(old_root, repositories):
    printed = bake(old_root, repositories)
    assert "Installing python3.11 for Ansible" in printed
    assert "python version = 3.11." in old_root.sh(ANSIBLE)
    assert old_root.sh("python3 --version").startswith("Python 3.9.")
    assert old_root.versions("libcuda1", "nvidia-container-toolkit") == ["580.95.05-1", "1.20.0-1"]
    assert "nvidia-container-runtime" in old_root.sh("containerd config dump")
    assert old_root.sh("grep -rl /opt/gpunode /etc /usr/local/bin /usr/local/lib || true") == ""

    assert old_root.sh("ls /etc/systemd/system/*.wants").count("gpunode-unattended") == 0
    old_root.sh(f"rm /bundle && {COMMAND} install")
    assert old_root.sh("systemctl is-enabled gpunode-unattended") == "enabled"
    assert old_root.sh("systemd-analyze verify --man=no gpunode-unattended.service 2>&1") == ""


@pytest.mark.exhaustive
def test_an_image_without_a_runtime_gets_the_driver_once(root, repositories):
    root.sh(f"{SEAL} && dpkg --purge containerd")
    assert "left to each machine's first boot" in " ".join(bake(root, repositories).split())
    assert root.versions("libcuda1") == ["580.95.05-1"]
    assert " changed=0 " in root.sh(f"{COMMAND} bake")


@pytest.mark.exhaustive
def test_a_mirror_that_fails_at_first_is_tried_again(root, repositories):
    root.sh(f"{SEAL} && dpkg --purge containerd")
    root.write(VARIABLES, yaml.safe_dump(repositories.variables))
    root.write("/etc/apt/apt.conf.d/outage", 'Dir::Bin::Methods::http "/bin/false";\n')
    mend = "until grep -qs 'Trying again' /log || [ -e /ended ]; do sleep 1; done; rm /etc/apt/apt.conf.d/outage"
    printed = root.sh(f"({mend}) & python3 /bundle bake >/log 2>&1; touch /ended; cat /log")
    assert printed.count("Trying again") == 1
    assert "The image is ready" in printed


@pytest.fixture(scope="module")
def python_3_12():
    return downloads.python("3.12")


@pytest.mark.exhaustive
def test_offline_a_python_has_to_come_with_the_bundle(old_root, python_3_12, tmp_path):
    old_root.sh(SEAL)
    with pytest.raises(LabError, match=r"needs one of python3\.11.*--interpreter"):
        old_root.sh("python3 /bundle bake")
    run("tar", "-cf", tmp_path / "python.tar", "-C", python_3_12.parent, python_3_12.name).succeeded()
    unattended.make_bundle(tmp_path / "whole", "--python=3.12", f"--interpreter={tmp_path}/python.tar").succeeded()
    old_root.copy(tmp_path / "whole", "/whole")
    assert python_of(old_root, "python3 /whole bake") == "3.12"
    assert old_root.sh("ls /opt/gpunode") == unattended.sha256(tmp_path / "whole")[:12]


@pytest.mark.exhaustive
def test_dnf_brings_the_python_that_the_wheels_are_for(rocky, python_3_12, tmp_path):  # noqa: F811
    rocky.copy(python_3_12, "/opt/python")
    head = "Name: python3.12\nVersion: 3.12.9\nRelease: 1.el9\nSummary: A stand-in\nLicense: none\n%description\n"
    link = "%install\nmkdir -p %{buildroot}/usr/bin\nln -s /opt/python/bin/python3.12 %{buildroot}/usr/bin\n"
    rocky.write("/python.spec", f"{head}{link}%files\n/usr/bin/python3.12\n")
    rocky.sh("rpmbuild -bb --define '_rpmdir /appstream' /python.spec && createrepo_c /appstream")
    rocky.write("/etc/yum.repos.d/appstream.repo", "[appstream]\nname=a\nbaseurl=file:///appstream\ngpgcheck=0\n")
    unattended.make_bundle(tmp_path / "bundle", "--python=3.12").succeeded()
    rocky.copy(tmp_path / "bundle", "/bundle")
    assert python_of(rocky, "python3 /bundle bake") == "3.12"


@pytest.mark.exhaustive
def test_the_wheel_from_a_url_then_the_tarball_from_a_file(root, tmp_path):
    """These bring no libraries, so pip takes them from its index."""
    files = tmp_path / "files"
    run(unattended.python_with_pip(), "-m", "pip", "wheel", "--no-deps", f"--wheel-dir={files}", ROOT).succeeded()
    run("ansible-galaxy", "collection", "build", f"--output-path={files}", ROOT).succeeded()
    wheel, tarball = next(files.glob("*.whl")), next(files.glob("*.tar.gz"))
    root.copy("/etc/ssl/certs/ca-certificates.crt", "/host.crt")  # the index may be a private one
    trust = "PIP_CERT=/host.crt REQUESTS_CA_BUNDLE=/host.crt"
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=files)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            pinned = f"--release=http://127.0.0.1:{server.server_port}/{wheel.name} --sha256={unattended.sha256(wheel)}"
            assert python_of(root, f"{trust} python3 /bundle bake {pinned}") == "3.11"
        finally:
            server.shutdown()
    root.copy(tarball, "/tarball")
    assert python_of(root, f"{trust} {COMMAND} bake --release=/tarball") == "3.11"
    assert root.sh("ls /opt/gpunode") == unattended.sha256(tarball)[:12]


@pytest.mark.exhaustive
def test_cloud_init_accepts_the_examples(root):
    root.copy(cloud_init.archive(), "/cloud-init.tar")
    root.sh("tar -xf /cloud-init.tar -C / --keep-directory-symlink")
    group = yaml.safe_load((EXAMPLES / "kops/instance-group.yml").read_text())
    texts = [path.read_text() for path in EXAMPLES.glob("*/user-data")]
    for text in (*texts, group["spec"]["additionalUserData"][0]["content"]):
        root.write("/user-data", text)
        assert "Valid cloud-config" in root.sh("cloud-init schema --config-file /user-data")
