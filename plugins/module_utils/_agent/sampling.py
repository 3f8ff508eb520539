"""One sample of the GPUs, as dcgm-exporter would label it. It opens them only while nobody else needs them free."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum
from pathlib import Path

from .._base import waiting
from .._base.errors import GpuNodeError
from .._components.component import Gauge
from .._gpu import gpu_users, smi, state, telemetry, xid
from .._gpu.smi_report import Gpu
from .._gpu.telemetry import FIELDS, Reading, Slice, Values
from .._host import commands, locks, processes, system
from .._kubelet import allocations, kubelet, pod_resources
from .._stack import guard
from . import examination, metrics

CONTROL_DEVICE = Path("/dev/nvidiactl")
_EXPORTER = "dcgm-exporter"
_EXPORTERS_MOUNT = Path("/var/lib/kubelet/pod-resources")  # in its pod, whatever the kubelet's root directory
_FULL_REPORT_EVERY = 300
_BRIEF = 5  # for a short step of someone else's, and for the kubelet
Labels = Mapping[str, str]


class Status(Enum):
    SAMPLING = "sampling"
    PAUSED = "paused"  # someone is at work on the node
    NO_DRIVER = "no_driver"
    FAILING = "failing"
    STANDING_BACK = "standing_back"  # each sum would count a GPU twice beside the real exporter


def without_values(status: Status) -> str:
    samples = [({"status": each.value}, each is status) for each in Status]
    return metrics.render([Gauge("sampler_status", "1 for the status that the GPUs' sampler has.", samples)])


class Sampler:
    def __init__(self, *, uses_dcgm: bool) -> None:
        self._uses_dcgm = uses_dcgm
        self._refused: set[str] = set()
        self._report: dict[str, Gpu] = {}  # by UUID
        self._report_at = 0.0
        self._kubelet = kubelet.Kubelet(running=False, joined=False)
        self._kubelet_at = 0.0
        self._log = xid.Log()
        self._last_xids: dict[str, int] = {}  # by slot
        self._has_hung = False
        self._complaints: dict[str, str] = {}

    def hear(self, lines: Iterable[str]) -> None:
        """The kernel's. A row is not remapped without an Xid."""
        for line in lines:
            self._log.feed(line)
            if logged := {event.slot: event.code for event in xid.outstanding([line])}:
                self._last_xids |= logged
                self._report_at = 0

    def sample(self) -> str:
        waiting.poll(guard.other, lambda who: not who, timeout=_BRIEF)
        with self._excusing("The kubelet's settings"):
            if not self._kubelet.running or time.monotonic() >= self._kubelet_at:  # at a boot, it starts after us
                self._kubelet, self._kubelet_at = kubelet.observe(), time.monotonic() + _FULL_REPORT_EVERY
        with self._excusing("The GPUs"):
            # Asked while owning the lock: whoever takes a permit after that waits for the lock.
            with locks.held(locks.SAMPLING, _BRIEF):
                obstacle = self._obstacle()
                found = [] if obstacle else self._read()
            if obstacle:
                self._forget()
            return without_values(obstacle) if obstacle else self._render(found)
        self._forget()
        return without_values(Status.FAILING)

    def _forget(self) -> None:
        """The driver may be another one by the next sample."""
        self._refused, self._report_at = set(), 0

    def _obstacle(self) -> Status | None:
        if guard.other():
            return Status.PAUSED
        if not (state.loaded() and CONTROL_DEVICE.exists()):  # nvidia-smi would load it, and make the device files
            return Status.NO_DRIVER
        sockets = Path(self._kubelet.root_dir, pod_resources.SOCKET).parent
        exporters = (process for process in processes.running() if process.name == _EXPORTER)
        if any(gpu_users.serves_the_node(process, _EXPORTERS_MOUNT, sockets) for process in exporters):
            return Status.STANDING_BACK
        self._has_hung = self._has_hung and bool(examination.stuck_in_driver())
        return Status.FAILING if self._has_hung else None

    @contextlib.contextmanager
    def _excusing(self, source: str) -> Iterator[None]:
        try:
            yield
        except (GpuNodeError, OSError) as error:
            if self._complaints.get(source) != str(error):
                print(f"{source}: left out of the metrics. {error}", flush=True)
            self._complaints[source] = str(error)
        else:
            self._complaints.pop(source, None)

    def _read(self) -> list[tuple[Reading, list[Slice]]]:
        try:
            readings = telemetry.read(self._refused)
            has_mig, is_due = any(each.is_partitioned for each in readings), time.monotonic() >= self._report_at
            if is_due:
                self._report_at = time.monotonic() + _FULL_REPORT_EVERY
            listing = self._ask_for_more(has_mig=has_mig) if has_mig or is_due else ""
        except commands.CommandTimeoutError:
            self._has_hung = True
            raise
        return [
            (each, list(telemetry.slices(self._report[each.uuid], listing)) if each.uuid in self._report else [])
            for each in readings
        ]

    def _ask_for_more(self, *, has_mig: bool) -> str:
        """Returns the list of MIG devices."""
        self._report = {}
        try:
            # A permit waits for a slow sample only so long.
            self._report = {} if guard.other() else {gpu.uuid: gpu for gpu in smi.gpus()}
            return smi.ask("-L") if has_mig and not guard.other() else ""
        except commands.CommandTimeoutError:
            raise
        except GpuNodeError:  # as for one GPU that is lost, which must not cost the others their values
            return ""

    def _holders(self) -> dict[str, list[Labels]]:
        """By the UUID of a GPU or a MIG device."""
        found: dict[str, list[Labels]] = {}
        with self._excusing("Pods"):
            for each in sorted(allocations.without_init_containers(Path(self._kubelet.root_dir), _BRIEF)):
                namespace, _, pod = each.pod.partition("/")
                labels = {"container": each.container, "namespace": namespace, "pod": pod}
                found.setdefault(each.device, []).append(labels)
        return found

    def _of_dcgm(self) -> list[dict[str, Values]]:
        found = []
        for profiling, source in (
            {False: "DCGM's counters", True: "DCGM's profiling"}.items() if self._uses_dcgm else ()
        ):
            with self._excusing(source):
                found.append(telemetry.from_dcgm(profiling=profiling))
        return found

    def _render(self, found: Sequence[tuple[Reading, Sequence[Slice]]]) -> str:
        taken = Gauge("last_sample_timestamp_seconds", "When the GPUs were last sampled.", [({}, int(time.time()))])
        holders, of_dcgm, driver = self._holders(), self._of_dcgm(), state.loaded()
        host = (self._kubelet.node_name or system.identity().hostname).lower()
        # dcgm-exporter has had both spellings.
        of_node = {"Hostname": host, "hostname": host, "DCGM_FI_DRIVER_VERSION": driver.version if driver else ""}
        uncleared = {event.slot for event in self._log.events}
        samples: dict[str, list[tuple[Labels, float]]] = {name: [] for name in FIELDS}
        for reading, slices in found:
            values = dict(reading.values)
            values |= telemetry.counters(self._report[reading.uuid]) if reading.uuid in self._report else {}
            values |= {name: value for each in of_dcgm for name, value in each.get(reading.uuid, {}).items()}
            if (slot := xid.slot_of(reading.address)) in uncleared & self._last_xids.keys():
                values["DEV_XID_ERRORS"] = self._last_xids[slot]
            for name, labels, value in _series(reading, values, slices, holders):
                code = {"err_code": str(value)} if name == "DEV_XID_ERRORS" else {}
                samples[name].append(({**labels, **of_node, **code}, value))
        families = (
            metrics.family(f"DCGM_FI_{name}", FIELDS[name].meaning, FIELDS[name].kind, each)
            for name, each in samples.items()
            if each
        )
        return "".join(families) + without_values(Status.SAMPLING) + metrics.render([taken])


