"""The `gpunode` command. It exits with 0 for a fit node, 1 for one that is not, and 2 if it could not tell.

Each subcommand imports only what it needs, because several of them run while the node boots.
"""

from __future__ import annotations

import argparse
import json
import os
import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from .._base import records
from .._base.errors import GpuNodeError
from . import settings
from .reports import Report

_EXIT_CODES = {True: 0, False: 1, None: 2}


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        if os.geteuid() and options.run is not _diagnose:
            raise GpuNodeError("only root can read the GPUs' and the runtime's state. Run it with sudo.")
        return int(options.run(options))
    except (GpuNodeError, OSError) as error:
        reason = str(error)
    except Exception as error:  # Python's own exit code would say that the node is not fit
        sys.excepthook(type(error), error, error.__traceback__)
        reason = repr(error)
    summary = f"could not tell: {reason}"
    print(_as_json(None, summary) if getattr(options, "json", False) else summary)
    return _EXIT_CODES[None]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gpunode", epilog="Exit status: 0 fit, 1 not fit, 2 could not tell.")
    commands = parser.add_subparsers(required=True, dest="command", metavar="{check,gate,bundle,diagnose}")

    command = commands.add_parser("check", help="check the node, and repair nothing")
    command.add_argument("--json", action="store_true", help="print the findings as JSON")
    command.add_argument("--timeout", type=_seconds, default=120, metavar="SECONDS", help="the deadline (120)")
    command.set_defaults(run=_check)

    command = commands.add_parser("gate", help="set up the GPUs and check them, unless that has passed in this boot")
    command.add_argument("--timeout", type=_seconds, metavar="SECONDS", help="the deadline (as at boot)")
    command.add_argument("--at-boot", action="store_true", help=argparse.SUPPRESS)
    command.set_defaults(run=_gate)

    command = commands.add_parser("bundle", help="pack what a bug report needs, without secrets")
    command.add_argument("--output", type=Path, metavar="FILE", help="the archive (a new .tar.gz in this directory)")
    command.set_defaults(run=_bundle)

    command = commands.add_parser(
        "diagnose",
        help="judge saved output, on any machine",
        epilog="Exit status: 0 no fault, 1 a fault, 2 a file cannot be read.",
    )
    command.add_argument("--json", action="store_true", help="print the findings as JSON")
    command.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="of nvidia-smi -q, dmesg, journalctl or nvidia-bug-report.sh; - is stdin",
    )
    command.set_defaults(run=_diagnose)

    for name in ("watch", "contain", "export", "recover", "publish", "announce", "hold", "clear"):
        commands.add_parser(name).set_defaults(run=_for_a_unit)
    return parser


def _seconds(text: str) -> int:
    if not (text.isdecimal() and 10 <= int(text) <= 86400):
        raise argparse.ArgumentTypeError(f"{text!r} is no whole number of seconds from 10 to 86400")
    return int(text)


def _as_json(report: Report | None, summary: str) -> str:
    findings = [asdict(finding) for finding in report.findings] if report else []
    answer = {"format": records.FORMAT, "fit": report.fit if report else None, "summary": summary, "findings": findings}
    return json.dumps(answer, indent=2)


def _check(options: argparse.Namespace) -> int:
    from . import watch

    wanted = settings.read()
    report = watch.check(wanted, options.timeout)
    watch.share(wanted, report)
    print(_as_json(report, report.summary) if options.json else report.table().rstrip())
    return _EXIT_CODES[report.fit]


def _gate(options: argparse.Namespace) -> int:
    from . import gate

    wanted = settings.read()
    wanted = replace(wanted, gate_timeout=options.timeout or wanted.gate_timeout)
    if options.at_boot:
        wanted.drop_gpu_metrics()  # a power cut has left them
    report = gate.at_boot(wanted) if options.at_boot else gate.by_hand(wanted)
    print(report.table(), end="")
    if report.failures and report.policy:
        print(f"The gate gave up, and the policy is {report.policy}. {gate.RECOVERY} keeps trying.")
    return _EXIT_CODES[report.fit]


def _bundle(options: argparse.Namespace) -> int:
    from . import bundle, watch

    try:
        report: Report | str = watch.check(settings.read(), 120)
    except watch.MaintenanceError as error:
        report = str(error)
    path = options.output or bundle.default_path()
    bundle.write(path, bundle.collect(report))
    print(path.absolute())
    return 0


def _diagnose(options: argparse.Namespace) -> int:
    from . import diagnosis

    files = [diagnosis.of_file(name) for name in options.files]
    try:
        print(diagnosis.as_json(files) if options.json else diagnosis.as_text(files), flush=True)
    except BrokenPipeError:  # `head` has had enough, and Python would try again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return _EXIT_CODES[diagnosis.is_sound(files)]


def _for_a_unit(options: argparse.Namespace) -> int:
    name, wanted, succeeded = options.command, settings.read(), True
    if name in ("publish", "announce"):
        from . import publisher

        succeeded = publisher.run(wanted) if name == "publish" else publisher.keep_announcing(wanted)
    elif name == "clear":
        from . import clearing

        succeeded = clearing.run(wanted)
    elif name == "hold":
        from . import survival

        succeeded = survival.await_plugin(wanted.survive_reset_timeout)
    elif name == "watch":
        from . import watch

        watch.run(wanted)
    elif name == "contain":
        from . import containment

        containment.run(wanted)
    elif name == "export":
        from . import exporter

        exporter.run(wanted)
    else:
        from . import gate

        gate.recover()
    return 0 if succeeded else 1
