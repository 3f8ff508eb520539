"""Lines that a task prints while it runs. Ansible itself shows nothing until a task has ended."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from threading import Event, Thread

from ansible.utils.display import Display

_EARLY_SILENCE, _LATE_SILENCE = 30, 60
_EARLY_SECONDS = 120
_TASK_SILENCE = 75  # longer than between the lines that a drain, or the wait for a slot, prints by itself
_LOOK_SECONDS = 1.0
# A worker process has one task on one host.
_waits: list[Event] = []
_shown_at = [0.0]


def show(line: str) -> None:
    """Standard output may be a callback's JSON, and in a pipe it is held back."""
    _shown_at[0] = time.monotonic()
    Display().display(line, stderr=True)


def duration(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    parts = {"h": minutes // 60, "min": minutes % 60, "s": rest if minutes < 10 else 0}
    return " ".join(f"{count} {unit}" for unit, count in parts.items() if count) or "0 s"


@contextmanager
def waiting(host: str, what: str, least_silence: float = 0) -> Iterator[None]:
    """Breaks a long silence. Of several waits, the innermost knows best."""
    began, ended = time.monotonic(), Event()

    def remind() -> None:
        while not ended.wait(_LOOK_SECONDS):
            now = time.monotonic()
            silence = max(least_silence, _EARLY_SILENCE if now - began < _EARLY_SECONDS else _LATE_SILENCE)
            if _waits[-1] is ended and now - max(began, *_shown_at) >= silence:
                show(f"{host}: waiting for {what} ({duration(now - began)} so far)")

    _waits.append(ended)
    reminder = Thread(target=remind, daemon=True)
    reminder.start()
    try:
        yield
    finally:
        ended.set()
        reminder.join()
        _waits.pop()


def in_task(host: str, name: str) -> AbstractContextManager[None]:
    """For whatever has no words of its own."""
    return nullcontext() if _waits else waiting(host, f'the task "{name}"', _TASK_SILENCE)
