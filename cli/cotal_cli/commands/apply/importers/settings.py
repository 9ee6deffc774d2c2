"""A YAML file's settings. Each knows its file and line, and whether an importer has read it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from cotal.manifest import tree
from cotal_cli.commands.apply.importers.result import Location

_SWITCHES = dict.fromkeys(("true", "yes", "on", "y"), True) | dict.fromkeys(
    ("false", "no", "off", "n"), False
)


@dataclass
class Setting:
    key: str
    location: Location
    value: "str | list[Setting] | dict[str, Setting]"
    expand: "Callable[[Setting, str], str] | None" = None
    """Text is passed through this as it is read."""
    is_read: bool = False

    @property
    def children(self) -> "dict[str, Setting]":
        if isinstance(self.value, tree.Null):
            return {}
        if not isinstance(self.value, dict):
            raise self.location.error(f"{self.key}: must be a mapping of keys to values")
        return self.value

    @property
    def size(self) -> int:
        """Return the number of values in it."""
        if isinstance(self.value, str):
            return 1
        inner = self.value.values() if isinstance(self.value, dict) else self.value
        return 1 + sum(each.size for each in inner)

    def has(self, key: str) -> bool:
        return key in self.children and not isinstance(self.children[key].value, tree.Null)

    def __getitem__(self, key: str) -> "Setting":
        """Return a child, and note that it is read. One that is missing is empty."""
        child = self.children.get(key) or Setting(key, self.location, tree.Null())
        child.is_read = True
        return child

    def as_text(self) -> str:
        if not isinstance(self.value, str):
            raise self.location.error(f"{self.key}: must be text; put it in quotes")
        return self.expand(self, str(self.value)) if self.expand else str(self.value)

    def as_list(self) -> "list[Setting]":
        if isinstance(self.value, tree.Null):
            return []
        if not isinstance(self.value, list):
            raise self.location.error(f"{self.key}: must be a list")
        return self.value

    def text(self, key: str) -> str | None:
        return self[key].as_text() or None if self.has(key) else None

    def integer(self, key: str) -> int | None:
        text = self.text(key)
        return None if text is None else self[key].location.integer(key, text)

    def switch(self, key: str) -> bool:
        text = (self.text(key) or "false").lower()
        if text not in _SWITCHES:
            raise self[key].location.error(f"{key}: must be true or false")
        return _SWITCHES[text]

    def skip(self, key: str) -> "Setting":
        """Return a child, and count everything in it as read."""
        child = self[key]
        if isinstance(child.value, dict):
            for name in child.value:
                child.skip(name)
        return child

    def unread(self) -> "Iterator[tuple[str, Setting]]":
        """Yield each setting that has not been read, with its dotted name. `x-` keys are not."""
        for key, child in self.children.items():
            if not child.is_read and self.has(key) and not key.startswith("x-"):
                yield key, child
            elif child.is_read and isinstance(child.value, dict):
                yield from ((f"{key}.{name}", inner) for name, inner in child.unread())

    def copy(self, expand: "Callable[[Setting, str], str] | None") -> "Setting":
        """Return an unread copy, whose text is passed through `expand`."""
        value = self.value
        if isinstance(value, dict):
            value = {key: child.copy(expand) for key, child in value.items()}
        elif isinstance(value, list):
            value = [item.copy(expand) for item in value]
        return Setting(self.key, self.location, value, expand)


def parse(path: Path, text: str) -> Setting:
    return _setting(path, path.name, 1, parse_tree(path, text))


def parse_tree(path: Path, text: str) -> tree.Node:
    try:
        root, problems = tree.parse(text)
    except tree.Unparsable as error:
        problems = [error.problem]
    if problems:
        line, what = min(problems)
        raise Location(path, line).error(what)
    return root


def _setting(path: Path, key: str, line: int, node: tree.Node) -> Setting:
    location = Location(path, line)
    if isinstance(node.value, dict):
        children = {k: _setting(path, k, node.key_lines[k], v) for k, v in node.value.items()}
        return Setting(key, location, children)
    if isinstance(node.value, list):
        return Setting(key, location, [_setting(path, key, n.line, n) for n in node.value])
    return Setting(key, location, node.value)
