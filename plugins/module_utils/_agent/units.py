"""The agent's systemd units. No kubelet requires any of them, so stopping one never stops a kubelet."""

from __future__ import annotations

from pathlib import Path

from .._base.files import HEADER
from .._components import table
from .._host import locks
from .._host.boot_program import BootProgram
from .._host.boot_unit import UNITS
from . import cli, gate, holds, reports, survival, watch
from .settings import Settings

PROGRAM = BootProgram("gpunode", cli, on_path=True)
WATCH = reports.WATCH_UNIT
CONTAINMENT = "gpunode-contain.service"
METRICS = "gpunode-metrics.service"
TIMER = "gpunode-watch.timer"
CLEARING = "gpunode-clear.service"
# systemd remembers a removed unit until its next reload, and a restart of the kubelet would start it.
_INSTALLED = f"ConditionPathExists={PROGRAM.path}"
_WHY_NICE = "# It runs while the kubelet starts.\n"
_MARGIN = 30  # by which systemd's deadline follows the program's own


def files(settings: Settings) -> dict[Path, str]:
    """Every file that the agent can have, with no text where these settings do not need it."""
    blocks = settings.gate and settings.gate_policy == "block_kubelet"
    texts = {
        gate.UNIT: (settings.gate, _gate(settings)),
        gate.RECOVERY: (settings.gate, _recovery()),
        gate.PUBLISHER: (
            settings.publishes,
            _beside_the_kubelet("Publish the health of the GPUs", "publish", _WHY_NICE),
        ),
        gate.ANNOUNCER: (settings.publishes, _announcer()),
        CLEARING: (
            settings.clear_rejected_pods,
            _beside_the_kubelet("Clear the GPU pods that the kubelet rejects as it starts", "clear"),
        ),
        survival.UNIT: (settings.survive_reset, _hold(settings)),
        WATCH: (settings.watch, _watch()),
        TIMER: (settings.watch, _timer(settings)),
        CONTAINMENT: (settings.watch, _containment()),
        METRICS: (bool(settings.gpu_metrics_file), _metrics()),
        **{f"{kubelet}.d/gpunode-gate.conf": (blocks, _BLOCK) for kubelet in holds.KUBELETS},
    }
    return {UNITS / name: HEADER + text if needed else "" for name, (needed, text) in texts.items()}


def links(settings: Settings) -> dict[Path, bool]:
    """The kubelet pulls the gate in, whoever starts it and whenever. A link also leaves its unit file current."""
    return {
        **{UNITS / f"{kubelet}.wants" / gate.UNIT: settings.gate for kubelet in holds.KUBELETS},
        **{UNITS / f"{kubelet}.wants" / CLEARING: settings.clear_rejected_pods for kubelet in holds.KUBELETS},
        UNITS / f"{survival.KUBELET}.wants" / survival.UNIT: settings.survive_reset,
        UNITS / "timers.target.wants" / TIMER: settings.watch,
        UNITS / "multi-user.target.wants" / CONTAINMENT: settings.watch,
        UNITS / f"{CONTAINMENT}.wants" / METRICS: bool(settings.gpu_metrics_file),
    }


_BLOCK = f"""[Unit]
# The boot gate has found the node unfit while this file exists. See `gpunode check`.
AssertPathExists=!{holds.KUBELET_BLOCKED}
"""


def _gate(settings: Settings) -> str:
    return f"""[Unit]
Description=Keep the kubelet waiting until the GPUs work
# Once in a boot, whatever came of it.
ConditionPathExists=!{reports.GATE}
{_INSTALLED}
Wants={gate.PUBLISHER} {gate.RECOVERY}
# It waits for the driver's units by itself, so that their deadlines do not add to its own.
After=systemd-modules-load.service var-lib-kubelet.mount
Before={" ".join(holds.KUBELETS)}

[Service]
Type=oneshot
RemainAfterExit=yes
SyslogIdentifier=gpunode
ExecStart={PROGRAM.command} gate --at-boot
TimeoutStartSec={settings.gate_timeout + _MARGIN}
# The kubelet is not to wait for a process that hangs in the driver.
TimeoutStopSec=2
"""


