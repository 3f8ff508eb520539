"""Each distribution and source against the real apt or dnf, and archives that move on as Ubuntu's does."""

import pytest

from tests.lab.distributions import archives, enterprise
from tests.lab.distributions.archives import DEBIAN, NEW, NEXT_BRANCH, OLD, REBUILT_KERNEL, SETTINGS
from tests.lab.distributions.ubuntu import KERNEL, LIBRARIES, NEXT_KERNEL
from tests.lab.host import LabError
from tests.support import mirror as mirrors
from tests.support.staged_packages import DEBS, RPMS, Upgrade

CODENAMES = {"12": "bookworm", "13": "trixie", "22.04": "jammy", "24.04": "noble"}
SIGNED = {"source": "distribution", "build": "precompiled"}
DKMS = {"source": "distribution", "build": "dkms"}


class Aging(Upgrade):
    """A root whose archive is at one of two times."""

    def __init__(self, root, server, system, time="earlier", kernel=KERNEL, **repositories):
        super().__init__(root, server, kernel, DEBS, **repositories)
        self._name, self._release = system.split()
        root.write("/etc/os-release", f'ID={self._name}\nVERSION_ID="{self._release}"\n')
        self.move_to(time)
        root.sh(f"apt-get install --yes linux-image-generic linux-image-{kernel}")

    def move_to(self, time):
        parts = "restricted multiverse" if self._name == "ubuntu" else "contrib non-free non-free-firmware"
        url = f"{self.mirror.url}/{self._name}/{time}"
        self.root.write("/etc/apt/sources.list", f"deb [trusted=yes] {url} {CODENAMES[self._release]} main {parts}\n")
        self.root.sh("apt-get clean && apt-get update")

    def names(self):
        return {line.split()[1] for line in self.packages()}


@pytest.fixture
def server():
    with mirrors.serve(archives.tree()) as served:
        yield served


def there_and_back(upgrade, new, *, lands_on=None, **asked):
    """Returns the packages that the node had in between."""
    root, before, old = upgrade.root, upgrade.packages(), upgrade.root.module_for(upgrade.kernel)
    upgrade.step("stage", **{"driver": {"version": new[:3]}, "prebuild": False, **asked})
    assert upgrade.packages() == before
    upgrade.mirror.missing = "/"
    upgrade.step("forward")
    between = upgrade.packages()
    assert root.module_for(lands_on or upgrade.kernel) == (new, old[1])
    assert not [line for line in between if old[0] in line]
    upgrade.step("back")
    assert (upgrade.packages(), root.module_for(upgrade.kernel), upgrade.mirror.asked) == (before, old, [])
    return "\n".join(between)


def test_signed_modules_move_with_their_kernel_and_come_back_from_an_archive_that_has_dropped_them(blank, server):
    node = Aging(blank, server, "ubuntu 24.04")
    assert blank.module("driver_packages", **SIGNED)["version"] == OLD
    blank.write(SETTINGS, "edited\n")
    node.move_to("later")
    with pytest.raises(LabError, match=rf"only for {OLD}.* gpunode_kernel set to {NEXT_KERNEL}"):
        node.step("stage", driver={"version": NEW})

    between = there_and_back(node, NEW, lands_on=NEXT_KERNEL, kernel=NEXT_KERNEL)
    assert f"libnvidia-encode-580-server {NEW}" in between
    assert blank.sh(f"cat {SETTINGS} /lib/nvidia/*").split() == ["edited", OLD]


@pytest.mark.exhaustive
def test_bootstrap_on_an_older_kernel_names_one_that_fits(blank, server):
    node = Aging(blank, server, "ubuntu 24.04", "later")
    before = node.packages()
    blank.attempt("driver_packages", **SIGNED).failed_with(f"Kernel {KERNEL} would have no module", NEXT_KERNEL)
    assert node.packages() == before


@pytest.mark.exhaustive
def test_a_rebuilt_module_is_taken_without_the_kernel_that_its_metapackage_would_bring(blank, server):
    node = Aging(blank, server, "ubuntu 24.04", kernel=REBUILT_KERNEL)
    blank.module("driver_packages", **SIGNED)
    node.move_to("later")
    assert NEXT_KERNEL not in there_and_back(node, NEW, driver={"version": NEW})


@pytest.mark.exhaustive
def test_a_retired_branch_is_neither_installed_nor_believed(blank, server):
    node = Aging(blank, server, "ubuntu 24.04", "later")
    blank.attempt("driver_packages", **DKMS, version=570).failed_with("570 is retired", "nvidia_driver_version to 580")
    theirs = "nvidia-driver-570-server-open nvidia-dkms-570-server-open nvidia-utils-570-server"
    blank.sh(f"apt-get install --yes linux-headers-generic {theirs}")
    assert blank.module("driver_packages")["version"] == NEW
    between = there_and_back(node, NEXT_BRANCH)
    assert "570" not in between
    assert all(f"{name}-595-server {NEXT_BRANCH}" in between for name in LIBRARIES)


