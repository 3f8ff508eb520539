"""What the operator asks a node to become. The options are those of the modules that bootstrap calls."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from ..._base.errors import GpuNodeError
from ..._components.driver import packages
from ..._components.modules import module_options
from ..._components.toolkit import toolkit
from ..._gpu import mig_declaration
from ..._packages import downgrade

Request = Mapping[str, Any]

NEWEST = "newest"
_DRIVER = {**packages.OPTIONS, "managed": {"type": "bool", "default": True}}
# An upgrade does not set the mode. It refuses a toolkit that lacks it.
_TOOLKIT = {**toolkit.OPTIONS, "mode": {"type": "str", "default": "auto"}}
OPTIONS: dict[str, Any] = {
    "driver": {"type": "dict", "options": _DRIVER, "apply_defaults": True},
    "toolkit": {"type": "dict", "options": _TOOLKIT, "apply_defaults": True},
    "kernel": {"type": "str"},
    "module_options": {"type": "dict"},
    "peermem": {"type": "bool"},
    "mig_layout": mig_declaration.OPTIONS["layout"],
    "gpu_access": {"type": "dict"},
    **downgrade.OPTIONS,
    "always_reboot": {"type": "bool", "default": False},
    "rollback": {"type": "bool", "default": True},
    "prebuild": {"type": "bool", "default": True},
    "stop_services": {"type": "list", "elements": "str", "default": []},
}


def check(request: Request) -> None:
    if request["kernel"] and not re.fullmatch(rf"{NEWEST}|[0-9]+\.[0-9]+\.[0-9][\w.+~-]*", request["kernel"], re.ASCII):
        raise GpuNodeError(
            f"The kernel is {request['kernel']!r}, which is no release. Give gpunode_kernel as `uname -r` prints it, "
            f"or {NEWEST} for the newest one that is installed."
        )
    check_services(request["stop_services"])
    options(request)
    layout(request)


def check_services(units: list[str]) -> None:
    for unit in units:
        if not re.fullmatch(r"\w[\w@:.\\-]*", unit, re.ASCII):
            raise GpuNodeError(
                f"{unit!r} is among the services to stop, and is no unit's name. Give one per entry of "
                "gpunode_stop_services."
            )


def options(request: Request) -> module_options.Options | None:
    return None if request["module_options"] is None else module_options.parse(request["module_options"])


def layout(request: Request) -> mig_declaration.Layout | None:
    """None leaves MIG alone, and an empty one turns it off."""
    entries = request["mig_layout"]
    return None if entries is None else mig_declaration.parse(entries) if entries else ()


def storable(request: Request) -> dict[str, Any]:
    """Without the repositories: a proxy's URL can hold a password."""
    parts = {part: {**request[part], "repository": None} for part in ("driver", "toolkit")}
    return {**{name: request[name] for name in OPTIONS}, **parts}


def completed(stored: Request, options: Mapping[str, Any] = OPTIONS) -> dict[str, Any]:
    """An earlier release stored its requests without the options that came later. Those get their defaults."""
    whole = {name: option.get("default") for name, option in options.items()} | dict(stored)
    parts = (name for name, option in options.items() if option.get("apply_defaults"))
    return whole | {name: completed(whole[name] or {}, options[name]["options"]) for name in parts}


def target(request: Request) -> dict[str, Any]:
    """The same for two requests that lead to the same node, however they get there."""
    driver = {name: str(request["driver"][name] or "") for name in ("cuda", "flavour", "source", "build")}
    versions = {part: str(request[part]["version"] or "").strip() for part in ("driver", "toolkit")}
    rest = {name: request[name] for name in ("kernel", "module_options", "peermem", "mig_layout")}
    asked = {name: value for name, value in {**versions, **driver, **rest}.items() if value and value != "auto"}
    return {**asked, **({"mig_layout": []} if request["mig_layout"] == [] else {})}
