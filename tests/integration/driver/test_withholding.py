"""GPUs that are kept from Kubernetes: the plugin pod's own script under busybox, and what bootstrap and a check do."""

import json
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._base import records
from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.module_utils._base.plan import Plan
from ansible_collections.gpunode.stack.plugins.module_utils._components.device_plugin import checks
from ansible_collections.gpunode.stack.plugins.module_utils._components.machine import Expected
from ansible_collections.gpunode.stack.plugins.module_utils._gpu import access, pci
from ansible_collections.gpunode.stack.plugins.module_utils._host.processes import Process
from ansible_collections.gpunode.stack.plugins.module_utils._kubelet import allocations, kubelet, withholding
from ansible_collections.gpunode.stack.plugins.plugin_utils._components.device_plugin import half, manifests
from tests.integration.driver.test_computing import busybox  # noqa: F401
from tests.integration.plugin.sandbox import put
from tests.lab.host import as_root
from tests.support.gpus import H100
from tests.support.plugin_options import plugin

FIRST, SECOND = "0000:3b:00.0", "0000:3b:01.0"
BUS = pci.Bus(gpus=(pci.Device(FIRST, H100, "nvidia"),), ignored=(pci.Device(SECOND, H100, "nvidia"),))
PARAMS = "ResmanDebugLevel: 0\nModifyDeviceFiles: 1\nDeviceFileMode: 438\n"


@pytest.fixture
def container(tmp_path, busybox):  # noqa: F811
    """Privileged, so it has every device. The minors are not in the order of the bus."""
    put(tmp_path / "bin/nvidia-device-plugin", f"#!/bin/sh\necho ${access.HIDDEN} /dev/nvidia*; cat /proc/*/*/params\n")
    (tmp_path / "bin/nvidia-device-plugin").chmod(0o755)
    shutil.copy(busybox, tmp_path / "bin/busybox")
    for name in ("sh", "cat", "sed", "mount", "umount", "rm"):
        (tmp_path / "bin" / name).symlink_to("busybox")
    for address, device, minor in ((FIRST, "0x2330", 10), (SECOND, "0x1eb8", 1)):
        information = f"Model: \t\t NVIDIA\nBus Location: \t {address}\nDevice Minor: \t {minor}\nGPU Excluded:\t No\n"
        put(tmp_path / f"driver-root/proc/driver/nvidia/gpus/{address}/information", information)
        put(tmp_path / f"sys/bus/pci/devices/{address}/device", f"{device}\n")
        put(tmp_path / f"dev/nvidia{minor}")
    for root in (tmp_path, tmp_path / "driver-root"):
        put(root / "proc/driver/nvidia/params", PARAMS)

    def start(stored):
        if stored:
            put(tmp_path / "driver-root/etc/gpunode/node.json", stored)
        command = manifests.static_pod(plugin())["spec"]["containers"][0]["command"]
        argv = [word.replace("$$", "$") for word in command]
        enter = [*as_root(), "unshare", "--mount", shutil.which("chroot", path="/usr/sbin:/usr/bin"), tmp_path]
        return subprocess.run([*enter, *argv], capture_output=True, text=True, check=False)

    return start


@pytest.mark.parametrize("as_text", [records.as_text, json.dumps])
@pytest.mark.parametrize(
    ("ignored", "seen"),
    [([FIRST], f"{FIRST} /dev/nvidia1"), (["0000:01:00.0", "10de:1eb8"], f"{SECOND} /dev/nvidia10")],
)
def test_the_plugin_starts_without_the_device_and_cannot_make_it(container, as_text, ignored, seen):
    others = [{"gpus": [FIRST]}, {"gpus": [SECOND]}]
    ran = container(as_text({"gpu_limits": others, "ignored_gpus": ignored, "later": others}))
    assert ran.stdout == f"{seen}\n{PARAMS.replace(': 1', ': 0')}", ran.stderr


@pytest.mark.parametrize("stored", ["", '{"gpu_count": 2}', f'{{"ignored_gpus": [], "later": ["{FIRST}"]}}'])
def test_any_other_node_needs_no_more_programs_and_hides_nothing(container, tmp_path, stored):
    for name in ("sed", "mount", "umount", "rm"):
        (tmp_path / "bin" / name).unlink()
    ran = container(stored)
    assert ran.stdout == f"/dev/nvidia1 /dev/nvidia10\n{PARAMS}", ran.stderr


