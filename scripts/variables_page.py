"""Print docs/variables.md from the roles' argument specs."""

import json
from pathlib import Path
from typing import Any

import yaml

ROLES = ("gpunode", "nvidia_driver", "container_toolkit", "k8s_gpu_stack")
INTRODUCTION = """# Variables

None is required. The options of the modules are in [Modules](modules.md).
`make docs` writes this page from the roles' argument specs.
"""


def row(name: str, option: dict[str, Any]) -> str:
    default = f"`{json.dumps(option['default'])}`" if "default" in option else "unset"
    choices = f" One of: {', '.join(f'`{choice}`' for choice in option['choices'])}." if "choices" in option else ""
    return f"| `{name}` | {default} | {option['description']}{choices} |"


def section(role: str) -> str:
    path = Path(__file__).parents[1] / "roles" / role / "meta/argument_specs.yml"
    main = yaml.safe_load(path.read_text(encoding="utf-8"))["argument_specs"]["main"]
    rows = "\n".join(row(name, option) for name, option in main["options"].items())
    return f"## {role}\n\n{main['short_description']}.\n\n| Variable | Default | Meaning |\n|---|---|---|\n{rows}\n"


if __name__ == "__main__":
    print("\n".join([INTRODUCTION, *map(section, ROLES)]), end="")
