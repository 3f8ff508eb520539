"""The host's checks on a DRA node."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._components.device_plugin import dra_check
from ansible_collections.gpunode.stack.plugins.module_utils._components.machine import Expected
from ansible_collections.gpunode.stack.plugins.module_utils._kubelet import dra_plugin
from tests.unit.module_utils._components.test_host_checks import DRIVER, H100, Handler, check, runtime

NO_CDI = runtime(nvidia=Handler("/usr/bin/nvidia-container-runtime", True))
SOUND = {"has_dra": True, "offered_gpus": dict, "runtime": replace(NO_CDI, cdi_enabled=True)}
GONE = {**SOUND, "has_dra": False, "expected": Expected(dra=True)}
RIVAL = {"offered_gpus": lambda: {"nvidia.com/gpu": ["GPU-a"]}}


@pytest.fixture(autouse=True)
def programs(monkeypatch, tmp_path):
    monkeypatch.setattr(dra_plugin, "SMI_DIRECTORIES", (tmp_path,))
    (tmp_path / "nvidia-smi").touch()


def failures(**machine):
    return [found for found in check(**machine) if found.status == "fail"]


def test_a_sound_dra_node_is_fit_without_a_record():
    assert failures(**SOUND) == []


@pytest.mark.parametrize(
    ("machine", "kind", "cause"),
    [
        (SOUND | RIVAL, "set_up_wrongly", "two pods can get the same one"),
        (GONE | RIVAL, "set_up_wrongly", "in the DRA plugin's place"),
        (SOUND | {"runtime": NO_CDI}, "set_up_wrongly", "no pod can get a GPU"),
        (GONE, "", "the DRA plugin is not registered"),
    ],
)
def test_one_failure_names_what_is_wrong(machine, kind, cause):
    (found,) = failures(**machine)
    assert (found.id, found.kind) == ("plugin.registered", kind)
    assert cause in found.cause


def test_a_plugin_that_cannot_start_with_this_driver_is_explained(tmp_path):
    old = SimpleNamespace(**GONE, loaded=replace(DRIVER, version="550.163.01"))
    assert "needs driver 565" in dra_check.judge(old, rival="").fix
    (tmp_path / "nvidia-smi").rename(tmp_path / "alternative")
    (tmp_path / "nvidia-smi").symlink_to("alternative")
    assert "is a link" in failures(**GONE)[0].fix


def test_pods_are_to_get_whole_gpus_and_the_parts_of_the_others():
    gpus = [replace(H100, uuid="GPU-a"), replace(H100, uuid="GPU-b", mig=True)]
    machine = SimpleNamespace(working_gpus=gpus, device_uuids=["GPU-a", "GPU-b", "MIG-c", "GPU-x"], loaded=DRIVER)
    assert dra_check.present(machine).usable == {"GPU-a": "GPU-a", "MIG-c": "GPU-b"}
