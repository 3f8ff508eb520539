import json

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._agent import holds, installation, survival, survival_limits
from ansible_collections.gpunode.stack.plugins.module_utils._agent.row import Agent
from ansible_collections.gpunode.stack.plugins.module_utils._agent.survival_limits import Circumstances
from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.module_utils._host import systemd


@pytest.fixture
def install(machine, monkeypatch):
    """Whether node_agent would have the kubelet held, and the limit that it names."""
    monkeypatch.setattr(installation, "observe", lambda **_: installation.Observed())
    monkeypatch.setattr(survival_limits, "observe", lambda **_: Circumstances())

    def plan(**options):
        defaults = {name: option["default"] for name, option in Agent().options().items()}
        made = Agent().plan(None, {**defaults, **options})
        stored = next(json.loads(step.diff.after) for step in made.steps if step.summary.endswith("agent.json"))
        assert stored["survive_reset"] == any(survival.UNIT in step.summary for step in made.steps)
        return stored["survive_reset"], made.facts["survival_limit"]

    return plan


def test_pods_survive_by_default_with_a_static_plugin_and_else_the_limit_is_named(install):
    assert install(static_plugin=True) == (True, "")
    survives, limit = install()
    assert not survives
    assert "not a static pod" in limit
    assert "clears rejected pods that have a controller" in limit


@pytest.mark.parametrize(("on", "off"), [(True, False), ("true", "false"), ("y", "n"), (1, 0), ("Yes", "OFF")])
def test_an_explicit_value_is_obeyed_or_refused(install, on, off):
    assert install(static_plugin=True, survive_reset=on) == (True, "")
    assert install(static_plugin=True, survive_reset=off) == install(survive_reset=off) == (False, "")
    with pytest.raises(GpuNodeError, match="not a static pod"):
        install(survive_reset=on)


def test_another_value_is_refused(install):
    with pytest.raises(GpuNodeError, match=r"'maybe'\. Give auto, true or false"):
        install(survive_reset="maybe")


def test_a_kubeconfig_that_cannot_be_read_does_not_fail_the_default(install, monkeypatch):
    def observe(**_):
        raise GpuNodeError("kubelet.conf has an anchor.")

    monkeypatch.setattr(survival_limits, "observe", observe)
    survives, limit = install(static_plugin=True)
    assert (survives, "kubelet.conf has an anchor" in limit) == (False, True)


@pytest.mark.parametrize(
    ("denied", "paused_by", "is_held"), [("", [], True), ("192.0.2.0/24", [], False), ("", ["upgrade"], False)]
)
def test_no_hold_replaces_a_filter_or_waits_for_a_paused_plugin(machine, monkeypatch, denied, paused_by, is_held):
    monkeypatch.setattr(survival.static_plugin, "paused_by", lambda: paused_by)
    holds.SOCKETS.mkdir(parents=True)
    (holds.SOCKETS / holds.CHECKPOINT).write_text('{"RegisteredDevices":{"nvidia.com/gpu":[]}}')
    monkeypatch.setattr(systemd, "properties", lambda *_: {"IPAddressAllow": "", "IPAddressDeny": denied})
    survival.request()
    assert survival.DUE.exists() == is_held


@pytest.mark.parametrize("cgroup", ["/system.slice/kubelet.service", "/runtime.slice/kubelet.service", ""])
def test_the_kubelets_attempts_are_ended_in_whichever_slice_it_is_and_no_one_elses(machine, monkeypatch, cgroup):
    monkeypatch.setattr(systemd, "properties", lambda *_: {"ControlGroup": cgroup})
    assert not survival.await_plugin(0)
    assert machine == ([f"ss --kill --tcp --numeric state syn-sent cgroup {cgroup}"] if cgroup else [])
