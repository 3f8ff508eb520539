"""Which packages make up the driver that was chosen, with those that give each kernel its module."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from ..._base import versions
from ..._host import kernels
from ..._packages import parts
from ..._packages.distributions import FABRIC, SUBNET_MANAGER, TOOLKIT_PACKAGES, Distribution, Layout
from ..._packages.manager import Installed
from ..._packages.membership import PackageSet
from ..._packages.parts import Part
from .selection import Present

TITLE = "the NVIDIA driver"
_FAMILY = ("*nvidia*", "libcuda*", "libnv*", "libxnvctrl*", "cuda-drivers*", "nvlink5*")
_ALL = PackageSet("driver", TITLE, (), (*_FAMILY, "nvlsm"))
# Not asked for, but if installed they work only at the driver's version.
_FOLLOWERS = (
    "libcuda1",
    "libnvidia-ml1",
    "nvidia-kernel-support",
    "firmware-nvidia-gsp",
    "nvidia-fabric*manager*",
    "libnvidia-nscq*",
    "libnvsdm*",
    "nvidia-imex*",
    "libnvidia-??code-*",
    "libnvidia-gl-*",
)
# These too, where they are the installed driver's.
_LIBRARIES = ("libnvidia-??code*", "libnvidia-gl", "libnvidia-extra*", "libnvidia-fbc*")
# linux-image-generic and linux-image-6.12-cloud-amd64, as opposed to one release's image or its debug symbols.
_SERIES = re.compile(
    r"linux-image-(?!unsigned-|extra-|uc-)((?:\d+\.\d+-)?[a-z][a-z0-9.-]*)"
    r"(?<!-dbg)(?<!-dbgsym)(?<!-template)"
)


@dataclass(frozen=True)
class Target:
    """The driver that the node is to have, short of its version."""

    distribution: Distribution
    installed: Installed
    present: Present | None
    layout: Layout
    flavour: str
    releases: Sequence[str]
    fabric_manager: bool = False
    subnet_manager: bool = False
    leaving: Sequence[str] = ()  # kernels that are in use now, and will not be after this change
    imex: bool = False

    @property
    def core(self) -> tuple[Part, ...]:
        return (self.layout.modules[self.flavour], *self.layout.userland)

    @property
    def parts(self) -> tuple[Part, ...]:
        return (*self.core, *(FABRIC if self.fabric_manager else ()), *([self._imex] if self.imex else ()))

    @property
    def _imex(self) -> Part:
        """Spelt as the follower that it becomes."""
        name = next((name for name in self.own if name.startswith("nvidia-imex")), "nvidia-imex")
        return spellings(name, self.layout.edition)

    @property
    def precompiled(self) -> list[str]:
        return self.modules_for(self.releases)

    @property
    def own(self) -> list[str]:
        """The installed packages that have the installed driver's version."""
        present = self.present
        names = (name for name in self.installed if is_drivers(name))
        return [name for name in names if present and parts.same(self.installed[name].version, present.version)]

    def moves_to(self, version: str) -> bool:
        return self.present != Present(self.layout, self.flavour, version)

    def modules_for(self, releases: Sequence[str]) -> list[str]:
        template = self.layout.per_kernel.get(self.flavour)
        # NVIDIA names its module after 5.14.0-570.12.1, without the .el9_6.x86_64.
        names = [re.sub(r"\.el\d.*", "", release) for release in releases]
        return [template.replace("{kernel}", name) for name in names] if template else []

    @property
    def missing_headers(self) -> list[str]:
        building = self.releases if self.layout.build == "dkms" else ()
        return [self.headers(release) for release in building if not kernels.has_headers(release)]

    def headers(self, release: str) -> str:
        if self.distribution.manager == "apt":
            return f"linux-headers-{release}"
        build, _, variant = release.partition("+")  # 5.14.0-570.el9.aarch64+64k
        line = "kernel{}.{}".format(*versions.numbers(release))  # Amazon's later kernels: kernel6.12
        return f"{line if line in self.installed else 'kernel'}{f'-{variant}' if variant else ''}-devel-{build}"

    def metapackages(self) -> list[str]:
        """With these, a kernel update brings its headers or its module along. dnf upgrades kernel-devel without one."""
        series = [found[1] for found in map(_SERIES.fullmatch, self.installed) if found]
        if self.layout.build == "dkms":
            return [f"linux-headers-{name}" for name in series]
        template = self.layout.per_series.get(self.flavour)
        names = dict.fromkeys(name.replace("virtual", "generic") for name in series)  # one kernel, two names
        return [template.replace("{series}", name) for name in names] if template else []

    def _for_dkms(self) -> list[str]:
        names = [self.headers(release) for release in sorted(self.releases, key=versions.numbers)]
        found = [name.replace("-devel-", f"-{part}-") for name in names for part in self.distribution.kernel_parts]
        if self.distribution.matched_headers and "dkms" not in self.installed:
            # DKMS requires this. Left alone, dnf takes the newest, and that brings a new kernel with it.
            found.append(names[-1].replace("-devel-", "-devel-matched-"))
        return found

    def at(self, version: str) -> PackageSet:
        layout, headers = self.layout, self.missing_headers
        # Whether a metapackage of precompiled modules fits is for `precompiled.fit` to say.
        templates = self.metapackages() if layout.build == "dkms" else self.precompiled
        for_kernels = (parts.name_at(template, version) for template in templates)
        own = self.own
        transitional = [name for name in self.installed if is_drivers(name) and parts.successor(name, own)]
        found = list(dict.fromkeys((*carriers(self.distribution, self.installed), *transitional)))
        staying = parts.matching((parts.name_at(name, version) for name in _carrying(layout, self.flavour)), found)
        replaced = tuple(name for name in found if self.moves_to(version) and name not in staying)
        following = followers((name for name in self.installed if name not in replaced), layout.edition)
        following += [part for part in layout.libraries if parts.matching(part, own)]
        following += [spellings(name, layout.edition) for name in own if _is_any(name, _LIBRARIES)]
        return PackageSet(
            "driver",
            TITLE,
            tuple(dict.fromkeys((*self.parts, *following))),
            _FAMILY,
            companions=(*layout.companions, *(SUBNET_MANAGER if self.subnet_manager else ()), *for_kernels),
            extras=(*headers, *self._for_dkms()) if layout.build == "dkms" else (),
            incomplete=bool(headers),
            replaces=replaced,
            expendable=tuple(found),
            previous=self.present.version if self.present else None,
            in_archive=layout.in_archive,
        )


