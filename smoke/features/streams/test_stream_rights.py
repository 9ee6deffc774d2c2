"""What an agent with a bucket and a stream cannot do, directly or by way of the server."""

import json
import sys

import pytest
from nats.js.errors import APIError

from cotal import commands, subjects
from smoke.rig import streams
from smoke.rig.processes import until

CREATOR = """
import asyncio, cotal
async def main():
    async with cotal.agent.connect() as bus:
        await bus.jetstream(timeout=0.5).add_stream(name="new")
asyncio.run(main())
"""


@pytest.fixture
def declared(fleet):
    streams.apply(fleet, streams.USER)
    fleet.run(streams.bucket_as(fleet, "owner", "other").put("k", b"secret"))
    return fleet


def test_an_agent_can_use_no_other_bucket_or_stream_and_can_change_none(declared):
    own_and_others = ("KV_mine", "jobs", "KV_other", "secrets", "new")
    forbidden = [
        *("$KV.other.k", "secrets", "secrets.x", "$JS.API.STREAM.LIST"),
        "$JS.API.DIRECT.GET.KV_mine.$KV.mine.k",
        *(
            f"$JS.API.STREAM.{operation}.{stream}"
            for operation in ("CREATE", "UPDATE", "PURGE", "DELETE", "MSG.DELETE", "RESTORE")
            for stream in own_and_others
        ),
        *(
            subject.format(stream)
            for stream in ("KV_other", "secrets")
            for subject in (
                "$JS.API.STREAM.INFO.{}",
                "$JS.API.STREAM.MSG.GET.{}",
                "$JS.API.DIRECT.GET.{}",
                "$JS.API.CONSUMER.CREATE.{}",
                "$JS.API.CONSUMER.CREATE.{}.jobs.x",
                "$JS.API.CONSUMER.DURABLE.CREATE.{}.jobs",
                "$JS.API.CONSUMER.MSG.NEXT.{}.jobs",
                "$JS.API.CONSUMER.DELETE.{}.jobs",
                "$JS.ACK.{}.jobs.1.1.1.1.0",
            )
        ),
    ]
    denied = []
    user = streams.connect_as(declared, "user", denied)
    for subject in forbidden:
        declared.run(user.publish(subject))
    declared.run(user.subscribe("$KV.other.>"))
    declared.run(user.flush(20))
    assert [said.split('"')[1] for said in denied] == [*map(str.lower, forbidden), "$kv.other.>"]
    with pytest.raises(APIError, match="rollup not permitted"):
        declared.run(user.jetstream().publish("$KV.mine.k", headers={"Nats-Rollup": "all"}))


def test_the_python_library_says_why_a_call_was_refused(fleet):
    fleet.spawn("a", [sys.executable, "-c", CREATOR], restart="never")
    until(lambda: "only a fleet file can create or change one" in fleet.output("a"))


async def answer_to(user, target, body):
    """Have the server send what it can to `target`: the body itself, and its own answers."""
    js = user.jetstream(timeout=20)
    await js.publish("$KV.mine.body", body)
    await user.publish("$JS.API.DIRECT.GET.KV_mine.$KV.mine.body", reply=target)
    await user.publish("$KV.mine.acknowledged", reply=target)
    await js.publish("$KV.mine.after")


async def deliver_to(user, target, stored_under, body):
    """Have the server deliver a message to `target`, and then its acknowledgement's answer."""
    js = user.jetstream(timeout=20)
    pull = await js.pull_subscribe("jobs.>", "w")
    await js.publish(stored_under, body)
    await user.publish("$JS.API.CONSUMER.MSG.NEXT.jobs.w", b"1", reply=target)
    await js.publish(stored_under, body)
    (message,) = await pull.fetch(1, 20)
    await user.publish(message.reply, b"+ACK", reply=target)
    await message.ack_sync(20)


def test_the_server_cannot_be_made_to_read_purge_or_fill_in_another_bucket(declared):
    user, leaked = streams.connect_as(declared, "user"), []

    async def note(message):
        leaked.append(message.data)

    inbox = declared.run(user.subscribe(user.new_inbox(), cb=note)).subject
    config = {"deliver_subject": inbox, "ack_policy": "none"}
    watch = json.dumps({"stream_name": "KV_other", "config": config}).encode()
    for target, body in (
        ("$JS.API.CONSUMER.CREATE.KV_other", watch),
        ("$JS.API.STREAM.PURGE.KV_other", b"{}"),
        ("$JS.API.STREAM.CREATE.new", b'{"name": "new", "max_bytes": 1000}'),
    ):
        declared.run(answer_to(user, target, body))
        declared.run(deliver_to(user, target, "jobs.x", body))
    declared.run(answer_to(user, "$KV.other.chosen", b"chosen"))
    found = streams.stored(declared)
    assert (leaked, found["other"]["consumers"], "new" in found) == ([], 0, False)
    assert found["other"]["messages"] == 2  # The second is the server's own answer.
    other = streams.bucket_as(declared, "owner", "other")
    assert declared.run(other.get("k")).value == b"secret"
    assert declared.run(other.get("chosen")).value != b"chosen"


