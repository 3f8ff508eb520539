"""The pod that shows whether a pod can use a GPU: where it runs, and how it is sure to go."""

import base64
import re
import secrets
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Any, Self

from ...module_utils._base import waiting
from ...module_utils._base.errors import GpuNodeError
from ...module_utils._base.plan import Step
from ...module_utils._gpu import cuda_kernel
from . import permissions, probe_claim, probe_program
from .api import Api, ApiError, Object, tolerating
from .nodes import Member
from .permissions import Permission
from .pods import PODS, has_ended

NAMESPACE = "gpunode-probe"
LABEL = "gpunode.stack/probe"
WITHOUT = "To do without the probe, set k8s_gpu_stack_probe=false."
# A live run looks at its pod at least every second, and deletes it once it has ended.
COLLECTION_SECONDS = 15
_MANAGED = {"app.kubernetes.io/managed-by": "gpunode.stack"}
_RESTRICTED = {
    "pod-security.kubernetes.io/enforce": "restricted",
    "pod-security.kubernetes.io/enforce-version": "latest",
}
_NOBODY = 65534
_API_PATIENCE = 15
NO_KERNEL = "no kernel is wanted"
# Its report is the termination message, which takes no right to read logs.
# With LD_TRACE_LOADED_OBJECTS, glibc's loader looks for libcuda as it would for a job, and runs nothing.
_SCRIPT = f"""
[ ! -w /dev/termination-log ] || exec >/dev/termination-log 2>&1
nvidia-smi -L || exit
(: </dev/nvidia-uvm) && echo has: /dev/nvidia-uvm || echo lacks: /dev/nvidia-uvm
case $(LD_TRACE_LOADED_OBJECTS=1 LD_PRELOAD=libcuda.so.1 nvidia-smi 2>&1) in
*"libcuda.so.1 => /"*) echo has: libcuda.so.1 ;;
*"'libcuda.so.1' from LD_PRELOAD cannot be preloaded"*) echo lacks: libcuda.so.1 ;;
esac
[ -n "$1" ] || {{ echo {NO_KERNEL}; exit 0; }}
{probe_program.SCRIPT}
"""
# As runc and crun put it. The state's reason is the same as for a hook that fails.
_NO_SHELL = re.compile(r"""["`]sh\\*["`].* not found""")


@dataclass(frozen=True)
class Probe:
    image: str
    timeout: int
    pull_secrets: tuple[str, ...]
    plugin_namespace: str
    runtime_class: str = ""
    computes_on: str = ""  # the Node's architecture, if the kernel is to run
    has_shell: bool = True
    claims: bool = False  # it asks for a device of a DeviceClass, and not for a resource

    @classmethod
    def of(cls, params: Mapping[str, Any], runtime_class: str = "") -> Self:
        """From node_check's options."""
        names = tuple(dict.fromkeys(name.strip() for name in params["probe_pull_secrets"] if name.strip()))
        return cls(params["probe_image"], params["probe_timeout"], names, params["namespace"], runtime_class)

    @property
    def namespaces(self) -> list[str]:
        """It runs in the first that takes it. Its own may not have been made, and has not the plugin's Secrets."""
        both = (self.plugin_namespace, NAMESPACE) if self.pull_secrets else (NAMESPACE, self.plugin_namespace)
        return list(dict.fromkeys(both))


def namespace_steps(api: Api) -> list[Step]:
    """None for credentials that may not make it: theirs is examples/rbac.yml's, or the plugin's."""
    path = f"/api/v1/namespaces/{NAMESPACE}"
    metadata = {"name": NAMESPACE, "labels": {**_MANAGED, **_RESTRICTED}}
    manifest = {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}

    def create() -> None:
        with tolerating(409):  # another host created it in the same moment
            api.apply(path, manifest)

    with tolerating(403):
        if not api.get(path):
            api.apply(path, manifest, dry_run=True)
            return [Step(f"create Namespace {NAMESPACE}", create)]
    return []


def manifest(probe: Probe, node: str, resource: str) -> Object:
    script, seed = ["sh", "-c", _SCRIPT, "probe"], secrets.randbits(32)
    if processor := probe_program.PROCESSORS.get(probe.computes_on):
        script += [base64.b64encode(probe_program.build(processor, seed)).decode(), str(seed)]
    environment = {"NVIDIA_DRIVER_CAPABILITIES": "compute,utility", **cuda_kernel.ENVIRONMENT}
    container = {
        "name": "probe",
        "image": probe.image,
        "command": script if probe.has_shell else ["nvidia-smi", "-L"],
        "env": [{"name": name, "value": value} for name, value in environment.items()],
        "resources": {"limits": {resource: "1"}},
        "workingDir": "/gpunode",
        "volumeMounts": [{"name": "program", "mountPath": "/gpunode"}],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    name = f"gpunode-probe-{secrets.token_hex(6)}"
    place: Object = {"nodeName": node}
    if probe.claims:
        container["resources"], place = {"claims": [{"name": "gpu"}]}, probe_claim.pod_fields(name, node)
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        # With a name of our own choice, the request bears repeating, and no reply is needed to delete the pod.
        "metadata": {"name": name, "labels": {LABEL: "true", **_MANAGED}},
        "spec": {
            **place,
            **({"runtimeClassName": probe.runtime_class} if probe.runtime_class else {}),
            **({"imagePullSecrets": [{"name": name} for name in probe.pull_secrets]} if probe.pull_secrets else {}),
            "restartPolicy": "Never",
            "activeDeadlineSeconds": probe.timeout + 60,  # frees the GPU even if the controller dies
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": False,
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": _NOBODY,
                "runAsGroup": _NOBODY,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "tolerations": [{"operator": "Exists"}],
            "containers": [container],
            # In memory, since the kubelet's disk may be mounted noexec.
            "volumes": [{"name": "program", "emptyDir": {"medium": "Memory", "sizeLimit": "1Mi"}}],
        },
    }


