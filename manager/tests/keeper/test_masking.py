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
    "PORT": "8000",
    "SHELL": "/bin/bash",
    "MODE": "production",
    "BUILD": "/srv/project/build",
}


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (f"curl -H 'Bearer {TOKEN}' x; echo {TOKEN}", "curl -H 'Bearer [$TOKEN]' x; echo [$TOKEN]"),
        (f"{TOKEN}-and-more!", "[$TOKEN][$OVERLAPPING]!"),
        ("pin=4711", "pin=[$PIN]"),
        ("echo MIIEvQIBADANBg >> key", "echo [part of $KEY] >> key"),
        ('say open "sesame" now', "say [$PHRASE] now"),
        (r'{"say": "open  \"sesame\""}', '{"say": "[$PHRASE]"}'),
        (
            f"one of 2: use {TOKEN[:9]}… | use {TOKEN[:6]}...",
            "one of 2: use [part of $TOKEN]… | use [part of $TOKEN]...",
        ),
        (f"… {TOKEN[9:]} ends here", "… [part of $TOKEN] ends here"),
        ("yes, true, in /home/me", "yes, true, in /home/me"),
        ("sk-live-keys start alike", "sk-live-keys start alike"),
        ("", ""),
        ("/bin/bash -c 'curl localhost:8000'", "/bin/bash -c 'curl localhost:8000'"),
        ("deploy --to production", "deploy --to [$MODE]"),
        ("rm -r /srv/project/build/*", "rm -r [$BUILD]/*"),
        ("rm -r /srv/project/bui", "rm -r [part of $BUILD]"),
        ("rm -r /srv/project", "rm -r /srv/project"),
        ("rm -r /srv/project/", "rm -r /srv/project/"),
    ],
)
def test_values_are_masked_and_the_rest_is_kept(text, shown):
    assert masked(text, VARIABLES) == shown


@given(st.integers(0, 50), st.integers(0, 50))
def test_no_cut_leaves_a_long_part_of_a_value(start, end):
    shown = masked(f"use this key: {TOKEN}, and go on"[start:end], VARIABLES)
    parts = (TOKEN[at : at + SHORTEST_PART] for at in range(len(TOKEN) - SHORTEST_PART + 1))
    assert not any(part in shown for part in parts)
