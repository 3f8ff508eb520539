"""What the benchmarks against a control plane share."""

import contextlib
import json
import os
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.lab.cache import artefact
from tests.lab.host import run
from tests.support.ansible_runs import ROOT
from tests.support.control_plane import control_plane

_ANSIBLE = "ansible==12.3.0 --hash=sha256:cd156f82fa87f7a899212b0efa9f7ca3a24d609212de9f78428a572eb01e5414"


@contextlib.contextmanager
def running():
    with tempfile.TemporaryDirectory(prefix="gpunode-bench-") as name, control_plane(Path(name)) as plane:
        yield plane


def kubernetes_core():
    """A collections path with kubernetes.core, as PyPI's `ansible` ships it."""

    def build(out):
        (out / "requirements.txt").write_text(_ANSIBLE)
        options = ("--no-deps", "--require-hashes", "--no-cache", f"--python={sys.executable}", f"--target={out}/all")
        uv = shutil.which("uv") or ROOT / ".tools/bin/uv"
        run(uv, "pip", "install", *options, "--requirement", out / "requirements.txt", timeout=900)
        (out / "ansible_collections").mkdir()
        (out / "all/ansible_collections/kubernetes").rename(out / "ansible_collections/kubernetes")
        shutil.rmtree(out / "all")

    return artefact("kubernetes-core", [_ANSIBLE], build)


def for_each(action, items, threads=8):
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(action, items))


def seconds_for(action):
    began = time.monotonic()
    action()
    return time.monotonic() - began


def inventory(directory, names):
    hosts = {"hosts": dict.fromkeys(names), "vars": {"ansible_connection": "local"}}
    (directory / "hosts.json").write_text(json.dumps({"all": hosts}))
    return directory / "hosts.json"


def print_table(title, *rows):
    print(f"\n{title}\n")
    for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]):
        print(f"| {' | '.join(map(str, row))} |")
    loads = ", ".join(f"{load:.1f}" for load in os.getloadavg()[:2])
    print(f"\n{os.cpu_count()} cores; load over the last 1 and 5 minutes: {loads}")
