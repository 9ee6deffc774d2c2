"""The order of a start: whenever the keeper is adopted, some sweep sees its seats."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace as Stub
from unittest.mock import Mock

import anyio
import pytest

from cotal.models.status import SweepKind
from cotal_manager.lifecycle.planner import Planner
from cotal_manager.lifecycle.plans import Prune
from cotal_manager.reconcile.sweep import Sweeper
from cotal_manager.redrive.attempt import Paused
from cotal_manager.redrive.engine import Engine
from cotal_manager.redrive.findings import FlightOutcome
from cotal_manager.redrive.gate import Gate
from cotal_manager.redrive.policy import RetryBudget

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("adopted_at", [0.5, 1.5, 2.5], ids=["listing", "other-rows", "after"])
async def test_one_sweep_sees_the_seats_whenever_the_keeper_is_adopted(adopted_at):
    seats, gate, saw_seats = Stub(adopted=False, known={}, sockets={}), Gate(), []

    def now():
        return datetime.now(UTC)

    def observe(known, unknown, due):
        saw_seats.append(unknown is None)
        return []

    async def listing():
        await anyio.sleep(1)
        return Stub(removed={}, observe=observe)

    ports = Stub(seats=seats, now=now, store=Stub(listing=listing), directory=Stub(hosts=None))
    ports.revoker = Stub(listed={})
    planner, readiness = Planner("me", timedelta()), Stub(note_listing=lambda seen, tick: None)
    async with anyio.create_task_group() as tasks:
        engine = Engine(Mock(), RetryBudget(), gate, tasks, now, print)
        sweeper = Sweeper(ports, planner, engine, readiness, gate, tasks, int, 1)
        ports.features, ports.metrics = [Stub(sweep=lambda listing: anyio.sleep(1))], Mock()
        sweeper.start(SweepKind.STARTUP)
        await anyio.sleep(adopted_at)
        seats.adopted = True
        sweeper.on_adopted()
    assert saw_seats.count(True) == 1


async def test_a_slow_feature_delays_no_agent():
    gate, began, driven_at = Gate(), anyio.current_time(), []

    async def listing():
        return Stub(removed={}, observe=lambda *_: [Stub(alias="a")])

    def watch(alias, tell, to_the_end):
        driven_at.append(anyio.current_time() - began)
        tell(Paused(FlightOutcome.SETTLED))

    ports = Stub(
        seats=Stub(adopted=True, known={}, sockets={}),
        now=lambda: datetime.now(UTC),
        store=Stub(listing=listing),
        directory=Stub(hosts=None),
        revoker=Stub(listed={}),
    )
    planner = Stub(retention=timedelta(), plan=lambda *_: Prune())
    engine = Stub(policy=RetryBudget(), ledger=Mock(snapshot=list), watch=watch)
    async with anyio.create_task_group() as tasks:
        sweeper = Sweeper(ports, planner, engine, Mock(), gate, tasks, int, 1)
        ports.features, ports.metrics = [Stub(sweep=lambda listing: anyio.sleep(60))], Mock()
        sweeper.start(SweepKind.STARTUP)
        await anyio.sleep(1)
        assert (driven_at, sweeper.running) == ([0], 0)
