"""The rules of a rollout: who may take which node down, and when. No I/O.

All controllers share one ledger, and change it by compare-and-swap. So the budget, the canary, the halt and a takeover
are each decided on one consistent state.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from ...module_utils._base.errors import GpuNodeError
from ...module_utils._base.prose import listing
from .._kube.process import Process

MARGIN = 120  # seconds on top of a phase's own deadline
# In the place of a target. It shares the budget with any rollout, and has no part in rivalry, failures or a halt.
HEALING = "gpunode.stack.heal"
_MOST_REASONS, _LONGEST_REASON = 100, 300  # an object's annotations hold 256 KiB


class Refusal(GpuNodeError):
    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


def allowance(budget: str, size: int) -> int:
    """A percentage is rounded down, as it is a limit, but lets at least one node go."""
    found = re.fullmatch(r"([0-9]+)|([0-9]{1,3})(?:\.([0-9]{1,3}))? ?%", budget.strip())
    if found and found[1] and int(found[1]):
        return int(found[1])
    thousandths = int(found[2] + (found[3] or "").ljust(3, "0")) if found and found[2] else 0
    if not 0 < thousandths <= 100_000:
        raise GpuNodeError(
            f"The budget is {budget!r}, which does not say how many nodes may be down at once. "
            "Set gpunode_max_unavailable (the module's budget) to a number from 1 up, or a percentage such as 10%."
        )
    return max(1, size * thousandths // 100_000)


@dataclass(frozen=True)
class Policy:
    rollout: str  # shared by the slices of one job
    budget: str = "1"
    canary: int = 1
    max_failures: int = 1


@dataclass(frozen=True)
class Census:
    """The Nodes that the budget is about."""

    size: int
    down: frozenset[str]
    groups: Mapping[str, str] = field(default_factory=dict)  # by Node that has the topology label, as LABEL=VALUE


@dataclass
class Controller:
    process: Process
    policy: Policy
    joined: int  # in the ledger's ticks, as are beat and rank
    beat: int
    rank: int = 0  # when its first target was accepted
    targets: list[str] = field(default_factory=list)
    silent: bool = False
    stalled: bool = False


@dataclass
class Slot:
    holder: str
    host: str  # in the holder's inventory
    target: str
    canary: bool
    phase: str = ""
    until: float = 0
    taken_from: str = ""
    previous_phase: str = ""

    def is_of_the_same_job(self, target: str) -> bool:
        """An upgrade does not go on where healing was interrupted, nor the other way round."""
        return (self.target == HEALING) == (target == HEALING)


@dataclass
class Halt:
    reason: str
    rollout: str
    targets: list[str]


@dataclass
class Ledger:
    tick: int = 0  # goes up with each sign of life, so that no controller's clock matters
    releases: int = 0
    size: int = 0
    controllers: dict[str, Controller] = field(default_factory=dict)
    slots: dict[str, Slot] = field(default_factory=dict)
    proven: dict[str, int] = field(default_factory=dict)  # by target: nodes that it has worked on
    failures: dict[str, str] = field(default_factory=dict)
    halt: Halt | None = None
    topologies: dict[str, str] = field(default_factory=dict)  # by controller: the label that its budget counts by
    groups: dict[str, str] = field(default_factory=dict)  # by slot, since a Node can lose its label while it is down

    @classmethod
    def of(cls, stored: dict[str, Any]) -> Self:
        controllers = {
            name: Controller(**entry | {"process": Process(**entry["process"]), "policy": Policy(**entry["policy"])})
            for name, entry in stored["controllers"].items()
        }
        slots = {node: Slot(**entry) for node, entry in stored["slots"].items()}
        halt = Halt(**stored["halt"]) if stored["halt"] else None
        return replace(cls(**stored), controllers=controllers, slots=slots, halt=halt)

    def stored(self) -> dict[str, Any]:
        """Without a topology it has no field that release 0.3 lacks, so that the two can share a rollout."""
        later = {
            "topologies": {
                name: label for name, label in self.topologies.items() if name in self.controllers and label
            },
            "groups": {node: group for node, group in self.groups.items() if node in self.slots and group},
        }
        return {name: value for name, value in (vars(self) | later).items() if value or name not in later}

    @property
    def is_idle(self) -> bool:
        return not (self.controllers or self.slots or self.halt or self.failures)

    # Who is alive

    def enter(self, process: Process, policy: Policy) -> None:
        if process.id not in self.controllers:
            self.tick += 1
            self.controllers[process.id] = Controller(process, policy, joined=self.tick, beat=self.tick)
        elif self.controllers[process.id].silent:
            self.beat(process.id)

    def beat(self, me: str) -> None:
        mine = self.controllers[me]
        self.tick += 1
        mine.beat = self.tick
        if mine.silent:  # another rollout may have begun meanwhile, so its targets have to be accepted anew
            mine.silent, mine.targets = False, []

    def bury(self, is_alive: Callable[[Process], bool | None], horizon: int = 0) -> None:
        """`horizon` is the tick of a beat of our own, long enough ago that a live controller has beaten since."""
        holders = {slot.holder for slot in self.slots.values()}
        for name, controller in list(self.controllers.items()):
            alive = is_alive(controller.process)
            if alive is None and controller.beat < horizon:
                controller.silent = True
            if alive is False or (controller.silent and name not in holders):
                del self.controllers[name]

    def is_live(self, name: str) -> bool:
        return name in self.controllers and not self.controllers[name].silent

    def is_at_work(self, now: float) -> bool:
        return any(self.is_live(slot.holder) and slot.until >= now for slot in self.slots.values())

    def stall(self, me: str) -> None:
        self.controllers[me].stalled = True

    def leave(self, me: str) -> None:
        del self.controllers[me]
        if not self.controllers and not self.halt:
            self.failures.clear()

    # Targets and halts

    def rivals(self, me: str, target: str) -> list[str]:
        """The live controllers that came first, if none of them has this target."""
        mine = self.controllers[me]
        active = {
            name: other for name, other in self.controllers.items() if {*other.targets} - {HEALING} and not other.silent
        }
        ours = [other.rank for other in active.values() if other.policy.rollout == mine.policy.rollout]
        seniors = {name: other for name, other in active.items() if other.rank < min(ours, default=self.tick + 1)}
        is_shared = target == HEALING or any(target in other.targets for other in seniors.values())
        return [] if is_shared else list(seniors)

    def accept(self, me: str, policy: Policy, target: str, topology: str = "") -> None:
        mine = self.controllers[me]
        mine.policy, self.topologies[me] = policy, topology
        if not mine.targets:
            self.beat(me)
            mine.rank = self.tick
        if target not in mine.targets:
            mine.targets.append(target)

    def clear_halt(self, me: str, target: str) -> bool:
        """Consent given at the start of a run does not cover a halt that came after, or that its own job caused."""
        mine = self.controllers[me]
        if not self.halt or mine.targets or (self.halt.rollout == mine.policy.rollout and target in self.halt.targets):
            return False
        self.halt = None
        self.failures.clear()
        self.proven.clear()
        return True

    def require_no_halt(self, target: str = "") -> None:
        if self.halt and target != HEALING:
            raise Refusal(
                "halted",
                f"The rollout is halted, and no further node is taken down: {self.halt.reason.rstrip('.')}. Fix the "
                "cause, then run again with -e gpunode_clear_halt=true (the module's clear_halt).",
            )

    # Slots

    def topology(self, me: str) -> str:
        """Runs that differ on it count single nodes, which breaks nobody's budget."""
        labels = {self.topologies.get(name, "") for name in self._binding(me)}
        return labels.pop() if len(labels) == 1 else ""

    def units_in(self, census: Census, me: str) -> int:
        """What a percentage is of. A Node that is down may have lost its label, and must not count as one more."""
        if not (topology := self.topology(me)):
            return census.size
        of_slots = {
            node: group for node in self.slots if (group := self.groups.get(node, "")).startswith(f"{topology}=")
        }
        groups = {**census.groups, **of_slots}
        alone = census.size - len(groups.keys() | (census.down - self.slots.keys()))
        return len(set(groups.values())) + max(0, alone)

    def has_at_work(self, group: str) -> bool:
        return any(self.groups.get(node) == group and self.is_live(slot.holder) for node, slot in self.slots.items())

    def obstacle(self, me: str, node: str, target: str, census: Census | None, group: str = "") -> str:
        """Why the node cannot have a slot now. Without a census, only what the ledger itself shows."""
        slot = self.slots.get(node)
        if slot and self.is_live(slot.holder):
            return "" if slot.holder == me else f"{slot.holder} is working on it (phase {slot.phase})"
        prefix, counted_groups = f"{self.topology(me)}=", census.groups if census else {}

        def units(names: Iterable[str]) -> set[str]:
            known = {
                name: (name == node and group) or self.groups.get(name) or counted_groups.get(name) for name in names
            }
            return {found if found and found.startswith(prefix) else name for name, found in known.items()}

        def leaves_no_room(names: Iterable[str], room: int) -> bool:
            taken = units(names)
            return len(taken) >= room and taken.isdisjoint(units([node]))

        live = [name for name, other in self.slots.items() if self.is_live(other.holder)]
        # Interrupted nodes count against all but each other, or none of them could ever be finished.
        counted = live if slot or census is None else list(self.slots)
        trying = [name for name in counted if self.slots[name].target == target]
        if (due := self._canaries_due(me, target)) > 0 and leaves_no_room(trying, due):
            return f"the canary goes first ({self._describe(trying)})"
        if slot and (census is None or node in census.down):
            return ""
        allowed = self._allowed(me, self.units_in(census, me) if census else self.size)
        down = set(counted) | census.down if census else set()
        if leaves_no_room(live, allowed):
            return f"the budget of {allowed} is in use ({self._describe(live)})"
        # Nodes that nobody works on may stay down for weeks, and must not keep an unfit one from being healed.
        is_over = bool(census) and node not in down and len(units(down)) > allowed  # and its group is among them
        if (is_over or leaves_no_room(down, allowed)) and (live or target != HEALING):
            return f"the budget of {allowed} is in use ({self._describe(down)})"
        return ""

    def grant(self, me: str, node: str, host: str, target: str, group: str = "") -> Slot:
        old = self.slots.get(node)
        if old and old.holder == me:
            if old.host != host:
                raise Refusal(
                    "ambiguous",
                    f"Hosts {old.host} and {host} are both Node {node}, and two at once would break it. "
                    "Take one of them out of the inventory.",
                )
            return old
        slot = self.slots[node] = Slot(me, host, target, canary=self._canaries_due(me, target) > 0)
        self.groups[node] = group or (self.groups.get(node, "") if old else "")
        if old and old.is_of_the_same_job(target):
            slot.taken_from, slot.previous_phase = old.holder, old.phase
        self.controllers[me].stalled = False
        return slot

    def renew(self, me: str, node: str, phase: str, until: float) -> Slot:
        slot = self.slots.get(node)
        if slot is None or slot.holder != me:
            fate = f"{slot.holder} has taken it over" if slot else "it was never taken, or has been freed"
            raise Refusal(
                "lost",
                f"This run does not own the slot for Node {node}: {fate}. So it leaves the node as it is. "
                "Run the playbook again to finish the node.",
            )
        slot.phase, slot.until = phase, until
        self.beat(me)
        return slot

    def release(self, me: str, node: str, outcome: str, reason: str) -> None:
        slot = self.slots.get(node)
        held = slot if slot and slot.holder == me else None
        if held:
            del self.slots[node]
            self.releases += 1
            if held.target == HEALING:
                return
            if outcome == "done":
                self.proven[held.target] = self.proven.get(held.target, 0) + 1
        elif slot and self.is_live(slot.holder):
            return  # its fate is that holder's to tell
        if outcome in ("failed", "fatal"):
            self._fail(me, node, reason, canary=bool(held and held.canary), fatal=outcome == "fatal")
        elif outcome != "skipped":
            self.failures.pop(node, None)

    def release_all(self, me: str) -> None:
        """The run has ended in good order, so a node that it still holds was lost on the way."""
        for node, slot in list(self.slots.items()):
            if slot.holder == me:
                self.release(me, node, "failed", f"the run ended with it in phase {slot.phase}")

    def fail_overdue(self, me: str, now: float) -> None:
        """The slot stays: the holder may yet come back to it."""
        for node, slot in self.slots.items():
            if slot.holder == me and slot.target != HEALING and slot.until < now and node not in self.failures:
                self._fail(me, node, f"phase {slot.phase} ran past its deadline", canary=slot.canary, fatal=False)

    def abandoned(self, now: float) -> list[str]:
        """Silence is no proof of death, so such a holder has until the deadline that it gave."""
        return [
            node
            for node, slot in self.slots.items()
            if slot.holder not in self.controllers or (not self.is_live(slot.holder) and slot.until < now)
        ]

    def reap(self, census: Census, now: float) -> None:
        """A dead controller's node counts as down until it is fit."""
        for node in self.abandoned(now):
            if node not in census.down:
                del self.slots[node]

    def _fail(self, me: str, node: str, reason: str, *, canary: bool, fatal: bool) -> None:
        mine, reason = self.controllers[me], reason[:_LONGEST_REASON] or "no reason was given"
        self.failures[node] = reason if len(self.failures) < _MOST_REASONS else ""
        if self.halt or not (canary or fatal or len(self.failures) >= mine.policy.max_failures):
            return
        others = f", as did {listing(sorted(self.failures.keys() - {node}))}" if len(self.failures) > 1 else ""
        said = f"{'the canary' if canary else 'Node'} {node} failed ({reason.rstrip('.')}){others}"
        kin = [other for other in self.controllers.values() if other.policy.rollout == mine.policy.rollout]
        self.halt = Halt(said, mine.policy.rollout, sorted({target for other in kin for target in other.targets}))

    def _canaries_due(self, me: str, target: str) -> int:
        return self.controllers[me].policy.canary - self.proven.get(target, 0)

    def _binding(self, me: str) -> dict[str, Controller]:
        """Healing runs unasked, so its budget binds only itself."""
        active = {name: other for name, other in self.controllers.items() if other.targets and not other.silent}
        return {name: other for name, other in active.items() if name == me or {*other.targets} - {HEALING}}

    def _allowed(self, me: str, size: int) -> int:
        """Of several rollouts at once, the strictest counts."""
        return min(allowance(other.policy.budget, size) for other in self._binding(me).values())

    def _describe(self, nodes: Collection[str]) -> str:
        def state(node: str) -> str:
            if node not in self.slots:
                return f"{node} is cordoned or not Ready"
            slot = self.slots[node]
            return f"{node} {'is' if self.is_live(slot.holder) else 'was interrupted'} in phase {slot.phase}"

        return listing(sorted(map(state, nodes)))