def _series(
    gpu: Reading, values: Values, slices: Sequence[Slice], holders: Mapping[str, Sequence[Labels]]
) -> Iterator[tuple[str, Labels, float]]:
    card = {
        "gpu": gpu.number,
        "UUID": gpu.uuid,
        "pci_bus_id": gpu.bus_id,
        "device": f"nvidia{gpu.number}",
        "modelName": gpu.name,
    }
    if not slices:
        yield from _shared(card, values, holders.get(gpu.uuid, ()))
        return
    # What was measured of the whole GPU's use is no instance's.
    whole = {name: value for name, value in values.items() if FIELDS[name].dcgm_id and FIELDS[name].is_use}
    yield from _shared(card, whole, ())
    of_card = {name: value for name, value in values.items() if not FIELDS[name].is_use}
    for each in slices:
        users = {tuple(labels.items()): labels for uuid in each.uuids for labels in holders.get(uuid, ())}
        instance = {**card, "GPU_I_PROFILE": each.profile, "GPU_I_ID": str(each.id)}
        yield from _shared(instance, {**of_card, **each.values}, list(users.values()))


def _shared(device: Labels, values: Values, users: Sequence[Labels]) -> Iterator[tuple[str, Labels, float]]:
    """Each container that shares a device gets its use. Its power and heat are there once, so that sums hold."""
    for name, value in values.items():
        for user in users if len(users) == 1 or (users and FIELDS[name].is_use) else [{}]:
            yield name, {**device, **user}, value
