"""Choose a driver that runs every GPU of the node, and say why.

Make a `Choice`, look for its `request` in its `flavour`, let it `pick` where the request is open, then `verify`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..._base import versions
from ..._base.errors import GpuNodeError
from ..._gpu import compatibility, vgpu
from ..._gpu.compatibility import BRANCHES, DEFAULT_BRANCH, FLAVOUR_BRANCHES, FLAVOURS
from ..._gpu.pci import Device
from ..._gpu.state import Module

CHOICE_OPTIONS: dict[str, Any] = {
    "cuda": {"type": "raw"},
    "flavour": {"type": "str", "choices": ["auto", *FLAVOURS], "default": "auto"},
}
_LEAVE_OUT = "Name a card that is not for compute in gpunode_ignored_gpus, or move it to another machine."


class Choice:
    def __init__(
        self, params: Mapping[str, Any], gpus: Sequence[Device], installed: Module | None, *, avoid_open: bool = False
    ) -> None:
        """`params` has `version` and CHOICE_OPTIONS. Refuses what can be refused without a repository."""
        self._asked = versions.wanted(
            params["version"], "nvidia_driver_version", "a branch (580) or a release (580.95.05)"
        )
        self._cuda = versions.wanted(params["cuda"], "nvidia_driver_cuda", 'a release ("12.8") or a major version (13)')
        for gpu in gpus:
            if vgpu.is_slice(gpu) and not (installed and gpu.driver == "nvidia"):  # what works is left working
                raise GpuNodeError(f"{gpu} is a vGPU, a slice of a GPU, and not a whole one. {vgpu.ADVICE}")
        self._gpus = {gpu: compatibility.generation(gpu.device_id) for gpu in gpus}
        self._installed = installed
        self.request = self._asked
        if self._asked is None and installed and self._has_cuda(installed.version):
            self.request = installed.version
        self.flavour, self._flavour_reason = self._choose_flavour(params["flavour"], avoid_open=avoid_open)
        if self._asked and _is_plausible(self._asked):
            self.verify(self._asked)

    def pick(self, available: Sequence[str]) -> str | None:
        """What to ask of a repository that has these versions, oldest first. None only if it has none."""
        if self.request or not available:
            return self.request
        usable = [version for version in available if not self._objection(version)]
        if not usable:
            offered = ", ".join(dict.fromkeys(map(versions.upstream, available)))
            raise GpuNodeError(
                f"None of the repository's drivers ({offered}) suits this node. {self._objection(available[-1])} The "
                "other source of packages, NVIDIA's or the distribution's, may have one: see nvidia_driver_source."
            )
        return versions.upstream(max(reversed(usable), key=_preference))

    def verify(self, version: str) -> list[str]:
        """Refuses a driver that cannot do the job. Returns warnings for what is newer than the table."""
        objection = self._objection(version)
        if objection:
            raise GpuNodeError(objection)
        warnings = [
            f"{gpu} is newer than this release of gpunode.stack knows. It is given the open modules. If the driver "
            "does not find it, set nvidia_driver_version to a newer branch."
            for gpu, known in self._gpus.items()
            if known is compatibility.UNKNOWN_GENERATION
        ]
        if self._cuda and not _reaches(compatibility.branch(version).cuda, self._cuda):
            warnings.append(f"Driver {version} may not run CUDA {self._cuda}. `nvidia-smi` shows what it runs.")
        if compatibility.is_newer_than_known("driver", version):
            warnings.append(
                f"Driver {version} is newer than this release of gpunode.stack knows, so whether it supports the "
                "node's GPUs was not checked. gpunode.stack.validate will tell."
            )
        return warnings

    def reason(self, version: str) -> str:
        if self._asked:
            why = f"version {self._asked} was asked for"
        elif self.request:
            why = "it is installed, and nothing asks for another"
        else:
            kind = compatibility.branch(version).kind if _preference(version) else ""
            needs = "every GPU" + (f" and CUDA {self._cuda}" if self._cuda else "")
            why = f"it is the newest on offer{f' of a {kind} branch' if kind else ''} that runs {needs}"
        return f"Driver {version}, because {why}. The {self.flavour} modules, because {self._flavour_reason}."

    def _choose_flavour(self, asked: str, *, avoid_open: bool) -> tuple[str, str]:
        possible = [name for name in FLAVOURS if all(name in known.flavours for known in self._gpus.values())]
        examples = {known: gpu for gpu, known in reversed(self._gpus.items())}
        needs = "; ".join(f"{gpu} is {row.name} and takes {' or '.join(row.flavours)}" for row, gpu in examples.items())
        if not possible:
            raise GpuNodeError(f"No kernel module runs all of this node's GPUs: {needs}. {_LEAVE_OUT}")
        if asked != "auto":
            if asked not in possible:
                raise GpuNodeError(
                    f"The {asked} modules would not find every GPU: {needs}. Set nvidia_driver_flavour to "
                    f"{possible[0]} or auto."
                )
            return asked, "they were asked for"
        if len(possible) == 1:
            return possible[0], needs
        installed = self._installed.flavour if self._installed else None
        lowest = self.request or self._first_branch_with_cuda()
        released = [name for name in possible if not lowest or lowest in FLAVOUR_BRANCHES[name]]
        if installed and installed in released:
            return installed, "they are installed"
        if self.request and len(released) == 1 and _is_plausible(self.request):
            return released[0], "that branch has no others"
        if avoid_open:
            return "proprietary", "this source's open ones often do not compile against its kernels"
        return possible[0], "every GPU takes them" if self._gpus else "there is no GPU to go by"

    def _first_branch_with_cuda(self) -> str | None:
        fitting = (row for row in BRANCHES if self._cuda and _reaches(row.cuda, self._cuda))
        return str(next(fitting, BRANCHES[-1]).number) if self._cuda else None

    def _has_cuda(self, version: str) -> bool:
        """A branch that the table lacks gets the benefit of the doubt, short of what the next one brings."""
        row = compatibility.branch(version)
        if self._cuda is None or _reaches(row.cuda, self._cuda):
            return True
        later = next((other for other in BRANCHES if other.number > row.number), None)
        unlisted = compatibility.branch_number(version) > row.number
        return unlisted and (later is None or not _reaches(self._cuda, later.cuda))

    def _objection(self, version: str) -> str:
        driver = f"Driver {versions.upstream(version)}"
        for gpu, known in self._gpus.items():
            if version not in known.branches:
                other = f" {_LEAVE_OUT}" if len(set(self._gpus.values())) > 1 else ""
                return (
                    f"{driver} does not support {gpu}, which is {known.name}. Set nvidia_driver_version to a branch "
                    f"{known.branches}.{other}"
                )
        if version not in FLAVOUR_BRANCHES[self.flavour]:
            return (
                f"{driver} has no {self.flavour} modules. Set nvidia_driver_version to a branch "
                f"{FLAVOUR_BRANCHES[self.flavour]}."
            )
        if not self._has_cuda(version):
            return (
                f"{driver} runs CUDA up to {compatibility.branch(version).cuda}, and {self._cuda} was asked for. Set "
                f"nvidia_driver_version to a branch from {self._first_branch_with_cuda()}, or nvidia_driver_cuda to an "
                "older CUDA."
            )
        return ""


def _is_plausible(request: str) -> bool:
    """A typing error is better answered with the repository's list of versions."""
    return compatibility.branch_number(request) >= BRANCHES[0].number


def _reaches(cuda: str, wanted: str) -> bool:
    return (*versions.numbers(cuda), 0)[:2] >= (*versions.numbers(wanted), 0)[:2]


def _preference(version: str) -> int:
    """The default branch, then a later one that NVIDIA supports for long, then any."""
    number, row = compatibility.branch_number(version), compatibility.branch(version)
    return 2 if number == DEFAULT_BRANCH else int(number > DEFAULT_BRANCH and row.number == number and bool(row.kind))
