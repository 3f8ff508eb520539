"""The one YAML reader on nodes, which have no library for it. JSON is YAML too.

Every scalar comes back as text, or as None for a null. As in Kubernetes, only a file's first document counts.
"""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from .._base import files, limits
from .._base.errors import GpuNodeError

_QUOTED = r""""[^"\\]*(?:\\[\s\S][^"\\]*)*"|'[^']*(?:''[^']*)*'"""
_PROPERTY = r"&[\w-]+|!<[^>\s]*>|![^\s,\[\]{}]*"
_PLAIN_START = r"""(?![,\[\]{}#&*!|>'"%@`]|[-?:][ \t\n])"""
_WORDS = r"(?:[^ \t\n:]+(?![^ \t\n:])|:(?![ \t\n])|[ \t]+(?![ \t\n#]|:[ \t\n]))+"
_FLOW_WORDS = (
    r"(?:[^ \t\n:,\[\]{}]+(?![^ \t\n:,\[\]{}])|:(?![ \t\n,\[\]{}])|[ \t]+(?![ \t\n#,\[\]{}]|:[ \t\n,\[\]{}]))+"
)
_KEY = rf"(?:(?:{_PROPERTY})[ \t]+){{0,2}}(?:{_QUOTED}|\*[\w-]+|{_PLAIN_START}{_WORDS})[ \t]*:[ \t\n]"
_GAP = r"(?:[ \t\n]+|#.*)*"
_ITEM, _EXPLICIT_KEY, _EXPLICIT_VALUE = r"-(?=[ \t\n])", r"\?(?=[ \t\n])", r":(?=[ \t\n])"
_NULLS = ("", "~", "null", "Null", "NULL")
_ESCAPES = dict(zip('0abtnvfre "/\\N_LP\t', '\0\a\b\t\n\v\f\r\x1b "/\\\x85\xa0\u2028\u2029\t'))
_SLIPS = {
    "\xa0": "a no-break space there or just above",
    "(?m)^ *\t": "a tab as indentation",
    "(?m)^```": "a code fence",
}


class YamlError(ValueError):
    """It names the line, and never quotes it: the line may hold a key."""


def parse(text: str) -> Any:
    parser = _Parser(re.sub(r"\r\n?", "\n", text))
    try:
        found = parser.document()
        limits.weighed(found)
        return found
    except RecursionError:
        raise YamlError(limits.too_deep()) from None
    except limits.ShapeError as error:
        raise YamlError(error) from None
    except (ValueError, LookupError, TypeError, OverflowError):
        raise YamlError(f"line {parser.line} is not valid YAML{likely_cause(text, parser.line)}") from None


def likely_cause(text: str, line: int) -> str:
    """What pasting leaves, and an editor does not show. A parser may notice it only a line or two later."""
    near = "\n".join(text.split("\n", line)[max(line - 3, 0) : line])
    return next((f" (it has {cause})" for sign, cause in _SLIPS.items() if re.search(sign, near)), "")


def read_mapping(path: Path) -> dict[str, Any]:
    """A config file's settings. A file that is not there has none."""
    try:
        content = files.read_bytes(path, limits.DOCUMENT)
        text = content.decode(json.detect_encoding(content), errors="replace")
        found = parse(limits.require_short_lines(text, path))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except YamlError as error:
        raise GpuNodeError(f"In {path}, {error}, so its settings are unknown. Mend the file.") from None
    if not isinstance(found, (dict, type(None))):
        raise GpuNodeError(f"{path} has no `key: value` pairs, so its settings are unknown. Mend the file.")
    return found or {}


