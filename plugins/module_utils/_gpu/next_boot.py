"""Whether the GPUs will work after the next boot."""

from __future__ import annotations

from dataclasses import dataclass

from .._host import kernels, secure_boot
from . import obstacles, signing_keys, state


@dataclass(frozen=True)
class Kernel:
    release: str
    has_headers: bool
    module: state.Module | None
    rejection: str  # why Secure Boot would refuse the module
    obstacle: obstacles.Obstacle | None = None


@dataclass(frozen=True)
class Problem:
    evidence: str
    cause: str
    fix: str

    def __str__(self) -> str:
        return f"{self.cause}: {self.evidence}. {self.fix}"


def observe() -> list[Kernel]:
    found = []
    for release in kernels.upcoming():
        file = state.module_file(release)
        rejection = distrust(file) if file and secure_boot.is_enabled() else ""
        obstacle = next((each for each in obstacles.find(release) if each.is_fatal), None)
        found.append(Kernel(release, kernels.has_headers(release), file.module if file else None, rejection, obstacle))
    return found


def distrust(file: state.ModuleFile) -> str:
    """What to do about a signature that Secure Boot is known not to accept."""
    pair = signing_keys.dkms_pair()
    if file.signer is None:
        return (
            "It is not signed. Give nvidia_driver_signing_key and nvidia_driver_signing_certificate, and run "
            "gpunode.stack.bootstrap."
        )
    ours = pair.certificate.exists() and secure_boot.read_certificate(pair.certificate).serial == file.signer
    return signing_keys.rejection(pair) if ours else ""


def problem(kernel: Kernel, libraries: str | None) -> Problem | None:
    """`libraries` is the version of the installed ones."""
    build = "Before you reboot, run gpunode.stack.bootstrap, which installs what is missing and builds the module."
    if kernel.obstacle:
        evidence = f"{kernel.obstacle.evidence}, so {kernel.obstacle.harm}"
        return Problem(evidence, "the next boot will not give the driver the GPUs", kernel.obstacle.fix)
    if kernel.module is None:
        headers = "" if kernel.has_headers else ", and no headers to build one with"
        evidence = f"kernel {kernel.release} has no nvidia module{headers}"
        return Problem(evidence, "the kernel that boots next has no driver", build)
    if libraries and kernel.module.version != libraries:
        evidence = f"kernel {kernel.release} has module {kernel.module.version}, and the libraries are {libraries}"
        return Problem(evidence, "the kernel that boots next has another driver version", build)
    if kernel.rejection:
        evidence = f"the module for kernel {kernel.release} has no trusted signature"
        return Problem(evidence, "Secure Boot will reject the driver at the next boot", kernel.rejection)
    return None


def first_problem(upcoming: list[Kernel], libraries: dict[str, str]) -> Problem | None:
    version = libraries.get(state.LIBRARIES[0])
    return next(filter(None, (problem(kernel, version) for kernel in upcoming)), None)
