"""This machine's Node and its pods, which is all that the kubelet's credentials may touch."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote, urlencode

from .._base.errors import GpuNodeError
from .._host import system
from . import cordon, kubeconfig, kubelet, node_events, slices
from .api import Api, RefusedError
from .pod_resources import GPU_RESOURCE_PREFIX

_TRIES = 5


class OwnNode:
    def __init__(self, api: Api, name: str) -> None:
        self._api, self._name, self._path = api, name, f"/api/v1/nodes/{quote(name, safe='')}"

    @classmethod
    def connect(cls) -> OwnNode:
        path = kubelet.kubeconfig()
        if path is None:
            raise GpuNodeError("The kubelet has no credentials yet.")
        api = Api(kubeconfig.read(path))
        return cls(api, node_name(api))

    def get(self) -> dict[str, Any]:
        return dict(self._api.call("GET", self._path))

    def patch(self, patch: Mapping[str, Any] | None) -> None:
        if patch:
            path = f"{self._path}?fieldManager={cordon.FIELD_MANAGER}"
            self._api.call("PATCH", path, patch, "application/merge-patch+json")

    def change(
        self,
        patch_for: Callable[[Mapping[str, Any]], Mapping[str, Any] | None],
        node: Mapping[str, Any],
        as_user: str = "",
    ) -> None:
        """For a patch with a resource version, starting from `node` as it was last read."""
        writer = OwnNode(self._api.acting_as(as_user), self._name) if as_user else self
        for _ in range(_TRIES):
            try:
                return writer.patch(patch_for(node))
            except RefusedError as error:
                if error.status != 409:
                    raise
            node = self.get()
        raise GpuNodeError(
            f"Node {self._name} was changed by others during each of {_TRIES} tries to patch it, so the patch was not "
            f"made. See what writes to it with `kubectl get node {self._name} --watch`."
        )

    def patch_condition(self, condition: Mapping[str, Any]) -> None:
        # A plain merge would replace the kubelet's conditions too.
        path = f"{self._path}/status?fieldManager={cordon.FIELD_MANAGER}"
        self._api.call("PATCH", path, {"status": {"conditions": [condition]}}, "application/strategic-merge-patch+json")

    def record_event(self, reason: str, message: str, *, warning: bool = False) -> None:
        self._api.call(
            "POST", node_events.PATH, node_events.event(self._name, reason, message, time.time(), warning=warning)
        )

    def failed_pods(self) -> list[dict[str, Any]]:
        # Version 0 is served from the cache. Before Kubernetes 1.31, any other has etcd read every pod of the cluster.
        query = urlencode({"fieldSelector": f"spec.nodeName={self._name},status.phase=Failed", "resourceVersion": 0})
        return list(self._api.call("GET", f"/api/v1/pods?{query}")["items"])

    def offered_by_dra(self) -> list[slices.Device]:
        query = urlencode({"fieldSelector": slices.selector(self._name)})
        for version in slices.API_VERSIONS:
            try:
                return slices.offered(
                    self._api.call("GET", f"/apis/resource.k8s.io/{version}/resourceslices?{query}")["items"]
                )
            except RefusedError as error:
                if error.status != 404:
                    raise
        return []

    def delete_pod(self, pod: Mapping[str, Any]) -> bool:
        """False if it had gone. A StatefulSet gives its successor the same name, so this goes by the UID."""
        metadata = pod["metadata"]
        path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}"
        try:
            self._api.call("DELETE", path, {"preconditions": {"uid": metadata["uid"]}})
        except RefusedError as error:
            if error.status not in (404, 409):
                raise
            return False
        return True


def node_name(api: Api) -> str:
    """A cloud provider can name a Node anything, but the kubelet's user is named after it."""
    with contextlib.suppress(RefusedError):  # before Kubernetes 1.28
        review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
        reply = api.call("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", review)
        user = str(reply.get("status", {}).get("userInfo", {}).get("username", ""))
        if user.startswith("system:node:"):
            return user.removeprefix("system:node:")
    return (kubelet.observe().node_name or system.identity().hostname).lower()


def condition_of(node: Mapping[str, Any], kind: str) -> Mapping[str, str]:
    return next((entry for entry in node.get("status", {}).get("conditions", ()) if entry["type"] == kind), {})


def allocatable_gpus(node: Mapping[str, Any]) -> dict[str, int]:
    """What the scheduler is offered, by resource. The API server writes 1000 as 1k."""
    amounts = node.get("status", {}).get("allocatable", {}).items()
    return {name: int(amount.replace("k", "000")) for name, amount in amounts if name.startswith(GPU_RESOURCE_PREFIX)}


def is_of_this_boot(node: Mapping[str, Any]) -> bool:
    """Until the kubelet has reported, a Node's status is what it was before the reset."""
    return bool(node.get("status", {}).get("nodeInfo", {}).get("bootID") == system.identity().boot_id)
