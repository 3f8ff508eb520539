"""ResourceSlices beside the machine."""

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._kubelet import slices

PRESENT = slices.Present({"GPU-a": "GPU-a", "MIG-c": "GPU-b"}, ["GPU-a", "GPU-b", "MIG-c", "GPU-display"], "580.82")


def device(uuid, kind="gpu", parent=None, driver="580.82.0", **more):
    texts = {"type": kind, "uuid": uuid, "parentUUID": parent}
    attributes = {name: {"string": text} for name, text in texts.items() if text}
    return {"name": "any", "attributes": {**attributes, "driverVersion": {"version": driver}}, **more}


def piece(*devices, generation=1, count=1):
    return {"spec": {"pool": {"name": "n", "generation": generation, "resourceSliceCount": count}, "devices": devices}}


WHOLE, PART = device("GPU-a"), device("MIG-c", "mig", "GPU-b")


@pytest.mark.parametrize(
    ("found", "cause"),
    [
        ([piece(WHOLE, PART)], ""),
        ([piece(WHOLE, count=2), piece(PART, count=2)], ""),
        ([piece(WHOLE, PART, device("GPU-display"), device("any", "vfio"))], ""),
        ([piece({"name": "a", "basic": WHOLE}, {"name": "c", "basic": PART})], ""),
        ([piece(WHOLE, device("GPU-b"), device(None, "mig", "GPU-b"))], ""),
        ([piece(device("GPU-gone")), piece(WHOLE, PART, generation=2)], ""),
        ([piece(device("GPU-a", taints=[{"effect": "None"}]), PART)], ""),
        ([piece(WHOLE, PART), piece(WHOLE, generation=2)], "too few"),
        ([piece(WHOLE, PART), piece(WHOLE, PART, generation=2, count=2)], "no GPU"),
        ([], "no GPU"),
        ([piece(device("GPU-a", taints=[{"effect": "NoSchedule"}]), PART)], "too few"),
        ([piece(WHOLE, device("GPU-b"))], "too few"),
        ([piece(WHOLE, PART, device("MIG-gone", "mig", "GPU-b"))], "present devices"),
        ([piece(device("GPU-a", driver="580.82.7"), PART)], "present driver"),
    ],
)
def test_only_the_newest_whole_pool_counts_and_it_must_match_the_machine(found, cause):
    finding = slices.judge(slices.offered(found), PRESENT)
    assert finding.status == ("fail" if cause else "ok")
    assert cause in finding.cause
