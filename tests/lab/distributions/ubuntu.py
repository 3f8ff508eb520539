"""Ubuntu 24.04's archive, and NVIDIA's repository for it."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from ..host import run
from ..repositories import publish
from .standin import Standin, built_module, header_files, kernel_files, module_sources

KERNEL, NEXT_KERNEL = "6.8.0-85-generic", "6.8.0-90-generic"
LIBRARIES = ("libnvidia-encode", "libnvidia-decode", "libnvidia-gl", "libnvidia-extra", "libnvidia-fbc1")
SUFFIXES = {"open": "-open", "proprietary": ""}


def build(out: Path) -> None:
    drivers = [*retired("570.211.01", "580")]
    for number in ("580.95.05", "595.71.05"):
        drivers += [*canonical(number), *signed(number, KERNEL), *signed_series(number, KERNEL)]
    archive(out / "ubuntu", "Ubuntu", ["noble"], {"main": kernels(), "restricted": drivers, "multiverse": []})

    flat = out / "cuda/ubuntu2404/x86_64"
    flat.mkdir(parents=True)
    for version in ("575.57.08", "580.95.05", "595.71.05", "610.43.02"):
        for standin in _nvidia(version):
            _pack(flat, standin)
    _pack(flat, Standin("nvlsm", "2025.06.5-1"))
    (out / "deb.fingerprint").write_text(publish(flat, key=flat / "3bf863cc.pub"))


def archive(out: Path, origin: str, codenames: list[str], components: Mapping[str, Iterable[Standin]]) -> None:
    for component, standins in components.items():
        (out / "pool" / component).mkdir(parents=True)
        for standin in standins:
            _pack(out / "pool" / component, standin)
        listing = run("apt-ftparchive", "packages", f"pool/{component}", cwd=out)
        for codename in codenames:
            (out / "dists" / codename / component / "binary-amd64").mkdir(parents=True)
            (out / "dists" / codename / component / "binary-amd64/Packages").write_text(listing)
    for codename in codenames:
        fields = {"Origin": origin, "Codename": codename, "Components": " ".join(components)}
        options = [f"-oAPT::FTPArchive::Release::{name}={value}" for name, value in fields.items()]
        release = run("apt-ftparchive", *options, "release", out / "dists" / codename)
        (out / "dists" / codename / "Release").write_text(release)


def kernel(release: str) -> Iterator[Standin]:
    yield Standin(f"linux-image-{release}", _version(release), files=kernel_files(release))
    yield Standin(f"linux-headers-{release}", _version(release), files=header_files(release))


def kernels() -> Iterator[Standin]:
    for release in (KERNEL, NEXT_KERNEL):
        yield from kernel(release)
    for kind in ("image", "headers"):
        yield Standin(f"linux-{kind}-generic", _version(KERNEL), f"linux-{kind}-{KERNEL}")
    yield Standin("infiniband-diags", "50.0-2")


def _version(release: str) -> str:
    return f"{release.removesuffix('-generic')}.1"


def _exclusive(name: str, version: str, role: str, requires: str = "", **more) -> Standin:
    """Branches keep each other out through a virtual package."""
    return Standin(name, version, requires, conflicts=role, provides=role, **more)


def _dkms(name: str, version: str, module: str, requires: str) -> Standin:
    return with_dkms_scripts(_exclusive(name, version, "nvidia-dkms-kernel", f"dkms, {requires}"), module)


def with_dkms_scripts(standin: Standin, module: str) -> Standin:
    number = standin.version.partition("-")[0]
    return replace(
        standin,
        after_install=f'[ "$1" != configure ] || /usr/lib/dkms/common.postinst {module} {number} /usr/share/x "" "$2"',
        before_removal=f"dkms remove -m {module} -v {number} --all || true",
    )


def canonical(number: str) -> Iterator[Standin]:
    version, edition = f"{number}-0ubuntu0.24.04.1", f"{number[:3]}-server"
    common, firmware = f"nvidia-kernel-common-{edition}", f"nvidia-firmware-{edition}-{number}"
    near = _bounds(number)
    yield Standin(firmware, version)
    yield Standin(common, version, firmware, "nvidia-kernel-common", f"nvidia-kernel-common, {common}-{number}")
    for name in ("nvidia-utils", "libnvidia-compute", "libnvidia-cfg1", *LIBRARIES):
        yield _exclusive(f"{name}-{edition}", version, name, f"{common}-{number}")
    yield _exclusive(f"nvidia-compute-utils-{edition}", version, "nvidia-persistenced", f"libnvidia-compute-{edition}")
    for name in ("nvidia-fabricmanager", "libnvidia-nscq"):
        yield _exclusive(f"{name}-{number[:3]}", version, name)
    for flavour, suffix in SUFFIXES.items():
        source = f"nvidia-kernel-source-{edition}{suffix}"
        yield _exclusive(source, version, "nvidia-kernel-source", files=module_sources("nvidia-srv", number, flavour))
        yield _dkms(f"nvidia-dkms-{edition}{suffix}", version, "nvidia-srv", f"{source} (>= {number}), {near}")
        named = ("nvidia-utils", *LIBRARIES)
        everything = ", ".join(f"{name}-{edition} (= {version})" for name in named)
        yield Standin(f"nvidia-driver-{edition}{suffix}", version, f"nvidia-dkms-{edition}{suffix}, {everything}")


def _bounds(number: str) -> str:
    common = f"nvidia-kernel-common-{number[:3]}-server"
    return f"{common} (<= {number}-1), {common} (>= {number})"


def signed(number: str, release: str, rebuild: str = "") -> Iterator[Standin]:
    """A kernel's modules fit one version. They may be rebuilt, under the same name, for the next."""
    for flavour, suffix in SUFFIXES.items():
        yield _exclusive(
            f"linux-modules-nvidia-{number[:3]}-server{suffix}-{release}",
            _version(release) + rebuild,
            f"modules-{release}",
            f"linux-image-{release}, {_bounds(number)}",
            files=built_module(release, number, flavour),
            after_install=f"depmod {release}",
        )


