"""The example's templates under ansible-runner, against a real API server, with only the rights of rbac.yml."""

import base64
import json

import pytest

from ansible_collections.gpunode.stack.plugins.plugin_utils._kube.names import PLUGIN_LABEL
from tests.integration.awx import jobs
from tests.support import fleets, rbac
from tests.support.control_plane import GPU, control_plane
from tests.support.outage_watch import OutageWatch
from tests.support.scripted_hosts import scripted_hosts

ANSWERS = {"nvidia_driver_version": "580.2.2", "gpunode_max_unavailable": "1"}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("cluster")) as plane:
        rbac.restricted_kubeconfig(plane.cluster, plane.cluster.directory)
        runtime_class = {"metadata": {"name": "nvidia"}, "handler": "nvidia"}
        plane.api.request("POST", "/apis/node.k8s.io/v1/runtimeclasses", runtime_class)
        yield plane


@pytest.fixture
def plane(running):
    running.reset()
    return running


@pytest.fixture(scope="module")
def credential(running):
    """What AWX injects for its Kubernetes credential type."""
    return {
        "K8S_AUTH_HOST": running.api.server,
        "K8S_AUTH_API_KEY": rbac.token_of(running.cluster),
        "K8S_AUTH_VERIFY_SSL": "True",
        "K8S_AUTH_SSL_CA_CERT": str(running.cluster.pki / "ca.crt"),
    }


@pytest.fixture
def launch(awx, credential, tmp_path):
    def launch(name, number, hosts, credential=credential, inherited=None, **answers):
        (template,) = awx.find("job_templates", name=name)
        given = {"hosts": hosts, "credential": credential, "answers": answers, "inherited": inherited}
        return jobs.launch(template, awx.surveys[template["id"]], tmp_path, number=number, **given)

    return launch


def assert_no_token(job, credential):
    token = credential["K8S_AUTH_API_KEY"]
    signature, texts = token.rpartition(".")[2], job.written()
    assert len(texts) > 10
    assert "Using module file" in job.output, "the job should have been verbose"
    assert not any(
        secret in text for text in texts for secret in (signature, base64.b64encode(token.encode()).decode())
    )


def joined(plane, hosts, name, *findings):
    plane.add_node(f"node-{name}", boot_id=f"boot-{name}", system_uuid=f"uuid-{name}")
    identity = {"boot_id": f"boot-{name}", "system_uuid": f"uuid-{name}", "hostname": name, "node_name": None}
    hosts.answering(name, *findings, identity=identity)


def simulated(plane, directory, name):
    """A host with driver 570.1.1 that can be upgraded, and a GPU pod on its Node."""
    plane.add_node(f"node-{name}", boot_id=f"boot-{name}", labels={PLUGIN_LABEL: "default"})
    plane.add_pod(name, f"node-{name}", container=GPU, stop_seconds=1)
    identity = {"hostname": name, "boot_id": f"boot-{name}", "system_uuid": ""}
    path = directory / f"{name}.json"
    path.write_text(json.dumps({"identity": identity, "driver": "570.1.1", "staged": None, "phase": "", "switches": 0}))
    return {"ansible_connection": "simulated", "ansible_python_interpreter": "python3", "simulated_state": str(path)}


def test_two_slices_of_an_upgrade_share_the_budget_and_keep_their_own_artifacts(plane, launch, credential, tmp_path):
    shares = {number: {f"gpu{number}": simulated(plane, tmp_path, f"gpu{number}")} for number in (1, 2)}
    inherited = {"awx_workflow_job_id": 100, "gpunode_result_upgrade_plan_99": {"ok": True}, "gpunode_canary": "0"}

    with OutageWatch(plane) as watch:
        waits = [launch("gpunode upgrade", job, hosts, inherited=inherited, **ANSWERS) for job, hosts in shares.items()]
        slices = [wait() for wait in waits]

    assert [job.status for job in slices] == ["successful"] * 2, "".join(job.output for job in slices)
    assert (watch.most, plane.cordoned(), plane.leases(), plane.pods()) == (1, set(), [], {})
    merged = slices[0].artifacts | slices[1].artifacts  # as AWX does for the next job
    assert [merged[f"gpunode_result_upgrade_{job}"]["outcomes"] for job in shares] == [{"upgraded": 1}] * 2
    for job in slices:
        assert "does not read" not in job.output
        assert "upgrade: 1 done, 0 in work, 0 left" in job.output
        assert_no_token(job, credential)


@pytest.mark.exhaustive
def test_the_jobs_of_the_workflow_in_turn(plane, launch, credential, tmp_path):
    hosts, inherited, seen = {"gpu1": simulated(plane, tmp_path, "gpu1")}, {"awx_workflow_job_id": 100, **ANSWERS}, []
    for number, name in enumerate(("gpunode plan", "gpunode upgrade", "gpunode validate"), 1):
        job = launch(name, number, hosts, inherited=inherited)()
        assert job.status == "successful", job.output
        assert_no_token(job, credential)
        inherited |= job.artifacts
        seen += [(key, result["outcomes"], *result["versions"]["driver"]) for key, result in job.artifacts.items()]
    assert seen == [
        ("gpunode_result_upgrade_plan_1", {"planned": 1}, "570.1.1 (open)"),
        ("gpunode_result_upgrade_2", {"upgraded": 1}, "580.2.2"),
        ("gpunode_result_validate_3", {}, "580.2.2"),
    ]


def test_a_failed_job_leaves_its_artifact_and_no_token(plane, launch, credential, tmp_path):
    with scripted_hosts(tmp_path) as hosts:
        joined(plane, hosts, "good")
        joined(plane, hosts, "sick", fleets.MISMATCH | {"evidence": fleets.MARKUP})
        hosts.refusing("away")
        job = launch(
            "gpunode validate", 7, hosts.hosts, gpunode_repair="false", gpunode_report_filter="[?gpus > `0`]"
        )()

    assert (job.status, list(job.artifacts)) == ("failed", ["gpunode_result_validate_7"]), job.output
    assert job.artifacts["gpunode_result_validate_7"]["causes"] == {
        "driver.versions": ["sick"],
        "host.unreachable": ["away"],
    }
    good, _ = json.loads((job.directory / "reports/validate_7.json").read_text())["nodes"]
    assert {finding["id"]: finding["status"] for finding in good["findings"]}["cluster.probe"] == "ok"
    assert "modules/node_check.py" in job.output
    assert "modules/node_repair.py" not in job.output
    assert_no_token(job, credential)


@pytest.mark.exhaustive
def test_a_rejected_token_is_not_printed_either(plane, launch, credential, tmp_path):
    wrong = {**credential, "K8S_AUTH_API_KEY": credential["K8S_AUTH_API_KEY"][:-8] + "A" * 8}
    with scripted_hosts(tmp_path) as hosts:
        joined(plane, hosts, "good")
        job = launch("gpunode validate", 8, hosts.hosts, wrong)()
    assert (job.status, "(401)" in job.output) == ("failed", True)
    assert_no_token(job, wrong)
