"""Get the pinned release onto the node, and read it: a bundle, the project's wheel, or its tarball for Galaxy."""

from __future__ import annotations

import contextlib
import hashlib
import http.client
import os
import re
import tarfile
import time
import urllib.error
import urllib.request
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path, PurePosixPath
from typing import Any

from .._base import limits
from .._base.errors import GpuNodeError
from .._base.files import read_bytes, write_atomically
from . import bundle, journal, stored

_BLOCK = 16384  # counted for each member, so that empty ones have a limit too
_ENTRY = "plugins/plugin_utils/unattended/__main__.py"
_PATIENCE = 600
_PAUSE = 5


@dataclass(frozen=True)
class Release:
    collection: Mapping[str, bytes]
    wheels: Mapping[str, bytes] = field(default_factory=dict)
    description: Mapping[str, Any] = field(default_factory=dict)
    interpreter: bytes = b""


def is_url(source: str) -> bool:
    return re.match(r"[A-Za-z][\w+.-]*://", source) is not None


def shown(source: str) -> str:
    """Without a password or a signature."""
    return re.sub(r"://[^/]*@", "://", source).partition("?")[0] if is_url(source) else source


def pin(source: str, sha256: str | None) -> tuple[str, str]:
    """A file is copied now, because it may be gone by the time that the unit runs."""
    sha256 = sha256 and sha256.strip().lower().removeprefix("sha256:")
    if sha256 is not None and not re.fullmatch("[0-9a-f]{64}", sha256):
        raise GpuNodeError(f"--sha256 is {sha256!r}, which is no SHA-256. Give the 64 digits that sha256sum prints.")
    if not is_url(source):
        source = os.path.abspath(source)
        sha256 = keep(_read(source), source, sha256)
        unpack(stored.Settings(sha256=sha256).kept_release, source)  # so that a wrong file replaces no good one
        return source, sha256
    if not re.match(r"(?i)https?://[^/@\s]+(/\S*)?$", source):
        raise GpuNodeError(
            f"{shown(source)} is no plain http or https URL, so it cannot be fetched. Give one without spaces or a "
            "login, which may be signed, or download the file yourself and give its path."
        )
    if not sha256:
        raise GpuNodeError(f"{shown(source)} would run as root, whatever it contains. Give its checksum with --sha256.")
    return source, sha256


def keep(content: bytes, source: str, sha256: str | None) -> str:
    found = hashlib.sha256(content).hexdigest()
    if sha256 and found != sha256:
        raise GpuNodeError(
            f"{shown(source)} has the SHA-256 {found}, not {sha256}, so nothing of it was installed. "
            "Correct the checksum if this is the release that you mean, or else the file."
        )
    target = stored.Settings(sha256=found).kept_release
    if not _is_intact(target, found):
        stored.make_directory()
        write_atomically(target, content)
    return found


def obtain(settings: stored.Settings) -> Release:
    if not _is_intact(settings.kept_release, settings.sha256):
        source = settings.release
        keep(download(source) if is_url(source) else _read(source), source, settings.sha256)
    return unpack(settings.kept_release, shown(settings.release))


def _is_intact(path: Path, sha256: str) -> bool:
    return path.exists() and hashlib.sha256(read_bytes(path, limits.ARCHIVE)).hexdigest() == sha256


def _read(path: str) -> bytes:
    try:
        return read_bytes(Path(path), limits.ARCHIVE)
    except OSError as error:
        raise GpuNodeError(f"The release {path} cannot be read: {error.strerror}. Give another --release.") from None


def download(url: str, patience: float = _PATIENCE, pause: float = _PAUSE) -> bytes:
    """A machine that has just booted may not have its network yet."""
    journal.say(f"Downloading {shown(url)}")
    deadline, last = time.monotonic() + patience, ""
    while True:
        try:
            return b"".join(_chunks(url, deadline))
        except (OSError, http.client.HTTPException) as error:
            status = error.code if isinstance(error, urllib.error.HTTPError) else 500
            problem = str(error) or type(error).__name__
        if (status < 500 and status not in (408, 429)) or time.monotonic() + pause >= deadline:
            raise GpuNodeError(
                f"{shown(url)} could not be downloaded: {problem}. Nothing was installed. Check the URL, and the "
                f"proxy in /etc/environment, then run `{journal.NAME} start`."
            )
        if problem != last:
            journal.say(f"{problem}; trying again for {deadline - time.monotonic():.0f} s")
        last = problem
        time.sleep(pause)


def _chunks(url: str, deadline: float) -> Iterator[bytes]:
    size = 0
    with urllib.request.urlopen(url, timeout=30) as reply:
        while chunk := reply.read1(2**20):
            size += len(chunk)
            if size > limits.ARCHIVE:
                raise GpuNodeError(f"{shown(url)} has over 1 GiB, so it is no release. Check the URL.")
            if time.monotonic() > deadline:
                raise TimeoutError("it is too slow")
            yield chunk
        if reply.length:
            raise ConnectionError("it ended early")


def unpack(path: Path, name: str) -> Release:
    found = Release({})
    with contextlib.suppress(tarfile.TarError, zipfile.BadZipFile, EOFError):
        found = _from_zip(path, name) if zipfile.is_zipfile(path) else _from_tar(path, name)
    paths = map(PurePosixPath, [*found.collection, *found.wheels])
    if _ENTRY not in found.collection or any(path.is_absolute() or ".." in path.parts for path in paths):
        raise GpuNodeError(
            f"{name} is no release of gpunode.stack that can run unattended. Give a file made by "
            f"`{journal.NAME} bundle`, or the wheel or the tarball of a release that has this command."
        )
    if found.description.get("format", bundle.FORMAT) > bundle.FORMAT:
        raise GpuNodeError(f"{name} is a newer kind of bundle than this command reads. Run the bundle itself.")
    return found


def _require_small(sizes: Iterable[int], name: str) -> None:
    """By the archive's headers, before anything is unpacked."""
    if any(total > limits.ARCHIVE for total in accumulate(size + _BLOCK for size in sizes)):
        raise limits.too_large(f"What {name} unpacks to", limits.ARCHIVE)


def _from_zip(path: Path, name: str) -> Release:
    with zipfile.ZipFile(path) as archive:
        _require_small((member.file_size for member in archive.infolist()), name)
        names = archive.namelist()
        return Release(
            bundle.files_below(archive, bundle.COLLECTION),
            bundle.files_below(archive, bundle.WHEELS),
            limits.from_json(archive.read(bundle.DESCRIPTION)) if bundle.DESCRIPTION in names else {},
            archive.read(bundle.INTERPRETER) if bundle.INTERPRETER in names else b"",
        )


def _from_tar(path: Path, name: str) -> Release:
    with tarfile.open(path) as archive:
        _require_small((member.size for member in archive), name)
        streams = ((member.name, archive.extractfile(member)) for member in archive if member.isfile())
        return Release({member: stream.read() for member, stream in streams if stream})