class _Parser:
    """`parent` is always the column of the block that a value belongs to."""

    def __init__(self, text: str) -> None:
        self.text, self.at = text if text.endswith("\n") else f"{text}\n", 0
        self.anchors: dict[str, Any] = {}
        self.values = 0

    @property
    def line(self) -> int:
        return self.text.count("\n", 0, min(self.at, len(self.text) - 1)) + 1

    def document(self) -> Any:
        self._take(r"(?:[ \t\n]+|[#%].*)*(?:---(?=[ \t\n]))?")
        end = re.compile(r"(?m)^(?:---|\.\.\.)[ \t\n]").search(self.text, self.at)
        self.text = self.text[: end.start()] if end else self.text
        value = self._block(-1, compact=True)
        if self._next_column() >= 0:
            raise ValueError("text after the end")
        return value

    def _sees(self, pattern: str) -> re.Match[str] | None:
        return re.compile(pattern).match(self.text, self.at)

    def _take(self, pattern: str) -> str:
        found = self._sees(pattern)
        self.at = found.end() if found else self.at
        return found[0] if found else ""

    def _require(self, pattern: str) -> str:
        taken = self._take(pattern)
        if not taken:
            raise ValueError("something else belongs here")
        return taken

    def _before(self) -> str:
        return self.text[self.text.rfind("\n", 0, self.at) + 1 : self.at]

    def _next_column(self) -> int:
        """Moves on to the next content. -1 at the end."""
        self._take(_GAP)
        if self.at == len(self.text):
            return -1
        if "\t" in self._before() and not self._before().strip() and not self._sees(r"[\[{]"):
            raise ValueError("indented with a tab")
        return len(self._before())

    def _continues(self, column: int) -> bool:
        found = self._next_column()
        if found > column or (found >= 0 and self._before().strip()):
            raise ValueError("indented wrongly")
        return found == column

    def _block(self, parent: int, *, compact: bool, is_item: bool = False) -> Any:
        """Only if `compact` may a collection start on this line, as it does behind a dash.

        A sequence may have the column of its key, but not that of another sequence's dash.
        """
        properties: list[str] = []
        while True:
            column = self._next_column()
            starts_line = not self._before().strip()
            is_sequence = self._sees(_ITEM)
            if column < 0 or (starts_line and column + bool(is_sequence and not is_item) <= parent):
                return self._marked(properties, "", plain=True)
            if compact or starts_line:
                if is_sequence:
                    return self._marked(properties, self._sequence(column))
                if self._sees(_EXPLICIT_KEY) or self._sees(_KEY):
                    return self._marked(properties, self._mapping(column))
            if not self._sees(_PROPERTY):
                break
            if len(properties) == 2:
                raise ValueError("more than an anchor and a tag")
            properties.append(self._take(_PROPERTY))
        if self._sees("[|>]"):
            return self._marked(properties, self._block_scalar(parent))
        return self._inline(properties, _WORDS, parent)

    def _sequence(self, column: int) -> list[Any]:
        items = []
        while self._take(_ITEM):
            items.append(self._block(column, compact=True, is_item=True))
            if not self._continues(column):
                break
        return items

    def _mapping(self, column: int) -> dict[Any, Any]:
        pairs = []
        while True:
            if self._take(_EXPLICIT_KEY):
                key = self._block(column, compact=True)
                has_value = self._continues(column) and self._take(_EXPLICIT_VALUE)
                pairs.append((key, self._block(column, compact=True) if has_value else None))
            else:
                key = self._inline(self._properties(), _WORDS, len(self.text))
                self._require(rf"[ \t]*{_EXPLICIT_VALUE}")
                pairs.append((key, self._block(column, compact=False)))
            if not self._continues(column):
                return _merged(pairs)

    def _properties(self) -> list[str]:
        return self._take(rf"(?:(?:{_PROPERTY})[ \t\n]*)*").split()

    def _marked(self, properties: list[str], value: Any, *, plain: bool = False) -> Any:
        self.values = limits.counted(self.values + limits.weight(value))
        tags = [each for each in properties if each[0] == "!"]
        if "!!null" in tags or (plain and not tags and value in _NULLS):
            value = None
        self.anchors.update({each[1:]: value for each in properties if each[0] == "&"})
        return value

    def _inline(self, properties: list[str], words: str, parent: int) -> Any:
        if self._sees(r"\*"):
            value = self.anchors[self._require(r"\*[\w-]+")[1:]]
            self.values = limits.counted(self.values + limits.weighed(value))
            return value
        if self._sees(r"[\[{]"):
            return self._marked(properties, self._flow())
        if self._sees("[\"']"):
            return self._marked(properties, _unquoted(self._require(_QUOTED)))
        parts = [self._take(_PLAIN_START + words)]
        while parts[0] and (more := self._sees(rf"((?:[ \t]*\n)+)( *)(?:\t[ \t]*)?(?![ \t#])({words})")):
            if len(more[2]) <= parent:
                break
            parts.append(_folded(more[1]) + more[3])
            self.at = more.end()
        return self._marked(properties, "".join(parts), plain=True)

    def _flow(self) -> Any:
        closing = "]" if self._take(r"[\[{]") == "[" else "}"
        items: list[Any] = []
        self._take(_GAP)
        while not self._take(re.escape(closing)):
            start = self.at
            self._take(_EXPLICIT_KEY)
            item = self._flow_value()
            if self.at == start:
                raise ValueError("no value")
            has_value = self._take(":")
            value = self._flow_value() if has_value else None
            items.append((item, value) if closing == "}" else {item: value} if has_value else item)
            if not self._sees(re.escape(closing)):
                self._require(f",{_GAP}")
        return _merged(items) if closing == "}" else items

    def _flow_value(self) -> Any:
        self._take(_GAP)
        value = self._inline(self._properties(), _FLOW_WORDS, -1)
        self._take(_GAP)
        return value

    def _block_scalar(self, parent: int) -> str:
        header = self._require(r"[|>](?:[1-9][+-]?|[+-][1-9]?)?")
        self._require(r"(?:[ \t]+(?:#.*)?)?\n")
        stated, first = header.strip("|>+-"), self._sees(r"(?: *\n)*( *)")
        indent = max(parent, 0) + int(stated) if stated else max(len(first[1]) if first else 0, parent + 1, 1)
        text = "".join(f"{line[indent:]}\n" for line in self._take(rf"(?: {{{indent}}}.*\n| *\n)*").split("\n")[:-1])
        body = text.rstrip("\n")
        ending = "" if "-" in header else text[len(body) :] if "+" in header else "\n" * bool(body)
        if header[0] == ">":  # lines that are indented further keep their breaks
            body = re.sub(r"(?m)^([^ \t\n].*)(\n+)(?=[^ \t\n])", lambda found: found[1] + _folded(found[2]), body)
        return body + ending


