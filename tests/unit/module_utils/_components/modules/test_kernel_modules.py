from dataclasses import replace
from pathlib import Path

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.module_utils._components.modules import kernel_modules, module_options
from ansible_collections.gpunode.stack.plugins.module_utils._components.modules.kernel_modules import (
    PEERMEM_LIST,
    Wanted,
)
from ansible_collections.gpunode.stack.plugins.module_utils._gpu import driver_users, state
from ansible_collections.gpunode.stack.plugins.module_utils._gpu.pci import Device
from ansible_collections.gpunode.stack.plugins.module_utils._gpu.state import Module
from ansible_collections.gpunode.stack.plugins.module_utils._host.initramfs import Image

OLD, NEW = Module("580.95.05", "open"), Module("595.71.05", "open")
GPU, TAKEN = Device("0000:01:00.0", 0x2330, "nvidia"), Device("0000:02:00.0", 0x2330, "nouveau")
IMAGE = Image("6.1", Path("/boot/initrd.img-6.1"), made=1000, size=50 << 20, free=200 << 20)
FILES = {**kernel_modules.FILES, PEERMEM_LIST: "", module_options.PATH: ""}
WORKING = kernel_modules.Observed(
    files=FILES,
    images=[IMAGE],
    outdated_images=frozenset(),
    gpus=(GPU,),
    modules=frozenset({"nvidia", "nvidia_uvm"}),
    rivals_in_use=(),
    loaded=OLD,
    on_disk=OLD,
    holders=(),
)
NOUVEAU = {"modules": frozenset({"nouveau"}), "loaded": None, "gpus": (TAKEN,)}
SHARED = {"modules": WORKING.modules | {"nouveau"}, "gpus": (GPU, TAKEN)}
LOAD = ["load nvidia", "load nvidia_uvm"]
REBUILD = "rebuild the initramfs of kernel 6.1"
OPTIONS = {"nvidia": {"NVreg_EnableMSI": "0"}}
WRITTEN = {**FILES, module_options.PATH: module_options.render(OPTIONS, "nvidia")}
WRITE, RELOAD = f"write {module_options.PATH}", "reload the driver with its options"
FORMER = {"files": {**FILES, module_options.FORMER_PATH: WRITTEN[module_options.PATH]}}
MOVE = [WRITE, f"remove {module_options.FORMER_PATH}"]
DIFFERING = {"live_options": {"nvidia": {"NVreg_EnableMSI": "1"}}}


def planned(seen, **wanted):
    return kernel_modules.plan(replace(WORKING, **seen), Wanted(**wanted)).result()


@pytest.mark.parametrize(
    ("seen", "may_replace", "steps", "reboot"),
    [
        ({}, True, [], ""),
        ({"modules": frozenset({"nvidia"})}, False, ["load nvidia_uvm"], ""),
        ({"outdated_images": {"6.1"}}, False, [REBUILD], ""),
        (NOUVEAU, False, ["unload nouveau", *LOAD], ""),
        (NOUVEAU | {"gpus": ()}, False, [], ""),
        (SHARED, False, ["unload nouveau", "hand 0000:02:00.0 to nvidia"], ""),
        (SHARED | {"rivals_in_use": ("nouveau",)}, False, [], "nouveau is in use"),
        (NOUVEAU | {"rivals_in_use": ("nouveau",)}, True, [], "nouveau is in use"),
        ({"on_disk": NEW}, True, ["replace driver 580.95.05 (open) with 595.71.05 (open)"], ""),
        ({"on_disk": NEW}, False, [], "580.95.05 (open) is loaded while 595.71.05 (open) is installed"),
        ({"on_disk": NEW, "holders": ("python (pid 7)",)}, True, [], "in use by python (pid 7)"),
    ],
)
def test_the_plan(seen, may_replace, steps, reboot):
    result = planned(seen, replace_loaded=may_replace)
    assert (result["steps"], result["reboot_required"]) == (steps, bool(reboot))
    assert reboot in result["reboot_reason"]


