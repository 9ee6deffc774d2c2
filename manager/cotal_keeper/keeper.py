"""The keeper's operations, and the rules that make a late or repeated request harmless."""

import os
import signal
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from cotal.home import Home
from cotal_keeper import logs, protocol
from cotal_keeper.event_recorder import Witness
from cotal_keeper.hook_process import Errand
from cotal_keeper.loop import Loop, report
from cotal_keeper.protocol import (
    Activity,
    EndReason,
    Frame,
    ProcessConfig,
    Refusal,
    Refused,
    Seat,
    SeatConfig,
)
from cotal_keeper.records import Records
from cotal_keeper.request import Request
from cotal_keeper.seat_supervisor import Custody
from cotal_keeper.server import Peer, Server
from cotal_keeper.services import Host
from cotal_keeper.spawn import Spawner
from cotal_keeper.terminals import Terminals
from cotal_keeper.trees import Trees
from cotal_keeper.usage import Ceilings

MAX_REMEMBERED_UIDS = 20_000
MAX_OUTPUT_WAIT_S = 30


class Keeper:
    def __init__(self, home: Home) -> None:
        self._home = home
        self.loop = Loop()
        trees = Trees(self.loop, home.root)
        self._seats: dict[str, Custody] = {}
        terminals = Terminals(self.loop, self._seats)
        self._host = Host(
            self.loop,
            trees,
            Spawner(self.loop, trees),
            Records(home.seats, self.loop),
            Ceilings(self.loop),
            Witness(home.outbox, self.loop),
            log_of=lambda alias: logs.Writer(home.agent_log(alias)),
            on_change=self._announce,
            on_output=self._note_output,
            on_tape=self._call_for_tape,
            on_closed=terminals.keep_last,
        )
        self._epoch = 0
        self._ended: OrderedDict[str, None] = OrderedDict()
        self._cleanups: dict[str, Errand] = {}
        self._readers: dict[str, set[Request]] = {}
        self._active: set[str] = set()
        """Aliases whose latest output or progress the manager has not been told of."""
        self._halting = False
        self._server = Server(self.loop, home.keeper_socket, self._dispatch)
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
        records = self._host.records.load()
        if lost := sum(record.seat.fate is EndReason.LOST for record in records):
            self._host.witness.lost(lost)
        for record in records:
            # Should an alias have two records, both trees end, and one seat is kept.
            if other := self._seats.get(record.seat.alias):
                self._host.records.remove(other.seat)
            self._seats[record.seat.alias] = Custody.inherit(self._host, record)
        for name in self._host.records.damaged:
            report(f"damaged seat record: {name!r}")
        self.loop.on_signal(signal.SIGTERM, self._halt)
        self.loop.on_signal(signal.SIGINT, self._halt)

    def _dispatch(self, peer: Peer, frame: Frame) -> None:
        request = Request(peer, frame)
        try:
            name = frame["op"]
            if name in self._manager_operations:
                self._check_epoch(peer.epoch)
                self._manager_operations[name](request)
            else:
                self._open_operations[name](request)
        except Refused as refusal:
            request.refuse(refusal.code, str(refusal))
        except Exception as error:  # Any answer beats a silence that the manager must time out.
            request.refuse(Refusal.BAD_REQUEST, f"the keeper cannot do that: {error!r}")

    def _check_epoch(self, epoch: int | None) -> None:
        if epoch is None or epoch < self._epoch:
            raise Refused(
                Refusal.STALE_EPOCH, f"the keeper obeys epoch {self._epoch}, not epoch {epoch}"
            )

    def _hello(self, request: Request) -> None:
        if "epoch" in request.frame:
            self._check_epoch(epoch := int(request.frame["epoch"]))
            self._epoch = request.peer.epoch = epoch
        request.answer(
            version=protocol.VERSION,
            features=protocol.FEATURES,
            pid=os.getpid(),
            seats=[custody.seat.frame() for custody in self._seats.values()],
            damaged=self._host.records.damaged,
            halting=self._halting,
        )
        for custody in self._seats.values() if "epoch" in request.frame else ():
            if custody.run is not None:
                custody.run.console.call_new_manager()

    def _ping(self, request: Request) -> None:
        for alias in self._active & self._seats.keys():
            self._announce(self._seats[alias].seat)
        self._active.clear()
        request.answer()

    def _seat(self, request: Request) -> None:
        custody = self._seats.get(request.alias)
        request.answer(seat=custody and custody.seat.frame())

    def _origin(self, request: Request) -> None:
        custody = self._custody(request)
        request.answer(origin=custody and custody.origin)

    def _custody(self, request: Request) -> Custody | None:
        custody = self._seats.get(request.alias)
        return custody if custody is not None and custody.seat.uid == request.uid else None

    def _start(self, request: Request) -> None:
        alias, uid = request.alias, request.uid
        if uid in self._ended:
            raise Refused(Refusal.ENDED, f"lifecycle {uid} of {alias} has already been ended")
        if self._custody(request) is None:
            self._check_not_halting()
            if alias in self._seats:
                raise Refused(Refusal.OCCUPIED, f"the keeper holds another seat for {alias}")
            self._seats[alias] = Custody.start(self._host, SeatConfig.parse(request.frame))
        request.answer()

    def _connected(self, request: Request) -> None:
        custody = self._custody(request)
        if custody is not None and custody.seat.pid == request.frame["pid"]:
            custody.pass_probe("broker")
        request.answer()

    def _report(self, request: Request) -> None:
        custody, frame = self._custody(request), request.frame
        if custody is None or custody.run is None:
            raise Refused(Refusal.NOT_RUNNING, "no process of it runs")
        if frame.get("restarts", custody.seat.restarts) != custody.seat.restarts:
            raise Refused(Refusal.NOT_RUNNING, "the process that reports has been replaced")
        if "progress" in frame:
            custody.run.vitals.note_progress(str(frame["progress"]), float(frame["age_s"]))
            self._active.add(request.alias)
        else:
            custody.pass_probe("report")
        request.answer()

    def _end(self, request: Request) -> None:
        self._ended[request.uid] = None
        if len(self._ended) > MAX_REMEMBERED_UIDS:
            self._ended.popitem(last=False)
        custody = self._custody(request)
        if custody is not None:
            custody.end(EndReason.ENDED, lambda: request.answer(seat=custody.seat.frame()))
        else:
            # No seat, but its record may have been deleted: the mark still finds its processes.
            mark = self._host.trees.mark(request.uid)
            gone = partial(request.answer, seat=None)
            self._host.trees.end(mark, float(request.frame["grace_s"]), gone, inherited=True)

    def _clean(self, request: Request) -> None:
        uid = request.uid
        if request.alias in self._seats and self._custody(request) is None:
            # The store was rolled back. This lifecycle was cleaned up before its successor
            # started, and doing so again would hit that one.
            request.answer()
            return
        if uid not in self._cleanups:
            self._check_not_halting()
            self._cleanups[uid] = self._begin_cleanup(request)

        def answer(failure: str | None) -> None:
            if failure is None:
                request.answer()
            else:
                request.refuse(Refusal.CLEANUP_FAILED, f"the cleanup command {failure}")

        self._cleanups[uid].waiters.append(answer)

    def _begin_cleanup(self, request: Request) -> Errand:
        alias, uid, log = request.alias, request.uid, self._host.log_of(request.alias)
        program, timeout_s = (
            ProcessConfig.parse(request.frame["program"]),
            request.frame["timeout_s"],
        )
        if not os.path.isdir(program.cwd):
            # A repeat may find its directory removed. Anywhere else, `rm -r ./*` would do harm.
            (self._home.run / "empty").mkdir(mode=0o700, exist_ok=True)
            program = replace(program, cwd=str(self._home.run / "empty"))

        def write(data: bytes) -> None:
            log.write(data)
            self._wake_readers(alias)

        cleanup = Errand(self._host, uid, write)
        cleanup.begin(program, float(timeout_s))
        cleanup.waiters.append(lambda _: self._drop_cleanup(uid))
        return cleanup

    def _drop_cleanup(self, uid: str) -> None:
        del self._cleanups[uid]

    def _forget(self, request: Request) -> None:
        custody = self._custody(request)
        if custody is not None:
            if custody.seat.activity is not Activity.GONE:
                raise Refused(Refusal.OCCUPIED, f"the seat of {request.alias} has not ended")
            self._host.records.remove(custody.seat)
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

    def _call_for_tape(self, alias: str, at_once: bool) -> None:
        self._tell_manager({"event": "tape", "alias": alias, "at_once": at_once})

    def _wake_readers(self, alias: str) -> None:
        for request in self._readers.pop(alias, ()):
            request.answer()

    def _announce(self, seat: Seat) -> None:
        self._tell_manager({"event": "seat", "seat": seat.frame()})

    def _tell_manager(self, event: Frame) -> None:
        for peer in list(self._server.peers):
            if peer.epoch == self._epoch:
                peer.send(event)

    def _check_not_halting(self) -> None:
        if self._halting:
            raise Refused(Refusal.HALTING, "the keeper is shutting down")

    def _halt(self) -> None:
        """End every seat, so that the next manager brings it back, and exit."""
        self._halting = True
        self._tell_manager({"event": "halting"})
        for cleanup in self._cleanups.values():
            cleanup.conclude("was interrupted by the keeper's shutdown")
        self._host.trees.when_idle(self._halt_deepest)

    def _halt_deepest(self) -> None:
        """Seats end before those that they were started after."""
        live = [c for c in self._seats.values() if c.seat.activity is not Activity.GONE]
        deepest = max((custody.depth for custody in live), default=None)
        for custody in live:
            if custody.depth == deepest:
                custody.end(EndReason.HALTED)
        if not live:
            for peer in list(self._server.peers):
                peer.flush()
            self.loop.stop()
