"""The node as the controller reaches it: over a connection that a reboot, or a bad network, may take away."""

import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

from ...module_utils._base import waiting
from ...module_utils._base.errors import GpuNodeError
from ...module_utils._stack.upgrade.replies import Progress, Survey
from .._action import progress

_RECONNECTS = 3


class DisconnectedError(GpuNodeError):
    """Whatever was asked may or may not have been done."""


class GoneError(GpuNodeError):
    """It did not answer again in time."""


class _OverdueError(BaseException):
    """Ansible's own handlers would swallow an Exception."""


@contextmanager
def deadline(seconds: float, what: str) -> Iterator[None]:
    """A machine that has crashed closes no connection, so a call to it would never return."""

    def ring(*_: object) -> None:
        raise _OverdueError

    before = signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    except _OverdueError:
        raise GoneError(
            f"{what} did not end in {seconds:g} s, so the node may have crashed. Look at its console, then run again."
        ) from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


class Link(Protocol):
    def call(self, operation: str, **arguments: Any) -> dict[str, Any]:
        """Raises DisconnectedError, or GoneError at its deadline."""

    def check(self, **options: object) -> dict[str, Any]:
        """What node_check returns. Raises as `call` does."""

    def boot_id(self) -> str | None:
        """Over a new connection. None if there is no answer."""


@dataclass(frozen=True)
class Host:
    name: str
    link: Link
    timeout: int  # for it to answer again
    # Raises if the work may not go on. Each step and each wait asks.
    proceed: Callable[[], object] = lambda: None

    def ask(self, operation: str, **arguments: Any) -> dict[str, Any]:
        return self._persist(lambda: self.link.call(operation, **arguments))

    def survey(self, operation: str) -> Survey:
        return Survey(**self.ask(operation)["survey"])

    def glance(self) -> Survey:
        """One try, with no wait for a host that does not answer."""
        return Survey(**self.link.call("plan")["survey"])

    def advance(self, operation: str, **arguments: Any) -> Progress:
        return Progress(**self.ask(operation, **arguments)["progress"])

    def finish(self, **arguments: Any) -> None:
        self.ask("finish", **arguments)

    def check(self, **options: object) -> Mapping[str, Any]:
        return self._persist(lambda: self.link.check(**options))

    def await_answer(self, *, after_boot: str = "") -> None:
        def look() -> bool:
            self.proceed()
            return self.link.boot_id() not in (None, after_boot)

        what = "come back from its reboot" if after_boot else "answer again"
        with progress.waiting(self.name, f"the node to {what}"):
            has_answered = waiting.poll(look, bool, timeout=self.timeout)
        if not has_answered:
            raise GoneError(
                f"{self.name} did not {what} in {self.timeout} s. Look at its console, or power-cycle it: a kernel "
                "that is on trial boots only once. Then run again."
            )

    def _persist(self, step: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """Every step bears repeating."""
        for _ in range(_RECONNECTS):
            self.proceed()
            try:
                return step()
            except DisconnectedError as error:
                last = error
                self.await_answer()
        raise GoneError(
            f"The connection to {self.name} broke {_RECONNECTS} times in one step, which may be half done. "
            f"Once the node answers steadily, run the playbook again, and it goes on from there. The last error: {last}"
        )
