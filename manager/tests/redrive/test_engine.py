"""The engine's timing and budget, in virtual time."""

import contextlib
from datetime import UTC, datetime, timedelta

import anyio
import pytest

from cotal.errors import Code, CotalError
from cotal.models.status import Disposition
from cotal_manager.redrive.engine import Engine
from cotal_manager.redrive.findings import Act, Finding, FlightOutcome, Later, Refuse, Rest
from cotal_manager.redrive.gate import Fenced, Gate
from cotal_manager.redrive.policy import RetryBudget

pytestmark = pytest.mark.anyio

EPOCH = datetime(2030, 1, 1, tzinfo=UTC)
A_DAY = 86400


class Row:
    """One key's durable state, and the work on it."""

    def __init__(self):
        self.began = anyio.current_time()
        self.incarnation, self.pending, self.verdict = "first", True, None
        self.failures = self.read_failures = self.read_s = self.act_s = 0
        self.state, self.lost_writes = None, 0
        self.reads, self.acts, self.dispositions = [], [], []
        self.can_work = anyio.Event()
        self.can_work.set()

    def elapsed(self):
        return anyio.current_time() - self.began

    async def ready(self):
        await self.can_work.wait()

    async def examine(self, key):
        self.reads.append(self.elapsed())
        verdict = self.verdict or (Act(self.act) if self.pending else Rest())
        finding = Finding(self.incarnation, verdict, self.incarnation, state=self.state)
        await anyio.sleep(self.read_s)
        if self.read_failures:
            self.read_failures -= 1
            raise CotalError(Code.UNREACHABLE, "no read", "")
        return finding

    async def act(self):
        self.acts.append(self.elapsed())
        await anyio.sleep(self.act_s)
        if self.failures:
            self.failures -= 1
            raise CotalError(Code.FAILED, "no luck", "")
        self.lost_writes -= 1
        self.pending = self.lost_writes >= 0

    def refuse_other_incarnation(self, key):
        return Refuse("crossed", "look")

    def on_trouble(self, trouble):
        self.dispositions.append(trouble.disposition)


@contextlib.asynccontextmanager
async def running(policy=None, **state):
    row, gate = Row(), Gate()
    vars(row).update(state)
    async with anyio.create_task_group() as tasks:
        engine = Engine(
            row,
            policy or RetryBudget(),
            gate,
            tasks,
            lambda: EPOCH + timedelta(seconds=row.elapsed()),
        )
        yield row, engine, gate
        gate.close()


async def test_a_permanent_failure_is_tried_at_0_1_6_and_36_seconds_and_never_again():
    async with running(failures=99) as (row, engine, _):
        assert await engine.settle("k") is FlightOutcome.EXHAUSTED
        await anyio.sleep(A_DAY)
        assert row.acts == row.reads == [0, 1, 6, 36]
        assert (engine.ledger.get("k").attempts, engine.ledger.get("k").next_retry_at) == (4, None)
        assert row.dispositions == ["retry-scheduled", "retrying"] * 3 + ["retry-exhausted"]


async def test_each_delay_runs_from_the_failure_and_is_announced():
    async with running(failures=2, act_s=10) as (row, engine, _):
        assert await engine.drive("k") is FlightOutcome.RETRY_SCHEDULED
        assert engine.ledger.get("k").next_retry_at == EPOCH + timedelta(seconds=11)
        assert await engine.settle("k") is FlightOutcome.SETTLED
        assert row.acts == [0, 11, 26]
        trouble = engine.ledger.get("k")
        assert (trouble.disposition, trouble.attempts) == (Disposition.RECOVERED, 3)
        assert trouble.recovered_at == EPOCH + timedelta(seconds=36)


@pytest.mark.parametrize(
    ("lost_writes", "outcome", "acts"),
    [(99, FlightOutcome.EXHAUSTED, [0, 1, 6, 36]), (2, FlightOutcome.SETTLED, [0, 1, 6])],
)
async def test_an_action_that_the_next_read_does_not_show_has_failed(lost_writes, outcome, acts):
    async with running(state="as before", lost_writes=lost_writes) as (row, engine, _):
        assert await engine.settle("k") is outcome
        await engine.settle("k")
        assert row.acts == acts
        assert engine.ledger.get("k").reason == "no-progress"


async def test_a_failed_read_spends_an_attempt():
    async with running(read_failures=3, failures=99) as (row, engine, _):
        assert await engine.settle("k") is FlightOutcome.EXHAUSTED
        assert row.acts == [36]


async def test_waiting_to_be_ready_spends_no_attempt():
    async with running(can_work=anyio.Event()) as (row, engine, _):
        engine.trigger("k")
        await anyio.sleep(A_DAY)
        row.can_work.set()
        assert await engine.settle("k") is FlightOutcome.SETTLED
        assert (row.acts, row.dispositions) == ([A_DAY], [])


