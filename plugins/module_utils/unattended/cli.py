"""Make the machine that this runs on a GPU node, with no controller."""

from __future__ import annotations

import argparse
import fcntl
import hashlib
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from .._base.errors import GpuNodeError
from .._host import locks, systemd
from .._stack import guard
from . import journal, stored
from .journal import NAME
from .stored import Settings

# The command on a node can be older than the release that it runs, so this name and its arguments stay.
_RELEASE_ENTRY = "ansible_collections.gpunode.stack.plugins.plugin_utils.unattended"


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        if options.command != "bundle":
            if os.geteuid():
                raise GpuNodeError(f"`{options.command}` changes this machine, which takes root. Run it with sudo.")
            os.umask(0o022)
        options.run(options)
    except (GpuNodeError, OSError) as error:
        journal.error(str(error))
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=NAME, description=__doc__)
    commands = parser.add_subparsers(required=True, dest="command")

    command = commands.add_parser("bundle", help="pack this release and its wheels into one file for the nodes")
    command.add_argument("output", type=Path, help="the file to write")
    command.add_argument("--architecture", choices=("x86_64", "aarch64"), default="x86_64", help="the nodes' (x86_64)")
    command.add_argument("--python", action="append", type=_version, metavar="3.N", help="each one (3.11 to 3.13)")
    command.add_argument("--interpreter", type=Path, metavar="TAR", help="a relocatable Python, for nodes without one")
    command.set_defaults(run=_bundle)

    for name, run, summary in (
        ("install", _install, "enable the unit, and delay a new node's kubelet"),
        ("start", _start, "install, and start the unit without waiting for it"),
        ("bake", _bake, "put the stack into an image, on a machine or in a chroot that needs no GPU"),
    ):
        command = commands.add_parser(name, help=summary, epilog="The node keeps these settings for later runs.")
        command.add_argument("--release", metavar="URL|FILE", help="a bundle, wheel or tarball (this command's own)")
        command.add_argument("--sha256", help="the release's checksum, which a URL needs")
        command.add_argument("--variables", metavar="FILE", help=f"YAML or JSON ({stored.VARIABLES})")
        command.add_argument("--after", action="append", type=_unit, metavar="UNIT", help="each unit to wait for")
        command.set_defaults(run=run)

    command = commands.add_parser("converge", help="do the work now, as the unit does")
    command.add_argument("--force", action="store_true", help="also if release and variables are unchanged")
    command.set_defaults(run=_converge)

    command = commands.add_parser("remove", help="take this command and its unit away, and leave the GPU stack")
    command.set_defaults(run=_remove)
    return parser


def _version(text: str) -> str:
    if not (re.fullmatch(r"3\.[0-9]+", text) and int(text[2:]) >= 11):
        raise argparse.ArgumentTypeError(f"{text!r} is no Python that Ansible runs on. Give 3.11 or later.")
    return text


def _unit(text: str) -> str:
    if not re.fullmatch(r"\w[\w:.@\\-]*\.(service|target|mount)", text, re.ASCII):
        raise argparse.ArgumentTypeError(f"{text!r} is no unit. Give a full name, such as kops-configuration.service.")
    if text.startswith(("cloud-", "kubelet.", f"{NAME}.")):
        raise argparse.ArgumentTypeError(f"{text} may be waiting for this command, so neither would end. Leave it out.")
    return text


def _bundle(options: argparse.Namespace) -> None:
    from . import bundle  # here and below: a zipapp compiles its imports at each start, and a boot needs few

    bundle.build(options.output, options.architecture, options.python or bundle.PYTHONS, options.interpreter)
    print(f"{hashlib.sha256(options.output.read_bytes()).hexdigest()}  {options.output}")


def _configure(options: argparse.Namespace) -> Settings:
    from . import bundle, release, service

    settings, packed = stored.read(Settings), bundle.running_from()
    is_installed_copy = packed == service.PROGRAM.resolve()
    if options.release is not None or (packed and not (is_installed_copy and settings.release)):
        source, sha256 = release.pin(str(packed) if options.release is None else options.release, options.sha256)
    elif options.sha256 is not None:
        raise GpuNodeError("--sha256 is the checksum of a release, and none is named. Give --release too.")
    elif packed:
        source, sha256 = settings.release, settings.sha256
    else:
        source, sha256 = str(service.PROGRAM), release.keep(bundle.pack(bundle.own_files()), NAME, None)
    variables = os.path.abspath(options.variables) if options.variables else settings.variables
    settings = replace(settings, release=source, sha256=sha256, variables=variables)
    settings = replace(settings, after=options.after or settings.after)
    # A hook may repeat `start` at each boot, also at one that an upgrade has made.
    if not is_installed_copy or settings != stored.read(Settings):
        with guard.permit(NAME):
            if not is_installed_copy:
                service.install_program(bundle.pack(bundle.own_files()))
            stored.write(settings)
    return settings


def _install(options: argparse.Namespace) -> None:
    from . import service

    _configure(options)
    service.install_unit()


def _start(options: argparse.Namespace) -> None:
    from . import service

    if not systemd.is_booted():
        raise GpuNodeError("systemd is not running, so no unit can start. For an image, use `bake` or `install`.")
    _install(options)
    service.start()
    journal.say(f"Started {service.UNIT}. Follow it with `journalctl -fu {NAME}`.")


def _bake(options: argparse.Namespace) -> None:
    _hand_over(_configure(options), "bake")


def _converge(options: argparse.Namespace) -> None:
    settings = stored.read(Settings)
    if not settings.release:
        raise GpuNodeError(f"No release is installed on this machine. Run `{NAME} install` first.")
    _hand_over(settings, "force" if options.force else "converge")


def _hand_over(settings: Settings, action: str) -> NoReturn:
    _lock()
    if not (settings.seal.exists() and settings.python.exists()):
        from . import environment

        environment.build(settings)
    sys.stdout.flush()
    os.execv(settings.python, [str(settings.python), "-I", "-m", _RELEASE_ENTRY, action])


def _lock() -> None:
    """A record lock lasts through the hand-over, and is not inherited by a check that hangs in the driver."""
    handle = os.open(stored.DIRECTORY / "lock", os.O_WRONLY | os.O_CREAT, 0o600)
    os.set_inheritable(handle, True)
    if not locks.acquire(fcntl.lockf, handle, timeout=0, interval=0):
        raise GpuNodeError(f"Another run is at work on this machine. Follow it with `journalctl -fu {NAME}`.")


def _remove(_: argparse.Namespace) -> None:
    from . import service

    with guard.permit(NAME):
        for step in service.removal_steps():
            journal.say(step.summary)
            step.apply()


if __name__ == "__main__":
    sys.exit(main())
