"""Which GPUs the claims of a pod stand for."""

import json

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._kubelet import allocations, claims

WHOLE = {"gpu": {"info": {"uuid": "GPU-a"}, "device": {"DeviceName": "gpu-3"}}, "mig": None}
SLICE = {"gpu": None, "mig": {"concrete": {"migUUID": "MIG-b"}, "device": {"DeviceName": "gpu-0-mig-1g10gb-19-0"}}}
CHECKPOINT = {"v2": {"preparedClaims": {"1": {"preparedDevices": [{"devices": [WHOLE, SLICE]}]}, "2": {}}}}


def field(number, *parts):
    content = b"".join(parts)
    return bytes([number << 3 | 2, len(content)]) + content


def named(driver, device):
    return field(2, driver) + field(4, device)


@pytest.mark.parametrize(
    ("resource", "checkpoint", "devices"),
    [
        (named(b"gpu.nvidia.com", b"gpu-3"), CHECKPOINT, {"GPU-a"}),
        (named(b"gpu.nvidia.com", b"gpu-0-mig-1g10gb-19-0"), CHECKPOINT, {"MIG-b"}),
        (named(b"gpu.nvidia.com", b"gpu-1"), CHECKPOINT, {claims.UNKNOWN}),
        (named(b"gpu.nvidia.com", b"gpu-3"), ["a later form"], {claims.UNKNOWN}),
        (field(1, field(1, b"k8s.gpu.nvidia.com/device=gpu-3")), CHECKPOINT, {claims.UNKNOWN}),
        (named(b"compute-domain.nvidia.com", b"channel-0"), CHECKPOINT, set()),
        (named(b"gpu.example.com", b"gpu-3"), CHECKPOINT, set()),
    ],
)
def test_a_claim_gives_the_uuid_of_its_device(resource, checkpoint, devices, monkeypatch, tmp_path):
    (tmp_path / claims.CHECKPOINT).parent.mkdir(parents=True)
    (tmp_path / claims.CHECKPOINT).write_text(json.dumps(checkpoint))
    container = field(3, field(1, b"main"), field(5, field(4, resource)))
    monkeypatch.setattr(allocations.grpc, "call", lambda *_, **__: field(1, field(1, b"a"), field(2, b"ml"), container))
    monkeypatch.setattr(allocations.access, "CHECKPOINT", tmp_path / "none")
    assert allocations.read(tmp_path) == {("ml/a", "main", device) for device in devices}
