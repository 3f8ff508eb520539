"""The node as the controller reaches it: over a connection that a reboot, or a bad network, may take away."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from ...module_utils.errors import GpuNodeError
from ...module_utils.host import waiting
from ...module_utils.upgrade.replies import Progress, Survey

_RECONNECTS = 3


class DisconnectedError(GpuNodeError):
    """Whatever was asked may or may not have been done."""


class GoneError(GpuNodeError):
    """It did not answer again in time."""


class Link(Protocol):
    def call(self, operation: str, **arguments: Any) -> dict[str, Any]:
        """Raises DisconnectedError."""

    def check(self, *, probe_required: bool) -> dict[str, Any]:
        """What node_check returns. Raises DisconnectedError."""

    def boot_id(self) -> str | None:
        """Over a new connection. None if there is no answer."""


@dataclass(frozen=True)
class Host:
    name: str
    link: Link
    timeout: int  # for it to answer again
    # Raises if the work may not go on. Each step and each wait asks.
    proceed: Callable[[], object] = lambda: None

    def survey(self, operation: str) -> Survey:
        return Survey(**self._persist(lambda: self.link.call(operation))["survey"])

    def advance(self, operation: str, **arguments: Any) -> Progress:
        return Progress(**self._persist(lambda: self.link.call(operation, **arguments))["progress"])

    def finish(self, **arguments: Any) -> None:
        self._persist(lambda: self.link.call("finish", **arguments))

    def check(self, *, probe_required: bool) -> Mapping[str, Any]:
        return self._persist(lambda: self.link.check(probe_required=probe_required))

    def await_answer(self, *, after_boot: str = "") -> None:
        def look() -> bool:
            self.proceed()
            return self.link.boot_id() not in (None, after_boot)

        if not waiting.poll(look, bool, timeout=self.timeout):
            what = "come back from its reboot" if after_boot else "answer again"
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
        raise GoneError(f"The connection to {self.name} broke {_RECONNECTS} times in one step: {last}")
