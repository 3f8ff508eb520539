"""The node's own program on this machine's CPU, in namespaces where a scratch directory makes it a sound GPU node."""

import contextlib
import json
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

from ansible_collections.gpunode.stack.plugins.module_utils._agent import units
from ansible_collections.gpunode.stack.plugins.module_utils._host import system
from tests.benchmarks import _cluster
from tests.lab.host import as_root, run
from tests.support.gpus import H100, VERSION, Gpus
from tests.support.samples_of_gpus import pod
from tests.unit.module_utils._formats.test_grpc import field

GPUS, PROCESSES, PODS = 8, 1000, 50
_HANDLERS = {name: {"options": {"BinaryName": "sh", "SystemdCgroup": True}} for name in ("runc", "nvidia")}
_ENTER = """set -e
for path in run etc var/lib proc/driver sys/bus/pci/devices; do mount --bind "$0/$path" "/$path"; done
mount -t tmpfs tmpfs /dev && mkdir /dev/shm /dev/char && ln -s /proc/self/fd /dev
mkfifo /dev/kmsg && exec 9<>/dev/kmsg
for name in null nvidiactl nvidia-uvm; do mknod /dev/$name c 1 3; done
export PATH="$0/bin:$PATH" LD_LIBRARY_PATH="$0/lib"
exec "$@"
"""


def _lay_out(root, kubeconfig):
    gpus = Gpus(root)
    gpus.install(*[H100] * GPUS)
    libraries = {name: root / f"lib/{name}.so.{VERSION}" for name in ("libnvidia-ml", "libcuda")}
    printed = {
        "ldconfig": "".join(f"\t{name}.so.1 (libc6,x86-64) => {path}\n" for name, path in libraries.items()),
        "modinfo": f"version: {VERSION}\n",
        "nvidia-ctk": "NVIDIA Container Toolkit CLI version 1.20.0\n",
        "containerd": "containerd v2.1.4\n",
        "systemctl": "ActiveState=active\n",
    }
    pci = {"vendor": "0x10de", "device": f"{H100:#x}", "class": "0x030200", "config": "up"}
    files = {
        **{f"bin/{name}": f"#!/bin/sh\nprintf '{text}'\n" for name, text in printed.items()},
        **{f"sys/bus/pci/devices/0000:3b:{n:02x}.0/{name}": text for n in range(GPUS) for name, text in pci.items()},
        **dict.fromkeys([*libraries.values(), "run/systemd/system/empty"], ""),
        "proc/driver/nvidia/version": f"NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  {VERSION}  Release\n",
        "var/lib/kubelet/kubeconfig": kubeconfig,
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
        (root / name).chmod(0o755)
    for name in ("ld.so.cache", "passwd"):
        shutil.copy(f"/etc/{name}", root / "etc")
    (root / "gpunode").write_bytes(units.PROGRAM.content())
    return gpus


@contextlib.contextmanager
def _answering(socket, service, **replies):
    socket.parent.mkdir(parents=True)
    handlers = {name: grpc.unary_unary_rpc_method_handler(lambda *_, it=reply: it) for name, reply in replies.items()}
    server = grpc.server(ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler(service, handlers)])
    server.add_insecure_port(f"unix:{socket}")
    server.start()
    try:
        yield
    finally:
        server.stop(0).wait()


def measure(rest):
    """What _native_node.py prints."""
    with _cluster.running() as plane, tempfile.TemporaryDirectory() as name:
        root, cluster = Path(name), plane.cluster
        plane.add_node("gpu1", GPUS, boot_id=system.identity().boot_id)
        gpus = _lay_out(
            root, cluster.credentials("system:node:gpu1", "system:nodes", f"https://127.0.0.1:{cluster.port}")
        )
        offer = b"".join(field(1, field(1, b"nvidia.com/gpu") + field(2, gpus.uuid(n).encode())) for n in range(GPUS))
        pods = b"".join(pod(f"job-{n}", *[gpus.uuid(n)] * (n < GPUS)) for n in range(PODS))
        config = json.dumps({"containerd": {"runtimes": _HANDLERS}}).encode()
        status = field(2, field(1, b"config") + field(2, config))
        kubelet, runtime = root / "var/lib/kubelet/pod-resources/kubelet.sock", root / "run/containerd/containerd.sock"
        with (
            _answering(kubelet, "v1.PodResourcesLister", GetAllocatableResources=offer, List=pods),
            _answering(runtime, "runtime.v1.RuntimeService", Status=status),
        ):
            apart = ("unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", _ENTER, root)
            inside = (sys.executable, "-I", Path(__file__).with_name("_native_node.py"), root / "gpunode")
            return json.loads(run(*as_root(), *apart, *inside, str(PROCESSES), str(rest), timeout=rest + 500))
