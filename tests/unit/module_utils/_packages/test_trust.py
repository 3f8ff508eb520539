"""No package is installed unless the pinned key, or root alone, vouches for it."""

import hashlib
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.module_utils._packages import dnf_repository, repository


def key(seed):
    """A version 4 key packet, whose fingerprint is the hash of just that."""
    packet = b"\x99\x00\x28\x04" + bytes([seed]) * 39
    return hashlib.sha1(packet).hexdigest().upper(), packet


def test_only_the_pinned_key_is_taken_whatever_the_server_or_the_node_has(tmp_path):
    (pinned, ours), (stranger, theirs) = key(1), key(2)
    signer, kept = repository.Signer("https://mirror.example/key", pinned), tmp_path / "key"
    kept.write_bytes(ours + theirs)
    with pytest.raises(GpuNodeError, match=f"has {stranger}, not the expected key {pinned}"):
        repository.missing_key("driver", signer, kept, lambda _: theirs)
    assert repository.missing_key("driver", signer, kept, lambda _: theirs + ours) == ours


@pytest.mark.parametrize(("name", "setting"), [("driver", "gpgcheck=1"), ("toolkit", "repo_gpgcheck=1")])
def test_dnf_checks_what_nvidia_signs(name, setting):
    wanted = repository.Repository(name, "https://mirror.example", repository.Signer("https://mirror.example/key", "A"))
    assert {setting, "gpgkey=file:///key"} <= set(dnf_repository.render(wanted, Path("/key")).splitlines())


@pytest.mark.parametrize("part", ["outer/packages/Packages", "outer/packages", "outer"])
@pytest.mark.parametrize(("owner", "mode"), [(1000, 0o755), (0, 0o775), (0, 0o757)])
def test_a_directory_that_others_can_change_is_not_trusted(monkeypatch, tmp_path, part, owner, mode):
    directory, real, open_to_others = tmp_path / "outer/packages", Path.stat, []
    directory.mkdir(parents=True)
    (directory / "Packages").touch()

    def stat(path, **options):
        uid, bits = (owner, mode) if path in open_to_others else (0, 0o755)
        return os.stat_result((real(path, **options).st_mode & ~0o7777 | bits, 0, 0, 1, uid, 0, 0, 0, 0, 0))

    monkeypatch.setattr(Path, "stat", stat)
    debian, options = SimpleNamespace(manager="apt"), {"directory": str(directory)}
    assert repository.for_toolkit(debian, options).url == f"file://{directory}"
    open_to_others.append(tmp_path / part)
    with pytest.raises(GpuNodeError, match=f"other than root can change {tmp_path / part}\\. "):
        repository.for_toolkit(debian, options)
