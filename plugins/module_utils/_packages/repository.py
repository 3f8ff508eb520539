"""The repository that the driver or the toolkit is to come from, as the options describe it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from .._base.errors import GpuNodeError
from .._base.files import read_bytes
from .._formats import openpgp
from . import advice
from .distributions import TOOLKIT_KEY, TOOLKIT_URL, Distribution, Key, Layout

OPTIONS: dict[str, Any] = {
    "url": {"type": "str"},
    "key_url": {"type": "str", "no_log": False},
    "key_fingerprint": {"type": "str", "no_log": False},
    "proxy": {"type": "str", "no_log": True},
    "directory": {"type": "str"},
}
# What a directory of packages needs, and the command that makes it.
_INDEXES = {
    "apt": ("Packages*", "dpkg-scanpackages --multiversion . >Packages"),
    "dnf": ("repodata/repomd.xml", "createrepo_c ."),
}
_ROLES = {"driver": "nvidia_driver", "toolkit": "container_toolkit"}
_CHECK_NETWORK = "Check the node's network and the proxy, or give the URL of a mirror."
_PROXY = re.compile(r"(https?)://(?:([^:]*)(?::(.*))?@)?((?:[\w.-]+|\[[0-9A-Fa-f:]+\])(?::[0-9]{1,5})?)/?")


@dataclass(frozen=True)
class Proxy:
    """Its password must reach no message, command line or file that others can read."""

    address: str  # without credentials, so fit for messages
    user: str = field(default="", repr=False)
    password: str = field(default="", repr=False)

    @property
    def url(self) -> str:
        credentials = f"{quote(self.user, safe='')}:{quote(self.password, safe='')}@" if self.user else ""
        return self.address.replace("://", f"://{credentials}", 1)


def parse_proxy(text: str) -> Proxy:
    found = _PROXY.fullmatch(text.strip())
    if not found or not unquote(found[0]).isprintable():
        raise GpuNodeError(
            "The proxy is not a URL that the package manager can use. It is not shown, as it may contain a password. "
            "Give http://HOST:PORT or http://USER:PASSWORD@HOST:PORT in nvidia_driver_repository_proxy or "
            "container_toolkit_repository_proxy."
        )
    return Proxy(f"{found[1]}://{found[4]}", unquote(found[2] or ""), unquote(found[3] or ""))


@dataclass(frozen=True)
class Signer:
    url: str
    fingerprint: str


@dataclass(frozen=True)
class Repository:
    name: str
    url: str | None  # None where the distribution's own archive has everything
    signer: Signer | None = None  # None also for a directory, which is trusted because it is root's
    proxy: Proxy | None = None
    components: tuple[str, ...] = ()

    @property
    def offline(self) -> bool:
        return self.url is not None and self.signer is None


def for_driver(distribution: Distribution, layout: Layout, options: Mapping[str, Any]) -> Repository:
    if options.get("directory"):
        return _directory("driver", distribution, options)
    if layout.in_archive:
        return Repository("driver", None, components=layout.components)
    url = _url(options.get("url") or distribution.driver_url, _variable("driver", "url"))
    return replace(_signed("driver", url, url, distribution.key, options), components=layout.components)


def for_toolkit(distribution: Distribution, options: Mapping[str, Any]) -> Repository:
    if options.get("directory"):
        return _directory("toolkit", distribution, options)
    base = _url(options.get("url") or TOOLKIT_URL, _variable("toolkit", "url"))
    url = f"{base}/stable/{'deb' if distribution.manager == 'apt' else 'rpm'}/{distribution.package_architecture}"
    return _signed("toolkit", url, base, TOOLKIT_KEY, options)


def missing_key(name: str, signer: Signer, kept: Path, download: Callable[[str], bytes]) -> bytes | None:
    """The signer's key and no other, unless the node has just that."""
    if kept.exists() and list(openpgp.keys(read_bytes(kept))) == [signer.fingerprint]:
        return None
    try:
        offered = openpgp.keys(download(signer.url))
    except GpuNodeError as error:
        fix = advice.on(str(error), _CHECK_NETWORK)
        raise GpuNodeError(
            f"The {name} repository is unreachable: its key did not come from {signer.url}.\n{error}\nNothing can be "
            f"installed from it. {fix} {_ways_to(name)}"
        ) from None
    found = f"{signer.url} has {', '.join(offered) or 'no OpenPGP key'}"
    if not signer.fingerprint:
        raise GpuNodeError(
            f"{found}. This collection has no fingerprint for NVIDIA's key on this distribution, and trusts no key "
            f"unchecked. Verify that key, and give its fingerprint as {_variable(name, 'key_fingerprint')}."
        )
    if signer.fingerprint not in offered:
        raise GpuNodeError(
            f"{found}, not the expected key {signer.fingerprint}. Packages signed with another key are not trusted. "
            "If this is a mirror that you sign yourself, or NVIDIA has changed its key, verify the key and give its "
            f"fingerprint as {_variable(name, 'key_fingerprint')}."
        )
    return offered[signer.fingerprint]


