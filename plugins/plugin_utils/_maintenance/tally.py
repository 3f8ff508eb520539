"""How far this run has come with its nodes. Its workers share a file, so a count asks nothing of the cluster."""

import json
import time
from collections.abc import Iterable
from enum import StrEnum, auto
from pathlib import Path
from statistics import fmean

from ...module_utils._base.prose import listing
from .._action.progress import duration


class Mark(StrEnum):
    NOT_DUE = auto()
    LEFT = auto()
    IN_WORK = auto()
    DONE = auto()
    NOT_DONE = auto()


class Tally:
    def __init__(self, directory: Path, job: str) -> None:
        self._path, self._job = directory / f"gpunode-tally-{job}", job

    def note(self, host: str, mark: Mark) -> None:
        with self._path.open("a") as file:
            file.write(json.dumps([host, mark, time.monotonic()]) + "\n")

    def line(self) -> str:
        *whole, _ = self._path.read_text().split("\n")  # another worker may be writing the last
        return f"{self._job}: {describe(map(json.loads, whole), time.monotonic())}"


def describe(entries: Iterable[tuple[str, Mark, float]], now: float) -> str:
    marks: dict[str, Mark] = {}
    began: dict[str, float] = {}  # of the hosts in work
    spans: list[tuple[float, float]] = []  # of those that are done
    widest, last = 0, Mark.LEFT
    for host, mark, moment in entries:
        marks[host] = last = mark
        if mark == Mark.IN_WORK:
            began[host] = moment
            widest = max(widest, len(began))
        elif (start := began.pop(host, None)) is not None and mark == Mark.DONE:
            spans.append((start, moment))
    done, not_done, left = (list(marks.values()).count(mark) for mark in (Mark.DONE, Mark.NOT_DONE, Mark.LEFT))
    parts = [
        f"{done:,} done",
        *([f"{not_done:,} failed or passed over"] if not_done else []),
        f"{len(began):,} in work{f' ({listing(began, most=3)})' if began else ''}",
        f"{left:,} left",
    ]
    # The canary goes alone, so only a later node shows how many go at once. A failure may halt the rest.
    has_basis = any(start >= spans[0][1] for start, _ in spans[1:]) and last != Mark.NOT_DONE
    if not (has_basis and (left or began)):
        return ", ".join(parts)
    each = fmean(end - start for start, end in spans)
    rests = [max(0, each - (now - start)) for start in began.values()]
    seconds = max((left * each + sum(rests)) / widest, each if left else max(rests))
    return f"{', '.join(parts)}; about {duration(60 * max(1, round(seconds / 60)))} to go"