def signed_series(number: str, release: str) -> Iterator[Standin]:
    for suffix in SUFFIXES.values():
        modules, version = f"linux-modules-nvidia-{number[:3]}-server{suffix}", _version(release)
        yield Standin(f"{modules}-generic", version, f"{modules}-{release} (= {version}), {_bounds(number)}")


def retired(number: str, successor: str) -> Iterator[Standin]:
    """Empty, and at the branch's own last version."""
    tools = ("nvidia-utils", "libnvidia-compute", "nvidia-compute-utils", "libnvidia-cfg1", *LIBRARIES)
    flavoured = (f"nvidia-{name}-@{end}" for name in ("dkms", "kernel-source", "driver") for end in SUFFIXES.values())
    for name in (*(f"{name}-@" for name in tools), *flavoured):
        old, new = (name.replace("@", f"{branch}-server") for branch in (number[:3], successor))
        yield Standin(old, f"{number}-0ubuntu1.24.04.1", new)


def _nvidia(number: str) -> Iterator[Standin]:
    version, branch = f"{number}-0ubuntu1", int(number[:3])
    same, tail = f"(= {version})", f"-{branch}" if branch < 590 else ""

    def part(name: str, requires: str = "", *, tail: str = tail) -> Standin:
        return _exclusive(f"{name}{tail}", version, name, requires)

    yield part("nvidia-firmware")
    yield Standin("nvidia-modprobe", version)
    yield part("nvidia-kernel-common", f"nvidia-firmware{tail} {same}, nvidia-modprobe")
    yield from map(part, ("libnvidia-cfg1", *LIBRARIES))
    if tail:
        exact = ", ".join(f"{name}{tail} {same}" for name in ("nvidia-dkms", "libnvidia-compute", *LIBRARIES))
        yield Standin(f"nvidia-driver{tail}", version, exact)
        yield Standin(f"cuda-drivers{tail}", version, f"nvidia-driver{tail} {same}")
        yield Standin(f"nvlink5{tail}", version, f"nvidia-dkms{tail} {same}")
    if branch < 580:
        yield part("libnvidia-compute")
        yield part("nvidia-utils", f"libnvidia-compute{tail} {same}")
        yield _exclusive(f"nvidia-compute-utils{tail}", version, "nvidia-persistenced", f"libnvidia-compute{tail}")
    else:
        yield part("libnvidia-compute", f"nvidia-persistenced {same}")
        yield part("nvidia-persistenced", f"libnvidia-cfg1{tail} {same}", tail="")
    for name in ("nvidia-fabricmanager", "libnvidia-nscq", "nvidia-imex"):
        yield part(name, tail=tail if branch < 580 else "")
    for flavour, suffix in SUFFIXES.items():
        source = f"nvidia-kernel-source{tail}{suffix}"
        if branch >= 610 and flavour == "proprietary":
            # NVIDIA does this from 615. Here it comes before the compatibility table expects it.
            yield Standin("nvidia-dkms", version, f"nvidia-dkms-open {same}")
            continue
        yield _exclusive(source, version, "nvidia-kernel-source", files=module_sources("nvidia", number, flavour))
        yield _dkms(
            f"nvidia-dkms{tail}{suffix}", version, "nvidia", f"{source} {same}, nvidia-kernel-common{tail} {same}"
        )


def _pack(out: Path, standin: Standin) -> None:
    control = {
        "Package": standin.name,
        "Version": standin.version,
        "Architecture": "amd64",
        "Maintainer": "gpunode.stack lab <lab@example.invalid>",
        "Installed-Size": "4096",
        "Depends": standin.requires,
        "Conflicts": standin.conflicts,
        "Replaces": standin.conflicts,
        "Provides": standin.provides,
        **standin.fields,
        "Description": "stand-in for tests",
    }
    scripts = {"postinst": standin.after_install, "prerm": standin.before_removal}
    files = {
        **standin.files,
        "DEBIAN/control": "".join(f"{key}: {value}\n" for key, value in control.items() if value).encode(),
        **{f"DEBIAN/{name}": f"#!/bin/sh\nset -e\n{text}\n".encode() for name, text in scripts.items() if text},
    }
    with tempfile.TemporaryDirectory() as directory:
        for relative, content in files.items():
            Path(directory, relative).parent.mkdir(parents=True, exist_ok=True)
            Path(directory, relative).write_bytes(content)
        run("chmod", "-R", "755", directory)
        run("dpkg-deb", "--root-owner-group", "-Zgzip", "--build", directory, out)
