"""One manager process: the product's own parts, wired to the stand-ins."""

import contextlib
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import anyio

from cotal.errors import CotalError
from cotal.home import Home, Identity
from cotal.models.status import SweepKind
from cotal_manager.bus import Unreachable
from cotal_manager.hosts.directory import Directory, Me
from cotal_manager.hosts.register import Register
from cotal_manager.reconcile.environment import Environment
from cotal_manager.reconcile.fleet import Fleet
from cotal_manager.reconcile.ports import Ports
from cotal_manager.redrive.gate import Gate
from cotal_manager.redrive.policy import Policy
from cotal_manager.seats.channel import KeeperSilent
from cotal_manager.seats.link import Listener
from cotal_manager.service import views
from cotal_manager.service.actions import Actions
from cotal_manager.store.lease import Tenure
from cotal_manager.store.mirror import Mirror
from cotal_manager.store.rows import HostEntry, Lease, Registry, Revocations, Store
from cotal_manager.trust.revoker import Book, Revoker
from smoke.simulation.broker import MemoryBucket, MemoryServers
from smoke.simulation.faults import Wire
from smoke.simulation.keeper import MemoryLink
from smoke.simulation.world import INSTANCE

SWEEP_INTERVAL_S = 60
_LEASE_S = 30
_DRAIN_S = 30
_ENVIRONMENT = Environment(
    Home(Path("/home")), Identity(INSTANCE, "default", "host", 1, "/home"), {}
)


def clock():
    return 1_900_000_000 + anyio.current_time()


def now():
    return datetime.fromtimestamp(clock(), UTC)


class Process:
    def __init__(self, world, world_tasks, epoch):
        self._world = world
        self.gate, self._scope, self.ended = Gate(), anyio.CancelScope(), anyio.Event()
        self.fleet = self.actions = self._work = None

        def wire(silence):
            return Wire(silence, world.random, world_tasks, lambda: world.fault_rate)

        store = Store(MemoryBucket(world.broker, wire(Unreachable)))
        self._link = MemoryLink(
            world.keeper, epoch, wire(KeeperSilent), lambda: world.random.choice((0, 0.1, 8))
        )
        entry = HostEntry(instance=INSTANCE, version="1", revision=1, labels={}, max_agents=100)
        register = Register(store.registry, Mirror(Registry), now)
        directory = Directory(register, store.leases, Me("host", entry), _LEASE_S)
        self._ports = Ports(
            instance=INSTANCE,
            host="host",
            store=store,
            tenure=Tenure(
                store.leases,
                INSTANCE,
                epoch,
                "machine",
                "home",
                _LEASE_S,
                Mirror(Lease),
                directory.declare_loss,
            ),
            directory=directory,
            wire=None,
            seats=self._link,
            issuer=world,
            revoker=Revoker(
                Book(store.revocations, "agents", Mirror(Revocations)),
                MemoryServers(world.broker, wire(Unreachable)),
                clock,
                86400,
                0,
            ),
            environment=_ENVIRONMENT,
            make_durable=world.make_durable,
            remove_logs=lambda alias: None,
            now=now,
            on_retired=lambda seconds: None,
            max_agents=100,
            cleanup_timeout_s=60,
            free_memory_bytes=int,
            memory_floor_bytes=0,
        )

    async def run(self):
        with self._scope:
            async with anyio.create_task_group() as self._work:
                await self._start_up(self._work, self._ports)
        self.ended.set()

    async def _start_up(self, tasks, ports):
        fleet = Fleet(
            ports,
            self.gate,
            tasks,
            Policy(),
            retention_s=45,
            sweep_concurrency=self._world.random.choice((1, 8)),
            on_attempt=lambda outcome: None,
            on_swept=lambda seconds: None,
        )
        tasks.start_soon(self._link.run, Listener(fleet.on_adopted, fleet.engine.trigger, int))
        while not ports.tenure.held:
            with contextlib.suppress(CotalError):
                await ports.store.open()
                await ports.tenure.renew()
        on_regained = partial(fleet.sweeper.start, SweepKind.PERIODIC)
        tasks.start_soon(ports.tenure.keep, ports.store.open, on_regained)
        tasks.start_soon(ports.revoker.run)
        ports.revoker.recheck()
        fleet.sweeper.start(SweepKind.STARTUP)
        tasks.start_soon(fleet.sweeper.repeat, SWEEP_INTERVAL_S)
        self.fleet = fleet
        self.actions = Actions(fleet, lambda seen: views.agent(seen, None, INSTANCE, now()))

    def command(self, method, request, on_success):
        """As the service does it: admitted, and bounded by a time-out."""

        async def serve():
            with (
                contextlib.suppress(CotalError),
                self.gate.admit("command"),
                anyio.move_on_after(60),
            ):
                await getattr(self.actions, method)(request)
                on_success()

        if self.actions is not None and not self.ended.is_set():
            self._work.start_soon(serve)

    async def crash(self):
        self._scope.cancel()
        await self.ended.wait()

    async def stop(self):
        self.gate.close()
        admitted = set(self.gate.in_flight)
        with anyio.move_on_after(0.5):
            await self.gate.drain(_DRAIN_S)
        self._world.require(set(self.gate.in_flight) <= admitted, "nothing is admitted after stop")
        if not await self.gate.drain(_DRAIN_S):
            # Were anything of it still at work, this pause would let it show.
            calls = self._link.calls
            await anyio.sleep(40)
            self._world.require(self._link.calls == calls, "nothing runs after a drained stop")
        await self.crash()
