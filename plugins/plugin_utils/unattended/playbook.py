"""Run the roles on this machine, whatever its own Ansible settings and kubeconfig may be."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ...module_utils._base import limits
from ...module_utils._base.errors import GpuNodeError
from ...module_utils._host import commands
from ...module_utils.unattended import journal
from .variables import CONSENT, Variables

_COLLECTION = Path(__file__).parents[3]
_TIMEOUT = 7200
_TIMED_OUT = 124
_ATTEMPTS = 3
_PAUSE = 45
_DOWNLOADING = ("driver_repository", "driver", "toolkit_repository", "toolkit", "device_plugin")
_CONFIG = """[defaults]
nocolor = true
nocows = true
no_target_syslog = true
display_skipped_hosts = false
callback_result_format = yaml
"""


@dataclass(frozen=True)
class Outcome:
    failure: str = ""
    failed_row: str = ""
    reboot_cause: str = ""  # driver or mig
    reboot_reason: str = ""
    next_boot_problem: str = ""


def run(variables: Variables, *, image_build: bool = False, may_disrupt: bool = False) -> Outcome:
    """Nobody is there to run it again after a mirror's bad minute."""
    for left in reversed(range(_ATTEMPTS)):
        outcome = _attempt(variables, image_build=image_build, may_disrupt=may_disrupt)
        if not (left and outcome.failed_row in _DOWNLOADING):
            break
        journal.say(f"That may pass. Trying again in {_PAUSE} s.")
        time.sleep(_PAUSE)
    if outcome.failure:
        raise GpuNodeError(outcome.failure)
    return outcome


def _attempt(variables: Variables, *, image_build: bool, may_disrupt: bool) -> Outcome:
    with tempfile.TemporaryDirectory(prefix="gpunode-") as name:
        directory = Path(name)
        # The operator's variables come between these two.
        defaults = {"ansible_python_interpreter": _system_python()}
        consents = ("nvidia_driver_replace_loaded", "nvidia_driver_mig_repartition") if may_disrupt else ()
        fixed = {
            "ansible_connection": "local",
            "gpunode_hosts": "all",
            "gpunode_image_build": image_build,
            CONSENT: False,  # Ansible cannot outlive a reboot of its own machine
            "__gpunode_outcome_file": str(directory / "outcome.json"),
        }
        inventory = {"all": {"hosts": {"localhost": {**defaults, **dict.fromkeys(consents, True)}}}}
        (directory / "inventory.json").write_text(json.dumps(inventory))
        (directory / "ansible.cfg").write_text(_CONFIG)
        (directory / "variables.yml").write_bytes(variables.content)  # as it was when it was checked
        given = ["-e", "@variables.yml"] if variables.names else []
        argv = ["-i", "inventory.json", *given, "-e", json.dumps(fixed), str(_COLLECTION / "playbooks/_unattended.yml")]
        code = _ansible_playbook(argv, directory)
        if code or not (directory / "outcome.json").exists():
            raise GpuNodeError(f"Ansible ended with code {code} and no result. Its last lines, above, say why.")
        return Outcome(**json.loads((directory / "outcome.json").read_text(encoding="utf-8")))


def _system_python() -> str:
    """Modules and the boot units that they write must not come to depend on the private environment."""
    return "/usr/bin/python3" if os.path.exists("/usr/bin/python3") else commands.find("python3") or "auto_silent"


def _ansible_playbook(arguments: list[str], directory: Path) -> int:
    argv = [sys.executable, "-I", "-u", "-m", "ansible", "playbook", *arguments]
    with subprocess.Popen(
        ["timeout", "--foreground", "--kill-after=30", str(_TIMEOUT), *argv],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        cwd=directory,
        env=_environment(directory),
    ) as process:
        assert process.stdout is not None
        for line in without_excerpts(short_lines(process.stdout)):
            journal.say(line)
    if process.returncode == _TIMED_OUT:
        raise GpuNodeError(
            f"Ansible was stopped after {_TIMEOUT} s, in the task that is named above. See what that waits for, then "
            f"run `{journal.NAME} start`."
        )
    return process.returncode


def short_lines(stream: IO[str]) -> Iterator[str]:
    """Of a line past the limit, only the start. To refuse it would stop Ansible in the middle of a change."""
    is_start = True
    while piece := stream.readline(limits.LINE):
        if is_start:
            yield piece
        is_start = piece.endswith("\n")


def without_excerpts(lines: Iterable[str]) -> Iterator[str]:
    """Ansible quotes the lines around a variable that it cannot use, and a password may be among them."""
    is_quoting = False
    for line in lines:
        is_quoting = is_quoting and bool(re.match(r" *([0-9]+( |$)|\^|$)", line))
        if not is_quoting:
            yield line.rstrip("\n")
        is_quoting = is_quoting or line.startswith("Origin: ")


def _environment(directory: Path) -> Mapping[str, str]:
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("ANSIBLE_", "K8S_AUTH_"))}
    return {
        **kept,
        "HOME": kept.get("HOME", "/root"),
        "LC_ALL": "C.UTF-8",
        "KUBECONFIG": os.devnull,
        "ANSIBLE_CONFIG": str(directory / "ansible.cfg"),
        "ANSIBLE_HOME": str(directory),
        "ANSIBLE_REMOTE_TMP": str(directory / "modules"),
        "ANSIBLE_COLLECTIONS_PATH": str(_COLLECTION.parents[2]),
    }
