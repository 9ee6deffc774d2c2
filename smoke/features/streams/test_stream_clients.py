"""Stock nats-py and nats.js on agents' buckets and streams."""

import asyncio
import contextlib
import re
import sys
from pathlib import Path

import nats
import pytest
from nats.js import errors
from nats.js.api import ConsumerConfig

from cotal.agent import Connection
from cotal.creds import Creds
from cotal.errors import CotalError
from cotal_manager.trust.keys import Keyring
from smoke.rig import streams, tools
from smoke.rig.outcomes import NotMeasured
from smoke.rig.processes import until

ROOT = Path(__file__).parents[3]

NODE_CALLS = """
const kv = await new Kvm(bus).open("mine");
const watched = [];
const watch = await kv.watch();
const watching = (async () => {
  for await (const entry of watch) if (watched.push(entry.operation) === 4) break;
})();
const failure = (call) => call.then(() => "allowed", (error) => error.message);
const revision = await kv.create("a", "1");
console.log("create twice:", await failure(kv.create("a", "2")));
await kv.update("a", "2", revision);
console.log("stale update:", await failure(kv.update("a", "3", revision)));
await kv.put("b", "1");
await kv.delete("b");
const keys = [];
for await (const key of await kv.keys()) keys.push(key);
await watching;
console.log("bucket:", (await kv.get("a")).string(), keys.join(), watched.join());

const js = jetstream(bus), manager = await jetstreamManager(bus);
const config = { durable_name: "w", ack_policy: "explicit", ack_wait: nanos(500) };
await manager.consumers.add("jobs", config);
await js.publish("jobs.x", "work");
const workers = await js.consumers.get("jobs", "w");
await workers.next();
const again = await workers.next();
await again.ackAck();
console.log("delivery:", again.string(), again.info.deliveryCount);
console.log("other:", await failure(new Kvm(bus).open("other").then((other) => other.get("a"))));
console.log("delete:", await failure(manager.streams.delete("jobs")));
await bus.close();
console.log("done");
"""


def examples():
    text = (ROOT / "docs/buckets-and-streams.md").read_text()
    return dict(re.findall(r"```\w+\n(?:#|//) (\w+\.\w+)\n(.*?)```", text, re.DOTALL))


def with_node(site):
    modules = ROOT / ".cache/node/node_modules"
    if not (modules / "@nats-io/kv").exists():
        raise NotMeasured("nats.js is not installed: run `make tools`")
    (site.folder / "node_modules").symlink_to(modules)
    (site.folder / "package.json").write_text('{"type": "module"}')


@pytest.mark.slow_except(worker="python worker.py")
@pytest.mark.parametrize("worker", ["python worker.py", "node worker.js"])
def test_the_manuals_replicas_share_a_work_queue(fleet, worker):
    if "node" in worker:
        with_node(fleet)
    for name, source in examples().items():
        source = source.replace("python worker.py", worker).replace("python ", f"{sys.executable} ")
        (fleet.folder / name).write_text(source)
    plan = fleet.cotal("apply", "-f", "fleet.yaml").stdout
    assert re.match(r"\+ create +bucket results.*\n\+ create +stream jobs", plan)
    assert fleet.output("feeder") == "the sum is 385\n"
    until(lambda: streams.stored(fleet)["jobs"]["messages"] == 0, "all work is acknowledged")
    listed = fleet.cotal("bucket", "ls").stdout.splitlines()[1].split()
    entries = "10/3855" if "it holds 3855 entries of up to 4KiB" in plan else "10"
    assert listed[:1] + listed[2:4] + listed[5:] == [
        *("results", "16MiB", entries, "feeder,", "worker", "squares")
    ]
    assert [fleet.agent(f"worker-{n}")["restarts"] for n in (1, 2, 3)] == [0, 0, 0]


async def listing(call):
    """nats-py finds nothing if the consumer's state overtakes its first message, on any server."""
    for _ in range(5):
        with contextlib.suppress(errors.NoKeysError):
            return await call()
    return await call()


