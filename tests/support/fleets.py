"""Made-up fleets for the report: the facts that a run would have left on each host."""

import random
import uuid

from ansible_collections.gpunode.stack.plugins.plugin_utils._report import hosts
from ansible_collections.gpunode.stack.plugins.plugin_utils._report.fleet import Fleet

# Something for a browser, an XML parser, Jinja and a terminal each.
MARKUP = (
    "<script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\"></td>]]> &amp; "
    "{{ 6 * 7 }} {% raw %} \x1b[2J \x9b31m \x00 \u202e end"
)
SPELT_OUT = MARKUP.encode("unicode_escape").decode()
VERSIONS = {
    "driver": "580.95.05 (open)",
    "toolkit": "1.18.0",
    "kernel": "6.8.0-86-generic",
    "runtime": "containerd 2.1.4",
    "os": "Ubuntu 24.04.3 LTS",
}


def finding(check, status="ok", evidence="as expected", cause="", fix="", kind=""):
    return {"id": check, "status": status, "evidence": evidence, "cause": cause, "fix": fix, "kind": kind}


MISMATCH = finding(
    "driver.versions",
    "fail",
    "the loaded module is 570.172.08, libnvidia-ml.so.1 is 580.95.05",
    "library and module versions differ",
    "Run gpunode.stack.upgrade, which drains the node and reloads the driver.",
)
NO_PLUGIN = finding(
    "plugin.registered",
    "fail",
    "after 120 s the kubelet has no healthy NVIDIA device, for 8 GPUs",
    "the device plugin is not registered",
    "Run gpunode.stack.bootstrap with cluster credentials, and read the log of the plugin's pod.",
)
NO_PERSISTENCE = finding(
    "driver.persistence",
    "warn",
    "the unit is inactive",
    "nvidia-persistenced is not running",
    "Run gpunode.stack.bootstrap.",
)


def checked(*findings, **versions):
    facts = {
        "gpunode_node": {"is_gpu_node": True, "gpus": [{}] * 8},
        "k8s_gpu_stack_findings": [finding("gpu.present"), *findings],
        "k8s_gpu_stack_versions": {**VERSIONS, **versions},
    }
    return {**facts, **failed("not fit")} if any(found["status"] == "fail" for found in findings) else facts


def failed(message):
    return {"__gpunode_stopped": {"msg": message}}


def unreachable(name, error="Connection timed out"):
    message = f"Failed to connect to the host via ssh: ssh: connect to host {name} port 22: {error}"
    return {"__gpunode_stopped": {"msg": message, "unreachable": True}}


def without_gpu():
    return {"gpunode_node": {"is_gpu_node": False, "gpus": []}}


def fleet(facts, playbook="validate", **settings):
    everyone = [hosts.read(name, facts[name], playbook=playbook, in_play=True, finished=True) for name in facts]
    return Fleet(playbook, everyone, everyone, "2026-01-15T09:30:00Z", **settings)


def thousand():
    """1,000 hosts, of which 17 are unfit, 2 failed, 8 unreachable and 14 have a warning."""
    names = [f"gpu{number:04}" for number in range(1, 1001)]
    old = {"driver": "570.172.08 (open)", "toolkit": "1.17.8", "kernel": "6.8.0-79-generic"}
    facts = {name: checked(**old if number >= 840 else {}) for number, name in enumerate(names)}
    facts |= {name: unreachable(name) for name in names[416:424]}
    others = iter(random.Random(1).sample(names[:416] + names[424:], 33))
    for count, fault in (
        (12, checked(MISMATCH, driver=old["driver"])),
        (5, checked(NO_PLUGIN)),
        (2, failed("Missing sudo password")),
        (14, checked(NO_PERSISTENCE)),
    ):
        facts |= {next(others): fault for _ in range(count)}
    return facts


def realistic(size, *, all_unfit=False):
    """Each node has 30 findings and 8 GPUs of its own. The faults of `thousand` repeat."""
    passed = [finding(f"gpu.check{number}", evidence="as expected on each of the 8 GPUs") for number in range(29)]
    pattern, chance, facts = list(thousand().values()), random.Random(1), {}
    for number in range(size):
        name = f"gpu{number + 1:05}.dc1.example.com"
        host = checked(MISMATCH) if all_unfit else pattern[number % len(pattern)]
        if "k8s_gpu_stack_findings" in host:
            healthy = {"model": "NVIDIA H100 80GB HBM3", "health": "healthy", "findings": [], "pods": []}
            gpus = [
                {"address": f"0000:{bus:02x}:00.0", "uuid": f"GPU-{uuid.UUID(int=chance.getrandbits(128))}", **healthy}
                for bus in range(0x18, 0x98, 0x10)
            ]
            findings = passed + host["k8s_gpu_stack_findings"]
            host = {**host, "k8s_gpu_stack_findings": findings, "k8s_gpu_stack_gpus": gpus}
        facts[name] = host
    return facts
