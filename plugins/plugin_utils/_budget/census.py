"""Count the Nodes that are down, in one request a selector however many there are, and admit a node on that count."""

import time
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ...module_utils._base.errors import GpuNodeError
from .._kube.api import Api, Object
from .._kube.names import DRA_LABEL, PLUGIN_LABEL
from .ledger import Census, Ledger

EVERY_NODE = ("",)
# As `kubectl get nodes` asks: a row of some 150 bytes for each Node, whose object has ten thousand or more.
_TABLE = "application/json;as=Table;v=v1;g=meta.k8s.io"
_LARGEST_CLUSTER = 5000
_FRESH_SECONDS = 3  # how old a census may be when a slot is granted on it
_RECOUNT_SECONDS = {True: 30, False: 5}  # while a node is being worked on, and while none is


class _Row(NamedTuple):
    status: str
    group: str


class Admission:
    """Whether one node may have a slot. It counts when a slot might be granted, and seldom otherwise."""

    def __init__(self, api: Api, selectors: Sequence[str], name: str, group: str = "") -> None:
        self._api, self._selectors, self._name, self._group = api, selectors, name, group
        self._topology = ""  # of the last census
        self._census: Census | None = None
        self._taken = 0.0
        self._releases = 0
        self._abandoned: list[str] = []
        self._refusal = ""  # by the last census
        self._most_slots = 0  # since then

    def obstacle(self, ledger: Ledger, me: str, target: str) -> str:
        """Also frees the slots of dead runs whose nodes are fit."""
        # A census can show a node that got its slot after the ledger was read, and whose release makes room.
        self._most_slots = max(self._most_slots, len(ledger.slots))
        own = ledger.slots.get(self._name)
        if (plain := ledger.obstacle(me, self._name, target, None, self._group)) or (own and own.holder == me):
            return plain
        now, age = self._api.now(), time.monotonic() - self._taken
        abandoned = ledger.abandoned(now)
        if (topology := ledger.topology(me)) != self._topology:
            self._topology, self._census, self._refusal = topology, None, ""
        may_join = bool(self._group and topology) and ledger.has_at_work(self._group)
        no_more_room = len(ledger.slots) >= self._most_slots and abandoned == self._abandoned and not may_join
        if self._refusal and no_more_room and age < _RECOUNT_SECONDS[ledger.is_at_work(now)]:
            return self._refusal
        # After the ledger was read: a node that has left it since may have stayed down, but then our write fails.
        is_current = age < _FRESH_SECONDS and (ledger.releases, abandoned) == (self._releases, self._abandoned)
        if self._census is None or not is_current:
            self._census = take(self._api, self._selectors, [self._name, *ledger.slots, *ledger.failures], topology)
            self._taken, self._releases, self._abandoned = time.monotonic(), ledger.releases, abandoned
        self._most_slots, ledger.size = len(ledger.slots), ledger.units_in(self._census, me)
        ledger.reap(self._census, now)
        if own:  # it says from whom the node is taken over
            ledger.slots[self._name] = own
        self._refusal = ledger.obstacle(me, self._name, target, self._census, self._group)
        return self._refusal


def selectors_for(node: Object) -> tuple[str, ...]:
    """The GPU nodes are those that any of these matches, by labels that they keep while they are down."""
    labels = node["metadata"].get("labels", {})
    if PLUGIN_LABEL in labels or DRA_LABEL in labels:
        return PLUGIN_LABEL, DRA_LABEL
    return ("nvidia.com/gpu.present=true",) if labels.get("nvidia.com/gpu.present") == "true" else EVERY_NODE


def group_of(node: Object, topology: str) -> str:
    value = node["metadata"].get("labels", {}).get(topology)
    return f"{topology}={value}" if value else ""


def take(api: Api, selectors: Sequence[str], also: Iterable[str], topology: str = "") -> Census:
    """`also` are Nodes that count even if the selectors miss them, unless they have been deleted."""
    tables = (
        table
        for each in selectors
        for table in api.pages("/api/v1/nodes", _LARGEST_CLUSTER, label_selector=each or None, **_as_table(topology))
    )
    return _with(api, _rows(api, tables, topology), also, topology)


def of(api: Api, names: Iterable[str]) -> Census:
    return _with(api, {}, names, "")


def _as_table(topology: str) -> dict[str, Any]:
    return {"accept": _TABLE, "include_object": "Metadata" if topology else "None"}


def _with(api: Api, rows: dict[str, _Row], names: Iterable[str], topology: str) -> Census:
    for name in set(names) - rows.keys():
        rows |= _rows(api, filter(None, [api.get(f"/api/v1/nodes/{name}", **_as_table(topology))]), topology)
    down = frozenset(name for name, row in rows.items() if row.status != "Ready")
    return Census(len(rows), down, {name: row.group for name, row in rows.items() if row.group})


def _rows(api: Api, tables: Iterable[Object], topology: str) -> dict[str, _Row]:
    rows: dict[str, _Row] = {}
    for table in tables:
        columns = [column["name"] for column in table.get("columnDefinitions") or []]
        if not {"Name", "Status"} <= set(columns):
            raise GpuNodeError(
                f"{api.server} does not list Nodes as it does for `kubectl get nodes`, so those that are down cannot "
                "be counted. If a proxy is in front of it, let that pass the Accept header on."
            )
        name, status = columns.index("Name"), columns.index("Status")
        for row in table["rows"] or []:
            rows[row["cells"][name]] = _Row(row["cells"][status], topology and group_of(row["object"], topology))
    return rows
