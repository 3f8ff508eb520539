"""Checks that the kubelet is offered the GPUs, and that pods get and keep those that they ask for and no others."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from ..._base import waiting
from ..._base.errors import GpuNodeError
from ..._base.findings import RUN_BOOTSTRAP, Finding, fail, ok, skipped, warn
from ..._base.prose import listing
from ..._gpu import access, gpu_users
from ..._gpu.access import Access, Mode
from ..._gpu.smi_report import Gpu
from ..._kubelet import pod_resources
from ..machine import Machine
from . import static_plugin

NOT_JOINED = "the node has not joined a cluster"
_CLOSE = (
    "Run gpunode.stack.bootstrap, and then gpunode.stack.upgrade, which drains the node and changes its GPU access."
)


def plugin_registered(machine: Machine) -> Finding:
    if not machine.kubelet.joined:
        return skipped(NOT_JOINED)
    if not machine.expected.device_plugin:
        return skipped("the device plugin is still to be deployed")
    gpus = machine.working_gpus
    has_mig = any(gpu.mig for gpu in gpus)
    wanted = usable_devices(gpus) if has_mig else len(machine.bus.gpus)
    fix = "Run gpunode.stack.bootstrap with cluster credentials, and read the log of the plugin's pod."
    if has_mig:
        fix += (
            " The MIG strategy single needs one profile on all GPUs; anything else needs "
            "k8s_gpu_stack_device_plugin_mig_strategy=mixed."
        )

    def look() -> Finding:
        try:
            devices = machine.offered_gpus()
        except GpuNodeError as error:
            cause = "the kubelet does not answer"
            return fail(str(error), cause=cause, fix="See `journalctl -u kubelet`.", kind="kubelet_down")
        ids, offered = [device for listed in devices.values() for device in listed], pod_resources.counts(devices)
        if machine.has_dra or machine.expected.dra:
            from . import dra_check

            return dra_check.judge(machine, rival=describe_resources(offered) if offered else "")
        existing = machine.uuids if any(device.startswith("MIG-") for device in ids) else ()
        wrong = judge_offer(ids, gpus, existing)
        if wrong:
            return wrong
        if len(distinct(ids)) >= wanted:
            return ok(f"the kubelet has {describe_resources(offered)}")
        shared = f" that share {len(distinct(ids))}" if len(distinct(ids)) < len(ids) else ""
        return fail(
            f"after {machine.expected.timeout:g} s the kubelet has {describe_resources(offered)}{shared}, "
            f"for {wanted} {'GPUs and MIG devices' if has_mig else 'GPUs'}",
            cause="the device plugin offers too few GPUs" if offered else "the device plugin is not registered",
            fix=fix,
        )

    timeout = machine.expected.timeout
    found = waiting.poll(look, lambda finding: finding.status == "ok", timeout=timeout, interval=2, eager=True)
    pauses = static_plugin.paused_by() if found.status == "fail" else []
    return replace(found, evidence="; ".join([found.evidence, *(f"its static pod is paused by {by}" for by in pauses)]))


def describe_resources(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items()) or "no healthy NVIDIA device"


def usable_devices(gpus: Sequence[Gpu]) -> int:
    return sum(gpu.mig_devices if gpu.mig else 1 for gpu in gpus)


def distinct(offered: Collection[str]) -> set[str]:
    """A time-sliced device is offered as UUID::0, UUID::1 and so on."""
    return {device.partition("::")[0] for device in offered}


def judge_offer(offered: Collection[str], gpus: Sequence[Gpu], existing: Collection[str]) -> Finding | None:
    """What is wrong with a plugin's devices, whatever their number. `existing` are the UUIDs of the node's."""
    uuids = distinct(offered)
    whole = [gpu.address for gpu in gpus if gpu.mig and gpu.uuid in uuids]
    if whole:
        return fail(
            f"the kubelet is offered {', '.join(whole)} whole, with MIG on",
            cause="the device plugin offers whole GPUs that no pod can use",
            fix="Set k8s_gpu_stack_device_plugin_mig_strategy to single or mixed and run gpunode.stack.bootstrap. "
            "If the plugin has a MIG strategy already, delete its pod.",
        )
    gone = sorted(uuid for uuid in uuids if uuid.startswith("MIG-") and uuid not in existing)
    if gone:
        return fail(
            f"the kubelet is offered {gone[0]}, which no longer exists",
            cause="the device plugin has not seen the present MIG layout",
            fix="Delete the device plugin's pod on this Node: the next one looks for the devices again.",
        )
    return None


def kept_from_pods(machine: Machine) -> Finding:
    if not machine.bus.drives_an_ignored_card:
        return ok("the driver runs no card that is kept from Kubernetes")
    from ..._kubelet import withholding

    wanted, cause = withholding.driven(machine.bus), "pods can have a GPU that is kept from Kubernetes, and not checked"
    devices, named = withholding.devices(wanted), ", ".join(sorted(wanted))
    if not devices:
        return ok(f"the driver excludes {named}")
    if not (machine.kubelet.joined and machine.expected.device_plugin):
        return skipped("nothing offers the GPUs yet")
    offered = distinct([device for ids in machine.offered_gpus().values() for device in ids])
    if devices & offered or not any(wanted <= (withholding.hidden_from(each) or set()) for each in access.plugins()):
        excluded = ",".join(sorted(uuid for uuid in devices if uuid.startswith("GPU-")))
        return warn(
            f"no device plugin runs that is kept from {named}",
            cause=cause,
            fix=f"{RUN_BOOTSTRAP} With an external plugin or DRA, give nvidia the option `NVreg_ExcludedGpus: "
            f"{excluded}` in nvidia_driver_module_options, and run gpunode.stack.upgrade.",
        )
    if pods := withholding.pods_with(devices, Path(machine.kubelet.root_dir)):
        return warn(f"{', '.join(pods)} has such a GPU from before", cause=cause, fix="Delete that pod.")
    return ok(f"the kubelet is not offered {named}")


def only_on_request(machine: Machine) -> Finding:
    strategy = machine.running_plugin.strategy if machine.running_plugin else ""
    # A plugin writes its spec before it offers a GPU.
    lacks_spec = access.uses_cdi(strategy) and bool(machine.offered) and not machine.has_plugin_spec
    return judge_access(machine.gpu_access, strategy, has_cdi=machine.runtime.cdi_enabled, lacks_spec=lacks_spec)


def judge_access(seen: Access, strategy: str, *, has_cdi: bool, lacks_spec: bool = False) -> Finding:
    """`strategy` is that of the running plugin, where it is known."""
    evidence = f"GPU access is {seen.mode.value}" + (f", and the device plugin uses {strategy}" if strategy else "")
    harm = "so a pod is charged for a GPU and gets none"
    if strategy and not seen.serves(strategy):
        return fail(
            evidence,
            cause=f"the toolkit ignores what the device plugin tells it, {harm}",
            fix=f"{_CLOSE} An external plugin needs the device-list-strategy cdi-cri, or volume-mounts for mounts.",
        )
    if (strategy or seen.strategy) == "cdi-cri" and not has_cdi:
        return fail(evidence, cause=f"CDI is off in the container runtime, {harm}", fix=RUN_BOOTSTRAP)
    if lacks_spec:
        return fail(
            evidence,
            cause="the device plugin's spec is gone from /var/run/cdi, so no GPU container starts",
            fix="Restart the device plugin's pod, which writes it again.",
        )
    if seen.mode is Mode.OPEN:
        return warn(
            evidence,
            cause="the node is open: a pod with no limit can take every GPU through NVIDIA_VISIBLE_DEVICES",
            fix=f"{_CLOSE} With an external plugin, set k8s_gpu_stack_gpu_access first.",
        )
    return ok(evidence)


def devices_kept(machine: Machine) -> Finding:
    """This and the next are about containers that run, and say nothing of whether the node can take new work."""
    if not machine.lost_containers:
        return ok("no running container has lost its GPUs")
    return (fail if machine.expected.fail_on_broken_pods else warn)(
        listing(map(gpu_users.describe, machine.lost_containers), most=8),
        cause="running containers have lost their GPUs, so new processes in them cannot open one",
        fix="Delete the pods and create them again. gpunode.stack.validate with gpunode_repair=true evicts those that "
        "have a controller.",
    )


def safe_from_reloads(machine: Machine) -> Finding:
    if not machine.exposed_containers:
        return ok("no running container would lose its GPUs when systemd reloads")
    return warn(
        listing(map(gpu_users.describe, machine.exposed_containers), most=8),
        cause="running containers will lose their GPUs when systemd next reloads",
        fix="Run gpunode.stack.bootstrap, then delete the pods and create them again. A device plugin of your own has "
        "to pass device specs or use CDI.",
    )
