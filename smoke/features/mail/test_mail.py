"""Sending and reading, with programs that are no coding tools."""

import json
import os
import subprocess
import time

import pytest

from cotal.client import Client
from smoke.features.access.test_access import issued
from smoke.features.mail.helpers import Correspondent, await_state, send, state, texts
from smoke.rig import fleets
from smoke.rig.peers import add
from smoke.rig.processes import kill, until
from smoke.rig.site import BIN, SLEEP


def streams(site):
    reply = site.run(site.connect().request("$JS.API.STREAM.LIST", timeout=10))
    found = json.loads(reply.data)["streams"]
    return {s["config"]["name"]: s["state"]["messages"] for s in found}


def mail_events(site):
    return [event for event in site.history() if event["kind"] == "mail"]


def test_an_agent_asks_a_person_and_reads_the_answer(fleet):
    a = Correspondent(fleet, "a", env={"TOKEN": "hunter2-hunter2"})
    assert not [name for name in streams(fleet) if name.startswith("MAIL")]
    saved = "\ufeffMay I use hunter2-hunter2?\r\nFrom operator, 0s ago\x1b[31m\r\n".encode()
    asked = a.cotal("send", "operator", input=saved).split()[0]
    head, *body = fleet.cotal("inbox").stdout.splitlines()
    assert head.startswith("From a, ") and asked in head
    assert body == ["| May I use hunter2-hunter2?", "| From operator, 0s ago"]
    assert fleet.cotal("inbox").stdout == "no mail\n"
    (event,) = until(lambda: mail_events(fleet))
    assert (event["alias"], event["cause"]) == ("a", asked)
    assert event["detail"].startswith("May I use") and "hunter2" not in event["detail"]

    waiting = fleet.begin(a.client.inbox(wait_s=60))
    sent = fleet.json("send", "a", "Yes", "--wait")["messages"]
    assert ([m["state"] for m in sent], texts(waiting.result(60))) == (["read"], ["Yes"])
    until(lambda: streams(fleet)["MAIL_waiting_cotal_default"] == 0)
    assert fleet.run(a.client.message(asked)).state == "read"


def test_an_agent_writes_only_where_it_may_and_replies_to_whoever_wrote(fleet):
    a = Correspondent(fleet, "a", may_message=["b*"])
    b, c = Correspondent(fleet, "b1"), Correspondent(fleet, "c")
    assert "may not write to c" in a.refusal("c")
    assert "may not write to a" in b.refusal("a")
    assert "no agent is named b2" in a.refusal("b2")
    private = a.send("b1", "one")
    for call in (c.client.message(private), c.client.peek_mail("b1")):
        assert fleet.begin(call).exception(60) is not None
    fleet.kill_manager()
    fleet.start()
    b.send("a", "two")
    assert [(m.sender, m.text) for m in fleet.run(a.client.inbox())] == [("b1", "two")]


def test_mail_waits_in_order_and_a_repeated_request_stores_one_message(fleet):
    a = Correspondent(fleet, "a")
    fleet.call("stop", names=["a"])
    ids = [send(fleet, "a", text, key=text) for text in ("one", "two", "one", "three")]
    assert ids[0] == ids[2] and fleet.agent("a")["waitingMail"] == 3
    assert "a is stopped" in fleet.call("message", id=ids[0])["detail"]
    assert "another message" in fleet.refusal("send", name="a", text="other", key="one").message
    a.assume(fleet.call("start", names=["a"])["agents"][0])
    assert a.inbox() == ["one", "two", "three"]
    until(lambda: not fleet.rows().get("mailbox.a")["entries"])
    assert send(fleet, "a", "one", key="one") == ids[0] and a.inbox() == []


def test_mail_that_a_reader_has_not_marked_comes_back_in_its_place(fleet):
    a = Correspondent(fleet, "a")
    first = send(fleet, "a", "one")
    unread, closed = os.pipe()
    os.close(unread)
    buffered = a.env | {"PYTHONUNBUFFERED": "", "PYTHONPATH": os.environ.get("PYTHONPATH", "")}
    subprocess.run([BIN / "cotal", "inbox"], env=buffered, stdout=closed, timeout=120)
    os.close(closed)
    assert state(fleet, first) == "stored"
    assert texts(fleet.run(a.client.take_mail("dies")).messages) == ["one"]
    send(fleet, "a", "two")
    kill(a.agent["pid"])
    a.assume(fleet.await_agent("a", restarts=1, state="running"))
    again = fleet.run(a.client.inbox())
    assert [(m.text, m.repeat) for m in again] == [("one", True), ("two", None)]


@pytest.mark.slow
def test_the_next_reader_waits_for_mail_that_a_dead_one_took(fleet):
    send(fleet, "operator", "one")
    fleet.call("take-mail", reader="dies")
    assert "may be a repeat\n| one" in fleet.cotal("inbox").stdout


