"""Which events make a notice, how floods and failures are handled, and each format's body."""

import json
import socket
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import anyio
import pytest
from pydantic import ValidationError

from cotal.models.base import problems
from cotal.models.history import Event
from cotal.models.notifications import CHOICES, ReceiverInput
from cotal_manager.features.notifications import bodies, notices, rules, senders, webhook
from cotal_manager.features.notifications.outcome import Outcome, Verdict
from cotal_manager.features.notifications.rows import ReceiverRow, Target
from cotal_manager.lifecycle.hosts import HostsView, PeerHost

NOW = datetime(2030, 1, 1, tzinfo=UTC)
TARGET = Target(command="true", format="json", when=["default"], host="a", only_there=False)
EMPTY = ReceiverRow(target=TARGET)
ACCEPTED, FAILED = Outcome(Verdict.ACCEPTED, "ok"), Outcome(Verdict.FAILED, "down")


def event(kind, alias="web", **facts):
    return Event(id=f"{kind}-{alias}", at=NOW, kind=kind, alias=alias, host="a", **facts)


def notice(kind, alias="web", **facts):
    return notices.wanted([event(kind, alias, **facts)], CHOICES)[0]


def after(seconds):
    return NOW + timedelta(seconds=seconds)


def send_due(row, now, sent):
    while (turn := rules.next_turn(row, now)) and turn.in_s == 0:
        sent.append(turn.notice)
        row = rules.settle(row, turn.notice.id, ACCEPTED, now)
    return row


def test_the_default_is_every_kind_but_a_finished_turn():
    needs_person = [kind for kind in CHOICES if kind not in ("default", "turn-finished")]
    events = [*map(event, needs_person), event("idle", cause="finished"), event("idle")]
    events += [event("started"), event("gap", None, cause="keeper-lost"), event("gap", None)]

    def kinds(*when):
        return [each.kind for each in notices.wanted(events, when)]

    assert kinds("default") == [*needs_person, "missed"]
    assert kinds("default", "turn-finished") == [*needs_person, "turn-finished", "missed"]
    assert kinds("mail") == ["mail", "missed"]
    assert all("`cotal " in each.message for each in notices.wanted(events, CHOICES))


def test_an_event_that_was_recorded_twice_is_sent_once():
    sent = []
    row = send_due(rules.admit(EMPTY, [notice("mail")] * 2, NOW), NOW, sent)
    send_due(rules.admit(row, [notice("mail")], NOW), NOW, sent)
    assert len(sent) == 1


@pytest.mark.parametrize("at_once", [1, 3, 50, 500])
def test_a_flood_is_counted_exactly_in_a_few_notices_and_buries_no_rare_kind(at_once):
    row, sent = EMPTY, []
    flood = [notice("failed", f"w{number}") for number in range(500)]
    for start in range(0, 500, at_once):
        now = after(start / 50)
        row = send_due(rules.admit(row, flood[start : start + at_once], now), now, sent)
    row = send_due(rules.admit(row, [notice("blocked")], now), now, sent)
    assert sent[-1] == notice("blocked")
    for second in range(10, 60):
        row = send_due(row, after(second), sent)
    assert len(sent) <= 13 and sum(each.count or 1 for each in sent) == 501
    summary = next(each for each in sent if each.count)
    assert summary.message.startswith(f"{summary.count} failures of agents (including w")


def test_an_outage_of_a_day_loses_nothing_and_keeps_the_row_small():
    row = EMPTY
    for minute in range(0, 24 * 60, 3):
        now = after(minute * 60)
        row = rules.admit(row, [notice("failed", f"w{minute}")], now)
        row = rules.settle(row, rules.next_turn(row, now).notice.id, FAILED, now)
    assert len(row.waiting) == 6 and sum(each.notice.count or 1 for each in row.waiting) == 480


def test_a_receiver_that_fails_every_other_request_gets_every_notice():
    row, sent = rules.admit(EMPTY, [notice("mail", name) for name in "abcde"], NOW), []
    for attempt in range(10):
        now = after(attempt * 5)
        if turn := rules.next_turn(row, now):
            row = rules.settle(row, turn.notice.id, FAILED if attempt % 2 else ACCEPTED, now)
            sent += [] if attempt % 2 else [turn.notice.agent]
    assert sorted(sent) == list("abcde")


@pytest.mark.parametrize(
    ("facts", "shown"),
    [
        (
            {"question": "q1", "detail": "echo a\nrm b"},
            '"echo a\\nrm b". Run `cotal answer web allow --question q1`, or `deny`.',
        ),
        ({"question": "q1", "detail": "x" * 500}, 'x...". Run `cotal attach web`.'),
        ({"question": "q1", "detail": "\x1b" * 200}, '...". Run `cotal attach web`.'),
        ({"question": "q1"}, "permission. Run `cotal attach web`."),
        ({"detail": "rm b"}, '"rm b". Run `cotal attach web`.'),
    ],
    ids=["whole", "cut", "cut-once-escaped", "no-text", "no-id"],
)
def test_a_notice_offers_to_allow_only_a_question_that_it_shows_whole(facts, shown):
    assert notice("blocked", cause="permission", **facts).message.endswith(shown)