async def use_with_nats_py(first, second):
    """Make every ordinary call, on two connections as two replicas would."""
    js, other_replica = first.jetstream(timeout=20), second.jetstream(timeout=20)
    kv = await js.key_value("mine")
    watch = await kv.watchall()
    assert await watch.updates(20) is None
    revision = await kv.create("a", b"1")
    with pytest.raises(errors.KeyWrongLastSequenceError):
        await kv.create("a", b"2")
    await kv.update("a", b"2", revision)
    with pytest.raises(errors.KeyWrongLastSequenceError):
        await kv.update("a", b"3", revision)
    await kv.put("b", b"1")
    await kv.delete("b")
    assert ((await kv.get("a")).value, await listing(kv.keys)) == (b"2", ["a"])
    assert [entry.value for entry in await listing(lambda: kv.history("a"))] == [b"1", b"2"]
    assert [(await watch.updates(20)).operation for _ in range(4)] == [None, None, None, "DEL"]

    one, two = [
        await each.pull_subscribe("jobs.>", "w", config=ConsumerConfig(ack_wait=0.5))
        for each in (js, other_replica)
    ]
    await js.publish("jobs.x", b"work")
    await one.fetch(1, 20)
    (again,) = await two.fetch(1, 20)
    assert (again.data, again.metadata.num_delivered) == (b"work", 2)
    await again.ack_sync(20)


def test_nats_py_makes_its_ordinary_calls(fleet):
    streams.apply(fleet, streams.USER)
    denied = []
    fleet.run(use_with_nats_py(*(streams.connect_as(fleet, "user", denied) for _ in range(2))))
    until(lambda: streams.stored(fleet)["jobs"]["messages"] == 0)
    assert denied == []


def test_nats_js_makes_its_ordinary_calls_and_is_told_of_a_refusal(fleet):
    with_node(fleet)
    connecting = examples()["worker.js"].partition("const results")[0]
    (fleet.folder / "calls.js").write_text(connecting + NODE_CALLS)
    streams.apply(fleet, streams.USER)
    named = ["--bucket", "mine", "--stream", "jobs", "--restart", "never"]
    fleet.cotal("spawn", "js", *named, "--", tools.tool("node"), "calls.js")
    until(lambda: fleet.agent("js")["state"] != "running")
    assert fleet.output("js").endswith("done\n"), fleet.output("js")
    said = dict(line.split(": ", 1) for line in fleet.output("js").splitlines()[:-1])
    assert (said["bucket"], said["delivery"]) == ("2 a PUT,PUT,PUT,DEL", "work 2")
    assert all("wrong last sequence" in said[call] for call in ("create twice", "stale update"))
    assert all("Permissions Violation" in said[call] for call in ("other", "delete"))


def test_a_watch_of_more_than_the_server_sends_unasked_gets_it_all(fleet):
    """Past its first window, the server waits for an answer to a flow control message."""
    streams.apply(fleet, streams.USER.replace("1M, history", "16M, maxEntrySize: 100K, history"))
    kv = streams.bucket_as(fleet, "user", "mine")

    async def watch_all():
        for n in range(100):
            await kv.put(f"k{n}", bytes(100_000))
        watch = await kv.watchall()
        return [(await watch.updates(20)).key for _ in range(100)]

    assert fleet.run(watch_all()) == [f"k{n}" for n in range(100)]


async def fill(write):
    """Write until that is refused, and return how many were taken."""
    for taken in range(50_000):
        try:
            await write(taken)
        except errors.APIError as error:
            assert re.match("maximum (bytes|messages) exceeded", error.description)
            return taken
    raise AssertionError("no write was refused")


@pytest.mark.slow_except(size=4060)
@pytest.mark.parametrize("size", [1, 700, 4060])
def test_a_full_work_queue_refuses_new_work_and_keeps_the_old(fleet, size):
    """With 1 and 4,060 bytes, a last payload fits and its record does not. 2.9 then drops one."""
    streams.apply(fleet, streams.USER.replace("1M, retention", f"{256 * 4094 + 4080}, retention"))
    js = streams.connect_as(fleet, "user").jetstream(timeout=20)
    taken = fleet.run(fill(lambda n: js.publish("jobs", bytes(size))))
    state = fleet.run(js.stream_info("jobs")).state
    assert (state.first_seq, state.messages) == (1, taken)
    (oldest,) = fleet.run(fleet.run(js.pull_subscribe("jobs", "w")).fetch(1, 20))
    fleet.run(oldest.ack_sync(20))
    until(lambda: streams.stored(fleet)["jobs"]["messages"] == taken - 1)
    fleet.run(js.publish("jobs", bytes(size)))


