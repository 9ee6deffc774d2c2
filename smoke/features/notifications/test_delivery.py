"""Notices arrive once, or again with the same id, whatever the receiver or the fleet does."""

import json
import signal

import pytest

from smoke.rig import hosts
from smoke.rig.ladder import Row
from smoke.rig.processes import kill, until
from smoke.rig.webhook import Asker, await_sent, receiver, status_of


def history_api(site, operation, **request):
    subject = f"$JS.API.STREAM.{operation}.HISTORY_cotal_default"
    reply = site.run(site.connect().request(subject, json.dumps(request).encode(), timeout=10))
    assert "error" not in json.loads(reply.data)


@pytest.mark.slow_except(step="write-notice-sent", when="before")
@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("step", ["write-notice", "write-notice-sent"])
def test_a_kill_loses_no_notice_and_repeats_only_the_one_on_its_way(site, hook, step, when):
    (row := Row(site)).start(row.wired(step, when))
    site.call("add-receiver", name="hook", url=hook.url)
    asker = Asker(site)
    row.arm()
    asker.ask("one")
    row.await_kill()
    asker.ask("two")
    row.start()
    hook.await_detail("two")
    repeated = (step, when) == ("write-notice-sent", "before")
    assert hook.details() == ["one"] * (1 + repeated) + ["two"]
    assert len({notice["id"] for notice in hook.accepted()}) == 2


@pytest.mark.slow
@pytest.mark.parametrize("when", ["before", "after"])
def test_an_add_that_is_cut_short_can_be_repeated(site, hook, when):
    (row := Row(site)).start(row.wired("write-receiver", when))
    row.arm()
    adding = site.send("add-receiver", name="hook", url=hook.url)
    row.await_kill()
    adding.cancel()
    row.start()
    site.call("add-receiver", name="hook", url=hook.url)
    Asker(site).ask("one")
    await_sent(site, 1)
    assert hook.details() == ["one"]


def test_a_retry_has_the_same_id_and_waits_as_long_as_the_receiver_asks(hooked, hook):
    hook.answer, hook.headers = lambda body: 200 if hook.requests else 429, {"Retry-After": "2"}
    asker = Asker(hooked)
    asker.ask("one")
    until(lambda: hook.requests)
    asker.ask("two")
    hook.await_detail("two")
    refused, again, _ = hook.requests
    assert again.body == refused.body and again.at - refused.at >= 1.99


@pytest.mark.slow_except(code=400)
@pytest.mark.parametrize("code", [400, 500])
def test_a_notice_that_is_never_accepted_blocks_no_other(hooked, hook, code):
    hook.answer = lambda body: code if b"poison" in body else 200
    asker = Asker(hooked)
    asker.ask("poison")
    until(lambda: f"HTTP {code}" in receiver(hooked).get("problem", ""))
    for question in ("one", "two", "three"):
        asker.ask(question)
        hook.await_detail(question)
    await_sent(hooked, 3)
    left = receiver(hooked)
    assert (left["givenUp"], left["waiting"]) == ((1, 0) if code == 400 else (0, 1))


@pytest.mark.slow
def test_a_backlog_becomes_a_summary_and_a_rare_notice_stays_whole(hooked, hook):
    asker, rare = Asker(hooked), Asker(hooked, "rare")
    hook.answer = lambda body: 503
    for number in range(30):
        asker.ask_on_record(f"question {number}")
    rare.report(state="error", msg="out of credit")
    until(lambda: receiver(hooked)["waiting"] == 31)
    hook.answer = lambda body: 200
    hooked.call("test-receiver", name="hook")
    until(lambda: receiver(hooked)["waiting"] == 0)
    _, *notices = hook.accepted()
    assert len(notices) == 7 and "out of credit" in hook.details()
    assert [(n["count"], n["names"]) for n in notices if "count" in n] == [(25, ["asker"])]


def test_events_that_make_no_notice_cause_no_write(hooked, hook):
    rows, asker = hooked.rows(), Asker(hooked)
    asker.ask("one")
    await_sent(hooked, 1)
    revision = rows.revision("receiver.hook")
    for name in "ab":
        hooked.spawn(name)
        hooked.history()
    hooked.call("reconcile")
    assert rows.revision("receiver.hook") == revision


