import pytest

from cotal import subjects, text


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [
        ("500ms", 0.5),
        ("30s", 30),
        ("5m", 300),
        ("24h", 86400),
        ("7d", 604800),
        ("1h30m", 5400),
        ("3m 20s", 200),
        ("1d1h1m1s500ms", 90061.5),
        ("0", 0),
        (" 1.5 ", 1.5),
    ],
)
def test_durations(typed, seconds):
    assert text.parse_duration(typed) == seconds


@pytest.mark.parametrize(
    "typed",
    ["", "-1", "1e3", "nan", "inf", "1,5s", "5M", "\u0663s", "9999d", "1h30", "5m1h", "365d1s"],
)
def test_what_is_no_duration(typed):
    with pytest.raises(ValueError, match=r"not a duration|limit"):
        text.parse_duration(typed)


def test_durations_are_shown_in_their_two_largest_units():
    shown = [text.format_duration(s) for s in (0, 0.25, 59, 60, 200, 3725, 90000)]
    assert shown == ["0s", "250ms", "59s", "1m", "3m20s", "1h2m", "1d1h"]
    assert [text.format_duration(text.parse_duration(each)) for each in shown] == shown


def test_aliases():
    assert all(map(text.is_alias, ["a", "0", "web_1-b", "a" * 63]))
    assert not any(
        map(text.is_alias, ["", "A", "-a", "a.b", "a b", "a\n", "é", "*", "../a", "a" * 64])
    )


def test_printable_spells_out_whatever_a_terminal_would_obey():
    assert text.printable("é \x1b[2J\n\x9b\u202e") == "é \\x1b[2J\\n\\x9b\\u202e"


@pytest.mark.parametrize("subject", ["jobs", "jobs.>", "jobs.*.done", "cotalx.a", "é.$x"])
def test_grants_that_are_allowed(subject):
    assert subjects.check_grant(subject) == subject


@pytest.mark.parametrize(
    ("refused", "why"),
    [
        ([">", "*", "*.x", "*.>", "_INBOX.>", "_INBOX.abc.*"], "inboxes"),
        (["cotal.>", "cotal.default.agent.other.*.ready"], "commands"),
        (["$SYS.>", "$JS.API.>", "$KV.x", "$SRV.PING"], "system"),
        (["", "a..b", "a.", "a b", "a\r\nPUB x", "a\tq"], "not a subject"),
        (["a.>.b", "a*", "a.b>"], "wildcard"),
        (["é" * 128], "255 bytes"),
    ],
)
def test_grants_that_are_refused(refused, why):
    for subject in refused:
        with pytest.raises(ValueError, match=why):
            subjects.check_grant(subject)


@pytest.mark.parametrize(
    "typed", ["512M", "512m", "512 MB", "512MiB", "0.5G", " 524288k ", "536870912"]
)
def test_a_size_reads_as_people_type_it(typed):
    assert text.format_size(text.parse_size(typed)) == "512MiB"
