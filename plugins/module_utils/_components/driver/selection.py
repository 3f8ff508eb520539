"""Which layout the node's driver is packaged in, and which one it is to have."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ..._base.errors import GpuNodeError
from ..._packages import dnf_config, parts
from ..._packages.distributions import Distribution, Layout
from ..._packages.manager import Installed

SOURCE_OPTION = {"type": "str", "choices": ["auto", "nvidia", "distribution"], "default": "auto"}
BUILD_OPTION = {"type": "str", "choices": ["auto", "dkms", "precompiled"], "default": "auto"}


@dataclass(frozen=True)
class Present:
    layout: Layout
    flavour: str
    version: str


def present(distribution: Distribution, installed: Installed, source: str, flavour: str = "") -> Present | None:
    """Layouts share some names, and Debian's two flavours can both be installed. `source` and `flavour` break ties."""
    found = [
        Present(layout, name, version)
        for layout in distribution.layouts
        for name, part in layout.modules.items()
        if (version := parts.installed_version(part, installed))
        and re.search(layout.revision, version)
        and (not layout.per_kernel or parts.matching([layout.per_kernel[name]], installed))
    ]
    return max(
        found,
        key=lambda each: (
            bool(each.layout.revision),
            _has_userland(each.layout, installed),
            each.layout.source == source,
            bool(each.layout.channels) or each.layout.enabled_by in installed,
            each.flavour == flavour,
        ),
        default=None,
    )


def layouts(
    distribution: Distribution,
    installed: Installed,
    found: Present | None,
    *,
    source: str,
    build: str = "auto",
    prefer_signed: bool = False,
) -> list[Layout]:
    """Those that fit, preferred first: what is installed, then signed modules where they help, then NVIDIA's."""
    fitting = [
        each for each in distribution.layouts if source in ("auto", each.source) and build in ("auto", each.build)
    ]
    if not fitting:
        there = dict.fromkeys(
            f"nvidia_driver_source={each.source} with nvidia_driver_build={each.build}" for each in distribution.layouts
        )
        raise GpuNodeError(
            f"{distribution.name} has no driver packages for nvidia_driver_source={source} with "
            f"nvidia_driver_build={build}. Choose one of: {', '.join(there)}."
        )
    return sorted(
        fitting,
        key=lambda each: (
            found is not None and each == found.layout,
            (not each.enabled_by or each.enabled_by in installed) and not _channels_off(each),
            each.source == found.layout.source if found else _is_begun(each, installed),
            not found and each.enabled_by in installed,
            not found and prefer_signed and each.build == "precompiled",
        ),
        reverse=True,
    )


def refuse_without_repository(layout: Layout, installed: Installed) -> None:
    if layout.enabled_by and layout.enabled_by not in installed:
        raise GpuNodeError(
            f"The distribution keeps its driver in a repository that the package {layout.enabled_by} adds, and that "
            f"is not installed. Run `dnf install {layout.enabled_by}` first, or set nvidia_driver_source to nvidia."
        )
    if off := _channels_off(layout):
        raise GpuNodeError(
            f"Red Hat keeps its signed driver in repositories that this node has not enabled: {' and '.join(off)}. "
            "`subscription-manager repos --list` has their ids. Enable them first, or set nvidia_driver_source to "
            "nvidia."
        )


def _channels_off(layout: Layout) -> list[str]:
    """Their ids are rhel-10-for-x86_64-extensions-rpms, and in a cloud -extensions-rhui-rpms."""
    enabled = dnf_config.enabled_repositories() if layout.channels else []
    return [name for name in layout.channels if not any(re.match(rf"rhel-.*-{name}-(rhui-)?rpms", e) for e in enabled)]


def _is_begun(layout: Layout, installed: Installed) -> bool:
    """Red Hat's tools have NVIDIA's names, so they do not tell."""
    return layout.in_archive and not layout.channels and _has_userland(layout, installed)


def _has_userland(layout: Layout, installed: Installed) -> bool:
    return parts.installed_version(layout.userland[0], installed) is not None
