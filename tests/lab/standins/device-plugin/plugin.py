#!/usr/bin/python3
"""Stands in for NVIDIA's device plugin: the kubelet's real API, and GPUs found through NVML alone.

The lab's driver sends no events, so an Xid in the kernel's log stands for NVML's.
"""

import contextlib
import ctypes
import functools
import json
import os
import queue
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc

RESOURCE = "nvidia.com/gpu"
NVML = "libnvidia-ml.so.1"
SOCKETS = Path("/var/lib/kubelet/device-plugins")
CONTROL_DEVICES = ("/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools", "/dev/nvidia-modeset")
IMEX_CHANNEL = "/dev/nvidia-caps-imex-channels/channel0"
LIST_STRATEGIES = {"envvar", "volume-mounts", "cdi-annotations", "cdi-cri"}
MOUNTED_LIST = "/var/run/nvidia-container-devices"
CDI_KIND = "k8s.device-plugin.nvidia.com/gpu"
CDI_SPEC = Path("/var/run/cdi/k8s.device-plugin.nvidia.com-gpu.json")
DRIVER_ROOT = os.environ.get("DRIVER_ROOT_CTR_PATH", "/driver-root")
LIBRARY_DIRECTORIES = ("/usr/lib64", "/usr/lib/x86_64-linux-gnu")
IGNORED_XIDS = {13, 31, 43, 45, 68, 109}

Devices = dict[str, list[str]]  # the device nodes behind each UUID
LISTENERS: list[queue.SimpleQueue[str]] = []  # each is told the device file of a GPU that has had an Xid


def log(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def flag(name: str, default: str) -> bool:
    return os.environ.get(name, default).lower() in {"1", "t", "true"}


def field(number: int, value: str | bytes) -> bytes:
    """Encode a length-delimited protobuf field, the only kind that these messages need."""
    data = value.encode() if isinstance(value, str) else value
    head, size = [number << 3 | 2], len(data)
    while size > 0x7F:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*head, size]) + data


def repeated(message: bytes) -> Iterator[bytes]:
    """Decode a message that consists of one repeated length-delimited field."""
    stream = iter(message)
    for _tag in stream:
        size = 0
        for position, byte in enumerate(stream):
            size |= (byte & 0x7F) << 7 * position
            if byte < 0x80:
                break
        yield bytes(next(stream) for _ in range(size))


def load_nvml() -> ctypes.CDLL:
    """Like the real one: from the driver's root if the links there lead somewhere, else from the linker's path."""
    candidates = (f"{DRIVER_ROOT}{directory}/{NVML}" for directory in LIBRARY_DIRECTORIES)
    try:
        nvml = ctypes.CDLL(next(filter(os.path.exists, candidates), NVML))
    except OSError as error:
        raise OSError("ERROR_LIBRARY_NOT_FOUND") from error
    nvml.nvmlErrorString.restype = ctypes.c_char_p
    if status := nvml.nvmlInit_v2():
        raise OSError(nvml.nvmlErrorString(status).decode())
    return nvml


def mig_devices(nvml: ctypes.CDLL, gpu: ctypes.c_void_p, minor: int) -> Iterator[tuple[str, str, str]]:
    """Each one's profile, UUID and capability node."""
    device, instance, index = ctypes.c_void_p(), ctypes.c_uint(), 0
    name, uuid = ctypes.create_string_buffer(96), ctypes.create_string_buffer(96)
    while not nvml.nvmlDeviceGetMigDeviceHandleByIndex(gpu, index, ctypes.byref(device)):
        nvml.nvmlDeviceGetName(device, name, len(name))
        nvml.nvmlDeviceGetUUID(device, uuid, len(uuid))
        nvml.nvmlDeviceGetGpuInstanceId(device, ctypes.byref(instance))
        cap = f"/dev/nvidia-caps/nvidia-cap{minor * 135 + 3 + instance.value * 9}"
        yield name.value.decode().split()[-1], uuid.value.decode(), cap
        index += 1


