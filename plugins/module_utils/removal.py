"""Take away what no module of ours has `state: absent` for, and say beforehand what stands in the way."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from .driver import (
    boot_unit,
    cgroup_compat,
    kernel_modules,
    loading,
    mig_state,
    module_options,
    package_set,
    signing,
    state,
)
from .errors import GpuNodeError
from .host import commands, initramfs, kernels, maintenance, record, systemd
from .packages import dnf_config, held_set, ownership
from .packages.node import LOCK_TIMEOUT_OPTION, Node
from .packages.toolkit import TOOLKIT
from .plan import Plan, Step
from .prose import listing
from .runtime import handler_users
from .unattended import service as unattended
from .upgrade import journal

OPTIONS: dict[str, Any] = {
    "operation": {"type": "str", "required": True, "choices": ["inspect", "require_idle", "finish"]},
    "timeout": {"type": "int", "default": 1800},
    "lock_timeout": LOCK_TIMEOUT_OPTION,
}
_STATE = Path("/var/lib/gpunode")
_IN_INITRAMFS = (kernel_modules.BLOCKLIST, module_options.PATH)
_REPOSITORY_FILES = (
    "/etc/apt/sources.list.d/gpunode-{}.sources",
    "/etc/apt/keyrings/gpunode-{}.gpg",
    "/etc/apt/apt.conf.d/90gpunode-{}-proxy",
    "/etc/pki/rpm-gpg/RPM-GPG-KEY-gpunode-{}",
)


def plan(params: Mapping[str, Any], stack: ExitStack) -> Plan:
    operation = params["operation"]
    if operation != "finish":
        _require_idle(plugin_too=operation == "require_idle")
    if operation == "require_idle":
        return Plan()
    node = Node(params, stack)
    driver = package_set.for_removal(node.distribution, node.installed)
    packages = [step for each in (TOOLKIT, driver) for step in held_set.plan_removal(each, node)]
    if operation == "inspect":  # planning has refused packages that others need
        return Plan()
    steps = [*unattended.removal_steps(), *cgroup_compat.UNIT.removal_steps(cgroup_compat.UNIT.observe())]
    is_ours = ownership.read(driver.name).added.intersection(driver.expendable)
    is_loaded = is_ours and systemd.is_booted() and "nvidia" in state.loaded_modules()
    # A console holds nvidia_drm from every boot on, so refusing would never end.
    users = loading.module_users() if is_loaded else []
    if is_loaded and not users:
        steps.append(Step("unload the driver", loading.unload_driver))
    return Plan(
        [*steps, *packages, *_module_settings_steps(), *_link_steps(anyway=bool(packages)), *_file_steps(node)],
        warnings=[f"The driver stays loaded until the next boot, because of {user}." for user in users],
    )


def _require_idle(*, plugin_too: bool) -> None:
    if not systemd.is_booted():
        return
    if boot_unit.is_starting(unattended.UNIT):
        raise GpuNodeError(
            f"{unattended.UNIT} is at work on this node, and would put back what is removed. Wait for it, or stop it."
        )
    upgrade = journal.read()
    if maintenance.holder() or (upgrade and upgrade.is_under_way):
        raise GpuNodeError(
            "An upgrade of this node has not ended, and would leave its cordon and its slot behind. "
            "Wait for it, or run gpunode.stack.upgrade again to finish it."
        )
    users = mig_state.users()
    if users:
        raise GpuNodeError(
            f"The GPUs are in use by {', '.join(users)}, which would lose them. "
            "Drain the node and end these, then run again."
        )
    pods = [pod for pod in handler_users.pods() if "/gpunode-device-plugin-" not in pod]
    if pods and ownership.read(TOOLKIT.name).added:
        raise GpuNodeError(
            f"These pods run through the toolkit's runtime, and could be neither entered nor stopped without it: "
            f"{listing(pods)}. Delete them. If it is the node's default runtime, first set "
            "container_toolkit_runtime_default to false and run gpunode.stack.bootstrap."
        )
    plugins = mig_state.device_plugins() if plugin_too else []
    if plugins:
        raise GpuNodeError(
            f"The device plugin {', '.join(plugins)} still offers the GPUs, so a pod could get one at any moment. If "
            "it is this collection's, run again with gpunode_kubeconfig set. If not, take it off this Node first."
        )


def _module_settings_steps() -> list[Step]:
    present = [path for path in _IN_INITRAMFS if path.exists()]
    images = [image for image in map(initramfs.find, kernels.in_use()) if image]
    # The record goes last, so a run that died between these steps is finished by the next.
    if not present and not (record.PATH.exists() and any(_has_our_settings(image) for image in images)):
        return []
    for image in images:
        image.refuse_without_room()
    rebuilds = [Step(f"rebuild the initramfs of kernel {image.release}", image.rebuild) for image in images]
    return [*(Step(f"remove {path}", path.unlink) for path in present), *rebuilds]


def _has_our_settings(image: initramfs.Image) -> bool:
    lister = commands.find("lsinitramfs") or "lsinitrd"
    return "modprobe.d/gpunode" in commands.run([lister, str(image.path)], timeout=300).stdout


def _link_steps(*, anyway: bool) -> list[Step]:
    """dpkg leaves a removed package's units enabled."""
    links = [link for unit in loading.SERVICES if (link := boot_unit.WANTED / unit).is_symlink()]

    def unlink_dangling() -> None:
        for link in links:
            if not link.exists():
                link.unlink(missing_ok=True)

    is_due = any(anyway or not link.exists() for link in links)
    return [Step("disable the driver's services, where they are gone", unlink_dangling)] if is_due else []


def _file_steps(node: Node) -> list[Step]:
    templates = list(_REPOSITORY_FILES)
    if node.distribution.manager == "dnf":
        templates.append(f"{dnf_config.directories()[0]}/gpunode-{{}}.repo")
    files = [Path(template.format(name)) for template in templates for name in ("driver", "toolkit", "components")]
    files += [kernel_modules.BOOT_LIST, kernel_modules.PEERMEM_LIST, signing.SETTINGS, maintenance.PATH]
    steps = [Step(f"remove {path}", path.unlink) for path in files if path.exists()]
    if journal.DIRECTORY.exists():
        steps.append(Step(f"remove {journal.DIRECTORY}", partial(shutil.rmtree, journal.DIRECTORY)))
    if record.PATH.exists():
        steps.append(Step(f"remove {record.PATH}", record.PATH.unlink))
    return [*steps, Step("remove our directories, where they are empty", _prune)] if steps else []


def _prune() -> None:
    for top in (_STATE, record.PATH.parent, Path("/usr/local/lib/gpunode")):
        for directory, _, _ in os.walk(top, topdown=False):
            with contextlib.suppress(OSError):  # what is in it is the operator's
                os.rmdir(directory)
