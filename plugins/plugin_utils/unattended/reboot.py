"""A reboot that the stack needs: with consent, on a node that serves nobody, and once for each cause."""

from __future__ import annotations

from dataclasses import replace

from ...module_utils.driver import boot_unit
from ...module_utils.errors import GpuNodeError
from ...module_utils.host import commands
from ...module_utils.unattended.stored import Progress
from .playbook import Outcome
from .variables import CONSENT

_UNIT = "gpunode-reboot.service"


def plan(due: Outcome, progress: Progress, *, inputs: str, boot_id: str, consent: bool, may_disrupt: bool) -> Progress:
    """What to store before the reboot. Raises if there must be none."""
    made = progress.reboots if progress.attempted == inputs else {}
    if made.get(due.reboot_cause, boot_id) != boot_id:
        refusal = "one was made for this already, and did not help. Remove the cause, or replace the machine"
    elif due.next_boot_problem:
        refusal = due.next_boot_problem.rstrip(".")
    elif not may_disrupt:
        refusal = "the node serves a cluster. Drain and reboot it"
    elif not consent:
        refusal = f"{CONSENT} is not set. Set it, or reboot the machine yourself"
    else:
        return replace(progress, attempted=inputs, reboots={**made, due.reboot_cause: boot_id})
    raise GpuNodeError(f"A reboot is due: {due.reboot_reason}. It was not made, because {refusal}.")


def request() -> None:
    """cloud-init never goes back to a script that was cut off, so systemd lets it end first, for ten minutes."""
    if not boot_unit.is_starting(_UNIT):
        order = ("After=cloud-final.service", "JobTimeoutSec=600", "JobTimeoutAction=reboot")
        options = ["--no-block", "--collect", f"--unit={_UNIT}", *(f"--property={setting}" for setting in order)]
        commands.output(["systemd-run", *options, "systemctl", "--no-block", "reboot"])
