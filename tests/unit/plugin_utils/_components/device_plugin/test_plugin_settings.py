import json
from contextlib import nullcontext

import pytest
import yaml

from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.plugin_utils._components.device_plugin import (
    manifests,
    plugin_pools,
    plugin_slicing,
)
from ansible_collections.gpunode.stack.plugins.plugin_utils._kube import names
from ansible_collections.gpunode.stack.plugins.plugin_utils._maintenance import approach
from tests.support.plugin_options import plugin

# Any difference from this restarts the plugin on every node of whoever upgrades the collection.
TEMPLATE = """
metadata:
  labels: {app.kubernetes.io/managed-by: gpunode.stack, gpunode.stack/device-plugin: default}
spec:
  automountServiceAccountToken: false
  containers:
    - name: device-plugin
      image: nvcr.io/nvidia/k8s-device-plugin:v0.20.0
      command:
        - sh
        - -c
        - '[ ! -e "$$GPUNODE_STRATEGY_FILE" ] || export DEVICE_LIST_STRATEGY="$$(cat "$$GPUNODE_STRATEGY_FILE")";
          exec "$$0" "$$@"'
        - nvidia-device-plugin
      env: [{name: PASS_DEVICE_SPECS, value: "true"}, {name: FAIL_ON_INIT_ERROR, value: "true"},
        {name: DP_DISABLE_HEALTHCHECKS, value: "8,11,13,25,31,32,37,38,39,40,41,43,44,45,60,66,67,68,69,70,71,72,75,76,\
77,80,82,83,84,85,86,88,89,92,93,96,97,98,99,100,101,102,103,104,105,106,107,121,126,127,128,129,130,131,132,133,134,\
135,137,139,141,152,153,157,160,161"}%s,
        {name: LD_LIBRARY_PATH, value: "/driver-root/usr/lib/x86_64-linux-gnu/nvidia/current:\
/driver-root/usr/lib/aarch64-linux-gnu/nvidia/current"},
        {name: GPUNODE_STRATEGY_FILE, value: /driver-root/etc/gpunode/device-list-strategy}]
      securityContext: {privileged: true}
      terminationMessagePolicy: FallbackToLogsOnError
      volumeMounts:
        - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}
        - {name: driver-root, mountPath: /driver-root, readOnly: true, mountPropagation: HostToContainer}
        - {name: cdi, mountPath: /var/run/cdi}
  nodeSelector: {gpunode.stack/device-plugin: default}
  priorityClassName: system-node-critical
  runtimeClassName: nvidia
  tolerations: [{operator: Exists}]
  volumes:
    - {name: device-plugins, hostPath: {path: /var/lib/kubelet/device-plugins, type: Directory}}
    - {name: driver-root, hostPath: {path: /, type: Directory}}
    - {name: cdi, hostPath: {path: /var/run/cdi, type: DirectoryOrCreate}}
"""
MIXED = ", {name: MIG_STRATEGY, value: mixed}, {name: NVIDIA_MIG_MONITOR_DEVICES, value: all}"


@pytest.mark.parametrize(("strategy", "more"), [("none", ""), ("mixed", MIXED)])
def test_without_new_options_the_daemon_set_stays_as_it_is(strategy, more):
    wanted = yaml.safe_load(TEMPLATE % more)
    command = wanted["spec"]["containers"][0]["command"]
    command[2] = manifests._HIDE.replace("$", "$$") + command[2]  # test_withholding.py runs it
    assert manifests.daemon_set(plugin(mig_strategy=strategy))["spec"]["template"] == wanted


