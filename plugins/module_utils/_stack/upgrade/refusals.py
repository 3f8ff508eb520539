"""What a node may not be taken to. These are bootstrap's refusals, made before anything is staged.

A rollback does not come here: it returns to what the node had, whatever that was.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..._base import limits, versions
from ..._base.errors import GpuNodeError
from ..._base.files import read_text
from ..._components import table
from ..._components.modules import kernel_modules
from ..._components.toolkit import toolkit
from ..._formats import toml_scan
from ..._gpu import access, compatibility
from ..._host import kernels
from ..._packages import downgrade
from ..._packages.downgrade import Downgrade
from ..._packages.manager import Change
from .journal import End, Journal
from .request import Request, options


def review(request: Request, before: End, after: End, packages: Sequence[Change]) -> list[str]:
    """Returns warnings."""
    warnings = []
    if "source" in after.driver and "source" not in before.driver and request["rollback"]:
        raise GpuNodeError(
            f"Driver {before.module} is from no package, so it could not be put back if its replacement failed. "
            "Add `-e gpunode_rollback=false`: a node that fails then stays cordoned."
        )
    if after.driver:
        compatibility.review({"driver": after.driver["version"]})  # choosing the driver has given its warnings
    if after.toolkit:
        warnings = compatibility.review({"toolkit": after.toolkit})
        compatibility.require_mode(request["toolkit"]["mode"], after.toolkit)
    if after.toolkit and after.toolkit != before.toolkit:
        _review_toolkit_config(after.toolkit)
    downgrade.refuse(_downgrades(before, after), consent=request["allow_downgrade"])
    toolkit.refuse_escapes(packages, consent=request["toolkit"]["allow_escapes"])
    return warnings


def review_modules(request: Request, journal: Journal) -> None:
    """For a change that loads the driver anew."""
    if journal.changes.keys() & {"driver", "kernel", "options"}:
        wanted = kernel_modules.Wanted(managed=request["driver"]["managed"], options=options(request))
        flavour = journal.after.driver.get("flavour", "")
        kernel_modules.review(wanted, flavour, driver_changes="driver" in journal.changes)
        for row in table.ROWS:
            row.require_driver(journal.after.driver, journal.after.kernel, peermem=bool(request["peermem"]))


def with_direction(journal: Journal) -> dict[str, dict[str, str]]:
    """The journal's changes, with a mark on each one that goes down."""
    down = {each.part for each in _downgrades(journal.before, journal.after)}
    # Someone else may have put older packages under the loaded driver.
    driver = journal.changes.get("driver", {})
    if journal.after.module and downgrade.of("driver", driver.get("from"), driver.get("to")):
        down.add("driver")
    return {part: {**ends, "direction": "down"} if part in down else ends for part, ends in journal.changes.items()}


def _review_toolkit_config(version: str) -> None:
    """The values that one release takes and another does not."""
    text = read_text(access.TOOLKIT_CONFIG, limits.CONFIG)
    for mode in toml_scan.strings_at(text, "nvidia-container-runtime", "mode"):
        compatibility.require_mode(mode, version)
    is_allowed = toml_scan.spelt_at(text, "features", "allow-ldconfig-from-container") == ["true"]
    is_strict = versions.numbers(version) >= versions.numbers(compatibility.HOST_LDCONFIG_SINCE)
    for ldconfig in toml_scan.strings_at(text, "nvidia-container-cli", "ldconfig"):
        if is_strict and not is_allowed and not ldconfig.startswith("@"):
            raise GpuNodeError(
                f"ldconfig is {ldconfig!r} in {access.TOOLKIT_CONFIG}, but toolkit {version} needs an @ before the "
                "path, so no GPU container would start. Correct it there, then run again."
            )


def _downgrades(before: End, after: End) -> list[Downgrade]:
    is_older_kernel = kernels.order(after.kernel) < kernels.order(before.kernel)
    return [
        *downgrade.of("driver", before.driver.get("version"), after.driver.get("version")),
        *downgrade.of("toolkit", before.toolkit, after.toolkit),
        *([Downgrade("kernel", before.kernel, after.kernel)] if is_older_kernel else []),
    ]
