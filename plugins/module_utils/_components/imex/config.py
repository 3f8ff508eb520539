"""IMEX's own files, of which we write only the list of peers, and our record of what we found."""

from __future__ import annotations

import ipaddress
import re
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..._base import limits, records
from ..._base.errors import GpuNodeError
from ..._base.files import read_text

PATH = Path("/etc/nvidia-imex/config.cfg")
RECORD = Path("/etc/gpunode/imex.json")
_HOST_NAME = r"(?![0-9.]+$)[A-Za-z0-9][-A-Za-z0-9]*(\.[A-Za-z0-9][-A-Za-z0-9]*)*"


@dataclass(frozen=True)
class Record:
    mode: str
    # As they were before us.
    was_enabled: bool  # and had peers, since its package may enable it without any
    was_masked: bool
    peers_file: str = ""  # empty until we write one
    former_peers: str | None = None


def stored() -> Record | None:
    text = read_text(RECORD)
    so, remedy = "it is not known how IMEX was set up", "Move it away, and run gpunode.stack.bootstrap."
    return records.parse(text, lambda fields: Record(**fields), RECORD, so=so, remedy=remedy) if text else None


def settings() -> dict[str, str]:
    pairs = (line.partition("=") for line in _lines(PATH))
    return {name.strip(): value.strip() for name, _, value in pairs}


def peers_file() -> Path:
    return Path(settings().get("IMEX_NODE_CONFIG_FILE") or PATH.with_name("nodes_config.cfg"))


def peers() -> list[str]:
    return _lines(peers_file())


def _lines(path: Path) -> list[str]:
    lines = (line.partition("#")[0].strip() for line in read_text(path, limits.CONFIG).splitlines())
    return list(filter(None, lines))


def parse_peers(given: Sequence[str]) -> list[str]:
    """In the order given, which numbers the nodes."""
    found = [peer.strip() for peer in given]
    for peer in found:
        if not (_is_address(peer) or re.fullmatch(_HOST_NAME, peer)):
            raise GpuNodeError(
                f"nvidia_driver_imex_peers has {peer!r}, which IMEX cannot connect to. "
                "Give one IP address or host name an entry, without a port."
            )
        if found.count(peer) > 1:
            raise GpuNodeError(f"nvidia_driver_imex_peers has {peer} twice, as if it were two nodes. Keep one.")
    return found


def require_own_address(given: Sequence[str]) -> None:
    if all(_is_address(peer) and not _is_ours(peer) for peer in given) and not settings().get("BIND_INTERFACE_IP"):
        raise GpuNodeError(
            "nvidia_driver_imex_peers has none of this node's addresses, so IMEX would not start. "
            "List every node of the domain, this one too."
        )


def _is_address(peer: str) -> bool:
    try:
        ipaddress.ip_address(peer)
    except ValueError:
        return False
    return bool(re.fullmatch(r"[-\w.:%]+", peer))  # the name of an interface after % could be any text


def _is_ours(address: str) -> bool:
    try:
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.bind((address, 0))
    except OSError:
        return ipaddress.ip_address(address).is_link_local  # binding one takes its interface
    return True
