"""Give the GPUs their declared limits. It is also the program that each boot and driver load runs."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from ..._base.errors import GpuNodeError, exits_on_error
from ..._gpu import pci, selection
from . import cards, declaration
from .cards import Card
from .declaration import SUBJECT, Declaration, Limits


class Change(NamedTuple):
    card: Card
    before: Limits
    after: Limits

    @property
    def drift(self) -> list[str]:
        return cards.drift(self.card, self.after)


def survey(before: Declaration, after: Declaration, *, is_strict: bool = False) -> list[Change]:
    """Of each GPU that either gives a limit. `is_strict` refuses a name that no GPU has."""
    seen, ignored = cards.observe(), [card.address for card in pci.scan().ignored]
    gpus = [card.gpu for card in seen]
    counted = [gpu for gpu in gpus if gpu.address not in ignored]

    def resolve(declared: Declaration) -> dict[str, Limits]:
        """A GPU that is kept from Kubernetes has to be named."""
        rest = selection.assign([each for each in declared if each[0] == selection.ALL], counted, SUBJECT)
        return rest | selection.assign([each for each in declared if each[0] != selection.ALL], gpus, SUBJECT)

    old, new = resolve(selection.present(before, gpus)), resolve(after if is_strict else selection.present(after, gpus))
    changes = (Change(card, old.get(card.gpu.uuid, Limits()), new.get(card.gpu.uuid, Limits())) for card in seen)
    return [change for change in changes if change.before.given or change.after.given]


def apply(changes: Sequence[Change]) -> None:
    """All or none."""
    for done, change in enumerate(changes):
        try:
            cards.change(*change)
        except GpuNodeError as error:
            for card, before, after in changes[: done + 1]:
                had = card.power_limit if before.power_limit or after.power_limit else None
                with contextlib.suppress(GpuNodeError):
                    cards.change(card, after, before._replace(power_limit=had))
            raise GpuNodeError(f"{error} The former limits were put back.") from None


def drift() -> list[str]:
    return [found for change in survey((), declaration.read()) for found in change.drift]


def restore() -> None:
    """One GPU that refuses must not cost the others their limits."""
    failures = []
    for change in survey((), declaration.read()):
        try:
            cards.require_in_range(change.card, change.after)
            cards.change(*change)
        except GpuNodeError as error:
            failures.append(str(error))
    if failures:
        raise GpuNodeError("\n".join(failures))


@exits_on_error
def main(_: Sequence[str]) -> int:
    restore()
    return 0
