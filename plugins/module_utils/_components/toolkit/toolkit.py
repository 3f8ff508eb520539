"""The four packages of the NVIDIA Container Toolkit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..._base import versions
from ..._base.errors import GpuNodeError
from ..._base.plan import Plan
from ..._gpu import compatibility
from ..._packages import downgrade, held_set, parts, repository
from ..._packages.distributions import TOOLKIT_PACKAGES
from ..._packages.manager import Change
from ..._packages.membership import PackageSet
from ..._packages.node import Node

OPTIONS: dict[str, Any] = {**held_set.OPTIONS, "allow_escapes": {"type": "bool", "default": False}}
TOOLKIT = PackageSet(
    "toolkit", "the container toolkit", tuple((name,) for name in TOOLKIT_PACKAGES), family=TOOLKIT_PACKAGES
)
_OPERATOR = (Path("/run/nvidia/toolkit/toolkit.pid"), Path("/run/nvidia/toolkit.pid"))


def escape_warnings(version: str) -> list[str]:
    found = compatibility.escapes(version)
    if not found:
        return []
    return [
        f"Container toolkit {version} has known container escapes ({', '.join(found)}): a hostile image can reach the "
        f"host. Set container_toolkit_version to {compatibility.ESCAPES_CLOSED_IN} or later."
    ]


def refuse_escapes(changes: Sequence[Change], *, consent: bool) -> None:
    """Only what a transaction brings counts. A toolkit that is there already is for validation to report."""
    incoming = (
        versions.upstream(change.after) for change in changes if change.after and change.name in TOOLKIT_PACKAGES
    )
    problem = next((warning for version in incoming for warning in escape_warnings(version)), "")
    if problem and not consent:
        raise GpuNodeError(
            f"{problem} Nothing was installed. To install it all the same, set container_toolkit_allow_escapes=true "
            "(the module's allow_escapes)."
        )


def plan_for(params: Mapping[str, Any], node: Node) -> tuple[Plan, held_set.Outcome]:
    """With the transaction that the plan would make."""
    request = versions.wanted(params["version"], "container_toolkit_version", 'a series ("1.20") or a release (1.20.0)')
    if params["repository"] is not None:
        node.repository = repository.for_toolkit(node.distribution, params["repository"])
    version = present = parts.installed_version(TOOLKIT.parts[0], node.installed)
    if version is None and any(path.exists() for path in _OPERATOR):
        raise GpuNodeError(
            "NVIDIA's GPU Operator runs its own container toolkit on this node, and two would fight over the "
            "runtime's config. Set toolkit.enabled=false in the Operator, or leave the container_toolkit role out."
        )
    if version is None or not versions.matches(version, request):
        version = parts.choose(
            TOOLKIT.title, held_set.candidates(TOOLKIT.title, TOOLKIT.parts, node), request, part=TOOLKIT.name
        )
    # An upgrade judges its whole change at once, since that may come from what is staged.
    if not node.planning_ahead:
        downgrade.refuse(downgrade.of("toolkit", present, version), consent=params["allow_downgrade"])
    outcome = held_set.plan(TOOLKIT, version, node)
    refuse_escapes(outcome.changes, consent=node.planning_ahead or params["allow_escapes"])
    facts = {"version": outcome.version, "packages": outcome.packages}
    return Plan(outcome.steps, facts, escape_warnings(outcome.version)), outcome
