"""Each fault gives one failure, which names it. With -s, this prints the table of faults and findings."""

import json

import pytest

from tests.support import hardware
from tests.support.containment import restart_plugin
from tests.support.faults import SPEC, await_pod, create_workload, findings, log_in_kernel, troubles

XID = "NVRM: Xid (PCI:0001:00:01): "
NVML = "/usr/lib/x86_64-linux-gnu/libnvidia-ml.so"
NO_API_SERVER = "IPAddressDeny=any IPAddressAllow=localhost"


def expect(node, fault, check, *texts, status="fail", **options):
    found = findings(node, **options)
    assert troubles(found) == {check: status}, found
    finding = found[check]
    print(f"\n| {fault} | {status} {check} | {finding['cause']} | {finding['evidence']} |")
    for text in texts:
        assert text in " ".join(map(str, finding.values()))


def credentials_for_nodes_only(node, directory, verbs):
    user = f"may-{verbs.replace(',', '-')}"
    node.lab.kubectl("create", "clusterrole", user, f"--verb={verbs}", "--resource=nodes")
    node.lab.kubectl("create", "clusterrolebinding", user, f"--clusterrole={user}", f"--user={user}")
    cluster = node.lab.cluster
    (directory / user).write_text(cluster.credentials(user, "viewers", f"https://127.0.0.1:{cluster.port}"))
    return str(directory / user)


def patch_status(node, **status):
    node.lab.kubectl("patch", "node", node.name, "--subresource=status", f"--patch={json.dumps({'status': status})}")


@pytest.mark.exhaustive
def test_faults_that_nvidia_smi_does_not_show(node, tmp_path):
    log_in_kernel(node, f"{XID}31, pid=7, name=python, MMU Fault", f"{XID}119, Timeout waiting for RPC from GSP!")
    expect(node, "fatal Xid", "driver.xid", "GPU 0001:00:01.0 had the fatal Xid 119")
    log_in_kernel(node, "gpunode: GPU 0001:00:01.0 was reset", f"{XID}13, pid=8, name=python, Graphics Exception")
    expect(node, "GPU that the plugin has withdrawn", "plugin.registered", "offers too few GPUs")
    restart_plugin(node)

    # A number at which the module does not answer.
    node.sh(
        "major=$(stat -c %Hr /dev/nvidia-uvm) && mv /dev/nvidia-uvm /dev/sound-uvm && "
        "mknod /dev/nvidia-uvm c $major 7 && ln -s /dev/nvidia-uvm /dev/char/$major:7 && nvidia-smi -L"
    )
    expect(node, "broken nvidia_uvm", "driver.cuda", "nvidia_uvm", "999")

    node.sh(f"mv /dev/sound-uvm /dev/nvidia-uvm && cp {SPEC} /root/spec && sed -i s/580.95.05/570.86.15/ {SPEC}")
    expect(node, "stale CDI spec", "driver.cdi", "570.86.15 no longer exists")
    node.sh(f"cp /root/spec {SPEC}")

    viewer = credentials_for_nodes_only(node, tmp_path, "get,list")
    in_namespace = (f"{verb} pods in namespace gpunode-probe" for verb in ("create", "get", "delete"))
    expect(node, "missing RBAC", "cluster.access", "list pods;", *in_namespace, kubeconfig=viewer, probe=True)
    # All is undone, and without a probe those credentials are enough.
    found = findings(node, kubeconfig=viewer)
    assert (troubles(found), found["cluster.allocatable"]["status"]) == ({}, "ok")
    assert "Xid 13" in found["driver.xid"]["evidence"]


@pytest.mark.exhaustive
def test_faults_above_the_driver(node, tmp_path):
    assert {finding["status"] for finding in findings(node, probe=True).values()} == {"ok"}

    blind = credentials_for_nodes_only(node, tmp_path, "list")
    expect(node, "no right to get a Node", "cluster.access", "permission to get nodes", kubeconfig=blind)

    node.sh(f"mkdir -p /etc/cdi && sed s/580.95.05/570.86.15/ {SPEC} >/etc/cdi/old.yaml")
    expect(node, "stale spec of someone else's", "driver.cdi", "Delete /etc/cdi/old.yaml", status="warn")
    node.sh(f"rm /etc/cdi/old.yaml && cp {SPEC} /run/cdi/twin.yaml")
    expect(node, "rival CDI spec", "driver.cdi", "Delete /var/run/cdi/twin.yaml", status="warn")

    node.sh(f"rm /run/cdi/twin.yaml && systemctl set-property --runtime kubelet {NO_API_SERVER}")
    with node.lab.cluster.controllers.frozen():  # or the Node would soon be marked as unreachable
        patch_status(node, allocatable={"nvidia.com/gpu": "1"})
        expect(node, "allocatable count wrong", "cluster.allocatable", "1 nvidia.com/gpu, while the kubelet has 2")
        patch_status(node, nodeInfo={"bootID": "earlier"})
        expect(node, "Ready that predates this boot", "cluster.ready", "its Ready predates this boot")

    node.sh("sed -i s/runtimes.nvidia/runtimes.other/ /etc/containerd/config.toml && systemctl restart containerd")
    expect(node, "runtime not live", "runtime.live", "missing from the running containerd")


