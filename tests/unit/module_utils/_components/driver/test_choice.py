import itertools

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.module_utils._components.driver.choice import Choice
from ansible_collections.gpunode.stack.plugins.module_utils._gpu.pci import Device
from ansible_collections.gpunode.stack.plugins.module_utils._gpu.state import Module

K80, V100, H100, B200, FUTURE = (
    Device("0000:01:00.0", device_id, None) for device_id in (0x102D, 0x1DB1, 0x2330, 0x2901, 0x4000)
)
OFFERED = ["470.256.02-1", "570.1.1-1", "580.9.1-1", "580.95.05-1", "590.48.01-1", "595.71.05-1", "610.57.04-1"]
CLOSED_570 = Module("570.1.1", "proprietary")


def choice(gpus, installed=None, **asked):
    return Choice({"version": None, "cuda": None, "flavour": "auto", **asked}, gpus, installed)


@pytest.mark.parametrize(
    ("gpus", "installed", "asked", "version", "flavour", "why"),
    [
        ([], None, {}, "580.95.05", "open", "no GPU to go by"),
        ([H100], None, {}, "580.95.05", "open", "long-term branch"),
        ([H100, V100], None, {}, "580.95.05", "proprietary", "Volta and takes proprietary"),
        ([K80], None, {}, "470.256.02", "proprietary", "newest on offer that runs every GPU"),
        ([H100], CLOSED_570, {}, "570.1.1", "proprietary", "it is installed"),
        ([H100], CLOSED_570, {"cuda": "12.4"}, "570.1.1", "proprietary", "it is installed"),
        ([H100], CLOSED_570, {"cuda": 13}, "580.95.05", "proprietary", "CUDA 13"),
        ([H100], None, {"cuda": "13.1"}, "595.71.05", "open", "production branch"),
        ([H100], None, {"cuda": "13.3"}, "610.57.04", "open", "CUDA 13.3"),
        ([H100], CLOSED_570, {"version": 620}, "620", "open", "no others"),
        ([], None, {"version": 470}, "470", "proprietary", "no others"),
        ([B200], CLOSED_570, {}, "570.1.1", "open", "Blackwell and takes open"),
    ],
)
def test_the_choice_and_its_reason(gpus, installed, asked, version, flavour, why):
    made = choice(gpus, installed, **asked)
    assert (made.pick(OFFERED), made.flavour, made.verify(version)) == (version, flavour, [])
    assert why in made.reason(version)


@pytest.mark.parametrize(
    ("gpus", "asked", "advice"),
    [
        ([V100], {"flavour": "open"}, "Set nvidia_driver_flavour to proprietary"),
        ([B200], {"flavour": "proprietary"}, "Set nvidia_driver_flavour to open"),
        ([V100, B200], {}, "gpunode_ignored_gpus, or move it"),
        ([V100], {"version": 590}, "up to 580"),
        ([B200], {"version": "535.1"}, "from 570"),
        ([H100], {"version": 620, "flavour": "proprietary"}, "has no proprietary modules"),
        ([H100], {"version": 570, "cuda": 13}, "runs CUDA up to 12.8.*from 580"),
        ([V100], {"cuda": "13.2"}, "None of the repository's drivers.*up to 580"),
        ([K80, H100], {}, "None of the repository's drivers"),
        ([H100], {"cuda": 12.1}, "Put the version in quotes"),
    ],
)
def test_what_cannot_run_every_gpu_is_refused(gpus, asked, advice):
    with pytest.raises(GpuNodeError, match=advice):
        choice(gpus, **asked).pick(OFFERED)


@pytest.mark.parametrize(
    ("gpus", "asked", "version", "warning"),
    [
        ([FUTURE], {}, "580.95.05", "10de:4000] is newer than"),
        ([H100], {"version": 700}, "700.1", "Driver 700.1 is newer than"),
        ([H100], {"cuda": 15}, "700.1", "may not run CUDA 15"),
        ([H100], {"cuda": "13.4"}, "615.1", "may not run CUDA 13.4"),
    ],
)
def test_what_is_newer_than_the_table_gets_a_warning(gpus, asked, version, warning):
    assert warning in choice(gpus, **asked).verify(version)[0]


def test_no_input_gives_volta_or_blackwell_a_driver_that_misses_it():
    allowed = {V100: ("proprietary", range(581)), B200: ("open", range(570, 1000))}
    inputs = itertools.product(
        allowed,
        [[], [H100]],
        [None, CLOSED_570, Module("595.71.05", "open")],
        [None, 535, 580, 595, 700],
        [None, 12, "13.2"],
        ["auto", "open", "proprietary"],
    )
    accepted = set()
    for gpu, others, installed, version, cuda, flavour in inputs:
        try:
            made = choice([*others, gpu], installed, version=version, cuda=cuda, flavour=flavour)
            picked = made.pick(OFFERED)
            made.verify(picked)
        except GpuNodeError:
            continue
        accepted.add(gpu)
        assert made.flavour == allowed[gpu][0]
        assert int(picked[:3]) in allowed[gpu][1]
    assert accepted == {V100, B200}


@pytest.mark.parametrize(
    ("gpu", "installed", "flavour"),
    [(H100, None, "proprietary"), (H100, Module("570.1.1", "open"), "open"), (B200, None, "open")],
)
def test_open_modules_that_are_to_be_avoided_are_taken_only_where_installed_or_needed(gpu, installed, flavour):
    asked = {"version": None, "cuda": None, "flavour": "auto"}
    assert Choice(asked, [gpu], installed, avoid_open=True).flavour == flavour
