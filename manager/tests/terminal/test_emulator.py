"""The emulator against tmux, and its keyframes against itself."""

import random
import subprocess

from hypothesis import given
from hypothesis import strategies as st

from cotal_terminal import escapes, painter, scrollback
from cotal_terminal.emulator import Emulator
from smoke.rig import tools
from smoke.rig.processes import until

SIZE = (8, 20)
# Terminals disagree on most things at the right edge, so each text is followed by a move.
DRAWING = [
    *(f"\x1b[{n}{action}" for n in ("", 2, 5) for action in "ABCDEFGPSTXd"),
    *("\x1b[L\r", "\x1b[2M\r"),  # tmux alone leaves the cursor in its column.
    *("\x1b[K", "\x1b[1K", "\x1b[2K", "\x1b[J", "\x1b[1J", "\x1b[4;7H", "\x1b[H", "\x1b[8;1H"),
    *("\r\n", "\n", "\x1bM", "\x1bE", "\x1b[1;38;5;200m", "\x1b[4:3m", "\x1b[m", "\x1b[>4;2m"),
    *(f"{text}\x1b[3G" for text in ("hello", "a line that is longer than the screen", "é→e\u0301")),
    *("x\x1b[3b\r", "\x1bP+q544e\x1b\\", "\x1b]0;title\x07", "\x1b[?4m", "1\r\n" * 40),
    *("\x1b[2;6r\x1b[6Hup\r\n\x1b[2H\x1bMdown\x1b[r", "\x1b7\x1b[Hsaved\x1b8"),
    "\x1b[?1049h\x1b[Hcovered\x1b[?1049l",
]
STATEFUL = [
    *("\x1b[?1049h", "\x1b[?1049l", "\x1b[3;6r", "\x1b7", "\x1b8", "\x1b[44m", "\x1b[7m", "\x1b(0"),
    *("\x1b(B", "\x1b[?7l", "\x1b[?7h", "\x1b[4h", "\x1b[?25l", "\x1b[?2004h", "日本語", "x" * 20),
    *("\t", "\b", "\x1b[2@", "\x1bc", "\x0e", "\x0f"),
    *("\x1b[>1u", "\x1b[>5u", "\x1b[<u", "\x1b[=2;2u", "\x1b[?6h", "\x1b[!p", "\x1b)0", "\x1bH"),
    *('\x1b[1"q', '\x1b[0"q', "\x1b[?2K", "\x1b[3J", "\x1b[?1002h", "\x1b[?1000l"),
]


def played(*pieces, size=SIZE):
    emulator = Emulator(*size)
    for piece in pieces:
        emulator.feed(piece if isinstance(piece, bytes) else piece.encode())
    return emulator


def test_screens_and_their_keyframes_look_as_they_do_in_tmux(tmp_path, reaper):
    def tmux(*arguments):
        argv = [tools.tool("tmux"), "-u", "-f", "/dev/null", "-S", "socket", *arguments]
        return subprocess.run(argv, cwd=tmp_path, check=True, capture_output=True, text=True).stdout

    for seed in range(30):
        output = "".join(random.Random(seed).choices(DRAWING, k=60)) + "\x1b[8;17Hend"
        emulator = played(output)
        for name, data in ((f"raw{seed}", output), (f"key{seed}", painter.keyframe(emulator))):
            (tmp_path / name).write_text(data + "\x1b]2;drawn\x07")
            tmux("new", "-d", "-s", name, "-x20", "-y8", f"stty -opost; cat {name}; sleep 60")
            until(lambda name=name: tmux("display", "-pt", name, "#T") == "drawn\n")
            assert tmux("capture-pane", "-pt", name).splitlines() == painter.lines(emulator.grid), (
                name
            )


pieces = st.lists(st.sampled_from(DRAWING + STATEFUL), max_size=30).map("".join)


def state(emulator):
    grid, held = emulator.grid, emulator.grid.scrollback
    return (
        painter.lines(grid, styled=True),
        grid.cursor,
        (emulator.input_modes, emulator.keyboard),
        (scrollback.plain(held.since()).split(), held.count, held.cleared_at),
    )


@given(pieces, pieces)
def test_a_snapshot_stands_for_everything_before_it(before, after):
    resumed = played(painter.snapshot(played(before)), "\x1b7" + after)
    assert state(resumed) == state(played(before, "\x1b7" + after))


