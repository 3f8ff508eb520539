"""The manual and the examples name only what exists."""

import importlib
import re
import textwrap
from functools import cache

import pytest

from tests.support import examples
from tests.support.ansible_runs import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("roles/*/README.md"))]
FILES = sorted(ROOT.glob("examples/**/*.y*ml"))
MODULES = sorted(path.stem for path in ROOT.glob("plugins/modules/[a-z]*.py"))
METRICS = "".join((ROOT / f"plugins/module_utils/_agent/{name}.py").read_text() for name in ("metrics", "sampling"))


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


@cache
def source():
    paths = (*ROOT.glob("plugins/**/*.py"), *ROOT.glob("roles/**/*.yml"), *ROOT.glob("playbooks/*.yml"))
    return "\n".join(path.read_text() for path in paths)


def is_real(word):
    """A variable or its beginning, a fact, one of the report's artifacts, or a metric."""
    metric = f'"{word.removeprefix("gpunode_")}"'
    found = re.search(rf"{word.removesuffix('NAME')}{'' if word.endswith(('_', '_NAME')) else '(?![a-z_])'}", source())
    return found or word.startswith("gpunode_result_") or metric in METRICS


@pytest.mark.parametrize("page", PAGES, ids=short)
def test_a_page_names_only_variables_modules_and_files_that_exist(page):
    # The variables of NVIDIA's role have the prefix of ours. They are the first column of a table there.
    text = re.sub(r"(?m)^\| [^|]+", "", page.read_text()) if page.name == "gpu-operator.md" else page.read_text()
    assert {word for word in set(examples.VARIABLE.findall(text)) if not is_real(word)} == set()

    things = {path.stem for kind in ("playbooks", "roles", "plugins/modules") for path in (ROOT / kind).iterdir()}
    assert set(re.findall(r"(?<!collections\.)gpunode\.stack\.([a-z]\w*)", text)) - things == set()

    links = re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)", text)
    targets = [(page.parent / path if path else page, anchor) for path, anchor in links]
    assert [(path.name, anchor) for path, anchor in targets if not leads_somewhere(path, anchor)] == []


def leads_somewhere(path, anchor):
    if not anchor or not path.exists():
        return path.exists()
    headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
    return anchor in {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