def run(member: Member, probe: Probe, resource: str) -> Object:
    """The pod as it was last seen. If its image has no shell, a second pod runs only nvidia-smi."""

    def lacks_shell(pod: Object) -> bool:
        return probe.has_shell and bool(_NO_SHELL.search(report(pod)))

    def is_over(pod: Object | None) -> bool:
        return not pod or has_ended(pod) or lacks_shell(pod)

    api = member.api.patient(_API_PATIENCE)
    path = _path(_create(api, probe, manifest(probe, member.name, resource)))
    look = partial(api.get, path)
    try:
        with probe_claim.granted(api, path, resource) if probe.claims else nullcontext():
            pod = waiting.poll(look, is_over, timeout=probe.timeout, eager=True)
    finally:
        _delete(api, path)
    if pod is None:
        raise GpuNodeError(
            "Someone else deleted the probe pod before its result was read, as a drain does. Run "
            "gpunode.stack.validate again."
        )
    if not lacks_shell(pod):
        return pod
    waiting.poll(look, lambda seen: not seen, timeout=COLLECTION_SECONDS, eager=True)  # it may have the last GPU
    return run(member, replace(probe, has_shell=False), resource)


def report(pod: Object) -> str:
    return "".join(state.get("message", "") for state in _states(pod))


def ran_out_of_memory(pod: Object) -> bool:
    return any(state.get("reason") == "OOMKilled" for state in _states(pod))


def _states(pod: Object) -> list[Object]:
    containers = pod.get("status", {}).get("containerStatuses", [])
    return [state for container in containers for state in container.get("state", {}).values()]


def obstacle(member: Member, probe: Probe) -> str:
    """Why the cluster would not take a probe, or nothing. An upgrade must know that before it drains."""
    try:
        taken = _create(member.api, probe, manifest(probe, member.name, "nvidia.com/gpu"), dry_run="All")
    except ApiError as error:
        if error.status != 403:
            raise
        return f"{error} examples/rbac.yml makes the probe's namespace, and grants what it needs. {WITHOUT}"
    lacking = ", ".join(map(str, permissions.missing(member.api, _needs(probe, taken["metadata"]["namespace"]))))
    return lacking and f"The cluster credentials may not {lacking}. examples/rbac.yml grants that. {WITHOUT}"


def missing_permissions(api: Api, probe: Probe) -> list[Permission]:
    """In the namespace where the fewest are missing, and in its own if it comes to the same."""
    namespaces = (NAMESPACE, probe.plugin_namespace)
    return min((permissions.missing(api, _needs(probe, name)) for name in namespaces), key=len)


def _needs(probe: Probe, namespace: str) -> list[Permission]:
    for_pod = [Permission(verb, "pods", namespace=namespace) for verb in ("create", "get", "delete")]
    return [*for_pod, *(probe_claim.needs(namespace) if probe.claims else ())]


def _create(api: Api, probe: Probe, manifest: Object, dry_run: str | None = None) -> Object:
    """The manifest, with the namespace that took it."""
    refusals = []
    for namespace in probe.namespaces:
        pod = {**manifest, "metadata": {**manifest["metadata"], "namespace": namespace}}
        try:
            api.text("POST", f"/api/v1/namespaces/{namespace}/pods", pod, dry_run=dry_run)
        except ApiError as error:
            if error.status == 409 and error.may_have_landed:
                return pod
            if error.may_have_landed and not dry_run:
                with suppress(ApiError):  # it is then the next run's to sweep
                    _delete(api, _path(pod))
            if error.status not in (403, 404):
                raise
            refusals.append(f"In {namespace}: {error.said}.")
        else:
            return pod
    raise ApiError(f"The cluster refuses the probe pod. {' '.join(refusals)}", 403)


def sweep(member: Member, *, unscheduled: bool = False) -> None:
    """Delete the Node's probes that a killed run has left. Those of a run that lives stay."""

    def look() -> list[Object]:
        return list(member.api.list(PODS, field_selector=member.on_node, label_selector=f"{LABEL}=true"))

    found = look()
    if unscheduled:  # one that waits for its claim is on no Node
        found += member.api.list(PODS, field_selector="spec.nodeName=", label_selector=f"{LABEL}=true")
    overdue = {_path(pod) for pod in found if is_overdue(pod, member.api.now())}
    ended = {_path(pod) for pod in found if has_ended(pod)} - overdue
    if ended:
        ended = waiting.poll(lambda: ended & set(map(_path, look())), lambda left: not left, timeout=COLLECTION_SECONDS)
    for path in overdue | ended:
        with tolerating(403):  # it was made with other credentials, in a namespace that is not for these
            _delete(member.api, path)


def is_probe(pod: Object) -> bool:
    return bool(pod["metadata"].get("labels", {}).get(LABEL) == "true")


def is_overdue(pod: Object, now: float) -> bool:
    """Its run has stopped waiting for it. Both times are the API server's."""
    age = now - datetime.fromisoformat(pod["metadata"]["creationTimestamp"]).timestamp()
    return bool(age > pod["spec"].get("activeDeadlineSeconds", float("inf")))


def _path(pod: Object) -> str:
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"


def _delete(api: Api, path: str) -> None:
    with tolerating(404):
        api.text("DELETE", path)
