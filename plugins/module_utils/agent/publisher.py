"""Tell the cluster what the gate and the watch have found: the GPUHealthy condition, and the gate's cordon."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from .. import cordon
from ..errors import GpuNodeError
from ..host import kubelet, maintenance, system
from ..host.files import read_text, write_atomically
from . import kubeconfig, metrics, reports
from .api import Api, RefusedError
from .reports import Report
from .settings import Settings

CONDITION = "GPUHealthy"
OWNER = "gate"
# Holds the UID of the Node that we have cordoned in this boot. If an operator lifts that cordon, it stays lifted.
_CORDONED = reports.DIRECTORY / "cordoned"
_PATIENCE = 900  # then systemd starts the unit again
_LONGEST_PAUSE = 30
_LONGEST_MESSAGE = 1000
_CONSEQUENCES = {
    "quarantine": "The boot gate keeps GPU work off the node",
    "block_kubelet": "The boot gate keeps the kubelet down",
    "warn": "The boot gate has let the kubelet start",
}


class OwnNode:
    def __init__(self, api: Api, name: str) -> None:
        self._api, self._path = api, f"/api/v1/nodes/{quote(name, safe='')}"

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

    def patch_condition(self, condition: Mapping[str, Any]) -> None:
        # A plain merge would replace the kubelet's conditions too.
        path, patch = (
            f"{self._path}/status?fieldManager={cordon.FIELD_MANAGER}",
            {"status": {"conditions": [condition]}},
        )
        self._api.call("PATCH", path, patch, "application/strategic-merge-patch+json")


def node_name(api: Api) -> str:
    """A cloud provider can name a Node anything, but the kubelet's user is named after it."""
    with contextlib.suppress(RefusedError):  # before Kubernetes 1.28
        review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
        reply = api.call("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", review)
        user = str(reply.get("status", {}).get("userInfo", {}).get("username", ""))
        if user.startswith("system:node:"):
            return user.removeprefix("system:node:")
    return (kubelet.observe().node_name or system.identity().hostname).lower()


def run(settings: Settings) -> bool:
    try:
        metrics.write(settings)
    except OSError as error:
        print(f"The metrics were not written: {error}", flush=True)
    deadline, pause, complaint = time.monotonic() + _PATIENCE, 2, ""
    while True:
        gate = reports.load(reports.GATE)
        report = reports.current(gate, reports.load(reports.WATCH) if settings.watch else None)
        try:
            if report:
                publish(OwnNode.connect(), report, quarantined=bool(gate and gate.failures and gate.policy != "warn"))
            return True
        except (GpuNodeError, OSError) as error:
            if str(error) != complaint:
                print(f"Trying again until this passes: {error}", flush=True)
            complaint = str(error)
        if time.monotonic() + pause > deadline:
            return False
        time.sleep(pause)
        pause = min(pause * 2, _LONGEST_PAUSE)


def publish(own: OwnNode, report: Report, *, quarantined: bool) -> None:
    node = own.get()
    try:
        if quarantined:
            _cordon(own, node)
        else:
            _uncordon(own, node)
    finally:
        own.patch_condition(condition(report, node))


def _cordon(own: OwnNode, node: Mapping[str, Any]) -> None:
    uid, patch = node["metadata"]["uid"], cordon.cordon_patch(node, OWNER)
    if read_text(_CORDONED) != uid and (patch or cordon.owner(node) == OWNER):
        own.patch(patch)
        write_atomically(_CORDONED, uid.encode())


def _uncordon(own: OwnNode, node: Mapping[str, Any]) -> None:
    patch, holder = cordon.uncordon_patch(node, OWNER), maintenance.holder()
    if patch and holder:
        raise GpuNodeError(f"The gate's cordon stays while {holder} is working on the node.")
    own.patch(patch)


def condition(report: Report, node: Mapping[str, Any]) -> dict[str, str]:
    status = {True: "True", False: "False", None: "Unknown"}[report.fit]
    message = f"The node is {report.summary}" if report.fit is not None else f"The checks {report.summary}"
    reason = "ChecksPassed"
    if report.cause:
        reason = "".join(word.title() for word in report.cause.id.replace("_", ".").split(".")) + "Failed"
        message = f"{_CONSEQUENCES[report.policy]}. {message}" if report.policy in _CONSEQUENCES else message
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(report.time))
    before = _condition_of(node)
    return {
        "type": CONDITION,
        "status": status,
        "reason": reason,
        "message": message[:_LONGEST_MESSAGE],
        "lastHeartbeatTime": now,
        "lastTransitionTime": (before.get("status") == status and before.get("lastTransitionTime")) or now,
    }


def _condition_of(node: Mapping[str, Any]) -> Mapping[str, str]:
    return next((entry for entry in node.get("status", {}).get("conditions", ()) if entry["type"] == CONDITION), {})


def withdraw(own: OwnNode, *, keep_condition: bool) -> None:
    node = own.get()
    own.patch(cordon.uncordon_patch(node, OWNER))
    if _condition_of(node) and not keep_condition:
        own.patch_condition({"type": CONDITION, "$patch": "delete"})
