"""Parse YAML or JSON into a tree of text values, each with its line number.

No scalar is ever converted here: `007`, `no` and `1.10` stay as they were typed, and only a
setting that wants a number or a switch makes one of it.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from cotal.text import pasting_hint, quoted

MAX_DEPTH = 16
MAX_VALUES = 200_000
MAX_TEXT = 8 * 1024 * 1024

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = ("", "~", "null", "Null", "NULL")
_PLAIN_TAGS = {None, *(f"tag:yaml.org,2002:{t}" for t in ("str", "int", "bool", "seq", "map"))}
_JSON_ESCAPE = re.compile(r"\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|\\.", re.IGNORECASE)
_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH}"
_QUOTE_IT = "if it is meant as text, put it in quotes"

Problem = tuple[int, str]


class Null(str):
    """An unquoted `null`, `~` or nothing. It counts as text or as unset, as the key requires."""


class Unparsable(Exception):
    def __init__(self, line: int, message: str) -> None:
        self.problem = (line, message)


@dataclass
class Node:
    value: "str | list[Node] | dict[str, Node]"
    line: int
    values: int = 1
    text: int = 0
    depth: int = 0
    """`values`, `text` and `depth` measure the node with its YAML aliases expanded."""
    key_lines: dict[str, int] = field(default_factory=dict)

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: node.plain() for key, node in self.value.items()}
        return [n.plain() for n in self.value] if isinstance(self.value, list) else self.value

    def line_of(self, path: tuple[int | str, ...]) -> int:
        """Return the line of the deepest part of `path` that exists."""
        node, line = self, self.line
        for step in path:
            if isinstance(node.value, dict) and isinstance(step, str) and step in node.value:
                node, line = node.value[step], node.key_lines[step]
            elif isinstance(node.value, list) and isinstance(step, int):
                node = node.value[step]
                line = node.line
        return line


def parse(text: str) -> tuple[Node, list[Problem]]:
    """Return the tree and the problems that did not stop the parse, or raise `Unparsable`."""
    text = _json_as_yaml(text)
    try:
        builder = _Builder(yaml.parse(text, Loader=_LOADER))
        return builder.document(), builder.problems
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        if _is_too_deep(error):
            raise Unparsable(line, _TOO_DEEP) from None
        source = text.split("\n")[line - 1 : line]
        raise Unparsable(line, f"not YAML: {error.problem}{_hint(''.join(source), text)}") from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        raise Unparsable(line, "not YAML: it has a control character") from None


def _is_too_deep(error: yaml.MarkedYAMLError) -> bool:
    """True if libyaml, reading ahead, hit its own depth limit first. Only its message says so."""
    return "nesting depth" in str(error.problem)


def _hint(line: str, text: str) -> str:
    if hint := pasting_hint(text if ":\xa0" in text else line):
        return hint
    if re.search(r"^\s*//", text, re.MULTILINE):
        return "; a comment starts with #, not //"
    if "\t" in line[: len(line) - len(line.lstrip())]:
        return "; indent with spaces, not tabs"
    return f"; {_QUOTE_IT}" if re.search(r": +(\S.*: |[*@`%{>|])", line) else ""


def _json_as_yaml(text: str) -> str:
    """Rewrite the only parts of JSON that YAML cannot read: tabs and escaped surrogate pairs."""
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return text

    def escape(match: re.Match[str]) -> str:
        return match[0] if len(match[0]) == 2 else "\\U%08x" % ord(json.loads(f'"{match[0]}"'))  # noqa: UP031

    return _JSON_ESCAPE.sub(escape, text.replace("\t", " "))


class _Builder:
    """Builds the tree from parser events, so that limits apply before any alias is expanded."""

    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, Node] = {}
        self.problems: list[Problem] = []

    def document(self) -> Node:
        documents = []
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                node = self._node(next(self._events), 0)
                if not isinstance(node.value, Null):
                    documents.append(node)
            if len(documents) > 1:
                raise Unparsable(documents[1].line, "a second document: a file holds one")
        if not documents:
            raise Unparsable(1, "the file is empty")
        return documents[0]

    def _node(self, event: Any, depth: int) -> Node:
        line = event.start_mark.line + 1
        if depth > MAX_DEPTH:
            raise Unparsable(line, _TOO_DEEP)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise Unparsable(line, f"*{event.anchor} names no earlier anchor; {_QUOTE_IT}")
            return self._anchors[event.anchor]
        if event.tag not in _PLAIN_TAGS:
            self.problems.append((line, f"a value that starts with '!' is a tag; {_QUOTE_IT}"))
        if isinstance(event, yaml.ScalarEvent):
            unset = not event.style and event.tag is None and event.value in _NULLS
            if unset and event.anchor and not event.value:
                self.problems.append((line, f"&{event.anchor} is an empty anchor; {_QUOTE_IT}"))
            node = Node(Null(event.value) if unset else event.value, line, text=len(event.value))
        else:
            node = self._collection(
                Node([], line), depth, isinstance(event, yaml.MappingStartEvent)
            )
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _collection(self, node: Node, depth: int, is_mapping: bool) -> Node:
        children = []
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            children.append(child := self._node(event, depth + 1))
            node.values, node.text = node.values + child.values, node.text + child.text
            node.depth = max(node.depth, child.depth + 1)
            if node.values > MAX_VALUES or node.text > MAX_TEXT or node.depth > MAX_DEPTH:
                raise Unparsable(
                    event.start_mark.line + 1,
                    f"with its aliases expanded, the file passes the limit of {MAX_VALUES} values, "
                    f"{MAX_TEXT >> 20} MiB of text or {MAX_DEPTH} levels",
                )
        node.value = self._pair(node, children) if is_mapping else children
        return node

    def _pair(self, node: Node, children: list[Node]) -> dict[str, Node]:
        own: dict[str, Node] = {}
        merged: list[Node] = []
        for key, value in zip(children[::2], children[1::2], strict=True):
            if not isinstance(key.value, str):
                self.problems.append((key.line, f"a key is a list or a mapping; {_QUOTE_IT}"))
            elif key.value == "<<":
                merged += value.value if isinstance(value.value, list) else [value]
            elif key.value in own:
                first = node.key_lines[key.value]
                self.problems.append(
                    (key.line, f"duplicate key {quoted(key.value)}, first on line {first}")
                )
            else:
                own[str(key.value)], node.key_lines[key.value] = value, key.line
        for source in merged:
            if not isinstance(source.value, dict):
                self.problems.append((node.line, "`<<` merges only mappings"))
                continue
            own = source.value | own
            node.key_lines = source.key_lines | node.key_lines
        return own
