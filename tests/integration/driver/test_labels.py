"""The labels of a machine whose nvidia-smi is the stand-in."""

from ansible_collections.gpunode.stack.plugins.module_utils._components.labels import discovery, wish
from ansible_collections.gpunode.stack.plugins.module_utils._gpu import smi
from ansible_collections.gpunode.stack.plugins.module_utils._host import processes


def test_they_cost_a_plain_node_one_call_and_follow_a_mig_layout(gpus, monkeypatch, tmp_path):
    def labels(*names):
        found = discovery.labels(smi.gpus(), wish.LabelWish(wish.Offer("mixed")))
        return [found.get(f"nvidia.com/{name}") for name in names]

    monkeypatch.setattr(processes, "running", list)
    monkeypatch.setattr(wish, "SEEN", tmp_path / "none")
    names = ("gpu.product", "gpu.count", "gpu.memory", "gpu.family", "cuda.runtime-version.full")
    assert labels(*names) == ["NVIDIA-H100-80GB-HBM3", "2", "81559", "hopper", "13.0"]
    assert len(gpus.calls()) == 2, "the checks have made the first already"

    gpus.smi("-i 1 -mig 1")
    gpus.smi("mig -i 1 -cgi 9:4,19:0,19:1 -C")
    assert labels("mig-1g.10gb.count", "mig-3g.40gb.memory", "gpu.replicas") == ["2", "40448", "1"]
