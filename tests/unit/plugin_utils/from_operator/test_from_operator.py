"""From the Operator's settings to an inventory, through the command."""

import json
import re
import textwrap
from dataclasses import dataclass

import pytest
import yaml

from ansible_collections.gpunode.stack.plugins.plugin_utils.from_operator.__main__ import main
from tests.support import examples
from tests.support.ansible_runs import run

PLUGIN = "k8s_gpu_stack_device_plugin_"
SLICED = """
version: v1
flags: {migStrategy: none}
sharing:
  timeSlicing:
    renameByDefault: true
    resources: [{name: nvidia.com/gpu, replicas: 4}]
"""
MPS = "sharing: {mps: {failRequestsGreaterThanOne: false, resources: [{name: nvidia.com/gpu, replicas: 10}]}}"
LAYOUTS = """
version: v1
mig-configs:
  all-disabled: [{devices: all, mig-enabled: false}]
  all-enabled: [{devices: all, mig-enabled: true, mig-devices: {}}]
  small: [{devices: all, mig-enabled: true, mig-devices: {1g.10gb: 7}}]
  half:
    - {devices: [0, 1], mig-enabled: false}
    - {devices: [1, 2], mig-enabled: true, mig-devices: {3g.40gb: 2}}
  by-model:
    - {device-filter: ["0x20B010DE"], devices: all, mig-enabled: true, mig-devices: {3g.20gb: 2}}
    - {device-filter: "0x233010DE", devices: all, mig-enabled: true, mig-devices: {3g.40gb: 2}}
"""


@dataclass
class Printed:
    text: str

    def __post_init__(self):
        self.top = yaml.safe_load(self.text.replace("!unsafe ", ""))["gpu_nodes"]
        self.variables, self.groups = self.top["vars"], self.top.get("children", {})
        for group in (self.top, *self.groups.values()):
            assert not list(examples.faults(group["vars"]))
        self.comments = " ".join(re.findall(r"(?m)^# *(.*)", self.text))
        section = re.search(r"have no equal:\n((?:# .*\n)*)", self.text)
        self.lost = re.sub(r"\n#   ", " ", section[1]).replace("# - ", "").splitlines() if section else []

    def loses(self, name):
        return any(line == name or line.startswith(f"{name}: ") for line in self.lost)


@pytest.fixture
def save(tmp_path):
    def write(*documents):
        paths = []
        for number, document in enumerate(documents):
            is_text = isinstance(document, str)
            paths.append(tmp_path / f"{number}.{'yaml' if is_text else 'json'}")
            paths[-1].write_text(textwrap.dedent(document) if is_text else json.dumps(document))
        return list(map(str, paths))

    return write


@pytest.fixture
def translate(save, capsys):
    def translated(*documents):
        assert main(save(*documents)) == 0, capsys.readouterr().err
        return Printed(capsys.readouterr().out)

    return translated


def thing(kind, name, **more):
    return {"kind": kind, "metadata": {"name": name}, **more}


def node(name, **labels):
    named = {f"nvidia.com/{key.replace('__', '-').replace('_', '.')}": value for key, value in labels.items()}
    return {"kind": "Node", "metadata": {"name": name, "labels": {"nvidia.com/gpu.present": "true", **named}}}


def cluster(spec, *more):
    policy = thing("ClusterPolicy", "cluster-policy", apiVersion="nvidia.com/v1", spec=spec)
    return {"kind": "List", "items": [policy, *more]}


