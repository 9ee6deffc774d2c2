"""One seed: a storm of commands and faults, then a calm in which the fleet must converge."""

import random as randomness
from dataclasses import dataclass

import anyio
import structlog
import trio
from trio.testing import MockClock

from cotal.models import messages
from cotal.models.agents import Phase
from cotal.models.launch import Launch, Restart
from cotal_keeper.protocol import Activity, Fate
from cotal_manager.lifecycle.rows import Cause, Desired, Slot
from smoke.simulation.keeper import MISSING_PROGRAM
from smoke.simulation.process import SWEEP_INTERVAL_S, Process, now
from smoke.simulation.world import World

ALIASES = ("a", "b", "c")
STEPS = 40


@dataclass
class Result:
    violations: list[str]
    trace: list[str]


def simulate(seed):
    """The same seed gives the same trace."""
    # trio shuffles the tasks that are ready. These switches make it do so repeatably.
    scheduler = trio._core._run
    scheduler._ALLOW_DETERMINISTIC_SCHEDULING = True
    scheduler._r.seed(seed)
    with structlog.testing.capture_logs() as logged:
        world = trio.run(_live, randomness.Random(seed), clock=MockClock(autojump_threshold=0))
    errors = [
        f"{line['event']}: {line.get('exc_info')!r}"
        for line in logged
        if line["log_level"] == "error"
    ]
    return Result(world.violations + errors, world.trace)


async def _live(random):
    async with anyio.create_task_group() as tasks:
        scenario = _Scenario(World(random, tasks), tasks)
        await scenario.storm()
        await scenario.calm()
        tasks.cancel_scope.cancel()
    return scenario.world


