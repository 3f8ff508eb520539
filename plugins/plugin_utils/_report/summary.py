"""The last lines of a bootstrap or a removal, from the facts that the run left on its hosts."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from ...module_utils._base.prose import listing
from . import hosts, terminal
from .fleet import Fleet
from .text import counted

Facts = Mapping[str, Any]


class Fate(StrEnum):
    """Worst first."""

    UNFIT = "unfit"
    FAILED = "failed"
    UNREACHABLE = "unreachable"
    UNFINISHED = "not finished"
    AWAITS_REBOOT = "to be rebooted"
    NOT_OFFERED = "not offering GPUs yet"
    WOULD_CHANGE = "would change"
    FIT = "fit"
    IMAGE = "prepared as an image"
    REMOVED = "removed"
    UNCHANGED = "unchanged"
    NO_GPU = "without GPUs"


_TROUBLES = {"unfit": Fate.UNFIT, "failed": Fate.FAILED, "unreachable": Fate.UNREACHABLE}
_NEXT = {
    **dict.fromkeys((*_TROUBLES.values(), Fate.UNFINISHED), "fix the causes above, then run {playbook} again."),
    Fate.AWAITS_REBOOT: "run gpunode.stack.upgrade on a joined node, or reboot any other. Then run {playbook} again.",
    Fate.NOT_OFFERED: "do what is left above, then run {playbook} again.",
    Fate.WOULD_CHANGE: "run {playbook} without --check to make the changes.",
    Fate.FIT: "run a pod that asks for a GPU. gpunode.stack.validate checks the nodes again at any time.",
    Fate.IMAGE: "take the image. Run {playbook} on each machine that boots from it.",
    Fate.REMOVED: "nothing, but for any note above. gpunode.stack.bootstrap installs the GPU stack again.",
    Fate.UNCHANGED: "nothing.",
    Fate.NO_GPU: "check the inventory and --limit, since no host has a GPU.",
}


@dataclass(frozen=True)
class Ending:
    host: hosts.Host
    fate: Fate
    note: str = ""
    has_changed: bool = False


def read(name: str, facts: Facts, *, playbook: str, in_play: bool, is_halted: bool, is_dry: bool) -> Ending:
    # Findings that a removal meets are an earlier playbook's.
    given = facts if playbook == "bootstrap" else {"__gpunode_stopped": facts.get("__gpunode_stopped")}
    host = hosts.read(name, given, playbook=playbook, in_play=in_play, finished=True)
    if host.state in _TROUBLES:
        return Ending(host, _TROUBLES[host.state])
    if not facts.get("__gpunode_selected"):
        return Ending(host, Fate.NO_GPU)
    if playbook == "remove":
        return _of_removal(host, facts, is_dry=is_dry)
    return Ending(host, Fate.UNFINISHED) if is_halted else _of_bootstrap(host, facts, is_dry=is_dry)


def lines(playbook: str, endings: list[Ending], *, is_dry: bool) -> list[str]:
    names: dict[Fate, list[str]] = {fate: [] for fate in Fate}
    notes = defaultdict(list)
    for ending in endings:
        names[ending.fate].append(ending.host.host)
        if ending.note:
            notes[f"{ending.fate}: {ending.note}"].append(ending.host.host)
    if names[Fate.UNFINISHED]:
        notes[f"{Fate.UNFINISHED}: a failure stops the run for every node"] = names[Fate.UNFINISHED]
    counts = ", ".join(f"{len(found):,} {fate}" for fate, found in names.items() if found)
    changed = [ending.host.host for ending in endings if ending.has_changed]
    everyone = [ending.host for ending in endings]
    worst = next(fate for fate, found in names.items() if found)
    return [
        f"{playbook}{' plan' * is_dry} on {counted(len(endings), 'host')}: {counts}",
        *([f"changed: {listing(changed)}"] if changed else []),
        *terminal.causes(Fleet(playbook, everyone, everyone, time="")),
        *terminal.grouped(notes),
        f"Next: {_NEXT[worst].format(playbook=f'gpunode.stack.{playbook}')}",
    ]


def _of_bootstrap(host: hosts.Host, facts: Facts, *, is_dry: bool) -> Ending:
    walk = facts["__gpunode_walk"]
    has_changed = bool(walk["changed_rows"])
    if is_dry and has_changed:
        return Ending(host, Fate.WOULD_CHANGE)
    if facts["__gpunode_image_build"]:
        return Ending(host, Fate.IMAGE, has_changed=has_changed)
    if due := [row["reboot_reason"] for row in walk["done"].values() if row.get("reboot_required")]:
        return Ending(host, Fate.AWAITS_REBOOT, due[0], has_changed)
    plugin = walk["done"]["device_plugin"]
    return Ending(host, Fate.FIT if plugin["expected"] else Fate.NOT_OFFERED, plugin["remaining"], has_changed)


def _of_removal(host: hosts.Host, facts: Facts, *, is_dry: bool) -> Ending:
    results = [facts.get(name) for name in ("__gpunode_withdrawn", "__gpunode_removed")]
    if None in results:
        return Ending(host, Fate.UNFINISHED)
    note = " ".join(dict.fromkeys(note for result in filter(None, results) for note in result["notes"]))
    if not any(result["changed"] for result in filter(None, results)):
        return Ending(host, Fate.UNCHANGED, note)
    return Ending(host, Fate.WOULD_CHANGE if is_dry else Fate.REMOVED, note)
