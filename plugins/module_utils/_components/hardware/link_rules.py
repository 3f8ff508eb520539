"""What the state of NVLinks and InfiniBand ports means. These do no I/O."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..._base.findings import Finding, fail, ok, warn, worst
from ..._gpu import nvlink
from ..._gpu.counters import UNKNOWN, Past
from ..._gpu.infiniband import Port
from ..._gpu.nvlink import Links
from ..._gpu.smi_report import Gpu
from . import rules

_MOST_CRC_ERRORS = 100  # in a second. The link corrects them.
_MOST_FLAPS = 2  # between two looks
_CABLE = "Check the port's cable, its transceiver and the switch."


def nvlink_counters(links: Sequence[Links]) -> dict[str, int]:
    return {f"{each.uuid} {kind}": count for each in links for kind, count in each.errors.items()}


def nvlinks(
    links: Sequence[Links], gpus: Sequence[Gpu], past: Past = UNKNOWN, *, has_switches: bool, may_train: bool = False
) -> Finding:
    addresses = {gpu.uuid: gpu.address for gpu in gpus}
    partitioned = {gpu.uuid for gpu in gpus if gpu.mig}  # MIG takes a GPU's links down
    linked = [each for each in links if nvlink.is_on_a_board(each.name) and each.uuid not in partitioned]
    may_train = may_train or any(gpu.fabric_state == "In Progress" for gpu in gpus)

    def troubles(each: Links) -> Iterator[Finding]:
        name = addresses.get(each.uuid, each.uuid)
        alike = [other for other in linked if other.name == each.name and other.has_state]
        if each.down or each.all_down:
            down = f"NVLink {', '.join(map(str, sorted(each.down)))} is" if each.up else "every NVLink is"
            evidence = f"GPU {name}: {down} down"
            # A virtual machine with a part of a board lacks links on each GPU, and in a mesh not as many on each.
            is_even = has_switches or each.uses_every_link or any(other.up and not other.down for other in alike)
            is_odd = len(each.up) < max(len(other.up) for other in alike) and (is_even or not each.up)
            is_expected_up = each.uses_every_link and (has_switches or (bool(each.up) and len(alike) == 1))
            if may_train and (is_odd or is_expected_up):
                # Unchecked, so that a reboot does not pass for a cure.
                cause, fix = "a GPU's NVLinks may still be training", "Run `gpunode check` again in some minutes."
                yield warn(evidence, cause=cause, fix=fix, kind="could_not_run", gpus=[name], remedy="reset")
                return
            elif is_odd or is_expected_up:
                fix = f"{rules.reset(name)} If the links stay down, have the board serviced."
                yield fail(evidence, cause="a GPU has NVLinks that are down", fix=fix, gpus=[name], remedy="reset")
        for kind, most in (("other", 0.0), ("crc", _MOST_CRC_ERRORS * past.seconds)):
            if (count := past.growth(f"{each.uuid} {kind}", each.errors.get(kind))) > most:
                yield warn(
                    f"GPU {name}: {count:,} NVLink {'CRC ' if kind == 'crc' else ''}errors in {past.seconds:.0f} s",
                    cause="a GPU's NVLinks have errors",
                    fix="If they go on, drain the node and reset the GPU.",
                    gpus=[name],
                    remedy="reset",
                )

    up, errors = sum(len(each.up) for each in links), sum(nvlink_counters(links).values())
    sound = f"{up} NVLinks are up" if up else "no NVLink is expected to be up"
    return worst(found for each in linked for found in troubles(each)) or ok(
        sound + (f"; {errors:,} errors since a reset" if errors else "")
    )


def port_counters(ports: Sequence[Port]) -> dict[str, int]:
    rates = {f"{port.name} rate": port.rate for port in ports if port.state == "active"}
    return {**rates, **{f"{port.name} down": port.times_down for port in ports}}


def infiniband(ports: Sequence[Port], past: Past = UNKNOWN) -> Finding:
    """It never fails: jobs within the node need no port, and no remedy of ours mends a cable."""
    active = sum(port.state == "active" for port in ports)
    sound = f"{active} of {len(ports)} InfiniBand ports are active" if ports else "no InfiniBand port"
    return worst(found for port in ports for found in _port(port, past)) or ok(sound)


def _port(port: Port, past: Past) -> Iterator[Finding]:
    """An unused port is down from the start, and flaps while a fabric is brought up are history."""
    best = past.peaks.get(f"{port.name} rate", 0)
    if port.state.startswith("init") and port.has_link:
        fix = "Check that the fabric's subnet manager runs."
        yield warn(f"{port.name} has a link and is not active", cause="an InfiniBand port has no address", fix=fix)
    elif port.state == "down" and (best or port.times_down):
        yield warn(f"{port.name} was up, and is down", cause="an InfiniBand port is down", fix=_CABLE)
    elif port.state == "active" and 0 < port.rate < best:
        evidence = f"{port.name} runs at {port.rate} Gb/s, and has run at {best}"
        yield warn(evidence, cause="an InfiniBand port is degraded", fix=_CABLE)
    if (flaps := past.growth(f"{port.name} down", port.times_down)) > _MOST_FLAPS:
        yield flapping(f"{port.name} went down {flaps} times in {past.seconds:.0f} s")


def flapping(evidence: str) -> Finding:
    return warn(evidence, cause="an InfiniBand port keeps losing its link", fix=_CABLE)
