"""Kill the manager or the keeper at each step of a message's way. It must arrive once."""

import pytest

from smoke.features.mail.helpers import REPEAT, Correspondent, Recipient, await_state, send, texts
from smoke.features.mail.test_mail import mail_events, streams
from smoke.rig import faulty, hosts
from smoke.rig.ladder import Row
from smoke.rig.processes import frozen, until

EITHER_SIDE = pytest.mark.parametrize("when", ["before", "after"])


def wired(site, step, when, victim="manager"):
    row = Row(site)
    site.start(command=row.wired(step, when, victim))
    return row


def recover(row, victim="manager"):
    row.await_kill(victim)
    if victim == "manager":
        row.site.start()


def is_cleared_up(site, name):
    has_texts = streams(site)["MAIL_waiting_cotal_default"]
    return not (has_texts or site.rows().get(f"mailbox.{name}")["entries"])


@pytest.mark.slow
@EITHER_SIDE
@pytest.mark.parametrize(
    "step", ["open-mailbox", "charge-sender", "store-letter", "enter-mail", "record-mail"]
)
def test_a_message_is_stored_and_recorded_once_across_a_crash(site, step, when):
    row = wired(site, step, when)
    agent = Correspondent(site, "a")
    row.arm()
    sending = site.begin(agent.client.send("operator", "hello"))
    recover(row)
    (sent,) = sending.result(120).messages
    assert [message.id for message in site.run(site.client.inbox())] == [sent.id]
    until(lambda: is_cleared_up(site, "operator"))
    assert len({event["id"] for event in until(lambda: mail_events(site))}) == 1


@pytest.mark.slow
@EITHER_SIDE
@pytest.mark.parametrize("step", ["note-reader", "settle-mail", "file-letter", "remove-letter"])
def test_a_message_is_read_once_across_a_crash(site, step, when):
    row = wired(site, step, when)
    agent, message = Correspondent(site, "a"), send(site, "a")
    row.arm()
    reading = site.begin(agent.client.inbox())
    recover(row)
    assert texts(reading.result(120)) == ["hello"] and agent.inbox() == []
    until(lambda: is_cleared_up(site, "a"))
    found = site.call("message", id=message)
    assert (found["state"], found["text"]) == ("read", "hello")


@pytest.mark.slow_except(step="type", when="after", victim="manager")
@pytest.mark.parametrize("victim", ["manager", "keeper"])
@EITHER_SIDE
@pytest.mark.parametrize("step", ["note-mail-typing", "type", "settle-mail", "file-letter"])
def test_a_message_is_typed_once_across_a_crash(site, step, when, victim):
    row = wired(site, step, when, victim)
    agent, message = Recipient(site), send(site, "a", "one")
    row.arm()
    agent.reports("idle")
    is_after_turn = step in ("settle-mail", "file-letter")
    if is_after_turn:
        agent.takes_turn(1)
    recover(row, victim)
    if not is_after_turn:
        agent.takes_turn(1)
    await_state(site, message, "delivered")
    send(site, "a", "two")
    agent.await_enter(2)
    assert agent.prompts() == [["one"], ["two"]]


@pytest.mark.slow
@EITHER_SIDE
@pytest.mark.parametrize("step", ["store-letter", "file-letter"])
def test_the_operators_are_told_of_failed_mail_once_across_a_crash(site, step, when):
    row = wired(site, step, when)
    site.spawn("a")
    message = send(site, "a")
    row.arm()
    site.send("rm", names=["a"])
    recover(row)
    until(lambda: "mailbox.a" not in site.rows().names())
    (notice,) = site.run(site.client.inbox())
    assert message in notice.text


def test_mail_whose_receipt_a_reboot_has_taken_comes_again_as_a_possible_repeat(site):
    row = wired(site, "settle-mail", "before")
    agent, message = Recipient(site), send(site, "a", "one")
    row.arm()
    agent.reports("idle")
    agent.takes_turn(1)
    row.await_kill()
    site.lose_seats()
    site.start()
    follow(agent, site)
    agent.takes_turn(2)
    await_state(site, message, "delivered")
    assert agent.prompts() == [["one"], [REPEAT, "one"]]


