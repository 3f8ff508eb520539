"""What the gate and the watch were asked to do."""

from __future__ import annotations

import contextlib
import ipaddress
import re
import sys
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from .._base import records
from .._base.errors import GpuNodeError
from .._base.files import STATE_DIRECTORY, read_text

PATH = Path("/etc/gpunode/agent.json")
POLICIES = ("quarantine", "block_kubelet", "warn")
_SHORTEST, _LONGEST = 10, 86400


@dataclass(frozen=True)
class Settings:
    gate: bool = True
    gate_policy: str = "quarantine"
    gate_timeout: int = 300
    survive_reset: bool = False
    survive_reset_timeout: int = 120
    clear_rejected_pods: bool = True
    fail_on_broken_pods: bool = True
    watch: bool = True
    watch_interval: int = 300
    contain: bool = True
    metrics_file: str = str(STATE_DIRECTORY / "metrics/gpunode.prom")
    gpu_metrics: bool = True
    metrics_listen: str = "127.0.0.1:19400"  # not dcgm-exporter's 9400, which a real one may need
    dcgm: bool = False

    def __post_init__(self) -> None:
        for field in fields(self):
            value, kind = getattr(self, field.name), type(field.default)
            if type(value) is not kind:
                raise GpuNodeError(f"{field.name} is {value!r}, which is no {kind.__name__}.")
            if type(value) is int and not _SHORTEST <= value <= _LONGEST:
                raise GpuNodeError(
                    f"k8s_gpu_stack_{field.name} is {value}, and the checks cannot work in that time. Give "
                    f"{_SHORTEST} to {_LONGEST} seconds."
                )
        if self.gate_policy not in POLICIES:
            raise GpuNodeError(f"k8s_gpu_stack_gate_policy is {self.gate_policy!r}. Give one of {', '.join(POLICIES)}.")
        if self.metrics_file and not (self.metrics_file.startswith("/") and self.metrics_file.endswith(".prom")):
            raise GpuNodeError(
                f"k8s_gpu_stack_metrics_file is {self.metrics_file!r}, which node_exporter would not find. Give an "
                "absolute path that ends in .prom, or nothing for no metrics."
            )
        if self.metrics_listen and not self.metrics_address:
            raise GpuNodeError(
                f"k8s_gpu_stack_metrics_listen is {self.metrics_listen!r}, where nothing can listen. Give an IP "
                "address and a port, as in 192.0.2.7:19400 or [::1]:19400, or :19400 for every address, or nothing "
                "for no port."
            )

    @property
    def metrics(self) -> Path | None:
        return Path(self.metrics_file) if self.watch and self.metrics_file else None

    @property
    def gpu_metrics_file(self) -> Path | None:
        ours = self.metrics
        return ours.with_name(f"{ours.stem}-gpus.prom") if ours and self.gpu_metrics else None

    def drop_gpu_metrics(self) -> None:
        """node_exporter would serve old values as new."""
        if self.gpu_metrics_file:
            with contextlib.suppress(OSError):
                self.gpu_metrics_file.unlink()

    @property
    def metrics_address(self) -> tuple[str, int] | None:
        found = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([0-9.]*)):([0-9]{1,5})", self.metrics_listen)
        if not (found and 0 < int(found[3]) < 1 << 16):
            return None
        host = found[1] or found[2]
        with contextlib.suppress(ValueError):
            return host and str(ipaddress.ip_address(host)), int(found[3])
        return None

    @property
    def publishes(self) -> bool:
        return self.gate or self.watch

    def as_text(self) -> str:
        return records.as_text(asdict(self))


def read() -> Settings:
    """A damaged file must not leave a boot without its gate, so the defaults stand in for it."""
    try:
        return parse(read_text(PATH))
    except GpuNodeError as error:
        print(f"{error} The defaults apply until gpunode.stack.bootstrap writes it again.", file=sys.stderr, flush=True)
        return Settings()


def parse(text: str) -> Settings:
    if not text:
        raise GpuNodeError(f"{PATH} is missing or empty.")
    return records.parse(text, _build, PATH, so="it cannot be used", remedy="Mend it.")


def _build(stored: records.Fields) -> Settings:
    try:
        return Settings(**{field.name: stored[field.name] for field in fields(Settings) if field.name in stored})
    except GpuNodeError as error:
        raise GpuNodeError(f"{PATH} cannot be used: {error}") from None
