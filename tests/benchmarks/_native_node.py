"""Runs inside the namespaces of _native.py, and prints what the watch's processes cost."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

PROGRAM, PROCESSES, REST = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
ROUNDS, SAMPLING = 5, 100  # the latter holds four samples
# The one thing that no mount can give it is a /proc/modules.
WITH_MODULES = """import runpy, sys
sys.path.insert(0, sys.argv.pop(1))
from gpunode._gpu import state
state.loaded_modules = lambda: frozenset(["nvidia", "nvidia_uvm"])
runpy.run_path(sys.path[0], run_name="__main__")
"""


def command(name):
    return [sys.executable, "-I", *([] if name == "publish" else ["-c", WITH_MODULES]), PROGRAM, name]


def cpu_seconds(name):
    before = sum(os.times()[2:4])
    subprocess.run(command(name), check=True, stdout=sys.stderr, timeout=60)
    return sum(os.times()[2:4]) - before


def cpu_time(pid):
    """With that of the children that have ended."""
    children = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[13:15]
    clock = ~pid << 3 | 2  # as clock_getcpuclockid() makes it
    return time.clock_gettime(clock) + sum(map(int, children)) / os.sysconf("SC_CLK_TCK")


def at_rest(name, seconds):
    with subprocess.Popen(command(name), stdout=sys.stderr) as service:
        directory = Path(f"/proc/{service.pid}")
        time.sleep(5)
        before = cpu_time(service.pid)
        time.sleep(seconds)
        share = (cpu_time(service.pid) - before) / seconds
        resident = int(re.search(r"VmRSS:\s*(\d+)", (directory / "status").read_text())[1]) / 1024
        service.terminate()
    return share, resident


for _ in range(PROCESSES):  # they end with the namespace
    os.posix_spawnp("sleep", ["sleep", "inf"], {})
rounds = [cpu_seconds("watch") + cpu_seconds("publish") for _ in range(ROUNDS)]
findings = json.loads(Path("/run/gpunode/watch.json").read_text())["findings"]
following, memory = at_rest("contain", REST)
Path("/etc/gpunode").mkdir(exist_ok=True)
Path("/etc/gpunode/agent.json").write_text('{"format": 1, "metrics_listen": ""}')  # the network is the host's
costs = {"following": following, "memory": memory, "sampling": at_rest("export", SAMPLING)}
print(json.dumps({"rounds": rounds, "findings": findings, **costs}))
