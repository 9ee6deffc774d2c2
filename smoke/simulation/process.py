"""One manager process: the product's own parts, wired to the stand-ins."""

import contextlib
from functools import partial
from pathlib import Path

import anyio

from cotal import commands
from cotal.errors import Code, CotalError
from cotal.home import Home, Identity
from cotal.models.status import SweepKind
from cotal_keeper.outbox import EntryState
from cotal_manager.bus import Unreachable
from cotal_manager.feature import Feature
from cotal_manager.features.agents.commands import AgentCommands
from cotal_manager.features.agents.queries import AgentQueries
from cotal_manager.features.cluster.commands import HostCommands
from cotal_manager.features.cluster.peer_commands import PeerCommands
from cotal_manager.features.history.slot_writer import RecordingSlotWriter
from cotal_manager.hosts.directory import HostDirectory, OwnHost
from cotal_manager.hosts.registry import RegistryTable
from cotal_manager.lifecycle import intents, plans
from cotal_manager.reconcile.launching.environment import Environment
from cotal_manager.reconcile.ports import Ports
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.redrive.gate import Gate
from cotal_manager.redrive.policy import RetryBudget
from cotal_manager.seats.channel import KeeperSilent
from cotal_manager.seats.link import Listener
from cotal_manager.service.changes import Changes
from cotal_manager.store.lease import LeaseHolder
from cotal_manager.store.losses import LossCheck, SyncMarks
from cotal_manager.store.rows import HostEntry, Lease, Registry, Revocations, Store
from cotal_manager.trust.revoker import RevocationRows, Revoker
from smoke.simulation.credentials import Issuer
from smoke.simulation.faults import Wire
from smoke.simulation.keeper import MemoryLink
from smoke.simulation.leases import LEASE_S
from smoke.simulation.peers import MemoryPeers, Reply
from smoke.simulation.servers import MemoryRoster
from smoke.simulation.views import SignedBucket

SWEEP_INTERVAL_S = 60
_COMMAND_S = 60
_DRAIN_S = 30
_HOME = Home(Path("/home"))


class _ObservedRegistry(RegistryTable):
    def __init__(self, leases, *arguments):
        super().__init__(*arguments)
        self._leases = leases

    async def change_host(self, name, **changes):
        if beat := changes.get("evicted_at_beat"):
            self._leases.evicting(name, beat)
        return await super().change_host(name, **changes)


