"""Run a playbook, and act on its lines as it prints them."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

from tests.support.ansible_runs import Run, environment

_TIMEOUT = 1500
_PROGRESS = re.compile(r"(gpu|worker-)\d: ")


def streamed(name, inventory, *arguments, on=None, kill_at=None, **variables):
    """`on` has what to do when a line with that text is printed. `kill_at` ends the controller at one."""
    argv = ["ansible-playbook", "-i", str(inventory), str(name), "-e", json.dumps(variables)]
    hooks, lines = dict(on or {}), []
    with subprocess.Popen(
        [*argv, *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=environment(PYTHONUNBUFFERED="1"),
    ) as process:
        deadline = threading.Timer(_TIMEOUT, _kill_tree, [process.pid])
        deadline.start()
        try:
            for line in process.stdout:
                lines.append(line)
                if _PROGRESS.match(line):
                    print(time.strftime("%T"), line, end="", file=sys.stderr)
                for text in [text for text in hooks if text in line]:
                    hooks.pop(text)()
                if kill_at and kill_at in line:
                    break
            else:
                process.wait()
                assert not kill_at, f"the run never came to {kill_at}:\n{''.join(lines)}"
        finally:
            deadline.cancel()
            if process.poll() is None:
                _kill_tree(process.pid)
    return Run(process.returncode, "".join(lines))


def _kill_tree(pid):
    """As the end of a job's container does. Ansible's workers each have a session of their own."""
    with contextlib.suppress(ProcessLookupError, FileNotFoundError):
        os.kill(pid, signal.SIGSTOP)
        children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children"))
        for child in children.split():
            _kill_tree(int(child))
        os.kill(pid, signal.SIGKILL)
