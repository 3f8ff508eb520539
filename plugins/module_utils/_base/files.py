"""Read files that may be absent, and write them so that no reader ever sees half of one."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import stat
import tempfile
from collections.abc import Iterable
from pathlib import Path

from . import limits
from .errors import GpuNodeError

STATE_DIRECTORY = Path("/var/lib/gpunode")
HEADER = "# Managed by gpunode.stack. Edits are overwritten.\n"
_KINDS = {stat.S_IFDIR: "a directory", stat.S_IFIFO: "a pipe", stat.S_IFSOCK: "a socket"}
_NULL_DEVICE = os.makedev(1, 3)
_PLAIN_FILE = "Put a plain file in its place, or remove it."


def read_bytes(path: Path, limit: int = limits.FILE) -> bytes:
    """A link to /dev/null, which masks a unit or a rule, is empty. What /proc has is bounded by the kernel."""
    try:
        status = path.stat()  # before it is opened: that alone can block, or set a device going
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise limits.RefusedInputError(path, "its symbolic links form a loop", _PLAIN_FILE) from None
        raise
    if stat.S_ISCHR(status.st_mode) and status.st_rdev == _NULL_DEVICE:
        return b""
    if not stat.S_ISREG(status.st_mode):
        kind = _KINDS.get(stat.S_IFMT(status.st_mode), "a device")
        raise limits.RefusedInputError(path, f"it is {kind}, not a regular file", _PLAIN_FILE)
    if status.st_size > limit:
        raise limits.too_large(path, limit)
    return path.read_bytes()


def read_text(path: Path, limit: int = limits.FILE) -> str:
    """The file's text, without a byte order mark, and with plain line ends."""
    return _read(path, limit, "utf-8-sig", None)


def read_verbatim(path: Path) -> str:
    """For a file that we compare with what we would write: systemd, udev, modprobe and apt mind a mark or a CR."""
    return _read(path, limits.FILE, "utf-8", "")


def _read(path: Path, limit: int, encoding: str, newline: str | None) -> str:
    """Nothing if the file, or the process that it describes, is gone."""
    try:
        text = io.TextIOWrapper(io.BytesIO(read_bytes(path, limit)), encoding, "replace", newline).read()
    except (FileNotFoundError, NotADirectoryError, ProcessLookupError):
        return ""
    # Any pod's process can have a command line of several MiB.
    return text if path.parts[1:2] == ("proc",) else limits.require_short_lines(text, path)


def stamps(paths: Iterable[Path]) -> list[int]:
    """They differ once one of these is written, made or removed."""
    return [path.stat().st_mtime_ns if path.exists() else 0 for path in paths]


def same_file(one: Path | str, other: Path | str) -> bool:
    """Whether or not it exists."""
    return os.path.realpath(one) == os.path.realpath(other)


def any_is_private(paths: Iterable[Path]) -> bool:
    """Then a file that repeats some of their content is not for all to read either."""
    return any(path.is_file() and not path.stat().st_mode & stat.S_IROTH for path in paths)


def write_atomically(path: Path, content: bytes, *, scanned: str | None = None, private: bool = False) -> None:
    """Replace a file's content, keeping its owner, mode, SELinux label and any symlink to it.

    `private` keeps a new file from other users.
    `scanned` is a directory whose every file some program loads, so the draft is made outside of it.
    """
    target = Path(os.path.realpath(path))
    if target.is_char_device() or target.is_block_device():
        raise GpuNodeError(f"{path} leads to the device {target}, so it was not written. Remove it, then run again.")
    _make_directory(target.parent)
    avoided = Path(os.path.realpath(scanned)) if scanned else None
    scratch = avoided.parent if avoided and avoided in target.parents else target.parent
    # apt, udev, modprobe and systemd all pass over a hidden name that ends in a tilde.
    handle, draft = tempfile.mkstemp(dir=scratch, prefix=f".{target.name}.", suffix="~")
    try:
        with os.fdopen(handle, "wb") as stream:
            stream.write(content)
            stream.flush()
            _copy_attributes(target, handle, 0o600 if private else 0o644)
            os.fsync(handle)
        os.replace(draft, target)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)
    sync_directory(target.parent)


def sync_directory(path: Path) -> None:
    directory = os.open(path, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)


def _make_directory(path: Path) -> None:
    if not path.is_dir():
        _make_directory(path.parent)
        path.mkdir(exist_ok=True)
        path.chmod(0o755)  # whatever the umask: apt reads keys as another user


def _copy_attributes(original: Path, handle: int, new_mode: int) -> None:
    if not original.exists():
        os.fchmod(handle, new_mode)
        return
    status = original.stat()
    os.fchown(handle, status.st_uid, status.st_gid)
    os.fchmod(handle, stat.S_IMODE(status.st_mode))
    try:
        names = os.listxattr(original)
    except OSError:  # the file system has no extended attributes
        return
    for name in names:
        if name not in ("security.ima", "security.evm"):  # these describe the old content
            os.setxattr(handle, name, os.getxattr(original, name))
