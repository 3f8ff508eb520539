"""What the readings of a GPU mean. These do no I/O, so a node and its saved output are judged alike.

Only a definite fault fails. One that is inferred warns, and what is not reported is no fault.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..._base.findings import Finding, fail, ok, warn, worst
from ..._gpu.counters import UNKNOWN, Past
from ..._gpu.smi_report import Gpu

_MOST_RETIRED_PAGES = 62  # the table has room for about one more
_MOST_DOUBLE_BIT_PAGES = 15
_MOST_CORRECTED_DRAM, _MOST_CORRECTED_SRAM = 20_000_000, 10_000
_MOST_SLOWED = 0.5  # of the time
_REPLAYS_A_LANE = 0.48  # in a minute, at PCIe 3. It doubles with each generation.
_SOUND_FABRIC = ("Healthy", "Full", "False", "None")
_FABRIC_FLAGS = (
    "summary",
    "bandwidth",
    "route_unhealthy",
    "route_recovery_in_progress",
    "access_timeout_recovery",
    "incorrect_configuration",
)
_RESEAT = "When the node is next drained, reseat the card and its riser."


def reset(address: str) -> str:
    return (
        "Run gpunode.stack.heal. Or drain the node and reboot it, or reset the GPU: `systemctl stop gpunode-recover "
        f"gpunode-contain`, `nvidia-smi -r -i {address}`, `systemctl start gpunode-contain`, then `gpunode gate`."
    )


def answers(gpus: Sequence[Gpu]) -> Finding:
    lost = list(dict.fromkeys(gpu.address for gpu in gpus if gpu.vitals.is_lost))
    if lost:
        return fail(
            f"nvidia-smi has lost GPU {', '.join(lost)}",
            cause="a GPU no longer answers the driver",
            fix="Drain and power-cycle the node. If it happens again, check the card's seating, power and cooling.",
            gpus=lost,
            remedy="reboot",
        )
    if not gpus:
        return ok("no GPU")
    names = ", ".join(sorted({gpu.name or "GPU" for gpu in gpus}))
    return ok(f"{len(gpus)} x {names}" + (f", driver {gpus[0].driver}" if gpus[0].driver else ""))


def wear(gpu: Gpu) -> Finding | None:
    retired = gpu.vitals.retired_single + gpu.vitals.retired_double
    signs = [*gpu.vitals.worn_out, *([f"{retired} pages are retired"] if retired > _MOST_RETIRED_PAGES else [])]
    if not signs:
        return None
    return fail(
        f"GPU {gpu.address}: {', '.join(signs)}",
        cause="a GPU's memory is beyond repair",
        fix="Have the GPU replaced. Its vendor will ask for the output of `nvidia-bug-report.sh`.",
        gpus=[gpu.address],
        remedy="replace",
    )


def memory(gpus: Sequence[Gpu]) -> Finding:
    return worst(found for gpu in gpus for found in _memory(gpu)) or ok("no memory fault is reported")


def _memory(gpu: Gpu) -> Iterator[Finding]:
    """Uncorrectable errors from before the last reset, and the remaps that mended them, are history."""
    vitals, name, gpus = gpu.vitals, f"GPU {gpu.address}", [gpu.address]
    if worn := wear(gpu):
        yield worn
    if vitals.uncorrectable:
        evidence = f"{name}: {vitals.uncorrectable} uncorrectable ECC errors since its last reset"
        cause = "a GPU has had uncorrectable memory errors"
        yield fail(evidence, cause=cause, fix=reset(gpu.address), gpus=gpus, remedy="reset")
    for repair in vitals.pending:
        cause, fix = "a GPU needs a reset to retire bad memory", f"Running jobs can finish. {reset(gpu.address)}"
        yield fail(f"{name}: {repair} is pending", cause=cause, fix=fix, gpus=gpus, remedy="reset")
    for count, most, what in (
        (vitals.retired_double, _MOST_DOUBLE_BIT_PAGES, "pages retired for double-bit errors"),
        (vitals.corrected_dram, _MOST_CORRECTED_DRAM, "corrected DRAM errors"),
        (vitals.corrected_sram, _MOST_CORRECTED_SRAM, "corrected SRAM errors"),
    ):
        if count > most:
            fix = "If the count keeps growing, plan to replace the GPU."
            yield warn(f"{name}: {count:,} {what}", cause="a GPU's memory may be wearing out", fix=fix, gpus=gpus)


def slowdown_counters(gpus: Sequence[Gpu]) -> dict[str, int]:
    return {gpu.address: time for gpu in gpus if (time := gpu.vitals.slowed_microseconds) is not None}


def slowdown(gpus: Sequence[Gpu], past: Past = UNKNOWN) -> Finding:
    """The power cap and the software's thermal limit are how a sound GPU runs."""
    degrees = [gpu.vitals.temperature for gpu in gpus if gpu.vitals.temperature is not None]
    sound = "no hardware slowdown is reported" + (f", at up to {max(degrees)} C" if degrees else "")
    return worst(found for gpu in gpus for found in _slowdown(gpu, past)) or ok(sound)


