"""Keep the device plugin away while the GPUs change."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import Any

from ....module_utils._base.errors import GpuNodeError
from ....module_utils._base.plan import Plan
from ....module_utils._components.component import Result, Wanted
from ....module_utils._gpu.mig_declaration import OPTIONS
from ..._action.action import PlannedAction
from ..._kube import nodes
from ..._kube.names import DRA_LABEL, PLUGIN_LABEL
from ..half import Half, Leaving, Site

TakeOff = Callable[[nodes.Member], AbstractContextManager[None]]  # the DaemonSet's pod, for a while
_RETURNED = ("changed", "steps", "diff", "reboot_required", "reboot_reason")


class Mig(Half):
    name = "mig"
    options = OPTIONS
    wraps_row = follows = True

    def __init__(self, take_off: TakeOff) -> None:
        self._take_off = take_off

    def plan(self, site: Site, wanted: Wanted) -> Plan:
        return without_plugin(site.action, site.cluster, partial(site.on_row, self.name), self._take_off)

    def require_removable(self, site: Leaving, found: Result) -> None:
        """Our own plugin has gone by the time that the GPUs change."""
        if found["plugins"] and not site.node["static_plugin"]["installed"]:
            _with_our_plugin(site.cluster, {**found, "identity": site.node["identity"]})


def without_plugin(
    action: PlannedAction, cluster: Mapping[str, Any], on_row: Callable[[], Result], take_off: TakeOff
) -> Plan:
    """The node withholds a change while a plugin runs. The plan tells what has been done by the time it is known."""
    result = on_row()
    if "withheld" in result:
        with ExitStack() as paused:
            subject = _pause_static_pod(action, paused)
            if not subject:
                member = _with_our_plugin(cluster, result)
                subject = f"Node {member.name}"
                if not action.is_dry:
                    paused.enter_context(take_off(member))
            result = result["withheld"] if action.is_dry else on_row()
        if "withheld" in result:
            raise _in_the_way(result, "it stayed when this collection's own was paused")
        result = {
            **result,
            "steps": [f"take the device plugin off {subject}", *result["steps"], "put the device plugin back"],
        }
    return Plan(facts={name: result[name] for name in _RETURNED if name != "diff" or action.shows_diff})


def _pause_static_pod(action: PlannedAction, stack: ExitStack) -> str | None:
    """The node does this by itself, so it needs no credentials."""
    resume = partial(action.on_node, "_static_plugin", operation="resume")
    try:
        if not action.on_node("_static_plugin", operation="pause")["changed"]:
            return None
    except GpuNodeError:
        resume()
        raise
    stack.callback(resume)
    return "the node"


def _with_our_plugin(params: Mapping[str, Any], result: Mapping[str, Any]) -> nodes.Member:
    try:
        member = nodes.connect(params, result["identity"])
    except nodes.NoClusterError as reason:
        raise _in_the_way(result, str(reason)) from None
    if {PLUGIN_LABEL, DRA_LABEL}.isdisjoint(member.node["metadata"].get("labels", {})):
        raise _in_the_way(result, "it is not this collection's")
    return member


def _in_the_way(result: Mapping[str, Any], reason: str) -> GpuNodeError:
    return GpuNodeError(
        f"The device plugin {', '.join(result['plugins'])} uses the GPUs and would go on offering their old devices. "
        f"It cannot be stopped from here, because {reason}. Take it off this Node (ours goes with the label "
        f"{PLUGIN_LABEL}), run again, then put it back."
    )
