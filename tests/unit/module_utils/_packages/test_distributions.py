import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.module_utils._base.plan import Step
from ansible_collections.gpunode.stack.plugins.module_utils._components.driver import (
    package_set,
    packages,
    selection,
)
from ansible_collections.gpunode.stack.plugins.module_utils._gpu.state import Module
from ansible_collections.gpunode.stack.plugins.module_utils._host.system import System
from ansible_collections.gpunode.stack.plugins.module_utils._packages import distributions, repository
from ansible_collections.gpunode.stack.plugins.module_utils._packages.manager import Package


def on(name, version, architecture="x86_64", **more):
    return distributions.identify(System(name, version, f"{name} {version}", architecture, **more))


def target(known, installed):
    return package_set.Target(known, installed, None, known.layouts[0], "open", [])


def having(names, version="580.95.05-1"):
    return dict.fromkeys(names.split(), Package(version))


@pytest.mark.parametrize(
    ("system", "driver", "toolkit"),
    [
        (("debian", "13"), "debian13/x86_64/8793F200.pub", "deb/amd64"),
        (("ubuntu", "22.04", "aarch64"), "ubuntu2204/sbsa/3bf863cc.pub", "deb/arm64"),
        (("rocky", "8.10"), "rhel8/x86_64/D42D0685.pub", "rpm/x86_64"),
        (("rhel", "10.1", "aarch64"), "rhel10/sbsa/CDF6BA43.pub", "rpm/aarch64"),
        (("amzn", "2023"), "amzn2023/x86_64/D42D0685.pub", "rpm/x86_64"),
    ],
)
def test_where_packages_come_from(system, driver, toolkit):
    known = on(*system)
    assert repository.for_driver(known, known.layouts[0], {}).signer.url.endswith(f"/cuda/repos/{driver}")
    assert repository.for_toolkit(known, {}).url.endswith(f"/stable/{toolkit}")


def test_each_fingerprint_belongs_to_its_key_file():
    for key in {known.key for known in distributions.SUPPORTED if known.key.fingerprint}:
        assert key.fingerprint.endswith(key.file.removesuffix(".pub").upper())


@pytest.mark.parametrize(
    ("system", "more", "cause"),
    [
        (("rhcos", "4.16"), {}, "RHCOS.*immutable"),
        (("rhel", "9.6"), {"variant": "coreos"}, "RHCOS.*immutable"),
        (("rhel", "9.6"), {"image_based": True}, "bootc.*immutable"),
        (("flatcar", "4230.2.0"), {}, "Flatcar.*immutable"),
        (("bottlerocket", "1.40.0"), {}, "Bottlerocket.*immutable"),
        (("cos", "121"), {}, "Container-Optimized.*immutable"),
        (("ubuntu", "24.10"), {}, "ubuntu 24.10 on x86_64, which is not supported"),
        (("rocky", "9.6", "ppc64le"), {}, "on ppc64le, which is not supported"),
    ],
)
def test_other_systems_are_refused_by_name(system, more, cause):
    with pytest.raises(GpuNodeError, match=cause):
        on(*system, **more)


CANONICAL, NVIDIA = "580.95.05-0ubuntu0.24.04.2", "580.95.05-0ubuntu1"
RED_HATS = "nvidia-kmod-common nvidia-driver-cuda kmod-nvidia-open-580.95.05-6.12.0-124.20.1"
SIGNED = "nvidia-kernel-source-580-open nvidia-utils-580 linux-modules-nvidia-580-open-6.8.0-85-generic"


@pytest.mark.parametrize(
    ("system", "installed", "signed", "chosen"),
    [
        (("debian", "12"), {}, True, "nvidia dkms"),
        (("debian", "12"), having("nvidia-kernel-dkms nvidia-smi"), False, "distribution dkms"),
        (("debian", "12"), having("nvidia-smi"), False, "distribution dkms"),
        (("debian", "12"), having("nvidia-kernel-dkms nvidia-driver-cuda"), False, "nvidia dkms"),
        (("ubuntu", "24.04"), {}, False, "nvidia dkms"),
        (("ubuntu", "24.04"), {}, True, "distribution precompiled"),
        (("ubuntu", "24.04"), having("nvidia-dkms-580 libnvidia-compute-580", NVIDIA), True, "nvidia dkms"),
        (
            ("ubuntu", "24.04"),
            having("nvidia-dkms-580 libnvidia-compute-580 nvidia-utils-580", CANONICAL),
            True,
            "distribution dkms",
        ),
        (("ubuntu", "24.04"), having(SIGNED, CANONICAL), False, "distribution precompiled"),
        (("ubuntu", "24.04"), having("nvidia-dkms-570", "570.211.01-0ubuntu1.24.04.1"), False, "distribution dkms"),
        (("rhel", "10.1"), having(RED_HATS), False, "distribution precompiled"),
        (("almalinux", "9.6"), {}, False, "nvidia dkms"),
        (("almalinux", "9.6"), having("almalinux-release-nvidia-driver"), False, "distribution precompiled"),
        (("amzn", "2023"), having("nvidia-release"), False, "distribution dkms"),
    ],
)
def test_auto_keeps_what_is_installed_or_prefers_signed_modules_where_they_help(system, installed, signed, chosen):
    known = on(*system)
    present = selection.present(known, installed, "auto")
    layout = selection.layouts(known, installed, present, source="auto", prefer_signed=signed)[0]
    assert f"{layout.source} {layout.build}" == chosen


