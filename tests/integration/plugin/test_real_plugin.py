"""NVIDIA's own device plugin, run from the pods that we render. NVML and the kubelet are stand-ins."""

import re
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import grpc
import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.module_utils._components.device_plugin import static_plugin
from ansible_collections.gpunode.stack.plugins.module_utils._gpu import access
from ansible_collections.gpunode.stack.plugins.plugin_utils._components import plugin_settings
from ansible_collections.gpunode.stack.plugins.plugin_utils._components.device_plugin import manifests
from ansible_collections.gpunode.stack.plugins.plugin_utils._components.plugin_settings import Settings
from tests.integration.plugin.sandbox import SOCKETS, Sandbox, install_driver, put
from tests.support import upstream
from tests.support.plugin_options import plugin

GPUS = [f"GPU-00000000-0000-0000-0000-00000000000{index}" for index in (0, 1)]
LAYOUTS = ("debian", "ubuntu", "el")


@pytest.fixture
def sandbox():
    program = upstream.device_plugin()
    with tempfile.TemporaryDirectory() as directory:  # short: a socket's path has at most 107 bytes
        made = Sandbox(program, Path(directory))
        yield made
        made.stop()


def run(sandbox, mode, shaped, layout="ubuntu", version="580.95.05"):
    if layout:
        install_driver(sandbox.host, layout, version)
    if mode == "static":
        put(sandbox.host / static_plugin.CONFIG.relative_to("/"), shaped.settings.config)
    pod = manifests.static_pod(shaped) if mode == "static" else manifests.daemon_set(shaped)["spec"]["template"]
    sandbox.start(pod["metadata"], pod["spec"])


@pytest.mark.parametrize(("mode", "layout"), [("daemonset", "ubuntu"), *(("static", layout) for layout in LAYOUTS)])
def test_by_default_it_offers_every_gpu_and_passes_device_specs(sandbox, mode, layout):
    run(sandbox, mode, plugin(), layout)
    assert sandbox.devices() == GPUS
    granted = sandbox.allocate(GPUS[1:])
    assert granted["devices"] == ["/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia1"]
    assert granted["env"]["NVIDIA_VISIBLE_DEVICES"] == GPUS[1]


@pytest.mark.parametrize(("layout", "env"), [(None, {}), ("debian", {"LD_LIBRARY_PATH": "/nowhere"})])
def test_without_a_way_to_the_libraries_it_exits(sandbox, layout, env):
    run(sandbox, "static", plugin(env=env), layout)
    assert (sandbox.process.poll(), sandbox.registered) == (1, {})
    assert "ERROR_LIBRARY_NOT_FOUND" in sandbox.log


@pytest.mark.parametrize("mode", ["daemonset", "static"])
def test_time_slicing_and_flags_take_effect(sandbox, mode):
    flags = {"device-id-strategy": "index", "gds_enabled": "yes", "--device-list-strategy": ["envvar"]}
    shaped = plugin(
        time_slicing={"gpu": "3", "mig-1g.10gb": 2},
        time_slicing_rename=True,
        time_slicing_limit_one=True,
        flags=flags,
        mig_strategy="mixed",
    )
    run(sandbox, mode, shaped)
    shares = sandbox.devices("nvidia.com/gpu.shared")
    assert shares == [f"{gpu}::{replica}" for gpu in GPUS for replica in range(3)]
    assert sandbox.config["flags"]["migStrategy"] == "mixed"
    granted = sandbox.allocate(shares[-1:], "nvidia.com/gpu.shared")
    assert granted["env"] == {"NVIDIA_VISIBLE_DEVICES": "1", "NVIDIA_GDS": "enabled"}
    with pytest.raises(grpc.RpcError, match="maximum request size for shared resources is 1"):
        sandbox.allocate(shares[:2], "nvidia.com/gpu.shared")


@pytest.mark.parametrize(("mode", "layout"), [("daemonset", "ubuntu"), *(("static", layout) for layout in LAYOUTS)])
def test_without_a_handler_it_hands_over_cdi_devices_of_whichever_driver_is_installed(sandbox, mode, layout):
    sandbox.with_device_files = True
    for version in ("580.95.05", "595.71.05"):
        run(sandbox, mode, plugin(runtime_class=""), layout, version)
        assert sandbox.allocate(GPUS[:1])["cdi"][0] == f"k8s.device-plugin.nvidia.com/gpu={GPUS[0]}"
        spec = (sandbox.root / "var/run/cdi/k8s.device-plugin.nvidia.com-gpu.json").read_text()
        library = next(sandbox.host.rglob(f"libcuda.so.{version}")).relative_to(sandbox.host)
        assert f'"hostPath":"/{library}"' in spec.replace(" ", "")
        assert "/driver-root" not in spec


