"""The order in which the manager starts and stops. `wiring.py` connects what is started here."""

import contextlib
import signal
import socket
from collections.abc import Callable
from functools import cache, partial

import anyio
from anyio.abc import TaskGroup

from cotal.detach import trim
from cotal.errors import Code, CotalError, Reason
from cotal.home import Component, Home
from cotal.models.status import SweepKind
from cotal.notify import Notifier
from cotal.successor import Successor
from cotal.text import format_duration
from cotal_keeper.holder import holder_of
from cotal_manager import retries
from cotal_manager.app import memory, wiring
from cotal_manager.app.features import MIGRATIONS
from cotal_manager.app.first_parts import STOP_SIGNALS, FirstParts
from cotal_manager.app.parts import Parts
from cotal_manager.app.upgrade_listener import UpgradeListener
from cotal_manager.bus import Unreachable
from cotal_manager.concurrency import start_task
from cotal_manager.log import log
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.redrive.gate import Gate
from cotal_manager.service.operator_endpoints import OperatorEndpoints
from cotal_manager.settings import Settings
from cotal_manager.setup.take_home import TakenHome
from cotal_manager.store import repair
from cotal_manager.store.bucket import Conflict
from cotal_manager.store.lease import StoreDamaged
from cotal_manager.store.migrations import migrate
from cotal_manager.store.stream import ApiError

_START_UP_PAUSE_S = 0.1
_RELEASE_S = 1.0
_EXIT_S = 5.0
_WRITE_FAILED = 10077
"""The error that nats-server 2.10 answers for as long as its disk is full."""