@pytest.mark.parametrize(
    ("values", "name", "value"),
    [
        ("driver: {version: 595.80}", "nvidia_driver_version", "595.80"),
        ("driver: {version: 535, usePrecompiled: true}", "nvidia_driver_version", "535"),
        ("driver: {version: 550.90.07-ubuntu22.04}", "nvidia_driver_version", "550.90.07"),
        ("driver: {usePrecompiled: true}", "nvidia_driver_build", "precompiled"),
        ("driver: {enabled: false, version: 550.90.07}", "nvidia_driver_managed", False),
        ("driver: {enabled: false, version: 550.90.07}", "nvidia_driver_version", None),
        ("driver: {useOpenKernelModules: true}", "nvidia_driver_flavour", "open"),
        ("driver: {kernelModuleType: proprietary}", "nvidia_driver_flavour", "proprietary"),
        ("driver: {env: [{name: https_proxy, value: 'http://p:1'}]}", "nvidia_driver_repository_proxy", "http://p:1"),
        ("driver: {rdma: {enabled: true}}", "nvidia_driver_peermem", True),
        ("{gds: {enabled: true}, gdrcopy: {enabled: true}}", "nvidia_driver_gpudirect", ["storage", "gdrcopy"]),
        ("gds: {version: 2.17.5}", "nvidia_driver_gpudirect", None),
        ("driver: {upgradePolicy: {maxParallelUpgrades: 0, maxUnavailable: 25%}}", "gpunode_max_unavailable", "25%"),
        ("driver: {upgradePolicy: {maxParallelUpgrades: 4, maxUnavailable: 2}}", "gpunode_max_unavailable", 2),
        ("driver: {upgradePolicy: {maxUnavailable: 50%}}", "gpunode_max_unavailable", 1),
        ("driver: {upgradePolicy: {maxUnavailable: 8}}", "gpunode_max_unavailable", 1),
        ("driver: {upgradePolicy: {maxParallelUpgrades: 0}}", "gpunode_max_unavailable", "25%"),
        ("driver: {upgradePolicy: {gpuPodDeletion: {force: true}}}", "gpunode_drain_force", True),
        ("driver: {upgradePolicy: {podDeletion: {deleteEmptyDir: yes}}}", "gpunode_drain_delete_emptydir_data", True),
        ("driver: {upgradePolicy: {waitForCompletion: {podSelector: a=b}}}", "gpunode_drain_wait_for", ["a=b"]),
        ("toolkit: {version: v1.17.8-ubi8}", "container_toolkit_version", "1.17.8"),
        ("cdi: {enabled: false}", "container_toolkit_runtime_default", True),
        ("cdi: {enabled: true}", "container_toolkit_runtime_default", None),
        ("operator: {runtimeClass: gpu}", "container_toolkit_runtime_name", "gpu"),
        (
            "{cdi: {enabled: false}, toolkit: {env: [{name: CONTAINERD_SET_AS_DEFAULT, value: 'false'}]}}",
            "container_toolkit_runtime_default",
            None,
        ),
        ("devicePlugin: {enabled: false}", "k8s_gpu_stack_device_plugin", "external"),
        ("gpuCluster: {deployCR: true}", "k8s_gpu_stack_device_plugin", "dra"),
        (
            "devicePlugin: {repository: m.example:5/n, version: v1}",
            f"{PLUGIN}image",
            "m.example:5/n/k8s-device-plugin:v1",
        ),
        ("devicePlugin: {repository: m, image: p, version: 'sha256:ab'}", f"{PLUGIN}image", "m/p@sha256:ab"),
        ("devicePlugin: {args: [--device-id-strategy, index]}", f"{PLUGIN}flags", {"device-id-strategy": "index"}),
        ("devicePlugin: {env: [{name: GDS_ENABLED, value: 'true'}]}", f"{PLUGIN}env", {"GDS_ENABLED": "true"}),
        ("devicePlugin: {env: [{name: MIG_STRATEGY, value: mixed}]}", f"{PLUGIN}mig_strategy", "mixed"),
        ("COMPUTED VALUES:\nmig: {strategy: none}", f"{PLUGIN}mig_strategy", "none"),
        ("USER-SUPPLIED VALUES:\nnull\n", f"{PLUGIN}mig_strategy", "single"),
        ("gpu-operator: {mig: {strategy: mixed}}", f"{PLUGIN}mig_strategy", "mixed"),
        ("gfd: {enabled: false}", "k8s_gpu_stack_labels", False),
        ("dcgmExporter: {enabled: false}", "k8s_gpu_stack_gpu_metrics", False),
        ("dcgmExporter: {enabled: true}", "k8s_gpu_stack_dcgm", True),
    ],
)
def test_a_setting_gets_its_equal(translate, values, name, value):
    assert translate(values).variables.get(name) == value


