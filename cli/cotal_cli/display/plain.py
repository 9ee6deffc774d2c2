"""An agent's output as text that cannot steer a terminal."""

import codecs
import re

_SEQUENCE = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b[]P^_][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[ -/]*[0-~]"
)
_UNFINISHED = re.compile(
    r"\x1b(?:\[[ -?]{0,64}|[]P^_][^\x07\x1b\n]{0,2048}\x1b?|[ -/]{0,2})\Z|\r\Z"
)
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_REORDERING = re.compile("[\u202a-\u202e\u2066-\u2069]")
_REWIND = re.compile(r"\r+(?=[^\r\n])")


def plain(text: str) -> str:
    """Remove control sequences. Text that a carriage return would overwrite gets its own line."""
    return without_reordering(_CONTROL.sub("", _REWIND.sub("\n", _SEQUENCE.sub("", text))))


def without_reordering(text: str) -> str:
    """Remove the Unicode characters that change the direction in which text is shown."""
    return _REORDERING.sub("", text)


class PlainTextDecoder:
    """Applies `plain` to a stream whose chunks may end inside a character or a sequence."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._unfinished = ""

    def feed(self, data: bytes) -> str:
        text = self._unfinished + self._decoder.decode(data)
        found = _UNFINISHED.search(text, max(0, len(text) - 2100))
        self._unfinished = found[0] if found else ""
        return plain(text.removesuffix(self._unfinished))
