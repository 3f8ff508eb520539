"""Other sharing gives the devices other ids, so the kubelet would hand out again those that pods are using."""

from collections.abc import Sequence

from ....module_utils._base.errors import GpuNodeError
from ....module_utils._base.prose import listing
from ..._drain import drain_rules, gpu_pods
from ..._kube import pods
from ..._kube.api import Api, Object
from ..._kube.names import PLUGIN_LABEL
from ..._kube.nodes import Member
from .manifests import CONFIG_ANNOTATION, Plugin, digest, shares_through_mps

# The one setting that has no part in the ids.
_LIMITED, _UNLIMITED = '"failRequestsGreaterThanOne": true', '"failRequestsGreaterThanOne": false'


def require_idle_pool(api: Api, plugin: Plugin, found: Object) -> None:
    """Before a change of the pool's DaemonSet, which reaches all of its Nodes at once."""
    if not _has_same_ids(found["spec"]["template"], plugin):
        remedy = (
            f"Drain all Nodes of pool {plugin.pool} first. Or give the new settings a pool of their own "
            "(k8s_gpu_stack_device_plugin_pool), and move drained Nodes to it."
        )
        for node in api.list("/api/v1/nodes", label_selector=f"{PLUGIN_LABEL}={plugin.pool}"):
            _refuse_users(Member(api, node).pods(), remedy)


def require_idle_node(member: Member, plugin: Plugin) -> None:
    """Before a Node gets another plugin: that of another pool, or a static pod."""
    running = member.pods()
    ours = [pod for pod in running if PLUGIN_LABEL in pod["metadata"].get("labels", {})]
    if not all(_has_same_ids(pod, plugin) for pod in ours):
        _refuse_users(running, "Drain the Node first.")


def changes_hosts(pod: Object, plugin: Plugin) -> bool:
    """Whether the new plugin works only on a node that bootstrap has changed with it."""
    env = {each["name"] for each in pod["spec"]["containers"][0].get("env", [])}
    is_other_mps = (plugin.settings.has_mps or shares_through_mps(pod)) and not _has_same_ids(pod, plugin)
    return is_other_mps or (plugin.settings.has_imex and "IMEX_REQUIRED" not in env)


def _has_same_ids(pod: Object, plugin: Plugin) -> bool:
    """A DaemonSet's pod has its config in an annotation, and a static pod only the digest."""
    annotations, wanted = pod["metadata"].get("annotations", {}), plugin.settings.config
    present = annotations.get(f"{CONFIG_ANNOTATION}-digest") or digest(annotations.get(CONFIG_ANNOTATION, ""))
    return present in (digest(wanted.replace(_LIMITED, _UNLIMITED)), digest(wanted.replace(_UNLIMITED, _LIMITED)))


def _refuse_users(running: Sequence[Object], remedy: str) -> None:
    """A DaemonSet's pods do not count, since no drain would take them away."""
    users = [pod for pod in running if gpu_pods.shows_gpu(pod) and not drain_rules.daemon_set_of(pod)]
    if users:
        raise GpuNodeError(
            f"The sharing of Node {users[0]['spec']['nodeName']} would change while pods have its GPUs: "
            f"{listing(map(pods.label, users))}. Their GPUs would be offered to other pods as free. {remedy}"
        )
