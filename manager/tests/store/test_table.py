"""The rules that the store applies to every write."""

import contextlib

import anyio
import pytest

from cotal.errors import Code, CotalError, Reason
from cotal_manager.bus import Unreachable
from cotal_manager.features.tasks.rows import BOARD, TASKS, Board
from cotal_manager.store.bucket import Conflict
from cotal_manager.store.rows import Store, Unconfirmed
from cotal_manager.store.table import Table
from smoke.simulation.broker import Broker, MemoryBucket
from smoke.simulation.faults import Wire

pytestmark = pytest.mark.anyio

BEFORE_THE_LEASE = {"leases", "registry", "revocations", "unconfirmed"}


class Holder:
    problem, times_taken = None, 1

    async def wait_until_held(self):
        if self.problem:
            await anyio.sleep_forever()


def a_store():
    broker = Broker(["one"])
    store = Store(MemoryBucket(broker, Wire(Unreachable)))
    store.guard.holder = Holder()
    return broker, store


async def test_no_table_is_written_without_the_lease_but_those_that_come_before_it():
    broker, store = a_store()
    tables = {name: table for name, table in vars(store).items() if isinstance(table, Table)}
    tables |= {kind.name: store.table(kind) for kind in (BOARD, TASKS)}
    revisions = {name: await table.write("old", Board(), 0) for name, table in tables.items()}
    store.guard.holder.problem, before = "no lease", dict(broker.entries)
    for name in tables.keys() - BEFORE_THE_LEASE:
        for change in (
            tables[name].write("new", Board(), 0),
            tables[name].delete("old", revisions[name]),
        ):
            with contextlib.suppress(Unreachable):
                await change
            assert broker.entries == before, name


async def test_an_unanswered_write_is_not_sent_again_without_the_lease():
    broker, store = a_store()
    put = broker.put

    def lose_it_with_the_lease(*_):
        broker.put, store.guard.holder.problem = put, "no lease"
        raise Unreachable("the connection was lost")

    broker.put = lose_it_with_the_lease
    with contextlib.suppress(Unreachable):
        await store.table(BOARD).write("claims", Board(), 0)
    assert broker.entries == {}


@pytest.mark.parametrize(
    ("data", "reason", "is_discarded"),
    [
        (b"\0\0", "row-unreadable", True),
        (b'{"alias":"s","launch":{"command":["x"],"cwd":"/","later":1},'
         b'"member":{"fleet":"f","group":"s"}}', "needs-newer-release", False),
    ],
)  # fmt: skip
async def test_a_row_that_cannot_be_read_is_not_overwritten(data, reason, is_discarded):
    broker, store = a_store()
    broker.put("set.s", data, 0)
    with contextlib.suppress(CotalError):
        await store.sets.write("s", Board(), (await store.sets.read("s")).revision)
    assert broker.get("set.s").data == data
    assert [error.reason for error in store.unreadable()] == [reason]
    assert await store.discard_damaged() == ["set.s"] * is_discarded
    assert ("set.s" not in broker.entries) == is_discarded


async def test_racing_updates_each_build_on_the_last():
    _, store = a_store()

    async def add(server):
        async def change(row):
            await anyio.sleep(1)  # So that all have read the same revision.
            return Unconfirmed(servers=(row.servers if row else {}) | {server: 1})

        await store.unconfirmed.update("agents", change)

    async with anyio.create_task_group() as tasks:
        for server in "abcde":
            tasks.start_soon(add, server)
    assert sorted((await store.unconfirmed.read("agents")).row.servers) == list("abcde")


async def test_an_update_that_changes_nothing_writes_nothing():
    broker, store = a_store()
    assert await store.unconfirmed.update("agents", lambda row: None) == (None, None)
    assert not broker.entries


async def test_an_update_that_always_loses_ends_in_an_error_that_no_caller_takes_for_one_loss():
    _, store = a_store()

    async def overtaken(row):
        await store.unconfirmed.update("agents", lambda row: Unconfirmed())
        return Unconfirmed()

    with pytest.raises(CotalError, match="keep changing the row unconfirmed") as caught:
        await store.unconfirmed.update("agents", overtaken)
    assert (caught.value.code, caught.value.reason) == (Code.CONFLICT, Reason.ROW_CHANGED)
    assert not isinstance(caught.value, Conflict)