@pytest.mark.parametrize("kind", ["blocked", "error"])
def test_the_words_that_an_older_keeper_has_recorded_are_left_out(kind):
    unmasked = event(kind, detail="the token is hunter2").model_copy(update={"id": None})
    (sent,) = notices.wanted([unmasked], CHOICES)
    assert b"hunter2" not in sent.encode()


def test_retries_back_off_and_a_new_notice_does_not_wait_for_them():
    row, waits = rules.admit(EMPTY, [notice("failed")], NOW), []
    for _ in range(9):
        row = rules.settle(row, "failed-web", FAILED, NOW)
        waits.append(rules.next_turn(row, NOW).in_s)
    assert waits == [1, 2, 4, 8, 16, 32, 64, 120, 120]
    assert rules.next_turn(row, after(-3600)).in_s == 0  # The clock has gone back.
    row = rules.admit(row, [notice("blocked")], NOW)
    assert rules.next_turn(row, NOW) == (notice("blocked"), 0)
    row = rules.settle(row, "blocked-web", Outcome(Verdict.BUSY, "429", retry_after_s=1e9), NOW)
    assert rules.next_turn(rules.admit(row, [notice("mail")], NOW), NOW).in_s == 3600


def test_retry_after_is_a_number_or_a_date():
    soon = format_datetime(datetime.now(UTC) + timedelta(hours=1), usegmt=True)
    assert 3000 < webhook._seconds(soon) <= 3600
    assert [webhook._seconds(text) for text in ("7", "", "-1", "nan", "soon")] == [7, 0, 0, 0, 0]


def test_an_agents_text_is_no_markup_in_slack():
    asked = notice("blocked", detail="<!channel> <http://x|ok> @here [ok](http://x) a@b & *c*")
    body = json.loads(bodies.post(asked, "slack", NOW).body)
    assert body["mrkdwn"] is False and "&lt;!channel&gt;" in body["text"]
    assert "a@b &amp; *c*" in body["text"]
    assert not any(markup in body["text"] for markup in ("<", "@here", "]("))


def test_ntfy_gets_short_plain_text_and_no_header_from_an_agent():
    asked = notice("blocked", detail="x\r\nX-Click: y\x1b[2J" + "\N{WATER WAVE}" * 500)
    headers, body = bodies.post(asked, "ntfy", after(3600))
    assert body.decode().startswith(r'[2030-01-01 00:00 UTC] web on a is waiting: "x\r\nX-Click')
    assert len(body) < 4096 and body.endswith(b"Run `cotal attach web`.")
    assert headers["X-Title"] == "cotal: web blocked" and "Click" not in str(headers)


def test_the_format_follows_from_a_known_host():
    urls = ["https://ntfy.sh/t", "https://u:p@hooks.slack.com/x", "https://example.com/ntfy.sh"]
    assert list(map(bodies.format_for, urls)) == ["ntfy", "slack", "json"]


def test_a_refused_connection_is_described_without_the_url():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{bound.getsockname()[1]}/s3cret"
        outcome = anyio.run(webhook.send, url, bodies.post(notice("mail"), "json", NOW))
    assert outcome == Outcome(Verdict.FAILED, "the connection failed: Connection refused")


@pytest.mark.parametrize(
    "url",
    ["s3cret", "ftp://h/s3cret", "http:///s3cret", "http://h/s3cret\nx", "http://u:s3cret/x@h/"],
)
def test_a_bad_url_is_refused_without_being_quoted(url):
    with pytest.raises(ValidationError) as refusal:
        ReceiverInput(name="hook", url=url)
    assert "URL" in problems(refusal.value) and "s3cret" not in problems(refusal.value)


@pytest.mark.parametrize(
    ("sender", "only_there", "host_a", "chosen"),
    [
        ("A", False, {}, "A"),
        ("A", False, {"answers": False}, "A"),
        ("A", False, {"expired": True, "silent_s": 1}, "A"),
        ("A", False, {"expired": True, "silent_s": 10}, "B"),
        ("A", True, {"expired": True, "silent_s": 10}, "A"),
        ("B", False, {"expired": True, "silent_s": 10}, "B"),
        ("B", False, {}, "A"),
        (None, False, {}, None),
    ],
)
def test_a_host_stands_in_only_while_the_sender_is_lost(sender, only_there, host_a, chosen):
    row = ReceiverRow(target=TARGET.model_copy(update={"only_there": only_there}), sender=sender)
    view = HostsView("B", {"A": PeerHost("a", **host_a)})
    assert senders.next_sender(row, view, "b", 10) == chosen