def find_resources(nvml: ctypes.CDLL, strategy: str) -> dict[str, Devices]:
    """Like the real one, it looks only once, and without a strategy offers a GPU in MIG mode whole."""
    count, minor, mig, pending = (ctypes.c_uint() for _ in range(4))
    handle, uuid = ctypes.c_void_p(), ctypes.create_string_buffer(96)
    resources: dict[str, Devices] = {}
    kinds = set()
    nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
    for index in range(count.value):
        nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(handle))
        nvml.nvmlDeviceGetUUID(handle, uuid, len(uuid))
        nvml.nvmlDeviceGetMinorNumber(handle, ctypes.byref(minor))
        nvml.nvmlDeviceGetMigMode(handle, ctypes.byref(mig), ctypes.byref(pending))
        node = f"/dev/nvidia{minor.value}"
        if strategy == "none" or not mig.value:
            resources.setdefault(RESOURCE, {})[uuid.value.decode()] = [node]
            kinds.add("whole")
            continue
        found = list(mig_devices(nvml, handle, minor.value))
        if strategy == "single" and not found:
            sys.exit(f"invalid MIG configuration: device {index} has no MIG devices configured")
        for profile, device, cap in found:
            name = RESOURCE if strategy == "single" else f"nvidia.com/mig-{profile.replace('+', '.')}"
            resources.setdefault(name, {})[device] = [node, cap]
            kinds.add(profile)
    if strategy == "single" and len(kinds) > 1:
        sys.exit("invalid MIG configuration: more than one MIG device type present on node")
    return resources


def device_files(nvml: ctypes.CDLL) -> dict[str, str]:
    """Each GPU's, by the address that an Xid has."""
    count, minor, handle, pci = ctypes.c_uint(), ctypes.c_uint(), ctypes.c_void_p(), (ctypes.c_uint * 17)()
    files = {}
    nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
    for index in range(count.value):
        nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(handle))
        nvml.nvmlDeviceGetMinorNumber(handle, ctypes.byref(minor))
        nvml.nvmlDeviceGetPciInfo_v3(handle, pci)
        files["{:04x}:{:02x}:{:02x}".format(*pci[4:7])] = f"/dev/nvidia{minor.value}"
    return files


def harmed_gpu(record: str, files: Mapping[str, str]) -> str | None:
    found = re.match(r"[^;]*;NVRM: Xid \(PCI:([0-9a-f:]+)\): (\d+),", record)
    ignored = {*map(str, IGNORED_XIDS), *map(str.strip, os.environ.get("DP_DISABLE_HEALTHCHECKS", "").split(","))}
    return files.get(found[1]) if found and not ignored & {found[2], "all", "xids"} else None


def follow_xids(files: Mapping[str, str]) -> None:
    """An Xid from before the start is unknown, as is any to a container that is not privileged."""

    def follow() -> None:
        while True:
            with contextlib.suppress(BrokenPipeError):  # the log has wrapped
                if gpu := harmed_gpu(os.read(kmsg, 8192).decode(errors="replace"), files):
                    for listener in list(LISTENERS):
                        listener.put(gpu)

    with contextlib.suppress(OSError):
        kmsg = os.open("/dev/kmsg", os.O_RDONLY)
        os.lseek(kmsg, 0, os.SEEK_END)
        threading.Thread(target=follow, daemon=True).start()


def listings(gpus: Devices, harmed: Iterable[str]) -> Iterator[bytes]:
    """Like the real one, it watches only one device of each GPU, be there many replicas or MIG devices.

    None gets well again before the kubelet or the plugin starts anew.
    """
    watched, health = {nodes[0]: name for name, nodes in gpus.items()}, dict.fromkeys(gpus, "Healthy")

    def listing() -> bytes:
        return b"".join(field(1, field(1, name) + field(2, state)) for name, state in health.items())

    yield listing()
    for name in filter(None, map(watched.get, harmed)):
        log(f"marking device as unhealthy: {name}")
        health[name] = "Unhealthy"
        yield listing()


@functools.cache
def sharing() -> dict[str, Any]:
    """It reads only JSON, which is YAML too."""
    path = os.environ.get("CONFIG_FILE")
    return json.loads(Path(path).read_text())["sharing"] if path else {}


def await_mps(resource: str) -> None:
    if not os.environ.get("MPS_ROOT"):
        sys.exit("using MPS requires --mps-root to be specified")
    program, env = shutil.which("nvidia-cuda-mps-control"), {"CUDA_MPS_PIPE_DIRECTORY": f"/mps/{resource}/pipe"}
    question = b"get_default_active_thread_percentage"
    while not program or subprocess.run([program], input=question, env=env, check=False).returncode:
        log("Failed to start plugin: error waiting for MPS daemon")  # the real one tries again every 30 s
        time.sleep(3)


def imex_channels() -> list[str]:
    wanted = [IMEX_CHANNEL] if os.environ.get("IMEX_CHANNEL_IDS") else []
    found = [path for path in wanted if any(Path(root + path).is_char_device() for root in (DRIVER_ROOT, ""))]
    if found != wanted and flag("IMEX_REQUIRED", "false"):
        sys.exit("error querying IMEX channels: requested IMEX channel channel0 does not exist")
    return found