def _slowdown(gpu: Gpu, past: Past) -> Iterator[Finding]:
    vitals, name, gpus = gpu.vitals, f"GPU {gpu.address}", [gpu.address]
    cause, fix = "the hardware slows a GPU down", "Check the node's power supplies and cooling. A reboot does not help."
    if vitals.slowdowns:
        yield warn(f"{name}: {' and '.join(vitals.slowdowns)} is active", cause=cause, fix=fix, gpus=gpus)
    slowed = past.growth(gpu.address, vitals.slowed_microseconds) / 1e6
    if slowed > past.seconds * _MOST_SLOWED:
        yield warn(f"{name}: slowed for {slowed:.0f} s of {past.seconds:.0f} s", cause=cause, fix=fix, gpus=gpus)
    if vitals.margin is not None and vitals.margin <= 0:
        heat = "no margin to its temperature limit" + (f", at {vitals.temperature} C" if vitals.temperature else "")
        yield warn(f"{name}: {heat}", cause="a GPU is too hot", fix="Check the node's fans and airflow.", gpus=gpus)


def pcie_counters(gpus: Sequence[Gpu]) -> dict[str, int]:
    return {
        f"{gpu.address} {name}": value
        for gpu in gpus
        for name, value in {**_link(gpu), "replays": gpu.vitals.replays}.items()
        if value is not None
    }


def _link(gpu: Gpu) -> dict[str, int | None]:
    return {"width": gpu.vitals.width, "generation": gpu.vitals.generation}


def pcie(gpus: Sequence[Gpu], past: Past = UNKNOWN) -> Finding:
    """A link's own maximum is no measure: clouds give sound GPUs half of it."""
    best: dict[tuple[str, str], int] = {}
    for gpu in gpus:
        for what, value in _link(gpu).items():
            best[gpu.name, what] = max(best.get((gpu.name, what), 0), value or 0)

    def troubles(gpu: Gpu) -> Iterator[Finding]:
        vitals, name, gpus = gpu.vitals, f"GPU {gpu.address}", [gpu.address]
        # An idle GPU saves power on its link, and one with C2C does not send its data there.
        for what, value in () if vitals.is_idle or vitals.has_c2c else _link(gpu).items():
            for most, whose in (
                (best[gpu.name, what], "another of its model has"),
                (past.peaks.get(f"{gpu.address} {what}", 0), "it has had"),
            ):
                if value and value < most:
                    evidence = f"{name}: its PCIe link has the {what} {value}, and {whose} {most}"
                    yield warn(evidence, cause="a GPU's PCIe link is degraded", fix=_RESEAT, gpus=gpus)
                    break
        replays = past.growth(f"{gpu.address} replays", vitals.replays)
        # The link may be idle now, and have been faster while it replayed.
        width = max(vitals.width or 16, past.peaks.get(f"{gpu.address} width", 0))
        generation = max(vitals.generation or 5, past.peaks.get(f"{gpu.address} generation", 0), 3)
        if replays and replays > width * _REPLAYS_A_LANE * 2 ** (generation - 3) * past.seconds / 60:
            evidence = f"{name}: {replays:,} PCIe replays in {past.seconds:.0f} s"
            yield warn(evidence, cause="a GPU's PCIe link has errors", fix=_RESEAT, gpus=gpus)

    most = max((gpu.vitals.replays or 0 for gpu in gpus), default=0)
    sound = "no degraded link is reported" + (f"; up to {most:,} replays since a reset" if most else "")
    return worst(found for gpu in gpus for found in troubles(gpu)) or ok(sound)


def fabric_health(gpus: Sequence[Gpu]) -> Finding:
    """The flags count only once a GPU has joined the fabric."""
    joined = [gpu for gpu in gpus if gpu.fabric_state in ("", "Completed")]
    return worst(map(_fabric_health, joined)) or ok("no fault of the fabric is reported")


def _fabric_health(gpu: Gpu) -> Finding:
    flags = {
        name: value
        for name, value in gpu.vitals.fabric_health
        if name in _FABRIC_FLAGS and value not in (*_SOUND_FABRIC, "Unknown Error", "GPU requires reset")
    }
    if not flags:
        return ok("")
    evidence = f"GPU {gpu.address}: " + ", ".join(
        f"{name.replace('_', ' ')} is {value}" for name, value in flags.items()
    )
    if flags.get("summary") == "Unhealthy" or flags.get("route_unhealthy") == "True":
        fix = (
            "Drain the node and restart the fabric manager, with `systemctl restart nvidia-fabricmanager`. If that "
            "does not help, reboot."
        )
        return fail(evidence, cause="a GPU's NVLink fabric is unhealthy", fix=fix, gpus=[gpu.address], remedy="reboot")
    fix = "If it lasts, read the fabric manager's log, /var/log/fabricmanager.log."
    return warn(evidence, cause="a GPU's NVLink fabric is degraded or recovering", fix=fix, gpus=[gpu.address])


def inforom(corrupt: Sequence[str]) -> Finding:
    if not corrupt:
        return ok("no corrupt InfoROM is reported")
    return warn(
        f"the InfoROM of GPU {', '.join(corrupt)} is corrupt",
        cause="a GPU cannot keep its record of memory errors",
        fix="It still computes. Have it replaced when that is convenient.",
        gpus=corrupt,
        remedy="replace",
    )


def licence(gpus: Sequence[Gpu]) -> Finding:
    """A vGPU runs at full speed for its first minutes without a licence, and is restricted after that."""
    return worst(
        (fail if "(Restricted" in gpu.vitals.licence else warn)(
            f"GPU {gpu.address}: {gpu.vitals.licence}",
            cause="a vGPU has no licence, without which it slows to idle speed",
            fix="Check the client token and the licence server: `journalctl -u nvidia-gridd`.",
            gpus=[gpu.address],
        )
        for gpu in gpus
        if gpu.vitals.licence.startswith("Unlicensed")
    ) or ok("no GPU lacks a vGPU licence")
