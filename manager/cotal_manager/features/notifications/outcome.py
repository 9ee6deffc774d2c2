"""What came of one attempt to send a notice."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto

MAX_ANSWER_BYTES = 16 * 1024

_SHOWN_CHARACTERS = 300


class Verdict(Enum):
    ACCEPTED = auto()
    FAILED = auto()
    """It may work later."""
    BUSY = auto()
    """The receiver wants no notice at all for a while."""
    REJECTED = auto()
    """The receiver will never take this notice."""


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    what: str
    """Our own words for it, which may be logged and shown to anyone."""
    said: str = ""
    """The receiver's words. Only the admin who runs `notify test` sees them."""
    retry_after_s: float = 0


def excerpt(answer: bytes, secrets: Iterable[str]) -> str:
    """Return the start of an answer as one line. Error pages often quote what they were sent."""
    text = " ".join(answer.decode(errors="replace").split())
    if longest_first := sorted(filter(None, secrets), key=len, reverse=True):
        text = re.sub("|".join(map(re.escape, longest_first)), "***", text)
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}..."
