"""The fleet as lines of text. Their number does not grow with the fleet."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from ...module_utils._base.prose import listing
from .fleet import Fleet
from .hosts import STATES, Host
from .text import clipped, counted, one_line

_WIDTH = 110
_TROUBLES = ("unfit", "failed", "unreachable", "blocked", "halted")
_MOST_HOSTS, _MOST_CAUSES, _MOST_GAPS, _MOST_GPUS = 20, 10, 5, 10


def headline(fleet: Fleet) -> str:
    notes = {"fit": f" ({len(fleet.partly_checked):,} only as far as checked)"} if fleet.partly_checked else {}
    fates = Counter(map(_fate, sorted(fleet.everyone, key=lambda host: STATES.index(host.state))))
    counts = ", ".join(f"{count:,} {fate.replace('_', ' ')}{notes.get(fate, '')}" for fate, count in fates.items())
    return one_line(f"{fleet.title} on {counted(len(fleet.everyone), 'host')}: {counts}")


def next_step(fleet: Fleet) -> str:
    again, outcomes = f"run gpunode.stack.{fleet.playbook} again", fleet.outcomes
    # The nodes that heal plans for are unfit, and that is no obstacle.
    is_troubled = any(_fate(host) in _TROUBLES or host.state == "failed" for host in fleet.everyone)
    if fleet.playbook == "upgrade" and outcomes.keys() & {"halted", "failed", "rolled_back"}:
        step = f"fix the causes above, then {again}. If the rollout is halted, add -e gpunode_clear_halt=true."
    elif fleet.playbook == "validate" and fleet.counts["unfit"]:
        step = f"apply the fixes above and {again}, or run gpunode.stack.heal, which may drain a node."
    elif "awaits_replacement" in outcomes:
        step = f"replace the machines that await it. Fix any other cause above, then {again}."
    elif "planned" in outcomes and fleet.is_plan and not is_troubled:
        step = f"{again} without --check to make the changes."
    elif is_troubled:
        step = f"fix the causes above, then {again}."
    else:
        step = "look at the warnings above." if fleet.causes else "nothing."
    return f"Next: {step}"


def lines(fleet: Fleet) -> list[str]:
    heading = [headline(fleet)]
    if fleet.cordoned:
        heading += _wrapped(f"{counted(len(fleet.cordoned), 'Node')} cordoned: {listing(fleet.cordoned)}", "")
    if fleet.filter:
        heading.append(one_line(f"The filter {fleet.filter} leaves {len(fleet.shown):,} of them."))
    sections = filter(None, (part(fleet) for part in (_hosts, causes, _blocked, _sick_gpus, _gaps, _versions)))
    return [*heading, *(line for section in sections for line in ("", *section))]


def changes(host: Host) -> str:
    steps = (f"{part} {change['from'] or 'none'} -> {change['to']}" for part, change in host.job.changes.items())
    return ", ".join(steps)


def grouped(names: Mapping[str, Sequence[str]]) -> list[str]:
    """Each text once, with the hosts that it is true of."""
    found = []
    for text, hosts in list(names.items())[:_MOST_CAUSES]:
        found += _wrapped(f"{len(hosts):,} {text}", "") + _wrapped(f"on: {listing(hosts)}", "    ")
    return found + _more(list(names), _MOST_CAUSES, "reason")


def _fate(host: Host) -> str:
    """What the job made of it, unless it was lost or failed before the job could say."""
    is_cut_short = host.state == "unreachable" or (host.state, host.job.outcome) == ("failed", "planned")
    return host.state if is_cut_short else host.job.outcome or host.state


def _blocked(fleet: Fleet) -> list[str]:
    names = defaultdict(list)
    for host in fleet.shown:
        if host.job.outcome in ("blocked", "skipped"):
            for reason in host.job.blockers or [host.job.message]:
                names[f"{host.job.outcome}: {reason}"].append(host.host)
    return grouped(names)


def _hosts(fleet: Fleet) -> list[str]:
    hosts = fleet.worst_first[:_MOST_HOSTS]
    columns = {
        "HOST": [host.host for host in hosts],
        "STATE": [host.state for host in hosts],
        "GPUS": [str(host.gpus or "") for host in hosts],
        "DRIVER": [host.versions["driver"] for host in hosts],
        fleet.playbook.upper(): [host.job.outcome for host in hosts],
        "IN PHASE": [host.job.phase for host in hosts],
        "CORDONED": ["yes" * host.job.cordoned for host in hosts],
        "BY": [host.job.method for host in hosts],
        "CHANGE": [changes(host) for host in hosts],
        "REMEDIES": [", ".join(made.remedy for made in host.remedies[-3:]) for host in hosts],
        "CAUSE": [", ".join(dict.fromkeys(cause.id for cause in host.causes)) for host in hosts],
        "NOT CHECKED": [
            listing((gap["id"] for gap in host.not_checked if host.is_partly_checked), most=2) for host in hosts
        ],
    }
    filled = [
        [title, *(clipped(one_line(cell), 64) for cell in cells)] for title, cells in columns.items() if any(cells)
    ]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in filled]
    return ["  ".join(row).rstrip() for row in zip(*padded, strict=True)] + _more(fleet.shown, _MOST_HOSTS, "host")


def causes(fleet: Fleet) -> list[str]:
    found = []
    for cause, names in list(fleet.causes.items())[:_MOST_CAUSES]:
        found += _wrapped(f"{len(names):,} {cause.severity}, {cause.id}: {cause.cause}", "")
        found += _wrapped(f"on: {listing(names)}", "    ")
        found += _wrapped(f"fix: {cause.fix}", "    ") if cause.fix else []
    return found + _more(list(fleet.causes), _MOST_CAUSES, "cause")


def _sick_gpus(fleet: Fleet) -> list[str]:
    sick = [(host, gpu) for host in fleet.worst_first for gpu in host.sick_devices]
    found = []
    for host, gpu in sick[:_MOST_GPUS]:
        found += _wrapped(f"sick GPU of {host.host}: {' '.join(filter(None, (gpu.address, gpu.model, gpu.uuid)))}", "")
        found += _wrapped(f"pods on it: {listing(gpu.pods)}", "    ") if gpu.pods else []
    return found + _more(sick, _MOST_GPUS, "sick GPU")


def _gaps(fleet: Fleet) -> list[str]:
    found = []
    for gap, names in list(fleet.gaps.items())[:_MOST_GAPS]:
        found += _wrapped(f"{len(names):,} not checked for {', '.join(gap.ids)}", "")
        found += _wrapped(f"on: {listing(names)}", "    ")
        found += _wrapped(f"why: {gap.reason}", "    ")
    return found + _more(list(fleet.gaps), _MOST_GAPS, "reason")


def _versions(fleet: Fleet) -> list[str]:
    found = []
    for part, versions in fleet.versions.items():
        shares = [f"{version} on {len(names):,}" for version, names in versions.items()]
        found += _wrapped(f"{part}: {listing(shares)}", "")
    return found


def _more(items: Sequence[object], most: int, noun: str) -> list[str]:
    return [f"... and {counted(len(items) - most, f'more {noun}')}"] if len(items) > most else []


def _wrapped(text: str, indent: str) -> list[str]:
    return textwrap.wrap(
        one_line(text), _WIDTH, initial_indent=indent, subsequent_indent=" " * 8, break_on_hyphens=False, max_lines=4
    )
