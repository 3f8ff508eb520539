"""Stand-ins for NVIDIA's Debian packages: the real names and dependencies around tiny payloads."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from .host import SOURCES, run

DRIVER_VERSIONS = {"580.95.05": "13.0", "595.71.05": "13.2"}  # each with its CUDA version
GPUDIRECT_VERSIONS = {"nvidia-fs": "2.28.4", "gdrdrv": "2.5.1"}
TOOLKIT_VERSIONS = ("1.19.1", "1.20.0")

DRIVER = SOURCES / "standins/driver"
TOOLKIT = SOURCES / "standins/toolkit"
DCGM = SOURCES / "standins/dcgm"
LIBRARIES = "usr/lib/x86_64-linux-gnu"
# By package. Those with none have other libraries in reality, which no test looks for.
MEDIA = {
    "libnvidia-encode1": ("libnvidia-encode.so.1",),
    "libnvcuvid1": ("libnvcuvid.so.1",),
    "libnvidia-opticalflow1": (),
    "nvidia-driver-libs": ("libEGL_nvidia.so.0", "libGLX_nvidia.so.0"),
    "nvidia-vulkan-icd": (),
    "libgles-nvidia2": (),
    "libnvidia-allocator1": (),
    "libnvoptix1": ("libnvoptix.so.1",),
}

# A file's contents, or as a string the target of a symbolic link.
Files = Mapping[str, bytes | str]


def build_driver(out: Path, version: str) -> None:
    same = f"(= {version}-1)"

    def package(name: str, files: Files, **fields: str) -> None:
        _package(out, name, version, files, fields)

    package("firmware-nvidia-gsp", {f"lib/firmware/nvidia/{version}/gsp_ga10x.bin": b""})
    package("nvidia-kernel-support", {})
    flavours = ("nvidia-kernel-dkms", "nvidia-kernel-open-dkms")
    for is_open, name in enumerate(flavours):
        sources = {
            f"usr/src/nvidia-{version}/{path.name}": path.read_bytes().replace(b"@OPEN@", b"%d" % is_open)
            for path in (DRIVER / "module").iterdir()
        }
        sources[f"usr/src/nvidia-{version}/nv-p2p.h"] = b'#define P2P_DRIVER "@VERSION@"\n'
        package(
            name,
            sources | _scripts(DRIVER, "dkms"),
            Depends=f"dkms, firmware-nvidia-gsp {same}, nvidia-kernel-support {same}",
            Conflicts=flavours[not is_open],
        )

    built = _compile(version)
    for name, library in (("libcuda1", "libcuda.so"), ("libnvidia-ml1", "libnvidia-ml.so")):
        files: Files = {
            f"{LIBRARIES}/{library}.{version}": built[f"{library}.1"],
            f"{LIBRARIES}/{library}.1": f"{library}.{version}",
            **_scripts(DRIVER, "library"),
        }
        package(name, files, Depends="libc6")
    for name, sonames in MEDIA.items():
        payload = {path: content for soname in sonames for path, content in _empty_library(soname, version).items()}
        package(name, payload | (_scripts(DRIVER, "library") if sonames else {}))
    package(
        "nvidia-persistenced",
        {
            "usr/bin/nvidia-persistenced": built["nvidia-persistenced"],
            "lib/systemd/system/nvidia-persistenced.service": (DRIVER / "nvidia-persistenced.service").read_bytes(),
            **_scripts(DRIVER, "persistenced"),
        },
        Depends=f"init-system-helpers, libnvidia-ml1 {same}",
    )
    package(
        "nvidia-driver-cuda",
        {
            "usr/bin/nvidia-smi": built["nvidia-smi"],
            "usr/bin/nvidia-cuda-mps-control": (DRIVER / "nvidia-cuda-mps-control").read_bytes(),
        },
        Depends=f"libcuda1 {same}, libnvidia-ml1 {same}, nvidia-persistenced {same}",
    )
    # As with NVIDIA's, no dependency ties these to the driver's version, and no script enables the service.
    package(
        "nvidia-fabricmanager",
        {
            "usr/bin/nv-fabricmanager": built["nv-fabricmanager"],
            "lib/systemd/system/nvidia-fabricmanager.service": (DRIVER / "nvidia-fabricmanager.service").read_bytes(),
        },
        Depends="libc6",
    )
    package("libnvidia-nscq", {"usr/share/doc/libnvidia-nscq/version": version.encode()})
    imex: Files = {
        "usr/bin/nvidia-imex": (DRIVER / "nvidia-imex").read_bytes(),
        "usr/bin/nvidia-imex-ctl": "nvidia-imex",
        "lib/systemd/system/nvidia-imex.service": (DRIVER / "nvidia-imex.service").read_bytes(),
        "etc/nvidia-imex/config.cfg": b"SERVER_PORT=50000\nIMEX_NODE_CONFIG_FILE=/etc/nvidia-imex/nodes_config.cfg\n",
        "DEBIAN/conffiles": b"/etc/nvidia-imex/config.cfg\n",
    }
    package("nvidia-imex", imex)


def build_gpudirect(out: Path) -> None:
    """As with NVIDIA's, nothing builds these again for another driver."""
    for name, version in GPUDIRECT_VERSIONS.items():
        sources = {
            f"usr/src/{name}-{version}/{path.name}": path.read_bytes().replace(b"@NAME@", name.encode())
            for path in (DRIVER / "gpudirect").iterdir()
        }
        scripts = {path: text.replace(b"nvidia", name.encode()) for path, text in _scripts(DRIVER, "dkms").items()}
        _package(out, f"{name}-dkms", version, sources | scripts, {"Depends": "dkms"})


