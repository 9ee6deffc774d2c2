"""Take the values of a program's variables out of text that the program has produced.

Such text reaches status, the history and notifications, and programs like to quote their secrets.
It has often been cut before it gets here: at the edge of a screen, or with an ellipsis. So a part
of a value is masked too, where it touches a cut.

Most values are no secrets, and a person may have to judge a command that has one. So a mask names
its variable: `rm -r [$BUILD]/*` can be judged, and `rm -r ***/*` cannot.
"""

import json
import re
from collections.abc import Iterator, Mapping

SHORTEST_VALUE = 4
SHORTEST_PART = 6

_PUBLIC_NAMES = re.compile(
    "PATH|HOME|USER|LOGNAME|SHELL|TERM|COLORTERM|TZ|LANG|LANGUAGE|LC_.*|PORT|NATS_URL"
    "|COTAL_(SPACE|NAME|LIFECYCLE_UID|REPLICA|LANE|SCHEDULE)"
)
_PUBLIC_VALUES = ("true", "false")
_ELLIPSIS = re.compile(r"(…|\.\.\.)")

_Span = tuple[int, int]


def masked(text: str, variables: Mapping[str, str], mask: str | None = None) -> str:
    """Put the variable's name in place of each value, or else `mask` if that is given."""
    pieces, spans = list(_pieces(text)), list[tuple[int, int, str]]()
    for name, line, is_all in _secrets(variables):
        part = f"[part of ${name}]"
        spans += [(*span, f"[${name}]" if is_all else part) for span in _wholes(text, line)]
        cut = _parts(text, pieces, line)
        spans += [(a, b, part) for a, b in cut if not _is_folder_above(text[a:b], line)]
    shown, position = list[str](), 0
    # Of those that begin together, the longest comes first, and then a whole value.
    for start, end, label in sorted(spans, key=lambda span: (span[0], -span[1], span[2])):
        if end > position:
            shown.append(text[position:start] + (mask or label))
            position = end
    return "".join(shown) + text[position:]


def _secrets(variables: Mapping[str, str]) -> Iterator[tuple[str, str, bool]]:
    """Yield a name, a line of its value, and whether that is all of the value.

    Each line comes as it is, with its blanks joined, and as JSON spells it.
    """
    for name, value in variables.items():
        lines = [] if _PUBLIC_NAMES.fullmatch(name) else value.strip().splitlines()
        for line in map(str.strip, lines):
            if len(line) >= SHORTEST_VALUE and line not in _PUBLIC_VALUES:
                for spelling in {line, " ".join(line.split()), json.dumps(line)[1:-1]}:
                    yield name, spelling, len(lines) == 1


def _is_folder_above(part: str, value: str) -> bool:
    """A command that ends in such a folder was not cut, and does more than one on the value."""
    return part.startswith("/") and value.startswith(f"{part.removesuffix('/')}/")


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
