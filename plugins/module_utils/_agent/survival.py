"""Keep the kubelet from the API server until the device plugin has registered, so that it admits its GPU pods again.

systemd sets the filter before this program starts and lifts it when this program ends, however that happens.
"""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Collection
from pathlib import Path

from .._base import waiting
from .._base.errors import GpuNodeError
from .._base.files import write_atomically
from .._components.device_plugin import static_plugin
from .._host import commands, systemd
from .._kubelet import kubelet, pod_resources
from . import holds, reports

UNIT = "gpunode-hold.service"
KUBELET = "kubelet.service"
DUE = reports.DIRECTORY / "hold-due"
HOLDING = reports.DIRECTORY / "holding"
IMPOSE = ("set-property", "--runtime", KUBELET, "IPAddressDeny=any", "IPAddressAllow=localhost")
LIFT = ("set-property", "--runtime", KUBELET, "IPAddressDeny=", "IPAddressAllow=")


def request() -> None:
    """A node that has never offered a GPU has no pod to save, and may need the API server to join."""
    if pod_resources.GPU_RESOURCE_PREFIX not in holds.checkpoint():
        return
    try:
        if static_plugin.paused_by():  # an upgrade has rebooted a drained node, and no plugin will come
            return
        if has_own_filter():  # it came after bootstrap, or an image build could not see it
            raise GpuNodeError(
                f"Delaying the kubelet would replace the address filter of {KUBELET}. Move those rules to a firewall."
            )
        write_atomically(DUE, b"")
    except GpuNodeError as error:
        print(f"GPU pods will not survive this boot. {error}", flush=True)


def has_own_filter() -> bool:
    filters = systemd.properties(KUBELET, "IPAddressAllow", "IPAddressDeny")
    return any(filters.values()) and not HOLDING.exists()


def allocated_resources(checkpoint: str) -> set[str]:
    """The checkpoint's format is the kubelet's own, so this is only a hint at what to wait for."""
    return set(re.findall(r'"ResourceName":\s*"(nvidia\.com/[^"]+)"', checkpoint))


def is_registered(offered: Collection[str], allocated: Collection[str]) -> bool:
    """With MIG, the plugin registers one resource after another."""
    return bool(offered) and set(allocated) <= set(offered)


def await_plugin(timeout: float) -> bool:
    began, allocated = time.monotonic(), allocated_resources(holds.checkpoint())

    def look() -> bool:
        _fail_attempts_to_connect()
        if not any(holds.SOCKETS.glob("nvidia-*.sock")):
            return False
        try:
            return is_registered(pod_resources.allocatable_devices(Path(kubelet.observe().root_dir)), allocated)
        except (GpuNodeError, OSError):  # the kubelet is not up yet
            return False

    registered = waiting.poll(look, bool, timeout=timeout)
    if registered:
        print(f"The device plugin registered after {time.monotonic() - began:.0f} s.")
    else:
        print(
            f"The device plugin has not registered {', '.join(sorted(allocated)) or 'any GPU'} in {timeout:g} s. "
            "The kubelet goes on, and will reject the pods that had those. Read the log of the plugin's static pod."
        )
    return registered


def _fail_attempts_to_connect() -> None:
    """The filter drops packets, so a call to the API server would hang for 30 s, and static pods wait for such calls.

    Where ss or the kernel cannot do this, the hold only takes that much longer.
    """
    with contextlib.suppress(GpuNodeError):
        cgroup = systemd.properties(KUBELET, "ControlGroup").get("ControlGroup")  # EKS has it in runtime.slice
        if cgroup:
            commands.run(["ss", "--kill", "--tcp", "--numeric", "state", "syn-sent", "cgroup", cgroup], timeout=5)


def lift_leftover() -> None:
    """For the case that systemd's own attempt has failed."""
    if HOLDING.exists() and systemd.state(UNIT) in ("inactive", "failed"):
        commands.output(["systemctl", *LIFT])
        HOLDING.unlink(missing_ok=True)
