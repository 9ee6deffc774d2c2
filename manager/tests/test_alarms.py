"""Alarms ring on time, in any order of setting, and leave no task behind."""

import anyio
import pytest

from cotal_manager.alarms import Alarms

pytestmark = pytest.mark.anyio


async def test_each_alarm_rings_at_its_time_unless_its_block_has_ended():
    began, rung = anyio.current_time(), {}

    async def block(name, set_at, due_at, ends_at):
        await anyio.sleep_until(began + set_at)
        with alarms.at(began + due_at, lambda: rung.update({name: anyio.current_time() - began})):
            await anyio.sleep_until(began + ends_at)

    async with anyio.create_task_group() as tasks:
        alarms = Alarms(tasks)
        tasks.start_soon(block, "late", 0, 8, 9)
        tasks.start_soon(block, "set later, due sooner", 1, 2, 9)
        tasks.start_soon(block, "ended", 0, 4, 3)
        tasks.start_soon(block, "after a lull", 10, 11, 12)
        tasks.start_soon(block, "far off", 13, 1000, 14)
    assert rung == pytest.approx({"late": 8, "set later, due sooner": 2, "after a lull": 11})
    assert anyio.current_time() - began == pytest.approx(14)
