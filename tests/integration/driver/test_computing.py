"""The kernel on a host and in the probe's script, and `dcgmi diag`, against stand-ins and a kubelet's gRPC socket."""

import json
import os
import shutil
import subprocess
import tarfile
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.module_utils._components.devices import compute_check, dcgm_check
from ansible_collections.gpunode.stack.plugins.module_utils._components.machine import Expected, Machine
from ansible_collections.gpunode.stack.plugins.module_utils._gpu import cuda, cuda_kernel, gpu_users, mps, smi
from ansible_collections.gpunode.stack.plugins.module_utils._host import processes
from ansible_collections.gpunode.stack.plugins.module_utils._kubelet import allocations
from ansible_collections.gpunode.stack.plugins.plugin_utils._kube import probe, probe_program
from ansible_collections.gpunode.stack.plugins.plugin_utils._validation.probe_verdict import judge_report
from tests.lab import containers
from tests.support.ansible_runs import ROOT
from tests.support.gpus import H100, Gpus
from tests.support.grpc_server import serve

__all__ = ["serve"]

FIRST, SECOND = "0000:3b:00.0", "0000:3b:01.0"
NOBODY = 65534
TOOLS = ("sh", "base64", "chmod", "od")


def field(number, *parts):
    content = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    assert len(content) < 128
    return bytes([number << 3 | 2, len(content)]) + content


def pod_with(device, resource="nvidia.com/gpu"):
    return field(1, field(1, "job"), field(3, field(2, field(1, resource), field(2, device))))


@pytest.fixture
def node(gpus, serve, monkeypatch):
    """Its kubelet gives the replies in `node.pods` in turn, and then the last one for ever."""
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{gpus.root}/lib")
    machine = Machine(Expected())
    machine.pods = [b""]
    socket = Path(
        serve("/v1.PodResourcesLister/List", lambda *_: machine.pods.pop(0) if machine.pods[1:] else machine.pods[0])
    )
    (socket.parent / "pod-resources").mkdir()
    (socket.parent / "pod-resources/kubelet.sock").symlink_to(socket)
    machine.kubelet = SimpleNamespace(running=True, root_dir=str(socket.parent))
    monkeypatch.setattr(allocations.access, "CHECKPOINT", socket.parent / "checkpoint")
    return machine


def test_each_idle_gpu_computes(node):
    found = compute_check.gpus_compute(node)
    assert (found.status, found.gpus, found.is_unchecked) == ("ok", [FIRST, SECOND], False)


def test_under_mps_the_gpus_compute_in_exclusive_mode_while_no_pod_has_any(node, gpus, monkeypatch):
    gpus.smi("-c EXCLUSIVE_PROCESS")
    assert compute_check.gpus_compute(node).kind == "too_busy"
    monkeypatch.setattr(mps, "SETTINGS", gpus.root / "etc/mps.json")
    mps.SETTINGS.touch()
    found = compute_check.gpus_compute(node, suspects=[FIRST])
    assert (found.status, found.gpus, found.is_unchecked) == ("ok", [FIRST, SECOND], False)
    node.pods = [pod_with(f"{gpus.uuid(0)}::1")]
    found = compute_check.gpus_compute(node)
    assert (found.status, found.evidence) == ("skipped", "no GPU is idle: 2 allocated to a pod")


