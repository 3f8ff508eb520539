"""What a node is held to: the caller's options first, then what bootstrap recorded."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._components.machine import Expected

HOST_OPTIONS: dict[str, Any] = {
    "gpu_count": {"type": "int"},
    "runtime_handler": {"type": "str"},
    "device_plugin": {"type": "bool", "default": True},
    "timeout": {"type": "int", "default": 120},
    "fail_on_broken_pods": {"type": "bool", "default": False},
}
COMPUTE_OPTIONS: dict[str, Any] = {
    "compute": {"type": "str", "choices": ["always", "after_failure", "never"], "default": "always"},
    "dcgm_level": {"type": "int", "choices": [0, 1, 2, 3, 4], "default": 0},
}
REPAIR_OPTIONS: dict[str, Any] = {"timeout": HOST_OPTIONS["timeout"]}


def expected(params: Mapping[str, Any], described: Mapping[str, Any]) -> Expected:
    recorded = described["record"]
    return Expected(
        runtime=described["runtime"] or recorded.get("runtime", Expected.runtime),
        gpu_count=recorded.get("gpu_count") if params["gpu_count"] is None else params["gpu_count"],
        runtime_handler=params["runtime_handler"] or recorded.get("runtime_handler", Expected.runtime_handler),
        persistenced=recorded.get("persistenced", False),
        dra=recorded.get("dra", False),
        device_plugin=params["device_plugin"],
        timeout=params["timeout"],
        fail_on_broken_pods=params.get("fail_on_broken_pods", False),
    )
