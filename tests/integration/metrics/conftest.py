import os
import socket
from pathlib import Path
from types import SimpleNamespace

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._agent import exporter, sampling
from ansible_collections.gpunode.stack.plugins.module_utils._agent.settings import Settings
from ansible_collections.gpunode.stack.plugins.module_utils._gpu import state
from ansible_collections.gpunode.stack.plugins.module_utils._host import commands
from ansible_collections.gpunode.stack.plugins.module_utils._kubelet import kubelet, pod_resources
from ansible_collections.gpunode.stack.plugins.module_utils._stack import maintenance
from tests.lab import packages
from tests.support import agent_state
from tests.support.gpus import H100, VERSION, Gpus
from tests.support.grpc_server import serve  # noqa: F401
from tests.support.prometheus import free_port


@pytest.fixture(scope="session")
def built_gpus(tmp_path_factory):
    return Gpus(tmp_path_factory.mktemp("gpus"))


@pytest.fixture
def node(built_gpus, serve, tmp_path, monkeypatch):  # noqa: F811
    """Two H100s, and a kubelet's socket that lists `pods`. `start` gives it an exporter."""
    real_run, real_holder, started = commands.run, maintenance.holder, []
    agent_state.in_scratch(tmp_path, monkeypatch)
    built_gpus.install(H100, H100)

    def start(**options):
        chosen = {"metrics_file": str(tmp_path / "metrics/gpunode.prom"), "metrics_listen": f"127.0.0.1:{made.port}"}
        made.settings = Settings(**chosen | options)
        started.append(exporter.Exporter(made.settings))
        return started[-1]

    made = SimpleNamespace(gpus=built_gpus, pods=[], port=free_port(), start=start, root=tmp_path / "kubelet")
    made.file = tmp_path / "metrics/gpunode-gpus.prom"
    (made.root / pod_resources.SOCKET).parent.mkdir(parents=True)
    (made.root / pod_resources.SOCKET).symlink_to(serve("/v1.PodResourcesLister/List", lambda *_: b"".join(made.pods)))
    monkeypatch.setenv("PATH", f"{built_gpus.root}/bin:{packages.DCGM}:{os.environ['PATH']}")
    monkeypatch.setattr(commands, "run", real_run)
    monkeypatch.setattr(maintenance, "holder", real_holder)
    for name in ("PATH", "JOURNAL"):
        monkeypatch.setattr(maintenance, name, tmp_path / name)
    monkeypatch.setattr(state, "loaded", lambda: state.Module(VERSION, "open"))
    monkeypatch.setattr(sampling, "CONTROL_DEVICE", Path(built_gpus.root, "dev/nvidiactl"))
    monkeypatch.setattr(sampling.processes, "running", list)
    monkeypatch.setattr(kubelet, "observe", lambda: kubelet.Kubelet(True, True, "gpu1", root_dir=str(made.root)))
    yield made
    for each in started:
        each.close()


@pytest.fixture
def taken_port():
    with socket.create_server(("127.0.0.1", 0)) as other:
        yield other
