"""A zipapp of one module and all that it imports, so that a boot runs the same code as Ansible does."""

from __future__ import annotations

import ast
import io
import marshal
import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.util import MAGIC_NUMBER, find_spec, resolve_name, source_hash
from pathlib import Path, PurePath
from types import ModuleType

from .._base.files import read_bytes, write_atomically
from .._base.plan import Step
from .boot_unit import BootUnit

_DIRECTORY = Path("/usr/local/lib/gpunode")
_COMMANDS = Path("/usr/local/bin")
_SYSTEM_PYTHON = "/usr/bin/python3"
_ROOT = __name__.rsplit(".", 2)[0]
_PACKAGE = "gpunode"  # what the zipapp calls it
# The start of byte code that this Python takes without looking at the source (PEP 552). Another one ignores the file.
_BYTE_CODE = MAGIC_NUMBER + (1).to_bytes(4, "little")


def python() -> str:
    # The name without a minor version outlives an upgrade of the distribution.
    is_default = os.path.realpath(_SYSTEM_PYTHON) == os.path.realpath(sys.executable)
    return _SYSTEM_PYTHON if is_default else sys.executable


def command_of(stem: str) -> str:
    """For a unit that is declared without importing its program."""
    return _command(_DIRECTORY / f"{stem}.pyz")


def _command(path: Path) -> str:
    escaped = python().replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return f'"{escaped}" -I {path}'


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
        return _command(self.path)

    @property
    def _first_line(self) -> bytes:
        return f"#!{python()} -I\n".encode() if self.on_path else b""

    def _files(self, modules: Iterable[str]) -> dict[str, bytes]:
        files = {f"{_inside(name).replace('.', '/')}.py": _source(name) for name in modules}
        files |= {f"{folder}/__init__.py": "" for name in files for folder in PurePath(name).parents if folder.name}
        files["__main__.py"] = (
            f"import sys\nfrom {_inside(self.entry.__name__)} import main\nsys.exit(main(sys.argv[1:]))\n"
        )
        return {name: text.encode() for name, text in sorted(files.items())}

    def content(self) -> bytes:
        """With byte code, since Python cannot keep what it compiles from a zip, and a boot would wait for it."""
        import zipfile  # not for the boot, which only reads the paths

        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            modules = _closure(self.entry.__name__)
            archive.comment = " ".join(name.removeprefix(_ROOT) for name in modules).encode()
            for name, source in self._files(modules).items():
                code = compile(source, f"{self.path}/{name}", "exec", dont_inherit=True)
                archive.writestr(zipfile.ZipInfo(name), source)
                archive.writestr(zipfile.ZipInfo(f"{name}c"), _BYTE_CODE + source_hash(source) + marshal.dumps(code))
        return self._first_line + packed.getvalue()

    def is_current(self, seen: bytes) -> bool:
        """By its sources: the same code does not always compile to the same bytes.

        Sources that are the same import the same modules, so its own list of them saves parsing each.
        """
        import zipfile

        try:
            with zipfile.ZipFile(io.BytesIO(seen)) as archive:
                found = {name: archive.read(name) for name in archive.namelist()}
                modules = [f"{_ROOT}{name}" for name in archive.comment.decode().split()]
        except (zipfile.BadZipFile, EOFError, ValueError, RuntimeError):
            return False
        compiled = all(found.pop(f"{name}c", b"").startswith(_BYTE_CODE) for name in list(found) if name[-3:] == ".py")
        is_whole = seen.startswith(self._first_line + b"PK") and compiled and self.entry.__name__ in modules
        return is_whole and all(map(_is_module, modules)) and found == self._files(modules)

    def observe(self) -> bytes:
        return read_bytes(self.path) if self.path.exists() else b""

    def install_steps(self, seen: bytes) -> list[Step]:
        return [] if self.is_current(seen) else [Step(f"write {self.path}", self._write)]

    def removal_steps(self, seen: bytes) -> list[Step]:
        return [Step(f"remove {self.path}", self.path.unlink)] if seen else []

    def steps_with(self, unit: BootUnit, *, present: bool) -> list[Step]:
        """The unit is never there without its program."""
        if present:
            return self.install_steps(self.observe()) + unit.install_steps(unit.observe())
        return unit.removal_steps(unit.observe()) + self.removal_steps(self.observe())

    def _write(self) -> None:
        write_atomically(self.path, self.content())
        if self.on_path:
            self.path.chmod(0o755)


def _inside(module: str) -> str:
    return f"{_PACKAGE}{module.removeprefix(_ROOT)}"


def _is_module(name: str) -> bool:
    """False for a package, and for a name inside a module."""
    try:
        spec = find_spec(name)
    except ImportError:
        return False
    return spec is not None and spec.submodule_search_locations is None


def _source(module: str) -> str:
    return str(find_spec(module).loader.get_source(module))  # type: ignore[union-attr]


def _closure(entry: str) -> list[str]:
    """Imports inside functions count too."""
    found = [entry]
    for module in found:
        for node in ast.walk(ast.parse(_source(module))):
            if isinstance(node, ast.ImportFrom) and node.level:
                base = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
                named = [base] if _is_module(base) else [f"{base}.{alias.name}" for alias in node.names]
                found += [name for name in named if name not in found]
    return sorted(found)
