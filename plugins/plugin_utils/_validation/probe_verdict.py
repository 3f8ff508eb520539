"""What the probe pod's end says of its node."""

import re

from ...module_utils._base.findings import Finding, fail, ok, skipped, warn
from ...module_utils._gpu import cuda_kernel
from ...module_utils._kubelet.pod_resources import GPU_RESOURCE_PREFIX
from .._kube import pods, probe
from .._kube.api import Object

ALL_ALLOCATED = "every GPU is allocated"
_GPU = r"(?m)^GPU \d+: .*\(UUID: (\S+)\)$"
_NO_MEMORY = "the probe pod opened its GPU, and had too little memory for the CUDA kernel"
_NO_CUDA = "a pod cannot start CUDA although nvidia-smi works in it"
_MEND_CUDA = (
    "Run gpunode.stack.validate with gpunode_repair=true, which renews the device files and our CDI spec. Check that "
    "the toolkit's supported-driver-capabilities has compute, and that the toolkit is new enough to know this driver's "
    "libraries."
)


def judge_probe(pod: Object, timeout: int) -> Finding:
    status = pod["status"]
    if status.get("phase") == "Succeeded":
        return judge_report(probe.report(pod))
    if status.get("reason", "").startswith(f"OutOf{GPU_RESOURCE_PREFIX}"):
        return skipped(ALL_ALLOCATED)  # another pod took the last one first
    # The pod asks for no memory, so its limit is a namespace's default, and a CUDA context can take more than that.
    if probe.ran_out_of_memory(pod) and re.search(_GPU, probe.report(pod)):
        so_far, fix = judge_report(probe.report(pod)), "Raise the default memory limit of its namespace to 1Gi."
        return so_far if so_far.status == "fail" else warn(pods.condition(pod), cause=_NO_MEMORY, fix=fix)
    if pods.has_ended(pod):
        fix = (
            "The evidence has the kubelet's reason. The probe image (k8s_gpu_stack_probe_image) needs glibc, as "
            "nvidia-smi does. The probe is not root, so /dev/nvidia* must be open to every user."
        )
        return fail(pods.condition(pod), cause="a pod could not open its GPU", fix=fix)
    fix = (
        "Check that the node can pull the probe image and set up a pod's network, or raise k8s_gpu_stack_probe_timeout."
    )
    if pod.get("spec", {}).get("imagePullSecrets"):
        fix += f" Its pull secrets have to be in the namespace {pod['metadata']['namespace']}."
    return fail(pods.condition(pod), cause=f"the probe pod did not finish in {timeout} s", fix=fix)


def judge_report(report: str) -> Finding:
    gpus = re.findall(_GPU, report)
    instances = re.findall(r"(?m)^ +MIG .*\(UUID: \S+\)$", report)
    if len(gpus) > 1 or len(instances) > 1:
        return fail(
            f"a pod that asked for one sees {len(gpus)} GPUs" + f" and {len(instances)} MIG devices" * bool(instances),
            cause="a pod is given GPUs that are not its own",
            fix="The runtime ignores the device plugin's choice. See runtime.access, and look for a hook or a webhook "
            "that sets NVIDIA_VISIBLE_DEVICES.",
        )
    if lacking := re.findall(r"(?m)^lacks: (\S+)$", report):
        return fail(f"the pod cannot open {' or '.join(lacking)}", cause=_NO_CUDA, fix=_MEND_CUDA)
    if not gpus:
        return ok(
            "a pod that asked for one GPU ran `nvidia-smi -L`. It left no report, as with an image that has no shell, "
            "so the number of its GPUs and CUDA were not checked"
        )
    proof, detail = cuda_kernel.read(report), "in the pod, "
    if proof.verdict == "faulty":
        return fail(detail + proof.detail, cause=cuda_kernel.FAULT, fix=cuda_kernel.RESET, gpus=gpus, remedy="reset")
    if proof.verdict == "no_cuda":
        return fail(detail + proof.detail, cause=_NO_CUDA, fix=_MEND_CUDA)
    if proof.verdict in ("garbled", "unknown"):
        return warn(detail + proof.detail, cause=cuda_kernel.DOUBT, fix=cuda_kernel.TRY_A_JOB)
    if proof.verdict == "right":
        return ok("a pod sees exactly one GPU, and a CUDA kernel is right there")
    found = "".join(f", has {name}" for name in re.findall(r"(?m)^has: (\S+)$", report))
    if proof.verdict == "busy":
        why = f"its GPU is {proof.detail}"
    else:
        why = "that is off, or GPUs are shared" if probe.NO_KERNEL in report else proof.detail
    return ok(f"a pod sees exactly one GPU{found}. CUDA was not run in it: {why}")
