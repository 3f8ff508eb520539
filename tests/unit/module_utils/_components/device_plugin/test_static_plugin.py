import json
from types import SimpleNamespace

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.module_utils._base.plan import Plan, Step
from ansible_collections.gpunode.stack.plugins.module_utils._components.device_plugin import plugin_image, static_plugin
from ansible_collections.gpunode.stack.plugins.module_utils._host import commands, processes
from ansible_collections.gpunode.stack.plugins.module_utils._kubelet import static_pods
from ansible_collections.gpunode.stack.plugins.module_utils._runtimes import crio_daemon, crio_files


@pytest.fixture
def node(tmp_path, monkeypatch):
    usual, proc = tmp_path / "manifests", tmp_path / "proc"
    (proc / "1").mkdir(parents=True)
    (proc / "1/root").symlink_to("/")
    monkeypatch.setattr(processes, "PROC", proc)
    monkeypatch.setattr(static_pods, "USUAL", (usual,))
    monkeypatch.setattr(static_plugin, "STATE", tmp_path / "state/plugin.json")
    monkeypatch.setattr(static_plugin, "CONFIG", tmp_path / "etc/config.yaml")

    def start_plugin(environment):
        (proc / "7").mkdir()
        (proc / "7/comm").write_text("nvidia-device-p\n")
        (proc / "7/environ").write_text(environment)

    return SimpleNamespace(manifest=usual / static_plugin.MANIFEST, start_plugin=start_plugin, root=tmp_path)


def plan(path, manifest="pod", config="", replaces_another=False):
    wanted = static_plugin.State(path, manifest, "image")
    return static_plugin.install_plan(wanted, config, replaces_another=replaces_another)


def test_it_is_installed_once_and_removed_whole(node):
    plan(node.manifest, config="sharing").apply()
    assert (node.manifest.read_text(), static_plugin.CONFIG.read_text()) == ("pod", "sharing")
    assert not plan(node.manifest, config="sharing").steps
    static_plugin.removal_plan().apply()
    assert not any(path.exists() for path in (node.manifest, static_plugin.CONFIG, static_plugin.STATE))
    assert not static_plugin.removal_plan().steps


def test_without_a_static_pod_a_pause_leaves_no_trace(node):
    assert (static_plugin.pause("upgrade"), static_plugin.resume("upgrade")) == (False, False)
    assert not static_plugin.STATE.parent.exists()


def test_it_runs_only_when_nobody_holds_it(node):
    plan(node.manifest).apply()
    for holder in ("upgrade", "upgrade", "gate"):
        assert static_plugin.pause(holder)
    static_plugin.resume("upgrade")
    assert (node.manifest.exists(), static_plugin.paused_by()) == (False, ["gate"])
    static_plugin.resume("gate")
    assert node.manifest.read_text() == "pod"


def test_a_bootstrap_ends_the_pause_of_a_dead_mig_change_but_not_an_upgrades(node):
    plan(node.manifest).apply()
    static_plugin.pause("mig")
    plan(node.manifest).apply()
    assert node.manifest.exists()

    planned_earlier = plan(node.manifest, "newer")
    static_plugin.pause("upgrade")
    planned_earlier.apply()
    assert (node.manifest.exists(), plan(node.manifest, "newer").steps) == (False, [])
    static_plugin.resume("upgrade")
    assert node.manifest.read_text() == "newer"


def test_a_pod_whose_state_was_lost_is_still_paused_and_resumed(node):
    plan(node.manifest).apply()
    static_plugin.STATE.unlink()
    assert static_plugin.pause("upgrade")
    assert not node.manifest.exists()
    static_plugin.resume("upgrade")
    assert node.manifest.read_text() == "pod"


def test_a_pod_that_does_not_end_is_named(node):
    plan(node.manifest).apply()
    node.start_plugin(f"{static_plugin.MARKER}=1\0")
    with pytest.raises(GpuNodeError, match=r"pid 7.*still uses the GPUs"):
        static_plugin.pause("upgrade", timeout=0)


