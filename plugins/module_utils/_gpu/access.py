"""How a pod comes by its GPUs on this node: what the toolkit believes, and how the device plugin tells it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from .._base import limits
from .._base.files import read_text
from .._formats import toml_scan
from .._host import processes
from .._host.processes import Process
from . import gpu_users

TOOLKIT_CONFIG = Path("/etc/nvidia-container-runtime/config.toml")
# The plugin's pod reads its strategy from here as it starts, so that the nodes of one DaemonSet can differ.
STRATEGY_FILE = Path("/etc/gpunode/device-list-strategy")
MARKER = "GPUNODE_STRATEGY_FILE"  # in the environment of a plugin that does
HIDDEN = "GPUNODE_HIDDEN_GPUS"  # likewise: the addresses of the cards that its pod keeps from it
STRATEGY = "DEVICE_LIST_STRATEGY"
ENVVAR_KEY = ("accept-nvidia-visible-devices-envvar-when-unprivileged",)
MOUNTS_KEY = ("accept-nvidia-visible-devices-as-volume-mounts",)
ANNOTATIONS_KEY = ("nvidia-container-runtime", "modes", "cdi", "annotation-prefixes")
PLUGIN_SPECS = Path("/var/run/cdi/k8s.device-plugin.nvidia.com-*")
DRA_DRIVER = "gpu.nvidia.com"
# These two are in the kubelet's root directory. The first outlasts the DRA plugin.
DRA_DIRECTORY, DRA_SOCKET = f"plugins/{DRA_DRIVER}", f"plugins_registry/{DRA_DRIVER}-reg.sock"
CHECKPOINT = gpu_users.PLUGIN_SOCKETS / "kubelet_internal_checkpoint"
_CAP_SYS_ADMIN = 1 << 21


class Mode(Enum):
    CDI = "cdi"
    MOUNTS = "mounts"
    OPEN = "open"


@dataclass(frozen=True)
class Access:
    """The defaults are the toolkit's."""

    trusts_variable: bool = True
    trusts_mounts: bool = False
    trusts_annotations: bool = True
    strategy: str = ""  # as STRATEGY_FILE has it

    @property
    def mode(self) -> Mode:
        return Mode.OPEN if self.trusts_variable else Mode.MOUNTS if self.trusts_mounts else Mode.CDI

    def serves(self, strategy: str) -> bool:
        """Whether a pod gets the GPU that a plugin with this strategy allocates to it."""
        needs = {Mode.CDI: True, Mode.MOUNTS: self.trusts_mounts, Mode.OPEN: self.trusts_variable}
        return uses_cdi(strategy) or needs[mode_of(strategy)]


def uses_cdi(strategy: str) -> bool:
    return any(part.startswith("cdi-") for part in strategy.split(","))


def mode_of(strategy: str) -> Mode:
    """The strictest under which all of it works. With volume-mounts, the plugin overwrites what envvar has set."""
    parts = strategy.split(",")
    return Mode.MOUNTS if "volume-mounts" in parts else Mode.OPEN if "envvar" in parts else Mode.CDI


def observe() -> Access:
    return parse(read_text(TOOLKIT_CONFIG, limits.CONFIG), read_text(STRATEGY_FILE))


def parse(config: str, strategy: str) -> Access:
    return Access(
        trusts_variable=toml_scan.spelt_at(config, *ENVVAR_KEY) != ["false"],
        trusts_mounts=toml_scan.spelt_at(config, *MOUNTS_KEY) == ["true"],
        trusts_annotations=toml_scan.spelt_at(config, *ANNOTATIONS_KEY) != ["["],  # an empty list
        strategy=strategy.strip(),
    )


@dataclass(frozen=True)
class RunningPlugin:
    strategy: str  # empty where a config file may give it
    follows_node: bool


def plugins() -> list[Process]:
    return [process for process in _processes() if gpu_users.is_device_plugin(process) and process.environment()]


def running_plugin() -> RunningPlugin | None:
    for process in plugins():
        if environment := process.environment():
            return plugin_from(process.arguments(), environment)
    return None


def plugin_from(arguments: list[str], environment: dict[str, str]) -> RunningPlugin:
    has_config = processes.flag_value(arguments, "--config-file") or environment.get("CONFIG_FILE")
    is_ours = MARKER in environment
    given = processes.flag_value(arguments, "--device-list-strategy") or environment.get(STRATEGY)
    return RunningPlugin(given or ("" if has_config and not is_ours else "envvar"), is_ours)


def dependents() -> list[Process]:
    """One process of each container that would start again without its GPUs after a change of mode."""
    return [process for process in gpu_users.confined_containers() if not _is_trusted(process)] if _processes() else []


def _is_trusted(process: Process) -> bool:
    """The toolkit calls a container privileged if its bounding set has CAP_SYS_ADMIN."""
    bounding = re.search(r"(?m)^CapBnd:\s*(\w+)", read_text(process.directory / "status"))
    return not bounding or bool(int(bounding[1], 16) & _CAP_SYS_ADMIN)


def _processes() -> list[Process]:
    return list(processes.running()) if Process(1, "init").shares_our_root() else []  # a chroot sees the builder's
