"""Write a translation as an inventory that Ansible reads, with what was left out in its comments."""

import re
import textwrap
from collections.abc import Iterator

import yaml

from .settings import Group, Translation, Tree

EVERYONE = "gpu_nodes"


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        """Ansible would run braces as a template."""
        return self.represent_scalar("!unsafe", text, "'") if re.search(r"\{[{%#]", text) else self.represent_str(text)


_Dumper.add_representer(str, _Dumper.represent_text)


def add_group(result: Translation, name: str, group: Group) -> str:
    """Returns its name, as Ansible allows it."""
    plain = free = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")
    number = 1
    while free in result.groups:
        number += 1
        free = f"{plain}_{number}"
    result.groups[free] = group
    return free


def as_text(result: Translation) -> str:
    children = {name: _entry(group) for name, group in result.groups.items()}
    entry = {**_entry(result.everyone), **({"children": children} if children else {})}
    body = yaml.dump({EVERYONE: entry}, Dumper=_Dumper, sort_keys=False, width=120)
    return "".join(f"# {line}".rstrip() + "\n" for line in _comments(result)) + body


def _entry(group: Group) -> Tree:
    return {"hosts": {name: {} for name in group.hosts}, "vars": group.variables}


def _comments(result: Translation) -> Iterator[str]:
    lost = [f"{path}: {advice}" if advice else path for path, advice in sorted(result.lost.items())]
    needless = [", ".join(sorted(set(result.needless)))] if result.needless else []
    for heading, entries in (
        ("These settings have no equal:", lost),
        ("Read this before the first run:", result.remarks),
        ("These are not needed. They are off, are found on the node, or set up pods that go away:", needless),
    ):
        if entries:
            yield heading
            for entry in entries:
                # A line break in a name must not end the comment.
                printable = "".join(letter if letter.isprintable() else " " for letter in entry)
                yield from textwrap.wrap(
                    printable, 116, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False
                )
            yield ""
