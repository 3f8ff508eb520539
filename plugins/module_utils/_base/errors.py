"""The one error that modules turn into a failed task."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence


class GpuNodeError(Exception):
    """A failure whose text says what was found, why it matters and what to do."""


def exits_on_error(main: Callable[[Sequence[str]], int]) -> Callable[[Sequence[str]], int]:
    """For a unit's program, whose journal is to have the message and no traceback."""

    def run(arguments: Sequence[str]) -> int:
        try:
            return main(arguments)
        except GpuNodeError as error:
            print(error, file=sys.stderr)
            return 1

    return run
