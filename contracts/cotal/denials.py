"""Work out why the broker turned a client away.

nats-py raises one type for most of these, with the server's words as its text. This is the only
place that reads those words.
"""

import re
from enum import Enum, auto


class Denial(Enum):
    CREDENTIAL_REFUSED = auto()
    """The server does not trust the credential, or the credential was revoked."""
    LOGIN_LAPSED = auto()
    """The credential expired while it was in use, or was not shown in time."""
    SUBJECT = auto()
    """The client may not publish or subscribe to a subject. The connection stays open."""


_OPENING_WORDS = {
    Denial.CREDENTIAL_REFUSED: r"authorization (violation|failed)|(\w+ )?authentication revoked",
    Denial.LOGIN_LAPSED: r"(\w+ )?authentication (expired|timeout)",
    Denial.SUBJECT: "permissions violation",
}


def denial_in(error: Exception | str) -> Denial | None:
    """Classify an error by its opening words. The rest may quote a subject or a host's name."""
    text = str(error).lower().removeprefix("nats: ").lstrip("'")
    return next((kind for kind, words in _OPENING_WORDS.items() if re.match(words, text)), None)
