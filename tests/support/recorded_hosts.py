"""Run the roles under a real ansible-playbook, on hosts whose modules give set replies."""

import json
import sys

from tests.support.ansible_runs import ROOT, playbook

_PLUGINS = {"ANSIBLE_CONNECTION_PLUGINS": str(ROOT / "tests/support/connection")}
NO_REBOOT = {"reboot_required": False, "reboot_reason": "", "next_boot_problem": ""}
REBOOT = {**NO_REBOOT, "reboot_required": True, "reboot_reason": "nouveau keeps the GPUs"}


class RecordedHosts:
    def __init__(self, directory):
        self._directory, self._hosts = directory, {}

    def add(self, name, *, joined=False, boots=True, replies=None, **variables):
        """A GPU node that has nothing to change, but for what `replies` says."""
        node = {"is_gpu_node": True, "gpus": [{}], "gpu_shortfall": "", "needs_fabric_manager": False, "record": {}}
        driver = {
            "version": "580.95.05",
            "flavour": "open",
            "source": "nvidia",
            "build": "dkms",
            "reason": "It is there.",
        }
        usual = {
            "node_info": {"node": {**node, "joined": joined}},
            "driver": driver,
            "modules": NO_REBOOT,
            # What Ansible's reboot asks first.
            "setup": {"ansible_facts": {f"ansible_distribution{fact}": "x" for fact in ("", "_version")}},
            "find": {"files": [{"path": "/sbin/shutdown"}]},
        }
        usual["setup"]["ansible_facts"]["ansible_os_family"] = "x"
        home = self._directory / name
        home.mkdir()
        (home / "replies.json").write_text(json.dumps(usual | (replies or {})))
        (home / "calls.jsonl").touch()
        connection = {"ansible_connection": "recorded", "ansible_become": False}
        own = {"recorded_directory": str(home), "recorded_boots": boots, "ansible_python_interpreter": sys.executable}
        self._hosts[name] = {**connection, **own, **variables}

    def run(self, name, *arguments, **variables):
        inventory = self._directory / "inventory.json"
        inventory.write_text(json.dumps({"all": {"hosts": self._hosts}}))
        return playbook(name, inventory, *arguments, env=_PLUGINS, **variables)

    def run_role(self, role):
        site = self._directory / "site.json"
        site.write_text(json.dumps([{"hosts": "all", "gather_facts": False, "roles": [f"gpunode.stack.{role}"]}]))
        return self.run(site)

    def calls(self, host, name):
        lines = (self._directory / host / "calls.jsonl").read_text().splitlines()
        return [call for call in map(json.loads, lines) if call["name"] == name]

    def that_ran(self, name):
        return [host for host in self._hosts if self.calls(host, name)]
