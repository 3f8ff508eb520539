"""Run the checks in a child process, which a hung driver can keep for ever without keeping us."""

from __future__ import annotations

import contextlib
import json
import os
import re
import select
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, NoReturn

from .._base import findings, waiting
from .._base.errors import GpuNodeError
from .._base.files import read_text
from .._base.findings import Check, Finding
from .._gpu import cuda, pci
from .._host import locks, processes, record
from .._runtimes import detection
from . import reports

if TYPE_CHECKING:
    from .._components.machine import Machine

_REBOOT = "Look for NVRM lines in `dmesg`. Drain and reboot the node; if that does not help, suspect the card."


@dataclass(frozen=True)
class Examination:
    findings: Sequence[Finding]
    cut_short_after: float | None = None  # how long the last check had been running when the time was up


def has_gpus() -> bool:
    """Or ought to. An image can also be booted on a machine without any."""
    try:
        return bool(record.read().get("gpu_count") or pci.scan().gpus)
    except GpuNodeError:
        return True  # the checks say what is wrong with the record


def this_node(
    *,
    patience: int,
    with_runtime: bool = True,
    fail_on_broken_pods: bool = False,
    least_gpus: int = 0,
    keeps_counters: bool = False,
) -> Machine:
    from .._components.machine import Machine  # not for those who only ask `has_gpus` while the kubelet starts
    from .._stack import options

    params = {name: option.get("default") for name, option in options.HOST_OPTIONS.items()}
    described = {"record": record.read(), "runtime": detection.observe() if with_runtime else None}
    expected = options.expected({**params, "timeout": patience, "fail_on_broken_pods": fail_on_broken_pods}, described)
    expected = replace(expected, keeps_counters=keeps_counters)
    return Machine(replace(expected, gpu_count=least_gpus) if least_gpus > (expected.gpu_count or 0) else expected)


def turn(timeout: float) -> contextlib.AbstractContextManager[None]:
    """So that the timer, the containment and `gpunode check` never run nvidia-smi at once."""
    return locks.held(reports.DIRECTORY / "look.lock", timeout)


def examine(
    checks: Sequence[Check[Machine]],
    subject: Callable[[], Machine],
    timeout: float,
    *,
    give_way: Callable[[], bool] = lambda: False,
    afterwards: Callable[[Machine], None] | None = None,
) -> Examination | None:
    """None if it gave way. The check that is running at the deadline fails. `afterwards` shares that deadline."""
    if give_way():
        return None
    stuck = stuck_in_driver()
    if stuck:
        evidence = f"{stuck.name} (process {stuck.pid}) was killed, and has not ended"
        return Examination([Finding("fail", evidence, "the driver hangs", _REBOOT, "driver.responds", remedy="reboot")])
    reader, writer = os.pipe()
    child = os.fork()
    if not child:
        _report(_run(checks, subject, afterwards), writer)
    os.close(writer)
    found: list[Finding] = []
    since = time.monotonic()
    deadline = since + timeout
    try:
        for line in _lines(reader, lambda: time.monotonic() >= deadline or give_way()):
            found.append(Finding(**json.loads(line)))
            since = time.monotonic()
    finally:
        os.close(reader)
        _end(child)
    if len(found) == len(checks):
        return Examination(found)
    if give_way():
        return None
    late, spent = time.monotonic() >= deadline, time.monotonic() - since
    overdue = findings.fail(f"no answer after {spent:.0f} s", cause="the check hangs", fix=_REBOOT)
    last = overdue if late else findings.could_not_run("the process that ran it has died")
    left = [check.id for check in checks[len(found) :]]
    # The Xid check is the first to ask nvidia-smi, and waits for nothing else.
    blamed = "driver.responds" if late and left[:2] == ["driver.xid", "driver.responds"] else left[0]
    rest = [replace(last if name == blamed else findings.skipped("the checks ended early"), id=name) for name in left]
    return Examination([*found, *rest], spent if late else None)


def _report(found: Iterator[Finding], pipe: int) -> NoReturn:
    try:
        # Whoever reads our output would wait for a child that cannot be ended.
        nowhere = os.open(os.devnull, os.O_RDWR)
        for descriptor in range(3):
            os.dup2(nowhere, descriptor)
        with os.fdopen(pipe, "w") as stream:
            for finding in found:
                print(json.dumps(asdict(finding)), file=stream, flush=True)
    finally:
        os._exit(0)


def _run(
    checks: Sequence[Check[Machine]], subject: Callable[[], Machine], afterwards: Callable[[Machine], None] | None
) -> Iterator[Finding]:
    found: list[Finding] = []
    node = None
    for check in checks:
        try:
            node = node or subject()
            found = findings.run([check], node, found)
        except Exception as error:  # a fault of our own is a finding too
            reason = str(error) if isinstance(error, (GpuNodeError, OSError)) else repr(error)
            found.append(replace(findings.could_not_run(reason), id=check.id))
        yield found[-1]
    if node and afterwards:
        afterwards(node)


def _lines(pipe: int, must_stop: Callable[[], bool]) -> Iterator[bytes]:
    rest = b""
    while not must_stop():
        if select.select([pipe], [], [], 0.5)[0]:
            data = os.read(pipe, 65536)
            if not data:
                return
            *lines, rest = (rest + data).split(b"\n")
            yield from lines


def _end(child: int) -> None:
    """With the programs that it has started, each of which leads a group of its own."""
    os.kill(child, signal.SIGSTOP)
    for program in read_text(processes.PROC / f"{child}/task/{child}/children").split():
        with contextlib.suppress(ProcessLookupError):
            os.killpg(int(program), signal.SIGKILL)
    os.kill(child, signal.SIGKILL)
    waiting.poll(lambda: os.waitpid(child, os.WNOHANG)[0], bool, timeout=1, interval=0.01)


def stuck_in_driver() -> processes.Process | None:
    """Another try would only leave one more such process behind, every few minutes."""
    stuck = list(filter(_ignores_kill, processes.on_host("nvidia-smi", cuda.PROCESS)))
    if stuck:
        time.sleep(2)  # one that is merely slow to end
    return next(filter(_ignores_kill, stuck), None)


def _ignores_kill(process: processes.Process) -> bool:
    status = read_text(process.directory / "status")
    pending = re.findall(r"(?m)^S(?:ig|hd)Pnd:\s*(\w+)", status)
    return "State:\tZ" not in status and any(int(mask, 16) >> (signal.SIGKILL - 1) & 1 for mask in pending)
