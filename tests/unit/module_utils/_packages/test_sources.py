import base64
import hashlib
import random

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.module_utils._formats import openpgp
from ansible_collections.gpunode.stack.plugins.module_utils._packages import (
    apt_repository,
    distributions,
    repository,
    source_files,
    sources,
)
from ansible_collections.gpunode.stack.plugins.module_utils._packages.sources import Source

DEBIAN = distributions.SUPPORTED[0]
MAIN = Source("http://mirror.example/debian", "bookworm", ("main",), "/keys/debian.gpg")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.list", "# deb http://old x y\ndeb [arch=amd64 signed-by=/keys/debian.gpg] {url} bookworm main # ours\n"),
        ("a.list", "deb-src {url} bookworm main\r\n\tdeb  [ signed-by=/keys/debian.gpg ]  {url}  bookworm  main"),
        ("a.sources", "Types: deb deb-src\n# note\nURIs: {url}\nSuites: bookworm\nComponents: main\n{key}"),
        ("a.sources", "types: deb\r\nuris:\r\n {url}\r\nsuites: bookworm\r\ncomponents: main\r\n{key}"),
        ("a.sources", "Enabled: no\n" + MAIN.render() + "\n\n" + MAIN.render()),
    ],
)
def test_sources_as_they_are_saved(name, text):
    assert sources.parse(name, text.format(url=MAIN.url, key="Signed-By: /keys/debian.gpg")) == [MAIN]


def test_one_repository_is_one_place_however_it_is_spelt():
    spellings = [("https://h/cuda/", "/"), ("http://h/cuda", "./"), ("https://user:pw@h//cuda", "/")]
    assert {sources.place(*spelling) for spelling in spellings} == {"h/cuda"}


def test_only_missing_components_are_added_and_with_the_same_key():
    archive = [MAIN, Source(f"{MAIN.url}/", "bookworm", ("non-free-firmware",), MAIN.signed_by)]
    (added,) = apt_repository.complement(archive, ("contrib", "non-free-firmware"))
    assert (added.place, added.components, added.signed_by) == (MAIN.place, ("contrib",), MAIN.signed_by)
    assert apt_repository.complement([*archive, added], ("contrib", "non-free-firmware")) == []


def test_an_added_entry_is_trusted_as_its_original_is():
    original = sources.parse("a.list", f"deb [trusted=yes arch=amd64 check-valid-until=no] {MAIN.url} bookworm main")
    (added,) = apt_repository.complement(original, ("contrib",))
    assert added.render().endswith("Components: contrib\nTrusted: yes\nCheck-Valid-Until: no\n")


def test_a_proxy_is_taken_apart_and_only_root_can_read_its_password(tmp_path):
    for text in ("http://me:p%40ss%22@proxy.example:3128/", 'http://me:p@ss"@proxy.example:3128'):
        parsed = repository.parse_proxy(text)
        assert (parsed.address, parsed.user, parsed.password) == ("http://proxy.example:3128", "me", 'p@ss"')
    wanted = repository.for_toolkit(DEBIAN, {"proxy": text})
    settings = apt_repository.proxy_settings(wanted)
    assert settings == 'Acquire::https::Proxy::nvidia.github.io "http://me:p%40ss%22@proxy.example:3128";\n'
    assert "p@ss" not in repr(wanted)

    (tmp_path / "proxy").write_text(settings)
    (step,) = source_files.steps(source_files.differing({tmp_path / "proxy": settings}))
    step.apply()
    assert (step.diff, (tmp_path / "proxy").stat().st_mode & 0o777) == (None, 0o600)


def test_a_key_with_no_known_fingerprint_is_not_trusted(tmp_path):
    fingerprint, content = key(1)
    with pytest.raises(GpuNodeError, match=f"has {fingerprint}.*trusts no key unchecked"):
        repository.missing_key("driver", repository.Signer("https://h/key", ""), tmp_path / "key", lambda _: content)


def test_a_fingerprint_may_be_pasted_as_gpg_prints_it():
    assert repository.for_toolkit(DEBIAN, {"key_fingerprint": "ab12 " * 10}).signer.fingerprint == "AB12" * 10


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"url": "https://h/x\nTrusted: yes"}, "not a repository URL"),
        ({"url": "mirror.example"}, "not a repository URL"),
        ({"key_url": "https://me:secret@h/key"}, "auth.conf.d"),
        ({"key_fingerprint": "3BF863CC"}, "40 hexadecimal digits"),
        ({"proxy": "me:secret@proxy:3128"}, "not a URL"),
        ({"proxy": "http://me:secret%0Agpgcheck=0@proxy"}, "not a URL"),
        ({"directory": "packages"}, "absolute path"),
        ({"directory": "/no/such/directory"}, "dpkg-scanpackages"),
        ({"directory": "/srv", "url": "https://h/x"}, "both a directory and url"),
    ],
)
def test_bad_repository_options_are_refused(options, cause):
    with pytest.raises(GpuNodeError, match=cause) as refusal:
        repository.for_toolkit(DEBIAN, options)
    assert "secret" not in str(refusal.value)


def key(seed):
    """A version 4 key packet in the old framing, and a user id in the new."""
    body = b"\x04" + random.Random(seed).randbytes(300)
    packet = b"\x99" + len(body).to_bytes(2, "big") + body
    return hashlib.sha1(packet).hexdigest().upper(), packet + b"\xcd\x03lab"


def test_keys_are_told_apart_so_that_only_the_pinned_one_is_trusted():
    keys = dict([key(1), key(2)])
    encoded = base64.encodebytes(b"".join(keys.values())).decode()
    armoured = (
        f"-----BEGIN PGP PUBLIC KEY BLOCK-----\nVersion: 1\n\n{encoded}=abcd\n-----END PGP PUBLIC KEY BLOCK-----\n"
    )
    for content in (
        b"".join(keys.values()),
        openpgp.armour(b"".join(keys.values())),
        armoured.encode(),
        armoured.replace("\n", "\r\n").encode(),
    ):
        assert openpgp.keys(content) == keys


@pytest.mark.parametrize("content", [b"", b"<html>Sign in to this network</html>", key(1)[1][:100]])
def test_what_is_no_keyring_has_no_keys(content):
    assert openpgp.keys(content) == {}
