"""What holds for every module, and for the collection's metadata."""

import json
import sys
import tomllib

import pytest
import yaml

from tests.support.ansible_runs import ROOT, run
from tests.support.examples import argument_spec

MODULES = sorted(path.stem for path in (ROOT / "plugins/modules").glob("[a-z]*.py"))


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


def test_the_wheel_and_the_tarball_agree():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert yaml.safe_load((ROOT / "galaxy.yml").read_text())["version"] == project["version"]
    libraries = [line for line in project["dependencies"] if not line.startswith("ansible-core")]
    assert (ROOT / "requirements.txt").read_text().split() == libraries


@pytest.mark.parametrize("page", ["variables", "modules", "compatibility", "checks"])
def test_the_generated_pages_are_current(page):
    written = run(sys.executable, ROOT / f"scripts/{page}_page.py", PYTHONPATH=str(ROOT / ".dev")).succeeded().output
    assert (ROOT / f"docs/{page}.md").read_text() == written, "run `make docs`"
