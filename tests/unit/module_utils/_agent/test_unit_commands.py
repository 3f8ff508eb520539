"""Each unit's command line reaches its program, and systemd learns of a failure."""

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._agent import (
    clearing,
    cli,
    containment,
    exporter,
    gate,
    publisher,
    survival,
    units,
    watch,
)
from ansible_collections.gpunode.stack.plugins.module_utils._agent.settings import Settings


@pytest.mark.parametrize(
    ("unit", "owner", "name", "code"),
    [
        (gate.PUBLISHER, publisher, "run", 1),
        (gate.ANNOUNCER, publisher, "keep_announcing", 1),
        (units.CLEARING, clearing, "run", 1),
        (survival.UNIT, survival, "await_plugin", 1),
        (units.WATCH, watch, "run", 0),
        (units.CONTAINMENT, containment, "run", 0),
        (units.METRICS, exporter, "run", 0),
        (gate.RECOVERY, gate, "recover", 0),
    ],
)
def test_a_unit_runs_its_program(machine, monkeypatch, unit, owner, name, code):
    ran = []
    monkeypatch.setattr("os.geteuid", lambda: 0)
    monkeypatch.setattr(owner, name, lambda *_: ran.append(name))
    text = units.files(Settings(survive_reset=True))[units.UNITS / unit]
    arguments = text.partition(f"ExecStart={units.PROGRAM.command}")[2].splitlines()[0].split()
    assert (cli.main(arguments), ran) == (code, [name])
