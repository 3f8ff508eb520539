"""The check that CUDA starts."""

from __future__ import annotations

from ..._base.findings import Finding, fail, ok, warn
from ..._gpu import mig_state
from ..machine import Machine

_REBOOT = "Look for NVRM and nvidia-uvm lines in `dmesg`. Drain and reboot the node."
_UVM = ("CUDA cannot start although nvidia-smi works, which points to nvidia_uvm or /dev/nvidia-uvm", _REBOOT)
_VERSIONS = (
    "the libcuda that programs get does not belong to the loaded module",
    "Look in `ldconfig -p` and LD_LIBRARY_PATH for another libcuda.so.1, such as that of cuda-compat, and remove it.",
)
_NO_DEVICE = 100
_ERRORS = {
    3: (
        "NOT_INITIALIZED",
        _UVM[0],
        f"{_REBOOT} If it never started under this kernel and driver, turn off heterogeneous memory: give "
        "nvidia_driver_module_options `nvidia_uvm: {uvm_disable_hmm: 1}`, and run gpunode.stack.upgrade.",
    ),
    34: ("STUB_LIBRARY", *_VERSIONS),
    _NO_DEVICE: ("NO_DEVICE", "CUDA finds no GPU although nvidia-smi does", _REBOOT),
    802: (
        "SYSTEM_NOT_READY",
        "CUDA waits for the NVLink fabric",
        "See /var/log/fabricmanager.log, the fabric manager's log. For a virtual machine, it may run on the "
        "hypervisor.",
    ),
    803: ("SYSTEM_DRIVER_MISMATCH", *_VERSIONS),
    804: ("COMPAT_NOT_SUPPORTED_ON_DEVICE", *_VERSIONS),
    999: ("UNKNOWN", *_UVM),
}
_BUSY = {2: "OUT_OF_MEMORY", 46: "DEVICE_UNAVAILABLE"}


def cuda_starts(machine: Machine, *, before_pods: bool = False) -> Finding:
    outcome, gpus = machine.cuda, machine.working_gpus
    if outcome.accident:
        return fail(outcome.accident, cause="libcuda hangs, crashes or cannot be loaded", fix=_REBOOT)
    finds_none = outcome.code in (0, _NO_DEVICE) and not outcome.devices
    if before_pods and finds_none and mig_state.awaits_a_manager(gpus, machine.mig_layout):
        return warn("CUDA finds no device", cause="MIG is on with no instances yet", fix="See driver.mig.")
    if outcome.code in _BUSY:
        return warn(
            f"cuInit gives {outcome.code} (CUDA_ERROR_{_BUSY[outcome.code]})",
            cause="the GPUs are too busy to tell whether CUDA starts",
            fix="Run gpunode.stack.validate again when a job has ended. On an idle node, look at the compute mode in "
            "`nvidia-smi`.",
            kind="too_busy",
        )
    if outcome.code:
        name, cause, fix = _ERRORS.get(outcome.code, ("", "CUDA cannot start although nvidia-smi works", _REBOOT))
        return fail(f"cuInit gives {outcome.code}" + (f" (CUDA_ERROR_{name})" if name else ""), cause=cause, fix=fix)
    # With MIG on anywhere, a process is shown some of the instances and none of the whole GPUs.
    if outcome.devices < (1 if any(gpu.mig for gpu in gpus) else len(gpus)):
        evidence = f"CUDA has {outcome.devices} devices, and nvidia-smi {len(gpus)} GPUs"
        return fail(evidence, cause="CUDA cannot use every GPU", fix=_REBOOT)
    return ok(f"cuInit succeeds, with {outcome.devices} {'device' if outcome.devices == 1 else 'devices'}")