def _recovery() -> str:
    return f"""[Unit]
Description=Let the node back in once its GPUs work
ConditionPathExists={locks.UNFIT}
After={gate.UNIT}
StartLimitIntervalSec=0

[Service]
SyslogIdentifier=gpunode
ExecStart={PROGRAM.command} recover
Restart=on-failure
RestartSec=20
TimeoutStopSec=2
"""


def _beside_the_kubelet(description: str, command: str, comment: str = "") -> str:
    return f"""[Unit]
Description={description}
{_INSTALLED}
After={gate.UNIT}
StartLimitIntervalSec=0

[Service]
SyslogIdentifier=gpunode
ExecStart={PROGRAM.command} {command}
Restart=on-failure
RestartSec=30
{comment}CPUWeight=10
Nice=19
"""


def _announcer() -> str:
    return f"""[Unit]
Description=Publish the health of the GPUs without waiting for the gate
{_INSTALLED}
StartLimitIntervalSec=0

[Service]
SyslogIdentifier=gpunode
ExecStart={PROGRAM.command} announce
Nice=19
"""


def _hold(settings: Settings) -> str:
    return f"""[Unit]
Description=Keep the kubelet from the API server until the device plugin has registered
# The gate asks for it, once in a boot.
ConditionPathExists={survival.DUE}
After={gate.UNIT} network-online.target containerd.service crio.service
Before={survival.KUBELET}

[Service]
SyslogIdentifier=gpunode
ExecStartPre=/bin/mv {survival.DUE} {survival.HOLDING}
ExecStartPre=/bin/systemctl {" ".join(survival.IMPOSE)}
ExecStart={PROGRAM.command} hold
# These run however it ends.
ExecStopPost=/bin/systemctl {" ".join(survival.LIFT)}
ExecStopPost=/bin/rm -f {survival.HOLDING}
RuntimeMaxSec={settings.survive_reset_timeout + _MARGIN}
"""


def _watch() -> str:
    return f"""[Unit]
Description=Check the GPUs
After={gate.UNIT}

[Service]
Type=oneshot
SyslogIdentifier=gpunode
ExecStart={PROGRAM.command} watch
TimeoutStartSec={watch.TIMEOUT + _MARGIN}
TimeoutStopSec=2
Nice=10
"""


def _containment() -> str:
    return f"""[Unit]
Description=Follow the kernel's log, and keep new pods from a GPU that has a fault
{_INSTALLED}
After={gate.UNIT}
StartLimitIntervalSec=0

[Service]
SyslogIdentifier=gpunode
ExecStart={PROGRAM.command} contain
# It ends by itself when its program or its settings change.
Restart=always
RestartSec=3
TimeoutStopSec=2
StartupCPUWeight=10
"""


def _metrics() -> str:
    return f"""[Unit]
Description=Sample the GPUs for Prometheus
# systemd remembers a removed unit until its next reload, and the containment would start it.
ConditionPathExists={UNITS / METRICS}
After={gate.UNIT} {CONTAINMENT} {" ".join(table.BOOT_UNITS)}
# Whoever stops the containment to reset a GPU by hand needs this one away too.
PartOf={CONTAINMENT}
StartLimitIntervalSec=0

[Service]
SyslogIdentifier=gpunode
ExecStart={PROGRAM.command} export
# It ends by itself when its program or its settings change.
Restart=always
RestartSec=3
TimeoutStopSec=2
StartupCPUWeight=10
Nice=10
NoNewPrivileges=yes
"""


def _timer(settings: Settings) -> str:
    return f"""[Unit]
Description=Check the GPUs every {settings.watch_interval} s

[Timer]
OnActiveSec={settings.watch_interval}
OnUnitInactiveSec={settings.watch_interval}
# A fleet that was set up together is not to call the API server together.
RandomizedDelaySec={settings.watch_interval // 10}
AccuracySec=1
"""
