"""Bring the declared MIG layout back after a boot or a driver reload. It never destroys an instance."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from ..._base.errors import GpuNodeError, exits_on_error
from ..._gpu import mig_declaration, mig_smi, mig_state, smi
from ..._gpu.mig_declaration import Counts, Layout, describe
from ..._gpu.smi_report import Gpu
from ..._host import record
from . import mig_changes


def restore(gpu: Gpu, wanted: Counts) -> str:
    now = mig_state.observe(gpu)
    if now.has(wanted):
        return f"{now.label} already has {now}"
    workloads = mig_state.workloads(gpu)
    if now.instances or workloads:
        obstacle = f"has {now}" if now.instances else f"is in use by {', '.join(workloads)}"
        raise GpuNodeError(
            f"{now.label} {obstacle}, so it is not changed to {describe(wanted)}. Run gpunode.stack.bootstrap."
        )
    mig_changes.require_fit(now, wanted, mig_smi.profiles(gpu.uuid))
    now = mig_changes.partition(now, wanted)
    if now.is_pending:
        raise GpuNodeError(f"{now.label} has {now}, because it could not be reset. Reboot the node once more.")
    return f"{now.label} now has {now}"


def _refuse_shifted_indexes(layout: Layout, gpus: Sequence[Gpu]) -> None:
    expected = record.read().get("gpu_count", 0)
    if len(gpus) < expected and any(name.isdigit() for entry in layout for name in entry.gpus):
        raise GpuNodeError(
            f"The driver has {len(gpus)} of {expected} GPUs, so the layout's indexes may mean others than before. "
            "No GPU was partitioned. Bring the missing one back, or name the GPUs by PCI address."
        )


@exits_on_error
def main(_: Sequence[str]) -> int:
    gpus, layout = smi.gpus(), mig_declaration.read()
    _refuse_shifted_indexes(layout, gpus)
    wanted = mig_declaration.resolve_present(layout, gpus)
    code = 0
    for gpu in (gpu for gpu in gpus if gpu.uuid in wanted):
        try:
            print(restore(gpu, wanted[gpu.uuid]), flush=True)
        except GpuNodeError as error:  # one sick GPU must not cost the others their instances
            print(error, file=sys.stderr)
            code = 1
    return code
