"""Whether a DaemonSet would keep its pod on a Node."""

import re
from collections.abc import Mapping

from .api import Api, ApiError, Object
from .pods import controller_of


def template_of(api: Api, pod: Object) -> Object | None:
    """The pod spec of its DaemonSet, if it has one. The pod's own affinity only names its Node."""
    owner = controller_of(pod)
    if owner.get("kind") != "DaemonSet":
        return None
    try:
        found = api.get(f"/apis/apps/v1/namespaces/{pod['metadata']['namespace']}/daemonsets/{owner['name']}")
    except ApiError as error:
        if error.status != 403:
            raise
        found = {"spec": {"template": pod}}
    return found["spec"]["template"]["spec"] if found else None


def tolerates(pod_spec: Object, key: str) -> bool:
    """A taint of our own with the effect NoSchedule."""
    return any(
        toleration.get("key", "") in ("", key) and toleration.get("effect", "") in ("", "NoSchedule")
        for toleration in pod_spec.get("tolerations", [])
    )


def selects(pod_spec: Object, labels: Mapping[str, str]) -> bool:
    """Whether a DaemonSet with this template wants a pod on a Node with these labels."""
    affinity = pod_spec.get("affinity", {}).get("nodeAffinity", {})
    terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms") or [{}]
    return pod_spec.get("nodeSelector", {}).items() <= labels.items() and any(
        all(_holds(expression, labels) for expression in term.get("matchExpressions", [])) for term in terms
    )


def _holds(expression: Object, labels: Mapping[str, str]) -> bool:
    value, operator, values = labels.get(expression["key"]), expression["operator"], expression.get("values", [])
    if operator in ("Gt", "Lt"):
        difference = int(value) - int(values[0]) if value and re.fullmatch(r"-?[0-9]+", value) else 0
        return difference > 0 if operator == "Gt" else difference < 0
    has = value is not None
    return {"In": value in values, "NotIn": value not in values, "Exists": has, "DoesNotExist": not has}[operator]
