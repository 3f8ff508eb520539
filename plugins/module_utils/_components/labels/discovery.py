"""Read from the machine what its labels are made of."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..._base import limits, records
from ..._base.errors import GpuNodeError
from ..._base.files import read_text, read_verbatim
from ..._base.plan import Plan, set_file
from ..._formats import simple_yaml
from ..._gpu import gpu_users, pci, smi, smi_report
from ..._gpu.smi_report import Gpu
from ..._host import processes
from ..._host.processes import Process
from . import rules, wish
from .wish import LabelWish, Offer

MACHINE = Path("/sys/class/dmi/id/product_name")
_UNKNOWN_FIELD = 2  # nvidia-smi's exit code
_VENDOR_SPECIFIC = 9


def labels(gpus: Sequence[Gpu], wanted: LabelWish) -> dict[str, str]:
    capabilities = _capabilities()
    profiles = mig_profiles(smi.ask("-L")) if any(gpu.mig for gpu in gpus) else {}
    cards = [
        rules.Card(
            gpu,
            capabilities.get(gpu.address),
            read_text(pci.DEVICES / gpu.address / "class").strip(),
            profiles.get(gpu.uuid, {}),
        )
        for gpu in gpus
    ]
    hosts = filter(None, (vgpu_host(_configuration(gpu)) for gpu in gpus))
    make = rules.Make(cards, read_text(MACHINE).strip() or "unknown", next(hosts, None))
    return {**rules.labels(make, _offer(wanted)), **(rules.PRESENCE if wanted.presence and gpus else {})}


def _capabilities() -> dict[str, tuple[int, int]]:
    result = smi.run("--query-gpu=pci.bus_id,compute_cap", "--format=csv,noheader")
    printed = "" if result.code == _UNKNOWN_FIELD else smi.printed(result)
    found = re.findall(r"(?m)^([0-9A-Fa-f]{4,8}:\S+), (\d+)\.(\d+)$", printed)
    return {smi_report.address(bus_id): (int(major), int(minor)) for bus_id, major, minor in found}


def mig_profiles(listed: str) -> dict[str, dict[str, str]]:
    """From `nvidia-smi -L`: by a GPU's UUID, and then by a MIG device's index."""
    return {
        uuid: {index: profile for profile, index in re.findall(r"MIG (\S+) +Device +(\d+):", below)}
        for uuid, below in re.findall(r"(?m)^GPU \d+: .*\(UUID: (\S+)\)((?:\n .*)*)", listed)
    }


def _configuration(gpu: Gpu) -> bytes:
    with contextlib.suppress(OSError), open(pci.DEVICES / gpu.address / "config", "rb", buffering=0) as config:
        return config.read(256)
    return b""


def vgpu_host(config: bytes) -> tuple[str, str] | None:
    """A hypervisor signs a vGPU's vendor capability, and lists records in it: an id, a length, and the data."""
    at, seen = config[0x34] if len(config) == 256 and config[6] & 0x10 else 0, set()
    while 0 < at < 254 and at not in seen and config[at] != _VENDOR_SPECIFIC:
        seen.add(at)
        at = config[at + 1]
    capability = config[at : at + config[at + 2]] if 0 < at < 254 and config[at] == _VENDOR_SPECIFIC else b""
    if capability[3:5] != b"VF":
        return None
    rest = capability[5:]
    while len(rest) > 1 and rest[0] and rest[1]:
        rest = rest[rest[1] :]
    if len(rest) < 22 or rest[0]:
        return "", ""
    return rest[2:12].strip(b"\0").decode(errors="replace"), rest[12:22].strip(b"\0").decode(errors="replace")


def _offer(wanted: LabelWish) -> Offer:
    """The running plugin's, since a pool changes without a run on each node. But ours may be about to be replaced."""
    for process in processes.running():
        if gpu_users.is_device_plugin(process) and (environment := process.environment()):
            with contextlib.suppress(OSError):  # it has just ended
                if not wanted.plugin_is_ours or time.time() - process.age() > wish.PATH.stat().st_mtime:
                    return _remember(_offer_by(process, environment), wanted)
    return records.read_unless_damaged(wish.SEEN, wish.stored_offer, so="the sharing is unknown") or wanted.offer


def _remember(offer: Offer, wanted: LabelWish) -> Offer:
    """Or the labels would change at each boot, until the plugin is back."""
    text = "" if offer == wanted.offer else records.as_text(asdict(offer))
    Plan(set_file(wish.SEEN, read_verbatim(wish.SEEN), text)).apply()
    return offer


def _offer_by(plugin: Process, environment: dict[str, str]) -> Offer:
    arguments = plugin.arguments()
    path = processes.flag_value(arguments, "--config-file") or environment.get("CONFIG_FILE")
    strategy = processes.flag_value(arguments, "--mig-strategy") or environment.get("MIG_STRATEGY")
    try:
        config = _config(plugin.directory / "root", path) if path else {}
        strategy = strategy or (config.get("flags") or {}).get("migStrategy") or "none"
        sharing = config.get("sharing") or {}
        kind, shared = ("mps", sharing["mps"]) if sharing.get("mps") else ("time-slicing", sharing.get("timeSlicing"))
        replicas = {each["name"]: each["replicas"] for each in (shared or {}).get("resources") or ()}
        renames = str((shared or {}).get("renameByDefault")).lower() in ("true", "yes", "on")
    except (ValueError, LookupError, TypeError, AttributeError, simple_yaml.YamlError) as error:
        raise GpuNodeError(f"The device plugin's {path} does not say how the GPUs are shared: {error!r}.") from None
    return wish.offer_of(str(strategy), kind, replicas, renames=renames)


def _config(root: Path, path: str) -> Any:
    file = root / path.lstrip("/")
    # NVIDIA's chart links to the chosen config by a path that is right only inside the container.
    if file.is_symlink() and (target := os.readlink(file)).startswith("/"):
        file = root / target.lstrip("/")
    text = read_text(file, limits.CONFIG)
    return (limits.from_json(text) if text.lstrip().startswith("{") else simple_yaml.parse(text)) or {}
