"""Many reads at once share one request, and are as fresh as if each had asked for itself."""

import contextlib
from collections import Counter
from random import Random

import anyio
import pytest

from cotal_manager.bus import MAX_IN_FLIGHT, BrokerConnection, Route
from cotal_manager.concurrency import side_by_side
from cotal_manager.store.jetstream import JetStreamBucket
from cotal_manager.store.shared_reads import MAX_LONE_READS
from cotal_manager.store.stream import Stream
from cotal_manager.trust.keys import Keyring
from cotal_manager.trust.links import Links
from smoke.rig.links import link_to

pytestmark = pytest.mark.anyio

KEYS = [f"t.{number}" for number in range(40)]


class Buckets:
    """The manager's bucket, whose requests are counted, and the same store as another writes it."""

    def __init__(self, link, other_link):
        self.own = JetStreamBucket(link, "test", one_server=True)
        self.other, self.other_link = JetStreamBucket(other_link, "test"), other_link
        self.requests = Counter()
        self.after_look = []
        """What to do between each of the next looks at the stream and its answer's arrival."""
        request = link.request

        async def counted(subject, *arguments):
            self.requests[kind := subject.rpartition(".")[0]] += 1
            reply = await request(subject, *arguments)
            if kind == "$JS.API.STREAM.INFO" and self.after_look:
                await self.after_look.pop(0)()
            return reply

        link.request = counted

    async def write(self, bucket, key, data):
        await bucket.put(key, data, (await self.other.get(key)).revision)

    async def read_together(self):
        found = await side_by_side(KEYS, lambda key: self.own.get_all([key]))
        return {key: entry for key, (entry,) in found.items()}

    async def read_apart(self):
        return {key: await self.other.get(key) for key in KEYS}


@contextlib.asynccontextmanager
async def buckets_of(site):
    async with link_to(site.start()) as link, link_to(site) as other_link:
        buckets = Buckets(link, other_link)
        await buckets.own.open()
        for key in KEYS:
            await buckets.write(buckets.own, key, b"first")
        await buckets.own.scan("t.")
        yield buckets


async def test_reads_at_once_share_a_request_and_own_writes_are_not_fetched(site):
    async with buckets_of(site) as buckets:
        for key in KEYS:
            await buckets.write(buckets.own, key, b"second")
        buckets.requests.clear()
        assert await buckets.read_together() == await buckets.read_apart()
        assert buckets.requests == {
            "$JS.API.STREAM.INFO": 1,
            "$JS.API.STREAM.MSG.GET": MAX_LONE_READS,
        }


async def test_writes_that_await_their_acknowledgement_do_not_end_the_sharing(site):
    async with buckets_of(site) as buckets:
        for number in range(MAX_IN_FLIGHT):  # Until then, the copy takes them for another's.
            await buckets.write(buckets.other, f"u.{number}", b"first")
        await buckets.read_together()
        buckets.requests.clear()
        assert await buckets.read_together() == await buckets.read_apart()
        assert buckets.requests["$JS.API.STREAM.MSG.GET"] == MAX_LONE_READS


async def test_a_shared_read_shows_every_earlier_write_and_deletion_by_anyone(site):
    random, shared_rounds = Random(1), 0
    async with buckets_of(site) as buckets:
        for step in range(100):
            for _ in range(random.randrange(4)):
                writer, key = random.choice([buckets.own, buckets.other]), random.choice(KEYS)
                if (draw := random.random()) < 0.08:
                    await writer.delete(key, (await writer.get(key)).revision)
                elif draw < 0.16:  # From 2.10 on, a deletion is only this, and takes no sequence.
                    await Stream(buckets.other_link, "KV_test").call(
                        "STREAM.PURGE", filter=f"$KV.test.{key}"
                    )
                else:
                    await buckets.write(writer, key, b"%d" % step)
            buckets.requests.clear()
            assert await buckets.read_together() == await buckets.read_apart()
            shared_rounds += buckets.requests.total() < len(KEYS)
            if random.random() < 0.5:
                await buckets.own.scan("t.")
    assert 30 < shared_rounds < 100, "both ways of reading were used"


async def test_a_write_that_is_replaced_while_it_is_fetched_is_not_skipped(site):
    async with buckets_of(site) as buckets:
        await buckets.write(buckets.other, KEYS[-1], b"second")
        buckets.after_look = [lambda: buckets.write(buckets.other, KEYS[-1], b"third")]
        assert (await buckets.read_together())[KEYS[-1]].data in (b"second", b"third")
        assert not buckets.after_look


async def test_a_read_does_not_share_a_look_that_began_before_it(site):
    found = []

    async def read_last():
        found.extend(await buckets.own.get_all([KEYS[-1]]))

    async def write_and_read():
        await buckets.write(buckets.other, KEYS[-1], b"second")
        tasks.start_soon(read_last)
        await anyio.wait_all_tasks_blocked()

    async with buckets_of(site) as buckets, anyio.create_task_group() as tasks:
        buckets.after_look = [write_and_read]
        await buckets.read_together()
    assert [entry.data for entry in found] == [b"second"]


async def test_nothing_of_a_store_that_was_replaced_is_read(site):
    async with buckets_of(site) as buckets:
        for key in KEYS:
            await buckets.write(buckets.own, key, b"lost")
        await buckets.other_link.request("$JS.API.STREAM.DELETE.KV_test")
        await buckets.other.open()
        # The new store comes to have the same keys and the same sequences.
        for data in (b"new", b"newer"):
            for key in KEYS:
                await buckets.write(buckets.other, key, data)
            assert await buckets.read_together() == await buckets.read_apart()
            assert set((await buckets.own.scan("t.")).values()) == {data}


async def test_a_connection_that_is_lost_while_it_is_replaced_counts_as_lost(site):
    """A store can go back only when its server restarts, so no loss may be overlooked."""
    route = Route([site.start().home.identity().url])
    link = Links(Keyring.open(site.home), route, ttl_s=2, timeout_s=20).store
    first = []

    def lose_the_first():
        for connection in first:
            connection.lose()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(link.run, lose_the_first)
        first.append(await link.connection())
        await link.next_connection(after=first[0])
        tasks.cancel_scope.cancel()
    assert link.losses == 1


async def test_a_connection_that_is_lost_just_as_it_is_due_counts_as_lost(site, monkeypatch):
    async def lose_when_due(connection):
        monkeypatch.setattr(BrokerConnection, "wait_until_lost", as_usual)
        try:
            await anyio.sleep_forever()
        finally:
            connection.lose()

    route = Route([site.start().home.identity().url])
    link = Links(Keyring.open(site.home), route, ttl_s=2, timeout_s=20).store
    as_usual = BrokerConnection.wait_until_lost
    monkeypatch.setattr(BrokerConnection, "wait_until_lost", lose_when_due)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(link.run)
        await link.next_connection(after=await link.connection())
        tasks.cancel_scope.cancel()
    assert link.losses == 1
