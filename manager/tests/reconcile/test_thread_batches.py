"""Blocking work that launches share."""

import threading

import anyio
import pytest

from cotal_manager.concurrency import side_by_side
from cotal_manager.reconcile.launching.thread_batches import ThreadBatches, shared_read

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def test_items_of_one_kind_go_to_a_thread_together():
    batches = ThreadBatches(sorted)
    results = await side_by_side(range(6), lambda number: batches.run(number % 2, number))
    assert list(results.values()) == [[0, 2, 4], [1, 3, 5]] * 3


async def test_a_read_neither_joins_nor_waits_for_one_that_has_begun():
    texts, has_begun, may_end = ["old"], threading.Event(), threading.Event()

    def read_file(_):
        if (text := texts[-1]) == "old":
            has_begun.set()
            may_end.wait(60)
        return text

    read, answer = shared_read(read_file), None
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(read, "file")
        await anyio.to_thread.run_sync(has_begun.wait)
        texts.append("new")
        with anyio.move_on_after(20):
            answer = await read("file")
        may_end.set()
    assert answer == "new"
