"""The kubelet's kubeconfig. No error quotes from it, since it holds keys."""

from __future__ import annotations

import base64
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import GpuNodeError
from ..host import commands
from ..host.files import read_text
from . import simple_yaml


@dataclass(frozen=True)
class Credentials:
    token: str = field(default="", repr=False)
    certificate: bytes = b""
    key: bytes = field(default=b"", repr=False)


@dataclass(frozen=True)
class Kubeconfig:
    path: Path
    cluster: Mapping[str, Any]
    user: Mapping[str, Any] = field(repr=False)

    @property
    def server(self) -> str:
        return str(self.cluster["server"])

    @property
    def proxy(self) -> str:
        return str(self.cluster.get("proxy-url") or "")

    @property
    def verifies(self) -> bool:
        return str(self.cluster.get("insecure-skip-tls-verify")).lower() != "true"

    def authority(self) -> bytes:
        return self._material(self.cluster, "certificate-authority")

    def credentials(self) -> Credentials:
        if self.user.get("exec"):
            return self._ask_plugin(self.user["exec"])
        token_file = self.user.get("tokenFile")
        token = (self.path.parent / token_file).read_text().strip() if token_file else self.user.get("token") or ""
        return Credentials(
            token, self._material(self.user, "client-certificate"), self._material(self.user, "client-key")
        )

    def _material(self, section: Mapping[str, Any], key: str) -> bytes:
        if section.get(f"{key}-data"):
            try:
                return base64.b64decode(section[f"{key}-data"])
            except ValueError:
                raise GpuNodeError(f"{key}-data in {self.path} is not base64. Mend the file.") from None
        return (self.path.parent / section[key]).read_bytes() if section.get(key) else b""

    def _ask_plugin(self, plugin: Mapping[str, Any]) -> Credentials:
        command = str(plugin.get("command"))
        spec: dict[str, Any] = {"interactive": False}
        if str(plugin.get("provideClusterInfo")).lower() == "true":
            authority = base64.b64encode(self.authority()).decode()
            spec["cluster"] = {"server": self.server, "certificate-authority-data": authority}
        request = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
        env = {"HOME": os.path.expanduser("~"), "KUBERNETES_EXEC_INFO": json.dumps(request)}
        env |= {str(entry["name"]): str(entry.get("value") or "") for entry in plugin.get("env") or ()}
        argv = [str(self.path.parent / command) if "/" in command else command, *map(str, plugin.get("args") or ())]
        try:
            result = commands.run(argv, timeout=60, env=env)
        except commands.CommandTimeoutError:  # its text has the arguments
            result = commands.Result((), 1, "", "no answer in 60 s")
        try:
            status = json.loads(result.stdout if result.ok else "")["status"]
            certificate, key = (status.get(name, "").encode() for name in ("clientCertificateData", "clientKeyData"))
            return Credentials(status.get("token", ""), certificate, key)
        except (ValueError, KeyError, TypeError, AttributeError):
            complaint = " ".join(result.stderr.split())[-300:] or f"exit code {result.code}"
            raise GpuNodeError(f"{command}, which {self.path} names, gave no credentials: {complaint}") from None


def read(path: Path) -> Kubeconfig:
    remedy = "so it does not say how to reach the API server. Check it with `kubectl config view --minify`."
    try:
        config = simple_yaml.parse(read_text(path))
        contexts = config["contexts"]
        context = _named(contexts, config.get("current-context") or contexts[0]["name"], "context")
        cluster = _named(config["clusters"], context["cluster"], "cluster")
        user = _named(config["users"], context["user"], "user") if context.get("user") else {}
        if cluster["server"]:
            return Kubeconfig(path, cluster, user)
    except simple_yaml.YamlError as error:
        raise GpuNodeError(f"In {path}, {error}, {remedy}") from None
    except (ValueError, LookupError, TypeError):
        pass
    raise GpuNodeError(f"{path} lacks its context, cluster or user, {remedy}")


def _named(entries: list[dict[str, Any]], name: str, kind: str) -> dict[str, Any]:
    return dict({entry["name"]: entry for entry in entries}[name][kind] or {})