@pytest.mark.parametrize(
    ("seen", "wanted", "steps", "reboot"),
    [
        ({"files": WRITTEN, "live_options": OPTIONS}, {"options": OPTIONS}, [], ""),
        ({"files": WRITTEN}, {}, [], ""),
        (FORMER, {"options": OPTIONS, "replace_loaded": True}, [*MOVE, REBUILD], ""),
        (FORMER | {"were_overridden": True}, {"options": OPTIONS}, [*MOVE, REBUILD], "options have changed"),
        (FORMER, {"options": {}}, [MOVE[1], REBUILD], "options have changed"),
        (FORMER, {}, [], ""),
        ({"live_options": OPTIONS}, {"options": OPTIONS}, [WRITE, REBUILD], ""),
        (DIFFERING, {"options": OPTIONS}, [WRITE, REBUILD], "NVreg_EnableMSI=1 in place of 0"),
        (DIFFERING | {"files": WRITTEN}, {"options": OPTIONS}, [], "NVreg_EnableMSI=1 in place of 0"),
        (DIFFERING, {"options": OPTIONS, "replace_loaded": True}, [WRITE, RELOAD, REBUILD], ""),
        (DIFFERING | {"on_disk": None}, {"options": OPTIONS, "replace_loaded": True}, [WRITE, REBUILD], ""),
        ({}, {"options": OPTIONS}, [WRITE, REBUILD], "options have changed"),
        ({"files": WRITTEN}, {"options": {}}, [f"remove {module_options.PATH}", REBUILD], "options have changed"),
        ({}, {"peermem": True}, ["load nvidia_peermem", f"write {PEERMEM_LIST}"], ""),
        ({"files": {**FILES, PEERMEM_LIST: "x"}}, {"peermem": False}, [f"remove {PEERMEM_LIST}"], ""),
        ({"files": {**FILES, PEERMEM_LIST: "x"}}, {}, [], ""),
        ({"on_disk": NEW}, {"peermem": True}, [], "is loaded while"),
        ({"files": dict.fromkeys(FILES, ""), "on_disk": None}, {"managed": False}, [], ""),
        ({"files": dict.fromkeys(FILES, "")}, {"managed": False}, [f"write {kernel_modules.BOOT_LIST}"], ""),
    ],
)
def test_options_peermem_and_a_driver_that_is_left_alone(seen, wanted, steps, reboot):
    result = planned(seen, **wanted)
    assert (result["steps"], result["reboot_required"]) == (steps, bool(reboot))
    assert reboot in result["reboot_reason"]


@pytest.mark.parametrize(
    ("seen", "wanted", "cause"),
    [
        ({"outdated_images": {"6.1"}, "images": [replace(IMAGE, free=9 << 20)]}, {}, "/boot has 9 MiB free"),
        ({"loaded": None, "on_disk": None}, {"managed": False}, "has no nvidia module"),
        ({"accepted_options": {"nvidia": {"NVreg_EnableMSIX": "int"}}}, {"options": OPTIONS}, "mean NVreg_EnableMSIX"),
        ({"accepted_options": {"nvidia": {"a": "int"}}}, {"options": {"nvidia": {"a": "abc"}}}, "a whole number"),
    ],
)
def test_what_cannot_work_is_refused_in_the_plan(seen, wanted, cause):
    with pytest.raises(GpuNodeError, match=cause):
        planned(seen, **wanted)


def test_an_image_is_outdated_by_a_later_change_but_not_by_a_wrong_clock():
    assert [IMAGE.predates([change]) for change in (999, 1001, 2**40)] == [False, True, False]


def test_dependents_are_unloaded_first_and_once(tmp_path, monkeypatch):
    held_by = {"nvidia": ["nvidia_drm", "nvidia_modeset", "nvidia_uvm"], "nvidia_modeset": ["nvidia_drm"]}
    for module, holders in held_by.items():
        for holder in holders:
            (tmp_path / module / "holders" / holder).mkdir(parents=True)
    monkeypatch.setattr(state, "SYS_MODULES", tmp_path)
    assert driver_users.unloading_order("nvidia") == ["nvidia_drm", "nvidia_modeset", "nvidia_uvm", "nvidia"]
