"""Which driver version goes with which kernel, where the modules come ready built.

An RPM has both in its name. Ubuntu's has only the branch there, and names the one version that it fits as a dependency.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

from ..._base import versions
from ..._base.errors import GpuNodeError
from ..._host import kernels
from ..._packages import parts
from ..._packages.manager import Build
from ..._packages.membership import PackageSet
from ..._packages.node import Node
from .package_set import Target

_BOUND = re.compile(r"nvidia-kernel-common-\S+ \(([<>=]+) ([^)]+)\)")
_MODULE = re.compile(r"(linux-modules-[^\s,]+)(?: \(= ([^)]+)\))?")


def _admits(depends: str, version: str) -> bool:
    def holds(operator: str, bound: str) -> bool:
        ours, theirs = versions.order(version), versions.order(bound)
        return ("=" if ours == theirs else "<" if ours < theirs else ">") in operator

    return all(holds(*bound) for bound in _BOUND.findall(depends))


class Modules:
    """Contacts the repositories only for a layout that has a module package for each kernel."""

    def __init__(self, node: Node, target: Target) -> None:
        self._node, self._target = node, target
        self._template = target.layout.per_kernel.get(target.flavour, "")

    @cached_property
    def _known(self) -> Mapping[Build, str]:
        target = self._target
        present = parts.matching([self._template], target.installed)
        templates = (*target.modules_for([*target.releases, *target.leaving]), *target.metapackages(), *present)
        return self._node.catalogue.dependencies(parts.globs([templates]))

    def _builds(self, name: str, version: str) -> list[Build]:
        """Those that fit the version: the installed one, then the newest."""
        here = self._target.installed.get(name)
        found = [build for build, depends in self._known.items() if build.name == name and _admits(depends, version)]
        found.sort(key=lambda build: (bool(here and here.version == build.version), versions.numbers(build.version)))
        return found[::-1]

    def are_installed(self, version: str) -> bool:
        return all(parts.name_at(template, version) in self._target.installed for template in self._target.precompiled)

    def exist(self, version: str) -> bool:
        return all(self._builds(parts.name_at(template, version), version) for template in self._target.precompiled)

    def fit(self, wanted: PackageSet, version: str) -> PackageSet:
        """With the build that each kernel needs, and without what would fit no more or would bring another kernel."""
        if not self._template:
            return wanted
        target, template = self._target, parts.name_at(self._template, version)
        for release, name in zip(target.releases, target.precompiled):
            if not self._builds(parts.name_at(name, version), version):
                raise GpuNodeError(self._mismatch(release, name, version))
        present = parts.matching([template], target.installed)
        names = [parts.name_at(name, version) for name in target.modules_for([*target.releases, *target.leaving])]
        builds = {name: found[0].version for name in (*names, *present) if (found := self._builds(name, version))}

        allowed = [parts.name_at(name, version) for name in target.modules_for(kernels.installed())] + names
        metapackages = [parts.name_at(name, version) for name in target.metapackages()]
        for build in (build for name in metapackages for build in self._builds(name, version)):
            needs = _MODULE.findall(self._known[build])
            if all(name in allowed and (not exact or builds.get(name, exact) == exact) for name, exact in needs):
                builds.setdefault(*build)
        unfit = [name for name in (*present, *metapackages) if name in target.installed and name not in builds]
        return replace(wanted, builds=builds, replaces=(*wanted.replaces, *unfit))

    def _mismatch(self, release: str, template: str, version: str) -> str:
        name = parts.name_at(template, version)
        bounds = _BOUND.findall(", ".join(depends for build, depends in self._known.items() if build.name == name))
        others = " or ".join(sorted({versions.upstream(bound) for _, bound in bounds}, key=versions.order))
        prefix = parts.name_at(self._template, version).removesuffix("{kernel}")
        flavour = re.sub(r"^[\d.-]+", "", name.removeprefix(prefix))  # generic, aws
        found = self._node.catalogue.dependencies([f"{prefix}[0-9]*{flavour}"])
        kernel = max(
            (build.name.removeprefix(prefix) for build, depends in found.items() if _admits(depends, version)),
            key=kernels.order,
            default="",
        )
        ways = [f"upgrade with gpunode_kernel set to {kernel}, which has one"] if kernel else []
        ways += (
            [f"set nvidia_driver_version to {others}"] if others else ["choose another nvidia_driver_version or kernel"]
        )
        return (
            f"No repository of this node has {name} for driver "
            f"{versions.upstream(version)}{f', only for {others}' if others else ''}. Kernel {release} would have no "
            f"module, so nothing was changed. Either {', or '.join(ways)}, or set nvidia_driver_build to dkms."
        )