@pytest.mark.parametrize(
    ("values", "name"),
    [
        ("driver: {version: 'sha256:ab'}", "driver.version"),
        ("toolkit: {version: 'sha256:ab'}", "toolkit.version"),
        ("driver: {licensingConfig: {secretName: nls}}", "driver.licensingConfig.secretName"),
        ("driver: {kernelModuleConfig: {name: absent}}", "driver.kernelModuleConfig.name"),
        ("driver: {env: [{name: TOKEN, value: hunter2}]}", "driver.env.TOKEN"),
        ("driver: {upgradePolicy: {drain: {enable: true}}}", "driver.upgradePolicy.drain"),
        ("devicePlugin: {config: {name: absent}}", "devicePlugin.config.name"),
        ("devicePlugin: {env: [{name: A, valueFrom: {secretKeyRef: {name: hunter2}}}]}", "devicePlugin.env.A"),
        ("devicePlugin: {env: [{name: DEVICE_ID_STRATEGY, value: x}]}", "devicePlugin.env.DEVICE_ID_STRATEGY"),
        ("dcgmExporter: {config: {name: mine}}", "dcgmExporter.config"),
        ("sandboxWorkloads: {enabled: true}", "sandboxWorkloads"),
        ("driver: {upgradePolicy: {maxParallelUpgrades: 10}}", "driver.upgradePolicy.maxUnavailable"),
        ("migManager: {env: [{name: WITH_REBOOT, value: 'true'}]}", "migManager.env.WITH_REBOOT"),
        ("nextYear: {feature: {enabled: true}}", "nextYear.feature.enabled"),
    ],
)
def test_a_setting_with_no_equal_is_named_without_its_value(translate, values, name):
    printed = translate(values)
    assert printed.loses(name), printed.lost
    assert not translate("driver: {version: 580.95.05}").loses(name)
    assert "hunter2" not in printed.text


def test_later_values_win_and_an_alias_serves_each_of_its_places(translate):
    first = "driver: {version: 550.90.07, kernelModuleType: open}\ngds: &on {enabled: true}\ngdrcopy: *on"
    variables = translate(first, "driver: {version: 580.95.05}").variables
    assert (variables["nvidia_driver_version"], variables["nvidia_driver_flavour"]) == ("580.95.05", "open")
    assert variables["nvidia_driver_gpudirect"] == ["storage", "gdrcopy"]


def test_each_host_ends_with_the_sharing_that_its_label_chose(translate, tmp_path):
    spec = {"mig": {"strategy": "single"}, "devicePlugin": {"config": {"name": "sharing", "default": "sliced"}}}
    printed = translate(
        cluster(
            spec,
            thing("ConfigMap", "sharing", data={"sliced": SLICED, "whole": "version: v1", "MPS.10": MPS}),
            node("a"),
            node("b", device__plugin_config="whole"),
            node("c", device__plugin_config="MPS.10"),
            thing("Node", "no-gpu"),
        )
    )
    path = tmp_path / "inventory.yml"
    path.write_text(printed.text)
    listed = run("ansible-inventory", "-i", path, "--list", PYTHONWARNINGS="ignore").succeeded().output
    hosts = {
        host: {name.removeprefix(PLUGIN): value for name, value in variables.items() if name.startswith(PLUGIN)}
        for host, variables in json.loads(listed)["_meta"]["hostvars"].items()
    }
    unshared = {"mig_strategy": "single", "time_slicing": {}, "time_slicing_rename": False}
    assert hosts == {
        "a": {"mig_strategy": "single", "time_slicing": {"nvidia.com/gpu": 4}, "time_slicing_rename": True},
        "b": {**unshared, "pool": "plugin-whole"},
        "c": {**unshared, "pool": "plugin-mps-10", "mps": {"nvidia.com/gpu": 10}, "mps_limit_one": False},
    }