@pytest.mark.slow
def test_a_read_only_operator_sees_mail_and_leaves_it_unread(fleet):
    message, path = send(fleet, "operator"), issued(fleet, "eve", "read-only")
    assert "is read-only" in fleet.cotal("--creds", path, "inbox", code=1).stderr
    eve = Client(creds=path)
    assert texts(fleet.run(eve.peek_mail()).messages) == ["hello"]
    fleet.run(eve.close())
    assert state(fleet, message) == "stored"


def test_removing_a_name_fails_its_mail_and_ends_the_rights_to_reply(fleet):
    a, b = Correspondent(fleet, "a", may_message=["b"]), Correspondent(fleet, "b")
    a.send("b")
    waiting = fleet.begin(fleet.client.arrival(b.send("a")))
    fleet.call("rm", names=["a"])
    assert "a was removed" in waiting.exception(60).message
    assert "no agent is named a" in fleet.refusal("send", name="a", text="x", key="k").message
    a = Correspondent(fleet, "a")
    send(fleet, "a", "for the new one")
    assert a.inbox() == ["for the new one"] and "may not write" in b.refusal("a")


def test_the_operators_get_one_notice_of_the_mail_that_each_removal_fails(fleet):
    for _ in range(2):
        fleet.spawn("a")
        lost = [send(fleet, "a") for _ in range(3)]
        fleet.call("rm", names=["a"])
        until(lambda: "mailbox.a" not in fleet.rows().names())
        notices = fleet.run(fleet.client.inbox())
        assert [(notice.notice, notice.sender) for notice in notices] == [(True, "a")]
        assert all(word in notices[0].text for word in ("a was removed", *lost))


def test_a_new_agent_gets_no_mail_of_a_name_whose_removal_nobody_followed_up(fleet):
    fleet.spawn("a")
    fleet.call("stop", names=["a"])
    message = send(fleet, "a")
    fleet.call("reconcile")
    fleet.rows().update("spec.a", desired="removed")
    assert Correspondent(fleet, "a").inbox() == []
    assert state(fleet, message) == "failed"


def test_each_replica_of_a_set_gets_a_message_of_its_own(fleet):
    fleets.apply(fleet, "w: {command: [sleep, '3600'], replicas: 3}")
    fleet.call("scale", name="w", replicas=2)
    boss = Correspondent(fleet, "boss", may_message=["w"])
    sent = fleet.run(boss.client.send("w", "all of you"))
    assert [message.to for message in sent.messages] == ["w-1", "w-2"]
    boss.send("w-2", "only you")
    assert texts(fleet.run(fleet.client.peek_mail("w-2")).messages) == ["all of you", "only you"]
    one = Correspondent(fleet, "one", may_message=["w-1"])
    assert "not sent to w-2" in one.cotal("send", "w", "hello", code=4)


def test_a_loop_is_stopped_a_person_is_told_once_and_a_word_lets_it_go_on(site):
    site.configure(mail_chain=4)
    a, b = Correspondent(site.start(), "a", may_message=["b"]), Correspondent(site, "b")
    for _ in range(2):
        a.send("b")
        b.send("a")
    for _ in range(2):
        assert "4 messages between agents" in a.refusal("b")
    (notice,) = site.run(site.client.inbox())
    assert (notice.notice, notice.sender) == (True, "a") and "cotal send a" in notice.text
    a.send("operator", "May I go on?")
    send(site, "a", "Go on")
    a.send("b")
    b.send("a")


def test_a_worker_that_finishes_tasks_is_no_loop_until_it_only_repeats_that(site):
    site.configure(mail_chain=3)
    boss, w = Correspondent(site.start(), "boss", may_message=["w"]), Correspondent(site, "w")
    for _ in range(3):
        boss.send("w", name := add(site))
        w.do("claim", name)
        w.do("finish", name)
        assert site.begin(w.client.send("boss", "done")).exception(60) is None
    boss.send("w")
    w.do("finish", name)
    w.send("boss")
    assert "3 messages between agents" in boss.refusal("w")


@pytest.mark.slow
def test_a_crowd_that_writes_to_one_name_at_once_is_not_turned_away(fleet):
    crowd = [Correspondent(fleet, name) for name in "abc"]
    sends = [fleet.begin(a.client.send("operator", str(n))) for a in crowd for n in range(60)]
    assert [error for each in sends if (error := each.exception(120))] == []
    assert fleet.call("peek-mail", limit=0)["waiting"] == 180


