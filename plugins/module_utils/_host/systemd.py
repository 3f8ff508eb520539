"""Ask systemd about units."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from .._base import redaction
from .._base.errors import GpuNodeError
from . import commands


def is_booted() -> bool:
    """False in a chroot or a container, where units can be enabled but not started."""
    return Path("/run/systemd/system").is_dir()


def properties(unit: str, *names: str) -> dict[str, str]:
    return properties_of([unit], *names)[unit]


def properties_of(units: Sequence[str], *names: str) -> dict[str, dict[str, str]]:
    """By unit, in one call."""
    if not units:
        return {}
    printed = commands.output(["systemctl", "show", f"--property={','.join(names)}", "--", *units])
    return {
        unit: dict(line.split("=", 1) for line in block.splitlines() if "=" in line)
        for unit, block in zip(units, printed.split("\n\n"))
    }


def state(unit: str) -> str:
    return properties(unit, "ActiveState").get("ActiveState", "")


def is_active(unit: str) -> bool:
    return is_booted() and state(unit) == "active"


def is_up(unit: str) -> bool:
    """Also while it starts, stops, or waits to be restarted."""
    return is_booted() and state(unit) not in ("inactive", "failed")


def stop(unit: str) -> None:
    commands.output(["systemctl", "stop", "--", unit], timeout=300)


def last_log_lines(unit: str, lines: int = 5) -> str:
    """What the unit's own processes last wrote in this boot."""
    argv = ["journalctl", "--boot", "--quiet", "--no-pager", "--output=cat", f"--lines={lines}"]
    return redaction.logins(commands.run([*argv, f"_SYSTEMD_UNIT={unit}"]).stdout.strip())


def stopped(units: Sequence[str]) -> list[str]:
    """One that is disabled or masked was stopped on purpose."""
    return [
        unit["Id"]
        for unit in properties_of(units, "Id", "UnitFileState", "ActiveState").values()
        if unit.get("UnitFileState") == "enabled" and unit.get("ActiveState") in ("inactive", "failed")
    ]


def start(unit: str) -> None:
    commands.run(["systemctl", "reset-failed", unit])  # one that has failed too often refuses to start
    result = commands.run(["systemctl", "start", unit], timeout=900)  # the kubelet waits for the boot gate
    if not result.ok:
        raise GpuNodeError(
            f"{unit} does not start: {last_log_lines(unit) or result.tail()}\nSee `journalctl -u {unit}`."
        )


def reboot_soon(reason: str) -> None:
    """Not at once, so that the caller's reply still gets out."""
    delay = ["--on-active=2", "--timer-property=AccuracySec=100ms"]
    commands.output(["systemd-run", *delay, "systemctl", f"--message=gpunode.stack: {reason}", "reboot"])
