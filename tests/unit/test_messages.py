"""The rules for errors, warnings and findings, as far as a machine can judge them."""

import ast
import re
from functools import cache

import pytest
import yaml

from tests.support.ansible_runs import ROOT

PLUGINS = ROOT / "plugins"
PREFIXES = "nvidia_driver|container_toolkit|k8s_gpu_stack|gpunode"
DOCUMENTATION = {"DOCUMENTATION", "EXAMPLES", "RETURN"}
# Hold is for packages. A process uses a GPU, a run owns a lock or a slot, and the kubelet is delayed.
# Stored reports have the cause "pods would hold up its drain".
HOLD = re.compile(r"(?<![\w./-])(hold|holds|held|holding|holder)(?![\w-]| up its)", re.IGNORECASE)
ABBREVIATED = re.compile(
    rf"({PREFIXES})_\w+,? (and|or) _[a-z]|(?<![\w`'\"/.-])(time_slicing|mig_strategy|node_selector)"
)


def text_of(node):
    """Each value that is filled in becomes {}."""
    parts = node.values if isinstance(node, ast.JoinedStr) else [node]
    return "".join(part.value if isinstance(part, ast.Constant) else "{}" for part in parts)


def is_text(node):
    return isinstance(node, ast.JoinedStr) or (isinstance(node, ast.Constant) and isinstance(node.value, str))


def sentences(node):
    if isinstance(node, ast.Expr) and is_text(node.value):
        return
    if isinstance(node, ast.Assign) and getattr(node.targets[0], "id", "") in DOCUMENTATION:
        return
    if is_text(node):
        text = text_of(node)
        if len(text.split()) > 2 and not text.startswith(("[Unit]", "\n")):
            yield node.lineno, text
        return
    for child in ast.iter_child_nodes(node):
        yield from sentences(child)


@cache
def trees():
    return {str(path.relative_to(PLUGINS)): ast.parse(path.read_text()) for path in sorted(PLUGINS.rglob("*.py"))}


@cache
def messages():
    return [(f"{name}:{line}", text) for name, tree in trees().items() for line, text in sentences(tree)]


def test_the_messages_are_found():
    texts = [text for _, text in messages()]
    assert len(texts) > 1000
    assert any(text.startswith("{} is at work on this node") for text in texts)


def test_each_variable_that_a_message_names_exists():
    known = {name for path in ROOT.glob("roles/*/defaults/main.yml") for name in yaml.safe_load(path.read_text())}
    named = [
        (where, name) for where, text in messages() for name in re.findall(rf"\b(?:{PREFIXES})_\w+(?![\w{{])", text)
    ]
    assert len(named) > 100
    assert [(where, name) for where, name in named if name not in known] == []


def test_each_playbook_role_or_module_that_a_message_names_exists():
    known = {path.stem for kind in ("playbooks", "roles", "plugins/modules") for path in (ROOT / kind).iterdir()}
    named = [(where, name) for where, text in messages() for name in re.findall(r"gpunode\.stack\.(\w+)", text)]
    assert [(where, name) for where, name in named if name not in known] == []


def test_each_example_that_a_message_names_exists():
    named = [(where, name) for where, text in messages() for name in re.findall(r"examples/[\w/-]+\.\w+", text)]
    assert [(where, name) for where, name in named if not (ROOT / name).exists()] == []


def test_variables_are_written_out_in_full():
    short = [(where, text) for where, text in messages() if ABBREVIATED.search(re.sub(r"module's \w+", "", text))]
    assert short == []


def test_hold_is_only_for_packages():
    about_packages = ("module_utils/_packages/held_set.py", "module_utils/_packages/transaction.py")
    assert [each for each in messages() if HOLD.search(each[1]) and not each[0].startswith(about_packages)] == []


def test_no_warning_or_failure_has_an_empty_cause_or_fix():
    calls = [
        (name, node)
        for name, tree in trees().items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("fail", "warn")
    ]
    assert len(calls) > 50
    empty = [
        f"{name}:{call.lineno}"
        for name, call in calls
        for given in call.keywords
        if given.arg in ("cause", "fix") and is_text(given.value) and not text_of(given.value).strip()
    ]
    assert empty == []


@pytest.mark.parametrize(
    ("rule", "wrong", "right"),
    [
        (HOLD, "The driver is held by Xorg.", "See `journalctl -u gpunode-hold.service`."),
        (ABBREVIATED, "Set nvidia_driver_signing_key and _certificate.", "Set gpunode_kubeconfig and run again."),
        (ABBREVIATED, "time_slicing names it twice.", "k8s_gpu_stack_device_plugin_time_slicing names it twice."),
    ],
)
def test_a_wrong_message_would_be_caught(rule, wrong, right):
    assert rule.search(wrong)
    assert not rule.search(right)
