"""The command's copy on the node, as a row. It contains the table, so it cannot be in it."""

from __future__ import annotations

from .._base.errors import GpuNodeError
from .._components.component import Component
from .._components.departure import Departure, Removal
from .._host import boot_unit
from . import service


class Unattended(Component):
    name = "unattended"

    def require_removable(self, departure: Departure) -> None:
        if boot_unit.is_starting(service.UNIT):
            raise GpuNodeError(
                f"{service.UNIT} is at work on this node, and would put back what is removed. Wait for it, or run "
                f"`systemctl stop {service.UNIT}`."
            )

    def remove(self, departure: Departure) -> Removal:
        return Removal(down=service.removal_steps())