@pytest.mark.parametrize(
    ("setting", "status", "words"),
    [
        ("flip 4711", "fail", "1 of the kernel's 8192 results"),
        ("flip -1", "fail", "8192 of"),
        ("cuCtxSynchronize 214", "fail", "ECC_UNCORRECTABLE"),
        ("cuDevicePrimaryCtxRetain 226", "fail", "CONTAINED"),
        ("cuCtxSynchronize 700", "warn", "ILLEGAL_ADDRESS"),
        ("cuModuleLoadData 221", "warn", "JIT_COMPILER_NOT_FOUND"),
        ("cuInit 999", "warn", "cuInit gives 999"),
        ("cuMemAlloc_v2 2", "ok", "not run on 1 too busy"),
        ("cuDevicePrimaryCtxRetain 46", "ok", "DEVICE_UNAVAILABLE"),
        ("mode 3\ncuDevicePrimaryCtxRetain 214", "ok", "not run on 1 in exclusive"),
    ],
)
def test_only_a_wrong_result_or_a_hardware_error_fails(node, gpus, setting, status, words):
    gpus.break_cuda(1, setting)
    found = compute_check.gpus_compute(node)
    assert (found.status, found.is_unchecked) == (status, status != "fail")
    assert (found.gpus, found.remedy) == {"fail": ([SECOND], "reset"), "warn": ([], "none"), "ok": ([FIRST], "none")}[
        status
    ]
    assert words in found.evidence


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ("%word, 15", "%word, 0", "8192 of"),
        ("256, 1, 1", "1, 1, 1", "8160 of"),
        ("%index, 4", "%index, 8", "ILLEGAL_ADDRESS"),
        ("xor.b32", "xor.b33", "INVALID_PTX"),
        (".version 6.5", ".version 99.0", "UNSUPPORTED_PTX_VERSION"),
        ('call("cuCtxSetCurrent", context)', "", "cuModuleLoadData gives 201"),
        ("cuMemAlloc_v2", "cuMemAlloc_v9", "undefined symbol"),
    ],
)
def test_a_mistake_of_our_own_fails_no_node(node, monkeypatch, right, wrong, words):
    program = cuda_kernel.PROGRAM.replace("os.urandom(4)", "b'seed'")
    monkeypatch.setattr(cuda_kernel, "PROGRAM", program.replace(right, wrong))
    found = compute_check.gpus_compute(node)
    assert (found.status, found.kind) == ("warn", "could_not_run")
    assert words in found.evidence


def test_a_gpu_that_has_failed_fails_until_the_kernel_is_right_on_it(node, gpus, tmp_path):
    node.pods = [pod_with(gpus.uuid(1))]
    found = compute_check.gpus_compute(node, [SECOND])
    assert (found.status, found.gpus, found.remedy) == ("fail", [SECOND], "reset")
    assert found.evidence.endswith(f"GPU {SECOND}: allocated to a pod")
    gpus.break_cuda(0, "flip 0")
    assert compute_check.gpus_compute(node, [SECOND]).gpus == [FIRST, SECOND]
    node.pods = [b""]
    assert compute_check.gpus_compute(node, [FIRST, SECOND]).gpus == [FIRST]
    node.kubelet.root_dir = str(tmp_path)
    assert compute_check.gpus_compute(node, [SECOND]).gpus == [SECOND]


def test_a_kernel_that_hangs_is_ended(node, gpus, monkeypatch):
    gpus.break_cuda(1, "cuCtxSynchronize -1")
    monkeypatch.setattr(cuda_kernel, "TIMEOUT", 2)
    found = compute_check.gpus_compute(node)
    assert (found.status, f"GPU {SECOND}: no answer in 2 s" in found.evidence) == ("warn", True)
    assert children() == []


def children():
    ours = (processes.PROC / f"self/task/{os.getpid()}/children").read_text().split()
    return [process for process in processes.running() if process.name == cuda.PROCESS and str(process.pid) in ours]


@pytest.mark.parametrize("replica", ["", "::3"])
def test_a_pods_gpu_is_left_alone(node, gpus, replica):
    gpus.break_cuda(1, "flip 0")
    node.pods = [pod_with(gpus.uuid(1) + replica) + pod_with("3", "example.com/nic")]
    found = compute_check.gpus_compute(node)
    assert (found.status, found.gpus, found.is_unchecked) == ("ok", [FIRST], True)
    assert found.evidence == "a CUDA kernel is right on 1 of 2 GPUs, and not run on 1 allocated to a pod"


@pytest.mark.parametrize(
    "pod", [pod_with("nvidia0"), field(1, field(3, field(5, field(4, field(2, "gpu.nvidia.com"), field(4, "gpu-0")))))]
)
def test_a_device_that_could_be_any_gpu_keeps_the_kernel_off_all(node, pod):
    node.pods = [pod]
    found = compute_check.gpus_compute(node)
    assert (found.status, found.evidence) == ("skipped", "no GPU is idle: 2 allocated to a pod")


LISTED = field(1, field(1, "job"), field(2, "ml"), field(3, field(1, "main")))


