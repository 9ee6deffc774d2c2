"""Mail as a prompt, with a puppet whose activity the test reports."""

import sys

import pytest

from smoke.features.mail.helpers import (
    REPEAT,
    Correspondent,
    Recipient,
    await_detail,
    await_state,
    send,
    state,
)
from smoke.rig.processes import kill, until


def test_mail_waits_for_an_idle_tool_and_is_delivered_once_a_turn_has_begun(fleet):
    agent = Recipient(fleet)
    agent.reports("working", "blocked")
    ids = [send(fleet, "a", text) for text in ("one", "two")]
    await_detail(fleet, ids[0], "a is blocked")
    assert agent.got() == ""
    agent.reports("working", "idle")
    agent.await_enter()
    later = send(fleet, "a", "three")
    assert [state(fleet, message) for message in ids] == ["stored"] * 2
    agent.reports("working")
    await_state(fleet, ids[1], "delivered")
    assert agent.inbox() == ["three"] and state(fleet, later) == "read"
    last = send(fleet, "a", "four")
    agent.reports("idle")
    agent.takes_turn(2)
    await_state(fleet, last, "delivered")
    assert agent.prompts() == [["one", "two"], ["four"]]


def test_a_reader_does_not_get_mail_that_is_being_typed(fleet):
    agent = Recipient(fleet)
    agent.reports("idle")
    message = send(fleet, "a")
    agent.await_enter()
    early = fleet.begin(agent.client.take_mail("early", timeout_s=0.5))
    assert early.exception(60) is not None
    reading = fleet.begin(agent.client.inbox())
    agent.reports("working")
    assert (reading.result(60), state(fleet, message)) == ([], "delivered")


def test_mail_that_a_reader_has_taken_is_not_typed(fleet):
    agent = Recipient(fleet)
    first = send(fleet, "a", "one")
    fleet.run(agent.client.take_mail("reader"))
    agent.reports("idle")
    fleet.call("await-activity", name="a", until=["idle"])
    send(fleet, "a", "two")
    fleet.run(agent.client.mark_read("reader", [first]))
    agent.takes_turn(1)
    assert agent.prompts() == [["two"]]


@pytest.mark.slow
def test_mail_waits_for_a_draft_and_meanwhile_can_be_read(fleet):
    agent = Recipient(fleet)
    agent.reports("idle")
    fleet.type("a", "my own", enter=False)
    message = send(fleet, "a")
    await_detail(fleet, message, "typed into it and not sent")
    assert [(m.id, m.repeat) for m in fleet.run(agent.client.inbox())] == [(message, None)]
    assert agent.all_keys() == "my own"


@pytest.mark.slow
def test_a_turn_that_mail_did_not_begin_ends_the_chain(site):
    site.configure(mail_chain=2)
    agent, peer = Recipient(site.start(), may_message=["b"]), Correspondent(site, "b")
    agent.reports("idle")
    agent.send("b")
    answer = peer.send("a")
    agent.takes_turn(1)
    await_state(site, answer, "delivered")
    assert "2 messages between agents" in agent.refusal("b")
    agent.reports("working")
    until(lambda: site.agent("a")["activity"]["turns"] == 2)
    agent.send("b")


@pytest.mark.slow
def test_a_message_that_never_begins_a_turn_fails_and_jams_nothing(fleet):
    agent = Recipient(fleet)
    bad, good = send(fleet, "a", "bad"), send(fleet, "a", "good")
    for attempt in range(1, 4):
        agent.reports("idle")
        agent.await_enter(attempt)
        kill(agent.pid)
        agent.await_process(restarts=attempt)
    await_state(fleet, bad, "failed")
    agent.reports("idle")
    agent.takes_turn(4)
    await_state(fleet, good, "delivered")
    assert agent.prompts() == [["bad", "good"], *[[REPEAT, "bad"]] * 2, [REPEAT, "good"]]


@pytest.mark.slow
def test_a_tool_that_is_signed_out_gets_no_mail_until_it_is_idle(fleet):
    agent = Recipient(fleet)
    agent.reports("error", kind="auth")
    message = send(fleet, "a")
    await_detail(fleet, message, "has reported an error")
    fleet.call("reconcile")
    assert agent.all_keys() == ""
    agent.reports("idle")
    agent.takes_turn(1)
    await_state(fleet, message, "delivered")


@pytest.mark.slow
def test_a_program_that_takes_no_pasted_text_is_left_to_read_its_inbox(fleet):
    program = r"print('\033]7501;state=idle\007', flush=True); print('got', input())"
    agent = Correspondent(fleet, "a", command=[sys.executable, "-c", program], tty=True)
    message = send(fleet, "a")
    await_detail(fleet, message, "must read its inbox")
    assert agent.inbox() == ["hello"] and "got" not in fleet.output("a")


@pytest.mark.slow
def test_mail_is_typed_into_a_program_that_begins_to_take_pastes_after_it_went_idle(fleet):
    agent = Recipient(fleet)
    agent.prints("\x1b[?2004l")
    agent.reports("idle")
    await_detail(fleet, send(fleet, "a"), "must read its inbox")
    agent.prints("\x1b[?2004h")
    agent.await_enter()
    assert agent.prompts() == [["hello"]]
