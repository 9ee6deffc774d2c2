"""Parse what people type and save, and make text safe to show them."""

import codecs
import re
from pathlib import Path

from cotal.errors import Code, CotalError

ALIAS_PATTERN = "[a-z0-9][a-z0-9_-]{0,62}"
MAX_DURATION_S = 365 * 86400
MAX_PROGRESS_CHARACTERS = 200

_RUN_ID = re.compile("run-[0-9a-z]{12}")
_TASK_ID = re.compile("task-[0-9a-z]{12}")
_ALIAS = re.compile(ALIAS_PATTERN)
_DURATION = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,9})?|\.[0-9]{1,9}) ?(ms|s|m|h|d)?")
_SEVERAL_UNITS = re.compile(
    "(?=.)" + "".join(f"(?:(?P<{u}>[0-9]{{1,12}}){u} ?)?" for u in ("d", "h", "m", "s", "ms"))
)
_SIZE = re.compile(r"([0-9]{1,16}(?:\.[0-9]{1,9})?) ?(?:([kmgt])i?)?b?", re.IGNORECASE)
MIN_CORES, MAX_CORES = 0.01, 4096
_SIZE_UNITS = " kmgt"
_UNIT_S = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, None: 1}


def is_alias(text: str) -> bool:
    return _ALIAS.fullmatch(text) is not None


def check_alias(text: str) -> str:
    if not is_alias(text):
        raise ValueError(
            f"{quoted(text)} is not a valid name: use 1 to 63 lower-case letters, digits, "
            "'-' and '_', starting with a letter or digit"
        )
    return text


def is_run_id(text: str) -> bool:
    return _RUN_ID.fullmatch(text) is not None


def check_run_id(text: str) -> str:
    if not is_run_id(text):
        raise ValueError(f"{quoted(text)} is not a run's id, as `cotal runs` lists them")
    return text


def check_task_id(text: str) -> str:
    if _TASK_ID.fullmatch(text) is None:
        raise ValueError(f"{quoted(text)} is not a task's id, as `cotal task ls` lists them")
    return text


def parse_duration(text: str) -> float:
    """Return the seconds in `500ms`, `30s`, `5m`, `1h30m`, `7d` or a bare number of seconds."""
    if match := _DURATION.fullmatch(text.strip()):
        seconds = float(match[1]) * _UNIT_S[match[2]]
    elif match := _SEVERAL_UNITS.fullmatch(text.strip()):
        seconds = sum(int(n) * _UNIT_S[unit] for unit, n in match.groupdict("0").items())
    else:
        raise ValueError(f"{quoted(text)} is not a duration such as 500ms, 30s, 5m or 24h")
    if seconds > MAX_DURATION_S:
        raise ValueError(f"{quoted(text)} is longer than the limit of 365d")
    return seconds


def format_duration(seconds: float) -> str:
    """Format a duration in its two largest units, as in `3m20s`, or in ms below one second."""
    if 0 < seconds < 1:
        return f"{round(seconds * 1000)}ms"
    whole = max(0, int(seconds))
    for large, small in (("d", "h"), ("h", "m"), ("m", "s")):
        count, rest = divmod(whole, int(_UNIT_S[large]))
        if count:
            rest //= int(_UNIT_S[small])
            return f"{count}{large}{rest}{small}" if rest else f"{count}{large}"
    return f"{whole}s"


def format_exit(code: int | None, signal: str | None) -> str:
    return signal or ("unknown status" if code is None else f"code {code}")


def parse_size(text: str) -> int:
    """Return the bytes in `512M`, `512MB`, `512MiB`, `1.5G` or a number. Units count in 1024s."""
    match = _SIZE.fullmatch(text.strip())
    if match is None:
        raise ValueError(f"{quoted(text)} is not a size such as 512M or 2G")
    return int(float(match[1]) * 1024 ** _SIZE_UNITS.index((match[2] or " ").lower()))


def parse_cores(text: str) -> float:
    """Return the cores in `1.5`, or in `150%` as systemd writes it."""
    match = re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]{1,6})?|\.[0-9]{1,6})(%?)", text.strip())
    if match is None:
        raise ValueError(f"{quoted(text)} is not a number of cores such as 2, 0.5 or 50%")
    cores = float(match[1]) / (100 if match[2] else 1)
    if not MIN_CORES <= cores <= MAX_CORES:
        raise ValueError(f"must be from {MIN_CORES} to {MAX_CORES} cores")
    return round(cores, 3)


def parse_pair(text: str) -> tuple[str, str]:
    key, has_value, value = text.partition("=")
    if not has_value:
        raise ValueError(f"{quoted(text)} is not KEY=VALUE")
    return key, value


def format_size(size: int) -> str:
    power = min(max(0, size.bit_length() - 1) // 10, len(_SIZE_UNITS) - 1)
    number = f"{size / 1024**power:.1f}".removesuffix(".0")
    return number + (f"{_SIZE_UNITS[power].upper()}iB" if power else "B")


def printable(text: str) -> str:
    """Return one line, with control characters spelled out so that no terminal obeys them."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def quoted(text: str) -> str:
    """Quote a user's value for a message, shortened and with its control characters escaped."""
    return f"'{printable(text if len(text) <= 80 else text[:77] + '...')}'"


def pasting_hint(text: str) -> str:
    """Name what copying from a page has left in a file that cannot be parsed, or return nothing."""
    if text.lstrip().startswith("```"):
        return "; remove the Markdown fence"
    if "\xa0" in text:
        return "; the file has no-break spaces, as text copied from a web page does"
    if re.search(r"[=\[,] *[\u2018\u201c\u201e]", text):
        return "; the file has curly quotes, where it needs straight ones"
    return ""


def read_text(path: Path, max_bytes: int) -> str:
    """Read a text file: UTF-8 with or without a byte-order mark, or UTF-16 with one."""
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise CotalError(
            Code.INVALID_INPUT, f"cannot read {path}: {error.strerror}", "check the path"
        ) from None
    return decode_text(data, path, max_bytes)


def decode_text(data: bytes, path: Path | str, max_bytes: int) -> str:
    """Decode what has been read from `path`, as `read_text` does."""
    if len(data) > max_bytes:
        raise CotalError(
            Code.TOO_LARGE,
            f"{path} is larger than the limit of {max_bytes // 1024} KiB",
            "check that this is the right file",
        )
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise CotalError(
            Code.INVALID_INPUT, f"{path}:{line}: not UTF-8 text", "save the file as UTF-8"
        ) from None
    if "\0" in text:
        raise CotalError(Code.INVALID_INPUT, f"{path}: not UTF-8 text", "save the file as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")
