"""The Node labels of GPU Feature Discovery. This stores what is wanted, and whoever checks the node publishes them."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from ..._base import records
from ..._base.files import read_verbatim
from ..._base.plan import Plan, set_file
from ..component import Component, Walk, Wanted
from ..departure import Departure, Removal, removing


class Labels(Component):
    name = "labels"

    def options(self) -> dict[str, Any]:
        return {
            "enabled": {"type": "bool", "default": True},
            "presence": {"type": "bool", "default": False},
            "plugin": {"type": "str", "default": "daemonset"},
            "mig_strategy": {"type": "str", "default": "none"},
            "time_slicing": {"type": "dict", "default": {}},
            "time_slicing_rename": {"type": "bool", "default": False},
            "mps": {"type": "dict", "default": {}},
            "mps_rename": {"type": "bool", "default": False},
        }

    def plan(self, walk: Walk, wanted: Wanted) -> Plan:
        from . import wish  # not for the boot gate

        offer = wish.offer_of(wanted["mig_strategy"], "mps", wanted["mps"], renames=wanted["mps_rename"])
        if not offer.replicas:
            offer = wish.offer_of(
                wanted["mig_strategy"], "time-slicing", wanted["time_slicing"], renames=wanted["time_slicing_rename"]
            )
        goal = wish.LabelWish(offer, wanted["plugin"] != "external", wanted["presence"])
        text = records.as_text(asdict(goal), sort_keys=True) if wanted["enabled"] else ""
        steps = set_file(wish.PATH, read_verbatim(wish.PATH), text)
        return Plan([*removing([wish.SEEN]), *steps] if steps else [])

    def remove(self, departure: Departure) -> Removal:
        """The agent takes them off the Node."""
        from . import wish

        return Removal(steps=removing([wish.SEEN, wish.PATH]))
