"""Run Ansible as a user would, and read what it printed."""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SAMPLES = ROOT.parent / "shared/samples"


@dataclass(frozen=True)
class Run:
    code: int
    output: str

    def total(self, outcome):
        counts = re.findall(rf"(?m)^\S+ +: ok=.*\b{outcome}=(\d+)", self.output)
        assert counts, self.output
        return sum(map(int, counts))

    @property
    def remote_calls(self):
        """Every ssh, sftp and scp that Ansible started. Needs -vvv."""
        return self.output.count("SSH: EXEC ")

    @property
    def result(self):
        """What the module of a successful `ansible` command returned."""
        printed = self.succeeded().output
        return json.JSONDecoder().raw_decode(printed[printed.index(" => {") + 4 :])[0]

    @property
    def summary(self):
        """The lines with which a playbook summed up, from its count of the hosts to its next step."""
        found = re.findall(r'(?ms)"msg": \[\n +("[a-z ]+ on [0-9,]+ hosts?: .*?^ +"Next: [^\n]*")$', self.output)
        assert len(found) == 1, self.output
        return json.loads(f"[{found[0]}]")

    def was_quiet(self, most_skipped):
        assert not re.search(r"WARNING\]|\wWarning: ", self.output), self.output
        assert self.total("skipped") <= most_skipped, self.output
        return self

    def succeeded(self):
        assert self.code == 0, self.output
        return self

    def failed_with(self, *texts):
        assert self.code != 0, self.output
        for text in texts:
            assert text in self.output, self.output
        return self


def environment(**extra):
    """Nothing of the developer's own, or of molecule's: no ansible.cfg and no kubeconfig."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("ANSIBLE_", "K8S_"))}
    return {
        **kept,
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "ANSIBLE_CONFIG": str(Path(__file__).with_name("ansible.cfg")),
        "ANSIBLE_COLLECTIONS_PATH": str(ROOT / ".dev"),
        "ANSIBLE_HOME": str(ROOT / ".ansible"),
        "KUBECONFIG": os.devnull,
        **extra,
    }


def run(*argv, cwd=None, timeout=1800, **env):
    done = subprocess.run(
        list(map(str, argv)),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        cwd=cwd,
        env=environment(**env),
        timeout=timeout,
        check=False,
    )
    return Run(done.returncode, done.stdout)


def playbook(name, inventory, *arguments, env=None, **variables):
    extra = ["-e", json.dumps(variables)] if variables else []
    return run("ansible-playbook", "-i", inventory, name, *extra, *arguments, **(env or {}))


def module(name, inventory, /, *arguments, env=None, **options):
    """One module on the inventory's one host."""
    given = ["-a", json.dumps(options)] if options else []
    return run("ansible", "all", "-i", inventory, "-m", f"gpunode.stack.{name}", *given, *arguments, **(env or {}))