@pytest.mark.slow
def test_a_watchs_empty_heartbeats_do_not_delete_another_bucket(declared):
    user = streams.connect_as(declared, "user")
    js = user.jetstream(timeout=20)
    beats = declared.run(user.subscribe(user.new_inbox()))
    for target in ("$JS.API.STREAM.DELETE.KV_other", beats.subject):
        watch = {"deliver_subject": target, "idle_heartbeat": 0.1, "ack_policy": "none"}
        declared.run(js.add_consumer("KV_mine", **watch))
    for _ in range(5):
        assert declared.run(beats.next_msg(20)).data == b""
    assert "other" in streams.stored(declared)


def test_the_server_cannot_be_made_to_call_the_manager_as_another_agent(declared):
    owner, user = declared.agent("owner"), streams.connect_as(declared, "user")
    calls = subjects.agent_commands("default", "owner", owner["lifecycleUid"], "")
    declared.call("add-task", title="waiting")
    for name, body in (("progress", b'{"text": "forged"}'), ("claim-task", b"{}")):
        declared.run(answer_to(user, calls + name, body))
        declared.run(deliver_to(user, calls + name, f"jobs.{calls}{name}", body))
    # The manager takes calls in order, so it has dealt with those once it has answered this one.
    itself = streams.connect_as(declared, "owner")
    listed = json.loads(declared.run(itself.request(calls + "list-tasks", b"{}", 20)).data)
    assert [task["state"] for task in listed["tasks"]] == ["open"]
    assert not declared.agent("owner").get("progress", {}).get("text")
    claimed = declared.run(itself.request(calls + "claim-task", b"{}", 20))
    assert "task" in json.loads(claimed.data)
    declared.run(itself.publish(calls + "progress", b'{"text": "unasked"}'))
    until(lambda: declared.agent("owner").get("progress", {}).get("text") == "unasked")


def test_a_call_with_a_body_needs_no_inbox(fleet):
    calls = subjects.agent_commands("default", "a", fleet.spawn("a")["lifecycleUid"], "")
    fleet.run(streams.connect_as(fleet, "a").publish(calls + "add-task", b'{"title": "unasked"}'))
    until(lambda: fleet.call("list-tasks")["tasks"], "the task is added")


def test_an_empty_report_needs_no_inbox(fleet):
    agent = fleet.spawn("a", ready={"reported": True})
    ready = subjects.agent_commands("default", "a", agent["lifecycleUid"], "ready")
    fleet.run(streams.connect_as(fleet, "a").publish(ready))
    fleet.await_agent("a", ready=True)


def test_no_answer_of_the_server_is_a_valid_call():
    """Each answer has one of these keys. A call without an inbox is safe only while none has."""
    for command in (*commands.FOR_AGENTS, *commands.ALSO_FOR_AGENTS):
        schema = command.input.model_json_schema()
        assert schema["additionalProperties"] is False, command.name
        assert not {"type", "stream", "error"} & schema["properties"].keys(), command.name


def test_a_job_gets_no_bucket_or_stream_that_its_agent_lacks(declared):
    declared.call("set-queue", name="q", limit=1)
    agent = declared.spawn("a", queues=["q"], buckets=["mine"])
    run = subjects.agent_commands("default", "a", agent["lifecycleUid"], "run")
    itself = streams.connect_as(declared, "a")

    def submit(**named):
        body = {"queue": "q", "launch": declared.launch(["true"], restart="never", **named)}
        return declared.run(itself.request(run, json.dumps(body).encode(), 20)).data.decode()

    assert "lacks itself: the bucket other, the stream jobs" in submit(
        buckets=["mine", "other"], streams=["jobs"]
    )
    assert '"error"' not in submit(buckets=["mine"])


@pytest.mark.parametrize("named", [{"buckets": ["mine"]}, {"streams": ["jobs"]}])
def test_a_job_that_names_only_a_bucket_or_a_stream_has_a_credential(declared, named):
    job = declared.client.run('test -s "$NATS_CREDS"', cwd=declared.folder, **named)
    assert declared.run(declared.client.gate(declared.run(job).id)).outcome == "succeeded"
