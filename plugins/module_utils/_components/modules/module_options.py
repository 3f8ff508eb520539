"""The operator's options for NVIDIA's kernel modules."""

from __future__ import annotations

import difflib
import re
from collections.abc import Mapping
from pathlib import Path

from ..._base.errors import GpuNodeError
from ..._base.files import HEADER, read_text
from ..._gpu import obstacles, parameters, state
from ..._host import boot_settings
from ..._host.boot_settings import Rule

Options = Mapping[str, Mapping[str, str]]  # by module

# modprobe joins options in the order of their files' names, and the last value counts.
PATH = Path("/etc/modprobe.d/zzz-gpunode-options.conf")
FORMER_PATH = Path("/etc/modprobe.d/gpunode-options.conf")  # of releases before 0.4.0
MODULES = ("nvidia", "nvidia_uvm", "nvidia_modeset", "nvidia_drm", "nvidia_peermem")
_SHOWN_AS = {"NVreg_RestrictProfilingToAdminUsers": "RmProfilingAdminOnly"}


def parse(given: Mapping[str, object]) -> Options:
    options: dict[str, dict[str, str]] = {}
    for name, settings in given.items():
        module = str(name).replace("-", "_")
        if module not in MODULES or not isinstance(settings, Mapping):
            raise GpuNodeError(
                f"The module options have {name}: {settings!r}, so it is not clear what to set where. Give "
                "nvidia_driver_module_options a mapping for each module, as in `nvidia: {NVreg_EnableMSI: 0}`. The "
                f"modules: {', '.join(MODULES)}."
            )
        for key, value in settings.items():
            options.setdefault(module, {})[str(key)] = _text(module, str(key), value)
    return options


def _text(module: str, key: str, value: object) -> str:
    text = str(int(value)) if isinstance(value, int) else value
    # Debian's modprobe rules hand the options to a shell, and the kernel knows no quoting but "...".
    if not (re.fullmatch(r"\w+", key, re.ASCII) and isinstance(text, str) and re.fullmatch(r'[^"$`\\\0-\x1f]+', text)):
        raise GpuNodeError(
            f"The option {key!r} of {module} is {value!r}, which modprobe cannot pass on. In "
            'nvidia_driver_module_options, give a plain name, and a whole number or one line of text without ", $, ` '
            "or \\."
        )
    return text


def render(options: Options, file_name: str) -> str:
    lines = [
        f"options {name} {key}={_quoted(value)}\n"
        for module, settings in sorted(options.items())
        for name in dict.fromkeys((module, parameters.file_of(module, file_name)))
        for key, value in sorted(settings.items())
    ]
    return HEADER + "".join(lines) if lines else ""


def _quoted(value: str) -> str:
    return value if value.isalnum() else f'"{value}"'


def stored(files: Mapping[Path, str]) -> str:
    """What our files say, under either name."""
    former, present = (files.get(path, "") for path in (FORMER_PATH, PATH))
    return present if former == present else former + present


def accepted(options: Options, kernel: str, file_name: str) -> Options:
    """The options that each module on disk has, with their types."""
    return {name: types for name in options if (types := parameters.types(name, kernel, file_name)) is not None}


def overriding(options: Options, kernel: str, ours: Path) -> list[Rule]:
    """The rules that come after a file of that name, and give one of its options another value. The last counts."""
    last = {
        (module, key): (rule, value)
        for rule in (boot_settings.rules(kernel) if options else ())
        for key, value in rule.options
        if key in options.get(module := parameters.module_of(rule.module), {})
        and (rule.is_argument or (rule.line.path.name > ours.name and rule.line.path != PATH))
    }
    return [rule for (module, key), (rule, value) in last.items() if _meaning(value) != _meaning(options[module][key])]


def require_effective(options: Options, kernel: str, flavour: str) -> None:
    for rule in overriding(options, kernel, PATH):
        raise GpuNodeError(f"{rule.line}, which overrides the module options asked for. {obstacles.removal(rule)}")
    nvidia = options.get("nvidia", {})
    keys = re.findall(r"\bEnableGpuFirmware *= *(\w+)", nvidia.get("NVreg_RegistryDwords", ""))
    modes = map(_meaning, [nvidia.get("NVreg_EnableGpuFirmware", ""), *keys])
    # The low four bits are the mode, and the rest says what to do if it fails.
    if flavour == "open" and any(isinstance(mode, int) and not mode & 0xF for mode in modes):
        raise GpuNodeError(
            "The module options turn the GPU's firmware (GSP) off with EnableGpuFirmware, but the open modules cannot "
            "run without it, so it would stay on. Set nvidia_driver_flavour=proprietary, or take the option out of "
            "nvidia_driver_module_options."
        )


def faults(options: Options, known: Options) -> list[str]:
    found = []
    for module, types in known.items():
        for key, value in options[module].items():
            if key not in types:
                guess = "".join(f"Did you mean {near}? " for near in difflib.get_close_matches(key, types, 1))
                found.append(
                    f"The installed {module} module has no option {key}, and the kernel would ignore it. "
                    f"{guess}`modinfo {module}` lists its options."
                )
            elif parameters.is_rejected(value, types[key]):
                found.append(
                    f"{key} is {value!r}, and {module} would not load with that. Give a whole number in "
                    "nvidia_driver_module_options."
                )
    return found


def live(options: Options) -> Options:
    """What the loaded modules have, as far as they show it. nvidia keeps its own out of sysfs."""
    shown = dict(re.findall(r'(?m)^(\w+): "?(.*?)"?$', read_text(Path("/proc/driver/nvidia/params"))))
    found: dict[str, dict[str, str]] = {module: {} for module in options}
    for module, settings in options.items():
        for key in settings:
            path, name = state.SYS_MODULES / module / "parameters" / key, _SHOWN_AS.get(key, key.removeprefix("NVreg_"))
            if module == "nvidia" and name in shown:
                found[module][key] = shown[name]
            elif path.exists():
                found[module][key] = read_text(path).strip()
    return found


def differences(options: Options, loaded: Options) -> list[str]:
    return [
        f"{key}={value} in place of {options[module][key]}"
        for module, settings in loaded.items()
        for key, value in settings.items()
        if _meaning(value) != _meaning(options[module][key])
    ]


def require_live(options: Options) -> None:
    differing = differences(options, live(options))
    if differing:
        raise GpuNodeError(
            f"The driver was reloaded, yet has {', '.join(differing)}. Another file in /etc/modprobe.d or the kernel's "
            "command line overrides ours. `modprobe --showconfig` shows both: remove the other."
        )


def _meaning(value: str) -> int | str:
    """The kernel reads numbers as C does, and shows a truth value as Y or N."""
    if re.fullmatch(r"0[xX][0-9a-fA-F]+|0[0-7]*|-?[1-9][0-9]*", value):
        number = int(value, 16 if "x" in value.lower() else 8 if value[0] == "0" else 10)
        return number + 2**32 if number < 0 else number  # nvidia shows its numbers unsigned
    return {"y": 1, "n": 0}.get(value.lower(), value)
