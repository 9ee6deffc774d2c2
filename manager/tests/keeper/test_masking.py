"""Masking the values of variables in a program's own words."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cotal_keeper.masking import SHORTEST_PART, masked

TOKEN = "sk-live-4f9c2d7e81b3a650"
VARIABLES = {
    "TOKEN": TOKEN,
    "OVERLAPPING": "a650-and-more",
    "KEY": "-----BEGIN KEY-----\nMIIEvQIBADANBg\n",
    "PHRASE": 'open  "sesame"',
    "PIN": "4711",
    "SHORT": "yes",
    "FLAG": "true",
    "HOME": "/home/me",
}


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (f"curl -H 'Bearer {TOKEN}' x; echo {TOKEN}", "curl -H 'Bearer ***' x; echo ***"),
        (f"{TOKEN}-and-more!", "***!"),
        ("pin=4711", "pin=***"),
        ("echo MIIEvQIBADANBg >> key", "echo *** >> key"),
        ('say open "sesame" now', "say *** now"),
        (r'{"say": "open  \"sesame\""}', '{"say": "***"}'),
        (f"one of 2: use {TOKEN[:9]}… | use {TOKEN[:6]}...", "one of 2: use ***… | use ***..."),
        (f"… {TOKEN[9:]} ends here", "… *** ends here"),
        ("yes, true, in /home/me", "yes, true, in /home/me"),
        ("sk-live-keys start alike", "sk-live-keys start alike"),
        ("", ""),
    ],
)
def test_values_are_masked_and_the_rest_is_kept(text, shown):
    assert masked(text, VARIABLES) == shown


@given(st.integers(0, 50), st.integers(0, 50))
def test_no_cut_leaves_a_long_part_of_a_value(start, end):
    shown = masked(f"use this key: {TOKEN}, and go on"[start:end], VARIABLES)
    parts = (TOKEN[at : at + SHORTEST_PART] for at in range(len(TOKEN) - SHORTEST_PART + 1))
    assert not any(part in shown for part in parts)
