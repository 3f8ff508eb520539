"""The four packages of the NVIDIA Container Toolkit."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from .. import versions
from ..compatibility import TOOLKIT_ESCAPES
from ..errors import GpuNodeError
from ..plan import Plan
from . import held_set, parts, repository
from .membership import PackageSet
from .node import Node

_NAMES = (
    "nvidia-container-toolkit-base",
    "nvidia-container-toolkit",
    "libnvidia-container-tools",
    "libnvidia-container1",
)
TOOLKIT = PackageSet("toolkit", "the container toolkit", tuple((name,) for name in _NAMES), family=_NAMES)
_OPERATOR = (Path("/run/nvidia/toolkit/toolkit.pid"), Path("/run/nvidia/toolkit.pid"))


def escape_warnings(version: str) -> list[str]:
    unfixed = {name: fix for name, fix in TOOLKIT_ESCAPES.items() if versions.numbers(version) < versions.numbers(fix)}
    if not unfixed:
        return []
    return [
        f"Container toolkit {version} has known container escapes ({', '.join(unfixed)}): a hostile image can reach "
        f"the host. Ask for version {max(unfixed.values(), key=versions.numbers)} or later."
    ]


def plan(params: Mapping[str, Any], stack: ExitStack) -> Plan:
    node = Node(params, stack)
    if params["state"] == "absent":
        return Plan(held_set.plan_removal(TOOLKIT, node), {"version": None, "packages": []})
    return plan_for(params, node)[0]


def plan_for(params: Mapping[str, Any], node: Node) -> tuple[Plan, held_set.Outcome]:
    """With the transaction that the plan would make."""
    request = versions.wanted(params["version"], "The toolkit version", 'a series ("1.20") or a release (1.20.0)')
    if params["repository"] is not None:
        node.repository = repository.for_toolkit(node.distribution, params["repository"])
    version = parts.installed_version(TOOLKIT.parts[0], node.installed)
    if version is None and any(path.exists() for path in _OPERATOR):
        raise GpuNodeError(
            "NVIDIA's GPU Operator runs its own container toolkit on this node, and two would fight over the runtime's "
            "config. Set toolkit.enabled=false in the operator, or leave the container_toolkit role out."
        )
    if version is None or not versions.matches(version, request):
        version = parts.choose(TOOLKIT.title, held_set.candidates(TOOLKIT.title, TOOLKIT.parts, node), request)
    outcome = held_set.plan(TOOLKIT, version, node)
    facts = {"version": outcome.version, "packages": outcome.packages}
    return Plan(outcome.steps, facts, escape_warnings(outcome.version)), outcome
