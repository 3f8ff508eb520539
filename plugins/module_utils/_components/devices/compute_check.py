"""The check that each idle GPU computes rightly. Only a validation runs it: the gate and the watch make no context."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace

from ..._base.errors import GpuNodeError
from ..._base.findings import Check, Finding, fail, ok, skipped, warn
from ..._gpu import cuda, cuda_kernel, mps
from ..._gpu.cuda_kernel import Proof
from ..machine import Machine
from . import idle


def gpus_compute(machine: Machine, suspects: Collection[str] = ()) -> Finding:
    """`suspects` have failed before, and fail until the kernel is right on them."""
    gpus = machine.look_again()  # the checks before may have waited for minutes
    devices = idle.devices_by_gpu(gpus, machine.device_uuids)
    known, has_mps = [uuid for uuids in devices.values() for uuid in uuids], mps.SETTINGS.exists()

    def look() -> set[str]:
        """One MPS server takes all GPUs for the first pod, and cannot have one that we use."""
        allocated = idle.allocated(machine, known)
        return set(known) if has_mps and allocated else allocated

    try:
        taken = look()
    except (GpuNodeError, OSError) as error:
        reason = f"the kubelet does not say which GPUs its pods have: {error}"
        return judge(dict.fromkeys(suspects, Proof("unknown", reason)), suspects) if suspects else skipped(reason)
    proofs, jobs = {}, {}
    for gpu in gpus:
        free = [uuid for uuid in devices[gpu.address] if uuid not in taken]
        if not devices[gpu.address]:
            proofs[gpu.address] = Proof("busy", "without MIG instances")
        elif not free or gpu.pids:
            proofs[gpu.address] = Proof("busy", "used by a process" if free else idle.ALLOCATED)
        else:
            jobs[gpu.address] = _job(free[0], has_mps=has_mps)  # a process for each instance would be 56 on a node
    endings = idle.run(list(jobs.values()), look, cuda_kernel.TIMEOUT)
    return judge({**proofs, **dict(zip(jobs, map(_proof, endings)))}, suspects)


def _job(uuid: str, *, has_mps: bool) -> idle.Job:
    """A process for each GPU, since an error sticks to its process."""
    argv = [sys.executable or "python3", "-I", "-S", "-c", cuda_kernel.PROGRAM]
    argv += [cuda_kernel.EXCLUSIVE_PROCESS] * has_mps  # the mode is then ours, and no sign of a job
    return idle.Job(argv, [uuid], {**cuda.WITHOUT_MPS, **cuda_kernel.ENVIRONMENT, "CUDA_VISIBLE_DEVICES": uuid})


def _proof(ending: idle.Ending) -> Proof:
    if ending.how == "gave_way":
        return Proof("busy", idle.ALLOCATED)
    if ending.how == "overdue":
        return Proof("unknown", f"no answer in {cuda_kernel.TIMEOUT:g} s")
    return cuda_kernel.read(ending.printed)


def judge(proofs: Mapping[str, Proof], suspects: Collection[str]) -> Finding:
    """By address. A finding that is ok names the GPUs that the kernel ran on."""

    def having(*verdicts: cuda_kernel.Verdict) -> list[str]:
        return sorted(address for address, proof in proofs.items() if proof.verdict in verdicts)

    def details(addresses: list[str]) -> str:
        return "; ".join(f"GPU {address}: {proofs[address].detail}" for address in addresses)

    right = having("right")
    faulty = having("faulty", "garbled") if right else having("faulty")
    uncleared = sorted(set(suspects) & set(proofs) - {*right, *faulty})
    if faulty or uncleared:
        earlier = f"failed earlier, and not shown to be right since: {details(uncleared)}" if uncleared else ""
        evidence = "; ".join(filter(None, [details(faulty), earlier]))
        return fail(evidence, cause=cuda_kernel.FAULT, fix=cuda_kernel.RESET, gpus=faulty + uncleared, remedy="reset")
    unclear = having("garbled", "no_cuda", "not_run", "unknown")
    if unclear:
        return warn(details(unclear), cause=cuda_kernel.DOUBT, fix=cuda_kernel.TRY_A_JOB, kind="could_not_run")
    busy = Counter(proofs[address].detail for address in having("busy"))
    left_out = ", ".join(f"{count} {reason}" for reason, count in busy.items())
    if not right:
        return skipped(f"no GPU is idle: {left_out}", kind="too_busy")
    evidence = f"a CUDA kernel is right on {len(right)} of {len(proofs)} GPUs" + (
        left_out and f", and not run on {left_out}"
    )
    return replace(ok(evidence), gpus=right, kind="too_busy" if busy else "")


CHECK = Check("gpu.compute", gpus_compute, ("driver.cuda", "gpu.memory"), optional=True)