def test_it_does_not_start_beside_another_plugin(node):
    node.start_plugin("PASS_DEVICE_SPECS=true\0")
    with pytest.raises(GpuNodeError, match=r"Another device plugin runs.*pid 7"):
        plan(node.manifest)
    assert plan(node.manifest, replaces_another=True).steps


def test_it_moves_with_the_kubelets_directory(node):
    elsewhere = node.root / "other" / static_plugin.MANIFEST
    plan(elsewhere).apply()
    plan(node.manifest).apply()
    assert (elsewhere.exists(), node.manifest.exists()) == (False, True)


def test_it_is_settled_only_while_the_machine_has_all_of_it(node, monkeypatch):
    image_steps = []
    monkeypatch.setattr(plugin_image, "plan", lambda _: Plan(image_steps))
    monkeypatch.setattr(static_pods, "directory", lambda _: node.manifest.parent)
    plan(node.manifest, config="sharing").apply()
    assert static_plugin.describe()["settled"] == static_plugin.digest("pod", "sharing")
    image_steps.append(Step("pull", print))
    assert static_plugin.describe()["settled"] == ""
    image_steps.clear()
    node.manifest.write_text("edited")
    assert static_plugin.describe()["settled"] == ""


@pytest.mark.parametrize(("text", "cause"), [("{", "is damaged"), ("[]", "is damaged"), ('{"format": 2}', "Upgrade")])
def test_a_state_that_cannot_be_read_is_not_guessed_at(node, text, cause):
    plan(node.manifest).apply()
    static_plugin.STATE.write_text(text)
    with pytest.raises(GpuNodeError, match=cause):
        static_plugin.pause("upgrade")
    assert node.manifest.exists()


@pytest.mark.parametrize(
    ("config", "flags", "found"),
    [
        ("\ufeffstaticPodPath: /etc/kubernetes/manifests\r\n", [], "/etc/kubernetes/manifests"),
        (json.dumps({"staticPodPath": "/etc/kubelet.d"}), [], "/etc/kubelet.d"),
        ("staticPodPath: pods", [], "pods"),
        ("staticPodPath: /no", ["--pod-manifest-path=/rke2/pod-manifests"], "/rke2/pod-manifests"),
    ],
)
def test_the_running_kubelet_says_where_static_pods_go(tmp_path, config, flags, found):
    (tmp_path / "config").write_text(config, encoding="utf-8")
    assert static_pods.of_running(["--config", str(tmp_path / "config"), *flags], None) == tmp_path / found


@pytest.mark.parametrize(
    ("config", "given", "cause"),
    [
        ("# staticPodPath: /a", None, "from nowhere"),
        ('staticPodPath: ""', None, "from nowhere"),
        ("staticPodPath: config", None, "the one file"),
        ("staticPodPath: /a", "/b", "would never start"),
    ],
)
def test_a_directory_that_the_kubelet_does_not_read_is_refused(tmp_path, config, given, cause):
    (tmp_path / "config").write_text(config)
    with pytest.raises(GpuNodeError, match=cause):
        static_pods.of_running([f"--config={tmp_path}/config"], given)


@pytest.mark.parametrize("installed", ["k3s", "rke2"])
def test_without_a_kubelet_the_installed_distribution_decides(node, monkeypatch, installed):
    monkeypatch.setattr(commands, "find", lambda name: name == installed)
    assert str(static_pods.directory(None)) == f"/var/lib/rancher/{installed}/agent/pod-manifests"
    assert str(static_pods.directory("/mine")) == "/mine"


def test_crio_gets_a_pin_only_where_the_operator_keeps_no_list(tmp_path):
    stopped = crio_daemon.Instance(crio_files.Layout(str(tmp_path / "crio.conf"), str(tmp_path / "conf.d")))
    plugin_image.for_crio(stopped, "", "nvcr.io/plugin:v1@sha256:ab", None).apply()
    (ours,) = (tmp_path / "conf.d").iterdir()
    assert 'pinned_images = ["nvcr.io/plugin@sha256:ab"]' in ours.read_text()

    (tmp_path / "crio.conf").write_text('[crio.image]\npinned_images = ["theirs"]\n')
    plugin_image.for_crio(stopped, "", "nvcr.io/plugin:v1", None).apply()
    assert not ours.exists()
