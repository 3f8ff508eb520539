"""Print docs/modules.md from the modules' own documentation, as ansible-doc reads it."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
INTRODUCTION = """# Modules

The playbooks need none of this page. It is for playbooks of your own. Every module supports `--check` and `--diff`.
`make docs` writes the page from what `ansible-doc gpunode.stack.NAME` shows.
"""


def read() -> dict[str, Any]:
    names = sorted(f"gpunode.stack.{path.stem}" for path in ROOT.glob("plugins/modules/[a-z]*.py"))
    printed = subprocess.run(
        [Path(sys.executable).with_name("ansible-doc"), "--json", *names],
        env={**os.environ, "ANSIBLE_COLLECTIONS_PATH": str(ROOT / ".dev")},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=True,
    )
    pages = json.loads(printed.stdout)
    return {name.removeprefix("gpunode.stack."): pages[name] for name in names}


def prose(description: str | list[str]) -> str:
    """Ansible's markup as Markdown."""
    text = description if isinstance(description, str) else " ".join(description)
    text = re.sub(r"\bM\(gpunode\.stack\.(\w+)\)", r"[\1](#\1)", text)
    return re.sub(r"\b(?:RV|[CEMOV])\(((?:\\.|[^)])*)\)", lambda found: "`" + found[1].replace("\\", "") + "`", text)


def flattened(entries: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    for name, entry in sorted(entries.items()):
        yield f"`{prefix}{name}`", entry
        yield from flattened(entry.get("suboptions") or entry.get("contains") or {}, f"{prefix}{name}.")


def kind(entry: dict[str, Any]) -> str:
    return f"list of {entry['elements']}" if "elements" in entry else str(entry.get("type", "str"))


def option_row(name: str, option: dict[str, Any]) -> list[str]:
    default = (
        f"`{json.dumps(option['default'])}`" if "default" in option else "required" if option.get("required") else ""
    )
    choices = f" One of: {', '.join(f'`{choice}`' for choice in option['choices'])}." if "choices" in option else ""
    return [name, kind(option), default, prose(option["description"]) + choices]


def table(heading: list[str], rows: list[list[str]]) -> list[str]:
    lines = [f"| {' | '.join(cell.replace('|', '&#124;') for cell in row)} |" for row in (heading, *rows)]
    return ["\n".join([lines[0], "|---" * len(heading) + "|", *lines[1:]]) + "\n"] if rows else []


def section(name: str, page: dict[str, Any]) -> list[str]:
    doc = page["doc"]
    options = [option_row(*option) for option in flattened(doc.get("options") or {})]
    returned = [[key, kind(value), prose(value["description"])] for key, value in flattened(page["return"] or {})]
    return [
        f"## {name}\n",
        "".join(f"- {prose(paragraph)}\n" for paragraph in (*doc["description"], *doc.get("notes", ()))),
        *table(["Option", "Type", "Default", "Meaning"], options),
        *table(["Returns", "Type", "Meaning"], returned),
        f"```yaml\n{page['examples'].strip()}\n```\n",
    ]


if __name__ == "__main__":
    modules = read()
    index = [[f"[{name}](#{name})", page["doc"]["short_description"]] for name, page in modules.items()]
    sections = [part for name, page in modules.items() for part in section(name, page)]
    print("\n".join([INTRODUCTION, *table(["Module", "Does"], index), *sections]), end="")
