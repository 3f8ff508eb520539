"""What an upgrade refuses before it stages anything, wherever the change comes from."""

from contextlib import ExitStack
from dataclasses import replace

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.module_utils._host import kernels
from ansible_collections.gpunode.stack.plugins.module_utils._packages.manager import Change
from ansible_collections.gpunode.stack.plugins.module_utils._stack.upgrade import refusals, request, resolution
from ansible_collections.gpunode.stack.plugins.module_utils._stack.upgrade.journal import DONE, End, Journal
from ansible_collections.gpunode.stack.plugins.module_utils._stack.upgrade.resolution import Resolution, Transaction

CONSENT = {"allow_downgrade": True}
EVERY_CONSENT = {**CONSENT, "toolkit": {"allow_escapes": True}}


def end(driver="595.71.05", toolkit="1.20.0", kernel="6.8.0-100-generic"):
    return End(kernel, {"version": driver, "flavour": "open"}, toolkit)


def packages(before, after):
    moves = {"libcuda1": (before.driver["version"], after.driver["version"])}
    moves["libnvidia-container1"] = (before.toolkit, after.toolkit)
    return [Change(name, f"{old}-1", f"{new}-1") for name, (old, new) in moves.items() if old != new]


@pytest.fixture
def resolve(monkeypatch, tmp_path):
    """On a node whose repositories have whatever is asked for."""
    monkeypatch.setattr(refusals.access, "TOOLKIT_CONFIG", tmp_path / "config.toml")
    monkeypatch.setattr(resolution, "_node", lambda *_: None)
    monkeypatch.setattr(resolution, "_starts_here", lambda *_, **__: True)

    def run(before, after, *, last=None, **asked):
        def from_repositories(*_):
            if last:
                raise GpuNodeError("The repository is down.")
            return Resolution(before, after, [Transaction(None, packages(before, after))])

        monkeypatch.setattr(resolution, "_present", lambda *_: before)
        monkeypatch.setattr(resolution, "_from_repositories", from_repositories)
        return resolution.resolve(request.completed(asked), last, ExitStack())

    return run


@pytest.mark.parametrize(
    ("part", "newer", "older"),
    [
        ("driver", "595.71.05", "580.95.05"),
        ("driver", "580.105.08", "580.95.05"),
        ("toolkit", "1.20.0", "1.19.1"),
        ("toolkit", "1.20.0", "1.20.0~rc.2"),
        ("kernel", "6.8.0-100-generic", "6.8.0-99-generic"),
        ("kernel", "6.12.57+deb12-cloud-amd64", "6.1.0-59-cloud-amd64"),
        ("kernel", "5.14.0-570.5.1.el9_6.x86_64", "5.14.0-570.el9.x86_64"),
    ],
)
def test_going_down_takes_consent_and_is_marked(resolve, part, newer, older):
    high, low = end(**{part: newer}), end(**{part: older})
    with pytest.raises(GpuNodeError) as refusal:
        resolve(high, low)
    assert f"downgrade the {part} from {newer} to {older}." in str(refusal.value)
    variable = {"driver": "nvidia_driver_version", "toolkit": "container_toolkit_version", "kernel": "gpunode_kernel"}
    assert f"with {variable[part]}={newer}." in str(refusal.value)
    assert "gpunode_allow_downgrade=true" in str(refusal.value)
    assert (resolve(high, low, **CONSENT).after, resolve(low, high).after) == (low, high)

    changes = {part: {"from": "none", "to": "x"}, "mig": {"from": "2 x 3g.40gb", "to": "1 x 1g.10gb"}}
    assert refusals.with_direction(Journal({}, low, high, [], changes)) == changes
    marked = refusals.with_direction(Journal({}, high, low, [], changes))
    assert marked == {**changes, part: {**changes[part], "direction": "down"}}


def test_loading_an_older_driver_that_someone_else_installed_is_marked_too():
    changes = {"driver": {"from": "595.71.05 (open)", "to": "580.95.05 (open)"}}
    journal = Journal({}, end("580.95.05"), end("580.95.05"), [], changes)
    assert refusals.with_direction(journal)["driver"]["direction"] == "down"