class Daemon:
    def __init__(
        self,
        home: Home,
        settings: Settings,
        taken: TakenHome,
        first: FirstParts,
        http: socket.socket | None,
    ) -> None:
        self._home, self._settings, self._taken, self._http = home, settings, taken, http
        self._gate = Gate()
        self._upgrades = UpgradeListener(home)
        self._successor: Successor | None = None
        self._systemd = Notifier()
        self._failure: CotalError | None = None
        self._stop = anyio.Event()
        self._serving = False
        self._leaving = False
        """True once this host has been removed, and holds no agent."""
        self._parts = parts = Parts(home, settings, taken, first, self._refused)
        self._first = first
        self._starts_broker = bool(first.broker.program)
        self._ports, self._keeper, self._links = parts.ports, parts.keeper, parts.links
        self._why_broker_is_down: str | None = None
        self._supervisor = wiring.broker_supervisor(parts, self._start_broker_if_down)

    async def run(self, on_serving: Callable[[], None]) -> Successor | None:
        """Serve until a signal or an upgrade, and return the manager to become, if there is one.

        Raise if start-up fails, or if the drain of a stop misses its deadline.
        """
        # Each group is cancelled only when the ones inside it have ended.
        async with anyio.create_task_group() as connections:
            start_task(connections, "stop on a signal", self._stop_on_signal)
            start_task(connections, "feed the watchdog", self._feed_watchdog)
            for link in self._links:
                name = f"keep the {link.name} link up"
                start_task(connections, name, link.run, self._start_broker_if_down)
            async with anyio.create_task_group() as support:
                async with anyio.create_task_group() as work:
                    self._start_tasks(support, work, on_serving)
                    await self._stop.wait()
                    left_over = await self._gate.drain(self._settings.drain_timeout)
                    work.cancel_scope.cancel()
                support.cancel_scope.cancel()
            with anyio.move_on_after(_RELEASE_S), contextlib.suppress(CotalError):
                await self._ports.lease.release()
            connections.cancel_scope.cancel()
        self._conclude(left_over)
        return self._successor

    def _start_tasks(
        self, support: TaskGroup, work: TaskGroup, on_serving: Callable[[], None]
    ) -> None:
        parts, gate = self._parts, self._gate
        reconciler = wiring.reconciler(parts, gate, work)
        wiring.install_features(
            parts, reconciler, self._http, self._why_not_serving, self._why_not_ready
        )
        service = wiring.operator_endpoints(parts, gate, work)
        for_agents = wiring.agent_endpoints(parts, gate, work)
        listener = wiring.keeper_listener(parts, reconciler)
        start_task(support, "keep the keeper link up", self._keeper.run, listener)
        start_task(support, "give back memory", memory.keep_tidy)
        start_task(support, "trim logs", self._trim_logs)
        if self._supervisor is not None:
            start_task(work, "supervise the broker", self._supervisor.run)
        start_task(work, "see which agents have connected", parts.connections.run)
        start_task(work, "listen to agents", for_agents.run)
        start_task(work, "listen for upgrades", self._listen_for_upgrades)
        start_task(work, "recheck problems", parts.recheck_problems)
        start_task(work, "renew credentials", parts.credentials.keep_renewed)
        for feature in parts.features:
            for name, task in feature.background.items():
                start_task(work, name, task)
        start_task(work, "start up", self._start_up, support, work, reconciler, service, on_serving)

    async def _start_up(
        self,
        support: TaskGroup,
        work: TaskGroup,
        reconciler: Reconciler,
        service: OperatorEndpoints,
        on_serving: Callable[[], None],
    ) -> None:
        """Open the store and begin to serve. The fence cuts this short, so it delays no stop."""
        with self._gate.waiting():
            start_service = cache(partial(start_task, work, "listen to operators", service.run))
            try:
                await self._open_store(start_service)
            except CotalError as error:
                self._fail(error)
                return
            renew, on_regained = self._ports.lease.keep_renewed, reconciler.on_lease_regained
            start_task(support, "renew the lease", renew, self._reopen_store, on_regained)
            for account, revoker in self._parts.revokers.items():
                start_task(support, f"revoke {account}' credentials", revoker.run)
            for feature in self._parts.features:
                if feature.before_serving is not None:
                    await feature.before_serving()
            start_task(work, "watch the hosts", reconciler.watch_hosts)
            start_task(support, "recheck revocations", self._recheck_revocations)
            # The service starts beside the first sweep, and does not wait for it.
            sweeper = reconciler.sweeper
            sweeper.start(SweepKind.STARTUP)
            start_task(work, "repeat sweeps", sweeper.repeat, self._settings.sweep_interval)
            start_service()
            await service.registered.wait()
            with contextlib.suppress(CotalError):
                await reconciler.peers.announce()
            start_task(work, "leave once removed", self._leave_once_removed)
            if self._is_removed:
                return
            self._serving = True
            me = self._taken.identity
            log.info("serving", instance=me.instance, epoch=self._taken.epoch, broker=me.url)
            self._systemd.ready()
            on_serving()

    async def _open_store(self, start_service: Callable[[], object]) -> None:
        said = None

        async def attempt() -> bool:
            nonlocal said
            connection = await self._links.store.next_connection()
            try:
                await self._reopen_store()
                await self._ports.lease.renew()
                await self._ports.directory.enter()
                return True
            except (Unreachable, Conflict, ApiError) as error:
                if isinstance(error, ApiError) and error.number != _WRITE_FAILED:
                    raise
                if error.message != said:
                    log.warning("waiting for the store", error=error.message)
                said = error.message
            except StoreDamaged as error:
                if error.message != said:
                    log.error("waiting for the store", error=error.message, remedy=error.remedy)
                said = error.message
                # Answer commands, so that status can say why. With no lease, none changes anything.
                start_service()
                with anyio.move_on_after(self._settings.lease):
                    await connection.lost.wait()
            return False

        await retries.every(_START_UP_PAUSE_S).until(attempt)

    async def _reopen_store(self) -> None:
        await self._ports.store.open()
        await migrate(self._ports.store, self._ports.host, MIGRATIONS)
        if (unreported := repair.rows_may_be_lost(self._home)).exists():
            await self._ports.directory.declare_loss("the store was torn, and has been repaired")
            unreported.unlink(missing_ok=True)

    async def _recheck_revocations(self) -> None:
        connection = None
        while True:
            connection = await self._links.system.next_connection(after=connection)
            for revoker in self._parts.revokers.values():
                revoker.recheck()

    async def _leave_once_removed(self) -> None:
        """Exit once this host has been removed, and has ended the copies that were taken over."""

        async def may_leave() -> bool:
            return self._is_removed and self._keeper.adopted and not self._keeper.known

        await self._ports.directory.viewed.wait_until(lambda: self._is_removed)
        await retries.every(self._settings.lease / 5).until(may_leave)
        self._leaving = True
        remedy = "invite it anew, and join from an empty home"
        if not self._settings.start_keeper:
            remedy = f"disable its units; to bring it back, {remedy}"
        self._fail(CotalError(Code.REFUSED, self._removal, remedy))

    @property
    def _is_removed(self) -> bool:
        return self._ports.directory.own_entry is None

    @property
    def _removal(self) -> str:
        return f"this host, {self._ports.directory.me.name}, has been removed from the fleet"

    def _why_not_serving(self) -> str | None:
        if self._gate.closed:
            return "it is stopping"
        if self._is_removed:
            return self._removal
        return (self._supervisor.problem if self._supervisor else None) or self._ports.lease.problem

    def _refused(self, why: str) -> None:
        if not self._serving:
            remedy = "see the manual's page on hosts for what a broker needs"
            self._fail(CotalError(Code.REFUSED, f"cannot use the broker at {why}", remedy))

    async def _trim_logs(self) -> None:
        while True:
            trim(self._home.own_log("broker"))
            trim(self._home.own_log("keeper"))
            await anyio.sleep(self._settings.sweep_interval)

    async def _feed_watchdog(self) -> None:
        """Tell systemd only that the event loop turns: a restart cures no outage of the broker."""
        while self._systemd.ping_every_s is not None:
            self._systemd.ping()
            await anyio.sleep(self._systemd.ping_every_s)

    def _start_broker_if_down(self) -> None:
        if self._gate.closed or not self._starts_broker:
            return
        try:
            self._parts.broker.ensure_running()
        except (CotalError, OSError) as error:
            starting = not self._serving
            if starting and isinstance(error, CotalError) and error.reason != Reason.DISK_FULL:
                self._fail(error)
            elif str(error) != self._why_broker_is_down:
                self._why_broker_is_down = str(error)
                log.error("cannot start the broker", error=str(error))
        else:
            if self._parts.broker.child is not None:
                self._why_broker_is_down = None

    def _why_not_ready(self) -> str | None:
        if not self._serving:
            return "it is starting"
        if not all(link.connected for link in self._links):
            return "it is not connected to the broker"
        return self._why_not_serving() or (
            self._keeper.problem and f"no keeper: {self._keeper.problem}"
        )

    async def _listen_for_upgrades(self) -> None:
        with self._gate.waiting():
            await self._upgrades.run(self._drain_for)

    def _drain_for(self, successor: Successor) -> None:
        """Stop as on a signal, but say nothing to systemd: for it, this process goes on."""
        if self._gate.closed:
            return
        self._successor = successor
        self._gate.close()
        log.info("upgrading", to=successor.installation.build, draining=len(self._gate.in_flight))
        self._stop.set()

    def _call_off_upgrade(self, *_: object) -> None:
        self._successor = None

    async def _stop_on_signal(self) -> None:
        with anyio.open_signal_receiver(*STOP_SIGNALS) as received:
            # The receiver still gets each signal, but drops one that comes just as the loop ends.
            for number in STOP_SIGNALS:
                signal.signal(number, self._call_off_upgrade)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
            async for number in received:
                self._call_off_upgrade()
                self._gate.close()
                self._systemd.stopping()
                log.info("stopping", signal=number.name, draining=len(self._gate.in_flight))
                self._stop.set()

    def _fail(self, error: CotalError) -> None:
        self._failure = self._failure or error
        self._gate.close()
        self._stop.set()

    def _conclude(self, left_over: list[str]) -> None:
        if self._failure is not None:
            # This manager never served or has no agent left, so its children hold none.
            self._first.terminate_children()
            if self._leaving:
                self._end_process("keeper", ours=self._settings.start_keeper)
                self._end_process("broker", ours=self._starts_broker)
            raise self._failure
        if left_over and self._successor is not None:
            log.warning("the new manager will finish some work", left_over=", ".join(left_over))
        elif left_over:
            raise CotalError(
                Code.FAILED,
                f"the drain missed its deadline of {format_duration(self._settings.drain_timeout)}"
                f"; left over: {', '.join(left_over)}",
                "start the manager again, and it finishes that work",
            )
        log.info("stopped")

    def _end_process(self, component: Component, *, ours: bool) -> None:
        """End the keeper or broker, whichever manager started it. One with a unit would return."""
        for _ in range(2):  # Once the keeper has gone, its standby is the holder, until it follows.
            with holder_of(self._home.lock(component)) as holder:
                if ours and holder is not None:
                    holder.send(signal.SIGTERM, signal.SIGCONT)
                    if not holder.exits_within(_EXIT_S):
                        holder.send(signal.SIGKILL)
                        holder.exits_within(_EXIT_S)
