"""From the keeper's buffer to the manager's screen, and on to a viewer."""

import base64

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cotal_keeper.terminal_buffer import MAX_BYTES, TerminalBuffer
from cotal_manager.features.terminals import relay
from cotal_manager.features.terminals.keeper_calls import KeeperTerminals
from cotal_manager.features.terminals.rendering import Rendering
from cotal_terminal import escapes, painter
from cotal_terminal.emulator import Emulator
from smoke.rig.xterm import streams

SIZE = (8, 20)


class Tape(TerminalBuffer):
    """A buffer that the manager's own code reads, as it would over the link to a keeper."""

    async def ask(self, op, takes_s, feature, *, since=None, **fields):
        return self.read(since) | {"process": "p", "closed": False, "patterns": None}

    def render(self, rendering=None):
        excerpt = anyio.run(KeeperTerminals(self).read, "a", rendering and rendering.position)
        rendering = rendering or Rendering("p", SIZE)
        anyio.run(rendering.play, excerpt)
        return rendering


noise = st.lists(
    st.sampled_from([*b"\x1b\x1b\x1b[[]?<=>;:$0149 \r\n\x07\x9b\xc2\xffHJPbchlmnpqrtu"]),
    max_size=80,
).map(bytes)
drawing = st.integers().map(lambda seed: b"".join(streams.generated(seed, 20)))
sizes = st.tuples(st.integers(2, 30), st.integers(2, 30))


@given(st.lists(st.tuples(noise | drawing, sizes), max_size=5), sizes)
def test_no_output_breaks_it_or_makes_a_viewer_answer(outputs, viewers_size):
    tape = Tape(SIZE)
    for output, size in outputs:
        tape.write(output)
        tape.resize(size)
    emulator = tape.render().emulator
    scrolled = emulator.grid.scrollback.since()
    drawn = painter.keyframe(emulator, scrolled) + painter.picture(emulator, *viewers_size)
    relayed = b"".join(relay.drawing(output) for output, _ in outputs)
    viewer = Emulator(*SIZE)
    for token in escapes.tokens(drawn.encode() + relayed):
        assert viewer.obey(token) is None and token["action"] != "t" and not token["string"]
    assert viewer.keyboard == Emulator(*SIZE).keyboard


@pytest.mark.parametrize("unfinished", [b"", b"\x1b["])
def test_a_resize_is_applied_once_however_often_the_tape_is_read(unfinished):
    tape = Tape(SIZE)
    tape.write(b"\r\n".join([b"a line of text"] * 8) + unfinished)
    rendering = tape.render()
    tape.resize((8, 10))
    first = painter.snapshot(tape.render(rendering).emulator)
    assert painter.snapshot(tape.render(rendering).emulator) == first and not rendering.resized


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


@pytest.mark.parametrize(("middle", "flags"), [(b"\x1b[<u", 0), (b"\x1b[>5u", 5), (b"", 1)])
def test_requests_for_extended_keys_outlast_a_flood(middle, flags):
    tape = Tape(SIZE)
    for data in (b"\x1b[>1u", b"\0" * MAX_BYTES, middle, b"\0" * MAX_BYTES):
        tape.write(data)
    rendering = tape.render()
    assert rendering.skipped_bytes and rendering.emulator.keyboard_flags == flags


def test_only_a_well_formed_write_of_bounded_size_is_for_the_clipboard():
    def write(size):
        return b"\x1b]52;c;%s\x07" % base64.b64encode(b"x" * size)

    most = relay.MAX_CLIPBOARD_BYTES
    assert relay.clipboard_write(write(1) + b"text" + write(most)) == write(most)
    assert relay.clipboard_write(write(most + 1)) == b""
    for other in (b"c;?", b"c;eA==;?", b"c;e A=", b"x;eA=="):
        assert relay.clipboard_write(b"\x1b]52;%s\x07" % other) == b""
