import re

import pytest
import yaml

from ansible_collections.gpunode.stack.plugins.plugin_utils._action import variables
from tests.support.ansible_runs import ROOT
from tests.support.unattended import EXAMPLES

# From pkg/apis/kops/v1alpha2 of kops 1.37.0-alpha.1. `str` as a key stands for any key.
HOOK = {"name": str, "roles": [str], "requires": [str], "before": [str], "manifest": str, "useRawManifest": bool}
INSTANCE_GROUP = {
    "apiVersion": {"kops.k8s.io/v1alpha2"},
    "kind": {"InstanceGroup"},
    "metadata": {"name": str, "labels": {str: str}},
    "spec": {
        "role": {"Node"},
        "image": str,
        "machineType": str,
        "minSize": int,
        "maxSize": int,
        "rootVolumeSize": int,
        "subnets": [str],
        "taints": [str],
        "nodeLabels": {str: str},
        "containerd": {"configAdditions": {str: (int, str)}},
        "additionalUserData": [{"name": str, "type": {"text/cloud-config", "text/x-shellscript"}, "content": str}],
        "hooks": [HOOK],
    },
}
GROUP = yaml.safe_load((EXAMPLES / "kops/instance-group.yml").read_text())


def misfits(value, kind, path=""):
    if isinstance(kind, dict) and isinstance(value, dict):
        return [bad for key in value for bad in misfits(value[key], kind.get(key, kind.get(str)), f"{path}.{key}")]
    if isinstance(kind, list) and isinstance(value, list):
        return [bad for item in value for bad in misfits(item, kind[0], path)]
    fits = value in kind if isinstance(kind, set) else type(value) in (kind if isinstance(kind, tuple) else (kind,))
    return [] if fits else [path]


def test_each_field_of_the_instance_group_is_one_of_kops():
    assert misfits(GROUP, INSTANCE_GROUP) == []
    wrong = {"spec": {"hooks": [{"after": ["a"]}], "containerd": {"configAdditions": {"b": True}}}}
    assert misfits(wrong, INSTANCE_GROUP) == [".spec.hooks.after", ".spec.containerd.configAdditions.b"]


def test_our_script_runs_before_nodeups_and_leaves_it_room():
    parts = GROUP["spec"]["additionalUserData"]
    assert max(part["name"] for part in parts if part["type"] == "text/x-shellscript") < "nodeup.sh"
    assert sum(len(part["content"]) for part in parts) < 2048, "EC2 takes 16 KiB of user data in all"


def written_variables(cloud_config):
    assert cloud_config.startswith("#cloud-config\n")
    files = yaml.safe_load(cloud_config)["write_files"]
    return next(file["content"] for file in files if file["path"] == "/etc/gpunode/variables.yml")


@pytest.mark.parametrize(
    "text",
    [
        written_variables((EXAMPLES / "cloud-init/user-data").read_text()),
        written_variables(GROUP["spec"]["additionalUserData"][0]["content"]),
        (EXAMPLES / "image/variables.yml").read_text(),
    ],
    ids=["cloud-init", "kops", "image"],
)
def test_the_examples_set_only_real_variables(text):
    assert set() < set(yaml.safe_load(text)) <= {name for names in variables.declared().values() for name in names}


def test_the_unattended_playbook_takes_bootstraps_steps():
    telling = "validate|report|variables|publish|stop|summary"

    def steps(name):
        found = re.findall(r"import_role: \{ name: (.*) \}", (ROOT / f"playbooks/{name}.yml").read_text())
        return [step for step in dict.fromkeys(found) if not re.search(telling, step)]

    assert len(steps("_unattended")) > 5
    assert steps("_unattended") == steps("bootstrap")
