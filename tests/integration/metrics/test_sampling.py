"""The sampler, with the stand-in nvidia-smi and a real gRPC server for the kubelet."""

import json
import multiprocessing
import os
import socket
import threading
import urllib.error

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._agent import examination, exporter, sampling, settings
from ansible_collections.gpunode.stack.plugins.module_utils._gpu import smi, state
from ansible_collections.gpunode.stack.plugins.module_utils._host import locks
from ansible_collections.gpunode.stack.plugins.module_utils._host.processes import Process
from ansible_collections.gpunode.stack.plugins.module_utils._kubelet import claims, kubelet, pod_resources
from ansible_collections.gpunode.stack.plugins.module_utils._stack import guard, maintenance
from tests.lab.host import wait_for
from tests.support.prometheus import get
from tests.support.samples_of_gpus import pod, series, status


def sample(node, running=None):
    (running or node.start()).step()
    return node.file.read_text()


def test_each_gpu_has_the_labels_of_dcgm_exporter_and_those_of_its_pod(node):
    node.gpus.hold(1)
    node.pods += [pod("trainer", node.gpus.uuid(1)), pod("web", "nic0", resource="example.com/nic")]
    text = sample(node)
    assert series(text, "DEV_GPU_UTIL", "gpu", "pod") == [("0", "", 0), ("1", "trainer", 100)]
    assert (
        f'DCGM_FI_DEV_POWER_USAGE{{gpu="1",UUID="{node.gpus.uuid(1)}",pci_bus_id="00000000:3B:01.0",device="nvidia1",'
        'modelName="NVIDIA H100 80GB HBM3",container="main",namespace="ml",pod="trainer",Hostname="gpu1",'
        'hostname="gpu1",DCGM_FI_DRIVER_VERSION="580.95.05"} 631.95\n'
    ) in text
    assert ("PROF" in text, "XID" in text, "REMAP" in text, get(node.port, "/metrics")) == (False, False, False, text)


def test_each_pod_that_shares_a_gpu_has_its_use_and_the_power_is_there_once(node):
    shared, uuid = "nvidia.com/gpu.shared", node.gpus.uuid(0)
    node.pods += [pod("a", f"{uuid}::0", f"{uuid}::1", resource=shared), pod("b", f"{uuid}::2", resource=shared)]
    text = sample(node)
    assert series(text, "DEV_GPU_UTIL", "gpu", "pod") == [("0", "a", 0), ("0", "b", 0), ("1", "", 0)]
    assert series(text, "DEV_POWER_USAGE", "gpu", "pod") == [("0", "", 69.85), ("1", "", 69.85)]


def test_a_claim_names_its_pod(node):
    device = {"gpu": {"info": {"uuid": node.gpus.uuid(1)}, "device": {"DeviceName": "gpu-1"}}}
    (node.root / claims.CHECKPOINT).parent.mkdir(parents=True)
    stored = {"v2": {"preparedClaims": {"1": {"preparedDevices": [{"devices": [device]}]}}}}
    (node.root / claims.CHECKPOINT).write_text(json.dumps(stored))
    node.pods += [pod("claimant", claimed="gpu-1"), pod("stranger", claimed="gpu-7")]
    assert series(sample(node), "DEV_FB_USED", "gpu", "pod") == [("0", "", 0), ("1", "claimant", 0)]


def test_a_mig_device_names_its_instance_and_has_no_use_of_the_whole_gpu(node):
    node.gpus.smi("-i 0 -mig 1")
    node.gpus.smi("mig -i 0 -cgi 9:4,19:0 -C")
    small = smi.parse_uuids(node.gpus.smi("-L").partition("1g.10gb")[2])[0]
    node.pods.append(pod("notebook", small, resource="nvidia.com/mig-1g.10gb"))
    text = sample(node)
    assert series(text, "DEV_GPU_TEMP", "gpu", "GPU_I_ID", "GPU_I_PROFILE", "pod") == [
        ("0", "1", "1g.10gb", "notebook", 42),
        ("0", "5", "3g.40gb", "", 42),
        ("1", "", "", "", 41),
    ]
    assert series(text, "DEV_GPU_UTIL", "gpu") == series(text, "DEV_FB_USED", "gpu") == [("1", 0)]


