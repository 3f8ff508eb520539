"""The metrics and the examples, judged by a real Prometheus and its promtool."""

import json
import re
from pathlib import Path

import pytest
import yaml

from ansible_collections.gpunode.stack.plugins.module_utils._agent import metrics, reports
from ansible_collections.gpunode.stack.plugins.module_utils._base.findings import Finding
from tests.support import prometheus
from tests.support.prometheus import EXAMPLES, promtool
from tests.support.samples_of_gpus import pod

CASES = Path(__file__).with_name("alert_cases.yml")
RULES = [rule for group in yaml.safe_load((EXAMPLES / "alerts.yml").read_text())["groups"] for rule in group["rules"]]
PANELS = json.loads((EXAMPLES / "dashboard.json").read_text())["panels"]
ODD_NAME = 'a"b\\c\nd'
# dcgm-exporter's own names break these two conventions.
INHERITED = r"DCGM_FI_\w+ (label names should be written in 'snake_case'|counter metrics should have \"_total\")"


@pytest.fixture
def busy(node, monkeypatch):
    """A node with something to say in every metric."""
    address = "0000:3b:00.0"
    node.gpus.hold(1)
    node.pods += [pod("trainer", node.gpus.uuid(1)), pod(ODD_NAME, node.gpus.uuid(0))]
    running = node.start(dcgm=True)
    running.sampler.hear(["NVRM: Xid (PCI:0000:3b:00): 13, pid=7, name=python, Graphics Exception"])
    running.step()
    report = reports.Report([Finding("warn", "hot", "heat", "Cool it.", "gpu.thermal", gpus=[address])])
    reports.store(reports.GATE, report)
    monkeypatch.setattr(metrics.pci, "scan", lambda: metrics.pci.Bus((metrics.pci.Device(address, 0x2330, None),)))
    metrics.write(node.settings, report)
    return node


def test_promtool_has_only_the_inherited_names_to_remark_on(busy):
    judged = promtool("check", "metrics", stdin=prometheus.get(busy.port, "/metrics"))
    remarks = (judged.stdout + judged.stderr).strip().splitlines()
    assert [line for line in remarks if not re.match(INHERITED, line)] == []
    assert promtool("check", "metrics", stdin=busy.settings.metrics.read_text()).returncode == 0


def test_prometheus_answers_by_pod_and_for_every_panel_and_rule(busy, tmp_path):
    with prometheus.scraping(tmp_path, busy.port) as server:
        ((labels, use),) = server.await_answer('DCGM_FI_DEV_GPU_UTIL{pod="trainer"}')
        assert (labels["UUID"], use) == (busy.gpus.uuid(1), 100)
        assert {labels["pod"] for labels, _ in server.query("DCGM_FI_DEV_FB_USED")} == {"trainer", ODD_NAME}

        chosen = f'{{instance=~"{labels["instance"]}", gpu=~"0|1"}}'  # as dashboard 12239 selects
        for name in prometheus.PLOTTED:
            assert len(server.query(f"DCGM_FI_DEV_{name}{chosen}")) == 2, name
        assert server.query(f"sum(DCGM_FI_DEV_POWER_USAGE{chosen})")[0][1] == pytest.approx(69.85 + 631.95)

        plotted = [target["expr"].replace("$instance", ".*") for panel in PANELS for target in panel["targets"]]
        assert len(plotted) > 10
        assert [expression for expression in plotted if not server.query(expression)] == []
        named = [each for rule in RULES for each in re.findall(r"(?:gpunode|DCGM)_\w+(?:{.*?})?", rule["expr"])]
        assert len(named) > len(RULES)
        assert [selector for selector in named if not server.query(selector)] == []


def test_each_alert_fires_when_it_should_and_only_then():
    judged = promtool("test", "rules", CASES)
    assert judged.returncode == 0, judged.stdout + judged.stderr
    assert {rule["alert"] for rule in RULES} == set(re.findall(r'alertname="(\w+)"', CASES.read_text()))
