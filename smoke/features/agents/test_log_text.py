"""`cotal logs` of a full-screen program."""

import re
import sys

import pytest

from cotal_terminal.transcript import Transcript
from smoke.rig.coding import recordings
from smoke.rig.coding.tool import NAMES
from smoke.rig.processes import until
from smoke.rig.terminal import Terminal

# For each line that it reads, it draws its last five items again, above a footer on the last row.
DRAWS = r"""
import os, sys, tty
tty.setcbreak(0)
print("\x1b[?1049h\x1b[Hready", end="", flush=True)
items = []
for line in sys.stdin:
    for item in line.split():
        items.append(f"item {item}")
        rows = "".join(f"\x1b[{y};1H\x1b[K{text}" for y, text in enumerate(items[-5:], 1))
        columns, height = os.get_terminal_size()
        footer = f"\x1b[{height};{columns - 8}Hcount {len(items) % 1000:03}"
        print(f"\x1b[?2026h{rows}{footer}\x1b[?2026l", end="", flush=True)
"""


def draw(site, numbers):
    site.type("a", " ".join(map(str, numbers)))
    until(lambda: f"item {numbers[-1]}" in site.screen("a"))


def items(text):
    return [int(number) for number in re.findall(r"item (\d+)", text)]


@pytest.fixture
def drawing(fleet):
    fleet.spawn("a", [sys.executable, "-c", DRAWS], tty=True)
    until(lambda: "ready" in fleet.screen("a"))
    return fleet


@pytest.mark.parametrize("name", NAMES)
def test_a_real_tools_session_reads_as_its_conversation(name):
    transcript, now_ms = Transcript(recordings.ROWS, recordings.COLUMNS), 0
    for kind, value in recordings.events(name):
        now_ms += 2000 if kind == "marker" else 10
        if kind == "output":
            transcript.feed(value, now_ms)
        elif kind == "resize":
            transcript.resize(*value, now_ms)
    transcript.finish()
    text = "\n".join(line.text for line in transcript.take())
    assert re.findall(r"End of turn (\d)", text) == ["1", "2", "3", "4"]
    # At a resize, Gemini may write a line into the edge of a box, as it does on any terminal.
    numbers = [int(number) for number in re.findall(r"(?m)^[^─\w]*line (\d+) of the long", text)]
    assert numbers == list(range(numbers[0], 61)) and len(numbers) > 10


def text_of(*pieces, resized=False):
    transcript = Transcript(24, 80)
    if resized:
        transcript.resize(24, 80, 5000)
    for piece in pieces:
        transcript.feed(piece.replace("\n", "\r\n").encode(), 5000)
    transcript.finish()
    return [line.text for line in transcript.take()]


@pytest.mark.parametrize("clear", ["\x1b[H\x1b[2J\x1b[3J", "\x1bc", "\x1b[1;1H\x1b[0J"])
def test_no_line_is_lost_when_a_shell_clears_its_screen(clear):
    lines = text_of("one ok\ntwo failed\n", clear, "one ok\n", clear, "one ok\n")
    assert lines == ["one ok", "two failed", "one ok", "one ok"]
    assert text_of("one\n", clear, "two\n", resized=True) == ["one", "two"]


def test_a_line_that_repeats_after_a_resize_is_not_taken_for_a_redraw():
    assert text_of(*["tick\n"] * 30, resized=True) == ["tick"] * 30


def test_a_shells_lines_are_not_repeated_after_an_editor():
    lines = text_of("one\n", "\x1b[?1049h\x1b[H\x1b[2Jedited", "\x1b[?1049l", "two\n")
    assert lines == ["one", "edited", "two"]


def test_a_last_line_without_words_is_not_lost():
    assert text_of("{\n  a: 1\n}\n") == ["{", "  a: 1", "}"]


def test_lines_without_words_may_repeat():
    assert text_of("one\n....\n....\ntwo\n") == ["one", "....", "....", "two"]


def test_a_pipe_gets_the_bytes_unless_it_asks_for_text(drawing):
    drawing.call("resize", name="a", size={"rows": 30, "columns": 120})
    draw(drawing, range(1, 21))
    assert drawing.cotal("logs", "a").stdout == drawing.output("a")
    text = drawing.cotal("logs", "a", "--text").stdout
    assert items(text) == list(range(1, 21)) and "\x1b" not in text
    assert text.endswith("\n" + "count 020".rjust(120) + "\n"), "it is drawn at the size it had"
    assert items(drawing.cotal("logs", "a", "--text", "-n", "5").stdout) == [18, 19, 20]
    stamped = drawing.cotal("logs", "a", "--text", "--timestamps", "--since", "1h").stdout
    assert items(stamped) == list(range(1, 21)) and "time-unknown" not in stamped
    drawing.lose_manager()
    assert drawing.cotal("logs", "a", "--text", code=4).stdout == text


def test_the_end_of_a_long_session_is_read_without_its_beginning(drawing):
    draw(drawing, range(1, 3001))
    assert len(drawing.output("a")) > 256 * 1024
    assert items(drawing.cotal("logs", "a", "--text").stdout) == list(range(2903, 3001))


def test_a_person_who_follows_gets_each_line_once(drawing):
    draw(drawing, range(1, 9))
    user = Terminal.cotal(drawing, "logs", "a", "-f", rows=60)
    user.sees("item 8")
    draw(drawing, range(9, 21))
    assert items(user.sees("item 20")) == list(range(1, 21))


def test_a_terminals_ordinary_lines_stay_whole(fleet):
    fleet.spawn(
        "a", ["sh", "-c", r"seq 5; printf '\033[31m%0200d\033[m\n' 7; sleep 3600"], tty=True
    )
    until(lambda: "07" in fleet.output("a"))
    assert fleet.cotal("logs", "a", "--text", "-n", "2").stdout == f"5\n{7:0200}\n"
