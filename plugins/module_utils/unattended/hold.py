"""Keep a new node's kubelet down until the node is fit.

systemd skips the kubelet's start and reports success. Nothing waits, so nothing can wait for us while we wait for it.
"""

from __future__ import annotations

from pathlib import Path

from .._base.files import HEADER, write_atomically
from .._host import commands, systemd
from .._kubelet import kubelet
from . import journal, stored

KUBELET = "kubelet.service"
MARKER = stored.DIRECTORY / "hold"
DROP_IN = Path(f"/etc/systemd/system/{KUBELET}.d/gpunode-unattended.conf")
DROP_IN_TEXT = f"""{HEADER}[Unit]
# The node has not been fit yet while this file exists. See `journalctl -u {journal.NAME}`.
ConditionPathExists=!{MARKER}
"""


def is_due() -> bool:
    """Only before a machine's first work. From then on the boot gate decides."""
    return stored.read(stored.Progress).machine != stored.machine_id() and not _may_have_pods()


def _may_have_pods() -> bool:
    if not systemd.is_booted():  # a chroot sees the builder's processes
        return False
    agent = kubelet.observe()
    return agent.joined and (agent.running or any(Path(agent.root_dir).glob("pods/*")))


def needs_reload() -> bool:
    """A kubelet that is installed later gets the drop-in from its installer's reload."""
    unit = systemd.properties(KUBELET, "LoadState", "DropInPaths") if systemd.is_booted() else {}
    return unit.get("LoadState") == "loaded" and str(DROP_IN) not in unit.get("DropInPaths", "").split()


def impose() -> None:
    write_atomically(MARKER, b"")
    # It has no cluster yet, but could be given one, and a restart after a crash may skip the condition.
    if systemd.is_booted() and systemd.properties(KUBELET, "ActiveState")["ActiveState"] in ("active", "activating"):
        commands.output(["systemctl", "stop", KUBELET], timeout=120)
    journal.say("The kubelet is delayed until the node is fit.")


def allows_disruption() -> bool:
    """nodeup gives the kubelet its credentials early, so those alone do not mean that the node serves."""
    agent = kubelet.observe()
    return not agent.joined or (MARKER.exists() and not agent.running)


def lift() -> bool:
    """Returns whether that has started the kubelet. One that nobody wants yet, as in a warm pool, stays down."""
    if not MARKER.exists():
        return False
    MARKER.unlink()
    if not systemd.is_booted():
        return False
    unit = systemd.properties(KUBELET, "UnitFileState", "ConditionTimestampMonotonic")
    was_asked_for = unit.get("ConditionTimestampMonotonic", "0") != "0"
    if not (was_asked_for or unit.get("UnitFileState", "").startswith("enabled")):
        return False
    commands.output(["systemctl", "start", "--no-block", KUBELET])
    journal.say("Starting the kubelet.")
    return True
