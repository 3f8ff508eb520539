"""The verdict and the rows' metrics as a file for node_exporter's textfile collector."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence

from .._base.errors import GpuNodeError
from .._base.files import write_atomically
from .._base.findings import Finding
from .._components.component import Facts, Gauge
from .._gpu import pci
from .._stack import maintenance
from . import facts, health, reports
from .reports import Report
from .settings import Settings

_STATUSES = ("ok", "warn", "fail", "skipped")
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def write(settings: Settings, report: Report) -> None:
    if settings.metrics:
        ours = of_verdict(report, reports.load(reports.GATE), in_maintenance=bool(maintenance.holder()))
        addresses = [gpu.address for gpu in pci.scan().gpus]
        gpus = of_gpus(report, health.read().troubles, addresses)
        gauges = [*ours, *gpus, *_of_upgrade(), *(facts.load() or Facts()).metrics]
        write_atomically(settings.metrics, render(gauges).encode())


def _of_upgrade() -> Iterator[Gauge]:
    with contextlib.suppress(GpuNodeError):  # its journal is damaged
        meaning = "Whether an upgrade has begun to switch, and has neither kept nor given up its change."
        yield Gauge("upgrade_half_done", meaning, [({}, maintenance.is_half_done())])


def of_verdict(report: Report, gate: Report | None, *, in_maintenance: bool) -> Iterator[Gauge]:
    statuses = [
        ({"check": finding.id, "status": status}, finding.status == status)
        for finding in report.findings
        for status in _STATUSES
    ]
    yield Gauge("healthy", "Whether no check failed.", [({}, not report.failures)])
    yield Gauge("check_status", "1 for the status that each check has.", statuses)
    yield Gauge("last_check_timestamp_seconds", "When the checks last ran.", [({}, int(report.time))])
    yield Gauge("maintenance", "Whether an upgrade has paused the checks.", [({}, in_maintenance)])
    if gate and gate.findings:
        yield Gauge("gate_passed", "Whether the boot gate has found the node fit.", [({}, not gate.failures)])
        yield Gauge("gate_duration_seconds", "How long the boot gate ran.", [({}, gate.seconds)])


def of_gpus(report: Report, earlier: Sequence[Finding], addresses: Sequence[str]) -> Iterator[Gauge]:
    troubles = health.after(earlier, report.findings)
    # One GPU's fault ends the checks of all.
    has_looked = any(finding.id == health.RESPONDS and not finding.is_unchecked for finding in report.findings)
    statuses = dict.fromkeys(addresses, "ok" if has_looked else "skipped")
    statuses |= {gpu: trouble.status for gpu, trouble in health.by_gpu(troubles, addresses).items()}
    samples = [({"gpu": gpu, "status": each}, has == each) for gpu, has in statuses.items() for each in _STATUSES]
    yield Gauge("gpu_health", "1 for the status that each GPU has.", samples)
    yield Gauge(
        "hardware_fault", "Whether a definite fault of the hardware stands.", [({}, bool(health.faults(earlier)))]
    )


def render(gauges: Iterable[Gauge]) -> str:
    return "".join(family(f"gpunode_{name}", meaning, "gauge", samples) for name, meaning, samples in gauges)


def family(name: str, meaning: str, kind: str, samples: Iterable[tuple[Mapping[str, str], float]]) -> str:
    lines = [f"# HELP {name} {meaning}", f"# TYPE {name} {kind}"]
    lines += [f"{name}{_braced(labels)} {value + 0}" for labels, value in samples]
    return "".join(f"{line}\n" for line in lines)


def _braced(labels: Mapping[str, str]) -> str:
    pairs = ",".join(f'{name}="{value.translate(_ESCAPES)}"' for name, value in labels.items())
    return pairs and f"{{{pairs}}}"
