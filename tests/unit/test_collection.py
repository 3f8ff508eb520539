"""What holds for every module, and for the collection's metadata."""

import ast
import json
import sys
import tomllib

import pytest
import yaml

from tests.support.ansible_runs import ROOT, run
from tests.support.examples import argument_spec

MODULES = sorted(path.stem for path in (ROOT / "plugins/modules").glob("[a-z]*.py"))
NODE_SIDE = sorted((*ROOT.glob("plugins/modules/*.py"), *ROOT.glob("plugins/module_utils/**/*.py")))
LAYERS = {"host": 0, "packages": 1, "driver": 2, "runtime": 2, "checks": 3, "upgrade": 4, "agent": 4, "unattended": 5}


@pytest.fixture(scope="module")
def docs():
    names = [f"gpunode.stack.{name}" for name in MODULES]
    assert "OPTIONS" in run("ansible-doc", *names).succeeded().output
    return json.loads(run("ansible-doc", "--json", *names, PYTHONWARNINGS="ignore").succeeded().output)


def essentials(options):
    return {
        name: (
            option.get("type", "str"),
            option.get("default"),
            sorted(option.get("choices", ())),
            essentials(option.get("options") or option.get("suboptions") or {}),
        )
        for name, option in options.items()
    }


@pytest.mark.parametrize("name", MODULES)
def test_the_docs_describe_the_real_options(name, docs):
    page = docs[f"gpunode.stack.{name}"]
    assert essentials(page["doc"].get("options", {})) == essentials(argument_spec(name))
    assert {page["doc"]["attributes"][mode]["support"] for mode in ("check_mode", "diff_mode")} == {"full"}
    assert yaml.safe_load(page["examples"])


def test_node_side_code_needs_only_python_3_9_and_imports_one_way():
    for path in NODE_SIDE:
        for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 9))):
            if isinstance(node, ast.ImportFrom) and node.level:
                target = (node.module or "").split(".")[0]
                if node.level == 2 and path.parent.name in LAYERS and target in LAYERS:
                    assert LAYERS[target] < LAYERS[path.parent.name], f"{path} imports {target}"
            elif isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
                allowed = (sys.stdlib_module_names | {"ansible"}) - {"tomllib"}
                assert {name.split(".")[0] for name in names} <= allowed, path


def test_the_wheel_and_the_tarball_agree():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert yaml.safe_load((ROOT / "galaxy.yml").read_text())["version"] == project["version"]
    libraries = [line for line in project["dependencies"] if not line.startswith("ansible-core")]
    assert (ROOT / "requirements.txt").read_text().split() == libraries


@pytest.mark.parametrize("page", ["variables", "modules", "compatibility"])
def test_the_generated_pages_are_current(page):
    written = run(sys.executable, ROOT / f"scripts/{page}_page.py", PYTHONPATH=str(ROOT / ".dev")).succeeded().output
    assert (ROOT / f"docs/{page}.md").read_text() == written, "run `make docs`"
