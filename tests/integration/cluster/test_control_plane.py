"""Tests share one control plane, so nothing of one may reach the next."""

import time

from tests.support.control_plane import pod_spec


def test_a_controller_that_lags_behind_a_reset_leaves_no_pod(plane):
    plane.add_node("a")
    template = {"metadata": {"labels": {"app": "many"}}, "spec": pod_spec()}
    spec = {"selector": {"matchLabels": {"app": "many"}}, "template": template, "replicas": 200}
    plane.api.text("POST", "/apis/apps/v1/namespaces/default/replicasets", {"metadata": {"name": "many"}, "spec": spec})
    time.sleep(1)
    plane.reset()
    time.sleep(2)
    assert not plane.pods()
