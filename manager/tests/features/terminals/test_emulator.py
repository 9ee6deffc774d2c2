"""The emulator against tmux, and its keyframes against itself."""

import random
import subprocess

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cotal_keeper.terminal_buffer import MAX_BYTES, TerminalBuffer
from cotal_manager.features.terminals import escapes, painter
from cotal_manager.features.terminals.emulator import Emulator
from cotal_manager.features.terminals.keeper_calls import Excerpt, Piece, Position
from cotal_manager.features.terminals.rendering import Rendering
from smoke.rig import tools
from smoke.rig.processes import until

SIZE = (8, 20)
# Terminals disagree on most things at the right edge, so each text is followed by a move.
DRAWING = [
    *(f"\x1b[{n}{action}" for n in ("", 2, 5) for action in "ABCDEFGLMPSTXd"),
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
]


def played(*pieces, size=SIZE):
    emulator = Emulator(*size)
    for piece in pieces:
        for token in escapes.tokens(piece if isinstance(piece, bytes) else piece.encode()):
            emulator.obey(token)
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


@given(pieces, pieces, pieces)
def test_a_keyframe_stands_for_everything_before_it(earlier, before, after):
    whole = played(before, after)
    resumed = played(earlier, painter.keyframe(played(before)), after)
    assert painter.lines(resumed.grid, styled=True) == painter.lines(whole.grid, styled=True)
    assert resumed.input_modes == whole.input_modes


@given(pieces, st.data())
def test_where_the_output_is_split_changes_nothing(output, data):
    output = output.encode()
    cut = data.draw(st.integers(0, len(output)))
    first = escapes.finished(output[:cut])
    assert painter.keyframe(played(first, output[len(first) :])) == painter.keyframe(played(output))


noise = st.lists(
    st.sampled_from([*b"\x1b\x1b\x1b[[]?>;:0149 \r\n\x07\x9b\xc2\xffHJPbchlmnqrt"]), max_size=80
).map(bytes)


@given(st.lists(noise | pieces.map(str.encode), max_size=5), st.integers(2, 30), st.integers(2, 30))
def test_no_output_breaks_it_or_makes_a_viewer_answer(outputs, rows, columns):
    rendering = Rendering("p", SIZE)
    sized = [Piece(output, (rows, columns) if n % 2 else SIZE) for n, output in enumerate(outputs)]
    anyio.run(rendering.play, Excerpt(Position("p", 0), sized, None, 0, 0, False, {}))
    drawn = painter.keyframe(rendering.emulator) + painter.picture(
        rendering.emulator, columns, rows
    )
    viewer = Emulator(*SIZE)
    for token in escapes.tokens(drawn.encode() + b"".join(map(escapes.for_viewer, outputs))):
        assert viewer.obey(token) is None and token["action"] != "t" and not token["string"]


def test_a_resize_keeps_the_cursors_line():
    emulator = played("one\r\ntwo\r\nthree")
    emulator.grid.resize(4, 4)
    assert painter.lines(emulator.grid) == ["one", "two", "thre", ""]
    emulator.grid.resize(2, 4)
    assert painter.lines(emulator.grid) == ["two", "thre"]


@pytest.mark.parametrize("keyframes", [False, True])
def test_a_tape_is_bounded_and_skips_only_what_no_keyframe_covers(keyframes):
    tape = TerminalBuffer(SIZE)
    for _ in range(200):
        tape.write(b"x" * 10_000)
        if keyframes:
            tape.keep(b"frame", SIZE, tape.end - 5000)
    found = tape.read(None)
    assert tape.end - found["offset"] <= MAX_BYTES
    assert found["skipped_bytes"] == (0 if keyframes else found["offset"])
