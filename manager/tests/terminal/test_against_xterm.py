"""The emulator, and the keyframes that it gives viewers, against xterm.js."""

import pytest

from cotal_terminal import painter, scrollback
from cotal_terminal.emulator import Emulator
from smoke.rig import xterm
from smoke.rig.coding import recordings
from smoke.rig.coding.tool import NAMES
from smoke.rig.xterm import streams


def ours(size, pieces):
    """Yield what the emulator shows after each piece, and a case that draws its keyframe.

    We resize as tmux does, and xterm.js moves other rows. So nothing is compared until the program
    has drawn again, and the scrollback no more.
    """
    emulator, resized = Emulator(*size), False
    grid = emulator.grid
    for piece in pieces:
        if not isinstance(piece, bytes):
            grid.resize(*piece)
            resized = True
            yield None, (size, [b""])
            continue
        emulator.feed(piece)
        shown = {"lines": painter.lines(grid), "cursor": [grid.x, grid.y]}
        scrolled = grid.scrollback.since()
        if not resized:
            shown["scrollback"] = [scrollback.plain([row]).rstrip(" \n") for row in scrolled]
        yield shown, (grid.size, [painter.keyframe(emulator, scrolled).encode()])


def differences(cases):
    """Return where the emulator first differs from xterm.js, for each `name: (size, pieces)`.

    Text and the cursor are compared directly. Styles are compared by giving xterm.js our keyframe.
    """
    steps = [(name, *step) for name, case in cases.items() for step in ours(*case)]
    rendered = xterm.render([*cases.values(), *(keyframe for _, _, keyframe in steps)])
    screens = [screen for case in rendered for screen in case]
    found = {}
    for (name, shown, _), expected, redrawn in zip(
        steps, screens[: len(steps)], screens[len(steps) :], strict=True
    ):
        if shown is None:
            continue
        compared = [("emulator", key, shown[key]) for key in shown]
        compared += [("keyframe", key, redrawn[key]) for key in (*shown, "styles")]
        for source, key, actual in compared:
            if actual != expected[key]:
                found.setdefault(name, (source, key, actual, expected[key]))
    return found


def test_the_hard_cases_look_as_they_do_in_xterm_js():
    cases = {name: (streams.SIZE, [text.encode()]) for name, text in streams.CASES.items()}
    assert differences(cases) == {}


@pytest.mark.slow_except(first=0)
@pytest.mark.parametrize("first", range(0, 2000, 100))
def test_generated_streams_look_as_they_do_in_xterm_js(first):
    cases = {}
    for seed in range(first, first + 100):
        parts = streams.generated(seed)
        cases[seed] = streams.SIZE, [b"".join(parts[n : n + 20]) for n in (0, 20, 40)]
    assert differences(cases) == {}


@pytest.mark.slow_except(name="gemini")
@pytest.mark.parametrize("name", NAMES)
def test_a_coding_tools_session_looks_as_it_does_in_xterm_js(name):
    pieces = [b""]
    for kind, data in recordings.events(name):
        if kind == "output":
            pieces[-1] += data
        else:
            pieces += [data, b""] if kind == "resize" else [b""]
    assert len(pieces) > 5
    assert differences({name: ((recordings.ROWS, recordings.COLUMNS), pieces)}) == {}
