"""The real parts that come from package registries: Debian roots, Kubernetes, etcd, ptxas and other Pythons."""

import asyncio
import os
import shutil
from pathlib import Path

from .cache import artefact
from .host import as_root, run

CONDA_PACKAGES = (
    "kubernetes-server ==1.34.3",
    "kubernetes-node ==1.34.3",
    "kubernetes-client ==1.34.3",
    "etcd ==3.4.16",
)
PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl", "kubelet")


def debian_root(name: str, variant: str, packages: list[str], suite: str = "bookworm") -> Path:
    """A tar archive of Debian with these packages."""
    options = [
        f"--variant={variant}",
        f"--include={','.join(packages)}",
        "--architectures=amd64",
        "--dpkgopt=force-unsafe-io",
        *(f"--dpkgopt=path-exclude=/usr/share/{directory}/*" for directory in ("doc", "locale", "man")),
        suite,
    ]

    def build(out: Path) -> None:
        # mmdebstrap enters a user namespace by itself. The archive is made first so that it stays the user's.
        sudo = ["sudo"] if "sudo" in as_root() else []
        (out / "root.tar").touch()
        run(*sudo, "mmdebstrap", *options, out / "root.tar", timeout=1800)

    return artefact(name, options, build) / "root.tar"


def package_root() -> Path:
    """Debian 12 with apt, dnf, rpm and DKMS but no kernel, to pose as other distributions."""
    packages = ["createrepo-c", "dkms", "dnf", "dnf-plugins-core", "gpg", "gpg-agent", "kmod", "python3", "rpm"]
    return debian_root("package-root", "apt", packages)


def debian_13_root() -> Path:
    """As a cloud image has it: a kernel, and no compiler."""
    return debian_root("trixie-root", "apt", ["kmod", "linux-image-cloud-amd64", "python3"], "trixie")


def kubernetes() -> Path:
    """The directory that holds PROGRAMS."""

    def build(out: Path) -> None:
        asyncio.run(asyncio.wait_for(_install(out / "conda", CONDA_PACKAGES), timeout=900))
        for program in PROGRAMS:
            os.link((out / "conda/prefix/bin" / program).resolve(), out / program)
        shutil.rmtree(out / "conda")

    return artefact("kubernetes", CONDA_PACKAGES + PROGRAMS, build)


def python(version: str) -> Path:
    """The prefix of another Python, with pytest."""
    packages = (f"python ={version}", "pytest")

    def build(out: Path) -> None:
        asyncio.run(asyncio.wait_for(_install(out, packages), timeout=900))

    return artefact("python", packages, build) / "prefix"


def cuda_toolkit() -> Path:
    """The directory that holds NVIDIA's ptxas and cuda.h. CUDA 12.9 is the last with both Maxwell and Blackwell."""
    packages = ("cuda-nvcc-tools ==12.9.86", "cuda-cudart-dev_linux-64 ==12.9.79")

    def build(out: Path) -> None:
        asyncio.run(asyncio.wait_for(_install(out / "conda", packages), timeout=900))
        for file in ("bin/ptxas", "targets/x86_64-linux/include/cuda.h"):
            shutil.copy(out / "conda/prefix" / file, out)
        shutil.rmtree(out / "conda")

    return artefact("cuda", packages, build)


def prometheus() -> Path:
    """The directory with Debian's prometheus and promtool. Installing them would start a server on this machine."""

    def build(out: Path) -> None:
        (out / "lists/partial").mkdir(parents=True)
        apt = ("apt-get", "-qq", f"-oDir::State::Lists={out / 'lists'}", f"-oDir::Cache={out / 'lists'}")
        run(*apt, "update", timeout=600)
        for program in ("prometheus", "promtool"):  # on Debian 12, the first package has both
            if not (out / "usr/bin" / program).exists():
                run(*apt, "download", program, cwd=out, timeout=600)
                run("dpkg-deb", "--extract", next(out.glob(f"{program}_*.deb")), out, timeout=600)
        shutil.rmtree(out / "lists")

    return artefact("prometheus", ["debian"], build) / "usr/bin"


async def _install(directory: Path, packages: tuple[str, ...]) -> None:
    import rattler  # Slow to import, and only a cold cache needs it.

    records = await rattler.solve(
        ["conda-forge"],
        packages,
        gateway=rattler.Gateway(cache_dir=directory / "index"),
        platforms=["linux-64", "noarch"],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, directory / "prefix", cache_dir=directory / "packages", show_progress=False)
