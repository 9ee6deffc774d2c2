"""The emulator, and the keyframes that it gives viewers, against xterm.js."""

import pytest

from cotal_terminal import painter, scrollback
from cotal_terminal.emulator import Emulator
from smoke.rig import xterm
from smoke.rig.xterm import streams


def differences(cases):
    """Return where the emulator first differs from xterm.js, for each `name: (size, pieces)`.

    Text and the cursor are compared directly. Styles are compared by giving xterm.js our keyframe.
    """
    ours, keyframes = [], []
    for size, pieces in cases.values():
        emulator = Emulator(*size)
        for piece in pieces:
            emulator.feed(piece)
            grid = emulator.grid
            scrolled = grid.scrollback.since()
            rows = [scrollback.plain([row]).rstrip(" \n") for row in scrolled]
            ours.append(
                {"lines": painter.lines(grid), "cursor": [grid.x, grid.y], "scrollback": rows}
            )
            keyframes.append((size, [painter.keyframe(emulator, scrolled).encode()]))
    rendered = xterm.render([*cases.values(), *keyframes])
    redrawn = zip(ours, rendered[len(cases) :], strict=True)
    found = {}
    for name, screens in zip(cases, rendered, strict=False):
        for step, (expected, (direct, [keyframe])) in enumerate(
            zip(screens, redrawn, strict=False)
        ):
            for source, actual in (("emulator", direct), ("keyframe", keyframe)):
                for key in sorted(actual.keys() - {"answers"}):
                    if actual[key] != expected[key]:
                        found.setdefault(name, (step, source, key, actual[key], expected[key]))
    return found


def test_the_hard_cases_look_as_they_do_in_xterm_js():
    cases = {name: (streams.SIZE, [text.encode()]) for name, text in streams.CASES.items()}
    assert differences(cases) == {}


@pytest.mark.slow_except(first=0)
@pytest.mark.parametrize("first", range(0, 2000, 200))
def test_generated_streams_look_as_they_do_in_xterm_js(first):
    cases = {}
    for seed in range(first, first + 200):
        parts = streams.generated(seed)
        cases[seed] = streams.SIZE, [b"".join(parts[n : n + 20]) for n in (0, 20, 40)]
    assert differences(cases) == {}
