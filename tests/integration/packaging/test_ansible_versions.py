"""The oldest ansible-core that the collection accepts, and the newest that the lock knows."""

import re

import pytest
import yaml

from tests.support import tools
from tests.support.ansible_runs import ROOT, run

OLDEST = yaml.safe_load((ROOT / "meta/runtime.yml").read_text())["requires_ansible"].removeprefix(">=")
NEWEST = re.findall(r"(?m)^ansible-core==(\S+)", (ROOT / "requirements-dev.lock").read_text())[-1]
SUITES = {
    "unit": ["tests/unit"],
    "playbooks": ["tests/integration/report/test_validate_playbook.py", "tests/integration/runtime/test_playbook.py"],
}


@pytest.mark.exhaustive
@pytest.mark.parametrize("suite", SUITES)
@pytest.mark.parametrize(("version", "python"), [(OLDEST, "3.11"), (NEWEST, "3.14")])
def test_the_tests_pass(version, python, suite):
    programs = tools.with_ansible_core(version, python)
    assert f"[core {version}]" in run(programs / "ansible", "--version").succeeded().output
    arguments = ("-m", "pytest", "-p", "no:cacheprovider", "--tb=short", "-m", "not exhaustive", *SUITES[suite])
    run(programs / "python", *arguments, cwd=ROOT).succeeded()