def unreadable(repository: Repository, manager: str, problems: str, key_file: Path, theirs: str) -> GpuNodeError:
    """`theirs`: the file with someone else's entry for it, which is used in place of ours."""
    renew = f"Check the key's fingerprint, or delete {key_file} to fetch it again."
    if theirs:
        renew = "Renew the key that the entry names, or take the entry away: this collection then adds its own."
    fix = advice.on(problems, _CHECK_NETWORK, renew=renew)
    if repository.offline:
        fix = f"Make its index again with `{_INDEXES[manager][1]}`."
    elif not theirs:
        fix += f" {_ways_to(repository.name)}"
    listed = f", which is listed in {theirs}" if theirs else ""
    return GpuNodeError(
        f"{manager} cannot read the {repository.name} repository at {repository.url}{listed}:\n{problems}\n"
        f"Nothing can be installed from it. {fix}"
    )


def _signed(name: str, url: str, key_base: str, key: Key, options: Mapping[str, Any]) -> Repository:
    given = options.get("key_fingerprint") or key.fingerprint
    digits = "".join(given.split()).upper().removeprefix("0X")
    if given and not re.fullmatch(r"[0-9A-F]{40}", digits):
        raise GpuNodeError(
            f"A repository's key fingerprint is {given!r}. Only a whole fingerprint identifies a key. Give the 40 "
            f"hexadecimal digits that `gpg --show-keys` prints, in {_variable(name, 'key_fingerprint')}."
        )
    signer = Signer(_url(options.get("key_url") or f"{key_base}/{key.file}", _variable(name, "key_url")), digits)
    return Repository(name, url, signer, parse_proxy(options["proxy"]) if options.get("proxy") else None)


def _variable(name: str, option: str) -> str:
    return f"{_ROLES[name]}_repository_{option}"


def _ways_to(name: str) -> str:
    return f"{_variable(name, 'url')} names a mirror, and {_variable(name, 'proxy')} a proxy."


def _url(text: str, variable: str) -> str:
    if re.match(r"\s*\w+://[^/]*@", text):
        raise GpuNodeError(
            "A repository URL contains a user name or password, which would end up in logs and in a file that "
            "everyone can read. Put the credentials in /etc/apt/auth.conf.d on the node, or for dnf in a repository "
            f"entry of your own, and give {variable} without them."
        )
    if not re.fullmatch(r"(https?://|file:/)[^\s#\[\]\"]+", text.strip()):
        raise GpuNodeError(
            f"{text!r} is not a repository URL that the package manager can use. Give {variable} one that starts with "
            "https://, http:// or file:/ and has no spaces."
        )
    return text.strip().rstrip("/")


def _directory(name: str, distribution: Distribution, options: Mapping[str, Any]) -> Repository:
    given = options["directory"]
    clashing = [option for option in ("url", "key_url", "key_fingerprint") if options.get(option)]
    if clashing:
        raise GpuNodeError(
            f"The {name} repository has both a directory and {', '.join(clashing)}. A directory takes the place of "
            f"the repository, and no key checks it. Leave out those, or {_variable(name, 'directory')}. For a signed "
            "copy on disk, give a file:/ URL."
        )
    if not re.fullmatch(r"/[\w/.+~=-]*", given):
        raise GpuNodeError(
            f"The {name} directory is {given!r}, which a package source cannot name. Give "
            f"{_variable(name, 'directory')} an absolute path made of letters, digits and / . + ~ = - _."
        )
    directory = Path(os.path.realpath(given))
    pattern, command = _INDEXES[distribution.manager]
    indexes = list(directory.glob(pattern))
    if not indexes:
        raise GpuNodeError(
            f"Found no {pattern.rstrip('*')} in {given} on the node, so {distribution.manager} cannot tell what is "
            f"there. Put the packages in that directory, and run `{command}` in it."
        )
    # The index has each package's checksum, so whoever can replace it can run anything as root.
    for path in dict.fromkeys(step for index in indexes for step in (index, *index.parents)):
        status = path.stat()
        sticky_parent = path in directory.parents and status.st_mode & 0o1000
        if status.st_uid != 0 or (status.st_mode & 0o022 and not sticky_parent):
            raise GpuNodeError(
                f"Users other than root can change {path}. No key checks the packages in {given}, so they could "
                f"have anything installed. Run `chown root {path}` and `chmod go-w {path}`."
            )
    return Repository(name, f"file://{directory}")
