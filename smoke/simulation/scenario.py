"""A storm of commands and faults, and its steps on a single host."""

from functools import partial

import anyio

from cotal import commands
from cotal.models import messages
from cotal.models.agents import Phase
from cotal.models.launch import Launch, Restart
from cotal_keeper.outbox import EntryState
from cotal_keeper.protocol import EndReason
from cotal_manager.features.history.entries import transition
from cotal_manager.lifecycle.rows import Slot
from smoke.simulation.keeper import MISSING_PROGRAM

ALIASES = ("a", "b", "c")


class Scenario:
    """Each step is given a host and an alias, and uses what it needs."""

    def __init__(self, world):
        self.world, self._random = world, world.random
        self._hosts = list(world.hosts.values())

    def _weights(self):
        return {
            self._spawn: 6,
            self._stop: 4,
            self._other_command: 7,
            self._update: 4,
            self._agent_exits: 3,
            self._toggle_cleanup: 3,
            self._change_weather: 3,
            self._crash: 4,
            self._stop_manager: 1,
            self._lose_keeper: 2,
        }

    def _passing_faults(self):
        return {self._silence_servers: 3, self._fill_disk: 3, self._step_clock: 3, self._halt: 2}

    def _half_of(self, weights):
        """Each seed leaves out half of these steps, so that the rest meet each other more often."""
        return {step: weight for step, weight in weights.items() if self._random.random() < 0.5}

    async def storm(self):
        weights, choose = self._weights(), self._random.choice
        for alias in ALIASES:
            await self._spawn(choose(self._hosts), alias)
        for step in self._random.choices(list(weights), list(weights.values()), k=self.STEPS):
            await self._wait()
            host, alias = choose(self._hosts), choose(ALIASES)
            self.world.note(f"-- {step.__name__.strip('_')} {host.name} {alias}")
            await step(host, alias)
            self._check_status()

    async def _wait(self):
        if self._random.random() < 0.5:
            await anyio.sleep(self._random.choice((0, 0.005, 0.1, 0.6, 2, 12, 45)))
        else:
            await self._wait_for_events()

    async def _wait_for_events(self):
        """Until right after a durable step, where a crash or a rival command does the most harm."""
        with anyio.move_on_after(3):
            for _ in range(self._random.randint(1, 4)):
                await self.world.next_event.wait()

    def _command(self, host, command, request, on_success=lambda: None):
        self.world.note(f"-- command {command.name} to {host.name}")
        host.manager.command(command, request, on_success)

    def _placement(self):
        return {}

    async def _spawn(self, host, alias):
        choose = self._random.choice
        launch = Launch(
            command=[choose(("x", "x", "x", "x", "y", MISSING_PROGRAM))],
            cwd="/",
            restart=choose(list(Restart)),
            cleanup=choose((None, "clean", "clean")),
            grace_ms=choose((0, 10_000)),
            **self._placement(),
        )

        def succeeded():
            started = launch.command[0] != MISSING_PROGRAM or self.world.started[alias]
            self.world.require(started, "a spawn that succeeds has started a process")

        request = messages.SpawnInput(name=alias, launch=launch)
        self._command(host, commands.SPAWN, request, succeeded)

    async def _stop(self, host, alias):
        succeeded = self.world.expect_retirement(alias)
        if self._random.random() < 0.7:
            self._command(host, commands.STOP, messages.Selection(names=[alias]), succeeded)
        else:
            self._command(host, commands.RM, messages.RemoveInput(names=[alias]), succeeded)

    async def _other_command(self, host, alias):
        command, request = self._random.choice(
            [
                (commands.START, messages.Selection(names=[alias])),
                (commands.RESTART, messages.Selection(names=[alias])),
                (commands.RESTART, messages.Selection(names=list(ALIASES))),
                (commands.STOP, messages.Selection(all=True)),
                (commands.HOLD, messages.HoldInput(name=alias)),
                (commands.RELEASE, messages.Name(name=alias)),
                (commands.RECONCILE, messages.ReconcileInput()),
                (commands.RECONCILE, messages.ReconcileInput(name=alias)),
            ]
        )
        if command is commands.RECONCILE and request.name:
            self.world.refills[alias] += 1
        self._command(host, command, request)

    async def _update(self, host, alias):
        self._command(host, commands.APPLY, (alias, self._random.choice((0, 10_000))))

    async def _agent_exits(self, _, alias):
        for name in self.world.seats(alias):
            self.world.hosts[name].keeper.exit(alias, self._random.choice((0, 1)))

    async def _toggle_cleanup(self, _, alias):
        self.world.broken_cleanups ^= {alias}

    async def _change_weather(self, *_):
        self.world.fault_rate = self._random.choice((0, 0, 0.02, 0.1, 0.3, 1))

    async def _crash(self, host, _):
        await host.manager.crash()
        if self._random.random() < 0.3:
            await self._lose_keeper(host, None)
        self._restart(host)

    async def _stop_manager(self, host, _):
        await host.manager.stop()
        self._restart(host)

    def _restart(self, host):
        host.start_manager()

    async def _lose_keeper(self, host, _):
        host.keeper.replace(self._random.choice((EndReason.LOST, EndReason.LOST, EndReason.HALTED)))

    async def _halt(self, host, _):
        host.keeper.halt(partial(anyio.sleep, self._random.choice((0, 3, 25))))

    def _begin(self, outage, what, longest_s):
        duration_s = self._random.choice((0.5, 3, 25, 60, longest_s))
        self.world.note(f"-- {what} for {duration_s} s")
        outage.begin(duration_s)

    async def _silence_servers(self, *_):
        servers = self.world.broker.servers
        count = min(self._random.choice((1, 1, 1, 2, 3)), len(servers))
        for name in self._random.sample(list(servers), count):
            self._begin(servers[name].silence, f"server {name} is silent", 400)

    async def _fill_disk(self, host, _):
        disks = [(host.name, host.full_disk), ("the broker", self.world.broker.full_disk)]
        for owner, disk in self._random.choice((disks[:1], disks[:1], disks[1:], disks)):
            self._begin(disk, f"the disk of {owner} is full", 100)

    async def _step_clock(self, host, _):
        """The host's clock or its server's, or both, or all that there are."""
        own = [host.clock, self.world.broker.servers[host.name].clock]
        every = [each.clock for each in (*self._hosts, *self.world.broker.servers.values())]
        lead_s = self._random.choice((3600, 3600, 0, 0, -3600))
        clocks = {"its": own[:1], "its server's": own[1:], "both": own, "all": every}
        which = self._random.choice(["its", *clocks])
        self.world.note(f"-- clock of {host.name} ({which}): {lead_s:+} s")
        for clock in clocks[which]:
            clock.lead_s = lead_s

    def _check_status(self):
        world = self.world
        for fleet in filter(None, (host.manager.fleet for host in self._hosts)):
            for failure in fleet.reconciliation().failures:
                world.require(failure.attempts <= failure.max_attempts, "attempts stay in budget")
                world.require(
                    failure.remedy or not failure.disposition.needs_operator, "stuck has a remedy"
                )
                if failure.disposition == "recovered" and failure.phase is Phase.RETIRED:
                    world.require(failure.lifecycle_uid in world.retired, "recovered is true")


class OneHost(Scenario):
    HOSTS = ("me",)
    STEPS = 40

    def _weights(self):
        return super()._weights() | self._half_of(self._passing_faults())

    def __init__(self, world):
        super().__init__(world)
        stranger = Slot(
            write_id="0",
            alias="theirs",
            lifecycle_uid="f" * 32,
            actor="U" + "A" * 55,
            instance="sibling",
            host="elsewhere",
            phase=Phase.PROVISIONING,
            launch=Launch(command=["x"], cwd="/"),
            run=1,
            created_at=self._hosts[0].clock.now(),
        )
        entry = world.outboxes.append(
            "sibling", transition(None, stranger, 0, None), EntryState.PREPARED
        )
        revision = world.broker.put("slot.theirs", stranger.encode(), 0)
        world.outboxes.settle(entry, EntryState.COMMITTED, revision)