def test_one_part_going_up_does_not_hide_two_going_down(resolve):
    with pytest.raises(GpuNodeError, match=r"the toolkit from 1.20.0 to 1.19.1 and the kernel from 6.8.0-100"):
        resolve(end(), end("610.43.02", "1.19.1", "6.8.0-99-generic"))


def test_another_flavour_of_the_same_kernel_is_no_downgrade(resolve):
    assert resolve(end(kernel="6.8.0-100-generic-64k"), end()).after == end()


def test_the_newest_kernel_is_never_a_downgrade(monkeypatch):
    monkeypatch.setattr(kernels, "installed", lambda: ["5.14.0-570.5.1.el9_6.x86_64", "5.14.0-570.el9.x86_64"])
    assert kernels.newest() == "5.14.0-570.5.1.el9_6.x86_64"


def test_packages_that_are_still_on_the_node_are_no_way_round(resolve):
    high, low, asked = end(), end("580.95.05"), {"driver": {"version": "580"}}
    staged = Journal(request.completed(asked | CONSENT), high, low, packages(high, low))
    for last in (staged, replace(staged, before=low, after=high, packages=packages(low, high), phase=DONE)):
        with pytest.raises(GpuNodeError, match="would downgrade the driver"):
            resolve(high, None, last=last, **asked)
        assert resolve(high, None, last=last, **asked, **CONSENT).after == low


def test_a_toolkit_with_an_escape_takes_its_own_consent_even_on_the_way_up(resolve):
    old, less_old = end(toolkit="1.17.3"), end(toolkit="1.19.0")
    with pytest.raises(GpuNodeError, match=r"1.19.0 .*\(CVE-2026-24260\).*container_toolkit_allow_escapes=true"):
        resolve(old, less_old, **CONSENT)
    assert resolve(old, less_old, toolkit={"allow_escapes": True}).after == less_old


def test_an_installed_toolkit_with_an_escape_stops_no_other_change(resolve):
    assert resolve(end("580.95.05", "1.17.3"), end(toolkit="1.17.3")).packages


@pytest.mark.parametrize("wanted", [end(toolkit="1.13.5"), end("410.129")])
def test_no_consent_gets_a_part_that_cannot_work(resolve, wanted):
    with pytest.raises(GpuNodeError, match="is too old"):
        resolve(end(), wanted, **EVERY_CONSENT)


def test_a_toolkit_has_to_have_the_mode_that_is_asked_for_or_that_the_node_has(resolve):
    old, cause = end(toolkit="1.17.8"), "jit-cdi, which needs toolkit 1.18"
    assert resolve(end(), old, **EVERY_CONSENT).after == old
    with pytest.raises(GpuNodeError, match=cause):
        resolve(end(), old, **CONSENT, toolkit={"allow_escapes": True, "mode": "jit-cdi"})
    refusals.access.TOOLKIT_CONFIG.write_text("\ufeff[nvidia-container-runtime]\r\nmode = 'jit-cdi' # ours\r\n")
    with pytest.raises(GpuNodeError, match=cause):
        resolve(end(), old, **EVERY_CONSENT)
    assert resolve(end(), end(toolkit="1.18.0"), **EVERY_CONSENT).packages


def test_a_toolkit_newer_than_the_table_gets_bootstraps_warning(resolve):
    assert "9.0.0 is newer" in resolve(end(), end(toolkit="9.0.0")).warnings[0]


def test_a_toolkit_that_would_not_load_the_kept_ldconfig_is_refused(resolve):
    old, kept = end(toolkit="1.16.2"), '[nvidia-container-cli]\nldconfig = "/sbin/ldconfig"\n'
    refusals.access.TOOLKIT_CONFIG.write_text(kept)
    with pytest.raises(GpuNodeError, match="needs an @"):
        resolve(old, end())
    assert resolve(old, end(toolkit="1.17.2"), **EVERY_CONSENT).packages
    for sound in (kept.replace('"/', '"@/'), f"{kept}[features]\nallow-ldconfig-from-container = true\n"):
        refusals.access.TOOLKIT_CONFIG.write_text(sound)
        assert resolve(old, end()).packages
