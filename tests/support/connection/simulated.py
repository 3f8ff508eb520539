"""A host with no machine behind it: it answers the collection's node-side modules from a JSON file."""

import ast
import fcntl
import json
import time
from pathlib import Path

from ansible.errors import AnsibleError
from ansible.plugins.connection import ConnectionBase

DOCUMENTATION = """
name: simulated
short_description: Stands in for a GPU node in tests of the controller's side
description: Runs nothing.
options:
  state:
    description: The host's file. While a file of that name with a suffix such as .switch exists, that step hangs.
    vars: [{name: simulated_state}]
"""


class Connection(ConnectionBase):
    transport = "simulated"
    has_pipelining = True
    always_pipeline_modules = True

    def exec_command(self, cmd, in_data=None, sudoable=True):
        path = Path(self.get_option("state"))
        if not in_data:
            return 0, _boot_id(path) if "boot_id" in cmd else b"", b""
        call = ast.parse(in_data[in_data.rindex(b"_ansiballz_main(") :]).body[0].value
        given = {word.arg: word.value.value for word in call.keywords if isinstance(word.value, ast.Constant)}
        params = json.loads(given["params"])["ANSIBLE_MODULE_ARGS"]
        step = (params.get("operation") or given["ansible_module"].rpartition(".")[2]).replace(".", "_").lstrip("_")
        with path.open("r+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)  # as on a node, one step at a time
            state = json.load(file)
            host = (SickHost if "fault" in state else Host)(state)
            step = "heal" if given["ansible_module"].endswith("_heal_node") else step
            reply = getattr(host, step)(params)
            if not params["_ansible_no_log"]:  # then ssh prints the reply, and the module logs its arguments
                host.state["logged"] = host.state.get("logged", "") + json.dumps([params, reply]) * host.is_open
            file.seek(0)
            file.write(json.dumps(host.state))
            file.truncate()
            file.flush()
            step = params["operation"] if step == "heal" else step
            if step != "node_check" or state["switches"] or state.get("made"):  # and not the look before the drain
                _hang(path.with_suffix(f".{step}"))
        return 0, json.dumps({"changed": False, **reply}).encode(), b""

    def _connect(self):
        return self

    def put_file(self, in_path, out_path):
        raise AnsibleError("a simulated host has no files")

    fetch_file = put_file

    def close(self):
        pass


def _boot_id(path):
    _hang(path.with_suffix(".boot"))
    return json.loads(path.read_text())["identity"]["boot_id"].encode()


def _hang(marker):
    deadline = time.monotonic() + 600
    if marker.exists():
        marker.write_text("reached")
    while marker.exists() and time.monotonic() < deadline:
        time.sleep(0.1)


class Host:
    """`state` has identity, driver, staged, phase, and how often the driver was switched."""

    def __init__(self, state):
        self.state = state
        self.is_open = "toolkit_config" in state

    def gpu_access(self, _):
        plugin = {"strategy": "envvar", "follows_node": True}
        survey = {"plugin": plugin, "has_gpu_pods": True, "is_staged": False, "has_dra": False, "parts": {}}
        return {"survey": survey}

    def toolkit_observe(self, _):
        record = {"path": "/var/lib/gpunode/runtime/access.json", "text": None}
        seen = {"text": self.state["toolkit_config"], "record": record, "version": None, "strategy_text": None}
        return {"reply": json.dumps(seen)}

    def ping(self, _):
        return {"ping": "pong"}

    def node_info(self, _):
        node = {
            "identity": self.state["identity"],
            "driver": {"version": self.state["driver"], "flavour": "open"},
            "gpus": [{}, {}],
            "is_gpu_node": True,
            "joined": True,
            "runtime": "containerd",
            "record": {},
            "mig_profiles": [],
            "gpu_access": {"trusts_variable": False, "trusts_annotations": False, "strategy": "cdi-cri"},
        }
        if self.is_open:
            node["gpu_access"] = {"trusts_variable": True, "trusts_annotations": True, "strategy": ""}
        return {"node": node}

    def node_check(self, params):
        findings = [{"id": "plugin.registered", "status": "ok", "evidence": "simulated"}]
        seen = {"runtime_handler": "", "offered": {"nvidia.com/gpu": 2}, "versions": {"driver": self.state["driver"]}}
        return {**self.node_info(params), **seen, "findings": findings}

    def plan(self, params):
        survey = {**self.node_info(params), "phase": self.state["phase"]}
        ends = self.state["staged"] if self.state["phase"] else self._ends(params)
        if ends["from"] != ends["to"]:
            outage = "none" if self.state["driver"] == ends["to"] else "reload"
            survey |= {"changes": {"driver": ends}, "outage": outage, "reason": "driver"}
        return {"survey": survey}

    def stage(self, params):
        self.state["drafted"] = params["request"].get("gpu_access")
        if not self.state["phase"]:
            self.state["staged"] = self._ends(params)
        return self.plan(params)

    def switch(self, params):
        if self.state["driver"] != self.state["staged"]["to"]:
            if params["outage"] != "reload":
                return {"progress": {"needs": "reload", "why": "the driver changes"}}
            self.state |= {"driver": self.state["staged"]["to"], "phase": "switching"}
            self.state["switches"] += 1
        return {"progress": {}}

    def finish(self, params):
        if params["ending"] != "open":
            self.state["phase"] = ""
        return {}

    def _ends(self, params):
        return {"from": self.state["driver"], "to": params["request"]["driver"]["version"]}


class SickHost(Host):
    """Its `state` is also that of tests.support.ailing, which PYTHONPATH has to lead to."""

    def __init__(self, state):
        from tests.support.ailing import Ailing

        super().__init__(state)
        self._ailing = Ailing(state)

    def node_check(self, params):
        self.state.setdefault("gpu_counts", []).append(params.get("gpu_count"))
        return {**super().node_check(params), "findings": self._ailing.findings()}

    def heal(self, params):
        return self._ailing.perform(**params)
