"""What decides how pods get their GPUs. It only reads: the controller edits the toolkit's config."""

from __future__ import annotations

DOCUMENTATION = r"""
module: _gpu_access
short_description: Private helper of the k8s_gpu_stack role
description:
  - Sets the toolkit and the device plugin so that a pod gets only the GPUs that it asked for.
  - This interface changes without notice.
author: The gpunode.stack contributors
options: {}
"""

EXAMPLES = r"""
# Not for use in playbooks.
"""

from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..module_utils._base.errors import GpuNodeError
from ..module_utils._base.plan import Plan
from ..module_utils._components.machine import Expected, Machine
from ..module_utils._gpu import access
from ..module_utils._host import commands, processes
from ..module_utils._kubelet import allocations, dra_plugin
from ..module_utils._runtimes import detection
from ..module_utils._stack.module import run_reader
from ..module_utils._stack.upgrade import journal

_KUBELETS = ("kubelet", "k3s", "rke2")


def survey() -> dict[str, Any]:
    kind = detection.observe() or "containerd"
    node, plugin, has_cdi = Machine(Expected(runtime=kind)), access.running_plugin(), None
    with suppress(GpuNodeError):  # it is not running, as in an image
        has_cdi = node.runtime.cdi_enabled
    return {
        "plugin": plugin and asdict(plugin),
        "has_gpu_pods": allocations.are_stored(Path(node.kubelet.root_dir)) or bool(access.dependents()),
        "is_staged": _is_staged(),
        "has_dra": dra_plugin.answers(Path(node.kubelet.root_dir)),
        "pins_cpus": node.kubelet.pins_cpus,
        "parts": {
            "runtime": kind,
            "runtime_version": commands.version_of(kind),
            "has_cdi": has_cdi,
            "kubelet": _kubelet_version(),
            "kubelet_cdi_gate": node.kubelet.cdi_gate,
        },
    }


def _is_staged() -> bool:
    with suppress(GpuNodeError):  # a damaged journal is the upgrade's to report
        last = journal.read()
        return bool(last and last.access and last.phase != journal.DONE)
    return False


def _kubelet_version() -> str:
    running = [str(process.directory / "exe") for process in processes.on_host("kubelet")]
    return next(filter(None, map(commands.version_of, [*running, *filter(commands.find, _KUBELETS)])), "")


def main() -> None:
    run_reader({}, lambda *_: Plan(facts={"survey": survey()}))


if __name__ == "__main__":
    main()
