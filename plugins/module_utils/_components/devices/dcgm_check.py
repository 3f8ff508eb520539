"""The check that runs DCGM's diagnostic, on request."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

from ..._base.errors import GpuNodeError
from ..._base.findings import Check, Finding, fail, ok, skipped, warn, worst
from ..._host import commands
from ..machine import Machine
from . import idle

ID = "gpu.dcgm"
SECONDS = {1: 300, 2: 1200, 3: 3600, 4: 14400}  # by level
_UNUSABLE = (2, 6)  # the severities `isolate` and `reset`
# The categories Xid, EUD, memory, NVLink, NVSwitch and other hardware. Not speed, heat, power, PCIe or set-up.
_DEFINITE = (5, 7, 10, 11, 12, 15)


def check(level: int) -> Check[Machine]:
    return Check(ID, partial(diagnose, level=level), ("driver.cuda", "gpu.memory"), optional=True)


def diagnose(machine: Machine, level: int) -> Finding:
    """On the whole node or not at all, since DCGM numbers the GPUs in its own way."""
    program = commands.find("dcgmi")
    if not program:
        raise GpuNodeError(
            "dcgmi is not installed. Install DCGM, as gpunode.stack.bootstrap does with k8s_gpu_stack_dcgm=true, or "
            "set k8s_gpu_stack_dcgm_level to 0."
        )
    gpus, uuids = machine.look_again(), machine.device_uuids
    look = partial(idle.allocated, machine, uuids)
    if look() or any(gpu.pids for gpu in gpus):
        return skipped("a GPU is in use, and `dcgmi diag` takes them all", kind="too_busy")
    (ending,) = idle.run([idle.Job([program, "diag", "-r", str(level), "-j"], uuids)], look, SECONDS[level])
    if ending.how == "gave_way":
        return skipped("`dcgmi diag` was stopped for a pod that was given a GPU", kind="too_busy")
    if ending.how == "overdue":
        raise GpuNodeError(
            f"`dcgmi diag -r {level}` did not finish in {SECONDS[level]} s, and was stopped. Run it on the node to "
            "see where it hangs, or lower k8s_gpu_stack_dcgm_level."
        )
    return judge(ending.printed, level)


def judge(printed: str, level: int) -> Finding:
    """Not by the exit code, which is the same for a GPU that fails and for a setting that DCGM dislikes."""
    try:
        start = re.search(r"(?m)^\{", printed)
        document = json.JSONDecoder().raw_decode(printed[start.start() if start else 0 :])[0]
        report = document.get("DCGM Diagnostic") or document["DCGM GPU Diagnostic"]  # the latter before DCGM 4
        tests = [test for category in report.get("test_categories", []) for test in category["tests"] if test]
        found = [_judge_result(test["name"], result) for test in tests for result in _results(test)]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise GpuNodeError(f"`dcgmi diag` gave no report: {' '.join(printed.split())[-300:]}") from None
    trouble = worst(found)
    if report.get("runtime_error") and not (trouble and trouble.status == "fail"):
        raise GpuNodeError(f"`dcgmi diag` could not run: {report['runtime_error']}")
    passed = {finding.evidence for finding in found if finding.status == "ok"}
    if not (trouble or passed):
        raise GpuNodeError(
            "`dcgmi diag` skipped every test. Run it on the node to see why, or set k8s_gpu_stack_dcgm_level to 0."
        )
    return trouble or ok(f"`dcgmi diag -r {level}` passes: {', '.join(sorted(passed))}")


def _results(test: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """The summary repeats each GPU's errors, and alone has those of no GPU."""
    results = [result for result in test.get("results", []) if result]
    is_explained = any(result["status"] in ("Fail", "Warn") for result in results)
    return results if is_explained or "test_summary" not in test else [*results, test["test_summary"]]


def _judge_result(name: str, result: Mapping[str, Any]) -> Finding:
    if result["status"] not in ("Fail", "Warn"):
        return ok(name) if result["status"] == "Pass" else skipped(name)
    given = result.get("warnings") or []
    # Early releases of DCGM 3 have only the text.
    errors = [{"warning": given}] if isinstance(given, str) else [error for error in given if error]
    number = result.get("entity_id", result.get("gpu_id"))
    where = "" if number is None else f" on DCGM's {result.get('entity_group', 'GPU')} {number}"
    evidence = f"{name}{where}: {' '.join(error['warning'] for error in errors)[:300] or result['status']}"
    is_definite = any(
        error.get("error_severity") in _UNUSABLE and error.get("error_category") in _DEFINITE for error in errors
    )
    if result["status"] == "Fail" and is_definite:
        fix = (
            "Drain the node and reset the GPU, which `dcgmi discovery -l` names. Then run gpunode.stack.validate with "
            "the same k8s_gpu_stack_dcgm_level."
        )
        return fail(evidence, cause="DCGM finds a fault of the hardware", fix=fix, remedy="reset")
    return warn(evidence, cause="DCGM finds something amiss", fix="Run `dcgmi diag` on the node for its advice.")
