"""The lab's VM as the scenarios see it: playbooks to run on it, and what must not change."""

import json
import re

from tests.lab.node import name_of
from tests.support.ansible_runs import module, playbook

# What a running node writes by itself.
BUSY = (
    "/var/log",
    "/tmp",
    "/var/tmp",
    "/home",
    "/root/.ansible",
    "/var/lib/kubelet",
    "/var/lib/containerd",
    "/var/lib/cni",
    "/var/lib/gpunode/metrics",
)


class Node:
    def __init__(self, lab, index=0):
        self.lab = lab
        self.vm = lab.vms[index]
        self.name = name_of(self.vm)
        self.host = lab.testinfra_host(index)

    def sh(self, command):
        return self.vm.ssh(command).strip()

    def bootstrap(self, *arguments, **variables):
        return playbook("gpunode.stack.bootstrap", self.lab.inventory, *arguments, **variables)

    def validate(self, *arguments, **variables):
        return playbook("gpunode.stack.validate", self.lab.inventory, *arguments, **variables)

    def attempt(self, name, /, *arguments, env=None, **options):
        """Run one module, on this VM alone."""
        env = {"ANSIBLE_PIPELINING": "true", **(env or {})}
        return module(name, self.lab.inventory, "--become", f"--limit={self.vm.name}", *arguments, env=env, **options)

    def write(self, path, text):
        self.vm.ssh(f'mkdir -p "$(dirname {path})" && cat >{path}', stdin=text)

    def containerd_starts(self):
        """In this boot."""
        return self.sh("journalctl --boot --unit=containerd --output=cat").count("starting containerd")

    def refuse_containerd_configs_with(self, word):
        unit = f'[Service]\nExecStartPre=sh -c "! grep -q {word} /etc/containerd/config.toml"\n'
        self.write("/etc/systemd/system/containerd.service.d/picky.conf", unit)
        self.sh("systemctl daemon-reload")

    def boot_id(self):
        return self.host.file("/proc/sys/kernel/random/boot_id").content_string

    def pids(self):
        units = ("containerd", "kubelet")
        pids = [int(self.host.service(unit).systemd_properties["MainPID"]) for unit in units]
        assert all(pids), "containerd or the kubelet is down"
        return dict(zip(units, pids, strict=True))

    def modules(self):
        return set(self.sh("cut -d' ' -f1 /proc/modules").split())

    def files(self):
        """Enough about every file to notice any change to it."""
        skipped = " -o ".join(f"-path {path}" for path in (*BUSY, "/usr/share", "/usr/include", "'/usr/src/linux-*'"))
        return set(self.sh(rf"find / -xdev \( {skipped} \) -prune -o -type f,l -printf '%p %s %m %T@\n'").splitlines())

    def cluster_objects(self):
        """What we may put into the cluster: each object's labels and spec."""
        listed = json.loads(self.lab.kubectl("get", "nodes,daemonsets,runtimeclasses,pods", "-A", "--output=json"))
        return {
            f"{item['kind']}/{item['metadata']['name']}": (item["metadata"].get("labels"), item.get("spec"))
            for item in listed["items"]
        }

    def gpu_labels(self):
        labels = json.loads(self.lab.kubectl("get", "node", self.name, "--output=json"))["metadata"]["labels"]
        return {
            key.removeprefix("nvidia.com/"): value for key, value in labels.items() if key.startswith("nvidia.com/")
        }

    def remove_plugin(self):
        label = "gpunode.stack/device-plugin"
        self.lab.kubectl("label", "node", self.name, f"{label}-")
        self.lab.kubectl("wait", "pods", "-A", f"--selector={label}", "--for=delete", "--timeout=100s")

    def leave_cluster(self):
        self.sh("systemctl disable --now kubelet && rm /etc/kubernetes/kubelet.conf")


def statuses(run):
    """The table that validation printed, as status by check."""
    rows = re.findall(r'(?m)^\s+"(ok|WARN|FAIL|skipped) +(\w+\.\w+) ', run.output)
    assert rows, run.output
    return {check: status for status, check in rows}


def failures(run):
    return [check for check, status in statuses(run).items() if status == "FAIL"]
