"""The manual and the examples name only what exists."""

import importlib
import re
import textwrap

import pytest

from tests.support import examples
from tests.support.ansible_runs import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("roles/*/README.md"))]
FILES = sorted(ROOT.glob("examples/**/*.y*ml"))
MODULES = sorted(path.stem for path in ROOT.glob("plugins/modules/[a-z]*.py"))


def short(path):
    return str(path.relative_to(ROOT))


def yaml_blocks():
    for page in PAGES:
        text = page.read_text()
        for block in re.finditer(r"(?ms)^ *```ya?ml\n(.*?)^ *```", text):
            line = text.count("\n", 0, block.start()) + 1
            yield pytest.param(textwrap.dedent(block[1]), id=f"{short(page)}:{line}")


@pytest.mark.parametrize("text", [*yaml_blocks(), *(pytest.param(path.read_text(), id=short(path)) for path in FILES)])
def test_a_yaml_example_is_valid(text):
    documents = examples.load(text)
    assert all(isinstance(document, dict | list) for document in documents)
    assert examples.faults(documents) == []


@pytest.mark.parametrize("name", MODULES)
def test_a_modules_examples_are_valid(name):
    text = importlib.import_module(f"ansible_collections.gpunode.stack.plugins.modules.{name}").EXAMPLES
    assert f"gpunode.stack.{name}:" in text
    assert examples.faults(examples.load(text)) == []


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("nvidia_driver_verison: 580", "no variable"),
        ("all: {vars: {nvidia_driver_flavour: closed}}", "must be one of"),
        ("gpunode_gpu_count: many", "int"),
        ("content: |\n  gpunode_gpus: 8\n", "no variable"),
        ("- gpunode.stack.node_chek:", "no module"),
        ("- gpunode.stack.node_check: {gpus: '{{ count }}'}", "gpus"),
        ("- import_role: {name: gpunode.stack.nvidia_driver, tasks_from: install}", "no roles/"),
    ],
)
def test_a_wrong_example_would_be_caught(text, fault):
    (found,) = examples.faults(examples.load(text))
    assert fault in found
