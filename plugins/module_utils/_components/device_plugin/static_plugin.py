"""The device plugin as a static pod. Its manifest lies where the kubelet reads it, unless someone has paused it."""

from __future__ import annotations

import contextlib
import os
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from ..._base import records, waiting
from ..._base.errors import GpuNodeError
from ..._base.files import STATE_DIRECTORY, read_text, read_verbatim, same_file, sync_directory, write_atomically
from ..._base.plan import Diff, Plan, Step, remove_file, set_file
from ..._gpu import access, gpu_users
from ..._host import locks, processes
from ..._kubelet import static_pods

MANIFEST = "gpunode-device-plugin.yaml"
CONFIG = Path("/etc/gpunode/device-plugin/config.yaml")
STATE = STATE_DIRECTORY / "device-plugin.json"
MARKER = "GPUNODE_STATIC_POD"  # in its environment, which tells it from any other plugin
UPGRADE = "upgrade"
MIG = "mig"  # lasts for one task, so a later run that finds it knows that its owner is dead


@dataclass(frozen=True)
class State:
    path: Path
    manifest: str
    image: str
    paused_by: tuple[str, ...] = ()

    @property
    def served(self) -> str:
        return "" if self.paused_by else self.manifest

    def without(self, *holders: str) -> State:
        return replace(self, paused_by=tuple(holder for holder in self.paused_by if holder not in holders))


def read() -> State | None:
    def build(stored: records.Fields) -> State:
        return State(Path(stored["path"]), stored["manifest"], stored["image"], tuple(stored["paused_by"]))

    text, so = read_text(STATE), "the static device plugin can be neither paused nor changed"
    remedy = "Move it away and run gpunode.stack.bootstrap to write it again."
    return records.parse(text, build, STATE, so=so, remedy=remedy) if text else None


def is_installed() -> bool:
    return STATE.exists() or bool(_manifests(None))


def paused_by() -> list[str]:
    state = read()
    return list(state.paused_by) if state else []


def describe() -> dict[str, Any]:
    """`settled` is the digest of a pod that needs nothing done, which saves a bootstrap the call to find that out."""
    from . import plugin_image  # with HTTP and TLS, which the boot gate would wait for

    state = read()
    settled = ""
    if state and state.image and not state.paused_by:
        config = read_text(CONFIG)
        with contextlib.suppress(GpuNodeError):  # planning it will say what is wrong
            as_is = replace(state, path=static_pods.directory(None) / MANIFEST)
            plans = (install_plan(as_is, config, replaces_another=False), plugin_image.plan(state.image))
            settled = "" if any(plan.steps or plan.warnings for plan in plans) else digest(state.manifest, config)
    return {"installed": is_installed(), "paused_by": paused_by(), "settled": settled}


def digest(manifest: str, config: str) -> str:
    import hashlib  # not for the boot gate

    return hashlib.sha256(f"{manifest}\0{config}".encode()).hexdigest()[:16]


def pause(by: str, timeout: float = 120) -> bool:
    """Keep it off the node until resume(by), reboots included. False if there is no static pod."""
    if not is_installed():
        return False
    with locks.editing(STATE.parent):
        state = read() or _as_found()
        _store(replace(state, paused_by=tuple(sorted({*state.paused_by, by}))))
    _await_exit(timeout)
    return True


def resume(by: str) -> bool:
    """It starts again once nobody has it paused. False if there is no static pod."""
    if not STATE.exists():
        return False
    with locks.editing(STATE.parent):
        state = read()
        if state:
            _store(state.without(by, *([MIG] if by == UPGRADE else [])))
    return True


def install_plan(wanted: State, config: str, *, replaces_another: bool) -> Plan:
    """`replaces_another` says that the caller takes the present plugin away before it applies this."""
    before, path = read(), wanted.path
    wanted = replace(wanted, paused_by=before.without(MIG).paused_by if before else ())
    others = [] if replaces_another else [gpu_users.describe(process) for process in _plugins(ours=False)]
    rivalry = (
        f"Another device plugin runs on this node, {', '.join(others)}, and two fight over the GPUs. If it is this "
        "collection's DaemonSet, run with cluster credentials, which take it off the Node. If not, remove it, or keep "
        "it by setting k8s_gpu_stack_device_plugin (the module's mode) to external."
    )
    if others and not _manifests(before) and wanted.served:
        raise GpuNodeError(rivalry)
    steps = _removal_steps([stray for stray in _manifests(before) if not same_file(stray, path)])
    steps += set_file(CONFIG, read_verbatim(CONFIG), config)
    present = read_verbatim(path)
    if present != wanted.served:
        summary = f"{'write' if wanted.served else 'remove'} {path}"
        steps.append(Step(summary, partial(_install, wanted), Diff(str(path), present, wanted.served)))
    elif wanted != before:
        steps.append(Step(f"write {STATE}", partial(_install, wanted)))
    return Plan(steps, {"paused_by": list(wanted.paused_by)}, [rivalry] if others else [])


def removal_plan() -> Plan:
    state = read()
    steps = _removal_steps(_manifests(state))
    if not steps and _plugins(ours=True):  # an earlier run did not see it end
        steps.append(Step("wait for the static device plugin to end", _await_exit))
    steps += remove_file(CONFIG, read_verbatim(CONFIG))
    steps += [Step(f"remove {STATE}", STATE.unlink)] if state else []
    return Plan(steps, {"paused_by": list(state.paused_by) if state else []})


def _removal_steps(paths: list[Path]) -> list[Step]:
    steps = [step for path in paths for step in remove_file(path, read_verbatim(path))]
    return [*steps, Step("wait for the static device plugin to end", _await_exit)] if steps else []


def _manifests(state: State | None) -> list[Path]:
    """The machine is asked too, since the state may have been lost."""
    paths = [*([state.path] if state else []), *(directory / MANIFEST for directory in static_pods.USUAL)]
    return list({os.path.realpath(path): path for path in paths if os.path.isfile(path)}.values())


def _as_found() -> State:
    path = _manifests(None)[0]
    return State(path, read_text(path), "")


def _install(wanted: State) -> None:
    with locks.editing(STATE.parent):
        now = read()  # a pause may have begun or ended since the plan
        _store(replace(wanted, paused_by=now.without(MIG).paused_by if now else ()))


def _store(state: State) -> None:
    """The state goes first, so that whoever comes after a crash still has the manifest."""
    stored = {**asdict(state), "path": str(state.path)}
    for path, text in ((STATE, records.as_text(stored)), (state.path, state.served)):
        if not text:
            path.unlink(missing_ok=True)
        elif read_verbatim(path) != text:
            write_atomically(path, text.encode())  # the kubelet passes over the draft, whose name is hidden
    if not state.served and state.path.parent.is_dir():
        sync_directory(state.path.parent)  # or a power cut could bring a paused plugin back


def _plugins(*, ours: bool) -> list[processes.Process]:
    return [each for each in access.plugins() if (found := each.environment()) and (MARKER in found) == ours]


def _await_exit(timeout: float = 120) -> None:
    left = waiting.poll(lambda: _plugins(ours=True), lambda found: not found, timeout=timeout, interval=0.5)
    if left:
        raise GpuNodeError(
            f"The static device plugin, {gpu_users.describe(left[0])}, still uses the GPUs {timeout:g} s after its "
            "manifest was taken away. Only a running kubelet stops it: see `journalctl -u kubelet`, then run again."
        )