def replicated(resources: dict[str, Devices]) -> dict[str, Devices]:
    slicing = sharing().get("mps") or sharing().get("timeSlicing", {})
    for entry in slicing.get("resources", []):
        if entry["replicas"] < 2:
            sys.exit("unable to load config: number of replicas must be >= 2")
        if devices := resources.pop(entry["name"], None):
            name = entry["name"] + (".shared" if slicing.get("renameByDefault") else "")
            resources[name] = {
                f"{uuid}::{n}": nodes for uuid, nodes in devices.items() for n in range(entry["replicas"])
            }
    return resources


def list_strategies() -> set[str]:
    strategies = {name.strip() for name in os.environ.get("DEVICE_LIST_STRATEGY", "envvar").split(",")}
    for name in strategies - LIST_STRATEGIES:
        sys.exit(f"invalid --device-list-strategy option: invalid strategy: {name}")
    return strategies


def device_nodes(paths: Iterable[str]) -> list[dict[str, object]]:
    root = DRIVER_ROOT if os.path.isdir(f"{DRIVER_ROOT}/dev") else ""
    numbers = {path: os.stat(root + path).st_rdev for path in paths if os.path.exists(root + path)}
    return [{"path": path, "major": os.major(number), "minor": os.minor(number)} for path, number in numbers.items()]


def write_cdi_spec(nvml: ctypes.CDLL, resources: dict[str, Devices]) -> None:
    """Like the real one: once, with the loaded driver's version in its paths, and never deleted."""
    text = ctypes.create_string_buffer(96)
    nvml.nvmlSystemGetDriverVersion(text, len(text))
    version = text.value.decode()
    libraries = [
        f"{directory}/{path.name}"
        for directory in (*LIBRARY_DIRECTORIES, "/usr/lib/x86_64-linux-gnu/nvidia/current")
        for path in sorted(Path(DRIVER_ROOT + directory).glob(f"*.so.{version}"))
        if path.exists()
    ]
    if not libraries:
        sys.exit(f"unable to create cdi spec file: failed to locate libcuda.so.{version}")
    programs = [path for path in ["/usr/bin/nvidia-smi"] if os.path.exists(DRIVER_ROOT + path)]
    options = ["ro", "nosuid", "nodev", "rbind", "rprivate"]
    hook = os.environ.get("NVIDIA_CDI_HOOK_PATH", "/usr/bin/nvidia-ctk")
    folders = [word for folder in sorted(set(map(os.path.dirname, libraries))) for word in ("--folder", folder)]
    spec = {
        "cdiVersion": "0.3.0",
        "kind": CDI_KIND,
        "devices": [
            {"name": uuid, "containerEdits": {"deviceNodes": device_nodes(nodes)}}
            for devices in resources.values()
            for uuid, nodes in devices.items()
        ],
        "containerEdits": {
            "env": ["NVIDIA_VISIBLE_DEVICES=void"],
            "deviceNodes": device_nodes([*CONTROL_DEVICES, *imex_channels()]),  # the real one has a spec for each
            "hooks": [
                {
                    "hookName": "createContainer",
                    "path": hook,
                    "args": ["nvidia-ctk", "hook", "update-ldcache", *folders],
                }
            ],
            "mounts": [{"hostPath": path, "containerPath": path, "options": options} for path in programs + libraries],
        },
    }
    CDI_SPEC.parent.mkdir(parents=True, exist_ok=True)
    CDI_SPEC.with_suffix(".tmp").write_text(json.dumps(spec))
    CDI_SPEC.with_suffix(".tmp").replace(CDI_SPEC)


