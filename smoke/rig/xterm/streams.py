"""Output with which to compare terminals: cases that are easy to get wrong, and random streams."""

import random

SIZE = (8, 20)
FULL_ROW = "0123456789" * 2

CASES = {
    "a line feed with a wrap pending": FULL_ROW + "\nA",
    "cursor up with a wrap pending": f"\r\n{FULL_ROW}\x1b[AA",
    "the column after inserting lines": "abc\x1b[LA",
    "the column after deleting lines": "abc\x1b[MA",
    "the saved character set": "\x1b(0\x1b7\x1b(B\x1b8q",
    "a soft reset": "abc\r\x1b[4h\x1b[31m\x1b[!pA",
    "a forward tab": "\x1b[2IA",
    "a selective erase": '\x1b[1"qab\x1b[0"qcd\x1b[?2Ke',
    "a repeat past the end of the line": "a\x1b[30b",
    "a combining mark": "e\u0301x\x1b[3GA",
}

# xterm.js has a scrolling region and tab stops for each screen, moves twice in origin mode, saves
# only the character set in use, fills with no colour as it scrolls down, and can leave half of a
# wide character when it does not wrap. Other terminals do not, so those features come here only in
# combinations on which all agree.
_PARTS = [
    *(f"\x1b[{n}{action}" for n in ("", 2, 5, 30) for action in "@ABCDEFGILMPXZ`ade"),
    *(f"\x1b[{marker}{erase}" for marker in ("", "?") for erase in ("J", "2J", "K", "1K", "2K")),
    *("\x1b[D\x1b[1J", "\x1b[D\x1b[?1J"),  # xterm.js throws if this is done in its last cell.
    *(f"\x1b[{row};{column}H" for row in (1, 4, 8) for column in (1, 7, 19, 20)),
    *["\r\n", "\n", "\r", "\b", "\t", "\x1bD", "\x1bE", "\x1bM", "1\r\n" * 9] * 2,
    *["hello", "word ", FULL_ROW, "a line that is longer than the screen", "é→e\u0301"] * 5,
    *["日本語", "a日", "😀"] * 2,
    *(f"\x1b[{style}m" for style in ("", "", 1, 22, 7, 27, 31, 44, 49, "38;5;200", "48;2;1;2;3")),
    *("\x1b[4:3m", "\x1b[24m", "\x1b[2;3;9m", "x\x1b[3b", "y\x1b[25b", "\x1b(0", "\x1b(B"),
    *("\x1b[4h", "\x1b[4l", f"\x1b[?7l\r{FULL_ROW}no wrap\x1b[?7h", "\x1b[!p", "\x1b[m\x1b[2T"),
    *("\x1b[2;6r", "\x1b[1;5r", "\x1b[r", '\x1b[1"qkept\x1b[0"q', "\x1b(B\x1b)0\x0elqk\x0f"),
    *("\x1b7\x1b[Hsaved\x1b8", "\x1b[r\x1b[?1049h", "\x1b[r\x1b(B\x1b[?1049l\x1b(B\x1b[r"),
    *("\x1b[3;6r\x1b[?6h\x1b[2;2Hin\x1b[9Hside\x1b[?6l", "\x1b]0;title\x07", "\x1b[>4;2m"),
]


def generated(seed, length=60):
    """Return the pieces of a random stream, each of which is a whole sequence or text."""
    return [part.encode() for part in random.Random(seed).choices(_PARTS, k=length)]
