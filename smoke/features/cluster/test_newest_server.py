"""A cluster of the newest server, whichever server the other suites are run on."""

import anyio
import pytest

from cotal_manager.concurrency import side_by_side
from cotal_manager.features.history.stream import Batch, Cursor, HistoryStream
from cotal_manager.store.bucket import Conflict
from cotal_manager.store.jetstream import JetStreamBucket
from cotal_manager.store.stream import ApiError
from smoke.rig import hosts
from smoke.rig.links import link_to
from smoke.rig.processes import frozen


def test_no_racing_command_or_write_fails_on_a_cluster_of_the_newest_server(sites):
    fleet = hosts.cluster(sites, hosts.debian_server("sid"))
    launch = fleet[0].launch()
    races = [[site.send("spawn", name=f"n{n}", launch=launch) for site in fleet] for n in range(10)]
    assert [racer.exception() for race in races for racer in race] == [None] * 30
    assert [sum(racer.result()["changed"] for racer in race) for race in races] == [1] * 10
    for command in ("cordon", "uncordon") * 3:
        race = [site.send(command, name=site.home.root.name) for site in fleet]
        assert [racer.exception() for racer in race] == [None] * 3
        cordoned = [host["cordoned"] for host in fleet[0].call("hosts")["hosts"]]
        assert cordoned == [command == "cordon"] * 3
    fleet[0].cotal("journal", "verify")

    assert anyio.run(race_in_the_store_and_the_history, fleet[0]) == {(1, True)}
    assert anyio.run(verdicts_behind_a_write_under_way, fleet) == ["thawed", "won", "lost"]


async def verdicts_behind_a_write_under_way(fleet):
    """Race two writes while the followers are frozen, and return the order of the events.

    The first write is then neither stored nor failed, so the second must not be told that it lost.
    """
    leader, events, answered = hosts.stream_leader(fleet), [], anyio.Event()
    first, second = (site.pid("broker") for site in fleet if site is not leader)

    async with link_to(leader) as link:
        bucket, request = JetStreamBucket(link, "cotal_default", 3), link.request

        async def noted_request(*arguments):
            reply = await request(*arguments)
            answered.set()
            return reply

        async def write():
            try:
                await bucket.put("contested", b"x", revision)
                events.append("won")
            except Conflict:
                events.append("lost")
            except ApiError:
                events.append("failed")

        # A writer that fails to create a key reads it and tries again, which would hide a verdict.
        revision = await bucket.put("contested", b"", 0)
        link.request = noted_request
        async with anyio.create_task_group() as writers:
            with frozen(first), frozen(second):
                writers.start_soon(write)
                writers.start_soon(write)
                await answered.wait()
                events.append("thawed")
    return [events[0], *sorted(events[1:], reverse=True)]


async def race_in_the_store_and_the_history(site):
    """Return each round's number of winners, and whether every loser then read a newer write."""
    batch = Batch(host="a", lineage="", cursor=Cursor(), events=[])

    async def last_revision():
        return (await bucket.get("key")).revision

    async def last_delivery():
        return getattr(await history.last_of("a"), "sequence", 0)

    async with link_to(site) as link:
        bucket, history = (
            JetStreamBucket(link, "race", 3),
            HistoryStream(link, "race", 3, 3600, 1 << 20),
        )
        await bucket.open()
        await history.extent()
        return {
            *await race(lambda after: bucket.put("key", b"x", after), last_revision),
            *await race(lambda after: history.deliver("a", batch, after), last_delivery),
        }


async def race(write, read):
    rounds, last = [], 0

    async def racer(_):
        try:
            return True, await write(last)
        except Conflict:
            return False, await read()
        except ApiError as error:
            pytest.fail(f"a racing write has neither won nor lost: {error}")

    for racers in [4] * 25 + [1] * 50:
        won, seen = zip(*(await side_by_side(range(racers), racer)).values(), strict=True)
        rounds.append((sum(won), min(seen) > last))
        last = max(seen)
    return rounds