class _Scenario:
    def __init__(self, world, tasks):
        self.world, self._random, self._tasks = world, world.random, tasks
        self._epoch = 0
        sibling = Slot(
            alias="theirs",
            lifecycle_uid="f" * 32,
            actor="U" + "A" * 55,
            instance="sibling",
            host="elsewhere",
            phase=Phase.PROVISIONING,
            launch=Launch(command=["x"], cwd="/"),
            run=1,
            created_at=now(),
        )
        world.broker.put("slot.theirs", sibling.encode(), 0)
        self._start_manager()

    def _start_manager(self):
        self._epoch += 1
        self.world.cleanup_runs.clear()
        self._manager = Process(self.world, self._tasks, self._epoch)
        self._tasks.start_soon(self._manager.run)

    async def storm(self):
        weights = {
            self._spawn: 6,
            self._stop: 4,
            self._other_command: 7,
            self._agent_exits: 3,
            self._toggle_cleanup: 3,
            self._change_weather: 3,
            self._crash: 4,
            self._stop_manager: 1,
            self._lose_keeper: 2,
        }
        await anyio.sleep(1)
        for alias in ALIASES:
            await self._spawn(alias)
        for step in self._random.choices(list(weights), list(weights.values()), k=STEPS):
            await self._pause()
            alias = self._random.choice(ALIASES)
            self.world.note(f"-- {step.__name__.strip('_')} {alias}")
            await step(alias)
            self._check_status()

    async def _pause(self):
        if self._random.random() < 0.5:
            await anyio.sleep(self._random.choice((0, 0.005, 0.1, 0.6, 2, 12, 45)))
            return
        # Right after a durable step, where a crash or a rival command does the most harm.
        with anyio.move_on_after(3):
            for _ in range(self._random.randint(1, 4)):
                await self.world.next_event.wait()

    def _command(self, method, request, on_success=lambda: None):
        self.world.note(f"-- command {method}")
        self._manager.command(method, request, on_success)

    async def _spawn(self, alias):
        choose = self._random.choice
        launch = Launch(
            command=[choose(("x", "x", "x", "x", "y", MISSING_PROGRAM))],
            cwd="/",
            restart=choose(list(Restart)),
            cleanup=choose((None, "clean", "clean")),
            grace_ms=choose((0, 10_000)),
        )

        def succeeded():
            started = launch.command[0] != MISSING_PROGRAM or self.world.started[alias]
            self.world.require(started, "a spawn that succeeds has started a process")

        self._command("spawn", messages.SpawnInput(name=alias, launch=launch), succeeded)

    async def _stop(self, alias):
        before = self.world.slot(alias)

        def succeeded():
            gone = before is None or before.lifecycle_uid in self.world.retired
            self.world.require(gone, "a stop that succeeds has retired the lifecycle")

        if self._random.random() < 0.7:
            self._command("stop", messages.Selection(names=[alias]), succeeded)
        else:
            self._command("remove", messages.Names(names=[alias]), succeeded)

    async def _other_command(self, alias):
        method, request = self._random.choice(
            [
                ("start", messages.Selection(names=[alias])),
                ("restart", messages.Selection(names=[alias])),
                ("restart", messages.Selection(names=list(ALIASES))),
                ("stop", messages.Selection(all=True)),
                ("hold", messages.HoldInput(name=alias)),
                ("release", messages.Name(name=alias)),
                ("reconcile", messages.ReconcileInput()),
                ("reconcile", messages.ReconcileInput(name=alias)),
            ]
        )
        if method == "reconcile" and request.name:
            self.world.refills[alias] += 1
        self._command(method, request)

    async def _agent_exits(self, alias):
        self.world.keeper.exit(alias, self._random.choice((0, 1)))

    async def _toggle_cleanup(self, alias):
        self.world.broken_cleanups ^= {alias}

    async def _change_weather(self, _):
        self.world.fault_rate = self._random.choice((0, 0, 0.02, 0.1, 0.3, 1))

    async def _crash(self, _):
        await self._manager.crash()
        if self._random.random() < 0.3:
            await self._lose_keeper(None)
        self._start_manager()

    async def _stop_manager(self, _):
        await self._manager.stop()
        self._start_manager()

    async def _lose_keeper(self, _):
        self.world.keeper.replace(self._random.choice((Fate.LOST, Fate.LOST, Fate.HALTED)))

    def _failures(self):
        return self._manager.fleet.reconciliation().failures if self._manager.fleet else []

    def _check_status(self):
        for failure in self._failures():
            self.world.require(failure.attempts <= failure.max_attempts, "attempts stay in budget")
            self.world.require(
                failure.remedy or not failure.disposition.needs_operator, "stuck has a remedy"
            )
            if failure.disposition == "recovered" and failure.phase is Phase.RETIRED:
                self.world.require(failure.lifecycle_uid in self.world.retired, "recovered is true")

    async def calm(self):
        """No more faults. The operator does only what status tells them to."""
        world = self.world
        world.note("-- calm")
        world.fault_rate = 0
        world.broken_cleanups.clear()
        for _ in range(3):
            await anyio.sleep(2 * SWEEP_INTERVAL_S + 30)
            stuck = [failure for failure in self._failures() if failure.disposition.needs_operator]
            if not stuck:
                break
            for failure in stuck:
                if "cotal release" in failure.remedy:
                    self._command("release", messages.Name(name=failure.alias))
                else:
                    world.refills[failure.alias] += 1
                    self._command("reconcile", messages.ReconcileInput(name=failure.alias))
        state = self._manager.fleet.reconciliation().state
        world.require(
            state in ("idle", "running", "recovered"), f"reconciliation rests, not {state}"
        )
        live = {slot.lifecycle_uid for alias in ALIASES if (slot := self._check_converged(alias))}
        world.require(world.creds_files == live, "no credential file is leaked")
        dead = {actor for uid, actor in world.issued.items() if uid not in live}
        world.require(dead <= world.broker.refused, "every old credential is refused")
        world.require(not dead & world.broker.connected, "no old credential is connected")
        world.require(
            not {world.issued[uid] for uid in live} & world.broker.refused, "no live one is"
        )

    def _check_converged(self, alias):
        """The slot, if it is active."""
        world = self.world
        slot, spec, seat = world.slot(alias), world.spec(alias), world.keeper.seats.get(alias)
        wanted = spec is not None and spec.desired is Desired.RUNNING
        if slot is not None and slot.phase is Phase.ACTIVE:
            world.require(wanted and spec.run == slot.run, f"{alias} runs what is wanted")
            alive = seat is not None and (seat.uid, seat.activity) == (
                slot.lifecycle_uid,
                Activity.RUNNING,
            )
            world.require(alive, f"{alias} is active and alive")
            return slot
        world.require(slot is None or slot.phase is Phase.RETIRED, f"{alias} is not halfway")
        world.require(seat is None, f"{alias} has leaked no seat")
        if wanted:
            over = (
                slot is not None
                and slot.run == spec.run
                and (
                    slot.cause in (Cause.FINISHED, Cause.CANNOT_START)
                    or (slot.cause is Cause.LOST and slot.launch.restart is Restart.NEVER)
                )
            )
            world.require(over, f"{alias} is wanted, and has a reason not to run")
        return None
