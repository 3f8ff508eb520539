"""What a drain does with each pod, by kubectl's rules and what GPU clusters need besides. No I/O."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any, Literal, Self

from ...module_utils._base.errors import GpuNodeError
from .._kube import probe
from .._kube.api import Object
from .._kube.pods import controller_of, has_ended, is_static, label
from .._kube.transport import MOST_CONNECTIONS
from . import gpu_pods
from .blockers import Kind

_DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_TERM = rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_SECONDS)})"


@dataclass(frozen=True)
class Options:
    owner: str = "drain"
    timeout: int = 300
    pods: str = "all"
    gpu_resources: Sequence[str] = ()
    force: bool = False
    delete_emptydir_data: bool = False
    grace_period: int | None = None
    skip_terminating_after: int | None = None
    wait_for: Sequence[str] = ()
    wait_for_jobs: bool = True
    wait_for_protected: bool = True
    wait_timeout: int = 3600
    concurrency: int = 16
    uncordon_on_failure: bool = True
    holders: Collection[str] = ()  # UIDs of pods that were seen to have a GPU open, whatever their spec says
    stricken: Collection[str] = ()  # pods, as NAMESPACE/NAME, that have a GPU with a definite fault

    def __post_init__(self) -> None:
        least = {"timeout": 1, "wait_timeout": 1, "concurrency": 1, "grace_period": 0, "skip_terminating_after": 0}
        for name, bound in least.items():
            if (value := getattr(self, name)) is not None and value < bound:
                variable = f"gpunode_drain_{name}" if name.endswith("timeout") else "it"
                raise GpuNodeError(
                    f"{name} is {value}, which a drain cannot work with. Set {variable} to {bound} or more."
                )
        if self.concurrency > MOST_CONNECTIONS:
            raise GpuNodeError(f"concurrency is {self.concurrency}. Give {MOST_CONNECTIONS} or less.")
        if not all(selector.strip() for selector in self.wait_for):
            raise GpuNodeError(
                "wait_for has an empty selector, which would match every pod. "
                "Give gpunode_drain_wait_for labels, as app=train."
            )
        for name in self.gpu_resources:
            if not re.fullmatch(r"[^\s/]+/\S+", name):
                raise GpuNodeError(
                    f"gpu_resources has {name!r}, which is no device plugin's resource, so its pods would be missed. "
                    "Give gpunode_drain_gpu_resources a name that `kubectl describe node` shows, "
                    "or a pattern such as example.com/*."
                )

    @classmethod
    def of(cls, params: Mapping[str, Any]) -> Self:
        return cls(**{field.name: params[field.name] for field in fields(cls) if params.get(field.name) is not None})


@dataclass(frozen=True)
class Verdict:
    action: Literal["evict", "wait", "leave", "ignore", "block"]
    reason: str = ""
    kind: Kind = Kind.REFUSED  # of a block
    option: str = ""  # as the subject of `reason`


@dataclass(frozen=True)
class Circumstances:
    """What the pod's own object does not show."""

    gpu: bool = False
    chosen: bool = False  # by wait_for
    orphan: bool = False  # its DaemonSet is gone
    now: float = 0


def daemon_set_of(pod: Object) -> str:
    owner = controller_of(pod)
    return str(owner["name"]) if owner.get("kind") == "DaemonSet" else ""


def is_terminating(pod: Object) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def was_scheduled(pod: Object) -> bool:
    """Not bound by its own nodeName. The kubelet sets this condition for those, but only later."""
    return any(entry["type"] == "PodScheduled" for entry in pod.get("status", {}).get("conditions", []))


def tolerates_cordon(pod: Object) -> bool:
    return any(
        toleration.get("key", "") in ("", "node.kubernetes.io/unschedulable")
        and toleration.get("effect", "") in ("", "NoSchedule")
        for toleration in pod["spec"].get("tolerations", [])
    )


