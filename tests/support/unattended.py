"""The bundle and the examples, as an operator would make and fill them in."""

import hashlib
import sys
from pathlib import Path

from tests.lab.cache import artefact
from tests.lab.host import run as run_on_host
from tests.support.ansible_runs import ROOT, run

EXAMPLES = ROOT / "examples"
MODULE = "ansible_collections.gpunode.stack.plugins.module_utils.unattended.cli"
COMMAND = "/usr/local/sbin/gpunode-unattended"
VARIABLES = "/etc/gpunode/variables.yml"
_SHIPPED = [ROOT / part for part in ("galaxy.yml", "requirements.txt", "meta", "playbooks", "plugins", "roles")]


def python_with_pip():
    return artefact("pip", [sys.version], lambda out: run_on_host(sys.executable, "-m", "venv", out)) / "bin/python"


def make_bundle(output, *options):
    return run(python_with_pip(), "-m", MODULE, "bundle", output, *options, PYTHONPATH=str(ROOT / ".dev"))


def bundle() -> Path:
    """Of the working tree, for Python 3.11."""

    def build(out):
        make_bundle(out / "gpunode-stack.pyz", "--python=3.11").succeeded()

    return artefact("bundle", _SHIPPED, build) / "gpunode-stack.pyz"


def sha256(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def filled_in(example, url, variables):
    """An example with its placeholders replaced, and more variables before its own."""
    text = (EXAMPLES / example).read_text()
    first = next(line for line in text.splitlines(keepends=True) if "nvidia_driver_version:" in line)
    indent = first[: first.index("n")]
    replacements = {
        "https://files.example.com/gpunode-stack.pyz": url,
        "BUNDLE_SHA256": sha256(bundle()),
        first: "".join(f"{indent}{name}: {value}\n" for name, value in variables.items()) + first,
    }
    for placeholder, value in replacements.items():
        assert placeholder in text
        text = text.replace(placeholder, value)
    return text
