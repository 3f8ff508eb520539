"""The manual and the examples name only what exists."""

import ast
import importlib
import json
import re
import shlex
import textwrap
from functools import cache

import pytest
import yaml

from tests.support import examples, manual
from tests.support.ansible_runs import ROOT, run

PAGES = sorted(page for folder in (".", "docs", "internals", "roles/*") for page in ROOT.glob(f"{folder}/*.md"))
TROUBLESHOOTING = (ROOT / "docs/troubleshooting.md").read_text()
FILES = sorted(ROOT.glob("examples/**/*.y*ml"))
MODULES = sorted(path.stem for path in ROOT.glob("plugins/modules/[a-z]*.py"))
FINDING = r"(?:gpu|driver|toolkit|runtime|plugin|cluster|pods|host|run)\.[a-z_]+"
LOOKALIKES = {"gpu.product", "gpu.replicas"}  # Node labels
COMMANDS = {"gpunode": "module_utils._agent.cli", "gpunode-unattended": "module_utils.unattended.cli"}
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


def is_unit(name):
    return name in source() or any(ROOT.glob(f"examples/systemd/{name}.*"))


@cache
def strings():
    """Of the product's code, each as Python joins it."""
    trees = [ast.parse(path.read_text()) for path in ROOT.glob("plugins/**/*.py")]
    nodes = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant)]
    return {node.value for node in nodes if isinstance(node.value, str)}


@cache
def finding_ids():
    """`make docs` fails for a check that checks.yml lacks. The last two are only the report's."""
    return {*yaml.safe_load((ROOT / "scripts/checks.yml").read_text()), "host.unreachable", "run.failed"}


@pytest.mark.parametrize("page", PAGES, ids=short)
def test_a_page_names_only_variables_findings_modules_and_files_that_exist(page):
    # The variables of NVIDIA's role have the prefix of ours. They are the first column of a table there.
    text = re.sub(r"(?m)^\| [^|]+", "", page.read_text()) if page.name == "gpu-operator.md" else page.read_text()
    assert {word for word in set(examples.VARIABLE.findall(text)) if not is_real(word)} == set()
    assert re.findall(r"`…_\w+", text) == [], "write variables out in full"
    paths = set(re.findall(r"(?<![\w/])examples/[\w./*-]*[\w*]", text)) - {"examples/awx/gpunode-stack.tar.gz"}  # built
    assert {path for path in paths if not any(ROOT.glob(path))} == set()
    assert {
        unit for unit in re.findall(r"gpunode-[a-z]+(?=\.service)|(?<=-u )gpunode-\w+", text) if not is_unit(unit)
    } == set()

    things = {path.stem for kind in ("playbooks", "roles", "plugins/modules") for path in (ROOT / kind).iterdir()}
    assert set(re.findall(r"(?<!collections\.)gpunode\.stack\.([a-z]\w*)", text)) - things == set()

    assert set(re.findall(rf"`({FINDING})`", text)) - finding_ids() - LOOKALIKES == set()

    links = re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)", page.read_text())
    targets = [(page.parent / path if path else page, anchor) for path, anchor in links]
    assert [(path.name, anchor) for path, anchor in targets if not leads_somewhere(path, anchor)] == []


def leads_somewhere(path, anchor):
    if not anchor or not path.exists():
        return path.exists()
    headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
    return anchor in {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_page_is_linked_from_the_readme_or_from_contributing():
    for index, folder in (("README.md", "docs"), ("CONTRIBUTING.md", "internals")):
        text = (ROOT / index).read_text()
        assert [short(page) for page in ROOT.glob(f"{folder}/*.md") if f"({short(page)})" not in text] == []


def test_code_and_examples_point_to_pages_that_exist():
    files = [path for path in ROOT.glob("examples/**/*") if path.is_file()]
    text = source() + "".join(path.read_text() for path in files if path.suffix != ".gz")
    named = set(re.findall(r"\b((?:docs|internals)/[\w-]+\.md)(?:#([\w-]+))?", text))
    assert named
    assert {(path, anchor) for path, anchor in named if not leads_somewhere(ROOT / path, anchor)} == set()


def first_column(heading):
    table = TROUBLESHOOTING.split(f"## {heading}\n")[1].split("\n## ")[0]
    return {text for cell in re.findall(r"(?m)^\| ([^|]+)", table) for text in re.findall("`(.+?)`", cell)}


def test_every_finding_exists_and_has_its_line_in_troubleshooting():
    assert first_column("By finding") == finding_ids()
    assert finding_ids() - strings() == set()


def test_troubleshooting_quotes_errors_as_they_are_written():
    written = "\n".join([*strings(), source()])
    assert {words for words in first_column("By a run's error") if words not in written} == set()


def commands(program):
    """Each call of it in a shell block or between backticks, as its arguments."""
    for page in PAGES:
        text = page.read_text()
        lines = [line for kind, block in manual.blocks(text) if kind == "sh" for line in block.splitlines()]
        for line in (*lines, *re.findall(r"`([^`\n]+)`", text)):
            for call in re.findall(rf"(?:^|sudo |[|&] ){program} ([^|&]+)", line):
                yield short(page), shlex.split(call, comments=True)


@pytest.mark.parametrize("program", COMMANDS)
def test_our_commands_take_the_arguments_that_the_manual_gives_them(program):
    parser = importlib.import_module(f"ansible_collections.gpunode.stack.plugins.{COMMANDS[program]}")._parser()
    (subcommands,) = (action.choices for action in parser._actions if action.dest == "command")
    calls = list(commands(program))
    assert calls
    for page, (name, *arguments) in calls:
        assert name in subcommands, page
        options = {option for word in arguments for option in re.findall(r"^\[?(--[\w-]+)", word)}
        assert options <= set(subcommands[name]._option_string_actions), page


def test_each_variable_that_the_manual_gives_with_e_takes_that_value():
    given = [pair for page in PAGES for pair in re.findall(r"[ `]-e (\w+)=([\w.%-]+)", page.read_text())]
    assert given
    assert [fault for name, value in given for fault in examples.faults({name: yaml.safe_load(value)})] == []


def test_the_guides_files_reach_the_host_of_the_first_inventory(tmp_path):
    reader = manual.Reader(tmp_path)
    reader.follow("getting-started", "Name the node")
    for _, text in (manual.section("sharing", "Time-slicing")[0], manual.section("upgrading")[0]):
        reader.save(text)
    shown = run("ansible-inventory", "-i", "inventory", "--host", manual.HOST, cwd=tmp_path).succeeded().output
    assert json.loads(shown[shown.index("{") :]) == {
        "ansible_user": "admin",
        "k8s_gpu_stack_device_plugin_time_slicing": {"nvidia.com/gpu": 4},
        "nvidia_driver_version": 595,
    }


def test_the_readmes_command_finds_its_playbook_and_its_host(tmp_path):
    _, lines = manual.blocks((ROOT / "README.md").read_text())[0]
    listed = run(*shlex.split(lines.splitlines()[-1]), "--list-hosts", cwd=tmp_path).succeeded().output
    assert manual.HOST in listed
