"""What healing has left on a node and on its Node, as a row."""

from __future__ import annotations

from functools import partial

from ..._base.errors import GpuNodeError
from ..._base.plan import Step
from ..._components.component import Component
from ..._components.departure import Departure, Removal, removing
from ..._kubelet import cordon, kubelet
from ..._kubelet.own_node import OwnNode
from .. import maintenance
from . import history, replacement


class Healing(Component):
    name = "healing"

    def require_removable(self, departure: Departure) -> None:
        if departure.is_live and history.read().open_try:
            raise GpuNodeError(
                "The healing of this node has not ended, and would leave its pauses and its slot behind. "
                f"Run gpunode.stack.heal again to finish it. Without a cluster to run it in, delete {history.PATH}."
            )

    def remove(self, departure: Departure) -> Removal:
        files = removing([replacement.EVIDENCE, history.PATH])
        if not (departure.is_live and kubelet.kubeconfig()):
            return Removal(afterwards=files)
        try:
            own = OwnNode.connect()
            node = own.get()
        except (GpuNodeError, OSError) as error:  # the cluster may be gone for good
            stays = (
                f"Any cordon or request for replacement that healing has made stays: {error} Run gpunode.stack.remove "
                "again to take it back."
            )
            return Removal(afterwards=files, warnings=[stays] if files else [])

        def lift() -> None:
            own.patch(cordon.uncordon_patch(own.get(), maintenance.HEALING))

        withdrawal = Step("withdraw the request for replacement", partial(replacement.withdraw, own))
        return Removal(
            afterwards=files,
            last=[
                *([withdrawal] if replacement.standing(node) else []),
                *([Step("lift healing's cordon", lift)] if cordon.has_marks(node, maintenance.HEALING) else []),
            ],
        )
