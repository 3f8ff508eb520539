"""Ask nvidia-smi which GPUs work."""

from __future__ import annotations

import re
from dataclasses import replace
from xml.etree.ElementTree import ParseError

from .._base.errors import GpuNodeError
from .._host import commands
from . import pci, smi_report
from .smi_report import Gpu

TIMEOUT = 60
_CORRUPT_INFOROM = 14  # an exit code, after a whole answer
_NOT_STARTED = (126, 127)


class NotStartedError(GpuNodeError):
    """The program or a library of it is missing or broken, which says nothing of the GPUs."""


def gpus() -> list[Gpu]:
    """In the order of their indexes, without the cards that are kept from Kubernetes."""
    found, ignored = every_gpu(), _ignored_addresses()
    if not ignored:
        return found
    return [replace(gpu, index=index) for index, gpu in enumerate(found) if gpu.address not in ignored]


def _ignored_addresses() -> list[str]:
    return [card.address for card in pci.scan().ignored] if pci.ignored() else []


def every_gpu() -> list[Gpu]:
    try:
        return smi_report.parse_xml(ask("-q", "-x"))
    except ParseError:
        # The report names each process on a GPU, and one odd name must not make the node look broken.
        return smi_report.parse_text(ask("-q"))


def uuids() -> list[str]:
    """Of every GPU and MIG device."""
    return parse_uuids(ask("-L"))


def parse_uuids(printed: str) -> list[str]:
    return re.findall(r"\(UUID: (\S+)\)", printed)


def corrupt_inforoms() -> list[str]:
    """Their GPUs' addresses. Only the summary validates the InfoROM, on drivers of any age."""
    result = run()
    summary = result.stdout if result.code == _CORRUPT_INFOROM else printed(result)
    found, ignored = parse_corrupt_inforoms(f"{summary}\n{result.stderr}"), _ignored_addresses()
    return [address for address in found if address not in ignored]


def parse_corrupt_inforoms(printed: str) -> list[str]:
    found = re.findall(r"(?m)^WARNING: infoROM is corrupted at gpu ([0-9A-Fa-f]{4,8}:\w\w:\w\w\.\d)", printed)
    return list(map(smi_report.address, found))


def run(*arguments: str) -> commands.Result:
    return commands.run(["nvidia-smi", *arguments], timeout=TIMEOUT)


def ask(*arguments: str) -> str:
    return printed(run(*arguments))


def printed(result: commands.Result) -> str:
    if not result.ok:
        kind = NotStartedError if result.code in _NOT_STARTED else GpuNodeError
        raise kind(f"`{' '.join(result.argv)}` exits with {result.code}: {' '.join(result.tail(3).split())}")
    return result.stdout
