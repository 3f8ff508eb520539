"""A zipapp of one module and all that it imports, so that a boot runs the same code as Ansible does."""

from __future__ import annotations

import inspect
import io
import marshal
import os
import re
import sys
import zipfile
from dataclasses import dataclass
from importlib import import_module
from importlib.util import MAGIC_NUMBER, resolve_name, source_hash
from pathlib import Path
from types import ModuleType

from ..host.files import write_atomically
from ..plan import Step

_DIRECTORY = Path("/usr/local/lib/gpunode")
_COMMANDS = Path("/usr/local/bin")
_SYSTEM_PYTHON = "/usr/bin/python3"
_ROOT = __name__.rsplit(".", 2)[0]
_RELATIVE_IMPORT = re.compile(r"(?m)^ *from (\.[\w.]*) import (\([^)]*\)|.*)")
# The start of byte code that this Python takes without looking at the source (PEP 552). Another one ignores the file.
_BYTE_CODE = MAGIC_NUMBER + (1).to_bytes(4, "little")


def python() -> str:
    # The name without a minor version outlives an upgrade of the distribution.
    is_default = os.path.realpath(_SYSTEM_PYTHON) == os.path.realpath(sys.executable)
    return _SYSTEM_PYTHON if is_default else sys.executable


@dataclass(frozen=True)
class BootProgram:
    stem: str
    entry: ModuleType  # has `main(arguments) -> exit code`
    on_path: bool = False  # people run it too

    @property
    def path(self) -> Path:
        return _COMMANDS / self.stem if self.on_path else _DIRECTORY / f"{self.stem}.pyz"

    @property
    def command(self) -> str:
        """As a unit file spells it."""
        escaped = python().replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
        return f'"{escaped}" -I {self.path}'

    @property
    def _first_line(self) -> bytes:
        return f"#!{python()} -I\n".encode() if self.on_path else b""

    def _files(self) -> dict[str, bytes]:
        sources = {f"gpunode{name.removeprefix(_ROOT)}": text for name, text in _sources(self.entry, {}).items()}
        files = {f"{name.replace('.', '/')}.py": text for name, text in sources.items()}
        files |= {f"{directory}/__init__.py": "" for directory in {"gpunode", *map(os.path.dirname, files)}}
        entry = f"gpunode{self.entry.__name__.removeprefix(_ROOT)}"
        files["__main__.py"] = f"import sys\nfrom {entry} import main\nsys.exit(main(sys.argv[1:]))\n"
        return {name: text.encode() for name, text in sorted(files.items())}

    def content(self) -> bytes:
        """With byte code, since Python cannot keep what it compiles from a zip, and a boot would wait for it."""
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            for name, source in self._files().items():
                code = compile(source, f"{self.path}/{name}", "exec", dont_inherit=True)
                archive.writestr(zipfile.ZipInfo(name), source)
                archive.writestr(zipfile.ZipInfo(f"{name}c"), _BYTE_CODE + source_hash(source) + marshal.dumps(code))
        return self._first_line + packed.getvalue()

    def is_current(self, seen: bytes) -> bool:
        """By its sources: the same code does not always compile to the same bytes."""
        try:
            with zipfile.ZipFile(io.BytesIO(seen)) as archive:
                found = {name: archive.read(name) for name in archive.namelist()}
        except (zipfile.BadZipFile, EOFError, ValueError, RuntimeError):
            return False
        compiled = all(found.pop(f"{name}c", b"").startswith(_BYTE_CODE) for name in list(found) if name[-3:] == ".py")
        return seen.startswith(self._first_line + b"PK") and compiled and found == self._files()

    def observe(self) -> bytes:
        return self.path.read_bytes() if self.path.exists() else b""

    def install_steps(self, seen: bytes) -> list[Step]:
        return [] if self.is_current(seen) else [Step(f"write {self.path}", self._write)]

    def removal_steps(self, seen: bytes) -> list[Step]:
        return [Step(f"remove {self.path}", self.path.unlink)] if seen else []

    def _write(self) -> None:
        write_atomically(self.path, self.content())
        if self.on_path:
            self.path.chmod(0o755)


def _sources(module: ModuleType, found: dict[str, str]) -> dict[str, str]:
    """Imports inside functions count too."""
    found[module.__name__] = inspect.getsource(module)
    for relative, names in _RELATIVE_IMPORT.findall(found[module.__name__]):
        base = import_module(resolve_name(relative, module.__package__))
        members = re.findall(r"(\w+)(?: as \w+)?", re.sub("#.*", "", names))
        for name in (
            [f"{base.__name__}.{member}" for member in members] if hasattr(base, "__path__") else [base.__name__]
        ):
            if name not in found:
                _sources(import_module(name), found)
    return found
