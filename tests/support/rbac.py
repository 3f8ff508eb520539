"""Credentials with no more than examples/rbac.yml grants."""

import json

from tests.support.ansible_runs import ROOT


def token_of(cluster, account="gpunode", namespace="kube-system"):
    return cluster.kubectl("create", "token", account, f"--namespace={namespace}", "--duration=24h").strip()


def kubeconfig_with(cluster, token, path):
    config = json.loads(cluster.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": token}
    path.write_text(json.dumps(config))
    return path


def restricted_kubeconfig(cluster, directory):
    """Applies the manifest as an operator would. Restoring a snapshot takes it away again."""
    cluster.kubectl("apply", "--validate=false", f"--filename={ROOT / 'examples/rbac.yml'}")
    return kubeconfig_with(cluster, token_of(cluster), directory / "restricted-kubeconfig")
