"""Settings of ours that the kubelet's own make unsafe."""

from contextlib import nullcontext

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.module_utils._gpu.access import Access, Mode
from ansible_collections.gpunode.stack.plugins.module_utils._kubelet import kubelet
from ansible_collections.gpunode.stack.plugins.plugin_utils._components.half import Site
from ansible_collections.gpunode.stack.plugins.plugin_utils._components.toolkit_config import (
    access_choice,
    access_plan,
)
from ansible_collections.gpunode.stack.plugins.plugin_utils._components.toolkit_config.half import GpuAccess

STATIC, NO_CDI = "cpuManagerPolicy: static\n", "featureGates:\n  DevicePluginCDIDevices: false\n"


@pytest.mark.parametrize(
    ("config", "drop_in", "flags", "expected"),
    [
        ("", "", [], (False, None)),
        (STATIC + NO_CDI, "featureGates: {Other: true}", [], (True, False)),
        ("cpuManagerPolicy: none", STATIC + NO_CDI, [], (True, False)),
        (
            STATIC + NO_CDI,
            "",
            ["--cpu-manager-policy=none", "--feature-gates=DevicePluginCDIDevices=true"],
            (False, True),
        ),
        ("", "", ["--cpu-manager-policy", "static"], (True, None)),
    ],
)
def test_flags_win_over_drop_ins_and_those_over_the_config(tmp_path, config, drop_in, flags, expected):
    (tmp_path / "config.yaml").write_text(config)
    (tmp_path / "10.conf").write_text(drop_in)
    arguments = [f"--config={tmp_path}/config.yaml", f"--config-dir={tmp_path}", *flags]
    found = kubelet.from_arguments(arguments, has_credentials=True)
    assert (found.pins_cpus, found.cdi_gate) == expected


@pytest.mark.parametrize(
    ("differences", "is_refused"),
    [
        ({}, True),
        ({"mode": "auto", "toolkit": "1.17.8-1"}, True),
        ({"strategy": ""}, True),
        ({"mode": "auto"}, False),
        ({"mode": "jit-cdi"}, False),
        ({"strategy": "cdi-cri"}, False),
        ({"pins_cpus": False}, False),
        ({"flags": {}}, False),
    ],
)
def test_pinned_cpus_need_devices_that_runc_knows(differences, is_refused):
    unsafe = {"mode": "legacy", "strategy": "volume-mounts", "pins_cpus": True, "flags": {"pass-device-specs": False}}
    case = {**unsafe, "toolkit": "1.20.0-1", **differences}
    forecast = {"toolkit_config": case, "gpu_access": case, "toolkit": {"version": case["toolkit"]}}
    site = Site(None, {}, case, {}, True, lambda name: forecast.get(name, {}), None)
    with pytest.raises(GpuNodeError, match="cpuManagerPolicy static") if is_refused else nullcontext():
        assert GpuAccess().review(site, {"plugin": "daemonset", "plugin_flags": case["flags"], "plugin_env": {}}) == []


@pytest.mark.parametrize(
    ("version", "gate", "strategy"),
    [("1.30.1", False, "volume-mounts"), ("1.28.4", None, "volume-mounts"), ("1.28.4", True, "cdi-cri")],
)
def test_cdi_follows_the_kubelets_feature_gate(version, gate, strategy):
    parts = access_choice.Parts(kubelet=version, kubelet_cdi_gate=gate)
    assert access_choice.choose(Access(), access_choice.Asked(), parts).strategy == strategy


@pytest.mark.parametrize(
    ("differences", "is_refused"),
    [
        ({"mode": "legacy", "had": "cdi-cri"}, True),
        ({"toolkit": "1.17.8"}, True),
        ({"toolkit": "1.17.8", "pins_cpus": False}, False),
        ({"toolkit": "1.17.8", "specs": "true"}, False),
        ({"had": "cdi-cri"}, False),
        ({"mode": "legacy"}, False),  # it gets no worse
    ],
)
def test_an_upgrade_does_not_take_a_node_with_pinned_cpus_there(differences, is_refused):
    case = {"mode": "auto", "had": "volume-mounts", "toolkit": "1.20.0", "pins_cpus": True, "specs": "false"}
    case.update(differences)
    seen = {
        "text": f'nvidia-container-runtime.mode = "{case["mode"]}"\n',
        "strategy_text": f"{case['had']}\n",
        "version": "1.20.0",
        "record": {"path": "/record", "text": None},
    }
    replies = {"toolkit.observe": seen, "toolkit.preview": {"refusal": None, "absent": []}}
    survey = {
        "parts": {},
        "plugin": None,
        "has_gpu_pods": False,
        "is_staged": False,
        "has_dra": False,
        "pins_cpus": case["pins_cpus"],
    }
    site = access_plan.Site(lambda name, **_: replies[name], lambda: survey, Access(), {"toolkit": case["toolkit"]})
    asked = access_choice.Asked(Mode.MOUNTS, plugin_env={"PASS_DEVICE_SPECS": case["specs"]})
    with pytest.raises(GpuNodeError, match="cpuManagerPolicy static") if is_refused else nullcontext():
        assert access_plan.for_upgrade(site, asked).facts["change"]["after"]["strategy"] == "volume-mounts"
