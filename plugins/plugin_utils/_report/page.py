"""The fleet as one HTML page that loads nothing. It can be read without its script, which filters and pages."""

import base64
import hashlib
import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import jinja2
from markupsafe import Markup

from . import terminal
from .fleet import LOOKS, Fleet
from .hosts import Host
from .text import clipped, counted, printable

_HERE = Path(__file__).parent
_LONGEST = 4000  # characters of any one text; the JSON has the rest
_PAGE_SIZE = 50
_MOST_MARKS = 1000  # on the map


def render(fleet: Fleet) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_as_text,
    )
    style, script = ((_HERE / f"page.{kind}").read_text("utf-8") for kind in ("css", "js"))
    looks = Counter(host.look for host in fleet.shown)
    blocks = _blocks(fleet.shown)
    return environment.get_template("page.html.j2").render(
        fleet=fleet,
        headline=terminal.headline(fleet),
        looks={look: looks[look] for look in LOOKS if looks[look]},
        numbers={host.host: number for number, host in enumerate(fleet.shown)},
        groups=_groups(fleet, blocks),
        blocks=blocks,
        worst=_worst,
        page_size=_PAGE_SIZE,
        unfolded=max(_PAGE_SIZE, sum(looks[look] for look in ("unfit", "failed", "unreachable", "warning"))),
        changes=terminal.changes,
        counted=counted,
        style=Markup(style),
        script=Markup(script),
        # A second line of defence: the browser runs these two and nothing else.
        policy=f"default-src 'none'; base-uri 'none'; style-src '{_hash(style)}'; script-src '{_hash(script)}'",
    )


def _blocks(hosts: Sequence[Host]) -> list[Sequence[Host]]:
    """The hosts behind each mark of the map."""
    size = math.ceil(len(hosts) / _MOST_MARKS) or 1
    return [hosts[start : start + size] for start in range(0, len(hosts), size)]


def _worst(hosts: Sequence[Host]) -> Host:
    return min(hosts, key=lambda host: LOOKS.index(host.look))


def _groups(fleet: Fleet, blocks: Sequence[Sequence[Host]]) -> dict[str, list[str]]:
    """For each host, the `data-show` of every button that keeps it in the table."""
    groups = {host.host: [host.look] for host in fleet.shown}
    by_part = {part: versions.values() for part, versions in fleet.versions.items()}
    by_block = [[host.host for host in block] for block in blocks if len(block) > 1]
    members = {"b": by_block, "c": fleet.causes.values(), "g": fleet.gaps.values(), **by_part}
    for prefix, lists in members.items():
        for number, names in enumerate(lists):
            for name in names:
                groups[name].append(f"{prefix}{number}")
    return groups


def _as_text(value: object) -> object:
    return clipped(printable(value), _LONGEST) if isinstance(value, str) and not isinstance(value, Markup) else value


def _hash(source: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}"