def test_without_the_kubelet_only_the_pods_are_left_out(node):
    node.pods.append(pod("trainer", node.gpus.uuid(0)))
    running = node.start()
    assert "trainer" in sample(node, running)
    (node.root / pod_resources.SOCKET).unlink()
    assert series(sample(node, running), "DEV_GPU_UTIL", "pod") == [("", 0), ("", 0)]


def test_at_rest_a_sample_is_one_query_and_an_xid_brings_the_counters_up_to_date(node):
    running = node.start()
    sample(node, running)
    node.gpus.calls()
    rows = "<remapped_rows><remapped_row_unc>1</remapped_row_unc></remapped_rows>"
    (node.gpus.root / "run/lab-gpu-fault-1").write_text(rows)
    sample(node, running)
    assert [call.partition("=")[0] for call in node.gpus.calls()] == ["--query-gpu"]

    running.sampler.hear([f"NVRM: Xid (PCI:0000:3b:01): {code}, pid=7, name=python, text" for code in (63, 94, 63)])
    text = sample(node, running)
    assert series(text, "DEV_XID_ERRORS", "gpu", "err_code") == [("1", "63", 63)]
    assert series(text, "DEV_UNCORRECTABLE_REMAPPED_ROWS", "gpu") == [("1", 1)]
    running.sampler.hear(["gpunode: GPU 0000:3b:01.0 was reset"])
    assert "XID" not in sample(node, running)


def test_dcgm_adds_its_fields_and_costs_nothing_else_when_it_fails(node, tmp_path, monkeypatch):
    running = node.start(dcgm=True)
    text = sample(node, running)
    assert series(text, "PROF_PIPE_TENSOR_ACTIVE", "gpu") == [("0", 0.025), ("1", 0.125)]
    assert ("} 81235467021\n" in text, "NVLINK" in text) == (True, False)
    (tmp_path / "dcgmi").symlink_to("/bin/false")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    text = sample(node, running)
    assert (status(text), "PROF" in text, "GPU_UTIL" in text) == ("sampling", False, True)


@pytest.mark.parametrize(
    ("cause", "expected"),
    [("upgrade", "paused"), ("module", "no_driver"), ("device", "no_driver"), ("exporter", "standing_back")],
)
def test_it_keeps_off_the_gpus_and_drops_their_values(node, monkeypatch, cause, expected):
    running = node.start()
    assert status(sample(node, running)) == "sampling"
    node.gpus.calls()
    monkeypatch.setattr(sampling, "_BRIEF", 0)
    monkeypatch.setattr(Process, "cgroups", lambda _: "0::/system.slice/nvidia-dcgm-exporter.service\n")
    {
        "upgrade": lambda: maintenance.take("a rollout", 600),
        "module": lambda: monkeypatch.setattr(state, "loaded", lambda: None),
        "device": lambda: monkeypatch.setattr(sampling, "CONTROL_DEVICE", node.root / "none"),
        "exporter": lambda: monkeypatch.setattr(sampling.processes, "running", lambda: [Process(7, "dcgm-exporter")]),
    }[cause]()
    text = sample(node, running)
    assert (status(text), "DCGM" in text + get(node.port, "/metrics"), node.gpus.calls()) == (expected, False, [])


def test_a_jobs_own_exporter_does_not_take_the_nodes_metrics_away(node, tmp_path, monkeypatch):
    monkeypatch.setattr(sampling.processes, "running", lambda: [Process(7, "dcgm-exporter")])
    monkeypatch.setattr(Process, "cgroups", lambda _: f"0::/kubepods/pod{'a' * 32}/c\n")
    monkeypatch.setattr(Process, "directory", tmp_path)
    running = node.start()
    assert status(sample(node, running)) == "sampling"
    (tmp_path / "root").symlink_to("/")
    monkeypatch.setattr(sampling, "_EXPORTERS_MOUNT", (node.root / pod_resources.SOCKET).parent)
    assert status(sample(node, running)) == "standing_back"


def test_a_kubelet_that_starts_after_the_sampler_is_found_by_the_next_sample(node, monkeypatch):
    node.pods.append(pod("trainer", node.gpus.uuid(0)))
    running = node.start()
    with monkeypatch.context() as booting:
        booting.setattr(kubelet, "observe", lambda: kubelet.Kubelet(False, False, root_dir=str(node.root / "none")))
        sample(node, running)
    assert ("trainer", "gpu1", 0) in series(sample(node, running), "DEV_GPU_UTIL", "pod", "hostname")


