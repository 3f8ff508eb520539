"""One controller's part in a rollout: join it, hold a slot for a node, renew it, release it, and finish."""

import hashlib
import json
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from threading import Event
from typing import Any, Self, TypeVar

from ...module_utils._base.errors import GpuNodeError
from ...module_utils._kubelet import cordon
from .._action.progress import duration as duration_of
from .._kube import events, names, nodes, process
from .._kube.api import Api, Object
from .._kube.mirror import Mirror
from .._kube.process import Process
from . import census, heartbeat, run_lock
from .ledger import HEALING, MARGIN, Ledger, Policy, Refusal, Slot, allowance
from .ledger_lease import LedgerLease

T = TypeVar("T")
OUTCOMES = ("done", "unchanged", "skipped", "failed", "fatal")
_PATIENCE = 300  # for an API server that is away
_TURN_SECONDS = 0.05
_PROGRESS_SECONDS = 60
_VARIABLES = {"canary": "gpunode_canary", "max_failures": "gpunode_max_failures", "timeout": "gpunode_slot_timeout"}


@dataclass(frozen=True)
class Settings:
    target: object = ""
    budget: str = "1"
    canary: int = 1
    max_failures: int = 1
    clear_halt: bool = False
    selector: str | None = None
    topology: str = ""
    pool: str = "default"
    namespace: str = "kube-system"
    timeout: int = 600
    takeover_after: int = 60
    rollout: str = ""
    host: str = ""

    def __post_init__(self) -> None:
        allowance(str(self.budget), 1)
        names.check_name("pool", self.pool, 40)
        names.check_name("namespace", self.namespace)
        if self.topology and not re.fullmatch(names.LABEL_KEY, self.topology, re.ASCII):
            raise GpuNodeError(
                f"topology is {self.topology!r}, which no Node can have for a label. "
                "Set gpunode_rollout_topology to a label's name without a value, such as nvidia.com/gpu.clique."
            )
        for name, least in {"canary": 0, "max_failures": 1, "timeout": 1, "takeover_after": 15}.items():
            if getattr(self, name) < least:
                raise GpuNodeError(
                    f"{name} is {getattr(self, name)}, which is too little. "
                    f"Set {_VARIABLES.get(name, 'it')} to {least} or more."
                )

    @classmethod
    def of(cls, params: Mapping[str, Any], task_vars: Mapping[str, Any]) -> Self:
        given = {field.name: params[field.name] for field in fields(cls) if params.get(field.name) is not None}
        # AWX runs the slices of a job as one workflow.
        job = task_vars.get("awx_workflow_job_id") or task_vars.get("tower_workflow_job_id")
        given["rollout"] = given.get("rollout") or (f"awx-{job}" if job else "")
        given["host"] = str(task_vars.get("inventory_hostname", ""))
        return cls(**given)

    @property
    def target_text(self) -> str:
        """Short enough for the ledger, and still different for each target."""
        text = self.target if isinstance(self.target, str) else json.dumps(self.target, sort_keys=True, default=str)
        return str(text) if len(text) <= 100 else f"{text[:86]}… {hashlib.sha256(text.encode()).hexdigest()[:12]}"