def test_a_config_in_the_values_and_its_strategy_where_the_policy_has_none(translate):
    inline = {"devicePlugin": {"config": {"create": True, "name": "c", "data": {"sliced": SLICED}}}}
    printed = translate(inline)
    assert f"{PLUGIN}time_slicing" not in printed.variables
    assert printed.groups["plugin_sliced"]["vars"][f"{PLUGIN}time_slicing"] == {"nvidia.com/gpu": 4}
    spec = {"devicePlugin": {"config": {"name": "c", "default": "sliced"}}}
    variables = translate(cluster(spec, thing("ConfigMap", "c", data={"sliced": SLICED}))).variables
    assert variables[f"{PLUGIN}mig_strategy"] == "none"


def test_mig_layouts_follow_the_nodes_labels(translate):
    names = {"a": "small", "b": "half", "c": "all-disabled", "d": "by-model", "e": "all-enabled", "f": "gone"}
    printed = translate(
        cluster(
            {"migManager": {"config": {"name": "default-mig-parted-config", "default": "all-disabled"}}},
            thing("ConfigMap", "default-mig-parted-config", data={"config.yaml": LAYOUTS}),
            thing("ConfigMap", "g-mig-config", data={"config.yaml": LAYOUTS.replace("1g.10gb: 7", "1g.10gb: 4")}),
            *(node(host, mig_config=config) for host, config in {**names, "g": "small"}.items()),
        )
    )
    groups = {
        name: (list(each["hosts"]), each["vars"]["nvidia_driver_mig_layout"]) for name, each in printed.groups.items()
    }
    assert groups == {
        "mig_small": (["a"], [{"gpus": ["all"], "profiles": {"1g.10gb": 7}}]),
        "mig_small_2": (["g"], [{"gpus": ["all"], "profiles": {"1g.10gb": 4}}]),
        "mig_half": (["b"], [{"gpus": [0], "profiles": {}}, {"gpus": [1, 2], "profiles": {"3g.40gb": 2}}]),
        "mig_by_model_0x20b010de": ([], [{"gpus": ["all"], "profiles": {"3g.20gb": 2}}]),
        "mig_by_model_0x233010de": ([], [{"gpus": ["all"], "profiles": {"3g.40gb": 2}}]),
    }
    assert all(printed.loses(f"MIG config {config}") for config in ("by-model", "all-enabled", "gone"))


def test_driver_objects_become_groups_with_their_module_options(translate):
    old = {"version": "535.183.06", "nodeSelector": {"nvidia.com/gpu.family": "volta"}}
    new = {"version": "580.95.05", "default": True, "kernelModuleConfig": {"name": "options"}}
    options = {
        "nvidia.conf": 'NVreg_A=0\nNVreg_RegistryDwords="X=1; Y=2"\n',
        "nvidia-uvm.conf": "options nvidia-uvm a=1",
    }
    printed = translate(
        cluster(
            {"driver": {"useNvidiaDriverCRD": True, "version": "595.91.07"}},
            thing("NVIDIADriver", "new", spec=new),
            thing("NVIDIADriver", "old", spec=old),
            thing("ConfigMap", "options", data=options),
            node("a", gpu_family="volta"),
            node("b", gpu_family="hopper"),
        )
    )
    assert "nvidia_driver_version" not in printed.variables
    assert printed.groups == {
        "driver_old": {"hosts": {"a": {}}, "vars": {"nvidia_driver_version": "535.183.06"}},
        "driver_new": {
            "hosts": {"b": {}},
            "vars": {
                "nvidia_driver_version": "580.95.05",
                "nvidia_driver_module_options": {"nvidia": {"NVreg_A": "0", "NVreg_RegistryDwords": "X=1; Y=2"}},
            },
        },
    }
    assert printed.lost == ["nvidia-uvm.conf of ConfigMap options: It has more than NAME=VALUE, so it is left out."]


def test_text_stays_text(translate, tmp_path):
    values = {"devicePlugin": {"env": [{"name": "NOTE", "value": "{{ 6 * 7 }}"}]}, "a\nall: {vars: {b: 1}}": 1}
    printed = translate(values, node("a"))
    assert list(yaml.safe_load(printed.text.replace("!unsafe ", ""))) == ["gpu_nodes"]
    path = tmp_path / "inventory.yml"
    path.write_text(printed.text)
    shown = run("ansible", "-i", path, "a", "-m", "debug", "-a", f"var={PLUGIN}env.NOTE").result
    assert shown[f"{PLUGIN}env.NOTE"] == "{{ 6 * 7 }}"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("suffix", ["yaml", "json"])
