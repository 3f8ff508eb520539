"""What a task asks of containerd_runtime or crio_runtime."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ....module_utils._base.errors import GpuNodeError
from ..._toml.action import SHARED_OPTIONS, absolute

HANDLER_OPTIONS: dict[str, Any] = {
    "path": {"type": "str"},
    "name": {"type": "str", "default": "nvidia"},
    "binary": {"type": "str", "default": "/usr/bin/nvidia-container-runtime"},
    "default": {"type": "bool"},
    "restart": {"type": "bool", "default": True},
    "timeout": {"type": "int", "default": 120},
    **SHARED_OPTIONS,
}
_TITLES = {"containerd": "containerd", "crio": "CRI-O"}
_RESERVED = {"containerd": ("runc", "default", "untrusted"), "crio": ("runc", "crun")}


@dataclass(frozen=True)
class Wanted:
    kind: str
    name: str
    binary: str
    default: bool | None
    enable_cdi: bool | None
    path: str | None
    present: bool
    restart: bool
    timeout: int
    state_dir: str
    check_mode: bool

    @property
    def runtime(self) -> str:
        return _TITLES[self.kind]

    def question(self) -> dict[str, Any]:
        """The arguments of the node's `observe`."""
        names = ("path", "name", "binary", "state_dir", "timeout")
        return {"may_restart": self.restart, **{name: getattr(self, name) for name in names}}


def parse(kind: str, params: Mapping[str, Any], *, check_mode: bool) -> Wanted:
    name, runtime = str(params["name"]), _TITLES[kind]
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", name):
        raise GpuNodeError(
            f"container_toolkit_runtime_name is {name!r}, which no RuntimeClass could refer to. Use lower-case "
            "letters, digits and inner hyphens."
        )
    if name in _RESERVED[kind]:
        raise GpuNodeError(
            f"container_toolkit_runtime_name is {name!r}, which {runtime} has its own use for. Choose another, and "
            "set container_toolkit_runtime_default to true if every pod should get the NVIDIA runtime."
        )
    if params["timeout"] < 1:
        raise GpuNodeError(f"timeout is {params['timeout']}, which leaves {runtime} no time. Give 1 second or more.")
    return Wanted(
        kind=kind,
        name=name,
        binary=absolute(params, "binary"),
        default=params.get("default"),
        enable_cdi=params.get("enable_cdi"),
        path=absolute(params, "path") if params.get("path") else None,
        present=params["state"] == "present",
        restart=params["restart"],
        timeout=params["timeout"],
        state_dir=absolute(params, "state_dir"),
        check_mode=check_mode,
    )
