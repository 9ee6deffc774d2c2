"""The keeper: a process that holds a home's agents, so that the manager can die at any moment.

How it works. The keeper has one thread and one event loop, uses only the standard library, and
knows nothing of NATS. The manager sends it requests over a Unix socket (`protocol`). For each alias
it holds at most one seat: one lifecycle of an agent, with the `SeatConfig` that it needs to run
without a manager. A `SeatSupervisor` takes the seat through these states:

    start --> RUNNING <--> BACKOFF       The process exits, and its policy restarts it.
                 |            |
                 +-> ENDING <-+          `Seat.fate` is set, once, and nothing starts again.
                       |
                      GONE --> forget    A scan has proved that no process is left.

The keeper applies the restart policy, probes and limits in the config. All else is the manager's.

The keeper can be killed too. It saves all that it knows (`state`), and its parent (`standby`) holds
that state and every descriptor. The next keeper builds the same objects from them, which changes
nothing, and then `recover` finishes whatever the kill interrupted. An upgrade takes the same path.

Why it is safe:

- No process is lost. A seat's record is written before its first process starts, and its processes
  carry a mark derived from its uid (`procfs`) and, where that can be had, are in a cgroup of their
  own (`tree_cgroups`). If the standby dies together with the keeper, the next keeper starts afresh:
  it reads the records and ends those trees.
- A seat never runs twice. A restart waits until the previous tree is proved gone (`trees`), and
  another lifecycle cannot take the alias until the seat is `GONE` and forgotten.
- A replaced manager can change nothing. Every change needs the highest epoch seen in a `hello`.
- A request may be late or repeated. `start`, `end` and `forget` name a uid, a second `start` does
  nothing, and recently ended uids are remembered, so a `start` cannot land after its `end`.
- One fault does not spread. Each callback's exceptions are caught (`loop.guarded`), sockets and
  pipes never block, and output that cannot be logged is dropped and counted.
"""

import os
import signal
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from cotal.home import Home
from cotal_keeper import logs, protocol, standby, upgrade
from cotal_keeper.cleanups import Cleanups
from cotal_keeper.ended import EndedLifecycles
from cotal_keeper.event_recorder import EventRecorder
from cotal_keeper.listeners import RESERVED, Listeners
from cotal_keeper.log_waiters import LogWaiters
from cotal_keeper.loop import FIRST, Loop
from cotal_keeper.protocol import Activity, EndReason, Frame, Refusal, Refused, Seat
from cotal_keeper.records import UNKNOWN_GRACE_S, SeatRecord, SeatRecords
from cotal_keeper.request import Request
from cotal_keeper.seat_supervisor import SeatSupervisor
from cotal_keeper.server import ClientConnection, SocketServer
from cotal_keeper.services import SeatServices
from cotal_keeper.spawn import Spawner
from cotal_keeper.staging import StagingPipe
from cotal_keeper.standby import report
from cotal_keeper.standby_link import StandbyLink
from cotal_keeper.starts import SeatStarter
from cotal_keeper.state import Kept, State
from cotal_keeper.terminals import TerminalOperations
from cotal_keeper.tree_cgroups import TreeCgroups
from cotal_keeper.trees import ProcessTrees
from cotal_keeper.usage import MemoryLimits


@dataclass
class _Standing(Kept):
    line: str = field(default_factory=lambda: os.urandom(8).hex())
    """Keepers that carry on from each other share this, so a client may repeat a request."""
    epoch: int = 0
    halting: bool = False
    damaged: tuple[str, ...] = ()


