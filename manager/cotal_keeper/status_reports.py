"""Find what a program says about itself in its output: its status, its title and its session.

A status report follows the Program Status Protocol: `ESC ] 7501 ; state=S:id=I:kind=K:msg=BASE64`,
ended by `ESC \\` or BEL. A report that is malformed is dropped whole, because no status is better
than a wrong one.
"""

import base64
import re
from typing import NamedTuple

MAX_SEQUENCE_BYTES = 4096
ESCAPE = b"\x1b"
"""Everything that is looked for here begins with this."""
SUPPORTED = b"\x1b]7501;?\x1b\\"
"""A program sends this to ask whether it should report, and gets the same bytes for a yes."""

_STATES = ("idle", "done", "working", "blocked", "error", "clear")
_KINDS = ("permission", "question", "auth", "rate-limit")
_SEQUENCE = re.compile(
    rb"\x1bc|\x1b\](7501|1337|133|0|2);([^\x07\x18\x1a\x1b]{0,%d})(?:\x07|\x1b\\)"
    % MAX_SEQUENCE_BYTES
)
_UNFINISHED = re.compile(rb"\x1b(?:\][^\x07\x18\x1a\x1b]*\x1b?)?\Z")
_RECORD_ID = re.compile(r"(?:[\w.+-]{1,32}(?:/[\w.+-]{1,32}){0,7})?", re.ASCII)
SESSION_ID = re.compile(r"(?:\w[\w.-]{0,127})?", re.ASCII)
"""An id becomes an argument of the tool, so it must not look like an option or a path."""
_SESSION_VARIABLE = "SetUserVar=cotalSession="


class Report(NamedTuple):
    id: str
    """An empty id stands for the program itself, and any other for a part of its work."""
    state: str
    kind: str | None = None
    message: str | None = None
    during: str | None = None
    """With this key, which is ours and not the protocol's, the record is a caption."""


class Title(NamedTuple):
    text: str


class Session(NamedTuple):
    id: str
    """The id is empty if the program has left its session, and has no other yet."""


class Query:
    """The program asks whether status reports are understood."""


class Reset:
    """The terminal is reset, or a shell is back at its prompt, so whatever has reported is over.

    The protocol lets `done` outlast a shell's prompt. Here the shell would then run our prompts.
    """


Found = Report | Title | Session | Query | Reset


def scan(data: bytes) -> tuple[list[Found], bytes]:
    """Return what the output holds, and its end if the next output may complete that."""
    found = []
    for sequence in _SEQUENCE.finditer(data):
        try:
            found.append(_parse(sequence[1], (sequence[2] or b"").decode(errors="replace")))
        except ValueError:
            continue
    # The last escape may be the first half of a terminator, so look from the one before it.
    start = max(0, len(data) - 2 * MAX_SEQUENCE_BYTES)
    unfinished = _UNFINISHED.search(data, max(start, data.rfind(b"\x1b", start, -1)))
    return found, unfinished[0] if unfinished else b""


def _parse(number: bytes | None, body: str) -> Found:
    match number:
        case None:
            return Reset()
        case b"0" | b"2":
            return Title(body)
        case b"133" if body.partition(";")[0] == "A":
            return Reset()
        case b"1337" if body.startswith(_SESSION_VARIABLE):
            if SESSION_ID.fullmatch(session := _decoded(body.removeprefix(_SESSION_VARIABLE))):
                return Session(session)
        case b"7501":
            return Query() if body.partition(":")[0] == "?" else _report(body)
    raise ValueError("the sequence says nothing that is kept")


def _report(body: str) -> Report:
    pairs = (pair.partition("=") for pair in body.split(":"))
    fields = {key.strip(): value.strip() for key, _, value in pairs}
    state, record = fields.get("state", ""), fields.get("id", "")
    if state not in _STATES or not _RECORD_ID.fullmatch(record):
        raise ValueError("the report has no valid state or id")
    kind = fields.get("kind") if state in ("blocked", "error") else None
    message = _decoded(fields.get("msg", "")) or _decoded(fields.get("title", ""))
    during = fields.get("during") if record else None
    return Report(record, state, kind if kind in _KINDS else None, message or None, during)


def _decoded(encoded: str) -> str:
    return base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True).decode()