@pytest.mark.slow_except(loss="PURGE")
@pytest.mark.parametrize("loss", ["PURGE", "DELETE"])
def test_events_that_were_lost_unread_are_reported_as_missed(hooked, hook, loss):
    asker = Asker(hooked)
    # A receiver's sender reads nothing while it waits for an answer.
    blocks = "touch begun; until [ -e go ]; do sleep 0.02; done; cat >> seen"
    hooked.cotal("notify", "add", "slow", "--command", blocks)
    asker.ask("one")
    until(hooked.flag("begun").exists)
    asker.ask("lost")
    hook.await_detail("lost")
    history_api(hooked, loss)
    hooked.flag("go").touch()
    asker.ask("two")
    until(lambda: receiver(hooked, "slow")["sent"] == 3, patience_s=20)
    seen = [json.loads(line) for line in hooked.flag("seen").read_text().splitlines()]
    assert sorted(notice["kind"] for notice in seen) == ["blocked", "blocked", "missed"]
    assert "lost" not in [notice["detail"] for notice in seen]


def test_a_history_that_has_gone_back_and_grown_again_is_not_skipped(fleet, hook):
    asker, rows = Asker(fleet), fleet.rows()
    fleet.call("add-receiver", name="hook", url=hook.url)
    row = rows.get("receiver.hook")
    fleet.call("remove-receiver", name="hook")
    asker.ask_on_record("one")
    # As if the receiver had read an earlier batch that had the sequence of that question's.
    row["position"]["sequence"] = int(fleet.call("history")["cursor"].partition(":")[2])
    rows.put("receiver.hook", row)
    fleet.call("reconcile")
    until(lambda: hook.details() == ["one"], patience_s=15)


@pytest.mark.slow
def test_one_host_sends_and_another_stands_in_while_it_is_lost(sites, hook):
    a, b = hosts.fleet_of(sites, "a", "b")
    b.call("add-receiver", name="hook", url=hook.url)
    a.cotal("notify", "add", "pinned", "--command", "cat >> seen", "--on", "b")
    a.call("reconcile")
    asker = Asker(a, on="a")
    asker.ask("one")
    await_sent(a, 1), await_sent(a, 1, "pinned")
    assert (receiver(a)["host"], a.call("test-receiver", name="pinned")["host"]) == ("b", "b")

    b.kill_manager()
    asker.ask("two")
    until(lambda: "host-lost" in [notice["kind"] for notice in hook.accepted()])
    hook.await_detail("two")
    assert receiver(a)["host"] == "a"
    until(lambda: status_of(a)["state"] == "failed")
    assert (receiver(a, "pinned")["sent"], receiver(a, "pinned")["host"]) == (1, "b")

    await_sent(a, 3)
    b.start()
    until(lambda: receiver(a)["host"] == "b")
    asker.ask("three")
    hook.await_detail("three")
    await_sent(a, 4, "pinned")
    assert sorted(n["kind"] for n in hook.accepted()) == [*["blocked"] * 3, "host-lost"]


@pytest.mark.slow
def test_a_sender_that_was_frozen_does_not_repeat_its_stand_ins_notices(sites, hook):
    a, b = hosts.fleet_of(sites, "a", "b")
    asker = Asker(a, on="a")
    b.call("add-receiver", name="hook", url=hook.url, when=["blocked"])
    b.manager.send_signal(signal.SIGSTOP)
    asker.ask("one")
    await_sent(a, 1)
    b.manager.send_signal(signal.SIGCONT)
    until(lambda: receiver(a)["host"] == "b")
    asker.ask("two")
    hook.await_detail("two")
    assert hook.details() == ["one", "two"]


@pytest.mark.slow
def test_a_notice_that_is_accepted_while_the_broker_is_down_is_not_repeated(hooked, hook):
    broker = hooked.pid("broker")
    hook.answer = lambda body: (hook.requests or kill(broker), 200)[1]
    asker = Asker(hooked)
    asker.ask("one")
    hook.await_detail("one")
    asker.ask("two")
    hook.await_detail("two")
    assert hook.details() == ["one", "two"]
