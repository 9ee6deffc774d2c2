"""The answers to a program's queries."""

import pytest

from cotal_terminal.emulator import Emulator

ANSWERS = {
    "\x1b[c": "\x1b[?62;22c",
    "\x1b[>c": "\x1b[>1;10;0c",
    "\x1b[>0q": "\x1bP>|cotal\x1b\\",
    "\x1b[5n": "\x1b[0n",
    "\x1b[3;4H\x1b[6n": "\x1b[3;4R",
    "\x1b[2;9r\x1b[?6h\x1b[3;4H\x1b[?6n": "\x1b[?3;4R",
    "\x1b[?996n": "\x1b[?997;1n",
    "\x1b[14t": "\x1b[4;384;640t",
    "\x1b[16t": "\x1b[6;16;8t",
    "\x1b[18t": "\x1b[8;24;80t",
    "\x1b[?2026$p": "\x1b[?2026;2$y",
    "\x1b[?2004h\x1b[?2004$p": "\x1b[?2004;1$y",
    "\x1b[?2027$p": "\x1b[?2027;0$y",
    "\x1b[4$p": "\x1b[4;2$y",
    "\x1b[?u": "\x1b[?0u",
    "\x1b[>1u\x1b[>7u\x1b[=2;3u\x1b[?u": "\x1b[?5u",
    "\x1b[>1u\x1b[>7u\x1b[<u\x1b[?u": "\x1b[?1u",
    "\x1b[>1u\x1b[?1049h\x1b[?u": "\x1b[?0u",
    "\x1b[>4;2m\x1b[?4m": "\x1b[>4;2m",
    "\x1b]10;?\x07": "\x1b]10;rgb:e5e5/e5e5/e5e5\x07",
    "\x1b]11;?\x1b\\": "\x1b]11;rgb:0000/0000/0000\x1b\\",
    "\x1b]11;?;?\x07": "\x1b]11;rgb:0000/0000/0000\x07\x1b]12;rgb:e5e5/e5e5/e5e5\x07",
    "\x1b]4;1;?;110;?\x07": "\x1b]4;1;rgb:cdcd/0000/0000\x07\x1b]4;110;rgb:8787/afaf/d7d7\x07",
    "\x1b]4;255;?\x07": "\x1b]4;255;rgb:eeee/eeee/eeee\x07",
    "\x1b[1;31m\x1bP$qm\x1b\\": "\x1bP1$r0;1;31m\x1b\\",
    "\x1bP$qx\x1b\\": "\x1bP0$r\x1b\\",
    "\x1bP+q4d73\x1b\\": "\x1bP0+r\x1b\\",
}


@pytest.mark.parametrize("query", ANSWERS, ids=ascii)
def test_a_query_is_answered(query):
    assert Emulator(24, 80).feed(query.encode()) == ANSWERS[query]


@pytest.mark.parametrize(
    "output", ["\x1b]52;c;?\x07", "\x1b]7501;?\x1b\\", "\x1b[21t", "\x1b]4;256;?\x07"], ids=ascii
)
def test_the_clipboard_the_title_and_the_keepers_own_query_get_no_answer(output):
    assert Emulator(24, 80).feed(b"\x1b]52;c;eA==\x07\x1b]0;title\x07" + output.encode()) == ""
