"""Replies that one message cannot carry, and what `$SRV.STATS` says of replies."""

import json
from datetime import UTC, datetime, timedelta

import pytest

import cotal
from cotal import subjects
from cotal.models.tasks import MAX_LISTED
from cotal_manager.features.tasks.rows import TaskRow
from cotal_manager.lifecycle.ids import new_id
from smoke.bench.recovery import in_batches
from smoke.rig import faulty, hosts
from smoke.rig.deployment import limit_messages
from smoke.rig.peers import Peer
from smoke.rig.processes import kill, until

MEGABYTE = 1024 * 1024
"""The `max_payload` of a server that somebody else has set up."""


def plant_tasks(site, count, scopes):
    bucket, now = site.rows().bucket, datetime.now(UTC)
    names = [new_id("task", now + timedelta(milliseconds=number)) for number in range(count)]

    async def plant(name):
        row = TaskRow(id=name, title="é" * 200, scopes=scopes, created_at=now)
        await bucket.put(f"task.{name}", row.encode())

    in_batches(site, plant, names)
    return names


@pytest.fixture
def long_backlog(site):
    """Add so many tasks that their listing takes three messages, and return their ids."""
    limit_messages(site, MEGABYTE).start()
    return plant_tasks(site, 300, [f"{number:0255}" for number in range(32)])


def subject_of(site, command):
    return subjects.command("default", site.home.identity().instance, command)


def service_stats(site):
    answer = site.run(site.connect().request("$SRV.STATS.cotal-manager", timeout=30))
    return json.loads(answer.data)


def stats(site):
    return {endpoint["name"]: endpoint for endpoint in service_stats(site)["endpoints"]}


@pytest.mark.slow
def test_task_ls_answers_at_its_limit_through_a_broker_with_the_default_payload(site):
    limit_messages(site, MEGABYTE).start()
    assert site.connect().max_payload == MEGABYTE
    names = plant_tasks(site, MAX_LISTED + 1, [f"src/part-{number}/**" for number in range(6)])

    listing = json.loads(site.cotal("task", "ls", "--json").stdout)

    assert [task["id"] for task in listing["tasks"]] == names[:MAX_LISTED]
    assert listing["more"] is True


def test_an_agent_and_a_read_only_operator_get_a_long_reply_whole(site, long_backlog):
    issued = site.call("issue-creds", name="reader", role="read-only")["text"]
    site.flag("reader.creds").write_text(issued)

    for client in (Peer(site, "a").client, cotal.Client(creds=site.flag("reader.creds"))):
        assert [task.id for task in site.run(client.list_tasks()).tasks] == long_backlog
        site.run(client.close())


def test_hosts_get_long_replies_from_each_other_and_pass_them_on(sites):
    here = limit_messages(sites("a"), 4096)
    here.configure(host_name="a")
    there = hosts.invite(here.start(), sites("b"), lease="10s").start()
    names = [f"agent-{number:050}" for number in range(12)]
    for name in names:
        there.spawn(name, ["sh", "-c", "seq 5000; exec sleep 3600"], on="b")
    until(lambda: there.output(names[0]).endswith("5000\n"))

    listing = here.call("ps")
    assert listing["complete"] is True
    assert [(a["name"], a["state"]) for a in listing["agents"]] == [(n, "running") for n in names]
    assert here.run(here.client.logs(names[0], 5000)) == there.output(names[0])
    assert [agent["name"] for agent in here.call("stop", all=True)["agents"]] == names


