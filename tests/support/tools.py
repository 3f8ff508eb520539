"""Tools from PyPI that cannot share .venv. Each is installed on first use, into the lab's cache."""

import shutil
import sys
from pathlib import Path

from tests.lab import downloads
from tests.lab.cache import artefact
from tests.support.ansible_runs import ROOT, run

_ANSIBLE_BUNDLE = "ansible==12.3.0"  # has awx.awx 24.6.1


def publishing():
    """The directory that holds galaxy-importer and antsibull-docs."""
    lock = ROOT / "tests/integration/packaging/publishing.lock"
    return _environment("publishing", Path(sys.executable).resolve(), lock)


def with_ansible_core(version, python):
    """Likewise for the development tools, with another ansible-core."""
    interpreter = downloads.python(python) / "bin/python"
    return _environment("ansible-core", interpreter, ROOT / "requirements-dev.lock", f"ansible-core=={version}")


def awx_collection():
    """A collections path with awx.awx alone."""

    def build(out):
        _uv("pip", "install", "--python", sys.executable, "--no-deps", "--target", out / "all", _ANSIBLE_BUNDLE)
        (out / "ansible_collections").mkdir()
        (out / "all/ansible_collections/awx").rename(out / "ansible_collections/awx")
        shutil.rmtree(out / "all")

    return artefact("awx-collection", [_ANSIBLE_BUNDLE], build)


def _environment(name, python, lock, *overrides):
    def build(out):
        _uv("venv", "--relocatable", "--no-python-downloads", "--python", python, out / "venv")
        _uv("pip", "sync", "--python", out / "venv", lock)
        for requirement in overrides:
            _uv("pip", "install", "--python", out / "venv", requirement)

    return artefact(name, [str(python), lock, *overrides], build) / "venv/bin"


def _uv(*arguments):
    run(shutil.which("uv") or ROOT / ".tools/bin/uv", "--quiet", *arguments).succeeded()