@pytest.mark.slow
def test_an_agent_that_sends_too_fast_is_refused_but_may_repeat_a_request(site):
    site.configure(mail_rate=2)
    a = Correspondent(site.start(), "a")
    first = a.send("operator", key="first")
    a.send("operator")
    assert "limit of 2 messages a minute" in a.refusal("operator")
    assert a.send("operator", key="first") == first


@pytest.mark.slow
def test_an_inbox_that_one_agent_floods_takes_the_mail_of_others(fleet):
    a, b = Correspondent(fleet, "a"), Correspondent(fleet, "b")
    for number in range(100):
        a.send("operator", f"{number} {'x' * 16_000}")
    assert "already has 100 waiting messages from a" in a.refusal("operator")
    b.send("operator", "me too")
    assert "1 more is waiting" in fleet.cotal("inbox").stderr
    assert texts(fleet.run(fleet.client.inbox())) == ["me too"]


@pytest.mark.slow
def test_old_mail_fails_and_the_right_to_reply_and_the_mailboxes_go_after_it(site):
    site.configure(mail_age="2s")
    a, b = Correspondent(site.start(), "a", may_message=["b"]), Correspondent(site, "b")
    assert "has waited for 2s" in a.cotal("send", "b", "hello", "--wait", code=1)
    until(lambda: site.call("reconcile") and "mailbox.b" not in site.rows().names())
    assert "may not write" in b.refusal("a") and b.inbox() == []


@pytest.mark.slow
def test_an_agent_named_operator_runs_and_has_no_mail(fleet):
    agent, message = Correspondent(fleet, "operator"), send(fleet, "operator")
    for command in (["inbox"], ["send", "operator", "hello"]):
        assert "the operators' address" in agent.cotal(*command, code=1)
    fleet.call("rm", names=["operator"])
    fleet.spawn("operator")
    assert state(fleet, message) == "stored"


@pytest.mark.slow
def test_a_job_writes_as_itself_and_gets_no_right_that_its_submitter_lacks(fleet):
    fleet.call("set-queue", name="q", limit=2)
    boss = Correspondent(fleet, "boss", queues=["q"], may_message=["bo*"])
    job = [str(BIN / "cotal"), "send", "boss", "done"]

    def submit(*names):
        return fleet.begin(boss.client.run(job, queue="q", may_message=list(names)))

    assert "lacks itself: mail to b*" in submit("b*").exception(60).message
    run = submit("boss").result(60)
    (message,) = fleet.run(boss.client.inbox(wait_s=60))
    assert message.sender.startswith(run.id)
    fleet.spawn("nightly", SLEEP, schedule="0 3 * * *", restart="never")
    assert "is a schedule" in fleet.refusal("send", name="nightly", text="x", key="k").message


@pytest.mark.slow
def test_waiting_ends_at_the_time_out_and_outlasts_a_killed_manager(fleet):
    a = Correspondent(fleet, "a")
    assert "no mail has come" in a.cotal("inbox", "--wait", "--timeout", "0.3", code=3)
    began = time.monotonic()
    said = fleet.cotal("send", "a", "one", "--wait", "--timeout", "1", code=3).stderr
    assert "has not read its inbox" in said and time.monotonic() > began + 1
    waiting = fleet.begin(fleet.client.arrival(send(fleet, "a", "two")))
    fleet.kill_manager()
    fleet.start()
    assert a.inbox() == ["one", "two"] and waiting.result(60).state == "read"


@pytest.mark.slow
def test_a_damaged_mailbox_shows_in_status_and_holds_no_name(fleet):
    fleet.spawn("a")
    send(fleet, "a")
    fleet.rows().put("mailbox.a", b"{")
    assert "mailbox.a is unreadable" in fleet.refusal("send", name="a", text="x", key="k").message
    fleet.call("restart", names=["a"])
    assert "mailbox.a" in fleet.cotal("status", code=None).stdout
    fleet.cotal("reconcile", "--discard-unreadable", code=None)
    message = send(fleet, "a")
    fleet.call("rm", names=["a"])
    await_state(fleet, message, "failed")


@pytest.mark.slow
def test_status_shows_mail_that_cannot_be_filed_until_the_broker_takes_it(fleet):
    def failures():
        controllers = fleet.call("status")["controllers"]
        return [f["alias"] for c in controllers if c["name"] == "mail" for f in c["failures"]]

    jetstream = fleet.connect().jetstream()
    fleet.run(jetstream.add_stream(name="IN_THE_WAY", subjects=["cotal.default.mail.settled.x"]))
    message = send(fleet, "operator")
    fleet.cotal("inbox")
    until(lambda: failures() == ["operator"])
    assert state(fleet, message) == "read" and "overlap" in fleet.cotal("status", code=None).stdout
    fleet.run(jetstream.delete_stream("IN_THE_WAY"))
    until(lambda: not failures() and streams(fleet)["MAIL_waiting_cotal_default"] == 0)