@pytest.mark.exhaustive
def test_faults_of_running_pods_and_a_probe_that_is_required(node):
    node.lab.kubectl("cordon", node.name)
    assert findings(node, probe=True, probe_required=True)["cluster.probe"]["status"] == "ok"
    node.lab.kubectl("uncordon", node.name)

    node.sh("mkdir /dev/links && mv /dev/char/195:* /dev/links")
    create_workload(node, "Pod", "trainer", gpus=2)
    await_pod(node, "trainer", "Running")
    node.sh("mv /dev/links/* /dev/char")
    expect(node, "container that a reload would hurt", "pods.reload", "pod default/trainer", status="warn")

    node.sh("systemctl daemon-reload")
    expect(node, "container has lost its GPU", "pods.devices", "pod default/trainer", probe=True)
    found = findings(node, probe=True, probe_required=True)
    assert list(troubles(found).items()) == [("cluster.probe", "fail"), ("pods.devices", "fail")]
    assert found["cluster.probe"]["evidence"] == "every GPU is allocated"


@pytest.mark.exhaustive
def test_faults_of_the_driver(node):
    release = node.sh("uname -r")
    node.sh(
        f"cp /boot/grub/grub.cfg /root && sed -i s/{release}/9.9.9/g /boot/grub/grub.cfg && "
        f"ln /boot/vmlinuz-{release} /boot/vmlinuz-9.9.9 && mkdir -p /lib/modules/9.9.9/kernel && depmod 9.9.9"
    )
    expect(node, "next kernel without a module", "driver.next_boot", "kernel 9.9.9 has no nvidia module")
    node.sh("cp /root/grub.cfg /boot/grub && rm -r /boot/vmlinuz-9.9.9 /lib/modules/9.9.9")

    node.sh(f"cp {NVML}.580.95.05 {NVML}.595.71.05 && ln -sf {NVML}.595.71.05 {NVML}.1")
    expect(node, "versions that differ", "driver.versions", "580.95.05", "595.71.05")
    node.sh(f"ln -sf {NVML}.580.95.05 {NVML}.1 && rm {NVML}.595.71.05")

    node.remove_plugin()
    node.sh("nvidia-smi -i 0 -mig 1")
    expect(node, "MIG on with no instances", "driver.mig", "no instances")

    log_in_kernel(node, f"{XID}48, pid=7, name=python, An uncorrectable double bit error")
    hardware.fit(node, "switches=4")
    hardware.reload_driver(node)  # which also clears the Xid
    expect(node, "fabric not ready", "driver.fabric", "no fabric manager")

    node.sh(f"systemctl stop nvidia-persistenced && {hardware.UNLOAD}")
    expect(node, "module absent", "driver.loaded", "the nvidia kernel module is not loaded")
    node.sh("echo 1 >/sys/module/module/parameters/sig_enforce && ! modprobe nvidia")
    expect(node, "module rejected", "driver.loaded", "rejects its signature", "nvidia_driver_signing_key")

    log_in_kernel(node, f"{XID}79, GPU has fallen off the bus.")
    node.sh("echo 1 >/sys/bus/pci/devices/0001:00:01.0/remove")
    expect(node, "GPU missing", "gpu.present", "1 of 2 expected GPUs", "0001:00:01): 79")


@pytest.mark.exhaustive
def test_faults_that_a_reset_leaves(node):
    create_workload(node, "Pod", "trainer")
    await_pod(node, "trainer", "Running")
    log_in_kernel(node, f"{XID}79, GPU has fallen off the bus.")  # of a boot that is about to end
    node.write("/etc/systemd/system/kubelet.service.d/cut.conf", "[Service]\n" + NO_API_SERVER.replace(" ", "\n"))
    node.sh("sync")
    node.lab.reset()
    node.sh("timeout 200 sh -c 'until test -S /var/lib/kubelet/pod-resources/kubelet.sock; do sleep 1; done'")
    hardware.settle(node)
    expect(node, "kubelet unheard since a reset", "cluster.ready", "an earlier boot id", timeout=10)

    node.sh("systemctl set-property --runtime kubelet IPAddressDeny=")
    await_pod(node, "trainer", "Failed")
    texts = ("UnexpectedAdmissionError", "default/trainer (no controller)")
    expect(node, "pod dead after a reset", "pods.admission", *texts, status="warn", timeout=120)
