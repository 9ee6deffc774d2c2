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

Why it is safe:

- No process is lost. A seat's record is written before its first process starts, and its processes
  carry a mark derived from its uid (`procfs`). A new keeper reads the records and ends those trees.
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
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from cotal.home import Home
from cotal_keeper import logs, protocol
from cotal_keeper.event_recorder import EventRecorder
from cotal_keeper.hook_process import HookProcess
from cotal_keeper.loop import Loop, report
from cotal_keeper.protocol import Activity, EndReason, Frame, Refusal, Refused, Seat
from cotal_keeper.records import SeatRecords
from cotal_keeper.request import Request
from cotal_keeper.seat_supervisor import SeatSupervisor
from cotal_keeper.server import ClientConnection, SocketServer
from cotal_keeper.services import SeatServices
from cotal_keeper.spawn import Spawner
from cotal_keeper.terminals import TerminalOperations
from cotal_keeper.trees import ProcessTrees
from cotal_keeper.usage import MemoryLimits

MAX_REMEMBERED_UIDS = 20_000
MAX_OUTPUT_WAIT_S = 30


class Keeper:
    def __init__(self, home: Home) -> None:
        self._home = home
        self.loop = Loop()
        trees = ProcessTrees(self.loop, home.root)
        self._seats: dict[str, SeatSupervisor] = {}
        terminals = TerminalOperations(self.loop, self._seats)
        self._services = SeatServices(
            self.loop,
            trees,
            Spawner(self.loop, trees),
            SeatRecords(home.seats, self.loop),
            MemoryLimits(self.loop),
            EventRecorder(home.outbox, self.loop),
            log_of=lambda alias: logs.Writer(home.agent_log(alias)),
            on_change=self._announce,
            on_output=self._note_output,
            on_render_due=self._ask_for_render,
            on_closed=terminals.keep_ended,
        )
        self._epoch = 0
        self._ended: OrderedDict[str, None] = OrderedDict()
        self._cleanups: dict[str, HookProcess] = {}
        self._readers: dict[str, set[Request]] = {}
        self._active: set[str] = set()
        """The manager has not yet been told of these aliases' latest output or progress."""
        self._halting = False
        self._server = SocketServer(self.loop, home.keeper_socket, self._dispatch)
        self._open_operations: dict[str, Callable[[Request], None]] = {
            "hello": self._hello,
            "ping": self._ping,
            "seat": self._seat,
            "origin": self._origin,
            "await-output": self._await_output,
        }
        self._manager_operations: dict[str, Callable[[Request], None]] = {
            "start": self._start,
            "connected": self._connected,
            "report": self._report,
            "end": self._end,
            "clean": self._clean,
            "forget": self._forget,
            **terminals.operations,
        }
        records = self._services.records.load()
        if lost := sum(record.seat.fate is EndReason.LOST for record in records):
            self._services.events.lost(lost)
        for record in records:
            # Should an alias have two records, both trees end, and one seat is kept.
            if other := self._seats.get(record.seat.alias):
                self._services.records.remove(other.seat)
            self._seats[record.seat.alias] = SeatSupervisor.inherit(self._services, record)
        for name in self._services.records.damaged:
            report(f"damaged seat record: {name!r}")
        self.loop.on_signal(signal.SIGTERM, self._halt)
        self.loop.on_signal(signal.SIGINT, self._halt)

    def _dispatch(self, client: ClientConnection, frame: Frame) -> None:
        request = Request(client, frame)
        try:
            name = frame["op"]
            if name in self._manager_operations:
                self._check_epoch(client.epoch)
                self._manager_operations[name](request)
            else:
                self._open_operations[name](request)
        except Refused as refusal:
            request.refuse(refusal.code, str(refusal))
        except Exception as error:  # A refusal spares the manager from waiting for a time-out.
            request.refuse(Refusal.BAD_REQUEST, f"the keeper cannot do that: {error!r}")

    def _check_epoch(self, epoch: int | None) -> None:
        if epoch is None or epoch < self._epoch:
            why = f"the keeper obeys epoch {self._epoch}, not epoch {epoch}"
            raise Refused(Refusal.STALE_EPOCH, why)

    def _hello(self, request: Request) -> None:
        if "epoch" in request.frame:
            epoch = int(request.frame["epoch"])
            self._check_epoch(epoch)
            self._epoch = request.client.epoch = epoch
        request.answer(
            version=protocol.VERSION,
            features=protocol.FEATURES,
            pid=os.getpid(),
            seats=[supervisor.seat.frame() for supervisor in self._seats.values()],
            damaged=self._services.records.damaged,
            halting=self._halting,
        )
        for supervisor in self._seats.values() if "epoch" in request.frame else ():
            if supervisor.monitor is not None:
                supervisor.monitor.io.notify_new_manager()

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
        if self._supervisor(request) is None:
            self._check_not_halting()
            if alias in self._seats:
                raise Refused(Refusal.OCCUPIED, f"the keeper holds another seat for {alias}")
            config = protocol.SeatConfig.parse(request.frame)
            self._seats[alias] = SeatSupervisor.start(self._services, config)
        request.answer()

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

    def _end(self, request: Request) -> None:
        self._ended[request.uid] = None
        if len(self._ended) > MAX_REMEMBERED_UIDS:
            self._ended.popitem(last=False)
        supervisor = self._supervisor(request)
        if supervisor is not None:
            supervisor.end(EndReason.ENDED, lambda: request.answer(seat=supervisor.seat.frame()))
        else:
            # The seat's record may have been deleted, but the mark still finds its processes.
            mark = self._services.trees.mark(request.uid)
            gone = partial(request.answer, seat=None)
            self._services.trees.end(mark, float(request.frame["grace_s"]), gone, inherited=True)

    def _clean(self, request: Request) -> None:
        uid = request.uid
        if request.alias in self._seats and self._supervisor(request) is None:
            # The store was rolled back. This lifecycle was cleaned up before its successor
            # started, and cleaning up again would harm the successor.
            request.answer()
            return
        if uid not in self._cleanups:
            self._check_not_halting()
            self._cleanups[uid] = self._start_cleanup(request)

        def answer(failure: str | None) -> None:
            if failure is None:
                request.answer()
            else:
                request.refuse(Refusal.CLEANUP_FAILED, f"the cleanup command {failure}")

        self._cleanups[uid].waiters.append(answer)

    def _start_cleanup(self, request: Request) -> HookProcess:
        alias, uid, log = request.alias, request.uid, self._services.log_of(request.alias)
        program = protocol.ProcessConfig.parse(request.frame["program"])
        timeout_s = request.frame["timeout_s"]
        if not os.path.isdir(program.cwd):
            # A repeat may find its directory gone. Use an empty one, where `rm -r ./*` is harmless.
            (self._home.run / "empty").mkdir(mode=0o700, exist_ok=True)
            program = replace(program, cwd=str(self._home.run / "empty"))

        def write(data: bytes) -> None:
            log.write(data)
            self._wake_readers(alias)

        cleanup = HookProcess(self._services, uid, write)
        cleanup.start(program, float(timeout_s))
        cleanup.waiters.append(lambda _: self._drop_cleanup(uid))
        return cleanup

    def _drop_cleanup(self, uid: str) -> None:
        del self._cleanups[uid]

    def _forget(self, request: Request) -> None:
        supervisor = self._supervisor(request)
        if supervisor is not None:
            if supervisor.seat.activity is not Activity.GONE:
                raise Refused(Refusal.OCCUPIED, f"the seat of {request.alias} has not ended")
            self._services.records.remove(supervisor.seat)
            del self._seats[request.alias]
            self._active.discard(request.alias)
            self._tell_manager({"event": "forgotten", "alias": request.alias})
        request.answer()

    def _await_output(self, request: Request) -> None:
        alias, wait_s = request.alias, min(float(request.frame["wait_s"]), MAX_OUTPUT_WAIT_S)
        if logs.read(self._home.agent_log(alias), request.frame["cursor"], limit=0).remaining_bytes:
            request.answer()
            return
        if alias not in self._readers:
            self.loop.after(wait_s, partial(self._wake_readers, alias))
        self._readers.setdefault(alias, set()).add(request)

    def _note_output(self, alias: str) -> None:
        self._active.add(alias)
        self._wake_readers(alias)

    def _ask_for_render(self, alias: str, at_once: bool) -> None:
        self._tell_manager({"event": "tape", "alias": alias, "at_once": at_once})

    def _wake_readers(self, alias: str) -> None:
        for request in self._readers.pop(alias, ()):
            request.answer()

    def _announce(self, seat: Seat) -> None:
        self._tell_manager({"event": "seat", "seat": seat.frame()})

    def _tell_manager(self, event: Frame) -> None:
        for client in list(self._server.clients):
            if client.epoch == self._epoch:
                client.send(event)

    def _check_not_halting(self) -> None:
        if self._halting:
            raise Refused(Refusal.HALTING, "the keeper is shutting down")

    def _halt(self) -> None:
        """End every seat as `HALTED`, so that the next manager brings it back, then exit."""
        self._halting = True
        self._tell_manager({"event": "halting"})
        for cleanup in self._cleanups.values():
            cleanup.finish("was interrupted by the keeper's shutdown")
        self._services.trees.when_idle(self._halt_deepest)

    def _halt_deepest(self) -> None:
        """End the deepest live seats, so that each ends before those that it depends on."""
        live = [each for each in self._seats.values() if each.seat.activity is not Activity.GONE]
        deepest = max((supervisor.depth for supervisor in live), default=None)
        for supervisor in live:
            if supervisor.depth == deepest:
                supervisor.end(EndReason.HALTED)
        if not live:
            for client in list(self._server.clients):
                client.flush()
            self.loop.stop()