@pytest.mark.parametrize(
    ("holders", "listed", "directories", "is_taken"),
    [
        (["fetch"], LISTED, ["pods/uid", "ml_job_uid"], True),
        (["fetch"], LISTED, ["pods/uid"], True),
        (["fetch"], b"", ["pods/uid", "ml_job_uid"], False),
        (["fetch", "main"], LISTED, ["pods/uid", "ml_job_uid"], False),
        (["fetch"], LISTED, ["ml_job_uid"], False),
    ],
    ids=["running", "admitted", "ended", "ended, and still listed", "deleted"],
)
def test_an_init_containers_gpu_is_left_alone_while_its_pod_lives(
    node, gpus, monkeypatch, holders, listed, directories, is_taken
):
    root, node.pods = Path(node.kubelet.root_dir), [listed]
    entry = {"PodUID": "uid", "ResourceName": "nvidia.com/gpu", "DeviceIDs": {"-1": [f"{gpus.uuid(1)}::0"]}}
    entries = [{**entry, "ContainerName": name} for name in holders]
    allocations.access.CHECKPOINT.write_text(json.dumps({"Data": {"PodDeviceEntries": entries}, "Checksum": 1}))
    for name in directories:
        (root / name).mkdir(parents=True)
    monkeypatch.setattr(gpu_users, "pod_name", partial(gpu_users.pod_name, logs=root))
    assert compute_check.gpus_compute(node).gpus == ([FIRST] if is_taken else [FIRST, SECOND])


def test_a_checkpoint_that_cannot_be_read_keeps_the_kernel_off_all(node):
    allocations.access.CHECKPOINT.write_text('{"Data": {"PodDeviceEntries": [{}]}}')
    found = compute_check.gpus_compute(node)
    assert (found.status, "what init containers have" in found.evidence) == ("skipped", True)


def test_a_process_that_has_come_since_the_first_look_keeps_its_gpu(node, gpus, monkeypatch):
    gpus.break_cuda(1, "flip 0")
    first, second = node.working_gpus
    monkeypatch.setattr(smi, "gpus", lambda: [first, replace(second, pids=("42",))])
    assert compute_check.gpus_compute(node).evidence.endswith("not run on 1 used by a process")


def test_the_kernel_gives_way_to_a_pod_that_comes(node, gpus):
    gpus.break_cuda(1, "cuCtxSynchronize -1")
    node.pods = [b"", b"", pod_with(gpus.uuid(1))]
    start = time.monotonic()
    found = compute_check.gpus_compute(node)
    assert (found.status, found.gpus, children()) == ("ok", [FIRST], [])
    assert time.monotonic() - start < cuda_kernel.TIMEOUT / 2


@pytest.mark.parametrize(("running", "status"), [(True, "skipped"), (False, "ok")])
def test_without_the_kubelets_answer_it_runs_only_where_there_is_no_kubelet(node, tmp_path, running, status):
    node.kubelet = SimpleNamespace(running=running, root_dir=str(tmp_path))
    assert compute_check.gpus_compute(node).status == status


def test_with_mig_it_takes_an_instance_that_no_pod_has(node, gpus):
    gpus.smi("-i 1 -mig 1")
    assert compute_check.gpus_compute(node).evidence.endswith("not run on 1 without MIG instances")
    gpus.smi("mig -i 1 -cgi 9,9 -C")
    del node.uuids
    instances = [pod_with(uuid, "nvidia.com/mig-3g.40gb") for uuid in smi.uuids() if uuid.startswith("MIG-")]
    node.pods = [instances[0]]
    assert compute_check.gpus_compute(node).gpus == [FIRST, SECOND]
    node.pods = [b"".join(instances)]
    assert compute_check.gpus_compute(node).gpus == [FIRST]


@pytest.fixture
def dcgmi(gpus):
    path = gpus.root / "bin/dcgmi"

    def install(script):
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    yield install
    path.unlink(missing_ok=True)


