"""What a node's findings mean for its maintenance."""

from collections.abc import Collection, Mapping
from typing import Any

from ...module_utils._base.findings import Finding
from ...module_utils._stack.upgrade.outage import Outage

_UNTIL_A_REBOOT = ("driver.xid", "gpu.memory", "gpu.nvswitch", "gpu.fabric", "gpu.nvlink")


def failures(check: Mapping[str, Any]) -> list[Finding]:
    return [Finding(**finding) for finding in check["findings"] if finding["status"] == "fail"]


def stricken_pods(check: Mapping[str, Any]) -> tuple[str, ...]:
    """Those on a GPU that a definite fault names."""
    faults = (each for each in failures(check) if each.remedy not in ("none", "repair") and not each.is_unchecked)
    sick = {gpu for fault in faults for gpu in fault.gpus}
    return tuple(pod for gpu in check.get("gpus", ()) if sick & {gpu["address"], gpu["uuid"]} for pod in gpu["pods"])


def is_conclusive(check: Mapping[str, Any]) -> bool:
    found = failures(check)
    return not found or not all(each.could_not_run or each.id == "runtime.live" for each in found)


def is_checked(check: Mapping[str, Any], name: str) -> bool:
    return any(not Finding(**finding).is_unchecked for finding in check["findings"] if finding["id"] == name)


def cannot_tell_yet(check: Mapping[str, Any], name: str) -> bool:
    """Whether it is fit only for want of that check, as while NVLinks train after a boot."""
    found = (Finding(**finding) for finding in check["findings"] if finding["id"] == name)
    return not failures(check) and any(finding.could_not_run for finding in found)


def with_unresolved(check: Mapping[str, Any]) -> Mapping[str, Any]:
    """A GPU that has failed counts as failed while a pod keeps it from being checked again."""
    earlier = {finding["id"]: finding for finding in check.get("unresolved", ()) if finding["gpus"]}
    if not earlier:
        return check
    found = {finding["id"]: finding for finding in check["findings"]} | earlier
    return {**check, "fit": False, "findings": list(found.values())}


def incurable(check: Mapping[str, Any], changes: Collection[str], outage: Outage) -> list[str]:
    """Failures from before the change that would outlast it. They would be blamed on it, and halt the rollout."""

    def may_be_cured(failure: Finding) -> bool:
        name = failure.id
        if name in _UNTIL_A_REBOOT:
            return outage == Outage.REBOOT and failure.remedy != "replace"
        if name == "runtime.access":
            return "gpu_access" in changes
        if failure.kind == "stale_offer":
            return outage > Outage.NONE
        if failure.kind == "unsuited_driver":
            return "driver" in changes
        if name == "plugin.registered":
            return failure.kind != "set_up_wrongly" and ("mig" in changes or "toolkit" in changes)
        return name.startswith("driver.") and (outage > Outage.NONE or name in ("driver.cdi", "driver.next_boot"))

    return [
        f"It is not fit as it is: {each.cause} ({each.id}). {each.fix}"
        for each in failures(check)
        if not may_be_cured(each)
    ]