@pytest.mark.parametrize("subject", ["secrets", "$KV.other.{:03}"])
def test_large_entries_never_push_out_the_oldest(fleet, subject):
    """Each write is tried just below the room that is left, where 2.9 takes it and drops one."""
    streams.apply(fleet, streams.USER)
    js = streams.connect_as(fleet, "owner").jetstream(timeout=20)
    first = fleet.run(js.publish(subject.format(0), bytes(4000)))
    for n, size in enumerate((500_000, 500_000, None), 1):
        room = (1 << 20) - fleet.run(js.stream_info(first.stream)).state.bytes
        with contextlib.suppress(errors.APIError):
            fleet.run(js.publish(subject.format(n), bytes(size or room - 1)))
    assert fleet.run(js.stream_info(first.stream)).state.first_seq == 1


def test_lowering_the_entry_size_never_lets_small_entries_push_out_large_ones(fleet):
    body = streams.USER.replace(
        "secrets: {maxSize: 1M", "secrets: {maxSize: 1M, maxEntrySize: 300K"
    )
    streams.apply(fleet, body)
    js = streams.connect_as(fleet, "owner").jetstream(timeout=20)
    for _ in range(3):
        fleet.run(js.publish("secrets", bytes(300_000)))
    with contextlib.suppress(CotalError):
        streams.apply(fleet, body.replace("300K", "1K"))
    for _ in range(200):
        room = (1 << 20) - fleet.run(js.stream_info("secrets")).state.bytes
        with contextlib.suppress(errors.APIError):
            fleet.run(js.publish("secrets", bytes(min(1000, room - 1))))
    assert fleet.run(js.stream_info("secrets")).state.first_seq == 1


def test_a_full_bucket_keeps_its_keys_and_a_stream_drops_its_oldest_only_if_asked(fleet):
    log = "secrets: {maxSize: 1M, whenFull: drop-oldest}"
    streams.apply(fleet, streams.USER.replace("secrets: {maxSize: 1M}", log))
    kv = streams.bucket_as(fleet, "owner", "other")
    taken = fleet.run(fill(lambda n: kv.put(f"k{n}", bytes(700))))
    assert streams.stored(fleet)["other"]["messages"] == taken
    fleet.run(kv.delete("k0"))
    js = streams.connect_as(fleet, "owner").jetstream(timeout=20)
    for _ in range(20):
        fleet.run(js.publish("secrets", bytes(100_000)))
    assert fleet.run(js.stream_info("secrets")).state.first_seq == 11


def test_the_jwt_that_a_retirement_pushes_imports_the_api_itself(fleet):
    fleet.spawn("x")
    fleet.call("stop", names=["x"])
    stored = fleet.home.broker / f"accounts/{Keyring.open(fleet.home).agents.public}.jwt"
    account = Creds(stored.read_text(), "").claims()["nats"]
    assert account["revocations"] and account["limits"]["mem_storage"] == 0
    assert [each["subject"] for each in account.get("imports", ())] == ["$JS.API.>"]


@pytest.mark.parametrize(("subject", "sent"), [("$JS.API.NOBODY", 2), ("nobody", 1)])
def test_the_python_library_repeats_only_a_jetstream_request_that_reached_nobody(
    monkeypatch, subject, sent
):
    requests = []

    async def unanswered(self, subject):
        requests.append(subject)
        raise nats.errors.NoRespondersError

    monkeypatch.setattr(nats.NATS, "request", unanswered)
    with pytest.raises(nats.errors.NoRespondersError):
        asyncio.run(Connection.__new__(Connection).request(subject))
    assert requests == [subject] * sent
