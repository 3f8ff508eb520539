"""One run: the roles if the inputs are new, and then the checks."""

import hashlib
from dataclasses import replace
from pathlib import Path

from ...module_utils._agent import examination, watch
from ...module_utils._agent import settings as agent_settings
from ...module_utils._agent.reports import Report
from ...module_utils._base import waiting
from ...module_utils._base.errors import GpuNodeError
from ...module_utils._components import table
from ...module_utils._components.device_plugin import static_plugin
from ...module_utils._components.machine import Machine
from ...module_utils._host import system, systemd
from ...module_utils._kubelet import kubelet
from ...module_utils._stack import guard, maintenance
from ...module_utils.unattended import hold, journal, service, stored
from ...module_utils.unattended.stored import Progress, Settings
from . import ordering, playbook, reboot, variables
from .variables import Variables

_CHECKS_TIMEOUT = 600
_PATIENCE = 180  # for the fabric, MIG and the device plugin
_SETTLING = 30  # nodeup may be restarting the runtime


def bake(settings: Settings) -> None:
    playbook.run(variables.read(Path(settings.variables)), image_build=True)
    journal.say(f"The image is ready. On a machine made from it, run `{journal.NAME} start`.")


def run(settings: Settings, *, force: bool) -> bool:
    """False if the machine is about to reboot."""
    if not systemd.is_booted():
        raise GpuNodeError("systemd is not running, so no driver or runtime can be started. For an image, use `bake`.")
    wanted, progress = variables.read(Path(settings.variables)), stored.read(Progress)
    inputs = digest(settings, wanted)
    is_due = force or inputs != progress.converged or hold.MARKER.exists()
    if holder := maintenance.holder():
        if is_due:
            raise GpuNodeError(
                f"{holder} is working on this node's GPUs. Run `{journal.NAME} start` once it has ended."
            )
        journal.say(f"Release and variables are unchanged, and {holder} is working on the GPUs. Nothing to do.")
    elif is_due:
        return _converge(settings, wanted, progress, inputs)
    else:
        # An upgrade or a removal may have changed the node since, and is not for a boot to undo.
        journal.say("Release and variables are unchanged, so the node is only checked.")
        ordering.await_quiet(ordering.STACK)
        _require_fit(with_plugin=False)
    return True


def digest(settings: Settings, wanted: Variables) -> str:
    machine = f"{stored.machine_id()} {examination.has_gpus()}"  # a stopped instance can be given another type
    return hashlib.sha256(f"{settings.sha256} {machine} ".encode() + wanted.content).hexdigest()


def _converge(settings: Settings, wanted: Variables, progress: Progress, inputs: str) -> bool:
    service.await_online()
    ordering.await_quiet([*ordering.CONFIGURATORS, *ordering.STACK], settings.after)
    # The roles go by the kubelet's credentials, and a kubelet that is not delayed can be given those at any time.
    outcome = playbook.run(wanted, may_disrupt=hold.MARKER.exists() and hold.allows_disruption())
    if outcome.reboot_cause:
        now = {"inputs": inputs, "boot_id": system.identity().boot_id}
        with guard.permit(journal.NAME):  # each module of the roles has taken it by itself
            stored.write(
                reboot.plan(outcome, progress, **now, consent=wanted.reboot_ok, may_disrupt=hold.allows_disruption())
            )
            journal.say(f"Rebooting, because {outcome.reboot_reason}. The next boot goes on from here.")
            reboot.request()
        return False
    ordering.await_quiet(ordering.STACK)
    _require_fit(with_plugin=False)
    with guard.permit(journal.NAME):
        stored.write(Progress(machine=stored.machine_id(), converged=inputs))
        is_starting = hold.lift()
    agent = kubelet.observe()
    if agent.joined and (is_starting or agent.running) and static_plugin.is_installed():
        ordering.await_quiet([hold.KUBELET])
        _require_fit(with_plugin=True)
    return True


def _require_fit(*, with_plugin: bool) -> None:
    if not examination.has_gpus():
        journal.say("This machine has no NVIDIA GPU, and never had one.")
        return

    def subject() -> Machine:
        return Machine(replace(examination.this_node(patience=_PATIENCE).expected, device_plugin=with_plugin))

    def look() -> Report | None:
        seen = examination.examine(table.CHECKS, subject, _CHECKS_TIMEOUT, give_way=lambda: bool(maintenance.holder()))
        return Report(seen.findings) if seen else None

    report = waiting.poll(look, lambda seen: not (seen and seen.failures), timeout=_SETTLING, interval=10)
    if report is None:
        raise GpuNodeError(f"An upgrade has begun on this node. Run `{journal.NAME} start` once it has ended.")
    if with_plugin:  # only then is it a verdict on the whole node
        watch.share(agent_settings.read(), report)
    if report.failures:
        journal.say(report.table().rstrip())
        raise GpuNodeError(f"The node is {report.summary}")
    journal.say(f"The node{', with its device plugin,' if with_plugin else ''} is {report.summary}")
