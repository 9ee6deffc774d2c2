"""The pure rules of mail: texts, room, rates and loops."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta
from itertools import cycle, islice, permutations
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cotal.errors import CotalError
from cotal.models.mail import MAX_TEXT_BYTES, Message, check_text, fit_to_send
from cotal.models.prompts import check_prompt
from cotal_manager.features.mail import rights, rules, texts
from cotal_manager.features.mail.rows import Contact, Entry, Mailbox, Typing

NOW = datetime(2030, 1, 1, tzinfo=UTC)
LIMIT = 50


def message(text):
    return Message(
        id="msg-" + "0" * 16, sender="s" * 63, to="a", text=text, sent_at=NOW, repeat=True
    )


def holding(*senders):
    entries = [Entry(id=str(n), sender=name, sent_at=NOW) for n, name in enumerate(senders)]
    return Mailbox.new(NOW).changed(entries=entries)


def talk(pairs, most):
    """Send a message for each pair. Return how many went before a refusal, or None."""
    boxes = defaultdict(lambda: Mailbox.new(NOW))
    for number, (sender, to) in enumerate(islice(cycle(pairs), most)):
        chain = rights.next_chain(boxes[sender], to, boxes[to], str(number))
        try:
            rights.check_chain(chain, sender, to, LIMIT)
        except rights.Looping:
            return number
        boxes[sender] = rights.after_writing(boxes[sender], [to])
        contact = Contact(at=NOW, epoch="", unanswered=chain)
        boxes[to] = rights.after_hearing(boxes[to], sender, contact)
    return None


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ("\ufeff\r\n  indented\r\nnext\rlast \r\n", "  indented\nnext\nlast"),
        ("\x1b[1;31mred\x1b[0m\x1b[K\ttab", "red\ttab"),
        ("a\u2028b\u202ec", "a\nbc"),
    ],
)
def test_a_text_as_people_save_it_is_stored_clean(given, stored):
    assert check_text(given) == stored


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("a\n\x1b[201~", r"line 2 has the control character '\\x1b'"),
        ("\x03", "control character"),
        (" \ufeff\n", "empty"),
        ("\udcff", "not UTF-8"),
        ("é" * MAX_TEXT_BYTES, "16 KiB"),
        ("x\n" * 501, "500 lines"),
    ],
)
def test_a_text_that_cannot_be_typed_is_refused(given, words):
    with pytest.raises(ValueError, match=words):
        check_text(given)


@given(st.text(st.sampled_from("\n\r\u2028\x85\x1b@\\| /!é") | st.characters()), st.integers(0, 1))
def test_any_stored_text_makes_a_prompt_in_which_it_stays_behind_the_margin(text, is_long):
    stored = check_text(fit_to_send("x" + text * (MAX_TEXT_BYTES if is_long else 1)))
    (fitting,) = texts.that_fit([message(stored)])
    lines = check_prompt(texts.prompt([fitting])).splitlines()
    assert len([line for line in lines if not line.startswith("|")]) == 5


def test_no_word_of_a_message_names_a_file_for_the_tool_to_attach():
    said = texts.prompt([message('@README x@/a \\@b @"c d" @ e')])
    assert '| \\@README x\\@/a \\@b \\@"c d" @ e' in said


def test_messages_that_fill_a_prompt_wait_for_the_next():
    assert len(texts.that_fit([message("x" * MAX_TEXT_BYTES)] * 10)) == 3
    assert len(texts.that_fit([message("x\n" * 200)] * 10)) == 2


def test_one_sender_cannot_fill_a_mailbox_and_many_leave_room_for_a_new_one():
    flooded = holding(*["loud"] * rules.MAX_FROM_ONE_SENDER)
    with pytest.raises(CotalError, match="100 waiting messages from loud"):
        rules.check_room(flooded, "operator", "loud")
    rules.check_room(flooded, "operator", "quiet")
    full = holding(*(f"w-{n % 20}" for n in range(rules.MAX_WAITING)))
    with pytest.raises(CotalError, match="is full"):
        rules.check_room(full, "operator", "w-1")
    rules.check_room(full, "operator", "quiet")


def test_a_message_that_is_being_typed_does_not_expire():
    box = holding("a", "b").changed(
        typing=Typing(ids=["0"], prompt_id="", instance="", lifecycle="")
    )
    after = rules.expired(box, timedelta(days=7), NOW + timedelta(days=7))
    assert [entry.outcome for entry in after.entries] == [None, "failed"]


def test_mail_waits_for_a_minute_after_an_error_and_for_a_person_after_a_sign_out():
    def pauses(state, kind=None):
        status = SimpleNamespace(state=state, kind=kind, since=0)
        return [rules.pause_after_error_s(status, now) for now in (-500, 20, 500)]

    assert pauses("idle") == [0, 0, 0]
    assert pauses("error", "rate-limit") == [60, 40, 0]
    assert pauses("error", "auth") == [None] * 3


def test_the_allowance_refills_evenly_and_a_clock_set_back_costs_none():
    box = Mailbox.new(NOW)
    for _ in range(120):
        box = rights.after_spending(box, "a", 120, NOW)
    with pytest.raises(CotalError, match="120 messages a minute"):
        rights.after_spending(box, "a", 120, NOW)
    rights.after_spending(box, "a", 120, NOW + timedelta(seconds=0.5))
    rights.after_spending(box, "a", 120, NOW - timedelta(hours=1))


@pytest.mark.parametrize(
    "pairs",
    [
        ["ab", "ba"],
        ["aa"],
        ["ab", "bc", "ca"],
        ["ab", "ab", "ba"],
        ["ab", "xb", "ba", "xa"],
        ["ab", "al", "bc", "bl", "ca", "cl"],
        list(permutations("abc", 2)),
        list(permutations("abcde", 2)),
    ],
    ids=str,
)
def test_agents_that_answer_each_other_are_stopped(pairs):
    assert LIMIT <= (talk(pairs, 1000) or 0) <= LIMIT * len(pairs)


@pytest.mark.parametrize(
    "pairs",
    [
        ["ab", "bc", "cd"],
        [pair for w in "xyz" for pair in ("c" + w, w + "c")],
        [("c", w) for w in "vwxyz"] + [(w, "c") for w in "vwxyz"],
        [pair for w in "xyz" for pair in ("c" + w, w + "r", "rc")],
    ],
    ids=["pipeline", "in turn", "all at once", "through a reviewer"],
)
def test_a_coordinator_or_a_pipeline_goes_on_for_hundreds_of_rounds(pairs):
    assert talk(pairs, 500 * len(pairs)) is None


def test_even_a_coordinator_is_stopped_in_the_end():
    pairs = [pair for w in "xyz" for pair in ("c" + w, w + "c")]
    assert talk(pairs, 20_000) is not None
