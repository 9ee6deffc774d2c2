"""Works out which tool a file belongs to."""

import json
import re
from enum import StrEnum
from pathlib import Path

from cotal.errors import Code, CotalError
from cotal.manifest import other_tools
from cotal.manifest.other_tools import Tool


class Format(StrEnum):
    PROCFILE = "procfile"
    SUPERVISORD = "supervisord"
    PM2 = "pm2"
    PROCESS_COMPOSE = "process-compose"


_SUFFIXES = {
    **dict.fromkeys((".json", ".json5", ".jsonc", ".yaml", ".yml"), Format.PM2),
    **dict.fromkeys((".conf", ".ini"), Format.SUPERVISORD),
}
_SCRIPT_SUFFIXES = (".js", ".cjs", ".mjs", ".ts")
EXPORT = re.compile(r"^ *(module\.exports *=|exports\.apps *=|export default )", re.MULTILINE)
_NESTING_KEY = re.compile(r"""^( *)["']?([\w-]+)["']?: *(?:$|[#&\[{])""", re.MULTILINE)
_SECTION = re.compile(r"\[(supervisord\]|include\]|(program|group|eventlistener|fcgi-program):)")
_PM2_KEY = re.compile(r"(apps|pm2) *:\s*($|[\[{&#])|(- +)?script *:")


def detect(path: Path, text: str, asked: Format | None) -> Format:
    if asked is not None:
        return asked
    named = _SUFFIXES.get(path.suffix.lower())
    if named is None and "procfile" in path.name.lower():
        named = Format.PROCFILE
    if named in (None, Format.PM2) and not is_javascript(path, text):
        tool = other_tools.tool_of(path, _top_level_keys(text))
        if tool is Tool.DOCKER_COMPOSE:
            what = f"{path}:1: this is a docker-compose file, which `cotal import` does not convert"
            raise CotalError(Code.INVALID_INPUT, what, other_tools.FOR_DOCKER_COMPOSE)
        if tool is Tool.PROCESS_COMPOSE:
            return Format.PROCESS_COMPOSE
    found = named or (Format.PM2 if is_javascript(path, text) else _by_content(text))
    if found:
        return found
    raise CotalError(
        Code.INVALID_INPUT,
        f"{path}:1: this does not look like a file of any tool that `cotal import` knows",
        f"say which it is with --format {', '.join(Format)}",
    )


def is_javascript(path: Path, text: str) -> bool:
    suffix = path.suffix.lower()
    return suffix in _SCRIPT_SUFFIXES or (suffix not in _SUFFIXES and bool(EXPORT.search(text)))


def _top_level_keys(text: str) -> list[str]:
    """Return the keys that hold a mapping or a list. The YAML need not be valid yet."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        keys = _NESTING_KEY.findall(text)
        outermost = min((len(indent) for indent, _ in keys), default=0)
        return [key for indent, key in keys if len(indent) == outermost]
    return list(document) if isinstance(document, dict) else []


def _by_content(text: str) -> Format | None:
    stripped = (line.strip() for line in text.split("\n"))
    lines = [line for line in stripped if line and not line.startswith(("#", ";", "//"))]
    if not lines:
        return None
    if any(_SECTION.match(line) for line in lines):
        return Format.SUPERVISORD
    if lines[0].startswith(("{", "[", "/*")) or any(_PM2_KEY.match(line) for line in lines):
        return Format.PM2
    return Format.PROCFILE if all(re.match(r"[\w.-]+:\s*\S", line) for line in lines) else None
