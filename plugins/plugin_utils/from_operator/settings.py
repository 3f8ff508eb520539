"""The Operator's settings, from which each rule takes its own, so that what is left can be named."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ansible.module_utils.parsing.convert_bool import boolean

from ...module_utils._base.errors import GpuNodeError

Tree = dict[str, Any]
Kind = TypeVar("Kind")

_WORDS = {dict: "a mapping", list: "a list", str: "a text", int: "a whole number", bool: "true or false"}
_EMPTY: tuple[object, ...] = (None, "", [], {})


def expect(value: object, kind: type[Kind], name: str) -> Kind:
    if type(value) is not kind:
        found = _WORDS.get(type(value), "something else")
        raise GpuNodeError(f"{name} is {found} where {_WORDS[kind]} belongs, so no inventory was made. Correct it.")
    return value


@dataclass
class Group:
    variables: Tree = field(default_factory=dict)
    hosts: list[str] = field(default_factory=list)


@dataclass
class Translation:
    everyone: Group = field(default_factory=Group)
    groups: dict[str, Group] = field(default_factory=dict)
    lost: dict[str, str] = field(default_factory=dict)  # settings with no equal, each with what to do
    needless: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)


@dataclass
class Settings:
    """A path is names with dots between them. A list of `env` counts as a mapping."""

    tree: Tree
    result: Translation
    prefix: str = ""

    def within(self, path: str) -> "Settings":
        tree, prefix = self.tree, self.prefix
        for name in path.split("."):
            prefix += name
            if name == "env" and isinstance(tree.get(name), list):
                entries = [expect(entry, dict, f"An entry of {prefix}") for entry in tree[name]]
                tree[name] = {str(entry.get("name")): entry.get("value", entry.get("valueFrom")) for entry in entries}
            tree[name] = expect({} if tree.get(name) in _EMPTY else tree[name], dict, prefix)
            tree, prefix = tree[name], f"{prefix}."
        return Settings(tree, self.result, prefix)

    def take(self, path: str) -> Any:
        """None for one that is not set."""
        section, _, name = path.rpartition(".")
        value = (self.within(section) if section else self).tree.pop(name, None)
        return None if value in _EMPTY else value

    def take_as(self, path: str, kind: type[Kind]) -> Kind | None:
        value = self.take(path)
        return None if value is None else expect(value, kind, self.prefix + path)

    def text(self, path: str) -> str | None:
        value = self.take(path)
        return None if value is None else expect(str(value) if type(value) is int else value, str, self.prefix + path)

    def switch(self, path: str) -> bool | None:
        value = self.take(path)
        try:
            return None if value is None else bool(boolean(value))
        except TypeError:
            return expect(value, bool, self.prefix + path)

    def lose(self, path: str, advice: str = "") -> None:
        self.result.lost[self.prefix + path] = advice

    def lack(self, advice: Mapping[str, str]) -> None:
        """These have no equal. One that is off is no loss."""
        for path, text in advice.items():
            if self.take(path) not in (None, False):
                self.lose(path, text)

    def spare(self, *paths: str) -> None:
        """These have no work left to do on a node of ours."""
        self.result.needless.extend(self.prefix + path for path in paths if self.take(path) is not None)

    def spare_all(self) -> None:
        if any(self.rest()):
            self.result.needless.append(f"{self.prefix}*")
        self.tree.clear()

    def lose_rest(self) -> None:
        self.result.lost.update(dict.fromkeys(self.rest(), ""))

    def rest(self) -> Iterator[str]:
        for name, value in list(self.tree.items()):
            if name == "env" and isinstance(value, list):
                yield from self.within(name).rest()
            elif isinstance(value, dict):
                yield from Settings(value, self.result, f"{self.prefix}{name}.").rest()
            elif value not in _EMPTY:
                yield f"{self.prefix}{name}"


def given(**variables: object) -> Tree:
    return {name: value for name, value in variables.items() if value is not None}