def test_dcgm_runs_at_its_level_on_an_idle_node_only(node, gpus, dcgmi):
    with pytest.raises(GpuNodeError, match="dcgmi is not installed"):
        dcgm_check.diagnose(node, 2)
    report = {
        "DCGM Diagnostic": {"test_categories": [{"tests": [{"name": "memory", "results": [{"status": "Pass"}]}]}]}
    }
    dcgmi(f"[ \"$*\" = 'diag -r 2 -j' ] && echo '{json.dumps(report)}'")
    assert dcgm_check.diagnose(node, 2).evidence == "`dcgmi diag -r 2` passes: memory"
    node.pods = [pod_with(gpus.uuid(0))]
    assert dcgm_check.diagnose(node, 2).status == "skipped"


def test_dcgm_is_told_to_stop_for_a_pod_that_comes(node, gpus, dcgmi, tmp_path):
    dcgmi(f"trap 'touch {tmp_path}/stopped; exit' TERM; while sleep 0.1; do :; done")
    node.pods = [*[b""] * 5, pod_with(gpus.uuid(0))]
    assert (dcgm_check.diagnose(node, 3).status, (tmp_path / "stopped").exists()) == ("skipped", True)


@pytest.fixture(scope="module")
def busybox(tmp_path_factory):
    """Debian's static one, as in NVIDIA's image."""
    directory = tmp_path_factory.mktemp("busybox")
    with tarfile.open(containers.archives() / "busybox.tar") as image:
        subprocess.run(
            ["tar", "-xC", directory, "./bin/busybox"], input=image.extractfile("layer.tar").read(), check=True
        )
    return directory / "bin/busybox"


@pytest.fixture
def pod(gpus, busybox, tmp_path):
    """Runs the probe's command in an image of only these files, with one GPU, and judges its termination message."""
    gpus.install(H100)
    for name in ("nvidia-smi", "libnvidia-ml.so.1", "libcuda.so.1"):
        (tmp_path / name).symlink_to(gpus.root / "lib" / name)
    for name in TOOLS:
        (tmp_path / name).symlink_to(busybox)
    (tmp_path / "nvidia-uvm").touch()
    (tmp_path / "termination-log").touch()

    def run(computes_on="amd64"):
        wanted = probe.Probe("i", 1, (), "n", computes_on=computes_on)
        (container,) = probe.manifest(wanted, "a", "r")["spec"]["containers"]
        assert not any("$$" in word for word in container["command"]), "the kubelet would make that one $"
        argv = [
            word.replace("</dev/", "<./").replace("/dev/termination", "./termination") for word in container["command"]
        ]
        env = {each["name"]: each["value"] for each in container["env"]}
        subprocess.run(argv, env={**env, "PATH": ".", "LD_LIBRARY_PATH": str(tmp_path)}, cwd=tmp_path, check=True)
        return judge_report((tmp_path / "termination-log").read_text())

    return run


@pytest.mark.parametrize(
    ("missing", "status", "evidence"),
    [
        ("nothing", "ok", "a CUDA kernel is right there"),
        ("nvidia-uvm", "fail", "cannot open /dev/nvidia-uvm"),
        ("libcuda.so.1", "fail", "cannot open libcuda.so.1"),
    ],
)
def test_the_probe_checks_what_its_image_can(pod, tmp_path, missing, status, evidence):
    (tmp_path / missing).unlink(missing_ok=True)
    found = pod()
    assert (found.status, evidence in found.evidence) == (status, True), found


@pytest.mark.parametrize("missing", ["nothing", *TOOLS[1:]])
def test_another_images_tools_run_the_kernel_and_one_that_is_missing_fails_no_node(pod, tmp_path, missing):
    for name in TOOLS:
        (tmp_path / name).unlink()
        if name != missing:
            (tmp_path / name).symlink_to(shutil.which(name))
    found = pod()
    assert found.status == "ok"
    assert ("kernel is right" if missing == "nothing" else f"{missing}: not found") in found.evidence


@pytest.mark.parametrize(
    ("source", "status", "words"), [("", "ok", "undefined symbol"), ("*(int*)0=0", "warn", "ended")]
)
def test_a_libcuda_that_lacks_a_call_or_crashes_proves_nothing(pod, tmp_path, source, status, words):
    (tmp_path / "libcuda.so.1").unlink()
    calls = "".join(f"int {name}() {{ {source}; }}" for name in cuda_kernel.CALLS if source)
    build = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(build, input=calls, text=True, check=True)
    found = pod()
    assert (found.status, words in found.evidence) == (status, True), found


