"""Launch a stored job template through ansible-runner, in the way that AWX does."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import ansible_runner

from tests.integration.awx.configuring import EXAMPLE
from tests.support.ansible_runs import ROOT, environment

_SIMULATION = {"ANSIBLE_CONNECTION_PLUGINS": str(ROOT / "tests/support/connection")}


@dataclass(frozen=True)
class Job:
    status: str
    artifacts: dict
    output: str
    directory: Path

    def written(self):
        """The output, Ansible's log, each event and the report. Not the runner's own record of its environment."""
        paths = (*self.directory.glob("artifacts/*/job_events/*"), *self.directory.glob("reports/*"))
        return [self.output, *(path.read_text() for path in (self.directory / "ansible.log", *paths))]


def launch(template, survey, directory, *, number, hosts, credential, answers, inherited=None):
    """`inherited` are the variables and artifacts that a workflow passes on. Returns a function that waits."""
    directory = directory / f"job-{number}"
    shutil.copytree(EXAMPLE / "project", directory / "project")
    (directory / "hosts.json").write_text(json.dumps({"all": {"hosts": hosts}}))
    assert set(answers) <= {question["variable"] for question in survey["spec"]}
    variables = {
        "gpunode_report_dir": str(directory / "reports"),
        **{question["variable"]: question["default"] for question in survey["spec"] if "default" in question},
        **(inherited or {}),
        **answers,
        "awx_job_id": number,
    }
    (directory / "variables.yml").write_text("".join(_untrusted(*variable) for variable in variables.items()))
    check = "--check " if template["job_type"] == "check" else ""
    thread, runner = ansible_runner.run_async(
        private_data_dir=str(directory),
        playbook=template["playbook"],
        inventory=str(directory / "hosts.json"),
        cmdline=f"{check}-u root -e @{directory / 'variables.yml'}",
        forks=template["forks"],
        verbosity=5,
        envvars=environment(ANSIBLE_LOG_PATH=str(directory / "ansible.log"), **_SIMULATION, **credential),
        suppress_env_files=True,
        quiet=True,
        timeout=600,  # a prompt would get no answer
    )

    def wait():
        thread.join()
        stats = [event["event_data"] for event in runner.events if event["event"] == "playbook_on_stats"]
        with runner.stdout as output:
            return Job(runner.status, stats[0]["artifact_data"] if stats else {}, output.read(), directory)

    return wait


def _untrusted(name, value):
    return f"{name}: {'!unsafe ' if isinstance(value, str) else ''}{json.dumps(value)}\n"