@pytest.mark.exhaustive
def test_libraries_that_the_archive_has_dropped_come_with_the_next_driver(blank, server):
    node = Aging(blank, server, "ubuntu 24.04")
    tools = ("nvidia-dkms", "nvidia-utils", "nvidia-compute-utils", "libnvidia-compute", "libnvidia-cfg1")
    blank.sh(f"apt-get install --yes linux-headers-generic {' '.join(f'{name}-580-server' for name in tools)}")
    node.move_to("later")
    before, run = node.names(), blank.attempt("driver_packages").succeeded()
    assert "left without libnvidia-encode-580-server" in " ".join(run.output.split())
    assert (node.names(), blank.module("driver_packages")["changed"]) == (before, False)
    assert f"libnvidia-gl-580-server {NEW}" in there_and_back(node, NEW, driver={"version": NEW})


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("system", "build"),
    [
        *((f"debian {release}", "dkms") for release in ("12", "13")),
        *((f"ubuntu {release}", build) for release in ("22.04", "24.04") for build in ("dkms", "precompiled")),
    ],
)
def test_the_distributions_debs_go_in_across_a_branch_and_back(blank, server, system, build):
    node = Aging(blank, server, system)
    result = blank.module("driver_packages", source="distribution", build=build)
    old, new = DEBIAN.values() if system.startswith("debian") else (OLD, NEXT_BRANCH)
    assert (result["version"], blank.held()) == (old, result["packages"])
    node.move_to("later")
    kernel = {"kernel": NEXT_KERNEL, "lands_on": NEXT_KERNEL} if build == "precompiled" else {}
    assert "libnvidia-encode" in there_and_back(node, new, **kernel)


@pytest.mark.exhaustive
@pytest.mark.parametrize("release", ["22.04", "24.04"])
def test_nvidias_debs_for_ubuntu_go_in_across_a_branch_and_back(ubuntu, mirror, release):
    ubuntu.write("/etc/os-release", f'ID=ubuntu\nVERSION_ID="{release}"\n')
    key = (mirror.directory / "deb.fingerprint").read_text()
    driver = {"url": f"{mirror.url}/cuda/ubuntu2404/x86_64", "key_fingerprint": key}
    ubuntu.module("driver_packages", repository=driver)
    assert "libnvidia-gl 595" in there_and_back(Upgrade(ubuntu, mirror, KERNEL, DEBS, driver=driver), "595.71.05")


@pytest.mark.exhaustive
@pytest.mark.parametrize("release", ["12", "13"])
def test_nvidias_debs_for_debian_go_in_across_a_branch_and_back(sealed, driver_repository, mirror, release):
    sealed.sh(f"sed -i 's/^VERSION_ID=.*/VERSION_ID={release}/' /etc/os-release")
    driver = {**driver_repository, "key_url": f"{driver_repository['url']}/3bf863cc.pub"}
    (kernel,) = sealed.module("driver_packages", repository=driver)["kernels"]
    assert "libnvoptix1 595" in there_and_back(Upgrade(sealed, mirror, kernel, DEBS, driver=driver), "595.71.05")


_EL = [f"{name} {release}" for name in ("rhel", "rocky", "almalinux") for release in (8, 9, 10)]
# By distribution: the ids of its own repositories, their places in the lab, and the package that adds them.
_OWN = {
    "rhel": ({f"rhel-9-for-x86_64-{name}-rpms": f"el/{name}" for name in ("extensions", "supplementary")}, ""),
    "almalinux": ({"almalinux-nvidia": "el/almalinux"}, "almalinux-release-nvidia-driver"),
    "amzn": ({"amazonlinux-nvidia": "cuda/rhel10/x86_64"}, "nvidia-release"),
}


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("system", "source", "build"),
    [
        *((system, "nvidia", build) for system in _EL for build in ("dkms", "precompiled")),
        *(
            (f"{name} {release}", "distribution", "precompiled")
            for name in ("rhel", "almalinux")
            for release in (9, 10)
        ),
        *(("amzn 2023", source, "dkms") for source in ("nvidia", "distribution")),
    ],
)
def test_rpms_go_in_across_a_branch_and_back(rocky, mirror, system, source, build):
    name, release = system.split()
    rocky.write("/etc/os-release", f'ID="{name}"\nVERSION_ID="{release}"\nPLATFORM_ID="platform:el9"\n')
    repositories, enabler = _OWN[name] if source == "distribution" else ({}, "")
    for id, path in repositories.items():
        rocky.write(f"/etc/yum.repos.d/{id}.repo", f"[{id}]\nname={id}\nbaseurl={mirror.url}/{path}\ngpgcheck=0\n")
    # Only EL 9 and 10 have kernel-devel-matched, which the stand-in DKMS requires.
    rocky.sh(f"dnf --assumeyes install kernel-devel-matched-{enterprise.KERNEL} {enabler}")
    url = f"{mirror.url}/cuda/rhel{10 if release == '10' else 9}/x86_64"
    driver = {"url": url, "key_fingerprint": (mirror.directory / "rpm.fingerprint").read_text()}
    old, new = enterprise.PRECOMPILED if (source, build) == ("nvidia", "precompiled") else enterprise.VERSIONS[1:]
    result = rocky.module("driver_packages", repository=driver, source=source, build=build, version=old)
    assert (result["source"], "nvidia-driver-libs" in result["packages"]) == (source, True)
    between = there_and_back(Upgrade(rocky, mirror, enterprise.KERNEL, RPMS, driver=driver), new)
    assert f"nvidia-driver-libs-{new}" in between
