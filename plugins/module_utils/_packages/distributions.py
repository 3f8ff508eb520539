"""All that differs between distributions, as data. internals/packages.md cites the packaging."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from .._base.errors import GpuNodeError
from .._host.system import System
from .parts import Part


@dataclass(frozen=True)
class Layout:
    """How one source packages the driver for a machine with no display."""

    source: str
    build: str
    modules: Mapping[str, Part]  # by flavour: the package that decides the driver's version
    userland: tuple[Part, ...]  # at that version
    libraries: tuple[Part, ...] = ()  # for video and graphics, at that version too
    companions: tuple[str, ...] = ()  # may be versioned apart
    helpers: Mapping[str, Part] = field(default_factory=dict)  # by flavour: what only its module needs
    per_kernel: Mapping[str, str] = field(default_factory=dict)  # by flavour: the precompiled modules
    per_series: Mapping[str, str] = field(default_factory=dict)  # by flavour: brings them for each later kernel
    components: tuple[str, ...] = ()  # parts of the distribution's archive that it needs
    enabled_by: str = ""  # the distribution's package that adds its repository
    channels: tuple[str, ...] = ()  # the distribution's own dnf repositories that have it, which are off by default
    revision: str = ""  # a pattern in the module's version, where another source uses the same name
    edition: str = ""  # what follows the branch in its names
    avoids_open: bool = False  # its open modules are a last resort

    @property
    def in_archive(self) -> bool:
        return self.source == "distribution"


@dataclass(frozen=True)
class Key:
    file: str
    fingerprint: str  # empty where it is not known, so the operator has to give it


@dataclass(frozen=True)
class Distribution:
    id: str
    version: str
    title: str  # also the origin in the Release file of an apt archive
    manager: str
    key: Key
    layouts: tuple[Layout, ...]  # preferred first
    codename: str = ""
    dkms_advice: str = ""  # where DKMS is not in the distribution's own repositories
    matched_headers: bool = False  # whether DKMS requires kernel-devel-matched
    kernel_parts: tuple[str, ...] = ()  # packages of the kernel that hold modules that the driver's need
    architecture: str = "x86_64"

    @property
    def name(self) -> str:
        return f"{self.title} {self.version}"

    @property
    def package_architecture(self) -> str:
        return _ARCHITECTURES[self.architecture][0] if self.manager == "apt" else self.architecture

    @property
    def driver_url(self) -> str:
        release = ("rhel" if self.id in _ENTERPRISE_LINUX else self.id) + self.version.replace(".", "")
        return f"{_DRIVER_URL}/{release}/{_ARCHITECTURES[self.architecture][1]}"

    @property
    def suites(self) -> tuple[str, ...]:
        """The release itself first."""
        return (self.codename, f"{self.codename}-updates", f"{self.codename}-security")


TOOLKIT_URL = "https://nvidia.github.io/libnvidia-container"
TOOLKIT_KEY = Key("gpgkey", "C95B321B61E88C1809C4F759DDCAE044F796ECB0")

_DRIVER_URL = "https://developer.download.nvidia.com/compute/cuda/repos"
_ARCHITECTURES = {"x86_64": ("amd64", "x86_64"), "aarch64": ("arm64", "sbsa")}  # as Debian and NVIDIA call them
_DEB_KEY = Key("3bf863cc.pub", "EB693B3035CD5710E231E123A4B469963BF863CC")
_DEBIAN_13_KEY = Key("8793F200.pub", "02182E60104FCDC26EAE1B8597A5D4CB8793F200")
_RPM_KEY = Key("D42D0685.pub", "610C7B14E068A878070DA4E99CD0A493D42D0685")
_EL_10_KEY = Key("CDF6BA43.pub", "")

FABRIC: tuple[Part, ...] = (
    ("nvidia-fabricmanager", "nvidia-fabricmanager-{branch}", "nvidia-fabric-manager"),
    ("libnvidia-nscq", "libnvidia-nscq-{branch}"),
)
TOOLKIT_PACKAGES = (
    "nvidia-container-toolkit-base",
    "nvidia-container-toolkit",
    "libnvidia-container-tools",
    "libnvidia-container1",
)
SUBNET_MANAGER = ("nvlsm", "infiniband-diags")


def _each(names: str) -> tuple[Part, ...]:
    return tuple((name,) for name in names.split())


_DEBIAN_LIBRARIES = _each(
    "libnvidia-encode1 libnvcuvid1 libnvidia-opticalflow1 "
    "nvidia-driver-libs nvidia-vulkan-icd libgles-nvidia2 libnvidia-allocator1 libnvoptix1"
)
_UBUNTU_LIBRARIES = ("libnvidia-encode", "libnvidia-decode", "libnvidia-gl", "libnvidia-extra")
_DEBIAN = (
    Layout(
        "nvidia",
        "dkms",
        modules={"open": ("nvidia-kernel-open-dkms",), "proprietary": ("nvidia-kernel-dkms",)},
        helpers={"open": ("nvidia-kernel-support",), "proprietary": ("nvidia-kernel-support",)},
        userland=(("nvidia-driver-cuda",),),
        libraries=_DEBIAN_LIBRARIES,
        companions=("nvidia-persistenced",),
        components=("contrib",),
    ),
    Layout(
        "distribution",
        "dkms",
        modules={"open": ("nvidia-open-kernel-dkms",), "proprietary": ("nvidia-kernel-dkms",)},
        helpers={"open": ("nvidia-open-kernel-support",), "proprietary": ("nvidia-kernel-support",)},
        userland=(("nvidia-smi",), ("libcuda1",)),
        # The other sources have these three in their compute packages.
        libraries=(*_DEBIAN_LIBRARIES, *_each("nvidia-cuda-mps libnvidia-nvvm4 nvidia-opencl-icd")),
        companions=("nvidia-persistenced",),
        components=("contrib", "non-free", "non-free-firmware"),
        avoids_open=True,  # they lag behind Debian's kernels, and then do not compile
    ),
)


def _canonical(edition: str) -> tuple[Layout, Layout]:
    def flavours(name: str) -> dict[str, str]:
        return {"open": name.replace("@", f"{edition}-open"), "proprietary": name.replace("@", edition)}

    tools = ("nvidia-utils", "libnvidia-compute", "nvidia-compute-utils", "libnvidia-cfg1")
    sources = {flavour: (name,) for flavour, name in flavours("nvidia-kernel-source-@").items()}
    dkms = Layout(
        "distribution",
        "dkms",
        modules={flavour: (name,) for flavour, name in flavours("nvidia-dkms-@").items()},
        userland=tuple((f"{name}-{edition}",) for name in tools),
        libraries=tuple((f"{name}-{edition}",) for name in _UBUNTU_LIBRARIES),
        helpers=sources,
        components=("restricted", "multiverse"),
        revision="" if edition.endswith("server") else r"ubuntu\d+[.~]\d",  # NVIDIA's end at `ubuntu1`
        edition=edition.removeprefix("{branch}"),
    )
    return dkms, replace(
        dkms,
        build="precompiled",
        modules=sources,
        per_kernel=flavours("linux-modules-nvidia-@-{kernel}"),
        per_series=flavours("linux-modules-nvidia-@-{series}"),
    )


_UBUNTU = (
    Layout(
        "nvidia",
        "dkms",
        modules={
            "open": ("nvidia-dkms-open", "nvidia-dkms-{branch}-open"),
            "proprietary": ("nvidia-dkms", "nvidia-dkms-{branch}"),
        },
        helpers={
            "open": ("nvidia-kernel-source-open", "nvidia-kernel-source-{branch}-open"),
            "proprietary": ("nvidia-kernel-source", "nvidia-kernel-source-{branch}"),
        },
        userland=(
            ("libnvidia-compute", "libnvidia-compute-{branch}"),
            # nvidia-smi has moved into the library's package.
            ("libnvidia-compute", "nvidia-utils-{branch}", "libnvidia-compute-{branch}"),
            ("libnvidia-cfg1", "libnvidia-cfg1-{branch}"),
            ("nvidia-persistenced", "nvidia-compute-utils-{branch}"),
        ),
        libraries=tuple((name, f"{name}-{{branch}}") for name in _UBUNTU_LIBRARIES),
    ),
    *_canonical("{branch}-server"),
    *_canonical("{branch}"),  # the desktop edition is kept where it is found, and never chosen
)

_NVIDIA_RPM = Layout(
    "nvidia",
    "dkms",
    modules={"open": ("kmod-nvidia-open-dkms",), "proprietary": ("kmod-nvidia-latest-dkms",)},
    userland=(("nvidia-driver-cuda",), ("nvidia-persistenced",)),
    libraries=_each("nvidia-driver-libs"),  # those for video come with CUDA's
)
_NVIDIA_RPM_PRECOMPILED = replace(
    _NVIDIA_RPM,
    build="precompiled",
    modules={"proprietary": ("nvidia-kmod-common",)},
    per_kernel={"proprietary": "kmod-nvidia-{version}-{kernel}"},
    companions=("dnf-plugin-nvidia",),  # holds back a kernel that has no module yet
)
_RHEL = replace(
    _NVIDIA_RPM_PRECOMPILED,
    source="distribution",
    modules={"open": ("nvidia-kmod-common",)},
    per_kernel={"open": "kmod-nvidia-open-{version}-{kernel}"},
    channels=("extensions", "supplementary"),
)
# One module serves every kernel of a minor release, through weak-updates.
_ALMA = replace(
    _NVIDIA_RPM,
    source="distribution",
    build="precompiled",
    modules={"open": ("kmod-nvidia-open", "nvidia-open-kmod")},
    enabled_by="almalinux-release-nvidia-driver",
)
_AMAZON = (_NVIDIA_RPM, replace(_NVIDIA_RPM, source="distribution", enabled_by="nvidia-release"))


def _enterprise_linux(id: str, title: str, major: int) -> Distribution:
    epel = f"https://dl.fedoraproject.org/pub/epel/epel-release-latest-{major}.noarch.rpm"
    advice = f"DKMS is in EPEL: run `dnf install {epel if id == 'rhel' else 'epel-release'}`."
    key = _EL_10_KEY if major == 10 else _RPM_KEY
    own = {"almalinux": [_ALMA], "rhel": [_RHEL]}.get(id, []) if major >= 9 else []
    layouts = (_NVIDIA_RPM, *own, _NVIDIA_RPM_PRECOMPILED)
    return Distribution(id, str(major), title, "dnf", key, layouts, dkms_advice=advice, matched_headers=major >= 9)


_ENTERPRISE_LINUX = {"rhel": "RHEL", "rocky": "Rocky Linux", "almalinux": "AlmaLinux"}
SUPPORTED = (
    Distribution("debian", "12", "Debian", "apt", _DEB_KEY, _DEBIAN, "bookworm"),
    Distribution("debian", "13", "Debian", "apt", _DEBIAN_13_KEY, _DEBIAN, "trixie"),
    Distribution("ubuntu", "22.04", "Ubuntu", "apt", _DEB_KEY, _UBUNTU, "jammy"),
    Distribution("ubuntu", "24.04", "Ubuntu", "apt", _DEB_KEY, _UBUNTU, "noble"),
    *(_enterprise_linux(id, title, major) for id, title in _ENTERPRISE_LINUX.items() for major in (8, 9, 10)),
    Distribution("amzn", "2023", "Amazon Linux", "dnf", _RPM_KEY, _AMAZON, kernel_parts=("modules-extra",)),
)

# By ID, or else by VARIANT_ID: each with the way that it does get a driver.
_IMMUTABLE = {
    "rhcos": ("Red Hat Enterprise Linux CoreOS (RHCOS)", "Use NVIDIA's GPU Operator"),
    "coreos": ("CoreOS (RHCOS or Fedora CoreOS)", "Use NVIDIA's GPU Operator"),
    "flatcar": ("Flatcar Container Linux", "Use its own NVIDIA driver support"),
    "bottlerocket": ("Bottlerocket", "Boot one of its NVIDIA variants"),
    "cos": ("Container-Optimized OS (COS)", "Use `cos-extensions install gpu`"),
}
_IMAGE_BASED = ("an OSTree or bootc image", "Build the driver into the image")


def identify(system: System) -> Distribution:
    leave_out = "or leave the node out with gpunode_hosts or --limit."
    immutable = _IMMUTABLE.get(system.id) or _IMMUTABLE.get(system.variant) or (system.image_based and _IMAGE_BASED)
    if immutable:
        raise GpuNodeError(
            f"This node runs {immutable[0]}, an immutable system: packages cannot be installed on it. "
            f"{immutable[1]}, {leave_out}"
        )
    for known in SUPPORTED:
        same = known.id == system.id and known.version in (system.version, system.version.partition(".")[0])
        if same and system.architecture in _ARCHITECTURES:
            return replace(known, architecture=system.architecture)
    raise GpuNodeError(
        f"This node runs {system.name} on {system.architecture}, which is not supported: its NVIDIA packages have "
        f"other names and sources. Use one of {', '.join(known.name for known in SUPPORTED)}, on "
        f"{' or '.join(_ARCHITECTURES)}, {leave_out}"
    )
