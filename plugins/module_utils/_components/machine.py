"""What the host checks look at. Each part is read when first needed, so a skipped check touches nothing.

What the boot gate does not need on a healthy node is also imported only then.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from .._base import limits
from .._base.errors import GpuNodeError
from .._base.files import read_text
from .._formats import toml_scan
from .._gpu import access, counters, cuda, devices, exposure, fabric, mig_declaration, mig_state, pci, smi, state
from .._gpu.smi_report import Gpu
from .._host import boot_unit, commands, kernel_log, kernels, systemd
from .._host.processes import Process
from .._kubelet import kubelet, pod_resources

if TYPE_CHECKING:
    from .._gpu import cdi_files, infiniband, next_boot, nvlink
    from .._gpu.obstacles import Obstacle
    from .._runtimes import cri

T = TypeVar("T")


@dataclass(frozen=True)
class Expected:
    gpu_count: int | None = None
    runtime: str = "containerd"
    runtime_handler: str = "nvidia"  # empty where CDI alone gives pods their GPUs
    persistenced: bool = False
    device_plugin: bool = True
    dra: bool = False  # NVIDIA's DRA plugin is to be there in the device plugin's place
    timeout: float = 0  # how long the fabric, MIG and the device plugin may each take
    fail_on_broken_pods: bool = False
    keeps_counters: bool = False  # for later looks to see their growth


class Machine:
    def __init__(self, expected: Expected) -> None:
        self.expected = expected
        self.kernel = kernels.running()
        self.offered: dict[str, list[str]] = {}  # what the kubelet last said
        self.has_dra = False  # whether the DRA plugin answered then
        self._hang: commands.CommandTimeoutError | None = None

    @cached_property
    def bus(self) -> pci.Bus:
        return pci.scan()

    @cached_property
    def modules(self) -> frozenset[str]:
        return state.loaded_modules()

    @cached_property
    def loaded(self) -> state.Module | None:
        return state.loaded()

    @cached_property
    def on_disk(self) -> state.Module | None:
        return state.on_disk(self.kernel)

    @cached_property
    def kernel_log(self) -> list[str]:
        return kernel_log.messages()

    @property
    def kernel_log_if_any(self) -> list[str]:
        """For a check that it only adds evidence to."""
        try:
            return self.kernel_log
        except GpuNodeError:
            return []

    @cached_property
    def refusal(self) -> next_boot.Problem | None:
        from .._gpu import next_boot, refusal
        from .._host import secure_boot

        enforced = secure_boot.is_enabled()
        file = state.module_file(self.kernel) if enforced and not self.loaded else None
        distrust = next_boot.distrust(file) if file else ""
        return refusal.explain(self.kernel_log_if_any, enforces_signatures=enforced, distrust=distrust)

    @cached_property
    def obstacles(self) -> list[Obstacle]:
        from .._gpu import obstacles

        return [each for each in obstacles.find(self.kernel) if each.is_fatal]

    @cached_property
    def upcoming_kernels(self) -> list[next_boot.Kernel]:
        from .._gpu import next_boot

        return next_boot.observe()

    @cached_property
    def libraries(self) -> dict[str, str]:
        return state.libraries()

    @cached_property
    def media_libraries(self) -> dict[str, str]:
        from .._gpu import media

        return media.files()

    @cached_property
    def is_driver_managed(self) -> bool:
        from .._packages import ownership

        return ownership.path("driver").exists()

    @cached_property
    def specs_for_pods(self) -> list[cdi_files.Spec]:
        """None where the toolkit looks at the driver anew for each container."""
        from .._gpu import cdi_files

        if "cdi" in self.gpu_access.strategy:
            return cdi_files.find(f"{cdi_files.PLUGIN_VENDOR}/gpu")
        return cdi_files.find()[-1:] if self.relies_on_cdi else []

    @cached_property
    def working_gpus(self) -> list[Gpu]:
        return self._ask_smi(smi.gpus)

    @property
    def has_heard_the_driver(self) -> bool:
        """If not, asking it could hang, or load it."""
        return bool(vars(self).get("working_gpus")) and not self._hang

    def look_again(self) -> list[Gpu]:
        self.working_gpus = self._ask_smi(smi.gpus)
        return self.working_gpus

    @cached_property
    def uuids(self) -> list[str]:
        return self._ask_smi(smi.uuids)

    @cached_property
    def nvlinks(self) -> list[nvlink.Links]:
        from .._gpu import nvlink

        return self._ask_smi(nvlink.observe)

    @cached_property
    def corrupt_inforoms(self) -> list[str]:
        return self._ask_smi(smi.corrupt_inforoms)

    @cached_property
    def infiniband_ports(self) -> list[infiniband.Port]:
        from .._gpu import infiniband

        return infiniband.ports()

    @cached_property
    def is_peermem_asked_for(self) -> bool:
        from .._gpu import infiniband

        return infiniband.is_peermem_asked_for()

    @property
    def uptime(self) -> float:
        return time.monotonic()

    def past(self, topic: str, now: Mapping[str, int]) -> counters.Past:
        return counters.past(topic, now, keep=self.expected.keeps_counters)

    def partitioning(self, gpu: Gpu) -> mig_state.Partitioning:
        return self._ask_smi(lambda: mig_state.observe(gpu))

    def _ask_smi(self, question: Callable[[], T]) -> T:
        """Once nvidia-smi has hung, each further call would cost a minute and leave a process that cannot be ended."""
        if self._hang:
            raise self._hang
        try:
            return question()
        except commands.CommandTimeoutError as hang:
            self._hang = hang
            raise

    @cached_property
    def mig_layout(self) -> mig_declaration.Layout:
        return mig_declaration.read()

    @cached_property
    def needs_fabric_manager(self) -> bool:
        return fabric.is_needed()

    def fabric_manager(self) -> fabric.Manager:
        return fabric.observe()

    @cached_property
    def devices(self) -> devices.Devices:
        return devices.observe()

    @cached_property
    def cuda(self) -> cuda.Outcome:
        return cuda.initialise()

    @property
    def device_uuids(self) -> list[str]:
        """Of the GPUs, and of their MIG devices."""
        gpus = self.working_gpus
        has_more = self.bus.drives_an_ignored_card or any(gpu.mig for gpu in gpus)
        return self.uuids if has_more else [gpu.uuid for gpu in gpus]

    @cached_property
    def relies_on_cdi(self) -> bool:
        """Otherwise the toolkit looks at the driver anew for each container."""
        mode = toml_scan.strings_at(read_text(access.TOOLKIT_CONFIG, limits.CONFIG), "nvidia-container-runtime", "mode")
        return mode == ["cdi"] or not self.expected.runtime_handler

    @cached_property
    def toolkit_version(self) -> str:
        return commands.version_of("nvidia-ctk")

    @cached_property
    def runtime_version(self) -> str:
        return commands.version_of(self.expected.runtime)

    @cached_property
    def gpu_access(self) -> access.Access:
        return access.observe()

    @cached_property
    def running_plugin(self) -> access.RunningPlugin | None:
        return access.running_plugin()

    @cached_property
    def has_plugin_spec(self) -> bool:
        return any(access.PLUGIN_SPECS.parent.glob(access.PLUGIN_SPECS.name))

    @cached_property
    def kubelet(self) -> kubelet.Kubelet:
        return kubelet.observe()

    @cached_property
    def runtime(self) -> cri.LiveConfig:
        from .._runtimes import cri, daemon

        if self.expected.runtime == "crio":
            from .._runtimes import crio_api

            return crio_api.live_settings(self.kubelet.runtime_socket or crio_api.DEFAULT_SOCKET).as_live()
        running = daemon.for_kubernetes()  # k3s has its kubelet inside, and a socket of its own
        return cri.live_config(self.kubelet.runtime_socket or (running and running.socket) or cri.DEFAULT_SOCKET)

    @cached_property
    def lost_containers(self) -> list[Process]:
        return exposure.lost()

    @cached_property
    def exposed_containers(self) -> list[Process]:
        return exposure.exposed()

    def is_active(self, unit: str) -> bool:
        return systemd.is_active(unit)

    def is_starting(self, unit: str) -> bool:
        return boot_unit.is_starting(unit)

    def can_run(self, program: str) -> bool:
        return commands.find(program) is not None

    def offered_gpus(self) -> dict[str, list[str]]:
        from .._kubelet import dra_plugin

        root = Path(kubelet.observe().root_dir)
        self.offered, self.has_dra = pod_resources.allocatable_devices(root), dra_plugin.answers(root)
        return self.offered
