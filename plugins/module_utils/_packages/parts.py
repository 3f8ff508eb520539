"""Find the packages that make up one version, where their names depend on that version.

A name may hold {branch}, {version}, {kernel} (a release) and {series} (what a kernel metapackage is named after).
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence

from .._base import versions
from .._base.errors import GpuNodeError
from .manager import Installed, Offer, Offers

# The names that one part has had, preferred first. Which of them a version has is read from the repository.
Part = tuple[str, ...]

_FIELDS = {"branch": r"\d{3}", "version": r"\d{3}[.\d]+", "kernel": r"\d.*", "series": r"(?!open|server)[a-z].*"}
BRANCH = re.compile(r"-(\d{3})(?=-|$)")


def same(version: str, other: str) -> bool:
    return versions.upstream(version) == versions.upstream(other)


def name_at(template: str, version: str) -> str:
    branch = str(versions.numbers(version)[0])
    return template.replace("{branch}", branch).replace("{version}", versions.upstream(version))


def globs(parts: Iterable[Part]) -> list[str]:
    return sorted({re.sub(r"\{\w+\}", "*", template) for part in parts for template in part})


def matching(templates: Iterable[str], names: Iterable[str]) -> list[str]:
    """The names that a template has at some version."""
    patterns = [re.sub(r"\\\{(\w+)\\\}", lambda field: _FIELDS[field[1]], re.escape(each)) for each in templates]
    return [name for name in names if any(re.fullmatch(pattern, name) for pattern in patterns)]


def successor(name: str, others: Iterable[str]) -> str | None:
    """Its namesake in a later branch. Two real ones keep each other out, so beside that it is a transitional."""
    stem = BRANCH.sub("-N", name)
    return next((other for other in others if other > name and BRANCH.sub("-N", other) == stem), None)


def installed_name(part: Part, version: str, installed: Installed) -> str | None:
    names = (name_at(template, version) for template in part)
    return next((name for name in names if name in installed and same(installed[name].version, version)), None)


def installed_version(part: Part, installed: Installed) -> str | None:
    """A retired branch's name lives on as a transitional package, at either branch's version. That does not count."""
    names = matching(part, installed)
    found = (installed[name].version for name in names if not successor(name, names))
    return next((version for version in found if installed_name(part, version, installed)), None)


def offered(part: Part, version: str, offers: Offers, in_archive: bool) -> tuple[str, Offer] | None:
    """The distribution and NVIDIA use some of the same names, so the wanted source comes first."""
    names = [name_at(template, version) for template in part]
    found = [(name, offer) for name in names for offer in offers.get(name, ()) if same(offer.version, version)]
    return max(
        found,
        key=lambda pair: (
            pair[1].in_archive == in_archive,
            -names.index(pair[0]),
            pair[1].version == version,
            versions.numbers(pair[1].version),
        ),
        default=None,
    )


def available(parts: Sequence[Part], offers: Offers, in_archive: bool) -> list[Offer]:
    """The versions at which every part is on offer, oldest first, with what pins or bars any of them."""
    first = [
        offer
        for name, found in offers.items()
        for offer in found
        if any(name == name_at(template, offer.version) for template in parts[0])
    ]
    whole = []
    # A mirror may have another shape than its original, and then nothing tells the sources apart.
    for offer in [offer for offer in first if offer.in_archive == in_archive] or first:
        others = [offered(part, offer.version, offers, in_archive) for part in parts[1:]]
        if all(others):
            each = [offer, *(pair[1] for pair in others if pair)]
            pinned, barred = max(o.pinned_by for o in each), max(o.barred_by for o in each)
            whole.append(Offer(offer.version, offer.in_archive, pinned, barred))
    return sorted(whole, key=lambda offer: versions.numbers(offer.version))


def choose(
    title: str,
    candidates: Sequence[Offer],
    request: str | None,
    pick: Callable[[Sequence[str]], str | None] = lambda _: None,
    *,
    part: str = "",
) -> str:
    """The newest version that fits, within what the operator's pins allow. `pick` narrows an open request."""
    pinned = [offer for offer in candidates if offer.pinned_by]
    allowed = [offer.version for offer in pinned or candidates if not offer.barred_by]
    request = request or pick(allowed)
    fitting = [version for version in allowed if versions.matches(version, request)]
    if fitting:
        return fitting[-1]
    choices = ", ".join(dict.fromkeys(map(versions.upstream, allowed)))
    blocked = [offer for offer in candidates if versions.matches(offer.version, request)]
    if blocked:
        raise GpuNodeError(
            f"Someone has ruled out version {versions.upstream(blocked[-1].version)} of {title} with "
            f"{blocked[-1].barred_by or pinned[-1].pinned_by}. That is not overridden, so nothing was installed. Take "
            f"it away{f', or choose one of: {choices}' if choices else ''}.{versions.how_to_choose(part)}"
        )
    raise GpuNodeError(
        f"The repository has no version {request} of {title}. Nothing was installed. Choose one of: "
        f"{choices}.{versions.how_to_choose(part)}"
    )
