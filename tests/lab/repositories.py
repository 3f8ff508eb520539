"""Two signed, flat apt repositories of the stand-in packages, laid out as NVIDIA's are."""

import contextlib
import functools
import gzip
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from . import packages
from .cache import artefact
from .host import run

DRIVER_PATH = "cuda/debian12/x86_64"
TOOLKIT_PATH = "libnvidia-container"


@dataclass(frozen=True)
class Repositories:
    driver_url: str
    driver_fingerprint: str
    toolkit_url: str
    toolkit_fingerprint: str

    @classmethod
    def at(cls, base_url: str) -> "Repositories":
        """The repositories as seen by a client that finds `tree()` at this address."""
        root = tree()
        return cls(
            driver_url=f"{base_url}/{DRIVER_PATH}",
            driver_fingerprint=(root / "driver.fingerprint").read_text(),
            toolkit_url=f"{base_url}/{TOOLKIT_PATH}",
            toolkit_fingerprint=(root / "toolkit.fingerprint").read_text(),
        )

    @property
    def variables(self) -> dict[str, str]:
        """The role variables that point the collection here."""
        return {
            "nvidia_driver_repository_url": self.driver_url,
            "nvidia_driver_repository_key_fingerprint": self.driver_fingerprint,
            "container_toolkit_repository_url": self.toolkit_url,
            "container_toolkit_repository_key_fingerprint": self.toolkit_fingerprint,
        }


@contextlib.contextmanager
def serve_repositories() -> Iterator[Repositories]:
    """Serve both on the host's loopback, for tests that need no VM."""
    handler = functools.partial(SimpleHTTPRequestHandler, directory=str(tree()))
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield Repositories.at(f"http://127.0.0.1:{server.server_port}")
        finally:
            server.shutdown()


def tree() -> Path:
    """The directory to serve."""
    recipe = (packages.DRIVER, packages.TOOLKIT, packages.DCGM, Path(packages.__file__), Path(__file__))
    return artefact("repositories", recipe, _build)


def _build(out: Path) -> None:
    driver, toolkit = out / DRIVER_PATH, out / TOOLKIT_PATH / "stable/deb/amd64"
    driver.mkdir(parents=True)
    toolkit.mkdir(parents=True)
    for version in packages.DRIVER_VERSIONS:
        packages.build_driver(driver, version)
    packages.build_gpudirect(driver)
    packages.build_dcgm(driver)
    for version in packages.TOOLKIT_VERSIONS:
        packages.build_toolkit(toolkit, version)
    (out / "driver.fingerprint").write_text(publish(driver, key=driver / "3bf863cc.pub"))
    (driver / "8793F200.pub").symlink_to("3bf863cc.pub")  # the name that Debian 13 asks for
    (out / "toolkit.fingerprint").write_text(publish(toolkit, key=out / TOOLKIT_PATH / "gpgkey"))


def publish(directory: Path, key: Path) -> str:
    """Index a directory of packages and sign it with a new key, whose fingerprint is returned."""
    index = run("apt-ftparchive", "packages", ".", cwd=directory)
    (directory / "Packages").write_text(index)
    (directory / "Packages.gz").write_bytes(gzip.compress(index.encode()))
    release = directory / "Release"
    release.write_text(run("apt-ftparchive", "-o", "APT::FTPArchive::Release::Origin=NVIDIA", "release", directory))

    with tempfile.TemporaryDirectory() as home:
        gpg = functools.partial(run, "gpg", "--homedir", home, "--batch", "--armor", "--passphrase", "")
        try:
            gpg("--quick-generate-key", "gpunode.stack lab <lab@example.invalid>", "rsa3072", "sign", "never")
            gpg("--output", directory / "InRelease", "--clearsign", release)
            gpg("--output", directory / "Release.gpg", "--detach-sign", release)
            key.write_text(gpg("--export"))
            listing = gpg("--with-colons", "--list-keys")
        finally:
            run("gpgconf", "--homedir", home, "--kill", "gpg-agent")
    return next(line.split(":")[9] for line in listing.splitlines() if line.startswith("fpr:"))