@given(pieces, pieces)
def test_a_keyframe_draws_the_screen_over_any_other(earlier, output):
    # Viewers are told nothing of protected cells.
    earlier, output = (text.replace('"q', "m") for text in (earlier, output))
    emulator = played(output)
    viewer = played(earlier, painter.keyframe(emulator))
    assert painter.lines(viewer.grid, styled=True) == painter.lines(emulator.grid, styled=True)
    assert viewer.input_modes == emulator.input_modes


@given(pieces, st.data())
def test_where_the_output_is_split_changes_nothing(output, data):
    output = output.encode()
    cut = data.draw(st.integers(0, len(output)))
    assert state(played(output[:cut], output[cut:])) == state(played(output))


def test_a_keyframe_that_the_last_release_stored_is_read():
    stored = (
        "\x1b[?1049l\x1b[?6l\x1b[r\x1b[4l\x1b(B\x0f\x1b[?25l\x1b[m\x1b[1H\x1b[2K\x1b[31mred\x1b[m"
        "\x1b[2H\x1b[2K日\x1b[3H\x1b[2K\x1b[2;3H\x1b[0m\x1b[?1049h\x1b[m\x1b[1H\x1b[2Ktop\x1b[2"
        "H\x1b[2K\x1b[3H\x1b[2K\x1b[1;1H\x1b[0m\x1b7\x1b[?7h\x1b[?6l\x1b[1;4H\x1b[0m\x1b(0\x1b)0\x1b"
        "[?1l\x1b[?9l\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1004l\x1b[?1005l\x1b[?"
        "1006l\x1b[?1007l\x1b[?1015l\x1b[?1016l\x1b[?2004h\x1b>\x1b[0 q\x1b[?25h"
    )
    emulator = played(stored, "q", size=(3, 6))
    assert painter.lines(emulator.grid) == ["top─", "", ""]
    emulator.feed(b"\x1b[?1049l!")
    assert painter.lines(emulator.grid, styled=True) == ["\x1b[31mred\x1b[m", "日!", ""]
    assert emulator.input_modes == {2004}


def test_a_resize_wraps_lines_again_and_keeps_the_cursor_on_its_text():
    emulator = played("one\r\ntwo\r\nthree日本", size=(3, 20))
    grid = emulator.grid
    grid.resize(3, 6)
    assert (painter.lines(grid), grid.x, grid.y) == (["two", "three", "日本"], 4, 2)
    grid.resize(3, 20)
    assert (painter.lines(grid), grid.x, grid.y) == (["two", "three日本", ""], 9, 1)
    assert scrollback.plain(grid.scrollback.since()) == "one\n"


def test_a_resize_crops_the_alternate_screen_and_keeps_the_main_one():
    emulator = played("a long line\x1b[?1049h\x1b[Hone\r\ntwo\r\nthree", size=(3, 20))
    emulator.grid.resize(2, 4)
    assert painter.lines(emulator.grid) == ["two", "thre"]
    emulator.feed(b"\x1b[?1049l!")
    assert painter.lines(emulator.grid) == ["ine!", ""]
    assert scrollback.plain(emulator.grid.scrollback.since()) == "a long l"


def test_the_scrollback_is_bounded_in_rows_and_in_bytes():
    held = played(*(f"{n}\r\n" for n in range(3007))).grid.scrollback
    assert scrollback.plain(held.since()).split() == [str(n) for n in range(1000, 3000)]
    assert held.since(2998) == ["2998\r\n", "2999\r\n"]
    held = played("\x1b[31mé\x1b[32mé" * 20_000).grid.scrollback
    assert scrollback.MAX_BYTES - 300 < len("".join(held.since()).encode()) <= scrollback.MAX_BYTES


def test_rows_of_the_alternate_screen_and_of_an_inner_region_are_not_kept():
    emulator = played("\x1b[2;5r\x1b[5H", "inner\r\n" * 9, "\x1b[r\x1b[?1049h", "other\r\n" * 20)
    assert emulator.grid.scrollback.since() == []


def test_a_long_string_is_not_shown_and_an_endless_one_is_given_up():
    assert painter.lines(played("\x1b]52;c;" + "A" * 99_000, "\x07ok").grid)[0] == "ok"
    endless = played("\x1b]" + "A" * escapes.MAX_SEQUENCE_BYTES, "ok")
    assert painter.lines(endless.grid)[0] == "ok"
