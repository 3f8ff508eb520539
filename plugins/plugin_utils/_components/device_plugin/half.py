"""Offer the GPUs to Kubernetes, once the parts are known to work together and the host has passed its checks."""

from collections.abc import Mapping
from typing import Any, ClassVar

from ....module_utils._base.errors import GpuNodeError
from ....module_utils._base.plan import Plan
from ....module_utils._components.component import Result, Wanted
from ....module_utils._gpu import compatibility, mig_declaration, mps
from ....module_utils._kubelet import dra_plugin
from ..._kube import names, nodes
from .. import plugin_settings
from ..half import Half, Leaving, Site
from . import device_plugin, dra_moves, plugin_label, request, retirement


class DevicePlugin(Half):
    name = "device_plugin"
    options: ClassVar[Mapping[str, Any]] = {
        **request.OPTIONS,
        "gpu_count": {"type": "int"},
        "mig_layout": mig_declaration.OPTIONS["layout"],
    }

    def review(self, site: Site, wanted: Wanted) -> list[str]:
        if site.foresee(self.name).get("mode", wanted["mode"]) == "dra":
            _require_dra_driver(site)
            _refuse_mps_beside_dra(wanted)
            return compatibility.review_given(_versions(site, wanted) | {"device_plugin": None})
        _require_mig_strategy(site, wanted)
        _require_uuids(site, wanted)
        return compatibility.review_given(_versions(site, wanted))

    def plan(self, site: Site, wanted: Wanted) -> Plan:
        # The plugin offers whatever NVML lists, also GPUs that no pod could use.
        if site.live and site.node["joined"] and not site.action.is_dry:
            host = site.action.run_action(
                "gpunode.stack.node_check",
                gpu_count=wanted["gpu_count"],
                device_plugin=False,
                fail_on_broken_pods=False,
            )
            if not host["fit"]:
                remaining = f"The device plugin is left to do, because the node is {host['summary']}"
                return Plan(facts={"expected": False, "remaining": remaining, "is_withheld": True})
        here = {"node": site.node, "image_build": not site.live, "runtime_class": site.handler(wanted["runtime_class"])}
        return request.plan(site.action, {**wanted, **site.cluster, **here})

    def notes(self, result: Result) -> list[str]:
        return [result["remaining"]]

    def withdraw(self, site: Leaving) -> Plan:
        if not site.node["joined"]:
            return Plan()
        try:
            member = nodes.connect(site.cluster, site.node["identity"])
        except nodes.NoClusterError as reason:
            return Plan(warnings=[f"The Node keeps its pool's label, if it has one, because {reason}."])
        steps = [*device_plugin.leaving_steps(member), *dra_moves.leaving_steps(member)]
        return Plan(steps, {"pool": plugin_label.pool(plugin_label.value(member.node))})

    def remove(self, site: Leaving) -> Plan:
        if not (site.shared and site.node["joined"]):
            return Plan()
        try:
            member = nodes.connect(site.cluster, site.node["identity"])
        except nodes.NoClusterError as reason:
            raise GpuNodeError(
                f"The shared objects cannot be deleted, because {reason}. Set gpunode_kubeconfig, or set "
                "k8s_gpu_stack_remove_shared to false."
            ) from None
        wanted, handler = site.wanted[self.name], site.node["record"].get("runtime_handler", "nvidia")
        pool = site.withdrawn[self.name].get("pool") or str(wanted["pool"])
        return Plan(retirement.steps(member, pool, str(wanted["namespace"]), handler))


def _versions(site: Site, wanted: Wanted) -> dict[str, object]:
    runtime = site.foresee("runtime")
    return {
        "driver": (site.foresee("driver") or site.node["driver"] or {}).get("version"),
        "toolkit": site.foresee("toolkit").get("version"),
        **({runtime["kind"]: runtime["version"]} if runtime else {}),
        "device_plugin": None if wanted["mode"] == "external" else names.release_of(wanted["image"]),
    }


def _require_dra_driver(site: Site) -> None:
    version = (site.foresee("driver") or site.node["driver"] or {}).get("version") or ""
    if not site.node["dra"]["answers"] and (obstacle := dra_plugin.driver_obstacle(version)):
        raise GpuNodeError(obstacle)


def _refuse_mps_beside_dra(wanted: Wanted) -> None:
    if mps.replicas(wanted["mps"]) > 1:
        raise GpuNodeError(
            "k8s_gpu_stack_device_plugin_mps is set for a node with DRA, whose pods would find their GPUs in exclusive "
            "mode and no MPS. Unset it for this node, and ask for MPS in the ResourceClaims."
        )


def _require_mig_strategy(site: Site, wanted: Wanted) -> None:
    layout, strategy = wanted["mig_layout"], wanted["mig_strategy"]
    profiles = site.node["mig_profiles"] if layout is None else plugin_settings.mig_profiles(layout)
    if profiles and mps.replicas(wanted["mps"]) > 1:
        raise GpuNodeError(plugin_settings.mps_fault(profiles))
    if site.live and wanted["mode"] != "external" and not plugin_settings.can_offer(strategy, profiles):
        raise GpuNodeError(
            f"The node's MIG layout has {', '.join(profiles)}, which the device plugin cannot offer with the MIG "
            f"strategy {strategy}. Set k8s_gpu_stack_device_plugin_mig_strategy to mixed, or to single for one "
            "profile, for the node's whole pool."
        )


def _require_uuids(site: Site, wanted: Wanted) -> None:
    given = site.wanted.get("hardware", {}).get("ignored_gpus")
    ignored = site.node["record"].get("ignored_gpus") if given is None else given
    if ignored and plugin_settings.environment(wanted["flags"], wanted["env"]).get("DEVICE_ID_STRATEGY") == "index":
        raise GpuNodeError(
            "device-id-strategy is index, and gpunode_ignored_gpus hides a GPU from the device plugin. The plugin and "
            "the toolkit would count differently, and a pod could get that GPU. Leave the flag out of "
            "k8s_gpu_stack_device_plugin_flags."
        )
