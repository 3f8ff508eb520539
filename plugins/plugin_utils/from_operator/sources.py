"""Sort what Helm and kubectl print into the Operator's settings, its ConfigMaps and the Nodes."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from ...module_utils._base import files, limits
from ...module_utils._base.errors import GpuNodeError
from ...module_utils._formats.simple_yaml import likely_cause
from .._formats import yaml_limits
from .settings import Tree, expect

_POLICIES = ("ClusterPolicy", "GPUCluster")
_HELM_HEADING = re.compile(r"\A(USER-SUPPLIED|COMPUTED) VALUES:")
_SECTIONS = {"cdi", "daemonsets", "dcgmExporter", "devicePlugin", "driver", "gfd", "mig", "migManager", "toolkit"}
_GIVE = "Give the output of `helm get values --all RELEASE`, or of `kubectl get clusterpolicy -o json`."


class _Loader(yaml.SafeLoader):
    """A driver's version such as 595.80 is no number."""


for _tag in ("float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _loader, node: node.value)


@dataclass
class Sources:
    values: Tree | None = None
    policy: Tree | None = None
    policy_kind: str = ""
    drivers: dict[str, Tree] = field(default_factory=dict)  # the NVIDIADriver objects
    config_maps: dict[str, Tree] = field(default_factory=dict)
    nodes: dict[str, Tree] = field(default_factory=dict)  # their labels


def read(paths: Sequence[Path]) -> Sources:
    found = Sources()
    for path in paths:
        for document in _documents(path):
            _sort(found, expect(document, dict, f"A document in {path}"), path)
    names = ", ".join(map(str, paths))
    if found.values is None and found.policy is None:
        raise GpuNodeError(f"Found neither Helm values nor a ClusterPolicy in {names}. {_GIVE}")
    if found.values is not None and found.policy is not None:
        raise GpuNodeError(
            f"Found both Helm values and a {found.policy_kind} in {names}, and they may disagree. Give one of them."
        )
    return found


def _documents(path: Path) -> list[Any]:
    """kubectl's JSON may be as large as the cluster. YAML has a limit, since aliases multiply it."""
    try:
        if path.suffix == ".json":
            return [limits.from_json(files.read_bytes(path, limits.REPLY), is_reply=True) or {}]
        content = files.read_bytes(path, limits.DOCUMENT)
        text = content.decode(json.detect_encoding(content))
        # `helm get values` prints a heading, and null for a release with no values.
        return parse(_HELM_HEADING.sub("", text, 1), str(path)) or ([{}] if _HELM_HEADING.match(text) else [])
    except GpuNodeError:
        raise
    except OSError as error:
        raise GpuNodeError(f"{path} cannot be read: {error.strerror}. Check its path.") from None
    except ValueError as error:
        raise GpuNodeError(f"{path} cannot be read: {error}. Save it again as Helm or kubectl prints it.") from None


def parse(text: str, name: str) -> list[Any]:
    try:
        yaml_limits.require(text, _Loader, every_document=True)
        return [document for document in yaml.load_all(text, _Loader) if document is not None]
    except limits.ShapeError as error:
        raise limits.RefusedInputError(name, str(error), "For many Nodes, save `kubectl -o json` as .json.") from None
    except (yaml.YAMLError, ValueError) as error:  # its text would quote the file, which may have a password
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}{likely_cause(text, mark.line + 1)}" if mark else ""
        raise GpuNodeError(f"{name} is not valid YAML{where}, so its settings are unknown. Correct it.") from None


def _sort(found: Sources, document: Tree, path: Path) -> None:
    if "kind" not in document:
        found.values = _merged(found.values or {}, _values(document, path))
        return
    for kind, name, each in _objects(document, path):
        spec = _merged({}, expect(each.get("spec") or {}, dict, f"The spec of {kind} {name}"))
        # Kyverno has a ClusterPolicy too.
        if kind in _POLICIES and str(each.get("apiVersion", "nvidia.com/")).startswith("nvidia.com/"):
            if found.policy is not None:
                raise GpuNodeError(f"{path} has a second {kind}, {name}, and the Operator obeys one. Give that one.")
            found.policy, found.policy_kind = spec, kind
        elif kind == "NVIDIADriver":
            found.drivers[name] = spec
        elif kind == "ConfigMap":
            found.config_maps[name] = expect(each.get("data") or {}, dict, f"The data of ConfigMap {name}")
        elif kind == "Node":
            found.nodes[name] = expect(each["metadata"].get("labels") or {}, dict, f"The labels of Node {name}")


def _objects(document: Tree, path: Path) -> Iterator[tuple[str, str, Tree]]:
    kind = str(document.get("kind"))
    is_list = kind.endswith("List")
    for each in expect(document.get("items") or [], list, f"The items in {path}") if is_list else [document]:
        metadata = expect(
            expect(each, dict, f"An item in {path}").setdefault("metadata", {}), dict, f"{path}: metadata"
        )
        yield str(each.get("kind") or kind.removesuffix("List")), str(metadata.get("name", "")), each


def _values(values: Tree, path: Path) -> Tree:
    if not _SECTIONS & values.keys() and "gpu-operator" in values:  # as a part of another chart
        return expect(values["gpu-operator"] or {}, dict, f"gpu-operator in {path}")
    return values


def _merged(earlier: Tree, later: Tree, depth: int = 0) -> Tree:
    """As Helm does it. The result shares no mapping with an alias, since settings are taken out of it."""
    if depth > limits.DEPTH:
        raise GpuNodeError(f"A file was not read: {limits.too_deep()}. {_GIVE}")
    merged = dict(earlier)
    for name, value in later.items():
        before = merged.get(str(name))
        is_mapping = isinstance(value, dict)
        merged[str(name)] = (
            _merged(before if isinstance(before, dict) else {}, value, depth + 1) if is_mapping else value
        )
    return merged
