"""Versions as people type them and as packages carry them."""

from __future__ import annotations

import re

from .errors import GpuNodeError

VARIABLES = {
    "driver": "nvidia_driver_version",
    "toolkit": "container_toolkit_version",
    "kernel": "gpunode_kernel",
    "device_plugin": "k8s_gpu_stack_device_plugin_image",
}


def how_to_choose(part: str) -> str:
    """The sentence that ends a refusal over a part's version, or nothing where no variable chooses that."""
    return f" {VARIABLES[part]} chooses the version." if part in VARIABLES else ""


def wanted(value: object, option: str, examples: str) -> str | None:
    """A user's version as text, or None where they left it open."""
    if value is None or (isinstance(value, str) and not value.strip()):
        return None
    if isinstance(value, float):
        raise GpuNodeError(
            f"{option} arrived as the number {value!r}. YAML reads an unquoted version with one dot as a number and "
            f"drops zeros at its end, so {value!r} and {value!r}0 cannot be told apart. "
            f'Put the version in quotes, as in "{value!r}0".'
        )
    text = str(value).strip()
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)*(-[0-9][0-9A-Za-z.+~]*)?", text):
        raise GpuNodeError(f"{option} is {value!r}, which is not a version. Give {examples}, or leave it unset.")
    return text


def upstream(package_version: str) -> str:
    """`580.95.05` from `3:580.95.05-1`."""
    return package_version.split(":", 1)[-1].split("-", 1)[0]


def numbers(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"[0-9]+", version.split(":", 1)[-1]))


def order(version: str) -> tuple[tuple[int, ...], bool, tuple[int, ...]]:
    """Sorts upstream releases, oldest first. `1.19.1~rc.1` comes before `1.19.1`."""
    release, _, candidate = upstream(version).partition("~")
    return numbers(release), not candidate, numbers(candidate)


def matches(package_version: str, request: str | None) -> bool:
    """Whether a version is the one asked for, or lies in the branch asked for."""
    if request is None:
        return True
    if "-" in request:
        return package_version.split(":", 1)[-1] == request
    prefix = numbers(request)
    return numbers(upstream(package_version))[: len(prefix)] == prefix
