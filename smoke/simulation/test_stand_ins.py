"""The simulation's stand-ins and the real parts pass the same tests."""

import contextlib
import os
from dataclasses import replace
from functools import partial
from random import Random
from types import SimpleNamespace

import anyio
import nats
import pytest
from nats.aio.client import RawCredentials

from cotal.errors import CotalError, Reason
from cotal.home import Home
from cotal_keeper.protocol import Activity, EndReason, ProcessConfig, SeatConfig
from cotal_manager.bus import Route, Unreachable
from cotal_manager.lifecycle.planner import NoAnswer
from cotal_manager.seats.channel import KeeperSilent
from cotal_manager.seats.link import KeeperLink, Listener
from cotal_manager.setup.take_home import take
from cotal_manager.store.bucket import ABSENT, BucketEntry, Conflict
from cotal_manager.store.jetstream import JetStreamBucket
from cotal_manager.store.stream import Stream
from cotal_manager.trust import jwts
from cotal_manager.trust.broker import LocalBroker, find_server
from cotal_manager.trust.keys import Key, KeyKind, Keyring
from cotal_manager.trust.links import Links
from cotal_manager.trust.revoker import UNTIL_ITS_HOST_RETURNS
from cotal_manager.trust.servers import Account, AccountServers
from smoke.rig import keepers, processes
from smoke.rig.disks import small_disk
from smoke.simulation.broker import Broker, MemoryBucket
from smoke.simulation.faults import Wire
from smoke.simulation.keeper import MISSING_PROGRAM, Keeper, KeeperObserver, MemoryLink
from smoke.simulation.servers import MemoryRoster

pytestmark = pytest.mark.anyio

UID, OTHER_UID = "1" * 32, "2" * 32


@pytest.fixture(params=["real", "stand-in"])
def real(request, reaper):
    return request.param == "real"


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path)
    take(home, None, 60)
    return home


@contextlib.asynccontextmanager
async def background():
    async with anyio.create_task_group() as tasks:
        yield tasks
        tasks.cancel_scope.cancel()


async def until(condition):
    with anyio.fail_after(processes.PATIENCE_S):
        while not await condition():
            await anyio.sleep(0.01)


@contextlib.asynccontextmanager
async def a_broker(real, home, silent=()):
    """It has one server that answers, and those named in `silent`, which never do."""
    if not real:
        broker, wire = Broker(["one", *silent]), Wire(Unreachable)
        for name in silent:
            broker.servers[name].silence.begin()

        async def connect(key):
            broker.servers["one"].connect(key.public)

        bucket, servers = MemoryBucket(broker, wire), MemoryRoster(broker, wire, patience_s=0)
        yield SimpleNamespace(
            bucket=bucket, servers=servers, connect=connect, full_disk=broker.full_disk
        )
        return
    identity = home.identity()
    keys, clients = Keyring.open(home), []
    local = LocalBroker(home, identity, keys, find_server(os.environ.get("COTAL_NATS_SERVER")))
    links = Links(keys, Route([identity.url]), ttl_s=600, timeout_s=20)

    async def connect(key):
        creds = RawCredentials(jwts.user_creds(keys.agents, key, "a", 60, [], []).render())
        clients.append(nats.NATS())
        with contextlib.suppress(nats.errors.Error):
            await clients[-1].connect(identity.url, user_credentials=creds, allow_reconnect=False)

    async with background() as tasks:
        for link in links:
            tasks.start_soon(link.run, local.ensure_running)
        bucket = JetStreamBucket(links.store, "test")
        await bucket.open()
        mint = partial(jwts.agents_jwt, keys)
        account = Account(keys.agents.public, mint, links.agents, links.agents_user)
        servers = AccountServers(
            [*identity.broker.servers, *silent], links.system, account, strict=False
        )
        yield SimpleNamespace(
            bucket=bucket,
            servers=servers,
            connect=connect,
            link=links.store,
            keys=keys,
            system=links.system,
        )
        for client in clients:
            await client.close()


