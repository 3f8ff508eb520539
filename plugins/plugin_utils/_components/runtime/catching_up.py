"""Write either runtime's files, and have its daemon catch up with them."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from ....module_utils._base.errors import GpuNodeError
from ....module_utils._base.plan import Step
from ....module_utils._components.runtime.expectation import Expectation
from ....module_utils._host.config_files import Change
from ..._toml.action import Node, write_steps
from .observed import Observed
from .request import Wanted


def reasons(wanted: Wanted, seen: Observed, unmet: Callable[[], list[str]], *, edits_config: bool) -> list[str]:
    """Why a restart is due. `unmet` compares a daemon that answers with what is expected of it."""
    edited = edits_config or seen.untried_edits
    if not wanted.present and not edited:
        return []  # nothing of ours was there
    if not seen.running:
        return ["it fails to start"] if seen.unit_failing else []
    if seen.answer.silence:
        return ["it does not answer"] if edited else []
    return unmet()


def writing(node: Node, wanted: Wanted, seen: Observed, changes: Sequence[Change], **arguments: Any) -> list[Step]:
    arguments |= {"state_dir": wanted.state_dir, "serving": seen.serving}
    return write_steps(node, f"{wanted.kind}.write", changes, seen.record.path, **arguments)


def restarting(
    node: Node, wanted: Wanted, seen: Observed, expected: Expectation, why: Sequence[str], **arguments: Any
) -> list[Step]:
    """Raises while nothing has been written yet, if the restart cannot be made safely."""
    if wanted.restart and seen.answer.silence:
        raise GpuNodeError(
            f"{wanted.runtime} is running, but did not answer within {wanted.timeout} s, so there is no telling what "
            f"it has loaded, and nothing was changed. {seen.answer.silence}"
        )
    if not (wanted.restart and why):
        return []
    reason = ", ".join(why)
    if seen.obstacle:
        raise GpuNodeError(f"{wanted.runtime} needs a restart ({reason}), but nothing was changed. {seen.obstacle}")
    arguments |= {"expected": asdict(expected), "state_dir": wanted.state_dir, "timeout": wanted.timeout}
    return [
        Step(f"restart {seen.unit}: {reason}", partial(node, f"{wanted.kind}.restart", unit=seen.unit, **arguments))
    ]


def facts(wanted: Wanted, why: Sequence[str]) -> dict[str, Any]:
    return {"restart_required": bool(why), "restarted": bool(why) and wanted.restart and not wanted.check_mode}


def binary_warnings(wanted: Wanted, seen: Observed) -> list[str]:
    """In check mode an earlier task would have installed the runtime, so its absence is no fault."""
    if not wanted.present or seen.binary_installed is not None or wanted.check_mode:
        return []
    problem = (
        f"{wanted.binary} is not an executable file on this node, so no pod could start with the handler "
        f"{wanted.name}. Install the NVIDIA Container Toolkit, or correct the module's `binary`."
    )
    if wanted.restart:
        raise GpuNodeError(problem)
    return [problem]


def stopped_warnings(wanted: Wanted, seen: Observed, *, edits_config: bool) -> list[str]:
    if not (wanted.restart and edits_config) or seen.running or seen.unit_failing:
        return []
    cause = f"{seen.unit} is stopped" if seen.unit else f"No running {wanted.runtime} reads {seen.config}"
    return [f"{cause}, so nothing is restarted. The edit takes effect when {wanted.runtime} starts with it."]