def _merged(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    """A mapping's own keys win over those that `<<` brings in, and of those the first does."""
    merged: dict[Any, Any] = {}
    for value in (value for key, value in pairs if key == "<<"):
        for source in reversed(value) if isinstance(value, list) else [value]:
            merged.update({**source})
    return {**merged, **{key: value for key, value in pairs if key != "<<"}}


def _folded(gap: str) -> str:
    return ("\n" * (gap.count("\n") - 1) or " ") if "\n" in gap else gap


def _unquoted(quoted: str) -> str:
    breaks = r"[ \t\n]+"
    if quoted[0] == "'":
        return re.sub(breaks, lambda found: _folded(found[0]), quoted[1:-1]).replace("''", "'")
    text = re.sub(rf"\\(?:x\w{{2}}|u\w{{4}}|U\w{{8}}|\n[ \t\n]*|.)|{breaks}", _unescaped, quoted[1:-1])
    return text.encode("utf-16", "surrogatepass").decode("utf-16")  # JSON spells a large code point as two


def _unescaped(found: re.Match[str]) -> str:
    text = found[0]
    if text[0] != "\\":
        return _folded(text)
    if text[1] == "\n":
        return "\n" * (text.count("\n") - 1)
    return chr(int(text[2:], 16)) if text[1] in "xuU" else _ESCAPES[text[1]]