async def test_a_write_needs_the_present_revision_and_so_does_a_delete(real, home):
    async with a_broker(real, home) as broker:
        bucket = broker.bucket
        assert await bucket.get("t.a") == ABSENT
        first = await bucket.put("t.a", b"1", 0)
        second = await bucket.put("t.a", b"2", first)
        other = await bucket.put("t.b", b"other", 0)
        for stale in (0, first, other):
            with pytest.raises(Conflict):
                await bucket.put("t.a", b"3", stale)
            if stale < second:
                await bucket.delete("t.a", stale)
        assert await bucket.get("t.a") == BucketEntry(b"2", second)
        await bucket.delete("t.a", second)
        assert (await bucket.get("t.a"), await bucket.scan("t.")) == (ABSENT, {"b": b"other"})
        assert await bucket.put("t.a", b"4", 0) > other


async def test_racing_writes_have_one_winner(real, home):
    winners = []
    async with a_broker(real, home) as broker:

        async def race(data):
            with contextlib.suppress(Conflict):
                await broker.bucket.put("t.a", data, 0)
                winners.append(data)

        async with anyio.create_task_group() as racers:
            for number in range(50):
                racers.start_soon(race, b"%d" % number)
        assert winners == [(await broker.bucket.get("t.a")).data]


async def test_a_scan_is_complete_under_concurrent_writes(real, home):
    async with a_broker(real, home) as broker, background() as writers:
        bucket, keys = broker.bucket, [str(number) for number in range(600)]
        assert await bucket.scan("t.") == {}
        revisions = {key: await bucket.put(f"t.{key}", b"x", 0) for key in keys}
        await bucket.put("u.other", b"x", 0)

        async def rewrite(mine):
            for key in mine * 100:
                revisions[key] = await bucket.put(f"t.{key}", b"y", revisions[key])

        for start in range(4):
            writers.start_soon(rewrite, keys[start::4])
        for _ in range(15):
            assert (await bucket.scan("t.")).keys() == set(keys)
        if real:
            assert (
                b'"consumer_count":0'
                in (await broker.link.request("$JS.API.STREAM.INFO.KV_test")).data
            )


async def test_each_scan_shows_every_change_since_the_last_and_needs_no_new_consumer(real, home):
    async with a_broker(real, home) as broker:
        bucket, expected, consumers = broker.bucket, {"t": {}, "u": {}}, []
        random = Random(1)

        async def count(message):
            consumers.append(message.subject)

        if real:
            creds = jwts.user_creds(broker.keys.control, Key(KeyKind.USER), "spy", 60, [], [">"])
            spy = await nats.connect(
                home.identity().url, user_credentials=RawCredentials(creds.render())
            )
            await spy.subscribe("$JS.EVENT.ADVISORY.CONSUMER.CREATED.>", cb=count)
        for step in range(600):
            table, key = random.choice("tu"), str(random.randrange(12))
            revision = (await bucket.get(f"{table}.{key}")).revision
            if random.random() < 0.3:
                await bucket.delete(f"{table}.{key}", revision)
                expected[table].pop(key, None)
            else:
                await bucket.put(f"{table}.{key}", b"%d" % step, revision)
                expected[table][key] = b"%d" % step
            if random.random() < 0.3:
                assert await bucket.scan(f"{table}.") == expected[table]
        if real:
            await spy.close()
            assert 0 < len(consumers) < 20, "of about 180 scans"


async def test_a_scan_ends_although_the_keys_that_it_expects_are_deleted_under_it(real, home):
    async with a_broker(real, home) as broker:
        bucket = broker.bucket

        async def delete_after(round_trips, revision):
            for _ in range(round_trips):
                await bucket.get("u.other")
            await bucket.delete("t.a", revision)

        for attempt in range(40):
            await bucket.put(f"u.{attempt}", b"x", 0)
            revision = await bucket.put("t.a", b"x", 0)
            await bucket.put(f"v.{attempt}", b"x", 0)
            async with anyio.create_task_group() as deleter:
                deleter.start_soon(delete_after, attempt % 4, revision)
                # A bucket's first scan is the one that takes a consumer.
                fresh = JetStreamBucket(broker.link, "test") if real else bucket
                assert await fresh.scan("t.") in ({}, {"a": b"x"})


