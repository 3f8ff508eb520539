"""The steps around the package transaction that leave each kernel in use with the right module."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ..._base.errors import GpuNodeError
from ..._base.plan import Step
from ..._gpu import obstacles, state
from ..._gpu.state import Module
from ..._host import initramfs, kernels
from ..._packages import space
from ..._packages.held_set import Outcome
from . import dkms

_BUILD_SPACE = 512 * space.MIB
_MODULE_SPACE = 128 * space.MIB


def with_dkms(
    params: Mapping[str, Any], outcome: Outcome, module: Module, releases: Sequence[str], lacking: Sequence[str]
) -> list[Step]:
    if lacking:
        build = space.Need(dkms.TREE, _BUILD_SPACE + len(lacking) * _MODULE_SPACE, "the build")
        space.require([*outcome.needs, build, space.Need(kernels.MODULES, len(lacking) * _MODULE_SPACE, "modules")])
    _require_room_to_boot(outcome)

    def build_all() -> None:
        # Asked again: headers can bring a new kernel, and package scripts can drop a build.
        for release in sorted({*releases, *kernels.in_use()}):
            dkms.ensure_built(release, module, params["timeout"])

    steps = [replace(step, apply=partial(_with_build_errors, step, module.version)) for step in outcome.steps]
    steps += [Step(f"build the module for kernel {release}", build_all) for release in lacking]
    if outcome.installs and not lacking:
        steps.append(Step("check that each kernel in use still has the module", build_all))
    return dkms.signed(steps, params, releases, builds=bool(lacking))


def with_precompiled(outcome: Outcome, module: Module, releases: Sequence[str], lacking: Sequence[str]) -> list[Step]:
    _require_room_to_boot(outcome)
    check = partial(_require_module, module, releases)
    if outcome.installs:
        return [*outcome.steps, Step("check that each kernel in use has the module", check)]
    if lacking:
        check()
    return outcome.steps


def _require_module(module: Module, releases: Sequence[str]) -> None:
    for release in sorted({*releases, *kernels.in_use()}):
        found = state.on_disk(release)
        if found != module:
            obstacles.review([release])  # an alias hides the module, and a stray copy outranks it
            raise GpuNodeError(
                f"The precompiled packages of driver {module} are installed, but kernel {release} has "
                f"{found or 'no module'}, so the GPUs cannot work under it. Reinstall that kernel's module package, "
                "or choose another nvidia_driver_version, or set nvidia_driver_build to dkms."
            )


def _require_room_to_boot(outcome: Outcome) -> None:
    """Package scripts make each initramfs anew, beside the old one."""
    images = [image for image in map(initramfs.find, kernels.installed()) if image] if outcome.installs else []
    for image in images:
        image.refuse_without_room()


def _with_build_errors(step: Step, version: str) -> None:
    with dkms.explained(version):
        step.apply()
