"""Parses a pm2 file, and reads an app's settings under any of pm2's spellings."""

import json
import re
from pathlib import Path

from cotal.errors import CotalError
from cotal.manifest import tree
from cotal_cli.commands.apply.importers import detect, settings
from cotal_cli.commands.apply.importers.result import ImportResult, Location

_TOKEN = re.compile(
    r"""(?P<gap>\s+|//[^\n]*|/\*.*?\*/)|(?P<mark>[\[\]{}:,;])|(?P<word>[\w$.+-]+)"""
    r"""|(?P<text>"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'"""
    r"""|`(?:[^`\\$]|\$(?!\{)|\\.)*+`)|.""",
    re.DOTALL,
)
_LITERAL = re.compile(r"true|false|null|[+-]?\.?[0-9][\w.+-]*")
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|.)", re.DOTALL)
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", "v": "\v", "0": "\0", "\n": ""}
# pm2 keeps the quotes of `--name="a b"`, and drops them only around a whole word.
_WORD = re.compile(r"""[^\s"'=]++=(?:"[^"]*"|'[^']*')|"([^"]*)"|'([^']*)'|\S+""")
_JSON_STARTS = ("{", "[", "//", "/*")
_SPELLINGS = {
    "cron_restart": ("cron",),
    "uid": ("user",),
    "script": ("exec", "cmd", "command"),
    "interpreter": ("exec_interpreter",),
    "node_args": ("interpreter_args", "interpreterArgs"),
}


def parse(path: Path, text: str) -> tree.Node:
    if text.strip() and detect.is_javascript(path, text):
        text = _exported_json(path, text)
    elif path.suffix.lower() not in (".yml", ".yaml") and text.lstrip().startswith(_JSON_STARTS):
        text = _strict_json(path, text)
    return settings.parse_tree(path, text)


def _exported_json(path: Path, text: str) -> str:
    """Return what a JavaScript file exports, if that is a literal and nothing else is there."""
    literal = detect.EXPORT.sub(" ", re.sub(r"""^['"]use strict['"];?""", "", text, flags=re.M), 1)
    try:
        return _strict_json(path, literal)
    except CotalError as error:
        place = error.message.partition(": not JSON")[0]
        raise CotalError(
            error.code,
            f"{place}: this is JavaScript, which `cotal import` does not run",
            'in its folder, run `node -e "import(process.argv[1]).then(m => console.log('
            f"JSON.stringify(m.default ?? m)))\" './{path.name}' > ecosystem.json`, "
            "then import ecosystem.json",
        ) from None


def _strict_json(path: Path, text: str) -> str:
    """Rewrite loose JSON as strict JSON.

    pm2 evaluates JSON as JavaScript, so comments, bare keys and trailing commas are common. Every
    token stays on its line, and every number becomes the text that was typed.
    """
    tokens: list[tuple[int, str | None, str]] = []
    line = 1
    for match in _TOKEN.finditer(text):
        if match.lastgroup is None:
            raise Location(path, line).error("not JSON: an open quote or comment, or an expression")
        if match.lastgroup != "gap":
            tokens.append((line, match.lastgroup, match[0]))
        if len(tokens) > 2 * tree.MAX_VALUES:
            raise Location(path, line).too_large(f"it passes the limit of {tree.MAX_VALUES} values")
        line += match[0].count("\n")
    parts, line = [], 1
    following = [token for _, _, token in tokens[1:]]
    for (at, kind, token), after in zip(tokens, [*following, ""], strict=False):
        if kind == "text":
            token = json.dumps(_ESCAPE.sub(_unescape, token[1:-1]))
        elif kind == "word" and after != ":" and not _LITERAL.fullmatch(token):
            raise Location(path, at).error("not JSON: a value without quotes, or an expression")
        elif kind == "word" and token != "null":
            token = json.dumps(token)
        elif (token == "," and after in ("]", "}")) or (token == ";" and not after):
            continue
        # YAML wants a key's colon on the key's line.
        at = line if token == ":" else at
        parts.append("\n" * (at - line) + token)
        line = at
    strict = " ".join(parts)
    try:
        json.loads(strict)
    except json.JSONDecodeError as error:
        raise Location(path, error.lineno).error(f"not JSON: {error.msg.lower()}") from None
    except RecursionError:
        pass  # `tree.parse` has a lower limit on depth, and will report it.
    return strict


def _unescape(match: re.Match[str]) -> str:
    code = match[1]
    return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPED.get(code, code)


class Pm2App:
    """One app's settings. It tracks which keys were read, so that the others can be reported."""

    def __init__(self, path: Path, node: tree.Node, result: ImportResult) -> None:
        self.location = Location(path, node.line)
        if not isinstance(node.value, dict):
            raise self.location.error("an app must be a mapping with a `script`")
        self._nodes = {k: v for k, v in node.value.items() if not isinstance(v.value, tree.Null)}
        self._lines = node.key_lines
        self._result = result
        self.unread = set(self._nodes)
        name = node.value.get("name")
        if name is not None and name.value:
            self._nodes["name"] = name  # An app may be called `null`.
        script = Path(self.text("script") or "")
        self.name = self.text("name") or script.stem

    def location_of(self, key: str) -> Location:
        return Location(
            self.location.path, self._lines.get(self._spelling(key), self.location.line)
        )

    def note(self, key: str, reason: str) -> None:
        self.unread.discard(self._spelling(key))
        self._result.note(self.location_of(key), f"{self.name}.{self._spelling(key)}", reason)

    def has(self, key: str) -> bool:
        return self._spelling(key) in self._nodes

    def node(self, key: str) -> tree.Node | None:
        self.unread.discard(self._spelling(key))
        return self._nodes.get(self._spelling(key))

    def text(self, key: str) -> str | None:
        node = self.node(key)
        return None if node is None else self._scalar(key, node)

    def integer(self, key: str) -> int | None:
        text = self.text(key)
        return None if text is None else self.location_of(key).integer(key, text)

    def switch(self, key: str, default: bool) -> bool:
        text = (self.text(key) or str(default)).lower()
        if text not in ("true", "false"):
            raise self.location_of(key).error(f"{key}: must be true or false")
        return text == "true"

    def words(self, key: str) -> list[str]:
        node = self.node(key)
        if node is None:
            return []
        if isinstance(node.value, list):
            return [self._scalar(key, item) for item in node.value]
        found = (m[m.lastindex or 0] for m in _WORD.finditer(self._scalar(key, node)))
        return [word for word in found if word.strip()]

    def variables(self, key: str) -> dict[str, str]:
        node = self.node(key)
        if node is None:
            return {}
        if not isinstance(node.value, dict):
            self.note(key, "left out: it is not a mapping of names to values")
            return {}
        found = {}
        for name, item in node.value.items():
            if isinstance(item.value, str):
                found[name] = str(item.value)
            else:
                location, why = (
                    Location(self.location.path, item.line),
                    "left out: write it as quoted text",
                )
                self._result.note(location, f"{self.name}.{key}.{name}", why)
        return found

    def _scalar(self, key: str, node: tree.Node) -> str:
        if not isinstance(node.value, str):
            raise Location(self.location.path, node.line).error(
                f"{key}: must be text; put it in quotes"
            )
        return str(node.value)

    def _spelling(self, key: str) -> str:
        return next((k for k in (key, *_SPELLINGS.get(key, ())) if k in self._nodes), key)
