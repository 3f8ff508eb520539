"""Call the API server as the kubelet, with the standard library alone."""

from __future__ import annotations

import http.client
import json
import os
import socket
import ssl
from contextlib import suppress
from typing import Any

from .._base import limits
from .._base.errors import GpuNodeError
from .._host import processes
from . import kubeconfig, login, route, tls
from .kubeconfig import Kubeconfig

_TIMEOUT = 15


class RefusedError(GpuNodeError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class _Connection(http.client.HTTPConnection):
    """HTTPSConnection cannot expect another name than the one that it dials, which tls-server-name asks for."""

    default_port = http.client.HTTPS_PORT
    tls: ssl.SSLContext
    name: str

    def connect(self) -> None:
        super().connect()
        plain: socket.socket = self.sock
        self.sock = self.tls.wrap_socket(plain, server_hostname=self.name)


class Api:
    def __init__(self, config: Kubeconfig, as_user: str = "") -> None:
        self._as_user = as_user
        self._log_in(config)

    def acting_as(self, user: str) -> Api:
        return Api(self._config, user)

    def call(self, method: str, path: str, body: object = None, content_type: str = "application/json") -> Any:
        data = b"" if body is None else json.dumps(body).encode()
        status, text = self._send(method, path, data, content_type)
        if status == 401:  # a token or a certificate may have been renewed meanwhile
            self._log_in(kubeconfig.read(self._config.cluster.path, self._config.context))
            status, text = self._send(method, path, data, content_type)
        try:
            reply = limits.from_json(text, is_reply=True)
        except ValueError:
            reply = None
        if status >= 300 or not isinstance(reply, dict):
            said = self._credentials.masked(str(reply.get("message")) if isinstance(reply, dict) else text)
            reason = said if isinstance(reply, dict) else " ".join(said.split())[:200]
            raise RefusedError(f"{method} {path} was answered with {status}: {reason}", status)
        return reply

    def _log_in(self, config: Kubeconfig) -> None:
        environment = _kubelets_environment()
        server, proxy = route.server(config.cluster), route.proxy(config.cluster, environment)
        if not server.is_tls:
            raise config.cluster.error("server", "is no https address, so no credentials are sent to it")
        if proxy and proxy.scheme != "http":
            raise GpuNodeError(
                f"The kubelet's {proxy.setting} names a {proxy.scheme} proxy for {server.url}, and gpunode can only "
                "pass an http proxy. Give the kubelet one, or a direct route to its API server."
            )
        impersonation = [("Impersonate-User", self._as_user)] if self._as_user else login.impersonation(config.user)
        credentials = login.credentials(config, environment)
        self._tls = tls.context(config, credentials)
        self._config, self._server, self._proxy, self._credentials = config, server, proxy, credentials
        self._headers = [*impersonation, ("Accept", "application/json"), ("User-Agent", "gpunode")]
        if credentials.authorization:
            self._headers.append(("Authorization", credentials.authorization))

    def _send(self, method: str, path: str, data: bytes, content_type: str) -> tuple[int, str]:
        connection = self._connection()
        try:
            connection.putrequest(method, self._server.path + path)
            for name, value in (*self._headers, ("Content-Type", content_type), ("Content-Length", str(len(data)))):
                connection.putheader(name, value)
            connection.endheaders(data)
            response = connection.getresponse()
            reply = response.read(limits.FILE + 1)
        except ssl.SSLCertVerificationError as error:
            raise GpuNodeError(
                f"The certificate of {self._server.url} cannot be verified: {error}. {tls.advice(error)}"
            ) from None
        except (OSError, UnicodeError, http.client.HTTPException) as error:
            raise GpuNodeError(f"The API server {self._server.host} does not answer: {error}") from None
        finally:
            connection.close()
        if len(reply) > limits.FILE:
            raise limits.too_large(f"The reply of {self._server.url} to {method} {path}", limits.FILE)
        if response.length:
            raise GpuNodeError(f"The API server {self._server.host} does not answer: its reply is cut short")
        return response.status, reply.decode(errors="replace")

    def _connection(self) -> _Connection:
        first_hop = self._proxy or self._server
        connection = _Connection(first_hop.host, first_hop.port, timeout=_TIMEOUT)
        if self._proxy:
            connection.set_tunnel(self._server.host, self._server.port, self._proxy.headers)
        connection.tls, connection.name = self._tls, self._config.cluster.text("tls-server-name") or self._server.host
        return connection


def _kubelets_environment() -> dict[str, str]:
    """It says which proxy the kubelet takes, and what its plugin sees. Our own may name a proxy meant for packages."""
    found = {"HOME": os.path.expanduser("~")}
    for process in processes.on_host("kubelet")[:1]:
        with suppress(OSError):  # it has just ended
            entries = os.fsdecode((process.directory / "environ").read_bytes()).split("\0")
            found.update(entry.partition("=")[::2] for entry in entries if "=" in entry[1:])
    return found
