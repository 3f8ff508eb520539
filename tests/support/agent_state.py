"""The agent, in this process, on a machine that is only a scratch directory."""

from ansible_collections.gpunode.stack.plugins.module_utils._agent import (
    facts,
    health,
    holds,
    publisher,
    reports,
    settings,
    standing,
    survival,
)
from ansible_collections.gpunode.stack.plugins.module_utils._components.labels import wish
from ansible_collections.gpunode.stack.plugins.module_utils._gpu import counters, mig_declaration
from ansible_collections.gpunode.stack.plugins.module_utils._host import commands, kernel_log, locks, system
from ansible_collections.gpunode.stack.plugins.module_utils._kubelet import kubelet, pod_resources
from ansible_collections.gpunode.stack.plugins.module_utils._stack import guard, maintenance


def in_scratch(tmp_path, monkeypatch):
    """Returns the commands that it would have run."""
    state = {
        reports: ("DIRECTORY", "GATE", "WATCH"),
        health: ("PATH",),
        holds: ("SOCKETS", "KUBELET_BLOCKED"),
        kernel_log: ("KEPT",),
        locks: ("UNFIT", "SAMPLING"),
        guard: ("PATH",),
        facts: ("PATH",),
        wish: ("PATH", "SEEN"),
        standing: ("PATH",),
        settings: ("PATH",),
        survival: ("DUE", "HOLDING"),
        publisher: ("_CORDONED",),
        counters: ("DIRECTORY",),
        mig_declaration: ("PATH",),
    }
    (tmp_path / "run").mkdir()
    for module, names in state.items():
        for name in names:
            monkeypatch.setattr(module, name, tmp_path / getattr(module, name).relative_to("/"))
    asked = []

    def run(argv, **_):
        asked.append(" ".join(argv))
        return commands.Result(tuple(argv), 0, "", "")

    monkeypatch.setattr(commands, "run", run)
    monkeypatch.setattr(maintenance, "holder", lambda: None)
    return asked


def join(plane, name, directory, monkeypatch):
    """Makes it this Node's machine, with a kubelet's certificate. Returns the GPUs on offer, for a test to change."""
    plane.add_node(name, boot_id=system.identity().boot_id, system_uuid=system.identity().system_uuid)
    path, offered = directory / "kubelet.conf", {"nvidia.com/gpu": ["GPU-0", "GPU-1"]}
    server = f"https://127.0.0.1:{plane.cluster.port}"
    path.write_text(plane.cluster.credentials(f"system:node:{name}", "system:nodes", server))
    monkeypatch.setattr(kubelet, "kubeconfig", lambda: path)
    monkeypatch.setattr(pod_resources, "allocatable_devices", lambda *_, **__: offered)
    return offered
