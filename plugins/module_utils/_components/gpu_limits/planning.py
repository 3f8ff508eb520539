"""The steps from the recorded limits to the wanted ones."""

from __future__ import annotations

from functools import partial

from ..._base.plan import Step
from ..._gpu.driver_users import PERSISTENCED
from ..._host import boot_unit, record
from ..._host.boot_program import BootProgram
from ..._host.boot_unit import BootUnit
from ..departure import removing
from . import cards, declaration, keeping
from .declaration import Declaration


def setting_steps(wanted: Declaration, *, were_reset: bool = False) -> list[Step]:
    """`were_reset`: the GPUs may have lost a lock, which they do not show."""
    changes = keeping.survey(declaration.read(), wanted, is_strict=True)
    due = [change for change in changes if were_reset or change.before != change.after or change.drift]
    for change in due:
        cards.require_in_range(change.card, change.after)
    summary = "; ".join(f"GPU {change.card.gpu.address} {change.after}" for change in due)
    return [Step(f"give {summary}", partial(keeping.apply, due))] if due else []


def keeping_steps(unit: BootUnit, wanted: Declaration) -> list[Step]:
    """The record comes after the GPUs have taken it, and goes after all else."""
    program = BootProgram(unit.stem, keeping)
    # An idle GPU forgets its limits while the daemon is away.
    link = boot_unit.UNITS / f"{PERSISTENCED}.wants" / unit.name
    recording = record.setting_steps(declaration.KEY, declaration.as_stored(wanted))
    if not wanted:
        return [*removing([link]), *program.steps_with(unit, present=False), *recording]
    enable = Step(
        f"run {unit.name} with {PERSISTENCED}", partial(boot_unit.enable, boot_unit.UNITS / unit.name, link.parent)
    )
    return [*recording, *program.steps_with(unit, present=True), *([] if link.is_symlink() else [enable])]
