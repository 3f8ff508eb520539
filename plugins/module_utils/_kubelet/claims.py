"""The devices that NVIDIA's DRA plugin has prepared for claims. The kubelet knows only their names, such as gpu-0."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from .._base import limits
from .._base.files import read_text
from .._gpu import access

DRIVER = access.DRA_DRIVER
CHECKPOINT = f"{access.DRA_DIRECTORY}/checkpoint.json"  # in the kubelet's root directory
UNKNOWN = "claim"  # stands for a device that could be any GPU


def prepared(kubelet_root: Path) -> dict[str, str]:
    """UUIDs by name. The file is the plugin's own, so a form that is new to us gives one unknown device."""
    try:
        stored = limits.from_json(read_text(kubelet_root / CHECKPOINT) or "{}")
        claims = (stored.get("v2") or stored.get("v1") or {}).get("preparedClaims") or {}
        groups = [group for claim in claims.values() for group in claim.get("preparedDevices") or ()]
        devices = [each for group in groups for entry in group["devices"] for each in entry.values() if each]
        return {device["device"]["DeviceName"]: _uuid(device) for device in devices}
    except (ValueError, KeyError, TypeError, AttributeError):
        return {"": UNKNOWN}


def _uuid(device: dict[str, Any]) -> str:
    return str(device["concrete"]["migUUID"] if device.get("concrete") else device["info"]["uuid"])
