"""Messages between agents and operators, and the commands about them."""

import re
from enum import StrEnum
from typing import Annotated

from cotal.models.base import Alias, Count, Time, Wire
from cotal.models.library import AfterValidator, Field
from cotal.models.terminals import Token
from cotal.text import quoted

OPERATOR = "operator"
"""This is the address of the one inbox that all operators share."""
MAX_TEXT_BYTES = 16 * 1024
MAX_LINES = 500
"""Some coding tools take time for each line, and this many keeps a delivery quick."""
MAX_FETCHED = 100
MAX_WAIT_MS = 30_000

_LINE_END = re.compile("\r\n|[\r\x0b\x0c\x85\u2028\u2029]")
_DECORATION = re.compile("\x1b\\[[0-9;:]*[mK]|[\ufeff\u202a-\u202e\u2066-\u2069]")
"""These are colours, byte-order marks, and the marks that change the direction of text."""
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_MESSAGE_ID = re.compile("msg-[0-9a-f]{16}")


def check_text(text: str) -> str:
    """Return the text with plain line ends, and without colours or blank lines at its ends."""
    text = _tidied(text)
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise ValueError("the message is not UTF-8") from None
    if size > MAX_TEXT_BYTES or text.count("\n") >= MAX_LINES:
        raise ValueError(
            f"the message is longer than the limit of {MAX_TEXT_BYTES // 1024} KiB "
            f"and {MAX_LINES} lines: "
            "put the text in a file, and send its path"
        )
    if control := _CONTROL.search(text):
        line = text.count("\n", 0, control.start()) + 1
        raise ValueError(f"line {line} has the control character {quoted(control[0])}")
    if not text:
        raise ValueError("the message is empty")
    return text


def fit_to_send(text: str) -> str:
    """Return the text without what `check_text` would refuse, for a sender that cannot be asked."""
    data = _tidied(_CONTROL.sub("", _tidied(text))).encode(errors="replace")
    if len(data) > MAX_TEXT_BYTES or data.count(b"\n") >= MAX_LINES:
        notice = b"\n[The rest is left out.]"
        lines = data[: MAX_TEXT_BYTES - len(notice)].split(b"\n")
        data = b"\n".join(lines[: MAX_LINES - 1]) + notice
    return data.decode(errors="ignore")


def _tidied(text: str) -> str:
    text = _LINE_END.sub("\n", _DECORATION.sub("", text)).rstrip()
    first_word_at = len(text) - len(text.lstrip())
    return text[text.rfind("\n", 0, first_word_at) + 1 :]


def _check_id(text: str) -> str:
    if _MESSAGE_ID.fullmatch(text) is None:
        raise ValueError(f"{quoted(text)} is not a message's id, as `cotal send` prints it")
    return text


MessageId = Annotated[str, AfterValidator(_check_id)]
Limit = Annotated[int, Field(ge=0, le=MAX_FETCHED)]
WaitMs = Annotated[int, Field(ge=0, le=MAX_WAIT_MS)]


class MessageState(StrEnum):
    """How far a message has come. The last three are final."""

    STORED = "stored"
    DELIVERED = "delivered"
    """A coding tool has begun a turn with it."""
    READ = "read"
    """It was read from the inbox."""
    FAILED = "failed"
    """It will not arrive."""


class Message(Wire):
    id: str
    sender: str
    """This is an agent's name, as the broker has established it, or `operator`."""
    by: str | None = None
    """If an operator sent it, this is that person's name."""
    notice: bool | None = None
    """True if the manager wrote it, about the agent in `sender`."""
    to: str
    text: str
    sent_at: Time
    state: MessageState = MessageState.STORED
    settled_at: Time | None = None
    detail: str | None = None
    """This says why it has failed, or what it waits for. Its wording may change."""
    repeat: bool | None = None
    """True if it may have reached its recipient before, with no proof of that left."""


class SendInput(Wire):
    name: Alias
    """This is an agent, a replica set or `operator`."""
    text: Annotated[str, AfterValidator(check_text)]
    key: Token
    """A repeat with the same key and recipient stores nothing more."""


class Refusal(Wire):
    to: str
    why: str


class Sent(Wire):
    messages: list[Message]
    """There is one for each recipient."""
    refused: list[Refusal] | None = None
    """These replicas of a set did not get it. If none did, the answer is an error instead."""


class MessageInput(Wire):
    id: MessageId
    wait_ms: WaitMs = 0
    """The answer waits this long for the message to reach a final state."""


class PeekInput(Wire):
    name: Alias | None = None
    """An operator may look at any agent's inbox. The default is the caller's own."""
    limit: Limit = MAX_FETCHED
    wait_ms: WaitMs = 0
    """The answer waits this long for a message."""


class TakeInput(Wire):
    reader: Token
    """The messages are set aside for this reader. A repeat returns the same ones."""
    limit: Limit = MAX_FETCHED


class MarkInput(Wire):
    reader: Token
    ids: Annotated[list[MessageId], Field(max_length=MAX_FETCHED)]
    """These have been read. Any others that the reader has taken go back to the inbox."""


class Inbox(Wire):
    messages: list[Message]
    """The oldest comes first."""
    waiting: Count
    """This counts all messages that have yet to arrive, including those in `messages`."""