class Rollout:
    """With `check_mode` it decides on a copy of the ledger, writes nothing, and returns what it would wait for."""

    def __init__(
        self,
        api: Api,
        settings: Settings,
        progress: Callable[[str], object] = lambda _: None,
        *,
        check_mode: bool = False,
        controller: Process | None = None,
    ) -> None:
        self._api = api.patient(_PATIENCE)
        self._settings, self._progress, self._check_mode = settings, progress, check_mode
        self._process = controller or process.controller()
        self.holder = self._process.id
        self._lease = LedgerLease(self._api, settings.namespace, settings.pool)
        self._policy = Policy(
            settings.rollout or self.holder, str(settings.budget), settings.canary, settings.max_failures
        )
        self._target = settings.target_text

    def join(self, name: str) -> dict[str, Any]:
        node = nodes.named(self._api, name).node
        self._selectors(name, node)  # so that a plan refuses what the rollout would
        is_cordoned = cordon.owner(node) == "upgrade"
        facts = {"holder": self.holder, "cleared_halt": False, "interrupted": is_cordoned, "previous_phase": ""}

        def attempt(ledger: Ledger) -> str:
            if waiting := self._rivalry(ledger):
                return waiting
            facts["cleared_halt"] = self._settings.clear_halt and ledger.clear_halt(self.holder, self._target)
            ledger.require_no_halt(self._target)
            ledger.accept(self.holder, self._policy, self._target, self._settings.topology)
            slot = ledger.slots.get(name)
            slot = slot if slot and slot.is_of_the_same_job(self._target) else None
            facts["interrupted"] = slot.holder != self.holder if slot else is_cordoned
            facts["previous_phase"] = slot.phase if slot else ""
            return ""

        waiting = self._persist(name, attempt)
        if facts["cleared_halt"]:
            self._tell(name, "RolloutResumed", "the halt is cleared")
        return facts | {"waiting_for": waiting}

    def hold(self, name: str, phase: str, duration: float) -> dict[str, Any]:
        started = time.monotonic()
        node = nodes.named(self._api, name).node if self._settings.topology else None
        group = census.group_of(node, self._settings.topology) if node else ""
        admission = census.Admission(self._api, self._selectors(name, node), name, group)
        slot = Slot(self.holder, "", "", canary=False)

        def attempt(ledger: Ledger) -> str:
            nonlocal slot
            ledger.require_no_halt(self._target)
            if waiting := self._rivalry(ledger):
                return waiting
            ledger.accept(self.holder, self._policy, self._target, self._settings.topology)
            if waiting := admission.obstacle(ledger, self.holder, self._target):
                return waiting
            ledger.grant(self.holder, name, self._settings.host, self._target, group)
            slot = ledger.renew(self.holder, name, phase, self._until(duration))
            return ""

        waiting = self._persist(name, attempt)
        if slot.taken_from:
            taken = f"slot taken over from {slot.taken_from}, which stopped in phase {slot.previous_phase}"
            self._tell(name, "SlotTakenOver", taken)
        elif not waiting:
            self._tell(name, "SlotTaken", f"slot taken{' as a canary' * slot.canary} for {self._target or 'a change'}")
        return {
            "holder": self.holder,
            "taken_from": slot.taken_from,
            "previous_phase": slot.previous_phase,
            "canary": slot.canary,
            "waited": round(time.monotonic() - started, 1),
            "waiting_for": waiting,
        }

    def renew(self, name: str, phase: str, duration: float) -> dict[str, Any]:
        def edit(ledger: Ledger) -> tuple[str, str]:
            before = ledger.slots[name].phase if name in ledger.slots else ""
            if not self._check_mode:  # where no slot was really taken
                ledger.renew(self.holder, name, phase or before, self._until(duration))
            return before, _halt_of(ledger)

        before, halted = self._change(edit)
        if phase and phase != before:
            self._tell(name, "RolloutPhase", phase)
        return {"holder": self.holder, "halted": halted}

    def release(self, name: str, outcome: str, reason: str = "") -> dict[str, Any]:
        if self._target == HEALING:  # its outcomes are no rollout's
            self._change(lambda ledger: ledger.release(self.holder, name, "skipped", reason))
            return {"holder": self.holder, "halted": ""}
        halts = []

        def edit(ledger: Ledger) -> None:
            halts.append(_halt_of(ledger))
            ledger.release(self.holder, name, outcome, reason)
            halts.append(_halt_of(ledger))

        self._change(edit)
        bad = outcome in ("skipped", "failed", "fatal")
        self._tell(name, f"Rollout{outcome.title()}", f"{outcome}: {reason}" if reason else outcome, warning=bad)
        if halts[-1] and not halts[0]:
            self._tell(name, "RolloutHalted", f"the rollout is halted: {halts[-1]}", warning=True)
        return {"holder": self.holder, "halted": halts[-1]}

    def finish(self) -> dict[str, Any]:
        """The last one out deletes the Lease, so it has to know whether the others are alive."""
        facts: dict[str, Any] = {"holder": self.holder, "failures": {}, "halted": "", "interrupted_nodes": []}
        first = self._lease.read()
        if first.is_idle:
            return facts

        def attempt(ledger: Ledger) -> str:
            unheard = [name for name in ledger.controllers if not self._is_known(ledger, name, since=first.tick)]
            if unheard and not self._check_mode:
                return f"it is not yet known whether {', '.join(unheard)} is alive"
            if abandoned := ledger.abandoned(self._api.now()):
                ledger.reap(census.of(self._api, abandoned), self._api.now())
            ledger.release_all(self.holder)
            facts["failures"] |= ledger.failures
            facts["halted"] = _halt_of(ledger)
            facts["interrupted_nodes"] = [
                node for node, slot in ledger.slots.items() if not ledger.is_live(slot.holder)
            ]
            ledger.leave(self.holder)
            return ""

        self._persist("", attempt)
        return facts

    def _selectors(self, name: str, node: Object | None = None) -> tuple[str, ...]:
        if self._settings.selector is not None:
            return (self._settings.selector,)
        selectors = census.selectors_for(node or nodes.named(self._api, name).node)
        if selectors == census.EVERY_NODE and "%" in self._policy.budget:
            raise GpuNodeError(
                f"No label marks {name} as a GPU Node, so {self._policy.budget} would be of the whole cluster, and "
                "could be all of its GPUs. Set gpunode_rollout_selector (the module's selector), or give a number."
            )
        return selectors

    def _until(self, duration: float) -> int:
        if duration < 1:
            raise GpuNodeError(f"duration is {duration}, in which no phase ends. Give its deadline in seconds.")
        return int(self._api.now() + duration + MARGIN)

    def _tell(self, name: str, reason: str, message: str, *, warning: bool = False) -> None:
        if not self._check_mode:
            self._progress(f"{name}: {message}")
            events.record(self._api, name, reason, f"{message} ({self.holder})", warning=warning)

    def _is_known(self, ledger: Ledger, name: str, since: int) -> bool:
        """Whether it has shown itself since that tick, or has been given up."""
        other = ledger.controllers[name]
        return name == self.holder or other.silent or other.beat > since or bool(other.process.is_alive())

    def _rivalry(self, ledger: Ledger) -> str:
        rivals = ledger.rivals(self.holder, self._target)
        for name in rivals:
            if self._is_known(ledger, name, since=ledger.controllers[self.holder].joined):
                raise Refusal(
                    "target",
                    f"{name} is rolling out {' and '.join(ledger.controllers[name].targets)}, and this run asks for "
                    f"{self._target}. Each would undo the other's work. Wait for that run to end, or stop it.",
                )
        return f"{rivals[0]} has another target, and it is not yet known whether it is alive" if rivals else ""

    def _change(self, edit: Callable[[Ledger], T]) -> T:
        def entered(ledger: Ledger) -> T:
            self._process.require_alive()
            ledger.bury(Process.is_alive)
            ledger.enter(self._process, self._policy)
            return edit(ledger)

        if self._check_mode:
            return entered(self._lease.read())
        settings = self._settings
        heartbeat.ensure(self._api, settings.namespace, settings.pool, self._process, settings.takeover_after)
        return self._lease.change(entered)

    def _persist(self, name: str, attempt: Callable[[Ledger], str]) -> str:
        """Until `attempt` names nothing to wait for. It is tried on a watched copy first, which costs no request."""
        waiting = self._change(attempt)
        if not waiting or self._check_mode:
            return waiting
        wake, lease = Event(), self._lease
        began = told = moved = time.monotonic()
        with Mirror(self._api, lease.collection, wake.set, field_selector=f"metadata.name={lease.name}") as mirror:
            while True:
                self._process.require_alive()
                wake.clear()
                # A release wakes every waiter. They take turns, so that only one asks the server for the free slot.
                with run_lock.attempt(f"waiting {lease.name} {self.holder}") as turn:
                    ledger = lease.parse(next(iter(mirror.objects().values()), None))
                    ledger.bury(Process.is_alive)
                    # Each slot has a deadline and there are only so many nodes, so waiting for work to end ends too.
                    at_work = ledger.is_at_work(self._api.now())
                    if turn is not None:
                        waiting = attempt(ledger) if ledger.is_live(self.holder) else ""
                        if not (waiting := waiting or self._change(attempt)):
                            return ""
                now = time.monotonic()
                moved = now if at_work and name else moved
                if turn is not None and (not at_work or not name):
                    self._check_for_stall(ledger, name, mirror.trouble or waiting, now - moved)
                if now >= told + _PROGRESS_SECONDS:
                    told = now
                    what = f"{name}: waiting for a slot" if name else "rollout: waiting for its end"
                    self._progress(f"{what} ({duration_of(now - began)} so far), because {mirror.trouble or waiting}")
                wake.wait(_TURN_SECONDS if turn is None else 1)

    def _check_for_stall(self, ledger: Ledger, name: str, waiting: str, seconds: float) -> None:
        """Once one host has waited in vain, the rest of a thousand do not each wait as long again."""
        settings, mine = self._settings, ledger.controllers.get(self.holder)
        doubt = not name or any(
            not self._is_known(ledger, other, mine.joined if mine else 0) for other in ledger.controllers
        )
        limit = max(settings.timeout, 2 * settings.takeover_after) if doubt else settings.timeout
        if seconds < limit and not (mine and mine.stalled and not doubt):
            return
        self._change(lambda current: current.stall(self.holder))
        raise Refusal(
            "stalled",
            f"{f'Node {name} got no slot' if name else 'The rollout was not finished'}, and no node was worked on for "
            f"{limit} s: {waiting.rstrip('.')}. Bring those nodes back, run again with the interrupted ones included, "
            "or raise gpunode_max_unavailable (the module's budget).",
        )


def _halt_of(ledger: Ledger) -> str:
    return ledger.halt.reason if ledger.halt else ""