@pytest.mark.skipif(os.geteuid(), reason="only root takes the guard's lock")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_permit_waits_for_the_sample_that_is_under_way(node, tmp_path, monkeypatch):
    monkeypatch.setattr(guard, "_SAMPLE", 120)
    forking = multiprocessing.get_context("fork")
    has_begun = forking.Event()

    def sample_until_someone_waits():
        with locks.held(locks.SAMPLING, 0):
            has_begun.set()
            wait_for("the permit's lock", guard.other, timeout=120, log=tmp_path)
            (tmp_path / "ended").touch()

    sampler = forking.Process(target=sample_until_someone_waits)
    sampler.start()
    assert has_begun.wait(120)
    with guard.permit("a reset"):
        assert (tmp_path / "ended").exists()
    sampler.join()


def test_values_go_while_nvidia_smi_hangs(node, monkeypatch):
    running, may_end = node.start(), threading.Event()
    sample(node, running)
    real = smi.run
    monkeypatch.setattr(exporter, "PATIENCE", 0.1)
    monkeypatch.setattr(smi, "run", lambda *arguments: may_end.wait(120) and real(*arguments))
    slow = threading.Thread(target=running.step)
    slow.start()
    try:
        wait_for("the values to go", lambda: status(node.file.read_text()) == "failing", timeout=60, log=node.file)
        assert "DCGM" not in node.file.read_text() + get(node.port, "/metrics")
    finally:
        may_end.set()
        slow.join()
    assert status(node.file.read_text()) == "sampling"


def test_no_second_nvidia_smi_joins_one_that_is_stuck(node, monkeypatch):
    running, stuck = node.start(), [Process(7, "nvidia-smi")]
    node.gpus.fail_on("query", hang=True)
    with monkeypatch.context() as patch:
        patch.setattr(smi, "TIMEOUT", 0.1)
        assert status(sample(node, running)) == "failing"
    node.gpus.fail_on("nothing")
    node.gpus.calls()
    monkeypatch.setattr(examination, "stuck_in_driver", lambda: stuck.pop() if stuck else None)
    assert (status(sample(node, running)), node.gpus.calls()) == ("failing", [])
    assert status(sample(node, running)) == "sampling"


def test_the_service_ends_with_its_settings_and_leaves_no_values(node, monkeypatch):
    node.start(metrics_listen="")
    seen = []

    def change_settings(_):
        seen.append(status(node.file.read_text()))
        settings.PATH.parent.mkdir(parents=True)
        settings.PATH.touch()

    clock = type("Clock", (), {"sleep": staticmethod(change_settings), "monotonic": staticmethod(lambda: 1.0)})
    monkeypatch.setattr(exporter, "time", clock)
    monkeypatch.setattr(exporter.signal, "signal", lambda *_: None)
    monkeypatch.setattr(exporter.kernel_log, "KMSG", node.root / "none")
    exporter.run(node.settings)
    assert (seen, node.file.exists()) == (["sampling"], False)


def test_a_service_that_is_started_after_it_was_turned_off_does_nothing(node, monkeypatch):
    monkeypatch.setattr(exporter, "Exporter", lambda _: pytest.fail("it would sample and listen"))
    exporter.run(settings.Settings(gpu_metrics=False))
    assert node.gpus.calls() == []


def test_a_port_that_is_taken_is_left_alone_until_it_is_free(node, taken_port, capsys):
    port = taken_port.getsockname()[1]
    running = node.start(metrics_listen=f"127.0.0.1:{port}")
    assert status(sample(node, running)) == status(sample(node, running)) == "sampling"
    assert capsys.readouterr().out.count("Address already in use") == 1
    taken_port.close()
    assert sample(node, running) == get(port, "/metrics")


def test_a_client_that_says_nothing_or_asks_for_another_path_stops_no_scrape(node):
    text = sample(node)
    with socket.create_connection(("127.0.0.1", node.port)):
        with pytest.raises(urllib.error.HTTPError, match="404") as refusal:
            get(node.port, "/other")
        refusal.value.close()
        assert get(node.port, "/metrics") == text