def test_each_part_waits_until_the_caller_asks_for_it(site, long_backlog):
    """The broker cuts off a caller that has 64 MB waiting for it."""
    bus = site.connect()
    inbox = site.run(bus.subscribe(bus.new_inbox()))
    asked = {"Cotal-Parts": "1"}
    site.run(bus.publish(subject_of(site, "list-tasks"), b"{}", inbox.subject, asked))

    parts = [site.run(inbox.next_msg(30))]
    while parts[-1].reply:
        site.run(
            bus.request(subject_of(site, "status"), timeout=30)
        )  # It follows all that was sent.
        assert inbox.pending_msgs == 0
        token = {"Cotal-Next": parts[-1].headers["Cotal-Next"]}
        site.run(bus.publish(parts[-1].reply, b"next", headers=token))
        parts.append(site.run(inbox.next_msg(30)))

    assert [part.headers["Cotal-Part"] for part in parts] == ["1/3", "2/3", "3/3"]
    whole = json.loads(b"".join(part.data for part in parts))
    assert [task["id"] for task in whole["tasks"]] == long_backlog
    assert stats(site)["list-tasks"]["num_requests"] == 1


def test_a_caller_that_knows_no_parts_gets_an_error_and_never_a_piece(site, long_backlog):
    bus, subject = site.connect(), subject_of(site, "list-tasks")

    refused = site.run(bus.request(subject, b"{}", timeout=30))
    shorter = site.run(bus.request(subject, b'{"limit": 10}', timeout=30))

    assert refused.headers.get("Nats-Service-Error") == "failed"
    assert "Cotal-Parts" in json.loads(refused.data)["error"]["remedy"]
    assert [task["id"] for task in json.loads(shorter.data)["tasks"]] == long_backlog[:10]


def test_the_last_release_is_told_why_it_gets_no_long_reply(site, long_backlog, release):
    assert "upgrade the client" in release.json(site, "task", "ls", code=1)["error"]["remedy"]
    assert release.json(site, "task", "ls", "--group", "none")["tasks"] == []


def test_a_reply_whose_caller_has_gone_is_given_up(site):
    limit_messages(site, MEGABYTE).start("--broker-timeout", "1s")
    plant_tasks(site, 150, [f"{number:0255}" for number in range(32)])
    asked = {"Cotal-Parts": "1"}

    site.run(site.connect().request(subject_of(site, "list-tasks"), b"", 30, headers=asked))

    assert "part 2 of 2" in until(lambda: stats(site)["list-tasks"]["last_error"])


def test_a_request_that_the_broker_cannot_carry_is_refused_as_too_large(site):
    limit_messages(site, MEGABYTE).start()
    # The first fits only without its headers, which nats-py does not count and the server does.
    for size in (MEGABYTE - 20, 2 * MEGABYTE):
        error = site.refusal("restore", rows="x" * size)
        assert (error.code, "max_payload" in error.remedy) == ("too-large", True)


def test_a_sync_that_fails_does_not_hide_why_a_command_was_refused(site):
    site.start(command=faulty.command(site)).flag("sync-fails").touch()
    assert site.refusal("stop", names=["nobody"]).code == "not-found"


def test_stats_count_errors_and_the_time_until_the_answer(fleet):
    fleet.spawn("a")
    fleet.call("inspect", name="a")
    fleet.refusal("inspect", name="nobody")
    cursor = fleet.call("logs", name="a")["cursor"]
    fleet.refusal("logs", name="a", cursor=cursor, wait=True, timeout_s=0.3)

    until(lambda: stats(fleet)["logs"]["num_errors"] == 1)
    inspect, logs = stats(fleet)["inspect"], stats(fleet)["logs"]
    assert (inspect["num_requests"], inspect["num_errors"]) == (2, 1)
    assert inspect["last_error"] == "not-found: no agent is named nobody"
    assert logs["processing_time"] >= 300_000_000  # The manager held it for its whole time-out.
    assert logs["average_processing_time"] == logs["processing_time"] // 2


def test_stats_last_through_a_new_connection(fleet):
    fleet.refusal("inspect", name="nobody")
    before = service_stats(fleet)

    kill(fleet.pid("broker"))
    until(lambda: hosts.state_of(fleet, fleet.home.identity().host))

    after = service_stats(fleet)
    assert (after["id"], after["started"]) == (before["id"], before["started"])
    assert stats(fleet)["inspect"]["num_errors"] == 1
