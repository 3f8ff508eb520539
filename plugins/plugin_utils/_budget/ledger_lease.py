"""The Lease that holds a rollout's ledger. It exists only while there is something to remember."""

import json
import random
import time
from collections.abc import Callable
from typing import TypeVar

from ...module_utils._base.errors import GpuNodeError
from ...module_utils._kubelet import node_events
from .._kube.api import Api, ApiError, Object
from .ledger import MARGIN, Ledger

T = TypeVar("T")
FORMAT = "1"
_FORMAT, _LEDGER = "gpunode.stack/format", "gpunode.stack/ledger"
_CONTENTION_SECONDS = 300


def name_for(pool: str) -> str:
    return f"gpunode-rollout-{pool}"


class LedgerLease:
    def __init__(self, api: Api, namespace: str, pool: str) -> None:
        self.api, self.namespace, self.name = api, namespace, name_for(pool)
        self.collection = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._path = f"{self.collection}/{self.name}"

    def read(self) -> Ledger:
        return self.parse(self.api.get(self._path))

    def change(self, edit: Callable[[Ledger], T]) -> T:
        """`edit` runs again whenever another writer came first, or the reply to our own write was lost."""
        give_up, pause = time.monotonic() + _CONTENTION_SECONDS, 0.02
        while time.monotonic() < give_up:
            lease = self.api.get(self._path)
            ledger = self.parse(lease)
            before = _as_text(ledger)
            result = edit(ledger)
            if (_as_text(ledger) == before and not (lease and ledger.is_idle)) or self._write(lease, ledger):
                return result
            time.sleep(random.uniform(0, pause))
            pause = min(2 * pause, 1)
        raise GpuNodeError(
            f"Others changed the Lease {self.namespace}/{self.name} before us for {_CONTENTION_SECONDS} s on end. "
            "Run with fewer forks, or split the fleet into rollouts with gpunode_rollout_name."
        )

    def parse(self, lease: Object | None) -> Ledger:
        if lease is None:
            return Ledger()
        annotations = lease["metadata"].get("annotations", {})
        if annotations.get(_FORMAT, FORMAT) != FORMAT:
            raise GpuNodeError(
                f"The Lease {self.namespace}/{self.name} has format {annotations[_FORMAT]}, from a newer "
                "gpunode.stack, so its budget cannot be kept from here. Finish that rollout with that version."
            )
        try:
            return Ledger.of(json.loads(annotations[_LEDGER]))
        except (ValueError, KeyError, TypeError, AttributeError):
            raise GpuNodeError(
                f"The Lease {self.namespace}/{self.name} has no ledger that can be read, so it is not known which "
                "nodes are being worked on. Make sure that no rollout runs, then delete the Lease: "
                f"`kubectl delete lease --namespace {self.namespace} {self.name}`."
            ) from None

    def _write(self, lease: Object | None, ledger: Ledger) -> bool:
        try:
            if not ledger.is_idle:
                method, path = ("PUT", self._path) if lease else ("POST", self.collection)
                self.api.text(method, path, self._manifest(lease, ledger))
            elif lease:
                conditions = {key: lease["metadata"][key] for key in ("uid", "resourceVersion")}
                self.api.text("DELETE", self._path, {"preconditions": conditions})
        except ApiError as error:
            if error.status == 409 or (lease and error.status == 404):
                return False
            raise
        return True

    def _manifest(self, lease: Object | None, ledger: Ledger) -> Object:
        now = self.api.now()
        metadata = lease["metadata"] if lease else {"labels": {"app.kubernetes.io/managed-by": "gpunode.stack"}}
        annotations = {_FORMAT: FORMAT, _LEDGER: _as_text(ledger)}
        # The spec is for people and their tools. Only the ledger is read back.
        return {
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {
                # With the UID, the server will not make the Lease anew if it was deleted meanwhile.
                **{key: metadata[key] for key in ("uid", "resourceVersion", "labels") if key in metadata},
                "name": self.name,
                "annotations": metadata.get("annotations", {}) | annotations,
            },
            "spec": {
                "holderIdentity": "halted" if ledger.halt else ",".join(ledger.controllers) or "interrupted",
                "renewTime": node_events.timestamp(now).replace("Z", ".000000Z"),
                "leaseDurationSeconds": int(max([MARGIN, *(slot.until - now for slot in ledger.slots.values())])),
            },
        }


def _as_text(ledger: Ledger) -> str:
    return json.dumps(ledger.stored(), default=vars, separators=(",", ":"))  # asdict would copy every slot first
