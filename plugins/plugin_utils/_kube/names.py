"""Names in a cluster: our label, and those that an operator gives."""

import re

from ...module_utils._base.errors import GpuNodeError

PLUGIN_LABEL = "gpunode.stack/device-plugin"
DRA_LABEL = "gpunode.stack/dra"
LABEL_VALUE = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
LABEL_KEY = rf"([-a-z0-9.]{{1,253}}/)?{LABEL_VALUE}"


def release_of(image: str) -> str | None:
    """Only NVIDIA's own name and tags say which release an image holds."""
    tag = re.search(r"(?:^|/)k8s-device-plugin:v([0-9]+(?:\.[0-9]+)+)", image)
    return tag[1] if tag else None


def check_name(option: str, value: str, longest: int = 63) -> None:
    if len(value) > longest or not re.fullmatch(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?", value):
        raise GpuNodeError(
            f"{option} is {value!r}, which Kubernetes does not take as a name. "
            f"Use up to {longest} lower-case letters, digits and inner hyphens."
        )
