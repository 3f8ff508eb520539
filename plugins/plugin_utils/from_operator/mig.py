"""The MIG manager's configs, as groups with a layout."""

from ...module_utils._base.errors import GpuNodeError
from ...module_utils._gpu import mig_declaration, selection
from . import sources
from .inventory import add_group
from .settings import Group, Settings, Translation, Tree, expect
from .sources import Sources

_LABEL = "nvidia.com/mig.config"
_OFF = "all-disabled"
_BUILT_IN = "default-mig-parted-config"


def translate(manager: Settings, found: Sources) -> None:
    result = manager.result
    if manager.switch("enabled") is False:
        manager.spare_all()
        return
    name, default = manager.text("config.name"), manager.text("config.default")
    inline = manager.take_as("config.data", dict) if manager.switch("config.create") else None
    custom = None if name in (None, _BUILT_IN) else _configs(inline or found.config_maps.get(str(name)), str(name))
    if custom == {}:
        manager.lose("config.name", f"The ConfigMap {name} was not given. Add it, for the layouts.")
    manager.lack({"gpuClientsConfig.name": "List its services in gpunode_stop_services."})

    if not found.nodes:
        result.remarks.append(f"Nodes choose a MIG layout by the label {_LABEL}. Give the Nodes, if any has it.")
        for config, entries in (custom or {}).items():
            _add(result, config, entries, [])
        return
    built_in = _configs(found.config_maps.get(_BUILT_IN), _BUILT_IN)
    users: dict[tuple[str, str], tuple[object, list[str]]] = {}
    for node, labels in found.nodes.items():
        config = str(labels.get(_LABEL) or (labels.get("nvidia.com/mig.capable") == "true" and default) or _OFF)
        own = f"{node}-mig-config"  # newer managers write the built-in ones for each node
        configs = custom if custom is not None else _configs(found.config_maps.get(own), own) or built_in
        users.setdefault((config, repr(configs.get(config))), (configs.get(config), []))[1].append(node)
    for (config, _), (entries, hosts) in users.items():
        _add(result, config, entries, hosts)


def _configs(data: Tree | None, name: str) -> Tree:
    where = f"config.yaml of ConfigMap {name}"
    documents = sources.parse(expect((data or {}).get("config.yaml", ""), str, where), where)
    configs = expect(documents[0], dict, where).get("mig-configs") if documents else None
    return {str(key): value for key, value in expect(configs or {}, dict, f"mig-configs in {where}").items()}


def _add(result: Translation, config: str, entries: object, hosts: list[str]) -> None:
    name = f"MIG config {config}"
    if config == _OFF:
        return
    if entries is None:
        result.lost[name] = f"No ConfigMap that was given has it. Give that, or a layout for {', '.join(hosts)}."
        return
    try:
        by_model = _layouts([expect(entry, dict, f"An entry of {name}") for entry in expect(entries, list, name)])
    except GpuNodeError as error:
        result.lost[name] = str(error)
        return
    for model, layout in by_model.items():
        members = hosts if len(by_model) == 1 else []
        group = add_group(result, f"mig {config} {model}", Group({"nvidia_driver_mig_layout": layout}, members))
        if model:
            result.remarks.append(f"The group {group} is only for GPUs with the PCI id {model}.")
    if hosts and len(by_model) > 1:
        result.lost[name] = f"Its layout depends on the GPU. Put {', '.join(hosts)} into the group of their GPU."


def _layouts(entries: list[Tree]) -> dict[str, list[Tree]]:
    """By the device filter, or under "" for any GPU. Of two entries for one GPU, the later one holds."""
    filters = [_filter(entry) for entry in entries]
    layouts = {}
    for model in dict.fromkeys(filters):
        profiles: dict[object, Tree] = {}
        for entry in (entry for entry, its in zip(entries, filters, strict=True) if its in ("", model)):
            counts = expect(entry.get("mig-devices") or {}, dict, "mig-devices")
            counts = {profile: count for profile, count in counts.items() if count != 0}
            if entry.get("mig-enabled") and not counts:
                raise GpuNodeError("It turns MIG on and makes no instance. A layout needs profiles.")
            if entry.get("devices") == selection.ALL:
                profiles = {selection.ALL: counts}
            else:
                indexes = expect(entry.get("devices"), list, "devices")
                profiles.update({expect(index, int, "An entry of devices"): counts for index in indexes})
        alike = {repr(counts): counts for counts in profiles.values()}.values()
        layouts[model] = [
            {"gpus": [gpu for gpu in profiles if profiles[gpu] == counts], "profiles": dict(counts)} for counts in alike
        ]
        mig_declaration.parse(layouts[model])
    return layouts


def _filter(entry: Tree) -> str:
    ids = entry.get("device-filter") or []
    return " or ".join(map(str, ids)) if isinstance(ids, list) else str(ids)
