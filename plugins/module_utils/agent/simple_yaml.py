"""As much YAML as kubeconfigs are written in, since nodes have no YAML library. Every scalar comes back as text."""

from __future__ import annotations

import json
import re
from typing import Any

_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^']|'')*'"""
_KEY = re.compile(rf"""({_QUOTED}|[^\s"'\[{{#](?:(?! #).)*?) *:(?:[ \t]+|$)""")
_FLOW_TOKEN = re.compile(rf"""\s*({_QUOTED}|#.*|[\[\]{{}},:]|(?:[^\s\[\]{{}},:]|:(?![\s\[\]{{}},])| +(?=[^\s#]))+)""")
_ITEM = re.compile(r"-(?: +|$)")


class YamlError(ValueError):
    """It names the line, and never quotes it: the line may hold a key."""


def parse(text: str) -> Any:
    text = text.removeprefix("\ufeff")
    try:
        return json.loads(text)
    except ValueError:
        return _Parser(text).document()


class _Parser:
    def __init__(self, text: str) -> None:
        self.lines = ["" if re.fullmatch(r"(---|\.\.\.)\s*(#.*)?", line) else line for line in text.splitlines()]
        self.at = 0

    def document(self) -> Any:
        value = self._block(0)
        if self._peek()[0] >= 0:
            raise self._error()
        return value

    def _error(self) -> YamlError:
        return YamlError(f"line {min(self.at + 1, len(self.lines))} is not plain YAML")

    def _peek(self) -> tuple[int, str]:
        """The indentation and text of the next line that has content, or -1 at the end."""
        while self.at < len(self.lines):
            line = self.lines[self.at]
            if line.strip()[:1] not in ("", "#"):
                return len(line) - len(line.lstrip(" ")), line.strip()
            self.at += 1
        return -1, ""

    def _block(self, least: int) -> Any:
        indent, text = self._peek()
        if indent < least:
            return None
        if _ITEM.match(text):
            return self._sequence(indent)
        return self._mapping(indent) if _KEY.match(text) else self._value(text, least)

    def _sequence(self, indent: int) -> list[Any]:
        items = []
        while self._peek()[0] == indent and _ITEM.match(self._peek()[1]):
            self.lines[self.at] = self.lines[self.at].replace("-", " ", 1)
            items.append(self._block(indent + 1))
        return items

    def _mapping(self, indent: int) -> dict[str, Any]:
        found = {}
        while self._peek()[0] == indent:
            text = self._peek()[1]
            key = _KEY.match(text)
            if not key:
                raise self._error()
            rest = text[key.end() :]
            if rest[:1] not in ("", "#"):
                value = self._value(rest, indent + 1)
            else:
                self.at += 1
                below, text = self._peek()
                value = self._sequence(indent) if below == indent and _ITEM.match(text) else self._block(indent + 1)
            found[_scalar(key[1])] = value
        return found

    def _value(self, first: str, least: int) -> Any:
        """What starts on this line, and goes on in those that are indented further."""
        error, parts = self._error(), [first]
        self.at += 1
        while self._peek()[0] >= least or (first[0] in "[{" and self._peek()[1][:1] in ("]", "}")):
            parts.append(self._peek()[1])
            self.at += 1
        try:
            return _inline(parts)
        except (ValueError, IndexError):
            raise error from None


def _inline(parts: list[str]) -> Any:
    start = parts[0][0]
    if start in "&*!":
        raise ValueError("anchors and tags")
    if start in "|>":
        return ("\n" if start == "|" else " ").join(parts[1:])
    if start in "[{":
        tokens = [token for part in parts for token in _FLOW_TOKEN.findall(f"{part}\n") if token[0] != "#"]
        return _flow([token.strip() for token in reversed(tokens)])
    if start in "\"'":
        quoted = re.fullmatch(rf"({_QUOTED})\s*(#.*)?", " ".join(parts))
        return _scalar(quoted[1] if quoted else start)
    plain = " ".join(re.sub(r"\s+#.*", "", part) for part in parts)
    if ": " in plain:
        raise ValueError("a mapping that is indented wrongly")
    return _scalar(plain)


def _flow(tokens: list[str]) -> Any:
    """Takes the tokens in reverse, and uses up those of one value."""
    token = tokens.pop()
    if token not in ("[", "{"):
        return _scalar(token)
    items = []
    while tokens[-1] not in ("]", "}"):
        item = _flow(tokens)
        if token == "{":
            if tokens.pop() != ":":
                raise ValueError("a key without a value")
            item = (item, _flow(tokens))
        items.append(item)
        if tokens[-1] == ",":
            tokens.pop()
    tokens.pop()
    return dict(items) if token == "{" else items


def _scalar(text: str) -> Any:
    if text[0] in "\"'" and not re.fullmatch(_QUOTED, text):
        raise ValueError("an open quote")
    if text[0] == '"':
        return json.loads(text, strict=False)
    if text[0] == "'":
        return text[1:-1].replace("''", "'")
    return None if text in ("null", "~") else text