class Process:
    def __init__(self, world, host, epoch):
        self._world, self._host, self._epoch, name = world, host, epoch, host.name
        self.gate, self._scope, self.ended = Gate(), anyio.CancelScope(), anyio.Event()
        self.fleet = self._routes = self._work = None

        def wire(silence, line=host.network):
            return Wire(silence, world.random, world.tasks, lambda: world.fault_rate, line)

        self._bucket = SignedBucket(world, host, wire(Unreachable))
        self._roster = MemoryRoster(world.broker, wire(Unreachable))
        self._issuer = Issuer(world, host)
        store, now, clustered = Store(self._bucket), host.clock.now, len(world.hosts) > 1
        self._link = MemoryLink(
            host.keeper,
            epoch,
            wire(KeeperSilent, host.socket),
            lambda: world.random.choice((0, 0.1, 8)),
        )
        entry = HostEntry(
            instance=name, version="1", revision=1, labels={}, max_agents=100, server=name
        )
        register = _ObservedRegistry(world.leases, store.registry, host.mirrors[Registry], now)
        directory = HostDirectory(register, store.leases, OwnHost(name, entry), LEASE_S)
        marks = SyncMarks(store.marks, name, _HOME.root / "no-mark")  # So each loss is a real one.
        self._outbox = world.outboxes.of(name)
        self._slot_writer = RecordingSlotWriter(
            store.slots, self._outbox, lambda moment: world.losses.count > 0, one_server=False
        )
        self.ports = Ports(
            instance=name,
            host=name,
            store=store,
            features=[Feature(slot_writer=self._slot_writer)],
            lease=LeaseHolder(
                store.leases,
                name,
                epoch,
                name,
                "home",
                LEASE_S,
                host.mirrors[Lease],
                LossCheck(marks, _HOME.root / "no-torn-end", directory.declare_loss),
            ),
            directory=directory,
            transport=MemoryPeers(world.hosts, host, wire(TimeoutError), self._bucket.view),
            seats=self._link,
            issuer=self._issuer,
            revoker=Revoker(
                RevocationRows(
                    store.revocations,
                    "agents",
                    host.mirrors[Revocations],
                    store.unconfirmed if clustered else None,
                ),
                self._roster,
                self._read_clock,
                self._issuer.latest_expiry,
                directory.given_up_servers,
            ),
            environment=Environment(_HOME, Identity(name, "default", name, 1, "/home"), {}),
            make_durable=world.make_durable,
            make_durable_unhurried=world.make_durable,
            remove_logs=lambda alias: None,
            now=now,
            max_agents=100,
            cleanup_timeout_s=60,
            free_memory_bytes=int,
            memory_floor_bytes=0,
            disk_problem=lambda: "its home's disk is full" if host.full_disk else None,
        )
        store.guard.holder = self.ports.lease

    def _read_clock(self):
        """For the revoker, which can also go by the servers that it has last heard."""
        if min(self._host.clock.lead_s, self._roster.least_lead_s) <= 0:
            self._bucket.only_fast_clocks = False
        return self._host.clock.time()

    async def run(self):
        with self._scope:
            while self._host.full_disk:  # It cannot write its epoch, and is started again.
                await anyio.sleep(1)
            async with anyio.create_task_group() as self._work:
                await self._start_up(self._work, self.ports)
        self.ended.set()

    async def _start_up(self, tasks, ports):
        fleet = Reconciler(
            ports,
            self.gate,
            tasks,
            RetryBudget(),
            retention_s=45,
            sweep_concurrency=self._world.random.choice((1, 8)),
        )
        self._report_failures(fleet)
        self._drop_spent_grants(fleet.scheduler)
        tasks.start_soon(self._issuer.keep_renewed, ports.revoker)
        tasks.start_soon(self._link.run, Listener(fleet.on_adopted, fleet.engine.trigger, int))
        while True:
            with contextlib.suppress(CotalError):
                await ports.store.open()
                await ports.lease.renew()
                await ports.directory.enter()
                break
            await anyio.sleep(1)
        tasks.start_soon(ports.lease.keep_renewed, ports.store.open, fleet.on_lease_regained)
        tasks.start_soon(ports.revoker.run)
        tasks.start_soon(self._settle_entries)
        tasks.start_soon(fleet.watch_hosts)
        ports.revoker.recheck()
        fleet.sweeper.start(SweepKind.STARTUP)
        tasks.start_soon(fleet.sweeper.repeat, SWEEP_INTERVAL_S)
        self.fleet, self._routes = fleet, self._route(fleet)
        with contextlib.suppress(CotalError):
            await fleet.peers.announce()

    def _report_failures(self, fleet):
        wake_refiller = fleet.executor.on_failure

        def on_failure():
            wake_refiller()
            self._host.note_troubles(fleet.engine.ledger.snapshot())

        fleet.executor.on_failure = on_failure

    def _drop_spent_grants(self, scheduler):
        """A launch that this host places itself is judged by its own view, not an old steward's."""
        verdict = scheduler.verdict

        async def dropping(snapshot, plan):
            if isinstance(plan, plans.FindHost):
                self._host.granted_on_seeing.pop(snapshot.seen.alias, None)
            return await verdict(snapshot, plan)

        scheduler.verdict = dropping

    async def _settle_entries(self):
        """The part of a drain that reads rows back."""
        while True:
            for entry in self._outbox.unsent():
                if entry.state is EntryState.PREPARED:
                    with contextlib.suppress(CotalError):
                        await self._slot_writer.settle(entry)
            await anyio.sleep(self._world.random.choice((1, 30)))

    def _route(self, fleet):
        fleet.peers.drive = self.ports.transport.noting_views(fleet.peers.drive)
        queries = AgentQueries(_HOME, fleet, self._link, None, _NoConnections(), features=())
        actions, siblings = AgentCommands(fleet, queries.view, ()), PeerCommands(fleet)
        hosts = HostCommands(fleet, actions, queries, status=None, servers=[])
        return {
            commands.SPAWN: actions.spawn,
            commands.STOP: actions.stop,
            commands.START: actions.start,
            commands.RESTART: actions.restart,
            commands.RM: actions.remove,
            commands.APPLY: partial(_change_grace, Changes(fleet)),
            commands.HOLD: actions.hold,
            commands.RELEASE: actions.release,
            commands.RECONCILE: actions.reconcile,
            commands.CORDON: hosts.cordon,
            commands.UNCORDON: partial(hosts.cordon, cordoned=False),
            commands.DRAIN: hosts.drain,
            commands.EVICT: hosts.evict,
            commands.GLANCE: queries.glance,
            commands.OFFER: fleet.scheduler.placer.offer,
            commands.DRIVE: siblings.drive,
            commands.SWEEP: actions.sweep_here,
            commands.RECOUNT: siblings.refresh,
        }

    def command(self, command, request, on_success):
        self.accept(command, request, _COMMAND_S, Reply(), on_success)

    def accept(self, command, request, timeout_s, reply, on_success=lambda: None):
        """As the service does it: admitted, and bounded by a time-out. None if nobody listens."""

        async def serve():
            await self._host.network.wait_until_thawed()
            try:
                with self.gate.admit(command.name) if command.mutates else contextlib.nullcontext():
                    with anyio.move_on_after(timeout_s) as patience:
                        reply.output = await self._routes[command](request)
                        on_success()
                    if patience.cancelled_caught:
                        raise CotalError(Code.TIMEOUT, "it did not finish", "")
            except CotalError as error:
                reply.error = error
            reply.sent.set()

        if self._routes is None or self._scope.cancel_called:
            return None
        self._work.start_soon(serve)
        return self

    def lose_connection(self):
        self.ports.lease.note_broker_lost()
        self.ports.revoker.recheck()

    async def crash(self):
        self._scope.cancel()
        await self.ended.wait()

    async def stop(self):
        if self.ended.is_set():
            return
        self.gate.close()
        admitted = set(self.gate.in_flight)
        with anyio.move_on_after(0.5):
            await self.gate.drain(_DRAIN_S)
        self._world.require(set(self.gate.in_flight) <= admitted, "nothing is admitted after stop")
        if not await self.gate.drain(_DRAIN_S):
            # Were anything of it still at work, this pause would let it show.
            calls = self._link.calls
            await anyio.sleep(40 if len(self._world.hosts) == 1 else 0)
            self._world.require(self._link.calls == calls, "nothing runs after a drained stop")
        await self.crash()
        with anyio.move_on_after(1), contextlib.suppress(CotalError):
            await self.ports.lease.release()


class _NoConnections:
    async def about(self, seats):
        return None


async def _change_grace(changes, request):
    """Do as an `apply` that changes only `grace`: write a new launch for the same run."""
    alias, grace_ms = request

    def intent(seen):
        spec = intents.existing(seen)[1]
        launch = spec.launch.model_copy(update={"grace_ms": grace_ms})
        return spec.model_copy(update={"launch": launch})

    await changes.write(await changes.read(alias), intent)