@pytest.mark.parametrize(("architecture", "prefix"), [("amd64", ""), ("arm64", "aarch64-linux-gnu-")])
def test_the_programs_code_is_what_its_source_assembles_to(tmp_path, architecture, prefix):
    if not shutil.which(f"{prefix}as"):
        pytest.skip("needs binutils-aarch64-linux-gnu")
    lines = [line.split(maxsplit=1) for line in probe_program.PROCESSORS[architecture].listing.strip().splitlines()]
    source = "".join(f"{text}\n" for _, text in lines)
    subprocess.run([f"{prefix}as", "-o", "code"], input=source, text=True, cwd=tmp_path, check=True)
    subprocess.run([f"{prefix}objcopy", "-Obinary", "-j.text", "code"], cwd=tmp_path, check=True)
    assert (tmp_path / "code").read_bytes().hex() == "".join(code for code, _ in lines)


@pytest.mark.parametrize(
    ("setting", "status", "words"),
    [
        ("flip 7", "fail", "1 of the kernel's 8192"),
        ("cuInit 999", "fail", "cuInit gives 999"),
        ("cuModuleLoadData 221", "fail", "JIT_COMPILER_NOT_FOUND"),
        ("cuInit 804", "warn", "COMPAT_NOT_SUPPORTED"),
        ("flip -1", "warn", "8192 of"),
        ("mode 3\ncuDevicePrimaryCtxRetain 214", "ok", "exclusive"),
    ],
)
def test_the_probe_judges_its_kernel(pod, gpus, setting, status, words):
    gpus.break_cuda(0, setting)
    found = pod()
    assert (found.status, found.gpus) == (status, [gpus.uuid(0)] if setting == "flip 7" else [])
    assert words in found.evidence
    assert pod(computes_on="").evidence.endswith("CUDA was not run in it: that is off, or GPUs are shared")


def test_the_probe_must_see_exactly_one_device(pod, gpus):
    gpus.smi("-i 0 -mig 1")
    gpus.smi("mig -i 0 -cgi 9 -C")
    assert pod().status == "ok"
    gpus.smi("mig -i 0 -cgi 9 -C")
    assert (pod().status, pod().evidence.endswith("2 MIG devices")) == ("fail", True)
    gpus.install(H100, H100)
    assert (pod().status, pod().evidence) == ("fail", "a pod that asked for one sees 2 GPUs")
    gpus.install()
    with pytest.raises(subprocess.CalledProcessError):
        pod()


@pytest.fixture
def open_directory():
    """Unlike pytest's, one that another user can read."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory).chmod(0o755)
        yield Path(directory)


def test_make_check_gpu_needs_no_root_and_changes_nothing(open_directory):
    gpus = Gpus(open_directory / "gpus")
    gpus.install(H100, H100)
    checkout = open_directory / "checkout"
    for name in (".dev", "plugins", "scripts"):
        shutil.copytree(ROOT / name, checkout / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "Makefile", checkout)
    subprocess.run(["chmod", "-R", "a+rwX", open_directory], check=True)
    user = {} if os.geteuid() else {"user": NOBODY, "group": NOBODY, "extra_groups": []}

    def make(path):
        env = {"PATH": f"{path}:/usr/bin:/bin", "LD_LIBRARY_PATH": f"{gpus.root}/lib", "HOME": str(open_directory)}
        return subprocess.run(
            ["make", "check-gpu"], cwd=checkout, env=env, text=True, capture_output=True, check=False, **user
        )

    def files():
        return {path: path.lstat().st_mtime_ns for path in open_directory.rglob("*")}

    before = files()
    assert "a CUDA kernel is right on 2 of 2 GPUs" in make(gpus.root / "lib").stdout
    assert files() == before
    if not shutil.which("nvidia-smi", path="/usr/local/bin:/usr/bin:/bin"):
        bare = make("/nonexistent")
        assert ("has no nvidia-smi" in bare.stdout, "Error 2" in bare.stderr) == (True, True)