def test_the_static_pod_refers_to_nothing_in_the_cluster_and_restarts_for_a_new_config():
    pod = manifests.static_pod(plugin(pull_secrets=["login"], time_slicing={"gpu": 2}, node_selector={"a": "b"}))
    assert not {"runtimeClassName", "imagePullSecrets", "nodeSelector", "serviceAccountName"} & pod["spec"].keys()
    assert all("hostPath" in volume for volume in pod["spec"]["volumes"])
    assert pod["spec"]["hostNetwork"]
    assert pod != manifests.static_pod(plugin(time_slicing={"gpu": 3}))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"flags": {"device-id-stratgy": "index"}}, "Did you mean device-id-strategy"),
        ({"flags": {"--gds-enabled=true": ""}}, "no name for a flag"),
        ({"flags": {"gds-enabled": None}}, "Give a value"),
        ({"flags": {"mig-strategy": "mixed"}}, "mig_strategy"),
        ({"env": {"MIG_STRATEGY": "mixed"}}, "mig_strategy"),
        ({"env": {"A B": 1}}, "no name for a variable"),
        ({"flags": {"gds-enabled": True}, "env": {"GDS_ENABLED": "no"}}, "given twice"),
        ({"flags": {"device-list-strategy": "envvar"}, "runtime_class": ""}, "pods would get no driver"),
        ({"mps": {"mig-1g.10gb": 2}}, "only whole GPUs"),
        ({"mps": {"gpu": 2, "nvidia.com/gpu": 2}}, "Give one entry"),
        *(({"mps": {"gpu": count}}, "from 1 to 48") for count in (0, 49, 2.5, "many", True, None)),
        ({"mps": {"gpu": 2}, "time_slicing": {"gpu": 2}}, "can do only one"),
        ({"mps": {"gpu": 2}, "mig_strategy": "mixed"}, "would exit"),
        ({"mps": {"gpu": 2}, "flags": {"mps-root": "/run/mps"}}, "would not find it"),
        ({"time_slicing": {"replicas": 4}}, "none of the device plugin's resources"),
        ({"time_slicing": {"mig-1g.10gb": 2}, "mig_strategy": "single"}, "every device is nvidia.com/gpu"),
        ({"time_slicing": {"gpu": 2, "nvidia.com/gpu": 3}}, "twice"),
        *(({"time_slicing": {"gpu": count}}, "from 1 to") for count in (0, -1, 2.5, "many", True, None)),
        ({"image": "https://mirror/plugin:1"}, "without https://"),
        ({"image": ""}, "no runtime can pull"),
        ({"node_selector": {names.PLUGIN_LABEL: "other"}}, "device_plugin_pool instead"),
        ({"resources": {"cpu": "1"}}, "Give requests and limits"),
        ({"resources": {"limits": {"memory": "1GB"}}}, "would not start"),
        ({"resources": {"limits": {"nvidia.com/gpu": 1}}}, "would not start"),
    ],
)
def test_what_would_break_the_plugin_or_be_ignored_is_refused(options, cause):
    with pytest.raises(GpuNodeError, match=cause):
        plugin(**options)


@pytest.mark.parametrize(
    ("options", "warned"),
    [
        ({}, False),
        ({"flags": {"pass-device-specs": "false"}}, True),
        ({"env": {"PASS_DEVICE_SPECS": "0"}}, True),
        ({"flags": {"pass-device-specs": False, "device-list-strategy": "envvar, cdi-cri"}}, False),
    ],
)
def test_settings_that_cost_pods_their_gpus_at_a_reload_get_a_warning(options, warned):
    assert any("daemon-reload" in warning for warning in plugin(**options).settings.warnings) == warned


def test_a_newer_plugins_flag_is_passed_on_as_plain_text():
    shaped = plugin(flags={"motto": "$(HOME) x"}, env={"NOTE": "$(PATH)"})
    (container,) = manifests.static_pod(shaped)["spec"]["containers"]
    assert container["args"] == ["--motto=$$(HOME) x"]
    assert {"name": "NOTE", "value": "$$(PATH)"} in container["env"]
    assert "has no flag motto" in shaped.settings.warnings[0]


def test_a_mig_profile_is_shared_by_its_resources_name():
    config = json.loads(plugin(time_slicing={"mig-1g.10gb+me": "2", "gpu": 1}, mig_strategy="mixed").settings.config)
    assert config["sharing"]["timeSlicing"]["resources"] == [{"name": "nvidia.com/mig-1g.10gb.me", "replicas": 2}]