def test_a_node_that_apt_has_moved_off_a_retired_branch_has_the_successor():
    installed = having("nvidia-dkms-570-server", "570.211.01-0ubuntu1.24.04.1") | having("nvidia-dkms-580-server")
    assert selection.present(on("ubuntu", "24.04"), installed, "auto").version == "580.95.05-1"


@pytest.mark.parametrize("library", ["encode", "decode", "gl", "extra", "fbc1"])
@pytest.mark.parametrize(
    ("old", "layout", "new"), [("", 0, "-{branch}"), ("-580-server", 0, ""), ("", 1, "-{branch}-server")]
)
def test_an_installed_library_is_required_under_its_next_name(library, old, layout, new):
    known, name = on("ubuntu", "24.04"), f"libnvidia-{library}"
    present = selection.Present(known.layouts[0], "open", "580.95.05-1")
    wanted = package_set.Target(known, having(name + old), present, known.layouts[layout], "open", []).at("575.1-1")
    assert any(name + new in part for part in wanted.parts)


def test_a_source_that_the_distribution_lacks_is_refused():
    with pytest.raises(GpuNodeError, match="one of: nvidia_driver_source=nvidia with nvidia_driver_build=dkms"):
        selection.layouts(on("rocky", "9.6"), {}, None, source="distribution")


@pytest.mark.parametrize(
    ("system", "installed", "release", "headers"),
    [
        (("ubuntu", "24.04"), "", "6.8.0-1021-aws", "linux-headers-6.8.0-1021-aws"),
        (("rhel", "9.6"), "", "5.14.0-570.el9.aarch64+64k", "kernel-64k-devel-5.14.0-570.el9.aarch64"),
        (("amzn", "2023"), "kernel6.12", "6.12.40-64.amzn2023.x86_64", "kernel6.12-devel-6.12.40-64.amzn2023.x86_64"),
        (("amzn", "2023"), "kernel6.12", "6.1.150-1.amzn2023.x86_64", "kernel-devel-6.1.150-1.amzn2023.x86_64"),
    ],
)
def test_each_kernels_headers(system, installed, release, headers):
    assert target(on(*system), having(installed)).headers(release) == headers


def test_each_kernel_metapackage_gets_its_headers():
    kinds = (
        "6.12-cloud-amd64",
        "6.12.9+deb12-amd64",
        "cloud-amd64",
        "6.1.0-9-amd64",
        "amd64-dbg",
        "generic-hwe-22.04",
        "unsigned-6.8.0-85-generic",
    )
    found = target(on("debian", "12"), {f"linux-image-{kind}": None for kind in kinds}).metapackages()
    assert found == ["linux-headers-6.12-cloud-amd64", "linux-headers-cloud-amd64", "linux-headers-generic-hwe-22.04"]


def test_what_has_to_follow_the_driver_is_looked_for_under_its_other_names():
    manager, imex = package_set.followers(["libnvinfer10", "nvidia-fabricmanager-570", "nvidia-imex"])
    assert {"nvidia-fabricmanager", "nvidia-fabric-manager"} < set(manager)
    assert imex == ("nvidia-imex", "nvidia-imex-{branch}")


def test_a_driver_in_use_is_not_removed(monkeypatch):
    node = type("Node", (), {"distribution": on("debian", "12"), "installed": {}})
    monkeypatch.setattr(packages.held_set, "plan_removal", lambda *_: [Step("remove", print)])
    monkeypatch.setattr(packages.driver_users, "users", lambda _: ("python3 (pid 7)",))
    monkeypatch.setattr(packages, "_loaded", lambda: Module("580.95.05", "open"))
    with pytest.raises(GpuNodeError, match=r"in use by python3 \(pid 7\)"):
        packages.plan_removal(node, ())
    monkeypatch.setattr(packages, "_loaded", lambda: None)
    assert packages.plan_removal(node, ()).steps
