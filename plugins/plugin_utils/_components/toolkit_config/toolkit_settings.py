"""The keys that a user asks toolkit_config to set."""

import difflib
import json
import tomllib
from collections.abc import Iterator, Mapping
from typing import Any

from ....module_utils._base.errors import GpuNodeError
from ....module_utils._formats.toml_scan import Key
from ..._toml.values import leaves, same, spell_key

_CLI, _RUNTIME, _HOOK = "nvidia-container-cli", "nvidia-container-runtime", "nvidia-container-runtime-hook"
MODES = ("auto", "jit-cdi", "cdi", "legacy", "csv")

# A value of another type stops the toolkit from loading its config, and with it every GPU container.
_TYPES: dict[str, type] = {
    "accept-nvidia-visible-devices-as-volume-mounts": bool,
    "accept-nvidia-visible-devices-envvar-when-unprivileged": bool,
    "disable-require": bool,
    "supported-driver-capabilities": str,
    "swarm-resource": str,
    **{f"{_CLI}.{name}": str for name in ("debug", "ldcache", "ldconfig", "path", "root", "user")},
    **{f"{_CLI}.{name}": bool for name in ("load-kmods", "no-cgroups", "no-pivot")},
    f"{_CLI}.environment": list,
    **{f"{_RUNTIME}.{name}": str for name in ("debug", "log-level", "mode")},
    f"{_RUNTIME}.runtimes": list,
    f"{_RUNTIME}.modes.cdi.annotation-prefixes": list,
    f"{_RUNTIME}.modes.cdi.default-kind": str,
    f"{_RUNTIME}.modes.cdi.spec-dirs": list,
    **{f"{_RUNTIME}.modes.jit-cdi.nvcdi-{name}": list for name in ("feature-flags", "disable-hooks")},
    f"{_RUNTIME}.modes.csv.mount-spec-path": str,
    f"{_RUNTIME}.modes.legacy.cuda-compat-mode": str,
    f"{_HOOK}.path": str,
    f"{_HOOK}.skip-mode-detection": bool,
    "nvidia-ctk.path": str,
}
_TYPE_NAMES = {bool: "true or false, without quotes", str: "text, in quotes", list: "a list of texts"}


def flatten(settings: Mapping[Any, Any]) -> dict[Key, Any]:
    """Nested and dotted keys alike. None stands for a key to remove."""
    flat: dict[Key, Any] = {}
    for key, given in _walk(settings, ()):
        value = _plain(key, given)
        _check_type(key, value)
        for other, earlier in flat.items():
            shared = min(len(key), len(other))
            if key[:shared] == other[:shared] and not (key == other and same(earlier, value)):
                raise GpuNodeError(
                    f"container_toolkit_settings gives {spell_key(key[:shared])} twice, with different values. Keep "
                    "one."
                )
        flat[key] = value
    return flat


def misspellings(flat: Mapping[Key, Any]) -> list[str]:
    """The toolkit passes over unknown keys in silence. Newer releases add some, so they are not refused."""
    warnings = []
    for name in (spell_key(key) for key, value in flat.items() if value is not None):
        misplaced = [known for known in _TYPES if known.endswith(f".{name}")]
        close = misplaced or difflib.get_close_matches(name, _TYPES, n=1, cutoff=0.9)
        if close and name not in _TYPES:
            warnings.append(f"The toolkit is not known to read {name}. Did you mean {close[0]}?")
    return warnings


def _walk(settings: Mapping[Any, Any], prefix: Key) -> Iterator[tuple[Key, Any]]:
    for name, value in settings.items():
        key = prefix + _split(str(name))
        if isinstance(value, Mapping):
            yield from _walk(value, key)
        else:
            yield key, value


def _split(name: str) -> Key:
    try:
        if set(name) & set("\n=#"):
            raise ValueError(name)
        ((key, _),) = leaves(tomllib.loads(f"{name} = 0"))
    except ValueError:
        raise GpuNodeError(
            f"container_toolkit_settings has the key {name!r}, which is not a TOML key. Write it like "
            "nvidia-container-cli.no-cgroups."
        ) from None
    return key


def _plain(key: Key, value: Any) -> Any:
    """Without Ansible's subclasses of the built-in types."""
    try:
        plain = json.loads(json.dumps(value, allow_nan=False, ensure_ascii=False).encode())
    except (TypeError, ValueError):
        raise GpuNodeError(
            f"container_toolkit_settings gives {spell_key(key)} the value {value!r}. Put it in quotes to make it text."
        ) from None
    if isinstance(plain, list) and _holds_null(plain):
        raise GpuNodeError(
            f"container_toolkit_settings gives {spell_key(key)} a list with an empty item, which TOML cannot express. "
            "Remove it."
        )
    return plain


def _holds_null(value: Any) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
    return value is None or any(map(_holds_null, items))


def _check_type(key: Key, value: Any) -> None:
    name = spell_key(key)
    if any(known.startswith(f"{name}.") for known in _TYPES) or name == "features":
        raise GpuNodeError(
            f"container_toolkit_settings gives {name} the value {value!r}, but it is a table. Name a key inside it."
        )
    if needed := type_needed(key, value):
        raise GpuNodeError(
            f"container_toolkit_settings gives {name} the value {value!r}. The toolkit would fail to load its config "
            f"with that, and no GPU container would start. Give {needed}."
        )


def type_needed(key: Key, value: Any) -> str | None:
    """What the toolkit needs for this key, if the value is something else."""
    expected = bool if key[0] == "features" else _TYPES.get(spell_key(key))
    if expected is None or value is None:
        return None
    has_only_texts = not isinstance(value, list) or all(isinstance(item, str) for item in value)
    return None if isinstance(value, expected) and has_only_texts else _TYPE_NAMES[expected]
