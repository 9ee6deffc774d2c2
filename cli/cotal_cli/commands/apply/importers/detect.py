"""Works out which tool a file belongs to."""

import re
from enum import StrEnum
from pathlib import Path

from cotal.errors import Code, CotalError


class Format(StrEnum):
    PROCFILE = "procfile"
    SUPERVISORD = "supervisord"
    PM2 = "pm2"


_SUFFIXES = {
    **dict.fromkeys((".json", ".json5", ".jsonc", ".yaml", ".yml"), Format.PM2),
    **dict.fromkeys((".conf", ".ini"), Format.SUPERVISORD),
}
_SCRIPT_SUFFIXES = (".js", ".cjs", ".mjs", ".ts")
_SCRIPT = re.compile(r"^(module\.exports *=|exports\.apps *=|export default )", re.MULTILINE)
_SECTION = re.compile(r"\[(supervisord\]|include\]|(program|group|eventlistener|fcgi-program):)")
_PM2_KEY = re.compile(r"(apps|pm2) *:\s*($|[\[{&#])|(- +)?script *:")


def detect(path: Path, text: str, asked: Format | None) -> Format:
    named = _SUFFIXES.get(path.suffix.lower())
    if named is None and "procfile" in path.name.lower():
        named = Format.PROCFILE
    if asked in (None, Format.PM2) and named is None:
        _refuse_javascript(path, text)
    found = asked or named or _by_content(text)
    if found:
        return found
    raise CotalError(
        Code.INVALID_INPUT,
        f"{path}:1: this does not look like a Procfile, supervisord.conf or pm2 file",
        "say which it is with --format procfile, supervisord or pm2",
    )


def _refuse_javascript(path: Path, text: str) -> None:
    if path.suffix.lower() in _SCRIPT_SUFFIXES or _SCRIPT.search(text):
        raise CotalError(
            Code.INVALID_INPUT,
            f"{path}:1: this is JavaScript, which `cotal import` does not run",
            'in its folder, run `node -e "import(process.argv[1]).then(m => console.log('
            f"JSON.stringify(m.default ?? m)))\" './{path.name}' > ecosystem.json`, "
            "then import ecosystem.json",
        )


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
