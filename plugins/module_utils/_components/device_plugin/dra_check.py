"""The check of the plugin on a node that offers its GPUs through DRA."""

from __future__ import annotations

from ..._base.findings import Finding, fail, ok
from ..._kubelet import allocations, dra_plugin
from ..._kubelet.slices import Present
from ..machine import Machine

CHOOSE = (
    "Drain the Node. To keep DRA, run gpunode.stack.bootstrap with k8s_gpu_stack_device_plugin=dra, and remove any "
    "device plugin of your own. To keep the device plugin, install NVIDIA's DRA chart with examples/dra-values.yml "
    "or with resources.gpus.enabled=false, and run gpunode.stack.bootstrap with k8s_gpu_stack_device_plugin=daemonset."
)
NO_CDI = "CDI is off in the container runtime, and DRA gives pods their GPUs through it. Run gpunode.stack.bootstrap."


def judge(machine: Machine, *, rival: str) -> Finding:
    """`rival` is what a device plugin offers the kubelet."""
    if rival:
        evidence = f"a device plugin gives the kubelet {rival}, and the node uses DRA"
        both = "a device plugin and the DRA plugin both offer the GPUs, so two pods can get the same one"
        cause = both if machine.has_dra else "a device plugin runs in the DRA plugin's place"
        return fail(evidence, cause=cause, fix=CHOOSE, kind="set_up_wrongly")
    evidence = f"the DRA plugin {'answers' if machine.has_dra else 'does not answer'} on its socket for the kubelet"
    if not machine.runtime.cdi_enabled:
        return fail(evidence, cause="no pod can get a GPU through DRA", fix=NO_CDI, kind="set_up_wrongly")
    if machine.has_dra:
        return ok(evidence)
    cause = "the DRA plugin is not registered"
    if fix := dra_plugin.driver_obstacle(machine.loaded.version if machine.loaded else ""):
        return fail(evidence, cause=cause, fix=fix, kind="unsuited_driver")
    if fix := dra_plugin.smi_obstacle():
        return fail(evidence, cause=cause, fix=fix, kind="unsuited_driver")
    fix = "Install NVIDIA's DRA chart with examples/dra-values.yml, and read the log of its pod on this Node."
    return fail(evidence, cause=cause, fix=fix)


def present(machine: Machine) -> Present:
    known, gpus = machine.device_uuids, {gpu.uuid: gpu for gpu in machine.working_gpus}
    usable = {
        uuid: gpu
        for uuid, gpu in allocations.parents(known).items()
        if gpu in gpus and (uuid != gpu) == bool(gpus[gpu].mig)
    }
    return Present(usable, known, machine.loaded.version if machine.loaded else "")
