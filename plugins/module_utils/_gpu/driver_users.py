"""The driver's modules and daemons, and what else keeps it from being unloaded."""

from __future__ import annotations

from collections.abc import Sequence

from .._base.files import read_text
from . import gpu_users, state

REQUIRED = ("nvidia", "nvidia_uvm")
RIVALS = ("nouveau", "nova_drm", "nova_core")  # in unloading order

DRM = "nvidia_drm"
PEERMEM = "nvidia_peermem"
PERSISTENCED = "nvidia-persistenced.service"
# The driver's own daemons, in the order in which we stop them. Partitioning goes on beside these.
SERVICES = ("nvidia-fabricmanager.service", PERSISTENCED)
_OPENED_AS_DEVICES = ("nvidia_uvm", "nvidia_modeset")


def users(daemons: Sequence[str]) -> list[str]:
    """The processes that have a GPU open. The daemons do not count, since we stop them."""
    return [gpu_users.describe(process) for process in gpu_users.holders() if not gpu_users.is_of(process, daemons)]


def holders(daemons: Sequence[str]) -> tuple[str, ...]:
    """What keeps the driver from being unloaded."""
    return (*users(daemons), *module_users())


def module_users() -> list[str]:
    return list(map(user_of, modules_in_use()))


def modules_in_use() -> list[str]:
    # A console or a display server uses nvidia_drm without opening /dev/nvidia*.
    return [name for name in unloading_order("nvidia")[:-1] if name not in _OPENED_AS_DEVICES and state.is_in_use(name)]


def user_of(module: str) -> str:
    return f"a user of the {module} module"


def unloading_order(name: str) -> list[str]:
    """The module, after all that depend on it."""
    return [*dict.fromkeys(found for other in state.dependents(name) for found in unloading_order(other)), name]


def is_held_by_drm() -> bool:
    """With modeset on, nvidia_drm keeps every GPU open with no process to show for it, so none can be reset."""
    return read_text(state.SYS_MODULES / DRM / "parameters/modeset").strip() == "Y"


def to_unload_for_reset() -> list[str]:
    """Nothing while a console or a program uses nvidia_drm: it would not go."""
    modules = unloading_order(DRM) if is_held_by_drm() else []
    return [] if any(map(state.is_in_use, modules)) else modules


def drm_obstacle() -> str:
    if not is_held_by_drm():
        return ""
    return (
        f" {DRM} uses every GPU, and a console or a program keeps it loaded. On a node with no display, give {DRM} "
        "`modeset: 0` in nvidia_driver_module_options."
    )