@pytest.mark.parametrize("lacking", ["proc/driver/nvidia/params", f"driver-root/proc/driver/nvidia/gpus/{FIRST}/*"])
def test_no_plugin_starts_where_the_gpu_could_not_be_hidden(container, tmp_path, lacking):
    next(tmp_path.glob(lacking)).unlink()
    ran = container(json.dumps({"ignored_gpus": [FIRST]}))
    assert (ran.returncode != 0, ran.stdout) == (True, "")


@pytest.fixture
def node(gpus, monkeypatch):
    """Its plugin is a process that sleeps."""
    started, pods = [], set()

    def start_plugin(hidden):
        env = {"A": "b"} if hidden is None else {access.HIDDEN: hidden}
        started.append(subprocess.Popen(["/bin/sh", "-c", "echo; read line"], env=env, stdin=-1, stdout=-1))
        started[-1].stdout.readline()
        return started[-1]

    agent = kubelet.Kubelet(running=True, joined=True)
    monkeypatch.setattr(access, "plugins", lambda: [Process(p.pid, "plugin") for p in started if p.poll() is None])
    monkeypatch.setattr(allocations, "are_stored", lambda _: bool(pods))
    monkeypatch.setattr(allocations, "read", lambda _: {allocations.Allocation("a/job", "main", uuid) for uuid in pods})
    monkeypatch.setattr(kubelet, "observe", lambda: agent)
    yield SimpleNamespace(start_plugin=start_plugin, pods=pods, bus=BUS, kubelet=agent, expected=Expected())
    for process in started:
        process.communicate()


@pytest.mark.parametrize(
    ("hidden", "bus", "ends"),
    [("", BUS, True), (f" {SECOND}", BUS, False), (f" {SECOND}", pci.Bus(), True), (None, BUS, False)],
)
def test_only_a_plugin_of_ours_that_sees_other_gpus_is_restarted(gpus, node, hidden, bus, ends):
    node.pods.add(gpus.uuid(0))
    process = node.start_plugin(hidden)
    Plan(withholding.steps(bus, [SECOND])).apply()
    assert (process.poll() is not None, withholding.steps(bus, [SECOND])) == (ends, [])


@pytest.mark.parametrize("sliced", [False, True])
def test_a_gpu_is_not_taken_from_a_pod(gpus, node, sliced):
    if sliced:
        gpus.smi("-i 1 -mig 1")
        gpus.smi("mig -i 1 -cgi 9 -C")
    node.pods.add(gpus.smi("-L").split()[-1].rstrip(")"))
    with pytest.raises(GpuNodeError, match=r"a/job.*Nothing was changed. Drain"):
        withholding.steps(BUS, [])


def test_a_pod_that_comes_before_the_plugin_ends_is_named(gpus, node):
    node.start_plugin("")
    steps = withholding.steps(BUS, [])
    node.pods.add(gpus.uuid(1))
    with pytest.raises(GpuNodeError, match=r"a/job.*just before"):
        Plan(steps).apply()


@pytest.mark.parametrize(
    ("hidden", "offered", "held", "status"),
    [(SECOND, 1, 0, "ok"), (SECOND, 2, 0, "warn"), (None, 0, 0, "warn"), (SECOND, 1, 1, "warn")],
)
def test_validation_warns_while_a_pod_can_have_it(gpus, node, hidden, offered, held, status):
    node.start_plugin(hidden)
    node.pods.add(gpus.uuid(held))
    node.offered_gpus = lambda: {"nvidia.com/gpu": [f"{gpus.uuid(minor)}::0" for minor in range(offered)]}
    assert checks.kept_from_pods(node).status == status


def test_a_gpu_that_the_driver_excludes_needs_no_hiding(gpus, node):
    gpus.install(H100)
    assert checks.kept_from_pods(node).status == "ok"


@pytest.mark.parametrize(("given", "recorded"), [([SECOND], []), (None, [SECOND])])
def test_indexes_are_refused_since_they_would_name_the_hidden_gpu(given, recorded):
    site = SimpleNamespace(wanted={"hardware": {"ignored_gpus": given}}, node={"record": {"ignored_gpus": recorded}})
    half._require_uuids(site, {"flags": {}, "env": {}})
    with pytest.raises(GpuNodeError, match="count differently"):
        half._require_uuids(site, {"flags": {"device-id-strategy": "index"}, "env": {}})
