"""Give the node's runtime its handler, and record which one validation is to expect."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

from ....module_utils._base.errors import GpuNodeError
from ....module_utils._base.plan import Plan, Step
from ....module_utils._components.component import Wanted
from ..half import Half, Leaving, Question, Site
from . import containerd_plan, crio_plan, request

_PLANS = {"containerd": containerd_plan.plan, "crio": crio_plan.plan}


class Runtime(Half):
    name = "runtime"
    options: ClassVar[Mapping[str, Any]] = {**containerd_plan.OPTIONS, "kind": {"type": "str"}}
    restarts = True

    def questions(self, site: Site, wanted: Wanted) -> list[Question]:
        kind = wanted["kind"]
        if kind not in _PLANS:
            raise GpuNodeError(
                f"The kubelet's container runtime is {kind or 'missing, or there are two and no kubelet has chosen'}. "
                "Pods can get GPUs only from containerd or CRI-O. Install one, or set container_toolkit_runtime to "
                "containerd or crio."
            )
        return [{"operation": f"{kind}.observe", "arguments": request.parse(kind, wanted, check_mode=True).question()}]

    def plan(self, site: Site, wanted: Wanted) -> Plan:
        access = site.wanted.get("gpu_access")
        prefer_cdi = access and access["mode"] in (("cdi",) if access["plugin"] == "external" else ("auto", "cdi"))
        prefer_cdi = prefer_cdi or (access and (access["plugin"] == "dra" or site.node["record"].get("dra", False)))
        plan = _PLANS[wanted["kind"]](site.ask, {**wanted, "prefer_cdi": prefer_cdi}, check_mode=site.action.is_dry)
        intent = {"runtime": wanted["kind"], "runtime_handler": plan.facts["handler"] or ""}
        record = Step(
            "record which runtime validation is to expect", partial(site.action.on_node, "node_record", **intent)
        )
        steps = plan.steps if intent.items() <= site.node["record"].items() else [record, *plan.steps]
        return replace(plan, steps=steps, facts={**plan.facts, "kind": wanted["kind"]})

    def remove(self, site: Leaving) -> Plan:
        """The record knows what was set up, whatever the variables say by now."""
        wanted, recorded = site.wanted[self.name], site.node["record"]
        kind = recorded.get("runtime", wanted["kind"])
        if kind not in _PLANS:
            return Plan()
        name = recorded.get("runtime_handler") or wanted["name"]
        params = self.absent(path=wanted["path"], name=name, restart=wanted["restart"])
        return _PLANS[kind](site.action.node, params, check_mode=site.action.is_dry)
