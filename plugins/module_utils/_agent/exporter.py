"""Keep the GPUs' metrics in their file and on a port. A sample that is overdue takes the last one's values away."""

from __future__ import annotations

import contextlib
import signal
import socket
import sys
import threading
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

from .._base.errors import GpuNodeError
from .._base.files import read_text, stamps, write_atomically
from .._host import kernel_log
from . import sampling, settings
from .sampling import Status
from .settings import Settings

INTERVAL = 25  # so that a slow sample still comes within 30 s of the last
PATIENCE = 20
_TICK = 3
_CLIENTS = 8  # at once. Others wait in the kernel's queue, so that no crowd costs the node anything.


def run(wanted: Settings) -> None:
    """Ends when its program or its settings are replaced, and systemd then starts it anew."""
    if not wanted.gpu_metrics_file:  # its unit is about to go
        return
    sources = (Path(sys.argv[0]), settings.PATH)
    started_with, log = stamps(sources), kernel_log.Follower()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with contextlib.closing(Exporter(wanted)) as exporter:
        due = 0.0
        while stamps(sources) == started_with:
            exporter.sampler.hear(log.read())
            if time.monotonic() >= due:
                due = time.monotonic() + INTERVAL
                exporter.step()
            time.sleep(min(max(due - time.monotonic(), 1), _TICK))


class Exporter:
    def __init__(self, wanted: Settings) -> None:
        self._settings, self.sampler = wanted, sampling.Sampler(uses_dcgm=wanted.dcgm)
        self._text = ""
        self._listener: socket.socket | None = None
        self._complaints: set[str] = set()
        wanted.drop_gpu_metrics()  # of a run that was killed

    def step(self) -> None:
        self._listen()
        overdue = threading.Timer(PATIENCE, self._publish, [sampling.without_values(Status.FAILING)])
        overdue.start()
        try:
            text = self.sampler.sample()
        finally:
            overdue.cancel()
            overdue.join()
        self._publish(text)

    def close(self) -> None:
        self._settings.drop_gpu_metrics()
        if self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)
            self._listener.close()

    def page(self) -> str:
        """With the watch's metrics, so that one scrape has all."""
        with contextlib.suppress(GpuNodeError, OSError):
            return self._text + read_text(Path(self._settings.metrics_file))
        return self._text

    def _publish(self, text: str) -> None:
        path, is_news, self._text = self._settings.gpu_metrics_file, text != self._text, text
        try:
            if path and (is_news or not path.exists()):
                write_atomically(path, text.encode())
        except (GpuNodeError, OSError) as error:
            self._settings.drop_gpu_metrics()
            self._complain(f"{path} was not written: {getattr(error, 'strerror', error)}")

    def _listen(self) -> None:
        address = self._settings.metrics_address
        if self._listener or not address:
            return
        host, port = address
        is_dual = not host and socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if is_dual or ":" in host else socket.AF_INET
        try:
            self._listener = socket.create_server((host, port), family=family, dualstack_ipv6=is_dual)
        except OSError as error:
            self._complain(f"The metrics are not on {self._settings.metrics_listen} until this passes: {error}")
            return
        for _ in range(_CLIENTS):
            threading.Thread(target=self._serve, args=[self._listener], daemon=True).start()

    def _serve(self, listener: socket.socket) -> None:
        while listener.fileno() >= 0:
            with contextlib.suppress(OSError):
                connection, peer = listener.accept()
                with connection:
                    _Scrape(connection, peer, self)  # type: ignore[arg-type]

    def _complain(self, text: str) -> None:
        if text not in self._complaints:
            print(text, flush=True)
        self._complaints.add(text)


class _Scrape(BaseHTTPRequestHandler):
    server: Any
    timeout = 5

    def do_GET(self) -> None:
        if self.path.partition("?")[0] != "/metrics":
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        page = self.server.page().encode()
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.send_header("Content-Length", str(len(page)))
        self.end_headers()
        self.wfile.write(page)

    def log_message(self, *_: object) -> None:
        """A line for each scrape would fill the journal."""
