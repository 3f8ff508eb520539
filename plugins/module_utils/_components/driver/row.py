"""The driver's packages, and the repository that they come from."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from ..._base.findings import Check
from ..._base.plan import Plan, Step
from ..._gpu import driver_users, signing_keys
from ..._host import boot_unit, kernels
from ..component import STATE_OPTION, Component, Facts, Result, Walk, Wanted
from ..departure import Departure, Removal, removing
from ..machine import Machine
from .checks import libraries_reach_pods


class DriverRepository(Component):
    name = "driver_repository"

    def options(self) -> dict[str, Any]:
        from ..._packages import node, repository
        from . import selection

        return {"source": selection.SOURCE_OPTION, "lock_timeout": node.LOCK_TIMEOUT_OPTION, **repository.OPTIONS}

    def plan(self, walk: Walk, wanted: Wanted) -> Plan:
        from ..._packages import repository
        from ..._packages.node import Node
        from . import selection

        source, node = walk.foresee(Driver.name).get("source", wanted["source"]), Node(wanted, walk.stack)
        present = selection.present(node.distribution, node.installed, source)
        layout = selection.layouts(node.distribution, node.installed, present, source=source)[0]
        return node.plan_repository(repository.for_driver(node.distribution, layout, wanted))

    def remove(self, departure: Departure) -> Removal:
        return Removal(afterwards=departure.repository_steps("driver", "components"))


class Driver(Component):
    name = "driver"
    checks = (Check("driver.libraries", libraries_reach_pods, ("driver.versions",), optional=True),)

    def options(self) -> dict[str, Any]:
        from ..._packages import downgrade
        from . import packages

        consents = {**downgrade.OPTIONS, "replace_loaded": {"type": "bool", "default": False}}
        return {**packages.OPTIONS, **consents, "state": STATE_OPTION}

    def plan(self, walk: Walk, wanted: Wanted) -> Plan:
        from ..._packages.node import Node
        from . import packages

        node = Node(wanted, walk.stack)
        if wanted["state"] == "absent":
            return packages.plan_removal(node, walk.daemons)
        # The other rows were planned for this driver, whatever the repository has by now.
        if chosen := walk.forecast.get(self.name):
            fixed = {name: chosen[name] for name in ("version", "flavour", "source", "build")}
            wanted = {**wanted, **fixed, "cuda": None}
        return packages.plan_for(wanted, node, kernels.in_use(), walk.daemons)[0]

    def notes(self, result: Result) -> list[str]:
        return [result["reason"]]

    def rollback_files(self) -> list[Path]:
        from ..._packages import ownership

        return [ownership.path(self.name)]

    def facts(self, machine: Machine) -> Facts:
        return Facts(versions={"driver": str(machine.loaded or "")})

    def goes(self, departure: Departure) -> bool:
        from ..._packages import ownership
        from . import package_set

        driver = package_set.for_removal(departure.packages.distribution, departure.packages.installed)
        return bool(ownership.read(self.name).added.intersection(driver.expendable))

    def remove(self, departure: Departure) -> Removal:
        from ..._packages import held_set, ownership
        from . import package_set

        node = departure.packages
        driver = package_set.for_removal(node.distribution, node.installed)
        if storage := ownership.read("gpudirect-storage").added:  # Debian's needs the driver, and has gone by then
            driver = replace(driver, expendable=(*driver.expendable, *storage))
        steps = held_set.plan_removal(driver, node)
        return Removal(steps=steps, afterwards=[*_link_steps(anyway=bool(steps)), *removing([signing_keys.SETTINGS])])


def _link_steps(*, anyway: bool) -> list[Step]:
    """dpkg leaves a removed package's units enabled."""
    links = [link for unit in driver_users.SERVICES if (link := boot_unit.WANTED / unit).is_symlink()]

    def unlink_dangling() -> None:
        for link in links:
            if not link.exists():
                link.unlink(missing_ok=True)

    is_due = any(anyway or not link.exists() for link in links)
    return [Step("disable the driver's services, where they are gone", unlink_dangling)] if is_due else []
