"""The files that CRI-O loads, in its order."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from .._base.errors import GpuNodeError
from .._base.files import read_text
from .._host import config_files

MAX_FILES = 2000


@dataclass(frozen=True)
class Layout:
    main: str = "/etc/crio/crio.conf"  # empty if CRI-O is told to read none
    directory: str = "/etc/crio/crio.conf.d"

    def holds(self, path: str) -> bool:
        return Path(os.path.realpath(self.directory)) in Path(os.path.realpath(os.path.dirname(path)), "x").parents

    def position(self, path: str) -> tuple[bytes, ...]:
        """Sorts in load order: the main file, then each directory's entries by their bytes."""
        return () if path == self.main else tuple(map(os.fsencode, Path(path).parts))

    def load(self) -> dict[str, str]:
        texts: dict[str, str] = {}
        for path in [*filter(None, [self.main]), *_walk(self.directory)]:
            if len(texts) == MAX_FILES:
                raise GpuNodeError(
                    f"{self.directory} has over {MAX_FILES} files, far more than a real config has, so it was left "
                    "alone. Check that container_toolkit_runtime_config (the module's `path`) lies in CRI-O's drop-in "
                    "directory."
                )
            text = "" if os.path.realpath(path) == os.devnull else config_files.read(path)
            if text is not None:
                texts[path] = text
        return texts


def nvidia_hooks(directories: Sequence[str]) -> list[str]:
    """Of hooks with one file name, the one in the last directory counts."""
    hooks = {path.name: path for directory in directories for path in Path(directory).glob("*.json") if path.is_file()}
    program = re.compile(r'"(?:path|hook)"\s*:\s*"[^"]*nvidia-container-(?:runtime-hook|toolkit)"')
    return sorted(str(path) for path in hooks.values() if program.search(read_text(path)))


def _walk(directory: str) -> Iterator[str]:
    """Every file counts, whatever its name."""
    for name in sorted(os.listdir(directory), key=os.fsencode) if os.path.exists(directory) else []:
        path = os.path.join(directory, name)
        if os.path.islink(path) and (os.path.isdir(path) or not os.path.exists(path)):
            raise GpuNodeError(
                f"{path} is a link to a directory or to nothing. CRI-O cannot read it, and so would not survive a "
                "restart. Remove the link, then run again."
            )
        yield from _walk(path) if os.path.isdir(path) else [path]