def build_dcgm(out: Path) -> None:
    """As with NVIDIA's, no script enables, starts or stops the service."""
    stem, version = "datacenter-gpu-manager-4", "1:4.6.0"
    core = {f"usr/bin/{name}": (DCGM / name).read_bytes() for name in ("dcgmi", "nv-hostengine")}
    core["lib/systemd/system/nvidia-dcgm.service"] = (DCGM / "nvidia-dcgm.service").read_bytes()
    _package(out, f"{stem}-core", version, core, {"Conflicts": "datacenter-gpu-manager"})
    for part in ("cuda12", "cuda13", "proprietary"):
        _package(out, f"{stem}-{part}", version, {}, {"Depends": f"{stem}-core (= {version}-1)"})


def build_toolkit(out: Path, version: str) -> None:
    same = f"(= {version}-1)"
    base = {
        **{f"usr/bin/{name}": (TOOLKIT / name).read_bytes() for name in ("nvidia-ctk", "nvidia-container-runtime")},
        **{
            f"usr/share/nvidia-container-toolkit/{name}": (TOOLKIT / name).read_bytes()
            for name in ("config.toml", "inject.py", "cdi.py")
        },
        **_scripts(TOOLKIT, "base"),
    }
    _package(out, "nvidia-container-toolkit-base", version, base, {})
    _package(out, "libnvidia-container1", version, {}, {})
    _package(out, "libnvidia-container-tools", version, {}, {"Depends": f"libnvidia-container1 {same}"})
    depends = f"nvidia-container-toolkit-base {same}, libnvidia-container-tools {same}"
    _package(out, "nvidia-container-toolkit", version, {}, {"Depends": depends})


def _compile(version: str, root: Path | None = None) -> dict[str, bytes]:
    """With `root`, they take plain files under it for the kernel module's."""
    # An older C standard keeps a newer host's glibc from asking for symbols that Debian 12 lacks.
    gcc = (
        "gcc",
        "-std=gnu11",
        "-O1",
        "-Wall",
        f'-DVERSION="{version}"',
        f'-DCUDA_VERSION="{DRIVER_VERSIONS[version]}"',
        f'-DROOT="{root or ""}"',
    )
    with tempfile.TemporaryDirectory() as directory:
        out = Path(directory)
        for library, source in (("libnvidia-ml.so.1", "nvml.c"), ("libcuda.so.1", "cuda.c")):
            run(*gcc, "-shared", "-fPIC", f"-Wl,-soname,{library}", "-o", out / library, DRIVER / source)
        programs = {
            "nvidia-smi": (DRIVER / "smi-mig.c", out / "libnvidia-ml.so.1"),
            "nvidia-persistenced": (out / "libnvidia-ml.so.1",),
            "nv-fabricmanager": (DRIVER / "nvml.c",),  # it has to start beside another version's library
        }
        for program, parts in programs.items():
            run(*gcc, "-o", out / program, DRIVER / f"{program}.c", *parts)
        return {path.name: path.read_bytes() for path in out.iterdir()}


def _empty_library(soname: str, version: str) -> Files:
    name = f"{soname.rpartition('.')[0]}.{version}"
    with tempfile.TemporaryDirectory() as directory:
        run("gcc", "-shared", "-nostdlib", f"-Wl,-soname,{soname}", "-o", Path(directory, name), "-xc", "/dev/null")
        return {f"{LIBRARIES}/{name}": Path(directory, name).read_bytes(), f"{LIBRARIES}/{soname}": name}


def _scripts(directory: Path, stem: str) -> dict[str, bytes]:
    """The maintainer scripts STEM.postinst, STEM.prerm and so on."""
    return {f"DEBIAN/{path.suffix[1:]}": path.read_bytes() for path in directory.glob(f"{stem}.*")}


def _package(out: Path, name: str, version: str, files: Files, fields: Mapping[str, str]) -> None:
    control = {
        "Package": name,
        "Version": f"{version}-1",
        "Architecture": "amd64",
        "Maintainer": "gpunode.stack lab <lab@example.invalid>",
        **fields,
        "Description": "stand-in for tests, not NVIDIA's software",
    }
    files = {**files, "DEBIAN/control": "".join(f"{key}: {value}\n" for key, value in control.items()).encode()}
    with tempfile.TemporaryDirectory() as directory:
        for relative, content in files.items():
            path = Path(directory, relative)
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, str):
                path.symlink_to(content)
                continue
            path.write_bytes(content.replace(b"@VERSION@", version.encode()))
            if relative.startswith("usr/bin/") or content.startswith(b"#!"):
                path.chmod(0o755)
        run("chmod", "-R", "u=rwX,go=rX", directory)
        file = out / f"{name}_{version.rpartition(':')[2]}-1_amd64.deb"
        run("dpkg-deb", "--root-owner-group", "-Zgzip", "--build", directory, file)