async def test_a_push_drops_and_refuses_and_the_last_push_wins(real, home):
    revoked, other = Key(KeyKind.USER), Key(KeyKind.USER)
    async with a_broker(real, home) as broker:

        async def connected():
            return (await broker.servers.survey()).connected & {revoked.public, other.public}

        await broker.connect(revoked)
        await broker.connect(other)
        assert await connected() == {revoked.public, other.public}

        await broker.servers.push({revoked.public: 2_000_000_000}, 1000)
        await broker.connect(revoked)
        assert (await broker.servers.survey()).refused == {revoked.public}

        async def dropped():
            return await connected() == {other.public}

        await until(dropped)
        await broker.servers.push({}, 999)
        assert (await broker.servers.survey()).refused == set()


async def test_a_server_tells_when_each_entry_ends_unless_an_earlier_release_pushed_it(real, home):
    usual, taken_over, earlier = (Key(KeyKind.USER).public for _ in range(3))
    ends = {usual: 2_000_000_000, taken_over: UNTIL_ITS_HOST_RETURNS}
    async with a_broker(real, home) as broker:
        await broker.servers.push(ends | {earlier: 0}, 1000)
        assert (await broker.servers.survey()).entries() == ends | {earlier: None}


async def test_silent_servers_leave_a_survey_unverified_unless_they_are_excused(real, home):
    async with a_broker(real, home, silent=["s1", "s2"]) as broker:
        survey = await broker.servers.survey(excused=["s1", "s2"])
        assert (survey.silent, len(survey.answered)) == ({"s1", "s2"}, 1)
        assert survey.time is not None
        if real:
            broker.system.timeout_s = 0.2
        with pytest.raises(CotalError) as caught:
            await broker.servers.survey(excused=["s1"])
        assert caught.value.reason == Reason.REVOCATION_UNVERIFIED


async def test_a_store_with_no_room_refuses_writes_and_answers_reads(real, home):
    """The real store is given a limit. On a disk that is really full, some servers hang instead."""
    async with a_broker(real, home) as broker:
        bucket = broker.bucket

        async def set_full(full):
            if not real:
                return broker.full_disk.begin() if full else broker.full_disk.end()
            stream = Stream(broker.link, "KV_test")
            info = await stream.call("STREAM.INFO")
            limit = info["state"]["bytes"] + 1 if full else -1
            return await stream.call("STREAM.UPDATE", **info["config"] | {"max_bytes": limit})

        first = await bucket.put("t.a", b"1", 0)
        await set_full(True)
        with pytest.raises(CotalError) as caught:
            await bucket.put("t.b", b"2", 0)
        assert caught.value.reason == Reason.STORE_REFUSED
        assert (await bucket.get("t.a"), await bucket.get("t.b")) == (
            BucketEntry(b"1", first),
            ABSENT,
        )
        await set_full(False)
        assert await bucket.put("t.b", b"2", 0) > first


@contextlib.asynccontextmanager
async def a_keeper(real, home):
    async with background() as tasks:
        keeper, finished = Keeper(tasks, KeeperObserver()), []

        async def adopt(epoch):
            link = (
                KeeperLink(home, epoch) if real else MemoryLink(keeper, epoch, Wire(KeeperSilent))
            )
            assert await link.seat("a") is NoAnswer.NOT_YET
            tasks.start_soon(link.run, Listener(lambda: None, finished.append, int))
            await link.wait_until_adopted()
            return link

        def exit_with_0(seat):
            (home.root / "go").touch() if real else keeper.exit(seat.alias, 0)

        def kill():
            keepers.kill_both(home) if real else keeper.replace(EndReason.LOST)

        def halt(link, seats_may_end):
            link.child.terminate() if real else keeper.halt(seats_may_end.wait)

        yield SimpleNamespace(
            adopt=adopt,
            finished=finished,
            exit_with_0=exit_with_0,
            kill=kill,
            halt=halt,
            full_disk=keeper.full_disk,
        )


def order(home, uid=UID, program="sh"):
    argv = [program, "-c", "until [ -e go ]; do sleep 0.02; done"]
    return SeatConfig(
        "a", uid, "actor", ProcessConfig(argv, str(home.root), {}), "on-failure", 1, True, "origin"
    )


async def code_of(call):
    with pytest.raises(CotalError) as caught:
        await call
    return caught.value.code


