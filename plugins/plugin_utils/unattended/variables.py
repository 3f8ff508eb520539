"""The operator's file. Ansible reads it too, but explains a broken one at length, and quotes lines with passwords."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from ansible.module_utils.parsing.convert_bool import boolean

from ...module_utils._base import files, limits
from ...module_utils._base.errors import GpuNodeError
from ...module_utils._formats.simple_yaml import likely_cause
from .._formats import yaml_limits

CONSENT = "nvidia_driver_reboot_ok"
_NEEDS_QUOTES = "a value that starts with *, &, ! or { needs quotes, and Vault is not read"


class _Loader(yaml.SafeLoader):
    """With the tag by which Ansible keeps a text from being a template."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        mapping = super().compose_mapping_node(anchor)
        names = set()
        for key, _ in mapping.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in names:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
                names.add(key.value)
        return mapping


_Loader.add_constructor("!unsafe", lambda _loader, _node: "")


@dataclass(frozen=True)
class Variables:
    content: bytes
    names: frozenset[str]
    reboot_ok: bool


def read(path: Path) -> Variables:
    try:
        content = files.read_bytes(path, limits.CONFIG)
    except OSError as error:
        raise GpuNodeError(
            f"The variables file {path} cannot be read: {error.strerror}. Write it; an empty one means all defaults."
        ) from None
    values = _parse(content, path)
    given = values.get(CONSENT)
    try:
        consent = given is not None and boolean(given)
    except TypeError:
        raise GpuNodeError(
            f"{path} gives {CONSENT} as {given!r}, which is neither true nor false. Write one of them."
        ) from None
    return Variables(content, frozenset(values), consent)


def _parse(content: bytes, path: Path) -> dict[str, object]:
    remedy = "Nothing was changed. Correct the file."
    try:
        yaml_limits.require(content.decode(), _Loader)
        values = yaml.load(content.decode(), _Loader)
    except limits.ShapeError as error:
        raise limits.RefusedInputError(path, str(error), remedy) from None
    except UnicodeDecodeError:
        raise GpuNodeError(f"{path} is not UTF-8. Nothing was changed. Save it as that.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 0
        where = f" at line {line}{likely_cause(content.decode(), line)}" if line else ""
        # These two quote the value, which may be a password.
        is_value = isinstance(error, yaml.composer.ComposerError | yaml.constructor.ConstructorError)
        problem = _NEEDS_QUOTES if is_value else error.problem
        raise GpuNodeError(f"{path} is not valid YAML{where}: {problem}. {remedy}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise GpuNodeError(f"{path} is not valid YAML: {str(error).splitlines()[0]}. {remedy}") from None
    if values is None:
        return {}
    if not (isinstance(values, dict) and all(isinstance(name, str) for name in values)):
        raise GpuNodeError(f"{path} has no variables in the form `name: value`. {remedy}")
    return values
