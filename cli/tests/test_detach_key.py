"""Ctrl-], in each way that a terminal can send it."""

import pytest

from cotal_cli.commands.terminals.keys import split_at_detach


@pytest.mark.parametrize(
    "key",
    [
        *("\x1d", "\x1b[27;5;93~", "\x1b[93;5u", "\x1b[93;5:1u", "\x1b[93:125;5u", "\x1b[53;5u"),
        "\x1b[93;133u",  # With Num Lock.
        "\x1b[1098::93;5u",  # In a Russian layout.
    ],
    ids=ascii,
)
def test_it_detaches(key):
    assert split_at_detach(f"before{key}after".encode()) == (b"before", True)


@pytest.mark.parametrize(
    "key", ["]", "\x1b[93u", "\x1b[93;3u", "\x1b[93;5:3u", "\x1b[193;5u", "\x1b[13;2u"], ids=ascii
)
def test_other_keys_and_its_release_do_not(key):
    assert split_at_detach(key.encode()) == (key.encode(), False)
