"""Named tasks, the primitives that wake them, and the retry policies, in virtual time."""

import ast
from pathlib import Path

import anyio
import pytest
from structlog.testing import capture_logs

import cotal_manager
from cotal_manager import retries
from cotal_manager.concurrency import Broadcast, Wakeup, move_on_early, start_task

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("cancelled", [False, True])
async def test_moving_on_early_survives_a_stall_but_not_a_cancellation(cancelled):
    went_on = False
    with anyio.move_on_after(60) as request:
        if cancelled:
            request.cancel()
        with move_on_early(0):  # Both deadlines come at once, as they do after a stall.
            await anyio.sleep_forever()
        went_on = True
    assert went_on is not cancelled


async def test_a_task_that_dies_is_reported_by_its_name_and_ends_its_group():
    async def divide(divisor):
        return 1 / divisor

    with capture_logs() as logged, pytest.raises(ExceptionGroup) as group:
        async with anyio.create_task_group() as tasks:
            start_task(tasks, "wait", anyio.sleep_forever)
            start_task(tasks, "divide", divide, 0)
    assert [(line["event"], line["task"]) for line in logged] == [("a task died", "divide")]
    assert [error.__notes__ for error in group.value.exceptions] == [["in the task `divide`"]]


def test_no_task_is_started_without_a_name():
    starts = [
        (f"{path}:{node.lineno}", {keyword.arg for keyword in node.keywords})
        for path in Path(cotal_manager.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "start_soon"
    ]
    assert starts
    assert [where for where, keywords in starts if "name" not in keywords] == []


async def test_requests_for_a_wakeup_are_kept_until_one_wait_takes_them_all():
    wakeup, began = Wakeup(), anyio.current_time()
    wakeup.set()
    wakeup.set()
    await wakeup.wait(5)
    assert anyio.current_time() == began
    await wakeup.wait(5)
    assert anyio.current_time() == began + 5


async def test_a_broadcast_reaches_whoever_took_its_event_before_it():
    broadcast = Broadcast()
    early = broadcast.next
    broadcast.notify()
    assert (early.is_set(), broadcast.next.is_set()) == (True, False)


@pytest.mark.parametrize(
    ("results", "returned", "waited_s"),
    [([None, False, "found"], "found", 2), ([0], 0, 0), ([None, None, False, True], False, 2)],
)
async def test_polling_ends_at_a_result_or_at_its_limit(results, returned, waited_s):
    began, results = anyio.current_time(), iter(results)

    async def look():
        return next(results)

    found = await retries.every(1).at_most(3).until(lambda: look())
    assert (repr(found), anyio.current_time() - began) == (repr(returned), waited_s)


@pytest.mark.parametrize(("error", "calls"), [(KeyError, 3), (ValueError, 1)])
async def test_only_the_named_error_is_retried_and_the_last_one_is_raised(error, calls):
    raised = []

    async def attempt():
        raised.append(error())
        raise raised[-1]

    with pytest.raises(error) as caught:
        await retries.RECONNECT.at_most(3).retry(attempt, on=KeyError)
    assert (len(raised), caught.value) == (calls, raised[-1])
