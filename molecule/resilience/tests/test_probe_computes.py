"""Faults that only a pod has, under the default probe. They are put into the CDI spec that gives a pod its GPU."""

import json

import pytest

from tests.support.faults import PLUGINS_SPEC, findings, troubles


@pytest.mark.exhaustive
def test_a_pod_that_computes_wrongly_or_lacks_a_library_fails_the_probe(node):
    spec = json.loads(node.sh(f"cat {PLUGINS_SPEC}"))
    mounts = spec["containerEdits"]["mounts"]

    def probed_with(given):
        spec["containerEdits"]["mounts"] = given
        node.write(f"{PLUGINS_SPEC}.new", json.dumps(spec))
        node.sh(f"mv {PLUGINS_SPEC}.new {PLUGINS_SPEC}")
        found = findings(node, probe=True, timeout=60)
        return troubles(found), found["cluster.probe"]["evidence"]

    fault = {"hostPath": "/run/pods-fault", "options": ["ro", "bind"]}
    faulty = [*mounts, *({**fault, "containerPath": f"/etc/lab-cuda-{minor}"} for minor in (0, 1))]
    for setting, given, said in (
        ("flip 7", faulty, "in the pod, 1 of the kernel's 8192 results are wrong"),
        ("cuModuleLoadData 221", faulty, "in the pod, cuModuleLoadData gives 221 (CUDA_ERROR_JIT_COMPILER_NOT_FOUND)"),
        ("", [each for each in mounts if "libcuda" not in each["hostPath"]], "the pod cannot open libcuda.so.1"),
    ):
        node.sh(f"echo {setting} >/run/pods-fault && chmod a+r /run/pods-fault")
        assert probed_with(given) == ({"cluster.probe": "fail"}, said)
    assert probed_with(mounts) == ({}, "a pod sees exactly one GPU, and a CUDA kernel is right there")
