"""Follow a page of the manual as a reader would: save its files, run its commands, and compare what they print."""

import os
import re
import sys
import textwrap
from pathlib import Path

import yaml

from tests.support.ansible_runs import ROOT, run

HOST = "gpu1.example.com"


def blocks(text):
    """Each fenced block, as its language and its text."""
    return [(kind, textwrap.dedent(body)) for kind, body in re.findall(r"(?ms)^ *```(\w*)\n(.*?)^ *```", text)]


def section(page, heading=None):
    """The blocks under a heading of a page in docs/, or those before its first section."""
    opening, *others = re.split(r"(?m)^## ", (ROOT / f"docs/{page}.md").read_text())
    (text,) = [other for other in others if other.startswith(f"{heading}\n")] if heading else [opening]
    return blocks(text)


class Reader:
    def __init__(self, directory, **env):
        self.directory, self.env = directory, env

    @classmethod
    def of_lab(cls, lab, directory):
        """The pages' host is the lab's VM, and NVIDIA's repositories are the lab's."""
        known = yaml.safe_load(lab.inventory.read_text())
        repositories = {name: value for name, value in known["all"]["vars"].items() if "_repository_" in name}
        (directory / "host_vars").mkdir()
        (directory / f"host_vars/{HOST}.yml").write_text(
            yaml.safe_dump({**known["gpu_nodes"]["hosts"][lab.vm.name], **repositories})
        )
        programs = (Path(lab.cluster.kubectl_command()[0]).parent, Path(sys.executable).parent, os.environ["PATH"])
        return cls(
            directory,
            PATH=os.pathsep.join(map(str, programs)),
            KUBECONFIG=str(lab.kubeconfig),
            KUBECACHEDIR=str(directory / "kubectl-cache"),
        )

    def follow(self, page, heading=None):
        """Returns all that the commands printed."""
        steps, output = section(page, heading), ""
        assert "sh" in dict(steps), f"{page} has no command under {heading}"
        for kind, text in steps:
            if kind == "sh":
                output += run("bash", "-exc", text, cwd=self.directory, **self.env).succeeded().output
            elif kind == "text":
                assert [line for line in text.splitlines() if not _is_in(line, output)] == [], output
            else:
                self.save(text)
        return output

    def save(self, text):
        named = re.match(r"# (\S+)\n", text)
        assert named, f"the page does not say where to save this:\n{text}"
        (self.directory / named[1]).write_text(text)


def _is_in(line, output):
    return re.search(".*".join(re.escape(" ".join(part.split())) for part in line.split("…")), " ".join(output.split()))
