"""Imports point one way, and the node's side needs only Python 3.9."""

import ast
import sys
from importlib.util import resolve_name

import pytest

from tests.support.ansible_runs import ROOT

PACKAGE = "ansible_collections.gpunode.stack.plugins"
# From the bottom up. A part imports only from the rows above its own, so the parts of one row do not know each other.
# `*` stands for each folder there. Every folder is listed.
NODE = [
    "_base",
    "_formats",
    "_host",
    "_gpu",
    "_kubelet _packages",
    "_runtimes",
    "_components",
    "_components.*",
    "_components.table",
    "_stack",
    "_stack.upgrade _agent",
    "_stack.healing",
    "unattended",
]
CONTROLLER = [
    "_formats",
    "_action _kube _report",
    "_budget _drain _toml",
    "_components",
    "_components.*",
    "_components.table",
    "_converging _maintenance _validation from_operator unattended",
]


def parts(side, row):
    for part in row.split():
        name = f"{side}.{part}"
        if part.endswith(".*"):
            folder = ROOT / "plugins" / name.removesuffix(".*").replace(".", "/")
            yield from (name.replace("*", path.parent.name) for path in folder.glob("*/__init__.py"))
        else:
            yield name


ROWS = [
    *(list(parts("module_utils", row)) for row in NODE),
    ["modules"],
    *(list(parts("plugin_utils", row)) for row in CONTROLLER),
    ["action", "doc_fragments", "filter"],
]
PLACES = {name: (height, name) for height, row in enumerate(ROWS) for name in row}
ON_EVERY_NODE = (sys.stdlib_module_names | {"ansible"}) - {"tomllib"}


def sources():
    plugins = ROOT / "plugins"
    return {path.relative_to(plugins).as_posix(): path.read_text() for path in plugins.rglob("*.py")}


def dotted(file):
    return file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def part_of(file):
    folder = file.rpartition("/")[0]
    return dotted(file) if folder.endswith("_utils") or dotted(file) in PLACES else folder.replace("/", ".")


def imported(file, tree, modules):
    """The full name of each module, wherever in the file it is imported."""
    package = ".".join([PACKAGE, *file.split("/")[:-1]])
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                member = f"{base}.{alias.name}"
                yield member if member in modules else base


def faults(files):
    modules = {f"{PACKAGE}.{dotted(file)}": file for file in files}
    for file, text in files.items():
        if part_of(file) not in PLACES:
            yield f"{file}: {part_of(file)} has no layer"
            continue
        on_node = file.startswith(("modules/", "module_utils/"))
        height, part = PLACES[part_of(file)]
        for name in imported(file, ast.parse(text, file, feature_version=(3, 9) if on_node else None), modules):
            if name in modules:
                its_height, its_part = PLACES.get(part_of(modules[name]), (-1, None))
                if its_part != part and its_height >= height:
                    yield f"{file}: {modules[name]} is not below it"
            elif name.startswith("ansible_collections"):
                yield f"{file}: {name} is no file of ours"
            elif on_node and (name.split(".")[0] not in ON_EVERY_NODE or is_ansibles_controller(name)):
                yield f"{file}: a node has no {name}"


def is_ansibles_controller(name):
    return name.split(".")[0] == "ansible" and not name.startswith("ansible.module_utils")


def test_every_import_points_down():
    assert sorted(set(faults(sources()))) == []


def test_every_listed_part_exists():
    assert set(PLACES) <= set(map(part_of, sources()))


@pytest.mark.parametrize(
    ("file", "text", "fault"),
    [
        ("module_utils/_host/new.py", "from .._agent.gate import run", "_agent/gate.py is not below"),
        ("module_utils/_host/new.py", "from .._agent import gate", "_agent/gate.py is not below"),
        ("module_utils/_host/new.py", "from .. import _agent", "_agent/__init__.py is not below"),
        ("module_utils/_host/new.py", "def late():\n    from .._agent import gate", "gate.py is not below"),
        ("module_utils/_host/new.py", f"import {PACKAGE}.module_utils._agent.gate", "gate.py is not below"),
        ("module_utils/_host/__init__.py", "from .._agent import gate", "gate.py is not below"),
        ("module_utils/_packages/new.py", "from .._kubelet import kubelet", "kubelet.py is not below"),
        ("module_utils/_components/mig/new.py", "from ..cdi import row", "row.py is not below"),
        ("module_utils/_components/mig/new.py", "from .. import table", "table.py is not below"),
        ("module_utils/_components/new.py", "from .cdi import row", "row.py is not below"),
        ("module_utils/_agent/new.py", "from ...plugin_utils._kube import api", "api.py is not below"),
        ("modules/new.py", "from ..plugin_utils._action import action", "action.py is not below"),
        ("plugin_utils/_drain/new.py", "from .._budget import ledger", "ledger.py is not below"),
        ("plugin_utils/_maintenance/new.py", "from ...action import node_drain", "node_drain.py is not below"),
        ("module_utils/_host/inner/new.py", "from ..._agent import gate", "_host.inner has no layer"),
        ("module_utils/extra/new.py", "", "module_utils.extra has no layer"),
        ("module_utils/extra.py", "", "module_utils.extra has no layer"),
        ("plugin_utils/extra/new.py", "", "plugin_utils.extra has no layer"),
        ("lookup/new.py", "", "lookup has no layer"),
        ("module_utils/_host/new.py", "from ..gone import thing", "gone is no file of ours"),
        ("module_utils/_host/new.py", "from .. import gone", "module_utils is no file of ours"),
        ("module_utils/_host/new.py", "import yaml", "a node has no yaml"),
        ("modules/new.py", "import tomllib", "a node has no tomllib"),
        ("modules/new.py", "from ansible.errors import AnsibleError", "a node has no ansible.errors"),
    ],
)
def test_each_form_of_a_wrong_import_is_caught(file, text, fault):
    (found,) = faults({**dict.fromkeys(sources(), ""), file: text})
    assert found.startswith(file)
    assert fault in found


def test_newer_syntax_is_caught_on_the_nodes_side():
    with pytest.raises(SyntaxError):
        list(faults({"module_utils/_host/new.py": "match 1:\n    case 1: pass"}))