def decide(pod: Object, seen: Circumstances, options: Options) -> Verdict:
    finished = has_ended(pod)
    if _is_given_up(pod, seen.now, options.skip_terminating_after):
        return Verdict("leave", "it has been terminating for longer than skip_terminating_after")
    if daemon_set_of(pod) and not finished and not seen.orphan:
        return Verdict("leave", "it belongs to a DaemonSet")
    if is_static(pod):
        return Verdict("leave", "it is a static pod")
    if seen.chosen and not finished:
        return Verdict("wait", "chose it", option="wait_for")
    if options.pods == "gpu" and not (finished or seen.gpu) and gpu_pods.is_privileged(pod):
        return Verdict("leave", "it is privileged, but asks for no GPU and was not seen to use one")
    if options.pods == "gpu" and (finished or not seen.gpu):
        return Verdict("ignore")
    if finished or is_terminating(pod):  # nothing is left to lose
        return Verdict("evict")
    if probe.is_probe(pod):  # ours, from a validation that was killed
        return Verdict("evict")
    may_finish = label(pod) not in options.stricken  # or it is likely to hang for ever
    if may_finish and options.wait_for_protected and (annotation := _protection(pod, seen.now)):
        return Verdict("wait", f"it has the annotation {annotation}")
    if may_finish and options.wait_for_jobs and _is_job(pod, owner := controller_of(pod)):
        return Verdict("wait", f"it belongs to the {owner['kind']} {owner['name']}")
    scratch = _data_on_disk(pod)
    if scratch and not options.delete_emptydir_data:
        return Verdict("block", f"its local data (emptyDir {', '.join(scratch)}) would be lost", Kind.LOCAL_DATA)
    if (seen.orphan or not controller_of(pod)) and not options.force:
        return Verdict("block", "it has no controller that would start it again", Kind.BARE_POD)
    return Verdict("evict")


def why_terminating(pod: Object) -> str:
    metadata = pod["metadata"]
    if metadata.get("finalizers") and not metadata.get("deletionGracePeriodSeconds"):
        return f"it is being deleted, but waits for the finalizer {', '.join(metadata['finalizers'])}"
    return (
        f"it is being deleted, with a grace period of {metadata.get('deletionGracePeriodSeconds', 0)} s until "
        f"{metadata['deletionTimestamp']}, and the kubelet has not reported its end"
    )


def selector_text(selector: Object) -> str:
    """A LabelSelector as a query takes it."""
    forms = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}
    terms = [f"{key}={value}" for key, value in selector.get("matchLabels", {}).items()]
    for term in selector.get("matchExpressions", []):
        terms.append(forms[term["operator"]].format(term["key"], ",".join(term.get("values", []))))
    return ",".join(terms)


def _data_on_disk(pod: Object) -> list[str]:
    """A volume in memory, such as /dev/shm, is no more durable than the pod's processes, so it does not count."""
    return [
        volume["name"]
        for volume in pod["spec"].get("volumes", [])
        if "emptyDir" in volume and not volume["emptyDir"].get("medium", "").startswith(("Memory", "HugePages"))
    ]


def _is_given_up(pod: Object, now: float, after: int | None) -> bool:
    if not after or not is_terminating(pod):
        return False
    return now - datetime.fromisoformat(pod["metadata"]["deletionTimestamp"]).timestamp() > after


def _is_job(pod: Object, controller: Object) -> bool:
    """Also the pods of PyTorchJobs, workflows and their like, unless they say that an eviction is fine."""
    runs_to_an_end = (
        controller.get("kind", "").endswith("Job") or pod["spec"].get("restartPolicy", "Always") != "Always"
    )
    return bool(controller) and runs_to_an_end and pod["metadata"].get("annotations", {}).get(_SAFE_TO_EVICT) != "true"


def _protection(pod: Object, now: float) -> str:
    """The annotation by which the pod asks not to be evicted, if it has one."""
    annotations = pod["metadata"].get("annotations", {})
    if annotations.get(_SAFE_TO_EVICT) == "false":
        return f"{_SAFE_TO_EVICT}=false"
    value = annotations.get(_DO_NOT_DISRUPT, "")
    return f"{_DO_NOT_DISRUPT}={value}" if value == "true" or _is_within(value, pod, now) else ""


def _is_within(duration: str, pod: Object, now: float) -> bool:
    """Karpenter also takes a time from the pod's start, as Go writes it: 1h30m."""
    if not re.fullmatch(f"(?:{_TERM})+", duration):
        return False
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_TERM, duration))
    started = pod.get("status", {}).get("startTime")
    return not started or now < datetime.fromisoformat(started).timestamp() + seconds
