"""An independent witness: how many Nodes were down at once, by the API server's own order of events."""

import threading

from tests.support.control_plane import eventually
from tests.support.kubelets import follow


def is_down(node):
    ready = any(entry["type"] == "Ready" and entry["status"] == "True" for entry in node["status"]["conditions"])
    return bool(node["spec"].get("unschedulable")) or not ready


class OutageWatch:
    def __init__(self, plane):
        self._plane = plane
        self._ended = threading.Event()
        self._versions = {}
        self.down = set()
        self.history = []  # the Nodes that were down, after each change

    def __enter__(self):
        arguments = (self._plane.api, "/api/v1/nodes", self._see, self._ended)
        threading.Thread(target=follow, args=arguments, daemon=True).start()
        self._catch_up()
        return self

    def __exit__(self, *_):
        self._catch_up()
        self._ended.set()

    @property
    def most(self):
        return max(map(len, self.history), default=0)

    def outages(self, name):
        return sum(name in now - before for before, now in zip([set(), *self.history], self.history, strict=False))

    def _catch_up(self):
        for node in self._plane.api.list("/api/v1/nodes"):
            name, version = node["metadata"]["name"], int(node["metadata"]["resourceVersion"])
            eventually(lambda name=name, version=version: self._versions.get(name, 0) >= version, "the watch")

    def _see(self, node, is_gone):
        name = node["metadata"]["name"]
        down = self.down | {name} if is_down(node) and not is_gone else self.down - {name}
        if down != self.down:
            self.down = down
            self.history.append(down)
        self._versions[name] = int(node["metadata"]["resourceVersion"])
