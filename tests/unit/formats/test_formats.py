"""What a release has stored opens whole in every later one. The samples are never edited: a new format gets its own."""

import codecs
import json
import re
from dataclasses import asdict
from pathlib import Path

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._agent import facts, health, reports, settings, standing
from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.module_utils._components.device_plugin import static_plugin
from ansible_collections.gpunode.stack.plugins.module_utils._components.imex import config as imex
from ansible_collections.gpunode.stack.plugins.module_utils._components.labels import wish
from ansible_collections.gpunode.stack.plugins.module_utils._components.mps import daemon
from ansible_collections.gpunode.stack.plugins.module_utils._gpu import counters, mig_declaration, mps
from ansible_collections.gpunode.stack.plugins.module_utils._host import record
from ansible_collections.gpunode.stack.plugins.module_utils._kubelet import cordon
from ansible_collections.gpunode.stack.plugins.module_utils._packages import ownership
from ansible_collections.gpunode.stack.plugins.module_utils._stack import maintenance
from ansible_collections.gpunode.stack.plugins.module_utils._stack.healing import history
from ansible_collections.gpunode.stack.plugins.module_utils._stack.upgrade import journal, request
from ansible_collections.gpunode.stack.plugins.module_utils.unattended import stored
from ansible_collections.gpunode.stack.plugins.plugin_utils._budget.ledger import Ledger
from ansible_collections.gpunode.stack.plugins.plugin_utils._maintenance import labels
from ansible_collections.gpunode.stack.plugins.plugin_utils._toml.workspace import Workspace
from tests.support.ansible_runs import ROOT

READERS = {
    "agent": lambda path: asdict(settings.parse(text(path))),
    "autoscalers": lambda path: asdict(cordon._former({"metadata": {"annotations": {cordon.AUTOSCALERS: text(path)}}})),
    "claims": lambda path: json.loads(rewritten_claims(text(path))),
    "counters": counters.read,
    "device-plugin": lambda _: asdict(static_plugin.read()),
    "facts": lambda _: asdict(facts.load()),
    "gate": lambda path: json.loads(reports.load(path).as_text()),
    "health": lambda _: rewritten_health(),
    "imex": lambda _: asdict(imex.stored()),
    "journal": lambda _: asdict(journal.read()),
    "labels": lambda _: asdict(wish.read()),
    "ledger": lambda path: asdict(Ledger.of(json.loads(path.read_bytes()))),
    "maintenance": lambda path: {**json.loads(path.read_bytes()), "holder": maintenance.holder(path)},
    "mig": lambda path: json.loads(mig_declaration.as_text(mig_declaration.from_text(text(path)))),
    "mps": lambda _: asdict(daemon.stored()),
    "node": lambda path: record.parse(text(path)),
    "packages": lambda _: asdict(ownership.read("packages")),
    "paused-labels": lambda path: {
        "labels": labels._former({"metadata": {"name": "n", "annotations": {labels.FORMER: text(path)}}})
    },
    "progress": lambda _: asdict(stored.read(stored.Progress)),
    "settings": lambda _: asdict(stored.read(stored.Settings)),
    "tries": lambda _: asdict(history.read()),
    "validation": lambda _: rewritten_standing(),
}
SAMPLES = sorted(Path(__file__).parent.glob("*/*.json"))


def text(path):
    return path.read_bytes().decode()


def rewritten_standing():
    standing.change(lambda same: same)
    return json.loads(text(standing.PATH))


def rewritten_health():
    health.store(health.read())
    return json.loads(text(health.PATH))


def rewritten_claims(text):
    changes = Workspace({}, "record", text).changes()
    return changes[0].after if changes else text


@pytest.fixture
def path(sample, tmp_path, monkeypatch):
    path = tmp_path / sample.name
    monkeypatch.setattr(static_plugin, "STATE", path)
    monkeypatch.setattr(journal, "PATH", path)
    monkeypatch.setattr(imex, "RECORD", path)
    monkeypatch.setattr(mps, "SETTINGS", path)
    monkeypatch.setattr(history, "PATH", path)
    monkeypatch.setattr(standing, "PATH", path)
    monkeypatch.setattr(health, "PATH", path)
    monkeypatch.setattr(facts, "PATH", path)
    monkeypatch.setattr(wish, "PATH", path)
    monkeypatch.setattr(reports, "DIRECTORY", tmp_path)
    monkeypatch.setattr(ownership, "_DIRECTORY", tmp_path)
    monkeypatch.setattr(stored, "DIRECTORY", tmp_path)
    return path


@pytest.mark.parametrize(("mark", "newline"), [(b"", b"\n"), (codecs.BOM_UTF8, b"\r\n")], ids=["plain", "windows"])
@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
def test_a_stored_record_opens_whole(sample, path, mark, newline):
    path.write_bytes(mark + sample.read_bytes().replace(b"\n", newline))
    read = READERS[sample.stem](path)
    plain = json.loads(json.dumps(read, default=lambda value: str(value) if isinstance(value, Path) else sorted(value)))
    written = {key: value for key, value in json.loads(sample.read_text()).items() if key != "format"}
    if sample.stem == "journal":
        written["request"] = request.completed(written["request"])
    assert {key: plain[key] for key in written} == written


@pytest.mark.parametrize("sample", [each for each in SAMPLES if each.stem != "ledger"], ids=lambda path: path.stem)
def test_a_later_format_is_neither_misread_nor_taken_for_no_record(sample, path):
    later = json.dumps({"format": 2, "all": "is new"})
    path.write_text(later)
    if sample.stem == "maintenance":
        assert "later release" in maintenance.holder(path)
    elif sample.stem == "autoscalers":
        assert cordon._shield({"metadata": {"annotations": {cordon.AUTOSCALERS: later}}}, "gate") == {}
    else:
        with pytest.raises(GpuNodeError, match=r"has format 2, .*Upgrade gpunode.stack"):
            READERS[sample.stem](path)
    assert path.read_text() == later


def test_the_page_lists_every_place():
    source = "".join(text(path) for path in ROOT.glob("plugins/*_utils/**/*.py"))
    source = source.replace('STATE_DIRECTORY / "', '"/var/lib/gpunode/')
    places = set(re.findall(r'"(/(?:etc|var/lib|opt)/gpunode[\w./-]*|gpunode\.stack/[\w-]+)"', source))
    page = (ROOT / "docs/formats.md").read_text()
    assert len(places) > 15
    assert {place for place in places if place not in page} == set()
