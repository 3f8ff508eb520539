"""A unit of ours that remakes what does not outlive a boot or a driver reload."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .._base import waiting
from .._base.errors import GpuNodeError
from .._base.files import HEADER, read_verbatim
from .._base.plan import Step, remove_file, write_file
from . import commands, systemd

UNITS = Path("/etc/systemd/system")
WANTED = UNITS / "multi-user.target.wants"
WORKLOADS = "containerd.service crio.service kubelet.service"
EMBEDDED_KUBELETS = "k3s.service k3s-agent.service rke2-server.service rke2-agent.service"


@dataclass(frozen=True)
class Installed:
    files: Mapping[Path, str]
    enabled: bool


@dataclass(frozen=True)
class BootUnit:
    stem: str
    description: str
    after: str
    service: str  # the rest of the [Service] section
    before: str = WORKLOADS
    timeout: int = 180
    # udev starts units in this order, and systemd can only order those that it has been asked to start.
    rule_number: int = 71
    started_first: tuple[str, ...] = ()  # units in `after` whose own rules come later than this one's
    kind: str = "oneshot"

    @property
    def name(self) -> str:
        return f"{self.stem}.service"

    @property
    def _link(self) -> Path:
        return WANTED / self.name

    @property
    def is_enabled(self) -> bool:
        return self._link.is_symlink()

    def files(self) -> dict[Path, str]:
        unit = (
            f"[Unit]\nDescription={self.description}\nConditionPathExists=/sys/module/nvidia_uvm\n"
            f"After={self.after}\nBefore={self.before}\n\n"
            f"[Service]\nType={self.kind}\nTimeoutStartSec={self.timeout}\n{self.service}\n"
            "[Install]\nWantedBy=multi-user.target\n"
        )
        starts = ", ".join(
            f'RUN+="/bin/systemctl --no-block start {name}"' for name in (*self.started_first, self.name)
        )
        rule = f'ACTION=="add", SUBSYSTEM=="module", KERNEL=="nvidia_uvm", {starts}\n'
        rules = Path(f"/etc/udev/rules.d/{self.rule_number}-{self.stem}.rules")
        return {UNITS / self.name: HEADER + unit, rules: HEADER + rule}

    def observe(self) -> Installed:
        return Installed({path: read_verbatim(path) for path in self.files()}, self.is_enabled)

    def install_steps(self, seen: Installed) -> list[Step]:
        steps = [step for path, text in self.files().items() for step in write_file(path, seen.files[path], text)]
        return steps if seen.enabled else [*steps, Step(f"enable {self.name}", partial(enable, UNITS / self.name))]

    def removal_steps(self, seen: Installed) -> list[Step]:
        disable = [Step(f"disable {self.name}", self._link.unlink)] if seen.enabled else []
        return disable + [step for path, text in seen.files.items() for step in remove_file(path, text)]

    def run(self) -> str:
        """Run it now. Returns why it failed, or nothing."""
        result = commands.run(["systemctl", "start", self.name], timeout=400)
        return "" if result.ok else systemd.last_log_lines(self.name) or result.tail()


def enable(unit: Path, wants: Path | None = None) -> None:
    # `systemctl enable` would reload systemd, which can cost running containers their GPUs.
    link = (wants or WANTED) / unit.name
    link.parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(unit)


def is_starting(unit: str) -> bool:
    """Also while it only waits for its turn."""
    return systemd.is_booted() and systemd.properties(unit, "Job").get("Job", "") not in ("", "0")


def await_units(*units: str, timeout: float) -> None:
    busy = waiting.poll(lambda: list(filter(is_starting, units)), lambda left: not left, timeout=timeout)
    if busy:
        raise GpuNodeError(
            f"{busy[0]} is still starting after {timeout:g} s, and works on the same GPUs. "
            f"See `systemctl list-jobs` and `journalctl -u {busy[0]}`, then run again."
        )