def test_a_message_and_the_note_of_its_typing_are_on_the_disk_in_time(site):
    def synced():
        return b"".join(path.read_bytes() for path in site.flag("disk").rglob("*.blk"))

    site.flag("disk").mkdir()
    agent = Recipient(site.start(command=faulty.command(site)))
    message = send(site, "a", "before the power cut")
    assert b"before the power cut" in synced() and f'[{{"id":"{message}"'.encode() in synced()
    agent.reports("idle")
    agent.await_enter()
    assert b'"promptId"' in synced()


@pytest.mark.slow
def test_a_sender_that_gives_up_is_told_how_to_repeat_it_safely(site):
    row = wired(site, "enter-mail", "after")
    row.arm()
    said = site.cotal("send", "operator", "hello", "--timeout", "8", code=3).stderr
    recover(row)
    site.cotal("send", "operator", "hello", "--key", said.split("--key ")[1].strip())
    assert texts(site.run(site.client.inbox())) == ["hello"]


@pytest.mark.slow
def test_racing_senders_and_readers_on_a_cluster_get_each_message_once(sites):
    everyone = hosts.cluster(sites)

    async def write(site):
        for number in range(20):
            await site.client.send("operator", f"{site.home.root.name} {number}")

    writing = [site.begin(write(site)) for site in everyone]
    got = []

    def has_all():
        are_done = all(each.done() and each.result() is None for each in writing)
        reads = [site.begin(site.client.inbox(limit=3)) for site in everyone]
        got.extend(text for read in reads for text in texts(read.result(120)))
        return are_done and not everyone[0].call("peek-mail", limit=0)["waiting"]

    until(has_all, patience_s=100)
    assert sorted(got) == sorted(f"{name} {number}" for name in "abc" for number in range(20))
    until(lambda: is_cleared_up(everyone[0], "operator"))


def follow(agent, host):
    """Go on with the agent's next lifecycle, once that runs on this host, and make it idle."""
    old = agent.pid
    (agent.pid,) = until(lambda: [pid for pid in host.agent_pids(agent.name) if pid != old])
    until(lambda: f"is {agent.pid}\n" in host.output(agent.name))
    agent.site = host
    agent.reports("idle")


def on_second_host(sites):
    a, b = hosts.fleet_of(sites, "a", "b")
    a.call("cordon", name="a")
    agent = Recipient(b, "x")
    a.call("uncordon", name="a")
    agent.reports("idle")
    return a, b, agent


@pytest.mark.slow
def test_mail_follows_an_agent_to_another_host_and_what_it_has_had_stays_behind(sites):
    a, b, agent = on_second_host(sites)
    send(a, "x", "one")
    agent.await_enter()
    second = send(a, "x", "two")
    b.kill_manager()
    agent.reports("working")
    moving = a.send("drain", name="b")
    b.start()
    if moving.exception(120) is not None:
        a.call("drain", name="b")
    follow(agent, a)
    agent.takes_turn(2)
    await_state(a, second, "delivered")
    assert agent.prompts() == [["one"], ["two"]]


def test_mail_typed_on_a_lost_host_is_settled_before_the_name_is_free_and_comes_again(sites):
    a, b, agent = on_second_host(sites)
    row, rows = Row(a), a.rows()
    a.kill_manager()
    a.start(command=row.wired("write-retired", "before"))
    message = send(a, "x", "one")
    agent.await_enter()
    with frozen(b.manager.pid):
        agent.reports("working")
        until(lambda: hosts.state_of(a, "b") == "expired")
        assert "typing" in rows.get("mailbox.x")
        row.arm()
        a.send("evict", name="b")
        row.await_kill()
        assert "typing" not in rows.get("mailbox.x")
        follow(agent, a.start())
        agent.takes_turn(2)
        await_state(a, message, "delivered")
    until(lambda: not b.running_uids())
    assert agent.prompts() == [["one"], [REPEAT, "one"]]
