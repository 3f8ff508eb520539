"""EKS. Once a boot finds NVIDIA's runtime, nodeadm writes its handler in place of runc's, and as the default.

A node gets that handler at once, so that new and rebooted nodes of a pool want the same of the cluster.
"""

from collections.abc import Callable
from dataclasses import replace

from ....module_utils._base.plan import Plan
from ....module_utils._host.config_files import Change
from ....module_utils._runtimes.cri import LiveConfig
from ..._toml.action import Node
from . import catching_up, containerd_owned
from .observed import SeenContainerd
from .request import Wanted

_NAME, _BINARY = "nvidia", "/usr/bin/nvidia-container-runtime"


def plan(node: Node, wanted: Wanted, seen: SeenContainerd, edit: Callable[[Wanted], Plan]) -> Plan:
    current, record = containerd_owned.current_of(seen), seen.record
    if not wanted.present and record.text:
        if containerd_owned.declared_handler(seen, "runc"):
            return edit(wanted)
        # A boot has replaced our edits with nodeadm's own.
        steps = catching_up.writing(node, wanted, seen, [Change(record.path, record.text, None)], config=seen.config)
        return replace(containerd_owned.plan_untouched(wanted, seen), steps=steps)
    if not wanted.present or wanted.binary != _BINARY:
        return containerd_owned.plan_untouched(wanted, seen)

    handler = containerd_owned.handler_for(wanted, current)
    wanted = replace(wanted, name=handler or _NAME)
    default = _default_after_boot(wanted, seen, current)
    if current and wanted.enable_cdi not in (None, current.cdi_enabled):
        raise containerd_owned.needs_owner(wanted, seen, [f"CDI is {'on' if current.cdi_enabled else 'off'}"])
    is_default = current is not None and current.default_handler == wanted.name
    if not (seen.running or wanted.restart):  # an image, which no pod sees before a boot
        made = Plan(facts={**catching_up.facts(wanted, []), "cdi_enabled": bool(current and current.cdi_enabled)})
    elif handler and not record.text and wanted.default in (None, is_default):
        made = containerd_owned.plan_untouched(wanted, seen)
    elif seen.program is None:
        raise containerd_owned.needs_owner(wanted, seen, [f"it lacks {_NAME}, and its binary cannot verify an edit"])
    else:
        made = edit(replace(wanted, enable_cdi=None))
    warnings = list(made.warnings)
    if default == _NAME and not is_default and wanted.default is None:
        warnings.append(
            f"From the next boot on, EKS's nodeadm makes {_NAME} containerd's default handler, so every pod will run "
            "through NVIDIA's runtime. Set container_toolkit_runtime_default to true to have that now, or to false "
            "for the NodeConfig that keeps runc."
        )
    return replace(made, facts={**made.facts, "handler": wanted.name, "default_handler": default}, warnings=warnings)


def _default_after_boot(wanted: Wanted, seen: SeenContainerd, current: LiveConfig | None) -> str:
    """Refuses one that was not asked for, or that would have no table."""
    given = seen.node_config
    if given:
        default = given.default or _NAME
        if default not in (_NAME, *given.handlers):
            unmet = f"the NodeConfig makes {default} the default, and after the next boot there is no table for it"
            raise containerd_owned.needs_owner(replace(wanted, default=bool(wanted.default)), seen, [unmet])
    elif current and (current.default_handler != "runc" or (_NAME in current.handlers and not seen.record.text)):
        default = current.default_handler  # only a NodeConfig, or a boot, makes the config so
    else:
        default = _NAME
    if wanted.default not in (None, default == wanted.name):
        raise containerd_owned.needs_owner(wanted, seen, [f"after the next boot its default handler is {default}"])
    return default