def test_mps_gives_the_plugin_its_sharing_and_the_daemons_directories():
    assert plugin(mps={"gpu": 1}) == plugin()
    shaped = plugin(mps={"gpu": "4"})
    shares = [{"name": "nvidia.com/gpu", "replicas": 4}]
    assert json.loads(shaped.settings.config)["sharing"] == {
        "mps": {"renameByDefault": False, "failRequestsGreaterThanOne": True, "resources": shares}
    }
    for pod in (manifests.static_pod(shaped)["spec"], manifests.daemon_set(shaped)["spec"]["template"]["spec"]):
        (container,) = pod["containers"]
        sources = {volume["name"]: volume.get("hostPath", {}).get("path") for volume in pod["volumes"]}
        mounts = {mount["mountPath"]: sources[mount["name"]] for mount in container["volumeMounts"]}
        assert (mounts["/mps"], mounts["/dev/shm"]) == ("/run/nvidia/mps", "/run/nvidia/mps/shm")
        assert {"name": "MPS_ROOT", "value": "/run/nvidia/mps"} in container["env"]


def test_imex_asks_for_channel_0_unless_a_flag_says_otherwise():
    assert plugin(imex=True).settings.env == {"IMEX_CHANNEL_IDS": "0", "IMEX_REQUIRED": "true"}
    assert plugin(imex=True, flags={"imex-required": "no"}).settings.env["IMEX_REQUIRED"] == "false"


def pool(settings, name="default", server="one", nodes=0, member=False):
    given = {"name": name, "server": server, "settings": settings, "nodes": nodes, "member": member}
    return {"changes_hosts": False, **given}


@pytest.mark.parametrize(
    ("before", "after", "is_refused"),
    [
        ({}, {"mps": {"gpu": 2}}, True),
        ({"mps": {"gpu": 2}}, {"mps": {"gpu": 3}}, True),
        ({"mps": {"gpu": 2}}, {}, True),
        ({}, {"imex": True}, True),
        ({"mps": {"gpu": 2}, "imex": True}, {"mps": {"gpu": 2}, "mps_limit_one": False, "imex": True}, False),
        ({}, {"time_slicing": {"gpu": 2}, "flags": {"imex-required": True}}, False),
    ],
)
def test_mps_and_imex_do_not_reach_nodes_that_the_run_leaves_unprepared(before, after, is_refused):
    running = manifests.daemon_set(plugin(**before))["spec"]["template"]
    mine = pool("x", nodes=2, member=True) | {"changes_hosts": plugin_slicing.changes_hosts(running, plugin(**after))}
    assert plugin_pools.review("a", {"a": mine, "b": mine}) == []
    with pytest.raises(GpuNodeError, match="Run on the whole pool") if is_refused else nullcontext():
        plugin_pools.review("a", {"a": mine})


def test_an_upgrade_refuses_mig_under_mps():
    pod = manifests.static_pod(plugin(mps={"gpu": 2}, mig_strategy="single"))
    assert "shares no MIG device" in approach.mig_strategy_fault([pod], [{"profiles": {"3g.40gb": 2}}])
    assert approach.mig_strategy_fault([pod], []) == ""


def test_only_hosts_of_the_same_pool_and_cluster_have_to_agree():
    pools = {"a": pool("x"), "b": pool("x"), "mig": pool("y", name="mig"), "far": pool("y", server="two")}
    assert plugin_pools.review("a", pools) == []
    with pytest.raises(GpuNodeError, match="a has other device plugin settings than c,"):
        plugin_pools.review("a", {**pools, "c": pool("y")})


def test_a_pool_is_changed_by_its_members_and_not_by_a_newcomer():
    with pytest.raises(GpuNodeError, match="would join pool default"):
        plugin_pools.review("new", {"new": pool("x", nodes=3)})
    pools = {"new": pool("x", nodes=3), "old": pool("x", nodes=3, member=True)}
    assert "2 Nodes outside of this run" in plugin_pools.review("new", pools)[0]


def test_gpudirect_turns_its_flags_on_unless_the_operator_says_otherwise():
    shaped = plugin(gpudirect=["rdma", "storage", "gdrcopy"], flags={"mofed-enabled": False})
    assert shaped.settings.env == {"GDRCOPY_ENABLED": "true", "GDS_ENABLED": "true", "MOFED_ENABLED": "false"}
