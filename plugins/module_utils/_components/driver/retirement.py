"""Ubuntu retires a branch by emptying its packages. They keep names and versions, and depend on the next one's."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..._base import versions
from ..._base.errors import GpuNodeError
from ..._packages import parts
from ..._packages.manager import Offer
from ..._packages.node import Node
from ..._packages.parts import Part


def successors(node: Node, part: Part) -> dict[str, str]:
    """The package that each retired version of this part leads to."""
    named = [template for template in part if "{branch}" in template]
    known = node.catalogue.dependencies(parts.globs([tuple(named)])) if named else {}
    return {
        build.version: later
        for build, depends in known.items()
        if any(build.name == parts.name_at(template, build.version) for template in named)
        and (later := parts.successor(build.name, re.split(r"[\s,|]+", depends)))
    }


def without(retired: dict[str, str], offers: Sequence[Offer]) -> list[Offer]:
    return [offer for offer in offers if offer.version not in retired]


def refuse(retired: dict[str, str], usable: Sequence[Offer], request: str | None) -> None:
    asked = [version for version in retired if versions.matches(version, request)]
    if asked and not any(versions.matches(offer.version, request) for offer in usable):
        later = retired[asked[0]]
        raise GpuNodeError(
            f"The repository has no version {request or 'left'} of the NVIDIA driver: branch "
            f"{versions.numbers(asked[0])[0]} is retired, and only leads to {later}. Nothing was installed. Set "
            f"nvidia_driver_version to {parts.BRANCH.findall(later)[0]}, or nvidia_driver_source to nvidia."
        )
