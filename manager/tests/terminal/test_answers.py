"""The answers to a program's queries."""

import pytest

from cotal_keeper import queries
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


class Keeper:
    """The keeper's part, with timers that are run by hand and a state that saves nothing."""

    def __init__(self):
        self.written, self.output, self.timers = "", b"", []
        self.queries = queries.Queries(self, self, "process", self)

    def keep(self, _, kept):
        return kept

    def after(self, _, callback):
        self.timers.append(callback)

    def add(self, data, deadline, ahead):
        self.written += data.decode()

    def given(self, data):
        self.output += data
        return self.queries.feed(data, len(self.output))

    def waits(self):
        while self.timers:
            self.timers.pop(0)()


@pytest.mark.parametrize("query", ANSWERS, ids=ascii)
def test_the_keeper_notices_each_query_wherever_it_is_cut_and_never_answers_otherwise(query):
    data = query.encode()
    for cut in range(len(data)):
        keeper = Keeper()
        assert keeper.given(data[:cut]) + keeper.given(data[cut:]) == 1, cut
        keeper.waits()
        assert keeper.written in ("", ANSWERS[query])


BATCH = b"\x1b[?u\x1b[6n\x1b[c"
RENDERED = [(4, "flags "), (8, "cursor "), (11, "attributes")]


def test_the_keeper_answers_for_a_slow_manager_whose_answers_are_then_dropped():
    keeper = Keeper()
    keeper.given(BATCH)
    keeper.waits()
    keeper.queries.answer(RENDERED)
    assert keeper.written == ANSWERS["\x1b[?u"] + ANSWERS["\x1b[c"]


def test_the_keeper_adds_nothing_to_the_answers_of_a_prompt_manager():
    keeper = Keeper()
    keeper.given(BATCH)
    keeper.queries.answer(RENDERED)
    keeper.waits()
    assert keeper.written == "flags cursor attributes"


def test_a_query_that_was_given_up_is_not_answered_with_a_later_one(monkeypatch):
    keeper = Keeper()
    keeper.given(b"\x1b[6n")
    later = queries.time.monotonic() + queries.ANSWER_WITHIN_S + 1
    monkeypatch.setattr(queries.time, "monotonic", lambda: later)
    keeper.given(b"\x1b[5n")
    keeper.queries.answer([(4, "stale"), (8, "fresh")])
    assert keeper.written == "fresh"