def is_drivers(name: str) -> bool:
    """By the name alone, which is enough among the packages of a transaction of ours."""
    return _ALL.includes(name) and name.partition(":")[0] not in TOOLKIT_PACKAGES


def for_removal(distribution: Distribution, installed: Installed) -> PackageSet:
    """Compilers, headers and DKMS stay: other modules may have come to need them."""
    return replace(_ALL, expendable=tuple(carriers(distribution, installed)))


def carriers(distribution: Distribution, installed: Installed) -> list[str]:
    """The installed packages that bring a kernel module, of whatever flavour, source or build."""
    layouts = distribution.layouts
    return parts.matching((name for each in layouts for f in each.modules for name in _carrying(each, f)), installed)


def _carrying(layout: Layout, flavour: str) -> list[str]:
    precompiled = [table[flavour] for table in (layout.per_kernel, layout.per_series) if flavour in table]
    return [*(precompiled or layout.modules[flavour]), *layout.helpers.get(flavour, ())]


def followers(installed: Iterable[str], edition: str = "") -> list[Part]:
    return [spellings(name, edition) for name in installed if _is_any(name, _FOLLOWERS)]


def spellings(name: str, edition: str) -> Part:
    """The names that a package may have in another branch, or from another source."""
    template = parts.BRANCH.sub("-{branch}", name).replace("{branch}-server", "{branch}")
    bare = template.replace("-{branch}", "")
    names = (*([f"{bare}-{{branch}}{edition}"] if edition else []), template, bare, f"{bare}-{{branch}}")
    return next((part for part in FABRIC if template in part), tuple(dict.fromkeys(names)))


def _is_any(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
