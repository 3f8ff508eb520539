"""The operator's say in how a node is rolled, as opposed to what it is to become."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ...module_utils._base.errors import GpuNodeError
from ...module_utils._stack.upgrade import request
from .._drain.drain import Options as DrainOptions
from .._kube import api, names
from .._kube.probe import Probe
from . import labels
from .labels import Labels

BY = "upgrade"
DRAIN_PREFIX = "gpunode_drain_"  # of the variables that the playbook's user has for the drain's options
_DRAIN = {
    "timeout": {"type": "int", "default": 600},
    "pods": {"type": "str", "choices": ["gpu", "all"], "default": "gpu"},
    "force": {"type": "bool", "default": False},
    "delete_emptydir_data": {"type": "bool", "default": False},
    "wait_for": {"type": "list", "elements": "str", "default": []},
    "wait_for_jobs": {"type": "bool", "default": True},
    "wait_for_protected": {"type": "bool", "default": True},
    "gpu_resources": {"type": "list", "elements": "str", "default": []},
    "wait_timeout": {"type": "int", "default": 3600},
}
_ROLLOUT = {
    "budget": {"type": "str", "default": "1"},
    "canary": {"type": "int", "default": 1},
    "max_failures": {"type": "int", "default": 1},
    "clear_halt": {"type": "bool", "default": False},
    "pool": {"type": "str", "default": "default"},
    "selector": {"type": "str"},
    "topology": {"type": "str"},
    "namespace": {"type": "str", "default": "kube-system"},
    "timeout": {"type": "int", "default": 600},
}
SHARED_OPTIONS: dict[str, Any] = {
    **api.OPTIONS,
    "phase": {"type": "str", "choices": ["await", "prepare", "roll", "finish"], "required": True},
    "drain": {"type": "dict", "options": _DRAIN, "apply_defaults": True},
    "rollout": {"type": "dict", "options": _ROLLOUT, "apply_defaults": True},
    "reboot_ok": {"type": "bool", "default": False},
    "reboot_timeout": {"type": "int", "default": 1800},
    "pause_labels": {"type": "dict", "default": {}},
}
OPTIONS: dict[str, Any] = {
    **SHARED_OPTIONS,
    "request": {"type": "dict", "options": request.OPTIONS, "apply_defaults": True},
    "gpu_count": {"type": "int"},
    "undrainable": {"type": "str", "choices": ["skip", "fatal"], "default": "skip"},
}


@dataclass(frozen=True)
class Settings:
    drain: DrainOptions
    namespace: str
    pool: str = "default"
    pause_labels: Labels | None = None
    may_reboot: bool = False
    rollback: bool = True
    undrainable_is_fatal: bool = False
    tries_again: bool = False  # the operator has cleared the halt that a failure made
    mig_layout: list[dict[str, Any]] | None = None
    probe: Probe | None = None  # None: validation runs none
    computes: bool = True  # validation runs a CUDA kernel
    # Deadlines, in seconds.
    install: int = 1800
    reboot: int = 1800
    validation: int = 1800

    @classmethod
    def shared(cls, params: Mapping[str, Any], by: str) -> Settings:
        """What every job has."""
        check = params["check"]
        names.check_name("namespace", params["rollout"]["namespace"])
        if params["reboot_timeout"] < 1:
            raise GpuNodeError(f"gpunode_reboot_timeout is {params['reboot_timeout']}. Give a number of seconds.")
        return cls(
            drain=DrainOptions.of({**params["drain"], "owner": by, "uncordon_on_failure": False}),
            namespace=params["rollout"]["namespace"],
            pool=params["rollout"]["pool"],
            pause_labels=labels.parse(params["pause_labels"]),
            may_reboot=params["reboot_ok"],
            probe=Probe.of(check) if check["probe"] else None,
            computes=check["compute"] != "never",
            reboot=params["reboot_timeout"],
            validation=6 * check["timeout"] + 2 * check["probe_timeout"],
        )

    @classmethod
    def of(cls, params: Mapping[str, Any]) -> Settings:
        """An upgrade's."""
        wanted = params["request"]
        request.check(wanted)
        return replace(
            cls.shared(params, BY),
            may_reboot=params["reboot_ok"] or wanted["always_reboot"],
            rollback=wanted["rollback"],
            undrainable_is_fatal=params["undrainable"] == "fatal",
            tries_again=params["rollout"]["clear_halt"],
            mig_layout=wanted["mig_layout"],
            # The transaction, the build and the rest each have that long.
            install=3 * wanted["driver"]["timeout"] + wanted["driver"]["lock_timeout"],
        )

    @property
    def owner(self) -> str:
        """Of the cordon and the pause."""
        return self.drain.owner