class Keeper:
    def __init__(self, home: Home, loop: Loop, link: StandbyLink) -> None:
        """Load the state. Nothing may be changed here, because an upgrade's trial does this too."""
        self._home = home
        self.loop = loop
        self._link = link
        self._state = state = State(loop, link)
        self._standing = state.keep(("keeper",), _Standing())
        self._standing.save()
        cgroups = TreeCgroups(loop, state, home.root)
        trees = ProcessTrees(loop, state, link, home.root, cgroups)
        link.on_forked = trees.inherit_all
        self._seats: dict[str, SeatSupervisor] = {}
        terminals = TerminalOperations(loop, state, self._seats)
        listeners = Listeners(state, link, self._announce_sockets)
        self._services = SeatServices(
            loop,
            state,
            StagingPipe(link, "input stage"),
            trees,
            cgroups,
            listeners,
            Spawner(loop, state, link, trees, listeners),
            SeatRecords(home.seats, loop),
            MemoryLimits(loop, cgroups.of),
            EventRecorder(home.outbox, loop, state),
            log_of=lambda alias: logs.Writer(home.agent_log(alias)),
            on_change=self._announce,
            on_output=self._note_output,
            on_render_due=self._ask_for_render,
            on_closed=terminals.keep_ended,
            on_withdrawn=self._seats.pop,
        )
        self._ended = EndedLifecycles(state)
        self._starter = SeatStarter(self._services, self._seats)
        self._cleanups = Cleanups(self._services, self._ended, home.run / "empty")
        self._log_waiters = LogWaiters(home, loop)
        self._active: set[str] = set()
        """The manager has not yet been told of these aliases' latest output or progress."""
        self._server = SocketServer(loop, link, self._dispatch)
        self._open_operations: dict[str, Callable[[Request], None]] = {
            "hello": self._hello,
            "ping": self._ping,
            "seat": self._seat,
            "origin": self._origin,
            "await-output": self._log_waiters.add,
            "upgrade": self._upgrade,
        }
        self._manager_operations: dict[str, Callable[[Request], None]] = {
            "start": self._start,
            "connected": self._connected,
            "report": self._report,
            "update": self._update,
            "signal": self._signal,
            "check-sockets": self._check_sockets,
            "keep-sockets": self._keep_sockets,
            "end": self._end,
            "clean": self._clean,
            "forget": self._forget,
            "catch-up": self._starter.answer_after_starts,
            **terminals.operations,
        }
        for _, frame in state.of_kind("seat"):
            record = SeatRecord.parse(frame)
            self._seats[record.seat.alias] = SeatSupervisor.resume(self._services, record)
        terminals.resume()
        loop.on_signal(signal.SIGTERM, self._halt)
        loop.on_signal(signal.SIGINT, self._halt)

    def recover(self) -> None:
        """Finish what the last keeper was doing or, without its state, end its seats."""
        services = self._services
        services.cgroups.take()
        services.spawner.finish_interrupted_read()
        if self._state.resumed:
            services.records.tidy(each.seat for each in self._seats.values())
        else:
            self._end_lost_seats()
        self._state.commit()
        # An interrupted start must find its process before anything is reaped. Deadlines must wait
        # for the loop, which first sees the processes that have exited in time.
        self.loop.run_timers(until=FIRST)
        # After a hand-over only a probe can be a stray. Otherwise it is an agent without a record.
        services.trees.end_strays(0 if self._state.resumed else UNKNOWN_GRACE_S)
        if self._standing.halting:
            self._halt()
        self._server.listen(self._home.keeper_socket)

    def serve(self) -> None:
        """Return when the keeper has halted."""
        self._link.serve()
        self.loop.block_signals(())
        self.loop.run()

    def _end_lost_seats(self) -> None:
        services = self._services
        records = services.records.load()
        if lost := sum(record.seat.fate is EndReason.LOST for record in records):
            services.events.lost(lost)
        for record in records:
            # Should an alias have two records, both trees end, and one seat is kept.
            if other := self._seats.get(record.seat.alias):
                other.abandon()
            self._seats[record.seat.alias] = SeatSupervisor.inherit(services, record)
        self._standing.damaged = tuple(services.records.damaged)
        for name in self._standing.damaged:
            report(f"damaged seat record: {name!r}")

    def _dispatch(self, client: ClientConnection, frame: Frame) -> None:
        request = Request(client, frame)
        self._starter.finish_before(request)
        request.attempt(partial(self._handle, request))

    def _handle(self, request: Request) -> None:
        name = request.frame["op"]
        if name in self._manager_operations:
            self._check_epoch(request.client.epoch)
            self._manager_operations[name](request)
        else:
            self._open_operations[name](request)

    def _check_epoch(self, epoch: int | None) -> None:
        if epoch is None or epoch < self._standing.epoch:
            why = f"the keeper obeys epoch {self._standing.epoch}, not epoch {epoch}"
            raise Refused(Refusal.STALE_EPOCH, why)

    def _hello(self, request: Request) -> None:
        if "epoch" in request.frame:
            epoch = int(request.frame["epoch"])
            self._check_epoch(epoch)
            if epoch > self._standing.epoch:
                self._services.listeners.assign(RESERVED, ())
            self._standing.epoch = request.client.epoch = epoch
        # A standby without the state could not carry on, so it does not count.
        covered = self._link.build is not None and self._state.problem is None
        listed = self._seats.values() if request.frame.get("seats", True) else ()
        request.answer_with_list(
            "seats",
            (supervisor.seat.frame() for supervisor in listed),
            version=protocol.VERSION,
            features=protocol.FEATURES,
            cgroups=self._services.cgroups.support.frame(),
            pid=os.getpid(),
            sockets={
                a: held for a, held in self._services.listeners.by_alias.items() if a != RESERVED
            },
            damaged=self._standing.damaged,
            halting=self._standing.halting,
            line=self._standing.line,
            build=standby.about(self._link.held)["build"],
            standby={"pid": self._link.pid, "build": self._link.build} if covered else None,
        )
        for supervisor in self._seats.values() if "epoch" in request.frame else ():
            if supervisor.monitor is not None and supervisor.console is not None:
                supervisor.console.io.notify_new_manager()

    def _ping(self, request: Request) -> None:
        for alias in self._active & self._seats.keys():
            self._announce(self._seats[alias].seat)
        self._active.clear()
        request.answer()

    def _seat(self, request: Request) -> None:
        supervisor = self._seats.get(request.alias)
        request.answer(seat=supervisor and supervisor.seat.frame())

    def _origin(self, request: Request) -> None:
        supervisor = self._supervisor(request)
        request.answer(origin=supervisor and supervisor.origin)

    def _supervisor(self, request: Request) -> SeatSupervisor | None:
        supervisor = self._seats.get(request.alias)
        return supervisor if supervisor is not None and supervisor.seat.uid == request.uid else None

    def _start(self, request: Request) -> None:
        alias, uid = request.alias, request.uid
        if uid in self._ended:
            raise Refused(Refusal.ENDED, f"lifecycle {uid} of {alias} has already been ended")
        if self._supervisor(request) is not None:
            request.answer()
            return
        self._check_not_halting()
        if alias in self._seats:
            raise Refused(Refusal.OCCUPIED, f"the keeper holds another seat for {alias}")
        self._starter.start(request)

    def _connected(self, request: Request) -> None:
        supervisor = self._supervisor(request)
        if supervisor is not None and supervisor.seat.pid == request.frame["pid"]:
            supervisor.pass_probe("broker")
        request.answer()

    def _report(self, request: Request) -> None:
        supervisor, frame = self._supervisor(request), request.frame
        if supervisor is None or supervisor.monitor is None:
            raise Refused(Refusal.NOT_RUNNING, "no process of it runs")
        if frame.get("restarts", supervisor.seat.restarts) != supervisor.seat.restarts:
            raise Refused(Refusal.NOT_RUNNING, "the process that reports has been replaced")
        if "progress" in frame:
            supervisor.monitor.tracker.note_progress(str(frame["progress"]), float(frame["age_s"]))
            self._active.add(request.alias)
        else:
            supervisor.pass_probe("report")
        request.answer()

    def _update(self, request: Request) -> None:
        if (supervisor := self._supervisor(request)) is not None:
            frame = request.frame
            supervisor.update(frame["settings"], str(frame["cwd"]), int(frame["checksum"]))
        request.answer()

    def _signal(self, request: Request) -> None:
        supervisor, frame = self._supervisor(request), request.frame
        if supervisor is None:
            raise Refused(Refusal.NOT_RUNNING, "no process of it runs")
        supervisor.signal(frame["signal"], str(frame["signal_id"]), frame.get("requester"))
        request.answer()

    def _check_sockets(self, request: Request) -> None:
        seats = {alias: self._seats.get(alias) for alias in request.frame["ending"]}
        mark = self._services.trees.mark
        ending = {alias: mark(each.seat.uid) if each else None for alias, each in seats.items()}
        self._services.listeners.check(request.frame["addresses"], ending)
        request.answer()

    def _keep_sockets(self, request: Request) -> None:
        alias = request.alias if "alias" in request.frame else RESERVED
        # A request that comes late must not close the sockets of a later seat.
        if alias not in self._seats:
            self._services.listeners.assign(alias, request.frame["addresses"])
        request.answer()

    def _end(self, request: Request) -> None:
        self._ended.add(request.uid)
        supervisor = self._supervisor(request)
        if supervisor is not None:
            supervisor.end(EndReason.ENDED, lambda: request.answer(seat=supervisor.seat.frame()))
        else:
            # The seat's record may have been deleted, but the mark still finds its processes.
            mark = self._services.trees.mark(request.uid)
            gone = partial(request.answer, seat=None)
            grace_s, main_only = (
                float(request.frame["grace_s"]),
                bool(request.frame.get("main_only")),
            )
            self._services.trees.end(mark, grace_s, gone, inherited=True, main_only=main_only)

    def _clean(self, request: Request) -> None:
        uid = request.uid
        if request.alias in self._seats and self._supervisor(request) is None:
            # The store was rolled back. This lifecycle was cleaned up before its successor
            # started, and cleaning up again would harm the successor.
            request.answer()
            return
        if self._ended.is_cleaned(uid):
            request.answer()
            return
        if uid not in self._cleanups:
            self._check_not_halting()
            program = protocol.ProcessConfig.parse(request.frame["program"])
            supervisor = self._supervisor(request)
            if supervisor is not None and supervisor.seat.directory is not None:
                # A link in `cwd` may lead to the next release by now, which is not to be cleaned.
                program = replace(program, cwd=supervisor.seat.directory)
            self._cleanups.start(request.alias, uid, program, float(request.frame["timeout_s"]))
        self._cleanups.answer_when_done(request)

    def _forget(self, request: Request) -> None:
        supervisor = self._supervisor(request)
        if supervisor is not None:
            if supervisor.seat.activity is not Activity.GONE:
                raise Refused(Refusal.OCCUPIED, f"the seat of {request.alias} has not ended")
            supervisor.forget()
            del self._seats[request.alias]
            self._active.discard(request.alias)
            self._tell_manager({"event": "forgotten", "alias": request.alias})
        request.answer()

    def _upgrade(self, request: Request) -> None:
        self._check_not_halting()
        upgrade.note_format(self._state)
        self._state.commit()
        if self._state.problem is not None:
            raise Refused(Refusal.CANNOT_UPGRADE, self._state.problem)
        python, path = str(request.frame["python"]), str(request.frame["path"])
        code = upgrade.try_out(self._home, self._link.held, python, path)
        request.answer()
        self.loop.end_turn()
        self._link.move_to(code)

    def _note_output(self, alias: str) -> None:
        self._active.add(alias)
        self._log_waiters.wake(alias)

    def _ask_for_render(self, alias: str, at_once: bool) -> None:
        self._tell_manager({"event": "tape", "alias": alias, "at_once": at_once})

    def _announce(self, seat: Seat) -> None:
        self._tell_manager({"event": "seat", "seat": seat.frame()})

    def _announce_sockets(self, alias: str, addresses: Sequence[str]) -> None:
        if alias != RESERVED:
            self._tell_manager({"event": "sockets", "alias": alias, "addresses": addresses})

    def _tell_manager(self, event: Frame) -> None:
        for client in list(self._server.clients):
            if client.epoch == self._standing.epoch:
                client.send(event)

    def _check_not_halting(self) -> None:
        if self._standing.halting:
            raise Refused(Refusal.HALTING, "the keeper is shutting down")

    def _halt(self) -> None:
        """End every seat as `HALTED`, so that the next manager brings it back, then exit."""
        report("told to stop; ending every agent")
        self._starter.finish()
        self._standing.halting = True
        self._tell_manager({"event": "halting"})
        self._cleanups.interrupt()
        self._services.trees.when_idle(self._halt_deepest)

    def _halt_deepest(self) -> None:
        """End the deepest live seats, so that each ends before those that it depends on."""
        live = [each for each in self._seats.values() if each.seat.activity is not Activity.GONE]
        deepest = max((supervisor.depth for supervisor in live), default=None)
        for supervisor in live:
            if supervisor.depth == deepest:
                supervisor.end(EndReason.HALTED)
        if not live:
            self.loop.stop()
