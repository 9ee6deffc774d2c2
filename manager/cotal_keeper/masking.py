"""Take the values of a program's variables out of text that the program has produced.

Such text reaches status, the history and notifications, and programs like to quote their secrets.
It has often been cut before it gets here: at the edge of a screen, or with an ellipsis. So a part
of a value is masked too, where it touches a cut.
"""

import json
import re
from collections.abc import Iterator, Mapping

MASK = "***"
SHORTEST_VALUE = 4
SHORTEST_PART = 6

_PUBLIC_NAMES = re.compile(
    "PATH|HOME|USER|LOGNAME|TERM|TZ|LANG|LANGUAGE|LC_.*|PORT|NATS_URL"
    "|COTAL_(SPACE|NAME|LIFECYCLE_UID|REPLICA|LANE|SCHEDULE)"
)
_PUBLIC_VALUES = ("true", "false")
_ELLIPSIS = re.compile(r"(…|\.\.\.)")

_Span = tuple[int, int]


def masked(text: str, variables: Mapping[str, str]) -> str:
    pieces = list(_pieces(text))
    spans = sorted(
        span
        for value in _secrets(variables)
        for span in (*_wholes(text, value), *_parts(text, pieces, value))
    )
    shown, position = list[str](), 0
    for start, end in spans:
        if start > position or not shown:  # Values that overlap share one mask.
            shown.append(text[position:start] + MASK)
        position = max(position, end)
    return "".join(shown) + text[position:]


def _secrets(variables: Mapping[str, str]) -> set[str]:
    """Return each line of each value: as it is, with its blanks joined, and as JSON spells it."""
    values = (value for name, value in variables.items() if not _PUBLIC_NAMES.fullmatch(name))
    lines = {line.strip() for value in values for line in value.splitlines()}
    return {
        spelling
        for line in lines.difference(_PUBLIC_VALUES)
        if len(line) >= SHORTEST_VALUE
        for spelling in (line, " ".join(line.split()), json.dumps(line)[1:-1])
    }


def _pieces(text: str) -> Iterator[_Span]:
    """Yield the stretches between the places where the text may have been cut."""
    end = 0
    for piece in _ELLIPSIS.split(text):
        end += len(piece)
        start, length = end - len(piece.lstrip()), len(piece.strip())
        if length >= SHORTEST_PART:
            yield start, start + length


def _wholes(text: str, value: str) -> Iterator[_Span]:
    return ((at, at + len(value)) for at in _places(text, value, 0, len(text)))


def _parts(text: str, pieces: list[_Span], value: str) -> Iterator[_Span]:
    """Yield the value's middle if that fills a piece, and its ends where they run into a cut."""
    if len(value) <= SHORTEST_PART:
        return
    for start, end in pieces:
        if text[start:end] in value:
            yield start, end
            continue
        for at in _places(text, value[:SHORTEST_PART], max(start, end - len(value)), end):
            if value.startswith(text[at:end]):
                yield at, end
        for at in _places(text, value[-SHORTEST_PART:], start, min(end, start + len(value))):
            if value.endswith(text[start : at + SHORTEST_PART]):
                yield start, at + SHORTEST_PART


def _places(text: str, wanted: str, start: int, end: int) -> Iterator[int]:
    while (start := text.find(wanted, start, end)) >= 0:
        yield start
        start += 1
