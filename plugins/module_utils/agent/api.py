"""Call the API server as the kubelet, with the standard library alone."""

from __future__ import annotations

import base64
import http.client
import json
import os
import socket
import ssl
import tempfile
from typing import Any
from urllib.parse import unquote, urlsplit

from ..errors import GpuNodeError
from .kubeconfig import Credentials, Kubeconfig

_TIMEOUT = 15
_MEMORY = "/dev/shm"


class RefusedError(GpuNodeError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class _Connection(http.client.HTTPConnection):
    """HTTPSConnection cannot expect another name than the one that it dials, which tls-server-name asks for."""

    tls: ssl.SSLContext
    name: str

    def connect(self) -> None:
        super().connect()
        plain: socket.socket = self.sock
        self.sock = self.tls.wrap_socket(plain, server_hostname=self.name)


class Api:
    def __init__(self, config: Kubeconfig) -> None:
        self._config = config
        self._server = urlsplit(config.server if "//" in config.server else f"https://{config.server}")
        if self._server.scheme != "https" or not self._server.hostname:
            raise GpuNodeError(f"The server in {config.path} is no https address, so no credentials are sent to it.")
        credentials = config.credentials()
        self._headers = {"Authorization": f"Bearer {credentials.token}"} if credentials.token else {}
        self._tls = _context(config, credentials)

    def call(self, method: str, path: str, body: object = None, content_type: str = "application/json") -> Any:
        headers = {**self._headers, "Accept": "application/json", "Content-Type": content_type, "User-Agent": "gpunode"}
        connection = self._connection()
        try:
            data = None if body is None else json.dumps(body).encode()
            connection.request(method, self._server.path.rstrip("/") + path, data, headers)
            response = connection.getresponse()
            text = response.read().decode(errors="replace")
        except (OSError, http.client.HTTPException) as error:
            raise GpuNodeError(f"The API server {self._server.hostname} does not answer: {error}") from None
        except ValueError:  # its text would quote the header
            raise GpuNodeError(f"The token for {self._config.path} is not one line of text.") from None
        finally:
            connection.close()
        try:
            reply = json.loads(text)
        except ValueError:
            reply = None
        if response.status >= 300 or not isinstance(reply, dict):
            reason = reply.get("message") if isinstance(reply, dict) else " ".join(text.split())[:200]
            raise RefusedError(f"{method} {path} was answered with {response.status}: {reason}", response.status)
        return reply

    def _connection(self) -> _Connection:
        host, port, proxy = str(self._server.hostname), self._server.port or 443, urlsplit(self._config.proxy)
        if not proxy.hostname:
            connection = _Connection(host, port, timeout=_TIMEOUT)
        elif proxy.scheme == "http":
            connection = _Connection(proxy.hostname, proxy.port or 80, timeout=_TIMEOUT)
            login = base64.b64encode(unquote(f"{proxy.username}:{proxy.password or ''}").encode()).decode()
            connection.set_tunnel(host, port, {"Proxy-Authorization": f"Basic {login}"} if proxy.username else {})
        else:
            raise GpuNodeError(f"{self._config.path} has a {proxy.scheme} proxy, and only http proxies work here.")
        connection.tls, connection.name = self._tls, self._config.cluster.get("tls-server-name") or host
        return connection


def _context(config: Kubeconfig, credentials: Credentials) -> ssl.SSLContext:
    # Python 3.13's default context refuses authorities that lack extensions which Go does not ask for.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority = config.authority()
    if not config.verifies:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    elif authority:
        context.load_verify_locations(cadata=authority.decode("ascii", errors="ignore"))
    else:
        context.load_default_certs()
    if credentials.certificate:
        # ssl takes a key only from a file, and this one has no name. Not every build of Python has memfd_create.
        with tempfile.TemporaryFile(dir=_MEMORY if os.path.isdir(_MEMORY) else None) as stream:
            stream.write(credentials.certificate + b"\n" + credentials.key)
            stream.flush()
            context.load_cert_chain(f"/proc/self/fd/{stream.fileno()}", password="")
    return context
