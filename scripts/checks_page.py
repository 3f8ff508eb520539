"""Print docs/checks.md: the checks in the order in which they run, with their words from checks.yml."""

from pathlib import Path

import yaml

from ansible_collections.gpunode.stack.plugins.module_utils._components import table
from ansible_collections.gpunode.stack.plugins.module_utils._components.devices import compute_check, dcgm_check
from ansible_collections.gpunode.stack.plugins.plugin_utils._validation import checks as cluster

INTRODUCTION = """# Checks

A check is skipped if one that it needs has failed. The gate runs those that are marked. A failure of the hardware
names its [remedy](healing.md). [Troubleshoot](troubleshooting.md#by-finding) says what to do about each finding, and
[Validation](../internals/validation.md) how it is reached. `make docs` writes this page.

| Id | Gate | Needs | Fails when | Warns when |
|---|---|---|---|---|"""
WORDS = yaml.safe_load(Path(__file__).with_name("checks.yml").read_text(encoding="utf-8"))
LISTED = {check.id: (check.at_gate, check.needs) for check in (*table.CHECKS, compute_check.CHECK, dcgm_check.check(1))}
LISTED |= {check.id: (False, check.needs) for check in cluster.CHECKS}


def row(name: str) -> str:
    """A finding that a validation adds by itself, such as `cluster.access`, is in no table."""
    at_gate, needs = LISTED.get(name, (False, ()))
    cells = ("yes" if at_gate else "", ", ".join(f"`{other}`" for other in needs))
    return f"| `{name}` | {' | '.join(cells)} | {WORDS[name].get('fails', '')} | {WORDS[name].get('warns', '')} |"


if __name__ == "__main__":
    print(INTRODUCTION, *map(row, LISTED | WORDS), sep="\n")