def test_a_file_from_powershell(tmp_path, capsys, encoding, suffix):
    path = tmp_path / f"values.{suffix}"
    path.write_bytes('{"driver":\r\n  {"version": "580.95.05"}}\r\n'.encode(encoding))
    assert main([str(path)]) == 0
    assert Printed(capsys.readouterr().out).variables["nvidia_driver_version"] == "580.95.05"


@pytest.mark.parametrize(
    ("documents", "message"),
    [
        ([""], "neither Helm values nor a ClusterPolicy"),
        ([thing("ClusterPolicy", "p", apiVersion="kyverno.io/v1")], "neither Helm values nor a ClusterPolicy"),
        (["mig: {strategy: mixed}", cluster({})], "both Helm values and a ClusterPolicy"),
        ([cluster({}), cluster({})], "a second ClusterPolicy"),
        (["driver:\n\tversion: hunter2"], "not valid YAML at line 2 (it has a tab"),
        (["- driver"], "is a list where a mapping belongs"),
        (["driver: yes"], "driver is true or false where a mapping belongs"),
        (["driver: {enabled: perhaps}"], "driver.enabled is a text where true or false belongs"),
        (["a: 1\n---\nb: " + "[" * 500], "nested more than 100 deep"),
        (["a: &a [*a]"], "more than 200,000 values"),
    ],
)
def test_bad_input_is_refused_and_prints_no_inventory(save, capsys, documents, message):
    assert main(save(*documents)) == 1
    out, err = capsys.readouterr()
    assert not out
    assert message in err
    assert "hunter2" not in err


@pytest.mark.parametrize(
    ("sandbox", "hosts"),
    [
        ({"enabled": False, "defaultWorkload": "vm-vgpu"}, ["plain", "pods", "machines"]),
        ({"enabled": True}, ["plain", "pods"]),
        ({"enabled": True, "defaultWorkload": "vm-vgpu"}, ["pods"]),
    ],
)
def test_nodes_for_virtual_machines_are_left_out(translate, sandbox, hosts):
    chosen = [node("pods", gpu_workload_config="container"), node("machines", gpu_workload_config="vm-passthrough")]
    printed = translate(cluster({"sandboxWorkloads": sandbox}, node("plain"), *chosen))
    assert list(printed.top["hosts"]) == hosts
    assert ("machines" in printed.comments.partition("left out")[2].partition(".")[0]) == sandbox["enabled"]


@pytest.mark.parametrize("by_object", [False, True])
def test_a_driver_that_is_not_the_operators_stays_unmanaged(translate, by_object):
    nodes = [node(value, gpu_deploy_driver=value) for value in ("pre-installed", "false", "true")]
    objects = [thing("NVIDIADriver", "all", spec={"version": "580.95.05"})] * by_object
    spec = {"driver": {"version": "580.95.05", "useNvidiaDriverCRD": by_object}}
    printed = translate(cluster(spec, *nodes, *objects))
    assert "nvidia_driver_version" not in printed.variables
    assert {
        (*group["hosts"],): (group["vars"].get("nvidia_driver_managed"), group["vars"].get("nvidia_driver_version"))
        for group in printed.groups.values()
    } == {("pre-installed", "false"): (False, None), ("true",): (None, "580.95.05")}


@pytest.mark.parametrize(
    "values",
    [
        "mig: {strategy: Mixed}",
        "devicePlugin: {env: [{name: MIG_STRATEGY, value: mixed.}]}",
        "devicePlugin: {enabled: false}\nmig: {strategy: both}",
    ],
)
def test_a_mig_strategy_that_does_not_exist_is_refused(save, capsys, values):
    assert main(save(values)) == 1
    assert "none, single or mixed" in capsys.readouterr().err