def grant(ids: list[str], gpus: Devices) -> bytes:
    """A ContainerAllocateResponse."""
    strategies, uuids = list_strategies(), list(dict.fromkeys(each.partition("::")[0] for each in ids))
    names, reply = [f"{CDI_KIND}={uuid}" for uuid in uuids], b""
    if "mps" in sharing():
        root, resource = os.environ["MPS_ROOT"], RESOURCE + ".shared" * sharing()["mps"].get("renameByDefault", False)
        reply += field(1, field(1, "CUDA_MPS_PIPE_DIRECTORY") + field(2, f"/mps/{resource}/pipe"))
        for inside, outside in ((f"/mps/{resource}/pipe", f"{root}/{resource}/pipe"), ("/dev/shm", f"{root}/shm")):
            reply += field(2, field(1, inside) + field(2, outside))
    if "cdi-annotations" in strategies:
        reply += field(
            4, field(1, f"cdi.k8s.io/nvidia-device-plugin_{os.urandom(16).hex()}") + field(2, ",".join(names))
        )
    if "cdi-cri" in strategies:
        reply += b"".join(field(5, field(1, name)) for name in names)
    if not strategies & {"envvar", "volume-mounts"}:
        return reply

    visible = ",".join(uuids)
    if "volume-mounts" in strategies:
        visible = MOUNTED_LIST
        reply += b"".join(field(2, field(1, f"{MOUNTED_LIST}/{uuid}") + field(2, "/dev/null")) for uuid in uuids)
    reply += field(1, field(1, "NVIDIA_VISIBLE_DEVICES") + field(2, visible))
    if flag("PASS_DEVICE_SPECS", "false"):
        nodes = dict.fromkeys(node for each in ids for node in gpus[each])
        for path in [*filter(os.path.exists, CONTROL_DEVICES), *nodes, *imex_channels()]:
            reply += field(3, field(1, path) + field(2, path) + field(3, "rw"))
    return reply


def socket_of(resource: str) -> Path:
    return SOCKETS / f"nvidia-{resource.partition('/')[2]}.sock"


def start_server(socket: Path, gpus: Devices) -> grpc.Server:
    def list_and_watch(_request: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
        harmed: queue.SimpleQueue[str] = queue.SimpleQueue()
        LISTENERS.append(harmed)
        context.add_callback(lambda: harmed.put(""))
        try:
            yield from listings(gpus, iter(harmed.get, ""))
        finally:
            LISTENERS.remove(harmed)

    def allocate(request: bytes, _context: grpc.ServicerContext) -> bytes:
        wanted = ([each.decode() for each in repeated(container)] for container in repeated(request))
        return b"".join(field(1, grant(ids, gpus)) for ids in wanted)

    methods = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda _request, _context: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(allocate),
    }
    server = grpc.server(ThreadPoolExecutor(8), [grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)])
    while socket.is_dir():  # the real one stays up too, and tries again every 30 s
        log(f"Failed to start plugin: listen unix {socket}: bind: address already in use")
        time.sleep(3)
    socket.unlink(missing_ok=True)
    server.add_insecure_port(f"unix://{socket}")
    server.start()
    return server


def register(resource: str) -> bool:
    request = field(1, "v1beta1") + field(2, socket_of(resource).name) + field(3, resource)
    with grpc.insecure_channel(f"unix://{SOCKETS / 'kubelet.sock'}") as channel:
        try:
            channel.unary_unary("/v1beta1.Registration/Register")(request, timeout=10)
        except grpc.RpcError as error:
            log(f"Could not register device plugin: {error.details()}")
            return False
    log(f"Registered device plugin for '{resource}' with Kubelet")
    return True


def stop(_signal: int, _frame: object) -> None:
    for socket in filter(Path.is_socket, SOCKETS.glob("nvidia-*.sock")):
        socket.unlink(missing_ok=True)
    os._exit(0)  # A plain exit would wait for the threads that serve the kubelet.


def main() -> None:
    signal.signal(signal.SIGTERM, stop)
    if sys.argv[1:]:  # we give every flag that the real one has as a variable
        sys.exit(f"flag provided but not defined: {sys.argv[1]}")
    resources, strategy = {}, os.environ.get("MIG_STRATEGY", "none")
    if strategy not in {"none", "single", "mixed"}:
        sys.exit(f"unknown MIG strategy: {strategy}")
    uses_cdi = bool(list_strategies() & {"cdi-annotations", "cdi-cri"})
    try:
        nvml = load_nvml()
    except OSError as error:
        log(f"Failed to initialize NVML: {error}.")
        if uses_cdi or flag("FAIL_ON_INIT_ERROR", "true"):
            sys.exit(1)
    else:
        resources = find_resources(nvml, strategy)
        follow_xids(device_files(nvml))
        if uses_cdi and resources:
            write_cdi_spec(nvml, resources)
    resources = replicated(resources)
    imex_channels()
    for resource in resources if "mps" in sharing() else ():
        await_mps(resource)
    while not resources:
        log("No devices found. Waiting indefinitely.")
        signal.pause()
    while True:
        servers = [start_server(socket_of(resource), devices) for resource, devices in resources.items()]
        # A kubelet that starts deletes every plugin's socket.
        for resource in resources:
            while socket_of(resource).is_socket() and not register(resource):
                time.sleep(0.5)
        while all(socket_of(resource).is_socket() for resource in resources):
            time.sleep(0.5)
        for server in servers:
            server.stop(0).wait()


if __name__ == "__main__":
    main()
