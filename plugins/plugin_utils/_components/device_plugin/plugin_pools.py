"""The hosts of a pool share one DaemonSet. If they differ on it, each would overwrite the others' settings."""

from collections.abc import Mapping

from ....module_utils._base.errors import GpuNodeError
from ....module_utils._base.prose import listing
from ..._kube.api import Object

_OWN_POOL = "Give hosts with other settings a pool of their own (k8s_gpu_stack_device_plugin_pool)"


def review(host: str, pools: Mapping[str, Object]) -> list[str]:
    """For a host that would change its DaemonSet. `pools` has what device_plugin planned for each host of the run."""
    mine = pools[host]
    peers = {
        name: pool for name, pool in pools.items() if (pool["server"], pool["name"]) == (mine["server"], mine["name"])
    }
    rivals = sorted(name for name, pool in peers.items() if pool["settings"] != mine["settings"])
    if rivals:
        named = listing(rivals)
        raise GpuNodeError(
            f"{host} has other device plugin settings than {named}, yet shares the DaemonSet of pool {mine['name']} "
            f"with them, so each run would restart the plugin on all. {_OWN_POOL}, or make them agree."
        )
    members = sum(pool["member"] for pool in peers.values())
    if mine["nodes"] and not members:
        raise GpuNodeError(
            f"{host} would join pool {mine['name']} with other device plugin settings than its {mine['nodes']} Nodes "
            f"have, and change them there too. {_OWN_POOL}. To change the pool, include one of its hosts in the run."
        )
    outside = mine["nodes"] - members
    if outside <= 0:
        return []
    if mine["changes_hosts"]:
        raise GpuNodeError(
            f"The change of MPS or IMEX in pool {mine['name']} would reach {outside} Nodes outside of this run, whose "
            f"hosts would not have what the plugin then needs. Run on the whole pool. Or: {_OWN_POOL}."
        )
    return [f"The new device plugin settings of pool {mine['name']} also reach {outside} Nodes outside of this run."]
