"""A node with a fault and no machine. Healing's own operations run on it, with its files and its Node."""

import json
import time
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.module_utils._base.findings import Finding
from ansible_collections.gpunode.stack.plugins.module_utils._gpu.smi_report import Gpu
from ansible_collections.gpunode.stack.plugins.module_utils._kubelet import kubeconfig
from ansible_collections.gpunode.stack.plugins.module_utils._kubelet.api import Api
from ansible_collections.gpunode.stack.plugins.module_utils._kubelet.own_node import OwnNode
from ansible_collections.gpunode.stack.plugins.module_utils._stack.healing import history, operations, replacement
from ansible_collections.gpunode.stack.plugins.modules._heal_node import ARGUMENTS

SICK_GPU = Gpu("0000:3b:00.0", "NVIDIA H100 80GB HBM3", "GPU-sick")
OTHER_GPU = "0000:5e:00.0"
FAULTS = {
    "xid": Finding(
        "fail", "Xid 119", "a GPU had a fatal Xid", "Reset it.", "driver.xid", "", [SICK_GPU.address], "reset"
    ),
    "worn": Finding(
        "fail", "no rows", "a GPU is worn out", "Return it.", "gpu.memory", "", [SICK_GPU.address], "replace"
    ),
    "probe": Finding(
        "fail", "wrong sum", "a GPU miscounts", "Reset it.", "cluster.probe", "", [SICK_GPU.uuid], "reset"
    ),
    "other": Finding("fail", "pending", "a remap is pending", "Reset it.", "gpu.memory", "", [OTHER_GPU], "reset"),
    "withdrawn": Finding("fail", "1 of 2", "the plugin offers too few GPUs", "Read its log.", "plugin.registered"),
    "slices": Finding("fail", "570", "an earlier driver", "Restart it.", "cluster.allocatable", "stale_offer"),
    "fabric": Finding("fail", "Failure", "no fabric", "Reboot.", "driver.fabric", "", [SICK_GPU.address], "reboot"),
    "manager": Finding("fail", "inactive", "no fabric manager", "Start it.", "driver.fabric", remedy="repair"),
    "module": Finding("fail", "no nvidia_uvm", "a module is not loaded", "Load it.", "driver.loaded"),
    "driver": Finding("fail", "exit 9", "the driver does not answer", "Reboot.", "driver.responds", remedy="reboot"),
}


class Ailing:
    """`state` has the `fault`, what it is `cured_by`, a fault that it `hides`, and the remedies that were `made`."""

    def __init__(self, state):
        self.state = state
        self._directory = Path(state["directory"])

    @classmethod
    def new(cls, name, directory, admins_kubeconfig):
        directory.mkdir(exist_ok=True)
        identity = {"hostname": name, "boot_id": f"{name}-boot", "system_uuid": ""}
        where = {"name": name, "directory": str(directory), "kubeconfig": str(admins_kubeconfig)}
        return cls({**where, "identity": identity, "fault": "", "cured_by": "", "made": [], "holders": []})

    def sicken(self, fault="xid", cured_by="reset", **more):
        self.state |= {"fault": fault, "cured_by": cured_by, **more}
        self._publish()

    @property
    def tries(self):
        path = self._directory / "tries.json"
        return (
            [(each["remedy"], each["result"]) for each in json.loads(path.read_text())["tries"]]
            if path.exists()
            else []
        )

    @property
    def is_locked(self):
        return (self._directory / "maintenance.json").exists()

    def findings(self):
        self._publish()
        found = [FAULTS[name] for name in self.state["fault"].split()]
        plugin = [] if FAULTS["withdrawn"] in found else [Finding("ok", "simulated", id="plugin.registered")]
        return [asdict(each) for each in (*found, *plugin)]

    def repair(self):
        self._make("repair")

    def perform(self, **given):
        params = {name: option.get("default") for name, option in ARGUMENTS.items()} | given
        booted = SimpleNamespace(boot_id=self.state["identity"]["boot_id"])
        repairs = [SimpleNamespace(summary="load nvidia_uvm")] if self.state["fault"] == "module" else []
        with ExitStack() as stack:
            for owner, name, value in (
                (history, "PATH", self._directory / "tries.json"),
                (replacement, "EVIDENCE", self._directory / "evidence.tar.gz"),
                (replacement, "commands", mock.Mock()),
                (replacement, "smi", mock.Mock(ask=lambda *_: "1650000000001\n")),
                (operations.maintenance, "PATH", self._directory / "maintenance.json"),
                (operations.maintenance, "JOURNAL", self._directory / "journal.json"),
                (operations.guard, "PATH", self._directory / "lock"),
                (operations.kubelet, "observe", lambda: SimpleNamespace(joined=True)),
                (operations.kubelet, "identity", lambda _: self.state["identity"]),
                (operations.system, "identity", lambda: booted),
                (operations, "time", mock.Mock(time=time.time, clock_gettime=lambda _: self.state.get("uptime", 9000))),
                (operations.systemd, "reboot_soon", self._reboot),
                (operations.repair, "due", lambda _: repairs),
                (
                    operations.holders,
                    "among",
                    lambda *_: [operations.holders.Holder(each) for each in self.state["holders"]],
                ),
                (operations, "signal", mock.Mock()),
                (operations, "state", mock.Mock(loaded=lambda: None)),
                (operations, "bootloader", mock.Mock(upcoming=list)),
                (
                    operations,
                    "next_boot",
                    mock.Mock(observe=list, first_problem=lambda *_: self.state.get("unbootable")),
                ),
                (operations, "settling", mock.Mock()),
                (operations.reset, "run", self._reset),
                (operations.reset, "up", lambda _: None),
                (operations.reset, "listed", lambda: [SICK_GPU]),
                (operations.reset, "users", lambda *_: []),
                (OwnNode, "connect", self._own_node),
            ):
                stack.enter_context(mock.patch.object(owner, name, value))
            return operations.perform(params)

    def _make(self, remedy):
        self.state["made"].append(remedy)
        if self.state["cured_by"] == remedy:
            self.state["fault"] = self.state.pop("hides", "")

    def _reset(self, *_):
        assert self.tries[-1] == ("reset", ""), "the try was not stored before it was made"
        if self.state.get("refuses_resets"):
            raise GpuNodeError("`nvidia-smi --gpu-reset` exits with 3: Not Supported.")
        self._make("reset")
        if self.state.get("fails_to_come_up"):
            raise GpuNodeError("nvidia-dcgm.service did not start.")

    def _reboot(self, _):
        assert self.tries[-1] == ("reboot", ""), "the try was not stored before it was made"
        self._make("reboot")
        self.state["identity"]["boot_id"] += "+"
        status = {"status": {"nodeInfo": {"bootID": self.state["identity"]["boot_id"]}}}
        self._api().call("PATCH", f"/api/v1/nodes/{self.state['name']}/status", status, "application/merge-patch+json")

    def _publish(self):
        self._own_node().patch_condition({"type": "GPUHealthy", "status": str(not self.state["fault"])})

    def _api(self):
        return Api(kubeconfig.read(Path(self.state["kubeconfig"])))

    def _own_node(self):
        return OwnNode(self._api(), self.state["name"])
