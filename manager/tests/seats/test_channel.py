"""Telling a silent keeper from a busy one, and from a manager that has stalled."""

import anyio
import pytest
import trio
from anyio.streams.stapled import StapledObjectStream

from cotal_keeper.framing import encode
from cotal_manager.seats.channel import SILENCE_S, Channel, KeeperSilent

pytestmark = pytest.mark.anyio


@pytest.fixture
async def keeper():
    """A channel, and a function that answers a request on it."""
    answers, received = anyio.create_memory_object_stream(100)
    sent, requests = anyio.create_memory_object_stream(100)
    channel = Channel(StapledObjectStream(sent, received), lambda event: None)
    with answers, requests:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(channel.run)
            yield channel, lambda number: answers.send_nowait(encode({"id": number, "result": {}}))
            tasks.cancel_scope.cancel()


async def test_a_silent_keeper_is_silent_until_it_is_heard_again(keeper):
    channel, answer = keeper
    with pytest.raises(KeeperSilent):
        await channel.ask({"op": "ping"})
    assert channel.silent
    answer(1)
    await anyio.wait_all_tasks_blocked()
    assert not channel.silent


async def test_a_keeper_that_is_working_through_a_queue_is_not_silent(keeper):
    channel, answer = keeper
    async with anyio.create_task_group() as asking:
        for _ in range(5):
            asking.start_soon(channel.ask, {"op": "start"})
        for number in range(1, 6):
            await anyio.sleep(SILENCE_S - 0.5)
            answer(number)
    assert not channel.silent


async def test_a_read_that_overtakes_a_queue_does_not_make_the_keeper_silent(keeper):
    channel, answer = keeper
    async with anyio.create_task_group() as asking:
        for _ in range(5):
            asking.start_soon(channel.ask, {"op": "start"})
        for number in (5, 1, 2, 3, 4):
            await anyio.sleep(SILENCE_S / 3)
            answer(number)
    assert not channel.silent


async def test_answers_to_later_requests_do_not_excuse_a_missing_one(keeper):
    channel, answer = keeper

    async def ask_and_answer():
        for number in range(2, 7):
            asking.start_soon(channel.ask, {"op": "ping"})
            await anyio.sleep(1)
            answer(number)

    async with anyio.create_task_group() as asking:
        asking.start_soon(ask_and_answer)
        with anyio.fail_after(SILENCE_S + 1), pytest.raises(KeeperSilent):
            await channel.ask({"op": "start"})


async def test_a_request_is_overdue_in_its_own_time_beside_a_long_one(keeper):
    channel, answer = keeper
    async with anyio.create_task_group() as asking:
        asking.start_soon(channel.ask, {"op": "end"}, 3600)
        await anyio.sleep(10)
        with anyio.fail_after(SILENCE_S + 1), pytest.raises(KeeperSilent):
            await channel.ask({"op": "ping"})
        answer(1)


async def test_a_manager_that_stalls_does_not_blame_the_keeper(keeper):
    channel, answer = keeper
    async with anyio.create_task_group() as asking:
        asking.start_soon(channel.ask, {"op": "start"})
        await anyio.wait_all_tasks_blocked()
        trio.lowlevel.current_clock().jump(60)
        await anyio.lowlevel.checkpoint()
        answer(1)
    assert not channel.silent
