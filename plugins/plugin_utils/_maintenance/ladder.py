"""Which remedy an unfit node gets next. No I/O."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

from ...module_utils._base import findings
from ...module_utils._base.findings import CURES, Finding
from ...module_utils._stack.healing.history import FAILED, HELPED, PATH, Try
from .approach import CONSENT

_OF_THE_BOARD = ("gpu.present", "gpu.nvswitch")  # these may have no GPU to name
_OF_THE_FABRIC = ("gpu.fabric", "driver.fabric")  # another machine would have the same manager, or the same rack


def _is_of_plugin(failure: Finding) -> bool:
    return failure.kind == "stale_offer" or (failure.id == "plugin.registered" and not failure.kind)


@dataclass(frozen=True)
class Fault:
    """A node's failures, by the one that needs the most."""

    finding: Finding
    restarts_plugin: bool  # NVIDIA's never takes back a GPU that it has withdrawn

    @classmethod
    def among(cls, failures: Sequence[Finding]) -> Self | None:
        """A check that could not run says nothing about the node."""
        definite = [each for each in failures if not each.could_not_run]
        strongest = max((each.remedy for each in definite), key=CURES.index, default="none")
        worst = findings.worst(each for each in definite if each.remedy == strongest)
        return cls(worst, any(map(_is_of_plugin, definite))) if worst else None

    @property
    def is_beyond_repair(self) -> bool:
        return self.finding.remedy not in ("none", "repair")

    @property
    def is_of_hardware(self) -> bool:
        finding = self.finding
        return (
            self.is_beyond_repair
            and finding.id not in _OF_THE_FABRIC
            and bool(finding.gpus or finding.id in _OF_THE_BOARD)
        )

    def spares(self, gpus: Collection[str]) -> bool:
        """It is of other GPUs, whose checks may have been skipped while these were sick."""
        return bool(self.finding.gpus) and set(gpus).isdisjoint(self.finding.gpus)

    def __str__(self) -> str:
        return f"{self.finding.cause} ({self.finding.id})"


@dataclass(frozen=True)
class Ladder:
    recent: Sequence[Try]  # within the window
    most_tries: int  # of each remedy
    may_reboot: bool
    can_repair: bool = False  # there is something to restore
    passed_over: Collection[str] = ()  # in this run

    def next_rung(self, fault: Fault) -> tuple[str, list[str]]:
        """Empty if there is none, and why those below it will not do."""
        start = fault.finding.remedy
        reasons: list[str] = []
        # No drain or reboot is spent on a fault of the software that does not ask for one.
        for rung in ("repair",) if start == "none" else CURES[CURES.index(start) :]:
            if rung == "replace" and start != "replace" and not (fault.is_of_hardware and self._outlives_reboots):
                break
            if not (reason := self._obstacle(rung, fault)):
                return rung, reasons
            reasons.append(reason)
        return "", reasons

    @property
    def _outlives_reboots(self) -> bool:
        """Or keeps coming back. One that was not allowed, or could not be made, proves nothing."""
        reboots = [each for each in self.recent if each.remedy == "reboot" and each.of_hardware]
        made = [each for each in reboots if each.result in (HELPED, FAILED)]
        return len(made) >= self.most_tries or any(each.was_in_vain for each in made)

    def _obstacle(self, rung: str, fault: Fault) -> str:
        tries = [each for each in self.recent if each.remedy == rung]
        name = "request for replacement" if rung == "replace" else rung
        if any(each.was_in_vain for each in tries):
            return f"A {name} did not help."
        if rung in self.passed_over:
            return f"A {name} {'did not help' if tries and not tries[-1].error else 'could not be made'}."
        if len(tries) >= self.most_tries:
            return (
                f"A {name} has been tried as often as gpunode_heal_max_tries allows within gpunode_heal_window. "
                f"{tries[-1].error and f'The last was refused: {tries[-1].error} '}To start anew, delete {PATH}."
            )
        if rung == "repair" and not (self.can_repair or fault.restarts_plugin):
            return "A repair has nothing to restore."
        if rung == "reset" and not (fault.finding.gpus and all(":" in gpu for gpu in fault.finding.gpus)):
            return "The finding has no GPU's address, so none is reset."
        if rung == "reboot" and not self.may_reboot:
            return f"A reboot may help. To allow one, {CONSENT}."
        return ""
