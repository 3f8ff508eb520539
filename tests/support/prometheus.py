"""A real Prometheus on loopback, and its promtool."""

import contextlib
import json
import socket
import subprocess
import time
import urllib.parse
import urllib.request

import yaml

from tests.lab import downloads
from tests.lab.daemon import Daemon
from tests.support.ansible_runs import ROOT

EXAMPLES = ROOT / "examples/monitoring"
# Of the fields that NVIDIA's dashboard 12239 plots, those that need no profiling.
PLOTTED = ("GPU_TEMP", "POWER_USAGE", "SM_CLOCK", "GPU_UTIL", "FB_USED")
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def get(port, path):
    with _DIRECT.open(f"http://127.0.0.1:{port}{path}", timeout=60) as reply:
        return reply.read().decode()


def promtool(*arguments, stdin=None):
    argv = [downloads.prometheus() / "promtool", *arguments]
    return subprocess.run(argv, input=stdin, text=True, capture_output=True, timeout=300, check=False)


class Prometheus:
    def __init__(self, directory):
        self.daemon, self.port = Daemon(directory, "prometheus"), free_port()
        self._moment = 0.0

    def query(self, expression):
        """Each series as its labels and its value, as of the last awaited answer: a later scrape may time out."""
        asked = urllib.parse.urlencode({"query": expression, "time": self._moment})
        reply = json.loads(get(self.port, f"/api/v1/query?{asked}"))
        return [(each["metric"], float(each["value"][1])) for each in reply["data"]["result"]]

    def await_answer(self, expression):
        found = []

        def has_answer():
            self._moment = time.time() - 3  # each scrape until then has ended
            with contextlib.suppress(OSError):  # it is starting
                found[:] = self.query(expression)
            return found

        self.daemon.wait_for(f"an answer to {expression}", has_answer, timeout=120)
        return found


@contextlib.contextmanager
def scraping(directory, port):
    """With the example's job, and a fixed Node in place of its discovery, which Debian 12's build lacks."""
    (job,) = yaml.safe_load((EXAMPLES / "scrape.yml").read_text().replace(":19400", f":{port}"))["scrape_configs"]
    server = Prometheus(directory)
    del job["kubernetes_sd_configs"]
    job |= {"scrape_interval": "2s", "static_configs": [{"targets": [f"127.0.0.1:{server.port}"]}]}
    (directory / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    options = ("--config.file=prometheus.yml", "--storage.tsdb.path=data")
    server.daemon.start(
        downloads.prometheus() / "prometheus", *options, f"--web.listen-address=127.0.0.1:{server.port}"
    )
    try:
        yield server
    finally:
        server.daemon.kill()
