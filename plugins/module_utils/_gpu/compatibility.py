"""What works with what. docs/compatibility.md is written from these tables."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from .._base import versions
from .._base.errors import GpuNodeError

FLAVOURS = ("open", "proprietary")  # in order of preference


@dataclass(frozen=True)
class Span:
    """Driver branches. Either end may be open."""

    first: int = 0
    last: int | None = None

    def __contains__(self, version: str) -> bool:
        number = branch_number(version)
        return self.first <= number <= (self.last or number)

    def __str__(self) -> str:
        return f"up to {self.last}" if self.last else f"from {self.first}"


@dataclass(frozen=True)
class Generation:
    name: str
    ids: tuple[tuple[int, int], ...]  # ranges of PCI device ids, both ends included
    flavours: tuple[str, ...]
    branches: Span


@dataclass(frozen=True)
class Branch:
    number: int
    cuda: str  # the newest CUDA that it runs in full
    kind: str = ""
    support_ends: str = ""


@dataclass(frozen=True)
class Part:
    title: str
    oldest: str
    newest: str
    why_oldest: str
    older_works: bool = False  # after a fashion, so that it gets a warning and no refusal


# The first row that has an id decides.
GENERATIONS = (
    Generation("Kepler or older", ((0x0000, 0x133F),), ("proprietary",), Span(last=470)),
    Generation("Maxwell, Pascal or Volta", ((0x1340, 0x1DFF),), ("proprietary",), Span(last=580)),
    Generation("Grace Hopper", ((0x2342, 0x2342), (0x2348, 0x2348)), ("open",), Span(535)),
    Generation("Hopper or Ada", ((0x2300, 0x23FF), (0x2600, 0x28FF)), FLAVOURS, Span(520)),
    Generation("Turing", ((0x1E00, 0x1FFF), (0x2180, 0x21FF)), FLAVOURS, Span(410)),
    Generation("Ampere", ((0x2000, 0x25FF),), FLAVOURS, Span(450)),
    Generation("Blackwell", ((0x2900, 0x31FF),), ("open",), Span(570)),
)
UNKNOWN_GENERATION = Generation("newer than Blackwell", ((0x3200, 0xFFFF),), ("open",), Span(570))
FLAVOUR_BRANCHES = {"open": Span(515), "proprietary": Span(last=610)}

BRANCHES = (
    Branch(418, "10.1"),
    Branch(450, "11.0"),
    Branch(470, "11.4"),
    Branch(510, "11.6"),
    Branch(515, "11.7"),
    Branch(520, "11.8"),
    Branch(525, "12.0"),
    Branch(530, "12.1"),
    Branch(535, "12.2", "long-term", "2026-06"),
    Branch(545, "12.3"),
    Branch(550, "12.4"),
    Branch(555, "12.5"),
    Branch(560, "12.6"),
    Branch(565, "12.7"),
    Branch(570, "12.8"),
    Branch(575, "12.9"),
    Branch(580, "13.0", "long-term", "2028-06"),
    Branch(590, "13.1"),
    Branch(595, "13.2", "production", "2027-03"),
    Branch(610, "13.3"),
    Branch(620, "13.5", "long-term", "2029-09"),
)
# The long-term branch that runs everything from Maxwell to Blackwell.
DEFAULT_BRANCH = 580

PARTS = {
    "driver": Part("NVIDIA driver", "418.81.07", str(BRANCHES[-1].number), "the container toolkit needs it"),
    "toolkit": Part("Container toolkit", "1.14", "1.20", "an older `nvidia-ctk` cannot make the device files at boot"),
    "containerd": Part("containerd", "1.6", "2.3", "an older one lacks the CRI v1 API", older_works=True),
    "crio": Part("CRI-O", "1.24", "1.36", "an older one's handlers have no monitor of their own"),
    "device_plugin": Part("Device plugin", "0.9", "0.20", "an older one ignores our settings", older_works=True),
}
JIT_CDI_SINCE = "1.18"
HOST_LDCONFIG_SINCE = "1.17.3"
# Ways for a container's image to reach the host, each with the first toolkit release that closes it.
TOOLKIT_ESCAPES = {
    "CVE-2024-0132": "1.16.2",
    "CVE-2024-0133": "1.16.2",
    "CVE-2024-0134": "1.17.0",
    "CVE-2024-0135": "1.17.3",
    "CVE-2024-0136": "1.17.3",
    "CVE-2024-0137": "1.17.3",
    "CVE-2025-23359": "1.17.4",
    "CVE-2025-23266": "1.17.8",
    "CVE-2025-23267": "1.17.8",
    "CVE-2026-24260": "1.19.1",
}
ESCAPES_CLOSED_IN = max(TOOLKIT_ESCAPES.values(), key=versions.order)


def branch_number(version: str) -> int:
    return versions.numbers(version)[0]


def generation(device_id: int) -> Generation:
    known = (row for row in GENERATIONS if any(first <= device_id <= last for first, last in row.ids))
    return next(known, UNKNOWN_GENERATION)


def branch(version: str) -> Branch:
    """Its row, or for a branch that has none, the one before."""
    return [BRANCHES[0], *(row for row in BRANCHES if row.number <= branch_number(version))][-1]


def is_newer_than_known(part: str, version: str) -> bool:
    newest = versions.numbers(PARTS[part].newest)
    return versions.numbers(version)[: len(newest)] > newest


def escapes(toolkit: str) -> list[str]:
    return [name for name, fixed in TOOLKIT_ESCAPES.items() if versions.order(toolkit) < versions.order(fixed)]


def require_mode(mode: str | None, toolkit: str) -> None:
    if mode == "jit-cdi" and versions.numbers(toolkit) < versions.numbers(JIT_CDI_SINCE):
        raise GpuNodeError(
            f"The toolkit's mode is jit-cdi, which needs toolkit {JIT_CDI_SINCE} or later, so no GPU container would "
            f"start with {toolkit}. Ask for a newer toolkit in container_toolkit_version, or first run "
            "gpunode.stack.bootstrap with container_toolkit_mode=legacy."
        )


def review(found: Mapping[str, str]) -> list[str]:
    """Takes versions by part. Refuses one that cannot work, and returns warnings for others outside the table."""
    warnings = []
    for name, version in found.items():
        part = PARTS[name]
        if versions.numbers(version) < versions.numbers(part.oldest):
            problem = (
                f"{part.title} {version} is too old: {part.why_oldest}. Use {part.oldest} or "
                f"later.{versions.how_to_choose(name)}"
            )
            if not part.older_works:
                raise GpuNodeError(problem)
            warnings.append(problem)
        elif is_newer_than_known(name, version):
            warnings.append(
                f"{part.title} {version} is newer than this release of gpunode.stack knows ({part.newest}), so it was "
                "not checked against the other parts. gpunode.stack.validate will tell."
            )
    return warnings


# The first release that takes CDI devices from the kubelet, and the first that reads a spec with additionalGids.
CDI_RUNTIMES = {"containerd": ("1.7.2", "1.7.16"), "crio": ("1.28", "1.30")}


def review_given(given: Mapping[str, object]) -> list[str]:
    """For versions as people type them and programs print them. A part that has none is left out."""
    return review({part: version for part, text in given.items() if (version := _version(part, text))})


def _version(part: str, given: object) -> str | None:
    # Programs report versions such as v1.6.20~ds1 and 1.7.27-k3s1.
    release = re.match(r"v?([0-9]+(?:\.[0-9]+)+)", given) if isinstance(given, str) else None
    return release[1] if release else versions.wanted(given, part, "a release (1.20.0)")