async def test_a_seat_from_start_to_forget(real, home):
    async with a_keeper(real, home) as keeper:
        link = await keeper.adopt(1)
        assert await code_of(link.start(order(home, program=MISSING_PROGRAM))) == "cannot-start"
        assert await link.seat("a") is None
        await link.start(order(home))
        await link.start(order(home))
        assert await code_of(link.start(order(home, OTHER_UID))) == "failed"
        assert await code_of(link.forget("a", UID)) == "failed"
        assert (await link.end("a", OTHER_UID, 0), await link.origin("a", UID)) == (None, "origin")
        assert (await link.seat("a")).activity is link.known["a"].activity is Activity.RUNNING

        failing = ProcessConfig(["/bin/sh", "-c", "exit 1"], "/", {})
        await link.clean("a", OTHER_UID, failing, 10)  # Not run: it would hit the live lifecycle.

        ended = await link.end("a", UID, 1)
        assert (ended.activity, ended.fate, ended.last_exit.signal) == ("gone", "ended", "SIGTERM")
        assert await link.end("a", UID, 1) == ended
        assert await code_of(link.clean("a", UID, failing, 10)) == "failed"
        await link.clean("a", UID, ProcessConfig(["/bin/sh", "-c", "true"], "/", {}), 10)
        await link.clean("a", UID, failing, 10)  # Not run: the cleanup has succeeded.
        await link.forget("a", UID)
        await link.forget("a", UID)
        assert (await link.seat("a"), link.known) == (None, {})
        assert await code_of(link.start(order(home))) == "failed"


async def test_a_new_epoch_adopts_the_seats_and_hears_of_a_finish(real, home):
    async with a_keeper(real, home) as keeper:
        old = await keeper.adopt(1)
        await old.start(order(home))
        new = await keeper.adopt(2)
        assert await code_of(old.end("a", UID, 0)) == "failed"
        keeper.exit_with_0(new.known["a"])

        async def heard():
            return keeper.finished

        await until(heard)
        ended = await new.end("a", UID, 1)
        assert (keeper.finished, ended.fate, ended.last_exit.code) == (["a"], EndReason.FINISHED, 0)


async def test_a_killed_keepers_seat_is_lost(real, home):
    async with a_keeper(real, home) as keeper:
        link = await keeper.adopt(1)
        await link.start(order(home))
        keeper.kill()

        async def lost():
            return getattr(await link.seat("a"), "fate", None) is EndReason.LOST

        await until(lost)
        assert (await link.end("a", UID, 1)).activity is Activity.GONE


async def test_a_halting_keeper_says_so_and_starts_nothing_until_its_seats_have_ended(real, home):
    async with a_keeper(real, home) as keeper:
        link, seats_may_end = await keeper.adopt(1), anyio.Event()
        script = "trap '' TERM; touch trapped; until [ -e go ]; do sleep 0.02; done"
        program = ProcessConfig(["sh", "-c", script], str(home.root), {})
        await link.start(replace(order(home), program=program, grace_s=600))

        async def trapped():
            return not real or (home.root / "trapped").exists()

        async def halting():
            return link.problem == "it is shutting down"

        await until(trapped)
        keeper.halt(link, seats_may_end)
        await until(halting)
        other = replace(order(home, OTHER_UID), alias="b")
        for call in (link.start(other), link.clean("b", OTHER_UID, program, 10)):
            with pytest.raises(CotalError) as caught:
                await call
            assert caught.value.reason == Reason.KEEPER_UNAVAILABLE

        (home.root / "go").touch()
        seats_may_end.set()
        await link.wait_while_halting()
        await link.wait_until_adopted()
        assert ((await link.seat("a")).fate, link.problem) == (EndReason.HALTED, None)
        await link.start(other)


@pytest.fixture
def disk(real, tmp_path):
    """A test names it before `home`, which is then on it."""
    with small_disk(tmp_path) if real else contextlib.nullcontext() as mounted:
        yield mounted


async def test_a_keeper_with_a_full_disk_refuses_a_start_and_keeps_no_seat(real, disk, home):
    async with a_keeper(real, home) as keeper:
        link = await keeper.adopt(1)
        keeper.full_disk.begin()
        with disk.full() if real else contextlib.nullcontext():
            assert await code_of(link.start(order(home))) == "cannot-start"
            assert await link.seat("a") is None
        keeper.full_disk.end()
        await link.start(order(home))
        assert (await link.seat("a")).activity is Activity.RUNNING