async def test_concurrent_triggers_join_one_flight():
    async with running(failures=1, act_s=10) as (row, engine, _):
        for _ in range(5):
            engine.trigger("k")
            engine.trigger("k")
            await anyio.sleep(2.125)  # The last falls into the retry's delay.
        engine.trigger("k")
        await anyio.sleep(A_DAY)
        assert row.acts == [0, 11]


async def test_a_trigger_after_the_read_began_earns_one_more_pass():
    async with running(pending=False, read_s=2) as (row, engine, _):
        engine.trigger("k")
        await anyio.sleep(1)
        row.pending = True
        engine.trigger("k")
        engine.trigger("k")
        await anyio.sleep(A_DAY)
        assert (row.acts, row.reads) == ([4], [0, 2, 4])


async def test_a_retry_reads_afresh_and_does_nothing_if_the_work_is_done():
    async with running(failures=1) as (row, engine, _):
        await engine.drive("k")
        row.pending = False
        assert await engine.settle("k") is FlightOutcome.SETTLED
        assert (row.acts, row.dispositions[-1]) == ([0], "recovered")


async def test_a_trigger_does_not_refill_a_spent_budget_but_clears_it_once_resolved():
    async with running(failures=99) as (row, engine, _):
        await engine.settle("k")
        assert await engine.settle("k") is FlightOutcome.EXHAUSTED
        row.read_failures = 1
        assert await engine.settle("k") is FlightOutcome.EXHAUSTED
        assert len(row.acts) == 4
        row.pending = False
        assert (await engine.settle("k"), engine.ledger.snapshot()) == (FlightOutcome.SETTLED, [])


@pytest.mark.parametrize(
    ("rearm_at", "acts"),
    [
        (100, [0, 3, 10, 42, 100, 103, 110, 142]),
        (20, [0, 3, 10, 20, 23, 30, 62]),
        (11, [0, 3, 10, 13, 20, 52]),
    ],
    ids=["exhausted", "waiting", "during an attempt"],
)
async def test_rearming_gives_four_attempts_from_now(rearm_at, acts):
    async with running(failures=99, act_s=2) as (row, engine, _):
        engine.trigger("k")
        await anyio.sleep(rearm_at)
        engine.rearm("k")
        engine.rearm("k")
        await anyio.sleep(A_DAY)
        assert row.acts == acts


async def test_rearm_after_gives_an_exhausted_key_a_fresh_budget():
    async with running(RetryBudget(rearm_after_s=100), failures=5) as (row, engine, _):
        await engine.settle("k")
        assert engine.ledger.get("k").next_retry_at == EPOCH + timedelta(seconds=136)
        await anyio.sleep(A_DAY)
        assert row.acts == [0, 1, 6, 36, 136, 137]


@pytest.mark.parametrize("found", [None, "second"])
async def test_a_retry_never_crosses_incarnations(found):
    async with running(RetryBudget(rearm_after_s=100), failures=1) as (row, engine, _):
        await engine.drive("k")
        row.incarnation = found
        assert await engine.settle("k") is FlightOutcome.REFUSED
        await anyio.sleep(A_DAY)
        assert await engine.settle("k") is FlightOutcome.REFUSED
        assert (row.acts, engine.ledger.get("k").about) == ([0], "first")
        row.pending = False
        assert (await engine.settle("k"), engine.ledger.snapshot()) == (FlightOutcome.SETTLED, [])


async def test_a_refusal_is_not_retried_on_a_timer_and_clears_when_lifted():
    async with running(verdict=Refuse("held", "release", Disposition.REFUSED_FOREIGN)) as (
        row,
        engine,
        _,
    ):
        assert await engine.settle("k") is FlightOutcome.REFUSED
        await anyio.sleep(A_DAY)
        assert (row.reads, row.dispositions) == ([0], ["refused-foreign"])
        row.verdict = None
        assert (await engine.settle("k"), engine.ledger.snapshot()) == (FlightOutcome.SETTLED, [])


async def test_a_trigger_cuts_a_deferral_short():
    async with running(verdict=Later(60)) as (row, engine, _):
        assert await engine.drive("k") is FlightOutcome.DEFERRED
        await anyio.sleep(70)
        row.verdict = None
        await engine.drive("k")
        assert (row.reads[:2], row.acts) == ([0, 60], [70])


async def test_the_drain_waits_for_an_admitted_attempt_and_admits_no_other():
    async with running(act_s=10, failures=1) as (row, engine, gate):
        engine.trigger("k")
        await anyio.sleep(1)
        assert (await gate.drain(60), row.elapsed()) == ([], 10)
        assert await engine.drive("other") is FlightOutcome.FENCED
        await anyio.sleep(A_DAY)
        assert row.reads == [0]
        with pytest.raises(Fenced), gate.admit("late"):
            pass


async def test_the_drain_names_what_outlasts_its_deadline():
    async with running(act_s=100) as (row, engine, gate):
        engine.trigger("k")
        await anyio.sleep(1)
        assert (await gate.drain(5), row.elapsed()) == (["k"], 6)
