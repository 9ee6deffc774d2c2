"""The steps that only a fleet of several hosts can take."""

import anyio

from cotal import commands
from cotal.models import messages
from cotal.models.hosts import HostName
from smoke.simulation.broker import EMPTY
from smoke.simulation.leases import LEASE_S
from smoke.simulation.scenario import Scenario


class ManyHosts(Scenario):
    HOSTS = ("h1", "h2", "h3")
    STEPS = 30

    def __init__(self, world):
        super().__init__(world)
        self._snapshots = []

    def _weights(self):
        optional = super()._weights() | {
            self._stop: 2,
            self._other_command: 4,
            self._toggle_cleanup: 1,
            self._race_spawns: 3,
            self._maintain: 3,
            self._partition: 2,
            self._pause: 2,
            self._evict: 3,
            self._evict_halfway: 3,
            self._evict_after_crash: 2,
        }
        # Half of the seeds lose no data, so that nothing in them can be put down to a loss.
        if self._random.random() < 0.5:
            optional |= {self._wipe: 2, self._roll_back: 5, self._lose_data_unheard: 4}
        kept = self._half_of(optional | self._passing_faults())
        return kept | {self._spawn: 4, self._bring_back: 5}

    async def _wait(self):
        await super()._wait()
        self._snapshots.append(self.world.broker.snapshot())

    def _placement(self):
        pinned = {"on": self._random.choice(self.HOSTS)}
        movable = {"reschedule_after_ms": self._random.choice((1000, 40_000))}
        return self._random.choice(({}, {}, pinned, movable, movable))

    def _restart(self, host):
        """Or it stays down."""
        host.resume()
        if self._random.random() < 0.6:
            host.start_manager()
        else:
            self.world.note(f"-- {host.name} stays down")

    async def _change_weather(self, *_):
        self.world.fault_rate = self._random.choice((0, 0, 0, 0.02, 0.02, 0.1, 0.3))

    async def _race_spawns(self, _, alias):
        for host in self._hosts:
            await self._spawn(host, alias)

    async def _maintain(self, host, _):
        command = self._random.choice(
            (commands.CORDON, commands.DRAIN, commands.EVICT, *[commands.UNCORDON] * 3)
        )
        self._ask_about(self._random.choice(self._hosts), command, host)

    def _ask_about(self, subject, command, host):
        self.world.note(f"-- {command.name} {subject.name}")
        self._command(host, command, HostName(name=subject.name))

    async def _partition(self, host, _):
        host.network.cut = True
        if self._random.random() < 0.5:
            host.lose_connection()

    async def _pause(self, host, _):
        host.pause()

    async def _evict(self, host, alias):
        """The alias's owner falls silent, and an operator gives up on it."""
        slot = self.world.slot(alias)
        silent = self.world.hosts[slot.instance] if slot else host
        fault = self._random.choice((self._partition, self._pause, self._kill))
        self.world.note(f"-- {fault.__name__.strip('_')} {silent.name}")
        await fault(silent, alias)
        await anyio.sleep(LEASE_S + self._random.choice((-5, 5, 10)))
        other = self._random.choice([host for host in self._hosts if host is not silent])
        self._ask_about(silent, commands.EVICT, other)
        if self._random.random() < 0.8:
            await self._wait_for_events()
            await anyio.sleep(self._random.choice((0, 0, 5)))
            self._heal(silent)

    async def _evict_halfway(self, host, alias):
        """In the middle of a launch or a retirement."""
        await self._random.choice((self._spawn, self._stop))(host, alias)
        await self._wait_for_events()
        await self._evict(host, alias)

    async def _evict_after_crash(self, host, alias):
        """Its owner dies as a process starts, and its successor gets as far as one write."""
        world, started = self.world, self.world.started[alias]
        self._command(host, commands.RESTART, messages.Selection(names=[alias]))
        await self._wait_until(lambda: world.started[alias] > started)
        if slot := world.slot(alias):
            owner = world.hosts[slot.instance]
            world.note(f"-- crash {owner.name}")
            await owner.manager.crash()
            owner.start_manager()
            await self._wait_until(lambda: world.slot(alias) != slot)
        await self._evict(host, alias)

    async def _wait_until(self, holds):
        with anyio.move_on_after(15):
            while not holds():
                await self.world.next_event.wait()

    async def _kill(self, host, _):
        await host.manager.crash()

    async def _bring_back(self, host, _):
        for each in self._random.choice(([host], self._hosts, self._hosts)):
            self._heal(each)

    def _heal(self, host):
        self.world.note(f"-- {host.name} is back")
        host.bring_back()

    async def _wipe(self, *_):
        self.world.note("-- the store is empty")
        self._lose_data(EMPTY)

    async def _roll_back(self, *_):
        back = self._random.randint(1, min(len(self._snapshots), 12))
        self.world.note(f"-- the store goes back by {back - 1} steps")
        self._lose_data(self._snapshots[-back])

    async def _lose_data_unheard(self, host, alias):
        """While the alias's owner is cut off, and then its name is asked for again."""
        if self._random.random() < 0.4:
            # An eviction that its host has outlived.
            await self._evict(host, alias)
            await self._bring_back(host, alias)
            await anyio.sleep(12)
            self._command(host, commands.RESTART, messages.Selection(names=[alias]))
            await anyio.sleep(12)
        if slot := self.world.slot(alias):
            self.world.note(f"-- partition {slot.instance}")
            await self._partition(self.world.hosts[slot.instance], alias)
        await self._random.choice((self._wipe, self._roll_back))()
        await anyio.sleep(self._random.choice((0, 5, 15)))
        await self._spawn(host, alias)
        if self._random.random() < 0.7:
            await anyio.sleep(self._random.choice((2, 12)))
            await self._bring_back(host, alias)

    def _lose_data(self, snapshot):
        self.world.lose_data(snapshot, servers_too=self._random.random() < 0.3)
