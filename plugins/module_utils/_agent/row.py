"""The gate and the watch as a row. They contain the table, so they cannot be in it."""

from __future__ import annotations

from dataclasses import fields
from functools import partial
from typing import Any

from ansible.module_utils.parsing.convert_bool import boolean

from .._base.errors import GpuNodeError
from .._base.plan import Plan, Step
from .._components import table
from .._components.component import STATE_OPTION, Component, Result, Walk, Wanted
from .._components.departure import Departure, Removal
from .._host import systemd
from .._kubelet import cordon, kubelet, node_labels
from .._kubelet.own_node import OwnNode
from . import health, installation, publisher, survival_limits
from .settings import POLICIES, Settings

_FATES = {
    True: "As it is, the node clears rejected pods that have a controller, and a bare pod has to be created again.",
    False: "As it is, they stay Failed until they are deleted.",
}


class Agent(Component):
    name = "agent"

    def options(self) -> dict[str, Any]:
        return {
            "state": STATE_OPTION,
            **{
                field.name: {"type": type(field.default).__name__, "default": field.default}
                for field in fields(Settings)
            },
            "gate_policy": {"type": "str", "choices": list(POLICIES), "default": Settings.gate_policy},
            "survive_reset": {"type": "raw", "default": "auto"},
            "static_plugin": {"type": "bool", "default": False},
            "start": {"type": "bool", "default": True},
        }

    def plan(self, walk: Walk, wanted: Wanted) -> Plan:
        live = wanted["start"] and systemd.is_booted()
        seen = installation.observe(live=live)
        if wanted["state"] == "absent":
            return installation.plan(seen, None)
        survives, limit = survival_limits.decide(
            _wish(wanted["survive_reset"]),
            partial(survival_limits.observe, live=live, probe=not (seen.stored and seen.stored.survive_reset)),
            gate=wanted["gate"],
            static_plugin=wanted["static_plugin"],
        )
        given = {**wanted, "survive_reset": survives}
        given |= {name: wanted[name] or "" for name in ("metrics_file", "metrics_listen")}
        goal = Settings(**{field.name: given[field.name] for field in fields(Settings)})
        return installation.plan(
            seen, goal, {"survival_limit": limit and f"{limit} {_FATES[goal.clear_rejected_pods]}"}
        )

    def notes(self, result: Result) -> list[str]:
        return [result["remaining"], result["survival_limit"]]

    def withdraw(self, departure: Departure) -> Removal:
        """A cordon of the gate or the watch outlasts them, and all else."""
        leaving = installation.plan(installation.observe(live=departure.is_live), None, keep_cordon=True)
        return Removal(steps=leaving.steps, note=lambda: leaving.facts["remaining"])

    def remove(self, departure: Departure) -> Removal:
        """They have set it with the kubelet's credentials, so those can lift it."""
        if not (departure.is_live and kubelet.kubeconfig()):
            return Removal()
        unlabel = partial(node_labels.patch, wanted={})
        try:
            own = OwnNode.connect()
            node = own.get()
            # What `kubectl uncordon` has left behind is anyone's to clear.
            by = health.OWNER if cordon.has_marks(node, health.OWNER) else publisher.OWNER
            is_due = cordon.uncordon_patch(node, by) is not None
            has_labels = unlabel(node) is not None
        except (GpuNodeError, OSError) as error:  # the cluster may be gone for good
            left = (
                f"If the gate has cordoned the Node, that stays: {error} So does a cordon by the watch. Run "
                "gpunode.stack.remove again to lift it, or use `kubectl uncordon`."
            )
            return Removal(warnings=[f"{left} That also takes off the nvidia.com labels."])

        def lift() -> None:
            own.patch(cordon.uncordon_patch(own.get(), by))

        return Removal(
            steps=[Step("take our labels off the Node", partial(own.change, unlabel, node))] if has_labels else [],
            last=[Step(f"lift the {by}'s cordon", lift)] if is_due else [],
        )


# The gate is in place before a plugin offers any GPU.
ROWS = (*table.ROWS[:-1], Agent(), table.ROWS[-1])


def _wish(given: object) -> bool | None:
    if given is None or str(given).strip().lower() == "auto":
        return None
    try:
        return bool(boolean(given))
    except TypeError:
        raise GpuNodeError(f"k8s_gpu_stack_survive_reset is {given!r}. Give auto, true or false.") from None