@pytest.mark.parametrize(("mode", "layout"), [("static", "ubuntu"), *(("daemonset", layout) for layout in LAYOUTS)])
def test_it_hands_gpus_over_as_its_node_says(sandbox, mode, layout):
    sandbox.with_device_files = True
    put(sandbox.host / access.STRATEGY_FILE.relative_to("/"), "cdi-cri\n")
    run(sandbox, mode, plugin(), layout)
    granted = sandbox.allocate(GPUS[:1])
    assert granted["cdi"][0] == f"k8s.device-plugin.nvidia.com/gpu={GPUS[0]}"
    assert "NVIDIA_VISIBLE_DEVICES" not in granted["env"]
    assert any(sandbox.root.glob(str(access.PLUGIN_SPECS.relative_to("/"))))

    put(sandbox.host / access.STRATEGY_FILE.relative_to("/"), "volume-mounts\n")
    run(sandbox, mode, plugin(), layout)
    granted = sandbox.allocate(GPUS[:1])
    assert granted["env"]["NVIDIA_VISIBLE_DEVICES"] == "/var/run/nvidia-container-devices"
    assert granted["devices"] == ["/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia0"]


@pytest.mark.parametrize(
    ("flags", "broken", "complaint"),
    [
        ({"device-id-strategy": "name"}, Settings({"DEVICE_ID_STRATEGY": "name"}), "invalid --device-id-strategy"),
        ({"device-list-strategy": "cdi"}, Settings({"DEVICE_LIST_STRATEGY": "cdi"}), "invalid --device-list-strategy"),
        ({"gds-enabled": "maybe"}, Settings({"GDS_ENABLED": "maybe"}), "could not parse"),
        ({"imex-channel-ids": 1}, Settings({"IMEX_CHANNEL_IDS": "1"}), "invalid IMEX channel"),
        ({"pass-device-spec": True}, Settings(args=("--pass-device-spec=true",)), "flag provided but not defined"),
    ],
)
def test_it_rejects_what_we_refuse_to_render(sandbox, flags, broken, complaint):
    with pytest.raises(GpuNodeError, match="would exit"):
        plugin(flags=flags)
    run(sandbox, "static", replace(plugin(), settings=broken))
    assert (sandbox.process.poll(), sandbox.registered) == (1, {})
    assert complaint in sandbox.log


def test_it_rejects_the_single_replica_that_we_leave_out(sandbox):
    assert plugin(time_slicing={"gpu": 1}).settings.config == ""
    config = plugin(time_slicing={"gpu": 2}).settings.config.replace('"replicas": 2', '"replicas": 1')
    run(sandbox, "static", replace(plugin(), settings=Settings(config=config)))
    assert sandbox.process.poll() == 1
    assert "number of replicas must be >= 2" in sandbox.log


@pytest.mark.parametrize(("rename", "socket"), [(False, "nvidia-gpu.sock"), (True, "nvidia-gpu.shared.sock")])
def test_a_directory_in_place_of_its_socket_keeps_it_up_but_silent(sandbox, rename, socket):
    """The boot gate's quarantine relies on this."""
    put(sandbox.host / SOCKETS / socket / "why")
    run(sandbox, "static", plugin(time_slicing={"gpu": 2}, time_slicing_rename=rename))
    assert (sandbox.process.poll(), sandbox.registered) == (None, {})
    assert "address already in use" in sandbox.log


def test_each_of_its_flags_becomes_the_variable_that_it_reads():
    printed = subprocess.check_output([upstream.device_plugin(), "--help"], text=True)
    entries = re.findall(r"(?ms)^ {3}(--(?!help|version).*?)\[\$([^\]]+)\]", printed)
    assert {variables.split(",")[0] for _, variables in entries} == plugin_settings.VARIABLES.keys()
    for text, variables in entries:
        variable = variables.split(",")[0]
        value = next(iter(plugin_settings.VARIABLES[variable]), "x")
        for flag in re.findall(r"--([-a-z]+)", text):
            if variable in ("CONFIG_FILE", "DRIVER_ROOT_CTR_PATH", "MIG_STRATEGY"):
                with pytest.raises(GpuNodeError, match="cannot be given in k8s_gpu_stack_device_plugin_flags"):
                    plugin(flags={flag: value})
            else:
                assert plugin(flags={flag: value}).settings.env == {variable: value}
