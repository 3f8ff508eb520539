"""The collection, installed in each documented way and run outside the checkout."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.ansible_runs import ROOT, run
from tests.support.manual import Reader


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A repository of the working tree as it is now, committed or not."""
    directory = tmp_path_factory.mktemp("source") / "stack"
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).succeeded().output
    for name in filter(None, listed.split("\0")):
        if (ROOT / name).exists():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, directory / name, follow_symlinks=False)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for command in (("init", "-q"), ("add", "."), (*identity, "commit", "-qm", "test")):
        run("git", *command, cwd=directory).succeeded()
    return directory


def assert_runs(chroot, directory, programs=""):
    env = {"ANSIBLE_COLLECTIONS_PATH": str(directory / "collections"), "cwd": directory}
    if not programs:
        env["ANSIBLE_COLLECTIONS_SCAN_SYS_PATH"] = "false"  # or the checkout would be found through .venv
    found = run(f"{programs}ansible-doc", "gpunode.stack.driver_packages", **env).succeeded().output
    assert str(directory) in "".join(found.split())

    play = (f"{programs}ansible-playbook", "-i", chroot.inventory)
    planned = run(*play, "gpunode.stack.bootstrap", "--check", "--diff", "-e", "gpunode_image_build=true", **env)
    assert "+nvidia-kernel-open-dkms 580.95.05-1" in planned.succeeded().output
    run(*play, "gpunode.stack.validate", "-e", "gpunode_gpu_count=1", **env).failed_with("0 of 1 expected GPUs")


def test_from_the_tarball(sealed, tmp_path):
    run("make", "dist", cwd=ROOT).succeeded()
    tarball = max((ROOT / "dist").glob("gpunode-stack-*.tar.gz"), key=lambda path: path.stat().st_mtime)
    assert "tests/" not in run("tar", "-tf", tarball).succeeded().output
    galaxy_install(tarball, tmp_path)
    assert_runs(sealed, tmp_path)


@pytest.mark.exhaustive
def test_from_git_with_galaxy(clone, sealed, tmp_path):
    galaxy_install(f"git+file://{clone}", tmp_path)
    assert_runs(sealed, tmp_path)


def galaxy_install(source, directory):
    env = {"ANSIBLE_COLLECTIONS_PATH": str(directory / "collections"), "ANSIBLE_COLLECTIONS_SCAN_SYS_PATH": "false"}
    run("ansible-galaxy", "collection", "install", source, cwd=directory, **env).succeeded()


def test_as_the_manual_says(clone, sealed, tmp_path):
    """The reader's home is new, and pip keeps the settings of ours."""
    settings = {"XDG_CONFIG_HOME": os.environ.get("XDG_CONFIG_HOME", str(Path.home() / ".config"))}
    Reader(clone, HOME=str(tmp_path), PIP_COMPILE="false", **settings).follow("getting-started", "Install")
    assert_runs(sealed, tmp_path, f"{tmp_path}/gpunode/bin/")


@pytest.mark.exhaustive
def test_from_git_with_pip(clone, sealed, tmp_path):
    run(sys.executable, "-m", "venv", tmp_path / "venv").succeeded()
    run(tmp_path / "venv/bin/pip", "install", "--no-compile", f"git+file://{clone}").succeeded()
    assert_runs(sealed, tmp_path, f"{tmp_path}/venv/bin/")
