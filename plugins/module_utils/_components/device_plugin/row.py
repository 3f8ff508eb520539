"""The device plugin, and the pods that it gives GPUs to. The controller deploys it."""

from __future__ import annotations

from pathlib import Path

from ..._base.errors import GpuNodeError
from ..._base.findings import Check
from ..._base.plan import Step
from ..._gpu import access, gpu_users, mig_state
from ..._host import record
from ..component import Component, daemons_of
from ..departure import Departure, Removal, removing
from . import checks, static_plugin


class DevicePlugin(Component):
    name = "device_plugin"
    checks = (
        # The plugin withdraws a GPU for the Xid of a memory fault.
        Check(
            "plugin.registered", checks.plugin_registered, ("driver.cdi", "driver.mps", "runtime.cgroups", "gpu.memory")
        ),
        # After the wait for the plugin.
        Check("gpu.withheld", checks.kept_from_pods, ("driver.responds",), optional=True),
        Check("runtime.access", checks.only_on_request, ("runtime.live",)),
        Check("pods.devices", checks.devices_kept, ("driver.responds",), optional=True),
        Check("pods.reload", checks.safe_from_reloads, ("driver.responds",), optional=True),
    )

    def pause(self) -> None:
        static_plugin.pause(static_plugin.UPGRADE)

    def resume(self) -> None:
        static_plugin.resume(static_plugin.UPGRADE)

    def require_removable(self, departure: Departure) -> None:
        found, daemons = mig_state.users() if departure.is_live else [], daemons_of(departure.rows)
        users = gpu_users.names(user for user in found if not gpu_users.is_of(user, daemons))
        if users:
            raise GpuNodeError(
                f"The GPUs are in use by {', '.join(users)}, which would lose them. "
                "Drain the node and end these, then run again."
            )

    def withdraw(self, departure: Departure) -> Removal:
        from . import plugin_image

        def require_closed() -> None:
            departure.require_removable()
            departure.require_no_plugin()

        if static_plugin.is_installed():
            # The pod's state goes last, since it tells the next run that work is left.
            image, pod = plugin_image.plan(None), static_plugin.removal_plan()
            closing = Step("make sure that no pod has come meanwhile, and that none can", require_closed)
            return Removal(steps=[*image.steps, *pod.steps, closing], warnings=[*pod.warnings, *image.warnings])
        if not departure.is_dry:  # or the Node still has its label
            require_closed()
        return Removal()

    def remove(self, departure: Departure) -> Removal:
        """A plugin that is killed leaves its sockets, and every plugin leaves its CDI specs."""
        if not (departure.is_live and record.PATH.exists()):
            return Removal()
        sockets = filter(Path.is_socket, gpu_users.PLUGIN_SOCKETS.glob("nvidia-*.sock"))
        specs = access.PLUGIN_SPECS.parent.glob("k8s.device-plugin.nvidia.com-*.json")
        return Removal(steps=removing(sorted([*sockets, *specs])))
