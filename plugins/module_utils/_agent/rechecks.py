"""Of a validation's failures in the cluster, some pass by themselves, and the kubelet's credentials can see that."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import replace

from .._base.errors import GpuNodeError
from .._base.findings import Finding
from .._kubelet import own_node, rejected_pods, slices
from .._kubelet.own_node import OwnNode
from . import standing


def _is_ready(own: OwnNode) -> bool:
    node = own.get()
    return own_node.is_of_this_boot(node) and own_node.condition_of(node, "Ready").get("status") == "True"


def _offers_its_gpus(own: OwnNode) -> bool:
    offered, counts = rejected_pods.offered(), own_node.allocatable_gpus(own.get())
    return bool(offered) and all(counts.get(name, 0) >= count for name, count in offered.items())


def _has_current_slices(own: OwnNode) -> bool:
    from .._components.device_plugin import dra_check  # not for every publisher, which starts beside the kubelet
    from .._components.machine import Expected, Machine

    devices = own.offered_by_dra()
    with contextlib.suppress(GpuNodeError):  # the checks say why nvidia-smi does not answer
        return bool(devices) and slices.judge(devices, dra_check.present(Machine(Expected()))).status == "ok"
    return False


def _has_no_dead_pods(own: OwnNode) -> bool:
    return not any(map(rejected_pods.died_at_admission, rejected_pods.on_node(own)))


_HAS_ENDED: dict[str, Callable[[OwnNode], bool]] = {
    "cluster.ready": _is_ready,
    "cluster.allocatable": _offers_its_gpus,
    "pods.admission": _has_no_dead_pods,
}


def _has_ended(failure: Finding, own: OwnNode) -> bool:
    look = _has_current_slices if failure.kind == "stale_offer" else _HAS_ENDED.get(failure.id)
    return bool(look and look(own))


def drop_ended(own: OwnNode) -> bool:
    """False if all that stood still stands."""
    ended = [each for each in standing.read().failures if _has_ended(each, own)]
    if ended:
        standing.change(lambda now: replace(now, failures=[each for each in now.failures if each not in ended]))
    return bool(ended)
