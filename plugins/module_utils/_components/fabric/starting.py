"""Bring the NVLink fabric up. A boot runs this too."""

from __future__ import annotations

from collections.abc import Sequence

from ..._base.errors import GpuNodeError, exits_on_error
from ..._gpu import fabric, pci, smi
from ..._gpu.fabric import SERVICE, UMAD
from ..._host import commands, systemd

BOOT_TIMEOUT = 300
NOT_NEEDED = 3  # the exit code of `prepare`


def _load_umad() -> None:
    if pci.needs_subnet_manager():
        commands.run(["modprobe", UMAD])  # a failure shows as a fault


def bring_up(timeout: float) -> None:
    _load_umad()
    # The service's own start can take longer than we may wait.
    asked = commands.run(["systemctl", "start", "--no-block", SERVICE])
    fault = fabric.settle(
        lambda: fabric.manager_fault(fabric.observe()) or fabric.registration_fault(smi.gpus()), timeout
    )
    if fault:
        waited = f" Waited {timeout:g} s." if fault.may_pass else ""
        raise GpuNodeError(f"{fault}{waited}\n{systemd.last_log_lines(SERVICE) if asked.ok else asked.tail()}".strip())


@exits_on_error
def main(arguments: Sequence[str]) -> int:
    """`prepare` runs before the fabric manager, and `await` before the workloads."""
    prepare = list(arguments) == ["prepare"]
    if not fabric.is_needed():
        print("This machine has no NVSwitch.")
        return NOT_NEEDED if prepare else 0
    if prepare:
        _load_umad()
    else:
        bring_up(BOOT_TIMEOUT)
        print("The NVLink fabric is ready.")
    return 0
