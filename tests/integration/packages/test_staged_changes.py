"""An upgrade's packages against real apt, dnf and DKMS: staged, installed and undone with the repository away."""

import json
import shlex
from pathlib import Path

import pytest
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator

from ansible_collections.gpunode.stack.plugins.module_utils.upgrade import request
from tests.lab.distributions import enterprise, ubuntu
from tests.lab.host import LabError
from tests.support.ansible_runs import ROOT

OLD, NEW = "580.95.05", "595.71.05"
COMPILER = '#!/bin/sh\necho >>/compilations\nexec /usr/bin/gcc-12 "$@"\n'


class Upgrade:
    def __init__(self, root, mirror, kernel, listing, **repositories):
        self.root, self.mirror, self.kernel, self._listing, self._repositories = root, mirror, kernel, listing, repositories
        root.copy(ROOT / "plugins/module_utils", "/opt")
        root.copy(Path(__file__).with_name("staged_change.py"), "/opt")
        root.sh("rm /usr/bin/gcc")
        root.write("/usr/bin/gcc", COMPILER)
        root.sh("chmod +x /usr/bin/gcc && touch /compilations")

    def step(self, name, **asked):
        for part, repository in self._repositories.items():
            asked[part] = {"repository": repository, **asked.get(part, {})}
        complete = ArgumentSpecValidator(request.OPTIONS).validate(asked).validated_parameters
        self.mirror.asked.clear()
        self.root.sh(f"python3 /opt/staged_change.py {name} {self.kernel} {shlex.quote(json.dumps(complete))}")

    def packages(self):
        return self.root.sh(self._listing).splitlines()

    def compilations(self):
        return int(self.root.sh("wc -l </compilations"))


@pytest.fixture
def on_rocky(rocky, mirror):
    key = (mirror.directory / "rpm.fingerprint").read_text()
    driver = {"url": f"{mirror.url}/cuda/rhel9/x86_64", "key_fingerprint": key}
    toolkit = {"url": f"{mirror.url}/libnvidia-container", "key_fingerprint": key}
    rocky.module("driver_packages", repository=driver, version="570", fabric_manager="always")
    rocky.module("toolkit_packages", repository=toolkit, version="1.19.1")
    listing = "rpm -qa '*nvidia*' 'kernel*' | sort; sort /etc/dnf/plugins/versionlock.list"
    return Upgrade(rocky, mirror, enterprise.KERNEL, listing, driver=driver, toolkit=toolkit)
