"""Run examples/awx/configure.yml with the real awx.awx modules."""

import yaml

from tests.integration.awx import api
from tests.support import tools
from tests.support.ansible_runs import ROOT, run

EXAMPLE = ROOT / "examples/awx"


def fresh_awx():
    """With what settings.yml says has to exist."""
    settings, store = yaml.safe_load((EXAMPLE / "settings.yml").read_text()), api.Store()
    store.add("organizations", name=settings["organization"])
    store.add("inventories", name=settings["inventory"])
    store.add("credentials", name=settings["machine_credential"])
    store.add("credentials", name=settings["cluster_credential"])
    return store


def configure(store, playbook=EXAMPLE / "configure.yml"):
    with api.serving(store) as url:
        return run(
            "ansible-playbook",
            playbook,
            ANSIBLE_COLLECTIONS_PATH=str(tools.awx_collection()),
            ANSIBLE_PIPELINING="true",
            CONTROLLER_HOST=url,
            CONTROLLER_OAUTH_TOKEN="unchecked",
            no_proxy="127.0.0.1",
        )
